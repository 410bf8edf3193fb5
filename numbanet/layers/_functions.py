"""Layers without weights: a function, its options and its gradient."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import numbanet as nn

from .._core.layouts import Layout, read_layout
from ._base import Layer

# Options that belong to one call, and not to a layer.
_PER_CALL = ("out", "out_scale", "residual", "return_indices")


class Configured(Layer):
    """A layer that takes the options of a function."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any], *, without: tuple[str, ...] = ()) -> None:
        parameters = inspect.signature(function).parameters.values()
        known = [p.name for p in parameters if p.kind is p.KEYWORD_ONLY and p.name not in (*_PER_CALL, *without)]
        self.data_format = options.pop("data_format", None)
        for name in options.keys() - known:
            raise TypeError(f"{type(self).__name__} has no option {name!r}; its options are {', '.join(known)}")
        self._options, self._has_format = options, "data_format" in known

    def _settings(self, x: Any) -> dict[str, Any]:
        """The options for a call on `x`, or on its gradient."""
        if isinstance(x, tuple):
            raise TypeError(f"{type(self).__name__} takes one array, not a tuple of {len(x)}: merge them first")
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


class _OfItsInput(Configured):
    """A layer whose gradient is a function of its input."""

    _kept_for_backward = ("_x",)

    def _keep(self, x: Any, training: bool) -> dict[str, Any]:
        if training:
            self._x = x
        return self._settings(x)


class Pooling(_OfItsInput):
    """`nn.pool`, with its options."""

    def __init__(self, kernel: Any, **options: Any) -> None:
        super().__init__(nn.pool, options)
        self._options = {"kernel": kernel} | options

    def forward(self, x: Any, training: bool = False) -> Any:
        return nn.pool(x, **self._keep(x, training))

    def backward(self, dy: Any) -> tuple[np.ndarray, list[np.ndarray]]:
        return nn.pool_backward(self._x, dy, **self._settings(dy)), []


class GlobalPooling(_OfItsInput):
    """`nn.global_pool`, with its options."""

    def __init__(self, **options: Any) -> None:
        super().__init__(nn.global_pool, options)

    def forward(self, x: Any, training: bool = False) -> Any:
        return nn.global_pool(x, **self._keep(x, training))

    def backward(self, dy: Any) -> tuple[np.ndarray, list[np.ndarray]]:
        layout = layout_of(self._x, self.data_format)
        dy = dy.reshape(layout._replace(spatial=(1,) * layout.rank).shape)
        mode = self._options.get("mode", "average")
        data_format = "channels_last" if layout.channels_last else "channels_first"
        return nn.pool_backward(self._x, dy, layout.spatial, mode=mode, data_format=data_format), []


class Activation(_OfItsInput):
    """`nn.activation`, with its options."""

    def __init__(self, kind: Any, **options: Any) -> None:
        super().__init__(nn.activation, options)
        self._options = {"kind": kind} | options

    def forward(self, x: Any, training: bool = False) -> Any:
        return nn.activation(x, **self._keep(x, training))

    def backward(self, dy: Any) -> tuple[np.ndarray, list[np.ndarray]]:
        return nn.activation_backward(self._x, dy, **self._options), []


class LRN(_OfItsInput):
    """`nn.lrn`, with its options."""

    def __init__(self, size: int = 5, **options: Any) -> None:
        super().__init__(nn.lrn, options)
        self._options = {"size": size} | options

    def forward(self, x: Any, training: bool = False) -> Any:
        return nn.lrn(x, **self._keep(x, training))

    def backward(self, dy: Any) -> tuple[np.ndarray, list[np.ndarray]]:
        return nn.lrn_backward(self._x, dy, **self._settings(dy)), []


class Resize(_OfItsInput):
    """`nn.resize`, with its options."""

    def __init__(self, size: Any = None, **options: Any) -> None:
        super().__init__(nn.resize, options)
        self._size = size

    def forward(self, x: Any, training: bool = False) -> Any:
        return nn.resize(x, self._size, **self._keep(x, training))

    def backward(self, dy: Any) -> tuple[np.ndarray, list[np.ndarray]]:
        return nn.resize_backward(dy, self._x.shape, **self._settings(dy)), []


class Softmax(Configured):
    """`nn.softmax`, with its options. `axis` counts the batch axis too."""

    _kept_for_backward = ("_y",)

    def __init__(self, axis: int | None = None, **options: Any) -> None:
        super().__init__(nn.softmax, options)
        self._options = options if axis is None else {"axis": axis} | options

    def forward(self, x: Any, training: bool = False) -> Any:
        y = nn.softmax(x, **self._settings(x))
        if training:
            self._y = y.copy()  # the caller may change the result
        return y

    def backward(self, dy: Any) -> tuple[np.ndarray, list[np.ndarray]]:
        return nn.softmax_backward(self._y, dy, **self._settings(dy)), []


class Flatten(Layer):
    """Makes each sample a vector, in the order of its axes."""

    def forward(self, x: Any, training: bool = False) -> Any:
        if isinstance(x, tuple):
            raise TypeError(f"Flatten takes one array, not a tuple of {len(x)}: merge them first")
        if training:
            self._x_shape = x.shape
        return x.reshape(x.shape[0], math.prod(x.shape[1:]))

    def backward(self, dy: Any) -> tuple[np.ndarray, list[np.ndarray]]:
        return dy.reshape(self._x_shape), []

    def __repr__(self) -> str:
        return "Flatten()"
