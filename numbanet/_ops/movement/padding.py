"""`pad` and `pad_backward`."""

import numbers
from typing import Any

import numpy as np

from ..._core.arrays import as_array, is_half
from ..._core.calls import call
from ..._core.casts import as_float, cast, float_dtypes
from ..._core.dispatch import Key, offer
from ..._core.enums import PaddingMode
from ..._core.late import Number, as_scalar
from ..._core.operation import Arguments, Axes, Reading, declare
from ..._core.options import is_sequence, read_integer
from ..._core.samples import Arrays, Sample
from ..._core.sizes import Shape, are_equal, differ, is_below
from ..._core.tensors import Form, Tensor
from ..._primitives.map.cells import MAP
from ..._primitives.padding.modes import read_padding_mode
from ..._primitives.padding.steps import FOLD_PADDING, PAD_ROWS, Widths, padded, positive, unpadded


def _keyed(mode: PaddingMode | str) -> PaddingMode | None:
    return mode if isinstance(mode, PaddingMode) else None


def _read_widths(widths: Any, ndim: int) -> Widths:
    """(before, after) for each axis, from any form that `numpy.pad` takes."""
    if isinstance(widths, np.ndarray):
        widths = widths.tolist()
    entries = list(widths) if is_sequence(widths) else [widths]
    if len(entries) in (1, 2) and not any(map(is_sequence, entries)):
        entries = [entries]
    if not all(is_sequence(entry) and len(entry) in (1, 2) for entry in entries) or len(entries) not in (1, ndim):
        raise ValueError(
            f"widths must be an integer, one (before, after) pair, or a pair for each of {ndim} axes, not {widths!r}"
        )
    pairs = [(read_integer("each width", entry[0]), read_integer("each width", entry[-1])) for entry in entries]
    return pairs * ndim if len(pairs) == 1 else pairs


def _read_value(value: Any, dtype: np.dtype) -> np.ndarray | Number:
    if isinstance(value, Number) and dtype in (np.float32, np.float64):
        return as_scalar(value, dtype)
    if not isinstance(value, numbers.Number):
        array = as_array("value", value)
        if array.ndim:
            raise TypeError(f"value must be one number, not an array of shape {array.shape}")
        value = array.item()
    if dtype.kind != "c" and not isinstance(value, numbers.Real):
        raise TypeError(f"value is {value!r}, but x has dtype {dtype}")
    try:
        with np.errstate(over="ignore"):
            return np.array(int(value) if dtype.kind in "iu" else float(value) if is_half(dtype) else value, dtype)
    except (OverflowError, ValueError):
        raise ValueError(f"value is {value!r}, which x's dtype {dtype} cannot hold") from None


def _require_cells(name: str, shape: Shape, crops: Widths, added: Widths, mode: PaddingMode | str) -> None:
    for axis, (size, crop, more) in enumerate(zip(shape, map(sum, crops), map(sum, added))):
        if is_below(size, crop):
            raise ValueError(f"widths take {crop} cells from axis {axis}, but {name} has shape {shape}")
        if mode is not PaddingMode.CONSTANT and are_equal(size, crop) and differ(more, 0):
            raise ValueError(f"widths extend an empty axis of {name}, which only the constant mode can do")


def _read_pad(x: Form, *, widths: Any, mode: Any, value: Any) -> Reading:
    mode, value, widths = read_padding_mode("mode", mode), _read_value(value, x.dtype), _read_widths(widths, x.ndim)
    _require_cells("x", x.shape, positive(widths, -1), positive(widths), mode)
    y = Form(tuple(size + sum(pair) for size, pair in zip(x.shape, widths)), x.dtype)
    return Reading(y, _keyed(mode), widths=widths, mode=mode, value=value)


def _plan_pad(key: Key, x: Tensor, *, widths: Widths, mode: PaddingMode | str, value: np.ndarray | Number) -> Tensor:
    return padded(x, widths, mode, value)


def _read_pad_backward(dy: Form, *, widths: Any, mode: Any) -> Reading:
    mode, widths = read_padding_mode("mode", mode), _read_widths(widths, dy.ndim)
    _require_cells("dy", dy.shape, positive(widths), positive(widths), mode)
    dx = Form(tuple(size - sum(pair) for size, pair in zip(dy.shape, widths)), float_dtypes("dy", dy.dtype)[1])
    return Reading(dx, _keyed(mode), widths=widths, mode=mode)


def _plan_pad_backward(key: Key, dy: Tensor, *, widths: Widths, mode: PaddingMode | str) -> Tensor:
    dy, dtype = as_float("dy", dy)
    return cast(unpadded(dy, widths, mode), dtype)


def _gradient(dy: Any, y: Any, *, widths: Any, mode: Any, **_: object) -> Arguments:
    return {"x": pad_backward(dy, widths, mode)}


def _widths(a: Arrays) -> dict[str, Any]:
    return {"widths": ((0, 0), (0, 1), *[(1, 2)] * len(a.problem.spatial))}


_NAMED_MODES = "edge", "wrap"
_REPEATING = PaddingMode.REFLECT, PaddingMode.SYMMETRIC, None  # None: the named modes
# Widths that only crop make a strided copy.
offer("pad", PAD_ROWS, MAP, modes=(PaddingMode.CONSTANT, *_REPEATING))
offer("pad_backward", FOLD_PADDING, PAD_ROWS, MAP, modes=_REPEATING)
offer("pad_backward", MAP, PAD_ROWS, modes=[PaddingMode.CONSTANT])


@declare(
    "x",
    _read_pad,
    _plan_pad,
    sample=Sample(lambda a: {"x": a.x(), **_widths(a)}, "mode", named_modes=_NAMED_MODES),
    gradient=_gradient,
    axes=Axes("widths"),
)
def pad(
    x: Any, widths: Any, mode: Any = "constant", *, value: complex = 0, out: np.ndarray | None = None
) -> np.ndarray:
    """Extend each axis, as `numpy.pad` does; a negative width crops first.

    `widths` is an integer, one (before, after) pair, or a pair for each axis. `mode` is a `PaddingMode`, "edge" or
    "wrap", and `value` is what the constant mode fills with.

    Shapes: Each axis of `x` grows by its before + after.
    Raises: ValueError if `widths` crop more than an axis has, if a mode other than constant extends an empty axis, or
        if the dtype cannot hold `value`.
    """
    return call(pad, (x,), {"widths": widths, "mode": mode, "value": value}, out)


@declare(
    "dy",
    _read_pad_backward,
    _plan_pad_backward,
    sample=Sample(
        lambda a: {"dy": np.pad(a.x(), _widths(a)["widths"]), **_widths(a)}, "mode", named_modes=_NAMED_MODES
    ),
)
def pad_backward(dy: Any, widths: Any, mode: Any = "constant", *, out: np.ndarray | None = None) -> np.ndarray:
    """The gradient of `pad`: each cell gets the sum of `dy` over its copies, and a cropped cell gets 0.

    Shapes: Each axis of `dy` shrinks by its before + after.
    Raises: ValueError if no array gives the shape of `dy` when it is padded so.
    """
    return call(pad_backward, (dy,), {"widths": widths, "mode": mode}, out)
