"""`permute`: a copy of rows where the last axis stays, and otherwise cache-sized blocks of register transposes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._core.calls import call
from .._core.casts import CHUNK
from .._core.dispatch import lookup, register
from .._core.options import is_integer, is_sequence, read_axis
from .._core.program import Program
from .._core.tensors import Tensor
from .._runtime.jit import In, Out, kernel
from .._simd import Pointer, interleave, lanes, load_transposed, loop, minimum, regroup, store, traced
from .._simd.runs import cover
from .maps import as_words, move
from .walks import (
    Loop,
    Walk,
    blocks,
    corners,
    fitting_width,
    loops_over,
    merged,
    plan_walk,
    strides_of,
    take,
)

_LARGEST_TILE = 16  # vectors that stay in registers
_BLOCK_COLUMNS = 64
_STAGE_STRIDE = _BLOCK_COLUMNS + 16
# Rows this many bytes apart share a few cache sets, and evict each other before a second tile can use them.
_CLASHING_STRIDE = 2048
_MOST_WOVEN = 4  # each count of channels is a compiled variant
_WOVEN_PIXELS = 4096

Strided = tuple[Pointer, Any]  # rows of contiguous elements, and the step between them


@dataclass(frozen=True)
class Weave:
    channels: int
    width: int
    interleave: bool  # from planes to pixels, or else back


def transpose_matrix(x: Strided, y: Strided, rows: Any, columns: Any, side: int, in_order: str) -> None:
    """y[row, column] = x[column, row] in square tiles, so that either the reads or the writes follow each other."""
    (source, x_stride), (target, y_stride) = x, y
    outer, inner = (columns, rows) if in_order == "reads" else (rows, columns)
    for slow in cover(outer, side):
        for fast in cover(inner, side):
            row, column = (fast, slow) if in_order == "reads" else (slow, fast)
            cursor = target + (row * y_stride + column)
            for vector in load_transposed([source + ((column + i) * x_stride + row) for i in range(side)]):
                store(cursor, vector)
                cursor += y_stride


def tile_sides(shortest: Any, like: Pointer) -> Iterator[int]:
    return fitting_width(shortest, min(lanes(like), _LARGEST_TILE))


@traced
def _transpose_blocks(task: Any, x: Pointer, y: Pointer, walk: Walk, stage: Pointer | None, in_order: str) -> None:
    x_stride, y_stride = walk.column_strides[0], walk.row_strides[1]
    for block in blocks(walk.grid, task):
        source, target = corners(walk, block, (x, y))
        for side in tile_sides(minimum(block.rows, block.columns), x):
            written = (target, y_stride) if stage is None else (stage, _STAGE_STRIDE)
            transpose_matrix((source, x_stride), written, block.rows, block.columns, side, in_order)
            if stage is not None:
                for row in loop(block.rows):
                    for column in cover(block.columns, side):
                        store(target + (row * y_stride + column), take(stage + (row * _STAGE_STRIDE + column), side))


@kernel
def transpose_tiles(task: int, x: In, y: Out, walk: Walk, stage: Any, in_order: str) -> None:
    """The walk's rows are contiguous in `x`, and its columns in `y`. A block may pass through `stage`."""
    _transpose_blocks(task, x, y, walk, stage, in_order)


@traced
def _weave_blocks(task: Any, x: Pointer, y: Pointer, walk: Walk, weave: Weave) -> None:
    width, count = weave.width, weave.channels
    for block in blocks(walk.grid, task):
        source, target = corners(walk, block, (x, y))
        first, pixels = (block.first_row, block.rows) if weave.interleave else (block.first_column, block.columns)
        last = (walk.grid.rows if weave.interleave else walk.grid.columns) - first - width
        for start in loop(0, pixels, width):
            pixel = minimum(start, last)  # may step back into another task's pixels, and write the same values there
            if weave.interleave:
                planes = [take(source + (c * walk.column_strides[0] + pixel), width) for c in range(count)]
                for k, woven in enumerate(interleave(planes)):
                    store(target + (pixel * count + k * width), woven)
            else:
                cells = [take(source + (pixel * count + k * width), width) for k in range(count)]
                for c in range(count):
                    store(target + (c * walk.row_strides[1] + pixel), regroup(cells, range(c, count * width, count)))


