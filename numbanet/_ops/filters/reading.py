"""Reads SciPy's options: axes, boundary modes, origins and the result's dtype."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._core.arrays import read_dtype
from ..._core.enums import PaddingMode
from ..._core.operation import Reading
from ..._core.options import is_sequence, read_axis, read_integer, read_number
from ..._core.sizes import is_below
from ..._core.tensors import Form
from ..._primitives.filtering.problems import Fold, Window

_MODES: dict[str, PaddingMode | str] = {
    "reflect": PaddingMode.SYMMETRIC,
    "constant": PaddingMode.CONSTANT,
    "nearest": "edge",
    "mirror": PaddingMode.REFLECT,
    "wrap": "wrap",
    "grid-mirror": PaddingMode.SYMMETRIC,
    "grid-constant": PaddingMode.CONSTANT,
    "grid-wrap": "wrap",
}


def require_real(name: str, dtype: np.dtype) -> None:
    if dtype.kind == "c":
        raise TypeError(f"{name} has dtype {dtype}, but complex filters are not supported: filter the two parts")


def result_dtype(x: Form, dtype: Any) -> np.dtype:
    result = x.dtype if dtype is None else read_dtype("output", dtype)
    require_real("input", x.dtype)
    require_real("output", result)
    return result


def read_axes(axes: Any, ndim: int) -> tuple[int, ...]:
    if not is_sequence(axes):
        return tuple(range(ndim)) if axes is None else (read_axis("axis", axes, ndim),)
    found = tuple(read_axis("one of axes", axis, ndim) for axis in axes)
    if len(set(found)) < len(found):
        raise ValueError(f"axes is {axes!r}, which names an axis twice")
    return found


def for_each(name: str, value: Any, axes: Sequence[int]) -> Sequence[Any]:
    if not is_sequence(value):
        return [value[()] if isinstance(value, np.ndarray) else value] * len(axes)
    if len(value) != len(axes):
        raise ValueError(f"{name} must be one value or {len(axes)}, one for each filtered axis, not {value!r}")
    return value


def _read_mode(mode: Any) -> PaddingMode | str:
    if not isinstance(mode, str) or mode not in _MODES:
        raise ValueError(f"mode cannot be {mode!r}; it must be one of {', '.join(_MODES)}")
    return _MODES[mode]


def read_windows(
    x: Form, axes: Sequence[int], kernels: Sequence[int], mode: Any, origin: Any = 0, is_reversed: bool = False
) -> tuple[Window, ...]:
    """An even window has its extra cell before the centre; reversed, as in a convolution, after it."""
    windows = []
    for axis, kernel, name, shift in zip(axes, kernels, for_each("mode", mode, axes), for_each("origin", origin, axes)):
        before = kernel // 2 + read_integer("origin", shift)
        if is_below(before, 0) or is_below(kernel - 1, before):
            raise ValueError(
                f"origin is {shift}, but a window of {kernel} needs one from {-(kernel // 2)} to {(kernel - 1) // 2}"
            )
        windows.append(
            Window(axis, x.shape[axis], kernel, kernel - 1 - before if is_reversed else before, _read_mode(name))
        )
    return tuple(windows)


def filter_reading(x: Form, windows: Sequence[Window], fold: Fold, cval: Any, dtype: Any, **details: Any) -> Reading:
    y = Form(x.shape, result_dtype(x, dtype))
    return Reading(y, windows=tuple(windows), fold=fold, fill=read_number("cval", cval), dtype=y.dtype, **details)
