"""Layers with trainable arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import numbanet as nn

from .._core.arrays import clean, is_half
from .._core.casts import float_dtypes
from .._core.options import read_integer, read_number
from .._core.sizes import differ
from .._gradients.tape import array_of
from .._graph.symbols import Symbol
from .._ops.elementwise.universal import cast
from ._batches import Shape
from ._functions import Configured, layout_of, refuse_in_plan


def _own_copy(name: str, values: Any) -> np.ndarray:
    """Half precision becomes float32, in which small updates do not vanish and statistics do not overflow."""
    array = clean(name, values)
    return array.astype(_computed(array, name))


def _computed(x: Any, name: str = "x") -> np.dtype:
    return float_dtypes(name, x.dtype)[0]


def _narrowed(y: Any, data: Any) -> Any:
    return cast(y, data.dtype.name) if is_half(data.dtype) else y


class _Weighted(Configured):
    def __init__(
        self, function: Callable[..., Any], options: dict[str, Any], without: tuple[str, ...] = (), **arrays: object
    ) -> None:
        """Arrays that are None are left out."""
        super().__init__(function, options, without=without)
        self._names = tuple(name for name, array in arrays.items() if array is not None)
        self.params = [_own_copy(name, arrays[name]) for name in self._names]

    @property
    def _named_weights(self) -> dict[str, Any]:
        return dict(zip(self._names, self._weights))


class _Linear(_Weighted):
    _names: tuple[str, ...] = ("w", "bias")

    def __init__(self, function: Callable[..., Any], w: Any, bias: Any, options: dict[str, Any]) -> None:
        super().__init__(function, options, ("transpose_a", "transpose_b"), w=clean("w", w), bias=bias)


class Conv(_Linear):
    """`nn.conv`, with its options."""

    def __init__(self, w: Any, bias: Any = None, **options: Any) -> None:
        super().__init__(nn.conv, w, bias, options)

    def forward(self, x: Any, training: bool = False) -> Any:
        return nn.conv(x, *self._weights, **self._settings(x))


class ConvTranspose(_Linear):
    """`nn.conv_transpose`, with its options."""

    def __init__(self, w: Any, bias: Any = None, **options: Any) -> None:
        super().__init__(nn.conv_transpose, w, bias, options)

    def forward(self, x: Any, training: bool = False) -> Any:
        return nn.conv_transpose(x, *self._weights, **self._settings(x))


def _require_matrix(names: str, w: np.ndarray, bias: np.ndarray | None = None) -> None:
    if w.ndim != 2 or (bias is not None and bias.shape != w.shape[:1]):
        shapes = " and ".join(str(array.shape) for array in (w, bias) if array is not None)
        raise ValueError(f"{names} must have shapes [out, in] and [out], not {shapes}")


def _projected(x: Any, w: Any, bias: Any = None, **options: Any) -> Any:
    """In float32 for half-precision data. The data decides, where matmul would promote."""
    if differ(x.shape[-1], w.shape[1]):
        raise ValueError(f"x has shape {x.shape}, but w needs a last axis of {w.shape[1]}")
    dtype = _computed(x)
    w, bias = (array if array is None or array.dtype == dtype else array.astype(dtype) for array in (w, bias))
    return nn.matmul(x, w, bias, transpose_b=True, **options)


class Dense(_Linear):
    """x·wᵀ + bias over the last axis, with `w` as [out, in], and the `scale` and `activation` of `nn.matmul`."""

    def __init__(self, w: Any, bias: Any = None, **options: Any) -> None:
        super().__init__(nn.matmul, w, bias, options)
        _require_matrix("w and bias", *self._weights)

    def forward(self, x: Any, training: bool = False) -> Any:
        return _narrowed(_projected(x, *self._weights, **self._settings(x)), x)


class Attention(_Weighted):
    """Self-attention over (batch, sequence, features), with `nn.attention`'s options.

    The weights are laid out as `Dense`'s. `w_qkv` has the rows of all heads' queries, then their keys and their values.
    """

    def __init__(
        self,
        w_qkv: ArrayLike,
        w_out: ArrayLike,
        heads: int,
        bias_qkv: ArrayLike | None = None,
        bias_out: ArrayLike | None = None,
        **options: Any,
    ) -> None:
        if options.get("mask") is not None:
            options["mask"] = clean("mask", options["mask"]).copy()
        matrices = {"w_qkv": clean("w_qkv", w_qkv), "w_out": clean("w_out", w_out)}
        super().__init__(nn.attention, options, ("data_format",), **matrices, bias_qkv=bias_qkv, bias_out=bias_out)
        self.heads = read_integer("heads", heads, 1)
        for part in "qkv", "out":
            _require_matrix(f"w_{part} and bias_{part}", *self._projection(part))
        rows, width = matrices["w_qkv"].shape[0], matrices["w_out"].shape[1]
        if rows != 3 * width or width % self.heads:
            raise ValueError(
                f"w_qkv has {rows} rows and w_out {width} columns, but {heads} heads need 3·heads·depth and heads·depth"
            )

    def _projection(self, part: str) -> tuple[Any, Any]:
        return self._named_weights[f"w_{part}"], self._named_weights.get(f"bias_{part}")

    def forward(self, x: Any, training: bool = False) -> Any:
        options = self._settings(x)
        if x.ndim != 3:
            raise ValueError(f"x has shape {x.shape}, but Attention takes (batch, sequence, features)")
        qkv = _projected(x, *self._projection("qkv"))
        width = qkv.shape[-1] // 3
        parts = qkv.reshape(*x.shape[:2], 3, self.heads, width // self.heads)
        y = nn.attention(parts[:, :, 0], parts[:, :, 1], parts[:, :, 2], data_format="BSHD", **options)
        return _narrowed(_projected(y.reshape(*x.shape[:2], width), *self._projection("out")), x)


class Embedding(_Weighted):
    """The rows of `table` that the integers in x name: `nn.take`."""

    def __init__(self, table: ArrayLike, axis: int = 0) -> None:
        super().__init__(nn.take, {}, table=clean("table", table))
        self._options = {"axis": axis} if axis else {}

    def setup(self, sample_shape: Any) -> Shape:
        return self._unchecked("forward", Symbol((1, *sample_shape), np.dtype(np.int64))).shape[1:]

    def forward(self, x: Any, training: bool = False) -> Any:
        return nn.take(self._weights[0], x, **self._settings(x))


class LayerNorm(_Weighted):
    """`nn.layer_norm`, with its options."""

    def __init__(self, scale: ArrayLike | None = None, bias: ArrayLike | None = None, **options: Any) -> None:
        super().__init__(nn.layer_norm, options, scale=scale, bias=bias)

    def forward(self, x: Any, training: bool = False) -> Any:
        return nn.layer_norm(x, **self._named_weights, **self._settings(x))


class RMSNorm(_Weighted):
    """`nn.rms_norm`, with its options."""

    def __init__(self, scale: ArrayLike | None = None, **options: Any) -> None:
        super().__init__(nn.rms_norm, options, scale=scale)

    def forward(self, x: Any, training: bool = False) -> Any:
        return nn.rms_norm(x, **self._named_weights, **self._settings(x))


class GroupNorm(_Weighted):
    """`nn.group_norm`, with its options."""

    def __init__(
        self, groups: int, scale: ArrayLike | None = None, bias: ArrayLike | None = None, **options: Any
    ) -> None:
        super().__init__(nn.group_norm, options, scale=scale, bias=bias)
        self._options = {"groups": read_integer("groups", groups, 1)} | options

    def forward(self, x: Any, training: bool = False) -> Any:
        return nn.group_norm(x, **self._named_weights, **self._settings(x))


class BatchNorm(_Weighted):
    """`nn.batch_norm` with running statistics, which a training `forward` moves towards the batch's by `momentum`."""

    _names: tuple[str, ...] = ("scale", "bias")
    _state_names = ("mean", "var")

    def __init__(self, scale: Any, bias: Any, mean: Any, var: Any, momentum: float = 0.1, **options: Any) -> None:
        super().__init__(nn.batch_norm, options, scale=clean("scale", scale), bias=clean("bias", bias))
        self.state = [_own_copy("mean", mean), _own_copy("var", var)]
        self.momentum = read_number("momentum", momentum)
        if not 0 <= self.momentum <= 1:
            raise ValueError(f"momentum must lie between 0 and 1, not {momentum}")

    def forward(self, x: Any, training: bool = False) -> Any:
        options, (scale, bias), (running_mean, running_var) = self._settings(x), self._weights, self._own("state")
        if not training:
            return nn.batch_norm(x, scale, bias, running_mean, running_var, **options)
        refuse_in_plan(self, "a plan cannot move the running statistics. Use nn.batch_norm_training")
        layout = layout_of(x, self.data_format)
        count = layout.batch * layout.pixels
        if count == 1:
            raise ValueError(f"x has shape {x.shape}: one value for each channel, which has no variance to train on")
        y, mean, var = nn.batch_norm_training(x, scale, bias, **options)
        if count:
            running_mean += self.momentum * (array_of(mean) - running_mean)
            running_var += self.momentum * (array_of(var) * (count / (count - 1)) - running_var)
        return y
