"""Real ONNX models: where their files are kept, and their inputs. `asv_benchmarks.export` makes the files."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

Shape = tuple[int, ...]
Feed = dict[str, np.ndarray]

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "numbanet-benchmarks")


def _image(shape: Shape) -> Feed:
    return {"image": np.random.default_rng(0).standard_normal(shape, np.float32)}


def _spectrogram(shape: Shape) -> Feed:
    return {"features": _image(shape)["image"] / 2}


def _tokens(shape: Shape) -> Feed:
    return {"input_ids": np.random.default_rng(0).integers(1000, 20000, shape)}


def _masked_tokens(shape: Shape) -> Feed:
    """The first sentence is whole, and the others are padded to its length."""
    mask = np.ones(shape, np.int64)
    mask[1:, shape[1] * 2 // 3 :] = 0
    return _tokens(shape) | {"attention_mask": mask}


def _sentences(shape: Shape) -> Feed:
    return _masked_tokens(shape) | {"token_type_ids": np.zeros(shape, np.int64)}


def _phonemes(shape: Shape) -> Feed:
    without_noise = np.float32([0, 1, 0])
    phonemes = np.random.default_rng(0).integers(3, 120, shape)
    return {"input": phonemes, "input_lengths": np.full(shape[0], shape[1], np.int64), "scales": without_noise}


class Model(NamedTuple):
    feed: Callable[[Shape], Feed]  # for a shape of the first input, and in the order of the model's inputs
    shape: Shape  # the usual one
    other_shape: Shape | None = None  # where the file leaves sizes open


_CLASSIFIER = Model(_image, (1, 3, 224, 224), (2, 3, 131, 197))
MODELS = {
    "minilm": Model(_sentences, (1, 128), (3, 23)),
    "vit_small": Model(_image, (1, 3, 224, 224)),
    "whisper_encoder": Model(_spectrogram, (1, 80, 3000)),
    "distilgpt2": Model(_masked_tokens, (1, 64), (2, 19)),
    "convnext_tiny": _CLASSIFIER,
    "piper": Model(_phonemes, (1, 40), (1, 17)),
    "lstm": Model(_tokens, (1, 64), (3, 21)),
    "resnet18_imagenet": _CLASSIFIER,
    "mobilenetv2": _CLASSIFIER,
    "mobilenetv3": _CLASSIFIER,
    "efficientnet_b0": _CLASSIFIER,
    "yolo": Model(_image, (1, 3, 640, 640), (2, 3, 96, 160)),
    "unet": Model(_image, (1, 3, 256, 256), (2, 3, 72, 104)),
}
QUANTIZED = {"minilm_int8": "minilm", "resnet18_qdq": "resnet18_imagenet"}  # and the model that each was made from
MODELS |= {name: MODELS[source] for name, source in QUANTIZED.items()}


def path(name: str) -> Path:
    return CACHE / "zoo" / f"{name}.onnx"


def fetch(names: Iterable[str]) -> None:
    """Exports the missing models among these names, in another process so that this one never imports PyTorch."""
    if missing := [name for name in dict.fromkeys(names) if name in MODELS and not path(name).exists()]:
        subprocess.run(
            [sys.executable, "-m", "asv_benchmarks.export", *missing], cwd=Path(__file__).parents[2], check=True
        )
