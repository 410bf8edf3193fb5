"""Layers without weights: a function and its options."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import numbanet as nn

from .._core.errors import untraceable
from .._core.layouts import Layout, read_layout
from .._core.options import read_number
from ._base import Layer
from ._training import is_planning

# Options that belong to one call, and not to a layer.
_PER_CALL = ("out", "out_scale", "residual", "return_indices")


def require_one_array(layer: Layer, x: object) -> None:
    if isinstance(x, tuple):
        raise TypeError(f"{type(layer).__name__} takes one array, not a tuple of {len(x)}: merge them first")


def refuse_in_plan(layer: Layer, reason: str) -> None:
    if is_planning():
        raise untraceable(f"a training forward of {type(layer).__name__}", reason)


class Configured(Layer):
    """A layer that takes the options of a function."""

    _kept_for_backward = ("_x", "_y", "_before_activation", "_mean", "_var")  # by layers in old pickles

    def __init__(self, function: Callable[..., Any], options: dict[str, Any], *, without: tuple[str, ...] = ()) -> None:
        parameters = inspect.signature(function).parameters.values()
        known = [p.name for p in parameters if p.kind is p.KEYWORD_ONLY and p.name not in (*_PER_CALL, *without)]
        self.data_format = options.pop("data_format", None)
        for name in options.keys() - known:
            raise TypeError(f"{type(self).__name__} has no option {name!r}; its options are {', '.join(known)}")
        self._options, self._has_format = options, "data_format" in known

    def _settings(self, x: Any) -> dict[str, Any]:
        """The options for a call on `x`."""
        require_one_array(self, x)
        if not self._has_format:
            return self._options
        if isinstance(self.data_format, str) and self.data_format.upper() in ("CHW", "HWC", "W", "HW", "DHW"):
            raise ValueError(f"data_format={self.data_format!r} has no batch axis, but a layer takes a batch")
        return self._options | {"data_format": "NCHW" if self.data_format is None else self.data_format}

    def __repr__(self) -> str:
        shown = self._options | ({} if self.data_format is None else {"data_format": self.data_format})
        parts = [f"{array.dtype}{list(array.shape)}" for array in self._own("params")]
        return f"{type(self).__name__}({', '.join([*parts, *[f'{name}={value!r}' for name, value in shown.items()]])})"


def layout_of(x: Any, data_format: Any) -> Layout:
    return read_layout("x", x.shape, "NCHW" if data_format is None else data_format, least_rank=0)


class Pooling(Configured):
    """`nn.pool`, with its options."""

    def __init__(self, kernel: Any, **options: Any) -> None:
        super().__init__(nn.pool, options)
        self._options = {"kernel": kernel} | options

    def forward(self, x: Any, training: bool = False) -> Any:
        return nn.pool(x, **self._settings(x))


class GlobalPooling(Configured):
    """`nn.global_pool`, with its options."""

    def __init__(self, **options: Any) -> None:
        super().__init__(nn.global_pool, options)

    def forward(self, x: Any, training: bool = False) -> Any:
        return nn.global_pool(x, **self._settings(x))


class Activation(Configured):
    """`nn.activation`, with its options."""

    def __init__(self, kind: Any, **options: Any) -> None:
        super().__init__(nn.activation, options)
        self._options = {"kind": kind} | options

    def forward(self, x: Any, training: bool = False) -> Any:
        return nn.activation(x, **self._settings(x))


class LRN(Configured):
    """`nn.lrn`, with its options."""

    def __init__(self, size: int = 5, **options: Any) -> None:
        super().__init__(nn.lrn, options)
        self._options = {"size": size} | options

    def forward(self, x: Any, training: bool = False) -> Any:
        return nn.lrn(x, **self._settings(x))


class Resize(Configured):
    """`nn.resize`, with its options."""

    def __init__(self, size: Any = None, **options: Any) -> None:
        super().__init__(nn.resize, options)
        self._size = size

    def forward(self, x: Any, training: bool = False) -> Any:
        return nn.resize(x, self._size, **self._settings(x))


class Softmax(Configured):
    """`nn.softmax`, with its options. `axis` counts the batch axis too."""

    def __init__(self, axis: int | None = None, **options: Any) -> None:
        super().__init__(nn.softmax, options)
        self._options = options if axis is None else {"axis": axis} | options

    def forward(self, x: Any, training: bool = False) -> Any:
        return nn.softmax(x, **self._settings(x))


class Dropout(Layer):
    """In a training `forward`, zeroes each cell with probability `rate` and divides the others by 1 - rate."""

    def __init__(self, rate: float, seed: int | np.random.Generator | None = None) -> None:
        self.rate, self.random = read_number("rate", rate), np.random.default_rng(seed)
        if not 0 <= self.rate <= 1:
            raise ValueError(f"rate must lie between 0 and 1, not {rate}")

    def forward(self, x: Any, training: bool = False) -> Any:
        require_one_array(self, x)
        if not (training and self.rate):
            return x
        refuse_in_plan(self, "every call would drop the same cells. Pass the mask as an Input")
        gain = 1 / (1 - self.rate) if self.rate < 1 else 0.0
        return np.where(self.random.random(x.shape, np.float32) < self.rate, 0, nn.multiply(x, gain))

    def __repr__(self) -> str:
        return f"Dropout({self.rate})"


class Flatten(Layer):
    """Makes each sample a vector, in the order of its axes."""

    def forward(self, x: Any, training: bool = False) -> Any:
        require_one_array(self, x)
        return x.reshape(x.shape[0], math.prod(x.shape[1:]))

    def __repr__(self) -> str:
        return "Flatten()"
