"""Plans the padding of a tensor, and its gradient."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._core.casts import CHUNK, fill_chunk
from ..._core.dispatch import Key, offer, perform
from ..._core.enums import PaddingMode
from ..._core.late import Number
from ..._core.program import Work, one_step
from ..._core.sizes import Shape, larger_size
from ..._core.tensors import Tensor, dense
from ..._core.windows import ceil_div
from ..map.cells import as_words
from ..map.promotion import summable
from ..map.views import sliced
from ..map.walks import cut, line_lanes, strides_of
from .kernels import PaddedAxis, Padding, fold_padding, pad_rows
from .modes import repetition, require_cells

Widths = Sequence[tuple[int, int]]

PAD_ROWS, FOLD_PADDING = one_step(pad_rows), one_step(fold_padding)
offer("padding", PAD_ROWS)
offer("padding_gradient", FOLD_PADDING)


def _padded_axes(
    sizes: Sequence[int], widths: Widths, strides: Sequence[int], mode: PaddingMode | str
) -> list[PaddedAxis]:
    for size, pair in zip(sizes, widths):
        if any(pair):
            require_cells(size, mode)
    return [PaddedAxis(size, *pair, step, *repetition(size, mode)) for size, pair, step in zip(sizes, widths, strides)]


def _pattern(y: Tensor, value: Any) -> Tensor:
    count = line_lanes(as_words(y)) + 1
    if not isinstance(value, Number):
        return as_words(y.program.constant(np.full(count, value, y.dtype)))
    pattern = y.program.tensor(count, y.dtype)
    y.program.step(fill_chunk, 1, pattern, count, value, cycles=1)
    return as_words(pattern)


def positive(widths: Widths, sign: int = 1) -> Widths:
    return [(larger_size(sign * before, 0), larger_size(sign * after, 0)) for before, after in widths]


def _cropped(shape: Shape, crops: Widths) -> list[range]:
    return [range(before, size - after) for size, (before, after) in zip(shape, crops)]


def padded(x: Tensor, widths: Widths, mode: PaddingMode | str = PaddingMode.CONSTANT, value: Any = 0) -> Tensor:
    """A negative width crops first."""
    kept, added = _cropped(x.shape, positive(widths, -1)), positive(widths)
    sizes, strides = [len(positions) for positions in kept], strides_of(x.shape)
    if not any(map(any, added)):
        return dense(sliced(x, kept))
    y = x.program.tensor([size + sum(pair) for size, pair in zip(sizes, added)], x.dtype)
    if y.size == 0:
        return y
    program, rank = x.program, 1 + max(axis for axis, pair in enumerate(widths) if any(pair))
    first = sum(positions.start * stride for positions, stride in zip(kept, strides))
    words = max(x.dtype.itemsize // 8, 1)
    strides = [0, *[stride * words for stride in strides]]
    *outer, rows, columns = _padded_axes([1, *sizes[:rank]], [(0, 0), *added[:rank]], strides, mode)
    *planes, height, width = (1, *y.shape[:rank])
    grid = cut(math.prod(planes), height, width, max(CHUNK // columns.stride, 1))
    table = program.constant(outer[:0:-1], np.int64)
    is_constant = mode is PaddingMode.CONSTANT
    fillers = (_pattern(y, value), None) if is_constant else (None, program.scratch(grid.task_columns, np.int64))
    arguments = as_words(x.at(first)), as_words(y), Padding(grid, table, len(outer[1:]), rows, columns), *fillers
    perform(Key("padding"), Work(program, grid.tasks, arguments, y.nbytes / 16))
    return y


def _most_copies(size: int, before: int, after: int, mode: PaddingMode | str) -> int:
    """A bound on how often a cell of an axis appears in the padded one."""
    period, _ = repetition(size, mode)
    return min(1 + before + after, ceil_div(before + size + after, period) * (1 if period == size else 2))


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
            rows, columns = _padded_axes(shape[two], widths[two], strides_of(shape)[two], mode)
            grid = cut(math.prod(shape[: last - 1]), rows.size, 1, max(CHUNK // rows.stride, 1))
            arguments = dy, dx, grid, rows, columns
            perform(Key("padding_gradient"), Work(program, grid.tasks, arguments, dy.nbytes / 16))
        dy, widths[two] = dx, [(0, 0), (0, 0)]
    return dy.at(0, dy.shape[1:])


def unpadded(dy: Tensor, widths: Widths, mode: PaddingMode | str) -> Tensor:
    """The gradient of `padded`, for floats."""
    added = positive(widths)
    dx = dense(sliced(dy, _cropped(dy.shape, added))) if mode is PaddingMode.CONSTANT else _folded(dy, added, mode)
    return padded(dx, positive(widths, -1))
