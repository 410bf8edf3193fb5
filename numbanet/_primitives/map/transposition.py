"""A strided copy: of rows where the last axis stays, and otherwise in cache-sized blocks of register transposes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..._core.casts import CHUNK
from ..._core.dispatch import Candidate, Key, offer, perform, unrivalled
from ..._core.tensors import Tensor
from ..._runtime.jit import In, Kernel, Out, kernel
from ..._simd import Pointer, interleave, lanes, load_transposed, loop, minimum, regroup, store, traced
from ..._simd.runs import cover
from .cells import as_words, map_cells, move
from .walks import (
    Loop,
    Walk,
    blocks,
    corners,
    fitting_width,
    merged,
    plan_walk,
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


def _transpose_matrix(x: Strided, y: Strided, rows: Any, columns: Any, side: int, in_order: str) -> None:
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


def _tile_sides(shortest: Any, like: Pointer) -> Iterator[int]:
    return fitting_width(shortest, min(lanes(like), _LARGEST_TILE))


@traced
def _transpose_blocks(task: Any, x: Pointer, y: Pointer, walk: Walk, stage: Pointer | None, in_order: str) -> None:
    x_stride, y_stride = walk.column_strides[0], walk.row_strides[1]
    for block in blocks(walk.grid, task):
        source, target = corners(walk, block, (x, y))
        for side in _tile_sides(minimum(block.rows, block.columns), x):
            written = (target, y_stride) if stage is None else (stage, _STAGE_STRIDE)
            _transpose_matrix((source, x_stride), written, block.rows, block.columns, side, in_order)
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


class Copy(NamedTuple):
    """From `x` to `y` along merged loops. The columns are contiguous in `y`; so are the rows in `x`, if any loop is."""

    x: Tensor
    y: Tensor
    loops: list[Loop]


def _is_no_transposition(copy: Copy) -> str | None:
    if copy.x.dtype.itemsize > 8:
        return "its elements have at most 8 bytes"
    has_both = len(copy.loops) > 1 and copy.loops[-2].strides[0] == copy.loops[-1].strides[1] == 1
    return None if has_both and copy.loops[-1].strides[0] > 1 else "it needs another contiguous axis on each side"


def _find_weave(copy: Copy) -> Weave | None:
    (rows, columns), width = copy.loops[-2:], lanes(copy.x.dtype)
    if columns.size <= _MOST_WOVEN and rows.size >= width and rows.strides[1] == columns.size:
        return Weave(columns.size, width, interleave=True)
    if rows.size <= _MOST_WOVEN and columns.size >= width and columns.strides[0] == rows.size:
        return Weave(rows.size, width, interleave=False)
    return None


def _cannot_weave(copy: Copy) -> str | None:
    return _is_no_transposition(copy) or (
        None if _find_weave(copy) else f"it takes up to {_MOST_WOVEN} packed channels"
    )


def _weave_steps(copy: Copy, kernel: Kernel) -> None:
    (x, y, loops), weave = copy, _find_weave(copy)
    assert weave
    walk = plan_walk(x.program, loops, _WOVEN_PIXELS * weave.channels, _WOVEN_PIXELS)
    x.program.step(kernel, walk.grid.tasks, as_words(x), as_words(y), walk, weave, cycles=x.nbytes / 16)


def _tile_steps(copy: Copy, kernel: Kernel) -> None:
    x, y, loops = as_words(copy.x), as_words(copy.y), copy.loops
    x_stride, y_stride = loops[-1].strides[0], loops[-2].strides[1]
    compact = y_stride <= _BLOCK_COLUMNS  # a small block of y is then contiguous, and stays in the nearest cache
    walk = plan_walk(x.program, loops, _BLOCK_COLUMNS**2 if compact else CHUNK, _BLOCK_COLUMNS)
    staged = not compact and any(stride * x.dtype.itemsize % _CLASHING_STRIDE == 0 for stride in (x_stride, y_stride))
    stage = x.program.scratch((walk.grid.task_rows, _STAGE_STRIDE), x.dtype) if staged else None
    in_order = "reads" if compact or staged else "writes"
    x.program.step(kernel, walk.grid.tasks, x, y, walk, stage, in_order, cycles=x.size / 3)


COPIES: tuple[Candidate[Copy], ...] = (
    Candidate(weave_channels, unrivalled(_weave_steps), _cannot_weave),
    Candidate(transpose_tiles, unrivalled(_tile_steps), _is_no_transposition),
    Candidate(map_cells, unrivalled(lambda copy, kernel: move(*copy))),
)
offer("strided_copy", *COPIES)


def copy_along(x: Tensor, y: Tensor, loops: list[Loop]) -> None:
    *outer, columns = merged(loops) or [Loop(1, (1, 1))]
    if columns.strides[0] > 1:
        outer.sort(key=lambda outer_loop: outer_loop.strides[0] == 1)
    if all(size for size, _ in loops):
        perform(Key("strided_copy"), Copy(x, y, [*outer, columns]))
