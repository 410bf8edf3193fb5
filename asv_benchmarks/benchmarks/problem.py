"""A problem is one line of text, such as `conv 1x64x56x56 64x64x3x3 padding=1`.

It holds the name of a public function, the shapes of its arrays and its options. Shapes are always written channels
first, and the line of a gradient gives the shapes of the forward pass. A size such as `16:256` is new at each call.
"""

import ast
import itertools
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import numpy as np

from . import zoo

Shape = tuple[int, ...]

CONVOLUTIONS = ("conv", "conv_backward_data", "conv_backward_filter")
NETWORKS = ("resnet18", "resnet50")
TRAINED = ("residual_network", "transformer")
FILTERS = ("correlate", "correlate1d", "gaussian_filter", "uniform_filter", "maximum_filter", "sobel", "laplace")
EPS = 1e-5  # numbanet's default in every normalisation

_RANGE = re.compile(r"(\d+):(\d+)")


@dataclass(frozen=True)
class Problem:
    text: str

    def __str__(self) -> str:
        return self.text

    @property
    def operation(self) -> str:
        return self.text.split()[0]

    @property
    def shapes(self) -> list[Shape]:
        """With the least size of each range."""
        words = _RANGE.sub(r"\1", self.text).split()[1:]
        return [tuple(map(int, word.split("x"))) for word in words if "=" not in word]

    @property
    def varies(self) -> bool:
        return bool(_RANGE.search(self.text))

    def draws(self) -> Iterator[Self]:
        """Each choice of sizes from the ranges once, in a seeded order. Models must leave these sizes open."""
        choices = list(itertools.product(*(range(int(low), int(high)) for low, high in _RANGE.findall(self.text))))
        for index in np.random.default_rng(0).permutation(len(choices)):
            yield type(self)(_RANGE.sub("{}", self.text).format(*choices[index])).using(sizes="open")

    @property
    def settings(self) -> dict[str, Any]:
        pairs = (word.split("=") for word in self.text.split() if "=" in word)
        return {name: _value(text) for name, text in pairs}

    @property
    def options(self) -> dict[str, Any]:
        """The settings that say what is computed, and not how the arrays are stored or the calls made."""
        return self.without("dtype", "data_format", "filter_format", "sizes", "beside").settings

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.settings.get("dtype", "float32"))

    @property
    def geometry(self) -> dict[str, int]:
        """The stride, padding, dilation and groups of a convolution, defaults included."""
        defaults = {"stride": 1, "padding": 0, "dilation": 1, "groups": 1}
        return {name: self.settings.get(name, default) for name, default in defaults.items()}

    def without(self, *names: str) -> Self:
        return type(self)(" ".join(word for word in self.text.split() if word.split("=")[0] not in names))

    def using(self, **settings: object) -> Self:
        added = (f"{name}={value}" for name, value in settings.items())
        return type(self)(" ".join([self.without(*settings).text, *added]))

    def under(self, operation: str) -> Self:
        return type(self)(self.text.replace(self.operation, operation, 1))


