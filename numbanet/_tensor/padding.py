"""`pad` and `pad_backward`."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core.arrays import as_array, is_half
from .._core.calls import call
from .._core.casts import CHUNK, as_float, cast
from .._core.dispatch import lookup, register
from .._core.enums import PaddingMode
from .._core.options import is_sequence, read_integer
from .._core.program import Program
from .._core.tensors import Tensor
from .maps import as_words, sliced
from .padding_kernels import PaddedAxis, Padding, fold_padding, pad_rows
from .padding_modes import border_indices, read_padding_mode
from .promotion import summable
from .walks import cut, line_lanes, strides_of

Widths = Sequence[tuple[int, int]]

for _mode in (PaddingMode.CONSTANT, PaddingMode.REFLECT, PaddingMode.SYMMETRIC, None):  # None: "edge" and "wrap"
    register("pad", _mode, pad_rows)
    if _mode is not PaddingMode.CONSTANT:  # whose gradient is only a crop
        register("pad_backward", _mode, fold_padding)


def _key(mode: PaddingMode | str) -> PaddingMode | None:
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


def _read_value(value: Any, dtype: np.dtype) -> np.ndarray:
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


def _padded_axes(
    sizes: Sequence[int], widths: Widths, strides: Sequence[int], mode: PaddingMode | str
) -> tuple[list[PaddedAxis], np.ndarray]:
    """The axes, and the table of sources that they share."""
    borders = [border_indices(size, *pair, mode) for size, pair in zip(sizes, widths)]
    starts = np.cumsum([0, *map(len, borders)]).tolist()
    axes = [PaddedAxis(size, *pair, *rest) for size, pair, *rest in zip(sizes, widths, strides, starts)]
    return axes, np.concatenate(borders)


def _positive(widths: Widths, sign: int = 1) -> Widths:
    return [(max(sign * before, 0), max(sign * after, 0)) for before, after in widths]


def _cropped(name: str, shape: tuple[int, ...], crops: Widths) -> list[range]:
    for axis, (size, (before, after)) in enumerate(zip(shape, crops)):
        if before + after > size:
            raise ValueError(f"widths take {before + after} cells from axis {axis}, but {name} has shape {shape}")
    return [range(before, size - after) for size, (before, after) in zip(shape, crops)]


def _require_sources(sizes: Sequence[int], widths: Widths, mode: PaddingMode | str) -> None:
    if mode is not PaddingMode.CONSTANT and any(size == 0 and any(pair) for size, pair in zip(sizes, widths)):
        raise ValueError(f"widths extend an empty axis of shape {tuple(sizes)}, which only the constant mode can do")


def padded(x: Tensor, widths: Widths, mode: PaddingMode | str = PaddingMode.CONSTANT, value: Any = 0) -> Tensor:
    kept, added = _cropped("x", x.shape, _positive(widths, -1)), _positive(widths)
    sizes, strides = [len(positions) for positions in kept], strides_of(x.shape)
    _require_sources(sizes, added, mode)
    if not any(map(any, added)):
        return sliced(x, kept)
    program = x.program
    y = program.tensor([size + sum(pair) for size, pair in zip(sizes, added)], x.dtype)
    if y.size == 0:
        return y
    rank = 1 + max(axis for axis, pair in enumerate(widths) if any(pair))
    first = sum(positions.start * stride for positions, stride in zip(kept, strides))
    words = max(x.dtype.itemsize // 8, 1)
    strides = [0, *[stride * words for stride in strides]]
    (*outer, rows, columns), borders = _padded_axes([1, *sizes[:rank]], [(0, 0), *added[:rank]], strides, mode)
    *planes, height, width = (1, *y.shape[:rank])
    grid = cut(math.prod(planes), height, width, max(CHUNK // columns.stride, 1))
    table = program.constant(outer[:0:-1], np.int64)
    padding = Padding(grid, table, len(outer[1:]), rows, columns, program.constant(borders))
    pattern = as_words(program.constant(np.full(line_lanes(as_words(y)) + 1, value, x.dtype)))
    arguments = as_words(x.at(first)), as_words(y), padding, pattern if mode is PaddingMode.CONSTANT else None
    program.step(lookup("pad", _key(mode)).kernel, grid.tasks, *arguments, cycles=y.nbytes / 16)
    return y


def _most_copies(size: int, before: int, after: int, mode: PaddingMode | str) -> int:
    """How often the most repeated cell of an axis appears in the padded one."""
    return 1 + int(np.bincount(border_indices(size, before, after, mode)).max(initial=0))


def _folded(dy: Tensor, widths: Widths, mode: PaddingMode | str) -> Tensor:
    """Add the padding of `dy` to the cells that it repeats, two axes at a time from the last."""
    if dy.size:
        copies = [_most_copies(size - sum(pair), *pair, mode) for size, pair in zip(dy.shape, widths)]
        dy = summable(dy, math.prod(copies))
    widths, program = [(0, 0), *widths], dy.program
    dy = dy.at(0, (1, *dy.shape))
    while any(map(any, widths)):
        last = max(axis for axis, pair in enumerate(widths) if any(pair))
        two = slice(last - 1, last + 1)
        shape = list(dy.shape)
        shape[two] = [size - sum(pair) for size, pair in zip(shape[two], widths[two])]
        dx = program.tensor(shape, dy.dtype)
        if dx.size:
            (rows, columns), borders = _padded_axes(shape[two], widths[two], strides_of(shape)[two], mode)
            grid = cut(math.prod(shape[: last - 1]), rows.size, 1, max(CHUNK // rows.stride, 1))
            arguments = dy, dx, grid, rows, columns, program.constant(borders)
            program.step(lookup("pad_backward", _key(mode)).kernel, grid.tasks, *arguments, cycles=dy.nbytes / 16)
        dy, widths[two] = dx, [(0, 0), (0, 0)]
    return dy.at(0, dy.shape[1:])


def _plan_pad(program: Program, x: Tensor, *, widths: Any, mode: Any, value: Any) -> Tensor:
    mode, value = read_padding_mode("mode", mode), _read_value(value, x.dtype)
    program.describe("pad", _key(mode))
    return padded(x, _read_widths(widths, x.ndim), mode, value)


def _plan_pad_backward(program: Program, dy: Tensor, *, widths: Any, mode: Any) -> Tensor:
    mode, widths = read_padding_mode("mode", mode), _read_widths(widths, dy.ndim)
    kept = _cropped("dy", dy.shape, _positive(widths))
    _require_sources([len(positions) for positions in kept], _positive(widths), mode)
    program.describe("pad_backward", _key(mode))
    dy, dtype = as_float("dy", dy)
    dx = sliced(dy, kept) if mode is PaddingMode.CONSTANT else _folded(dy, _positive(widths), mode)
    return cast(padded(dx, _positive(widths, -1)), dtype)


def pad(x: Any, widths: Any, mode: Any = "constant", *, value: Any = 0, out: np.ndarray | None = None) -> np.ndarray:
    """Extend each axis, as `numpy.pad` does; a negative width crops first.

    `widths` is an integer, one (before, after) pair, or a pair for each axis. `mode` is a `PaddingMode`, "edge" or
    "wrap", and `value` is what the constant mode fills with.
    """
    return call(_plan_pad, (x,), {"widths": widths, "mode": mode, "value": value}, out)


def pad_backward(dy: Any, widths: Any, mode: Any = "constant", *, out: np.ndarray | None = None) -> np.ndarray:
    """The gradient of `pad`: each cell gets the sum of `dy` over its copies, and a cropped cell gets 0."""
    return call(_plan_pad_backward, (dy,), {"widths": widths, "mode": mode}, out)
