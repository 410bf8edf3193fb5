"""Layers with trainable arrays."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import numbanet as nn

from .._core.arrays import FLOAT32, clean, is_half
from .._core.casts import float_dtypes
from .._core.options import read_number
from .._ops.elementwise.universal import cast
from ._functions import Configured, layout_of
from ._params import Arrays

_GEOMETRY = ("stride", "padding", "padding_mode", "dilation", "groups", "data_format", "filter_format")


def _own_copy(name: str, values: Any) -> np.ndarray:
    """Half precision becomes float32, in which small updates do not vanish and statistics do not overflow."""
    array = clean(name, values)
    return array.astype(_computed(array, name))


def _computed(x: Any, name: str = "x") -> np.dtype:
    return float_dtypes(name, x.dtype)[0]


def _widened(x: np.ndarray) -> np.ndarray:
    return cast(x, "float32") if is_half(x.dtype) else x


def _narrowed(y: Any, data: Any) -> Any:
    return cast(y, data.dtype.name) if is_half(data.dtype) else y


def _like(gradients: list[np.ndarray], params: list[np.ndarray]) -> list[np.ndarray]:
    dtypes = [FLOAT32 if is_half(param.dtype) else param.dtype for param in params]
    return [gradient.astype(dtype, copy=False) for gradient, dtype in zip(gradients, dtypes)]


class _Weighted(Configured):
    @property
    def _weights(self) -> list[np.ndarray]:
        """`params`, less those of any layers that a subclass holds."""
        return self._own("params") if self._built_in or isinstance(type(self).params, Arrays) else self.params


class _Linear(_Weighted):
    """y = activation(a product of x and w, + bias). Subclasses give the product and its gradients."""

    _kept_for_backward = ("_x", "_before_activation")

    def __init__(self, function: Callable[..., Any], w: Any, bias: Any, options: dict[str, Any]) -> None:
        super().__init__(function, options, without=("transpose_a", "transpose_b"))
        self.params = [_own_copy("w", w), *([] if bias is None else [_own_copy("bias", bias)])]

    def forward(self, x: Any, training: bool = False) -> Any:
        options = self._settings(x)
        if not training:
            return self._product(x, options)
        y = self._product(x, options | {"activation": None})
        self._x, self._before_activation = x, y if self._activation else None
        return nn.activation(y, **self._activation) if self._activation else y

    def backward(self, dy: Any) -> tuple[np.ndarray, list[np.ndarray]]:
        if self._activation:
            dy = nn.activation_backward(self._before_activation, dy, **self._activation)
        options = self._settings(dy)
        dx, dw = self._gradients(self._x.astype(dy.dtype, copy=False), dy, options)
        return dx, _like([dw, self._bias_gradient(dy, options)] if len(self._weights) > 1 else [dw], self._weights)

    @property
    def _activation(self) -> dict[str, Any]:
        """The `activation` option as arguments of `nn.activation`."""
        given = self._options.get("activation")
        parts = () if given is None else given if isinstance(given, tuple | list) else (given,)
        return dict(zip(("kind", "alpha", "beta"), parts))

    def _product(self, x: Any, options: dict[str, Any]) -> Any:
        raise NotImplementedError

    def _gradients(self, x: np.ndarray, dy: np.ndarray, options: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        raise NotImplementedError

    def _bias_gradient(self, dy: np.ndarray, options: dict[str, Any]) -> np.ndarray:
        return nn.conv_backward_bias(dy, data_format=options["data_format"])


def _backward_options(options: dict[str, Any]) -> dict[str, Any]:
    """Each direction has algorithms of its own, so of the forward pass's choice only "accurate" carries over."""
    algorithm = "accurate" if str(options.get("algorithm")).lower() == "accurate" else "auto"
    return {name: options[name] for name in (*_GEOMETRY, "scale") if name in options} | {"algorithm": algorithm}