def _value(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def window_count(size: int, kernel: int, stride: int, padding: int, dilation: int = 1) -> int:
    return (size + 2 * padding - (kernel - 1) * dilation - 1) // stride + 1


def conv_output_shape(x_shape: Shape, w_shape: Shape, stride=1, padding=0, dilation=1, groups=1) -> Shape:
    axes = zip(x_shape[2:], w_shape[2:], np.broadcast_to(padding, len(x_shape) - 2).tolist())
    return (x_shape[0], w_shape[0], *(window_count(size, k, stride, border, dilation) for size, k, border in axes))


def as_filter(problem: Problem) -> tuple[Problem | None, Callable[[np.ndarray], np.ndarray]]:
    """The problem in the terms of `scipy.ndimage`, if it has such, and what turns that result into its own."""
    match problem.operation, problem.shapes:
        case "conv", [(1, 1, height, width), (1, 1, taps, _)] if problem.options == {"padding": taps // 2}:
            return Problem(f"correlate {height}x{width} {taps}x{taps} mode=constant"), lambda y: y[None, None]
    return problem if problem.operation in FILTERS else None, lambda y: y


@lru_cache(maxsize=6)
def normal(shape: Shape, seed: int, dtype: np.dtype) -> np.ndarray:
    """Normal values, the same in every process and float dtype. Callers share the array and must not change it."""
    period = 262_147  # repeating is far quicker than drawing, and a prime lines up with no axis
    values = np.random.default_rng(seed).standard_normal(min(math.prod(shape), period), np.float32)
    if dtype.kind == "u":  # pixels, around the middle of their range
        values = np.iinfo(dtype).max * (0.5 + values / 6).clip(0, 1)
    return np.resize(values, shape).astype(dtype, copy=False)


def operands(problem: Problem) -> tuple[list[np.ndarray], dict[str, Any]]:
    """The arrays, channels first, and the keyword arguments with which numbanet's function is called."""
    shapes, options, dtype = problem.shapes, problem.options, problem.dtype
    if problem.operation in zoo.MODELS:
        return list(zoo.MODELS[problem.operation].feed(shapes[0]).values()), {}
    arrays = [normal(shape, seed, dtype) for seed, shape in enumerate(shapes)]
    x = arrays[0]
    random = np.random.default_rng(len(shapes))

    def dy(shape: Shape = x.shape) -> np.ndarray:
        return normal(shape, len(shapes), dtype)

    def per_channel() -> np.ndarray:
        return random.uniform(0.5, 1.5, x.shape[1]).astype(np.float32).astype(dtype)

    match problem.operation:
        case "conv_backward_data":
            return [dy(conv_output_shape(*shapes, **problem.geometry)), arrays[1]], options | {"x_shape": x.shape}
        case "conv_backward_filter":
            return [x, dy(conv_output_shape(*shapes, **problem.geometry))], options | {"w_shape": shapes[1]}
        case "pool_backward":
            window = options["kernel"], options.get("stride", options["kernel"]), options.get("padding", 0)
            return [x, dy(x.shape[:2] + tuple(window_count(size, *window) for size in x.shape[2:]))], options
        case "lrn_backward" | "activation_backward":
            halved = str(options.get("kind")).lower().endswith("glu")
            return [x, dy((*x.shape[:-1], x.shape[-1] // 2) if halved else x.shape)], options
        case "softmax_backward":
            y = np.exp(x) / np.exp(x).sum(1 if "mode" in options else -1, keepdims=True)
            return [np.log(y) if options.get("algorithm") == "log" else y, dy()], options
        case "batch_norm":
            return [x, per_channel(), per_channel(), per_channel(), per_channel()], options
        case "batch_norm_training":
            return [x, per_channel(), per_channel()], options
        case "batch_norm_backward":
            mean, var = (f(x, (0, 2, 3), np.float64).astype(dtype) for f in (np.mean, np.var))
            return [x, dy(), per_channel(), mean, var], options
        case "layer_norm" | "group_norm":
            return [x, per_channel(), per_channel()], options
        case "rms_norm":
            return [x, per_channel()], options
        case "layer_norm_backward" | "rms_norm_backward" | "group_norm_backward":
            return [x, dy(), per_channel()], options
        case "attention":  # the second shape is that of the keys and of the values
            return [*arrays, normal(shapes[1], 3, dtype)], options
        case "attention_backward":
            return [*arrays, normal(shapes[1], 3, dtype), dy()], options
        case "take":
            return [x, random.integers(len(x), size=shapes[1])], options
        case "take_backward":
            return [dy(shapes[1] + x.shape[1:]), random.integers(len(x), size=shapes[1])], {"x_shape": x.shape}
        case "correlate" if dtype.kind == "u":
            return [x, normal(shapes[1], 1, np.dtype("float32"))], options
        case "cross_entropy" | "cross_entropy_backward":
            return [x, random.integers(x.shape[-1], size=x.shape[:-1])], options
        case "reduce_backward":
            return [x, dy(np.sum(x, options["axis"]).shape)], options
        case "pad_backward":
            return [dy(np.pad(x, options["widths"]).shape)], options
        case "resize" if "size" in options:  # a slow wave, since PyTorch finds its positions in float32
            return [np.sin(np.arange(x.size) / 1000).astype(np.float32).astype(dtype).reshape(x.shape)], options
        case "resize_backward":
            larger = x.shape[:2] + tuple(size * options["scale"] for size in x.shape[2:])
            return [dy(larger)], options | {"x_shape": x.shape}
        case "scatter":  # along axis 0, no cell twice
            rows = random.random(x.shape).argsort(axis=0)[: len(arrays[1])]
            return [x, np.ascontiguousarray(rows), arrays[1]], options
        case "dequantize" | "matmul_integer" | "conv_integer":
            return [(array.astype(np.float32) * 40).clip(-128, 127).astype(np.int8) for array in arrays], options
        case "log":
            return [np.abs(x) + dtype.type(0.125)], options
        case "fft" | "ifft" | "irfft":
            return [x + 1j * dy()], options
    return arrays, options
