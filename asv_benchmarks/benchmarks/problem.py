"""A problem is one line of text, such as `conv 1x64x56x56 64x64x3x3 padding=1`.

It holds the name of a public function, the shapes of its arrays and its options. Shapes are always written channels
first, and the line of a gradient gives the shapes of the forward pass.
"""

import ast
import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import numpy as np

Shape = tuple[int, ...]

CONVOLUTIONS = ("conv", "conv_backward_data", "conv_backward_filter")
NETWORKS = ("resnet18", "resnet50")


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
        return [tuple(map(int, word.split("x"))) for word in self.text.split()[1:] if "=" not in word]

    @property
    def settings(self) -> dict[str, Any]:
        pairs = (word.split("=") for word in self.text.split() if "=" in word)
        return {name: _value(text) for name, text in pairs}

    @property
    def options(self) -> dict[str, Any]:
        """The settings that say what is computed, without those that say how the arrays are stored."""
        return self.without("dtype", "data_format", "filter_format").settings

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
    sizes = (window_count(size, k, stride, padding, dilation) for size, k in zip(x_shape[2:], w_shape[2:]))
    return (x_shape[0], w_shape[0], *sizes)


@lru_cache(maxsize=6)
def normal(shape: Shape, seed: int, dtype: np.dtype) -> np.ndarray:
    """Standard-normal values, the same in every process and dtype. Callers share the array and must not change it."""
    period = 262_147  # repeating is far quicker than drawing, and a prime lines up with no axis
    values = np.random.default_rng(seed).standard_normal(min(math.prod(shape), period), np.float32)
    return np.resize(values, shape).astype(dtype)


def operands(problem: Problem) -> tuple[list[np.ndarray], dict[str, Any]]:
    """The arrays, channels first, and the keyword arguments with which numbanet's function is called."""
    shapes, options, dtype = problem.shapes, problem.options, problem.dtype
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
        case "cross_entropy" | "cross_entropy_backward":
            return [x, random.integers(x.shape[-1], size=x.shape[:-1])], options
        case "reduce_backward":
            return [x, dy(np.sum(x, options["axis"]).shape)], options
        case "pad_backward":
            return [dy(np.pad(x, options["widths"]).shape)], options
        case "resize_backward":
            larger = x.shape[:2] + tuple(size * options["scale"] for size in x.shape[2:])
            return [dy(larger)], options | {"x_shape": x.shape}
        case "scatter":  # along axis 0, no cell twice
            rows = random.random(x.shape).argsort(axis=0)[: len(arrays[1])]
            return [x, np.ascontiguousarray(rows), arrays[1]], options
        case "log":
            return [np.abs(x) + dtype.type(0.125)], options
        case "fft" | "ifft" | "irfft":
            return [x + 1j * dy()], options
    return arrays, options