class Conv(_Linear):
    """`nn.conv`, with its options."""

    def __init__(self, w: Any, bias: Any = None, **options: Any) -> None:
        super().__init__(nn.conv, w, bias, options)

    def _product(self, x: Any, options: dict[str, Any]) -> Any:
        return nn.conv(x, *self._weights, **options)

    def _gradients(self, x: np.ndarray, dy: np.ndarray, options: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        w, options = self._weights[0], _backward_options(options)
        return nn.conv_backward_data(dy, w, x.shape, **options), nn.conv_backward_filter(x, dy, w.shape, **options)


class ConvTranspose(_Linear):
    """`nn.conv_transpose`, with its options."""

    def __init__(self, w: Any, bias: Any = None, **options: Any) -> None:
        super().__init__(nn.conv_transpose, w, bias, options)

    def _product(self, x: Any, options: dict[str, Any]) -> Any:
        return nn.conv_transpose(x, *self._weights, **options)

    def _gradients(self, x: np.ndarray, dy: np.ndarray, options: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        w, options = self._weights[0], _backward_options(options)
        dx = nn.conv(dy, w, **options)
        if dx.shape != x.shape:  # an output padding of a stride or more makes room for windows that x does not have
            x, x_shape = nn.pad(x, [(0, more - size) for more, size in zip(dx.shape, x.shape)]), x.shape
            dx = dx[tuple(map(slice, x_shape))].copy()
        return dx, nn.conv_backward_filter(dy, x, w.shape, **options)


class Dense(_Linear):
    """x·wᵀ + bias over the last axis, with `w` as [out, in], and the `scale` and `activation` of `nn.matmul`."""

    def __init__(self, w: Any, bias: Any = None, **options: Any) -> None:
        super().__init__(nn.matmul, w, bias, options)
        shapes = [array.shape for array in self._weights]
        if len(shapes[0]) != 2 or shapes[1:] not in ([], [shapes[0][:1]]):
            raise ValueError(f"w must have shape [out, in] and bias [out], not {' and '.join(map(str, shapes))}")

    def _product(self, x: Any, options: dict[str, Any]) -> Any:
        features = self._weights[0].shape[1]
        if x.shape[1:][-1:] != (features,):
            raise ValueError(f"x holds samples of shape {x.shape[1:]}, but w needs a last axis of {features}")
        dtype = _computed(x)  # the data decides, where matmul would promote
        w, *bias = (array.astype(dtype, copy=False) for array in self._weights)
        return _narrowed(nn.matmul(x, w, *bias, transpose_b=True, **options), x)

    def _gradients(self, x: np.ndarray, dy: np.ndarray, options: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        scale, dy = options.get("scale", 1), _widened(dy)
        dx = nn.matmul(dy, self._weights[0].astype(dy.dtype, copy=False), scale=scale)
        return _narrowed(dx, x), nn.matmul(_rows(dy), _rows(x), transpose_a=True, scale=scale)

    def _bias_gradient(self, dy: np.ndarray, options: dict[str, Any]) -> np.ndarray:
        return nn.reduce(_rows(_widened(dy)), "sum", 0)


def _rows(x: np.ndarray) -> np.ndarray:
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


class BatchNorm(_Weighted):
    """`nn.batch_norm` with running statistics, which a training `forward` moves towards the batch's by `momentum`."""

    _kept_for_backward = ("_x", "_mean", "_var")

    def __init__(self, scale: Any, bias: Any, mean: Any, var: Any, momentum: float = 0.1, **options: Any) -> None:
        super().__init__(nn.batch_norm, options)
        self.params = [_own_copy("scale", scale), _own_copy("bias", bias)]
        self.state = [_own_copy("mean", mean), _own_copy("var", var)]
        self.momentum = read_number("momentum", momentum)
        if not 0 <= self.momentum <= 1:
            raise ValueError(f"momentum must lie between 0 and 1, not {momentum}")

    def forward(self, x: Any, training: bool = False) -> Any:
        options, (scale, bias), (running_mean, running_var) = self._settings(x), self._weights, self._own("state")
        if not training:
            return nn.batch_norm(x, scale, bias, running_mean, running_var, **options)
        layout = layout_of(x, self.data_format)
        count = layout.batch * layout.pixels
        if count == 1:
            raise ValueError(f"x has shape {x.shape}: one value for each channel, which has no variance to train on")
        y, mean, var = nn.batch_norm_training(x, scale, bias, **options)
        self._x, self._mean, self._var = x, mean, var
        if count:
            running_mean += self.momentum * (mean - running_mean)
            running_var += self.momentum * (var * (count / (count - 1)) - running_var)
        return y

    def backward(self, dy: Any) -> tuple[np.ndarray, list[np.ndarray]]:
        options = self._settings(dy)
        dx, *gradients = nn.batch_norm_backward(self._x, dy, self._weights[0], self._mean, self._var, **options)
        return dx, _like(gradients, self._weights)
