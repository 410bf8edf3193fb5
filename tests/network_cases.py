"""Small networks with random weights, and helpers that the tests of layers and of ONNX share."""

import importlib
import math
import re
import sys
from pathlib import Path

import numpy as np

from numbanet.layers import (
    Activation,
    BatchNorm,
    Conv,
    ConvTranspose,
    Dense,
    Flatten,
    GlobalPooling,
    Parallel,
    Pooling,
    Resize,
    Sequential,
)

EXAMPLES = Path(__file__).parents[1] / "examples"


def example(name):
    sys.path.insert(0, str(EXAMPLES))
    try:
        return importlib.import_module(name)
    finally:
        sys.path.remove(str(EXAMPLES))


class Weights:
    """Seeded arrays and layers, scaled so that activations keep their size."""

    def __init__(self, dtype=np.float32):
        self.random, self.dtype = np.random.default_rng(0), dtype

    def normal(self, *shape):
        return self.random.standard_normal(shape).astype(self.dtype)

    def filters(self, *shape):
        return self.normal(*shape) / math.sqrt(math.prod(shape[1:]))

    def statistics(self, channels):
        return [self.random.uniform(low, low + 1, channels).astype(self.dtype) for low in (0.5, -0.5, -0.5, 0.5)]

    def conv(self, inputs, outputs, kernel=3, **options):
        return Conv(self.filters(outputs, inputs, kernel, kernel), self.normal(outputs), padding=kernel // 2, **options)

    def norm(self, channels):
        return BatchNorm(*self.statistics(channels))

    def dense(self, inputs, outputs, **options):
        return Dense(self.filters(outputs, inputs), self.normal(outputs), **options)


def residual_network(make, data_format=None, kind="relu"):
    """For 3 channels of 8×8."""
    body = Sequential(make.conv(4, 4), make.norm(4), Activation(kind), make.conv(4, 4), make.norm(4))
    stem = make.conv(3, 4), make.norm(4), Activation(kind), Pooling(2)
    head = Activation(kind), GlobalPooling(), Flatten(), make.dense(4, 5)
    return Sequential(*stem, Parallel(body, Sequential()), *head, data_format=data_format)


def u_net(make, data_format=None, kind="relu"):
    """For 3 channels of 8×8. One level comes up by resizing, and one by a transposed convolution."""
    bottom = Sequential(Pooling(2, mode="average"), make.conv(4, 4, activation=kind), Resize(scale=2))
    up = ConvTranspose(make.filters(8, 2, 2, 2), make.normal(2), stride=2), make.norm(2), Activation(kind)
    middle = Sequential(Pooling(2), make.conv(4, 4), Parallel(bottom, Sequential(), merge="concat"), *up)
    skip = Parallel(Sequential(), middle, merge="concat")
    return Sequential(make.conv(3, 4), Activation(kind), skip, make.conv(6, 2, 1), data_format=data_format)


def resnet18_weights(make, width=8):
    """A narrow ResNet-18's, under torchvision's names."""
    weights = {"fc.weight": make.filters(10, 8 * width), "fc.bias": make.normal(10)}

    def add(conv, norm, *shape):
        weights[f"{conv}.weight"] = make.filters(*shape)
        names = [f"{norm}.{name}" for name in ("weight", "bias", "running_mean", "running_var")]
        weights.update(zip(names, make.statistics(shape[0])))

    add("conv1", "bn1", width, 3, 7, 7)
    inputs = width
    for index in range(8):
        block, outputs = f"layer{index // 2 + 1}.{index % 2}", width << index // 2
        add(f"{block}.conv1", f"{block}.bn1", outputs, inputs, 3, 3)
        add(f"{block}.conv2", f"{block}.bn2", outputs, outputs, 3, 3)
        if inputs != outputs:
            add(f"{block}.downsample.0", f"{block}.downsample.1", outputs, inputs, 1, 1)
        inputs = outputs
    return weights


def operations(plan):
    """The names of what a plan runs, from its repr."""
    return [re.sub(" by .*", "", step) for step in repr(plan).rstrip(">").partition(": ")[2].split(", ")]


def assert_close(found, wanted, tolerance=1e-4):
    """Within `tolerance` of the largest wanted value."""
    wanted = np.asarray(wanted)
    assert found.shape == wanted.shape
    np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance * np.abs(wanted).max(initial=0))