@kernel
def weave_channels(task: int, x: In, y: Out, walk: Walk, weave: Weave) -> None:
    """A transpose one side of which is too short for a tile, such as the colours of an image."""
    _weave_blocks(task, x, y, walk, weave)


register("permute", None, transpose_tiles)


def _find_weave(rows: Loop, columns: Loop, width: int) -> Weave | None:
    if columns.size <= _MOST_WOVEN and rows.size >= width and rows.strides[1] == columns.size:
        return Weave(columns.size, width, interleave=True)
    if rows.size <= _MOST_WOVEN and columns.size >= width and columns.strides[0] == rows.size:
        return Weave(rows.size, width, interleave=False)
    return None


def _transpose(x: Tensor, y: Tensor, loops: list[Loop]) -> None:
    x_stride, y_stride = loops[-1].strides[0], loops[-2].strides[1]
    compact = y_stride <= _BLOCK_COLUMNS  # a small block of y is then contiguous, and stays in the nearest cache
    walk = plan_walk(x.program, loops, _BLOCK_COLUMNS**2 if compact else CHUNK, _BLOCK_COLUMNS)
    staged = not compact and any(stride * x.dtype.itemsize % _CLASHING_STRIDE == 0 for stride in (x_stride, y_stride))
    stage = x.program.scratch((walk.grid.task_rows, _STAGE_STRIDE), x.dtype) if staged else None
    in_order = "reads" if compact or staged else "writes"
    x.program.step(lookup("permute").kernel, walk.grid.tasks, x, y, walk, stage, in_order, cycles=x.size / 3)


def permuted(x: Tensor, axes: list[int]) -> Tensor:
    shape, strides = tuple(x.shape[axis] for axis in axes), strides_of(x.shape)
    loops = merged(loops_over(shape, [strides[axis] for axis in axes], strides_of(shape)))
    if len(loops) < 2 or x.size == 0:
        return x.at(0, shape)
    y = x.program.tensor(shape, x.dtype)
    if loops[-1].strides[0] == 1 or x.dtype.itemsize > 8:
        move(x, y, loops)
        return y
    *outer, columns = loops
    outer.sort(key=lambda outer_loop: outer_loop.strides[0] == 1)
    words = as_words(x), as_words(y)
    if weave := _find_weave(outer[-1], columns, lanes(words[0].dtype)):
        walk = plan_walk(x.program, [*outer, columns], _WOVEN_PIXELS * weave.channels, _WOVEN_PIXELS)
        x.program.step(weave_channels, walk.grid.tasks, *words, walk, weave, cycles=x.nbytes / 16)
    else:
        _transpose(*words, [*outer, columns])
    return y


def _plan_permute(program: Program, x: Tensor, *, axes: Any) -> Tensor:
    if axes is None:
        axes = range(x.ndim)[::-1]
    if not is_sequence(axes) and not is_integer(axes):
        raise TypeError(f"axes must be a sequence of integers or None, not {axes!r}")
    order = [read_axis("an entry of axes", axis, x.ndim) for axis in (axes if is_sequence(axes) else [axes])]
    if sorted(order) != list(range(x.ndim)):
        raise ValueError(f"axes is {axes!r}, but must name each axis of x, whose shape is {x.shape}, once")
    program.describe("permute")
    return permuted(x, order)


def permute(x: Any, axes: Any = None, *, out: np.ndarray | None = None) -> np.ndarray:
    """A contiguous copy of `numpy.transpose(x, axes)`. By default the axes are reversed."""
    return call(_plan_permute, (x,), {"axes": axes}, out)
