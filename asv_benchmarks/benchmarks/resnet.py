"""ResNet-18 and ResNet-50 with seeded random weights, as a list of steps from which every library builds its own."""

import importlib.util
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .problem import normal, window_count

CLASSES = 1000
STEM_POOL = {"kernel": 3, "stride": 2, "padding": 1}


class ConvStep(NamedTuple):
    """A convolution and its batch norm, then the residual sum and ReLU where it has them."""

    name: str
    norm: str
    source: str
    size: int  # of the input, for an image of 224×224
    w_shape: tuple[int, int, int, int]
    stride: int
    relu: bool = True
    residual: str | None = None

    @property
    def padding(self) -> int:
        return self.w_shape[-1] // 2


def steps(network: str) -> Iterator[ConvStep]:
    """The convolutions in order. The input is called "x"; the first step's result, max-pooled, is called "pool"."""
    bottleneck = network == "resnet50"
    yield ConvStep("conv1", "bn1", "x", 224, (64, 3, 7, 7), 2)
    source, channels, size = "pool", 64, 56
    for stage, blocks in enumerate((3, 4, 6, 3) if bottleneck else (2, 2, 2, 2)):
        width = 64 << stage
        for block in range(blocks):
            prefix, stride = f"layer{stage + 1}.{block}", 2 if stage and not block else 1
            body = [(width, 3, stride), (width, 3, 1)]
            if bottleneck:
                body = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
            shortcut = source
            if stride > 1 or channels != body[-1][0]:
                shortcut, w_shape = f"{prefix}.downsample.0", (body[-1][0], channels, 1, 1)
                yield ConvStep(shortcut, f"{prefix}.downsample.1", source, size, w_shape, stride, relu=False)
            for number, (filters, k, step) in enumerate(body, 1):
                name, norm = f"{prefix}.conv{number}", f"{prefix}.bn{number}"
                residual = shortcut if number == len(body) else None
                yield ConvStep(name, norm, source, size, (filters, channels, k, k), step, residual=residual)
                source, channels, size = name, filters, window_count(size, k, step, k // 2)


def state_dict(network: str) -> dict[str, np.ndarray]:
    """Weights under torchvision's names, scaled so that activations neither vanish nor overflow."""
    random, float32 = np.random.default_rng(0), np.dtype("float32")
    weights = {}
    for seed, step in enumerate(steps(network)):
        filters, *window = step.w_shape
        weights[f"{step.name}.weight"] = normal(step.w_shape, seed, float32) / np.float32(np.prod(window) ** 0.5)
        for name, centre in {"weight": 1, "bias": 0, "running_mean": 0, "running_var": 1}.items():
            weights[f"{step.norm}.{name}"] = random.uniform(centre - 0.1, centre + 0.1, filters).astype(float32)
    weights["fc.weight"] = normal((CLASSES, filters), 0, float32) / np.float32(filters**0.5)
    weights["fc.bias"] = random.standard_normal(CLASSES, float32)
    return weights


def folded(weights: dict[str, np.ndarray], step: ConvStep) -> tuple[np.ndarray, np.ndarray]:
    """The step's filter and bias with its batch norm folded in, as an exporter hands them to an inference engine."""
    gain = weights[f"{step.norm}.weight"] / np.sqrt(weights[f"{step.norm}.running_var"] + np.float32(1e-5))
    bias = weights[f"{step.norm}.bias"] - gain * weights[f"{step.norm}.running_mean"]
    return weights[f"{step.name}.weight"] * gain[:, None, None, None], bias


@lru_cache(maxsize=1)
def _example():
    # By path, because asv puts nothing but this package on sys.path.
    spec = importlib.util.spec_from_file_location("resnet", Path(__file__).parents[2] / "examples" / "resnet.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def sequential(network: str):
    """The network as numbanet's layers, built by the example that users read."""
    return _example().build_resnet(state_dict(network))
