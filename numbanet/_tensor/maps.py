"""One kernel for every operation whose result cell is a formula of one cell of each input."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._core.casts import CHUNK, outgrows_cache, task_cells
from .._core.steps import Static
from .._core.tensors import Tensor
from .._runtime.jit import In, Out, kernel
from .._simd import Pointer, Vector, gather, lanes, loop, store, traced, vector_of
from .._simd.runs import REGISTERS_AT_ONCE, cover, elementwise_result, fetch_source, load_stream
from .walks import (
    Loop,
    Walk,
    blocks,
    corners,
    fitting_width,
    loops_over,
    merged,
    plan_walk,
    repeat,
    strides_of,
)

Formula = Callable[..., Any]

# Shorter rows of a result may lie apart, and leave many cache lines half written. A row whose last vector overlaps the
# one before writes some lines twice.
_LONG_ROW, _LONG_OVERLAPPING_ROW = 256, 2048


def same(x: Any, *unused: Any) -> Any:
    return x


def _read(x: Pointer, i: Any, stride: Any, width: int, access: str, streams: int) -> Vector:
    if access == "strided":
        return gather(x + i * stride, vector_of(range(width), np.int64) * stride)
    if access == "repeated":
        return repeat(x, width)
    fetch_source(x + i, width)
    return load_stream(x + i, width, streams)


@traced
def _map_blocks(
    task: Any, inputs: tuple[Pointer, ...], y: Pointer, walk: Walk, skips_cache: bool, formula: Formula, ways: Static
) -> None:
    y, streams = elementwise_result(y, skips_cache), ways.value.count("dense")
    widest = min(lanes(y), 8) if "strided" in ways.value else REGISTERS_AT_ONCE * lanes(y)
    for block in blocks(walk.grid, task):
        starts = corners(walk, block, (*inputs, y))
        for width in fitting_width(block.columns, widest):
            for row in loop(block.rows):
                *sources, target = (start + row * stride for start, stride in zip(starts, walk.row_strides))
                reads = list(zip(sources, walk.column_strides, ways.value))
                for i in cover(block.columns, width):
                    store(target + i, formula(*[_read(x, i, stride, width, way, streams) for x, stride, way in reads]))


@kernel
def map_cells(
    task: int, inputs: tuple[In, ...], y: Out, walk: Walk, skips_cache: bool, formula: Formula, ways: Static
) -> None:
    _map_blocks(task, inputs, y, walk, skips_cache, formula, ways)


def map_loops(
    formula: Formula, inputs: Sequence[Tensor], y: Tensor, loops: Sequence[Loop], by: Any = map_cells
) -> None:
    """Add the step that sets y = formula(*inputs) along `loops`, whose last strides are those of `y`."""
    loops = merged(loops)
    if not loops or loops[-1].strides[-1] != 1:
        loops.append(Loop(1, (1,) * (len(inputs) + 1)))
    ways = tuple({0: "repeated", 1: "dense"}.get(stride, "strided") for stride in loops[-1].strides[:-1])
    walk = plan_walk(y.program, loops, task_cells(math.prod(size for size, _ in loops)) * 4 // min(y.dtype.itemsize, 4))
    rows = walk.grid.planes * walk.grid.rows
    cell_cycles = 1 if "strided" in ways else y.dtype.itemsize * (len(inputs) + 1) / 64
    cycles = rows * (4 + walk.grid.columns * cell_cycles)
    columns, wide = walk.grid.columns, REGISTERS_AT_ONCE * lanes(y.dtype)
    is_aligned = (
        columns >= (_LONG_OVERLAPPING_ROW if columns % wide else _LONG_ROW)
        and walk.row_strides[-1] % lanes(y.dtype) == 0
    )
    skips_cache = (columns >= CHUNK or is_aligned) and outgrows_cache(*inputs, y)
    y.program.step(by, walk.grid.tasks, tuple(inputs), y, walk, skips_cache, formula, Static(ways), cycles=cycles)


def broadcast_shape(inputs: Sequence[Tensor]) -> tuple[int, ...]:
    rank = max(x.ndim for x in inputs)
    axes = [set(sizes) - {1} for sizes in zip(*[(1,) * (rank - x.ndim) + x.shape for x in inputs])]
    if any(len(sizes) > 1 for sizes in axes):
        raise ValueError(f"arrays of shapes {', '.join(str(x.shape) for x in inputs)} cannot be broadcast together")
    return tuple(max(sizes, default=1) for sizes in axes)


def map_broadcast(
    formula: Formula, inputs: Sequence[Tensor], dtype: Any, shape: tuple[int, ...] | None = None, by: Any = map_cells
) -> Tensor:
    """formula(*inputs) as a new tensor, the inputs being broadcast to `shape` or else to each other."""
    y = inputs[0].program.tensor(broadcast_shape(inputs) if shape is None else shape, dtype)
    shapes = [(1,) * (y.ndim - x.ndim) + x.shape for x in (*inputs, y)]
    strides = [[stride * (size != 1) for size, stride in zip(sizes, strides_of(sizes))] for sizes in shapes]
    map_loops(formula, inputs, y, loops_over(y.shape, *strides), by)
    return y


def as_words(x: Tensor) -> Tensor:
    """The bits of `x` as unsigned integers, so that one compiled kernel moves every dtype of a size."""
    return x.view(f"u{min(x.dtype.itemsize, 8)}")


def move(x: Tensor, y: Tensor, loops: Sequence[Loop], by: Any = map_cells) -> None:
    """Copy from `x` to `y`, which have one dtype, along `loops`."""
    words = max(x.dtype.itemsize // 8, 1)
    loops = [Loop(size, (source * words, target * words)) for size, (source, target) in loops]
    map_loops(same, [as_words(x)], as_words(y), [*loops, Loop(words, (1, 1))], by)


def sliced(x: Tensor, ranges: Sequence[range]) -> Tensor:
    """The cells of `x` at these positions along each axis."""
    shape, strides = tuple(map(len, ranges)), strides_of(x.shape)
    if all(positions == range(size) for positions, size in zip(ranges, x.shape)):
        return x
    y = x.program.tensor(shape, x.dtype)
    first = sum(positions.start * stride for positions, stride in zip(ranges, strides))
    steps = [positions.step * stride * (len(positions) > 1) for positions, stride in zip(ranges, strides)]
    move(x.at(first), y, loops_over(shape, steps, strides_of(shape)))
    return y
