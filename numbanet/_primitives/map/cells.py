"""One kernel for every operation whose result cell is a formula of one cell of each input."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..._core.casts import CHUNK, outgrows_cache, task_cells
from ..._core.dispatch import Candidate, Key, offer, perform, unrivalled
from ..._core.expression import Formula
from ..._core.sizes import Shape, broadcast_shapes
from ..._core.tensors import Shaped, Tensor
from ..._runtime.jit import In, Kernel, Out, kernel
from ..._simd import Pointer, Vector, gather, lanes, loop, result_of, traced, vector_of
from ..._simd.runs import REGISTERS_AT_ONCE, Place, cover, filled, stream
from .walks import Loop, Walk, blocks, corners, fitting_width, loops_over, merged, plan_walk, strides_of

# Shorter rows of a result may lie apart, and leave many cache lines half written. A row whose last vector overlaps the
# one before writes some lines twice.
_LONG_ROW, _LONG_OVERLAPPING_ROW = 256, 2048
_GATHERED_LANES = 8
_ROW_CYCLES = 4  # to start one


def same(x: Vector, *unused: object) -> Vector:
    return x


@dataclass(frozen=True)
class Access:
    """What is fixed at compile time."""

    reads: tuple[str, ...]  # how each input runs along a row: "dense", "strided", "repeated", or "constant" throughout
    widest: np.dtype  # of the dtypes on the way, which decides the lanes
    is_flat: bool  # one row, in which each cell is written once, so the result may lie where an input does


def _places(columns: int, rows: int, access: Access) -> Iterator[tuple[int, Place]]:
    if access.is_flat:
        yield from ((0, at) for at in stream(columns, access.widest))
        return
    register = lanes(access.widest)
    widest = min(register, _GATHERED_LANES) if "strided" in access.reads else REGISTERS_AT_ONCE * register
    for width in fitting_width(columns, widest):
        for row in loop(rows):
            for start in cover(columns, width):
                yield row, Place(start, width)


def _read(x: Pointer, at: Place, stride: int, way: str) -> Vector:
    if way == "strided":
        return gather(x + at.start * stride, vector_of(range(at.width), np.int64) * stride)
    return filled(x[0], x, at.width) if way == "repeated" else at.load(x)


@traced
def _map_blocks(
    task: int, inputs: tuple[Pointer, ...], y: Pointer, walk: Walk, skips_cache: bool, formula: Formula, access: Access
) -> None:
    numbers = [x[0] if way == "constant" else None for x, way in zip(inputs, access.reads)]
    for block in blocks(walk.grid, task):
        starts = corners(walk, block, (*inputs, result_of(y, skips_cache)))
        for row, at in _places(block.columns, block.rows, access):
            *sources, target = (start + row * stride for start, stride in zip(starts, walk.row_strides))
            values = [
                _read(x, at, stride, way) if number is None else filled(number, x, at.width)
                for x, stride, way, number in zip(sources, walk.column_strides, access.reads, numbers)
            ]
            at.store(target, formula(*values))


@kernel
def map_cells(
    task: int, inputs: tuple[In, ...], y: Out, walk: Walk, skips_cache: bool, formula: Formula, access: Access
) -> None:
    _map_blocks(task, inputs, y, walk, skips_cache, formula, access)


class Map(NamedTuple):
    """y = formula(*inputs) along `loops`, whose last strides are those of `y`."""

    formula: Formula
    inputs: Sequence[Tensor]
    y: Tensor
    loops: Sequence[Loop]
    cycles: float = 0  # of the formula, for one register
    widest: np.dtype | None = None  # if the formula passes through a wider dtype than its arrays have


def _way(loops: Sequence[Loop], index: int) -> str:
    if not any(strides[index] for _, strides in loops):
        return "constant"
    return {0: "repeated", 1: "dense"}.get(loops[-1].strides[index], "strided")


def _map_steps(problem: Map, kernel: Kernel) -> None:
    formula, inputs, y, loops = problem.formula, problem.inputs, problem.y, merged(problem.loops)
    if not loops or loops[-1].strides[-1] != 1:
        loops.append(Loop(1, (*[int(_way(problem.loops, i) != "constant") for i in range(len(inputs))], 1)))
    reads, sizes = tuple(_way(loops, i) for i in range(len(inputs))), [x.dtype.itemsize for x in (*inputs, y)]
    widest = np.dtype(f"u{min(max(*sizes, (problem.widest or y.dtype).itemsize), 8)}")
    # Narrower elements have no masked loads.
    access = Access(reads, widest, len(loops) == 1 and "strided" not in reads and min(sizes) >= 4)
    walk = plan_walk(y.program, loops, task_cells(math.prod(size for size, _ in loops)) * 4 // min(widest.itemsize, 4))
    streams = reads.count("dense") + 1
    per_cell = 1 if "strided" in reads else max(y.dtype.itemsize * streams / 64, problem.cycles / lanes(widest))
    columns, wide = walk.grid.columns, REGISTERS_AT_ONCE * lanes(widest)
    is_aligned = (
        columns >= (_LONG_OVERLAPPING_ROW if columns % wide else _LONG_ROW)
        and walk.row_strides[-1] % lanes(y.dtype) == 0
    )
    is_in_place = any(x.buffer is y.buffer for x in inputs)
    skips_cache = (columns >= CHUNK or is_aligned) and outgrows_cache(*inputs, y) and not is_in_place
    cycles = walk.grid.planes * walk.grid.rows * (_ROW_CYCLES + columns * per_cell)
    y.program.step(kernel, walk.grid.tasks, tuple(inputs), y, walk, skips_cache, formula, access, cycles=cycles)


MAP = Candidate(map_cells, unrivalled(_map_steps))
offer("map", MAP)


def map_loops(problem: Map) -> None:
    perform(Key("map"), problem)


def broadcast_shape(inputs: Sequence[Shaped]) -> Shape:
    shape = broadcast_shapes(*[x.shape for x in inputs])
    if shape is None:
        raise ValueError(f"arrays of shapes {', '.join(str(x.shape) for x in inputs)} cannot be broadcast together")
    return shape


def broadcast_strides(shape: Shape, strides: Sequence[int], rank: int) -> list[int]:
    return [0] * (rank - len(shape)) + [stride * (size != 1) for size, stride in zip(shape, strides)]


def map_broadcast(formula: Formula, inputs: Sequence[Tensor], dtype: np.dtype, shape: Shape | None = None) -> Tensor:
    """formula(*inputs) of the bits in memory, as a new tensor; they are broadcast to `shape` or else to each other."""
    y = inputs[0].program.tensor(broadcast_shape(inputs) if shape is None else shape, dtype)
    strides = [broadcast_strides(x.shape, strides_of(x.shape), y.ndim) for x in (*inputs, y)]
    map_loops(Map(formula, inputs, y, loops_over(y.shape, *strides)))
    return y


def as_words(x: Tensor) -> Tensor:
    """The bits of `x` as unsigned integers, so that one compiled kernel moves every dtype of a size."""
    return x.view(f"u{min(x.dtype.itemsize, 8)}")


def move(x: Tensor, y: Tensor, loops: Sequence[Loop]) -> None:
    """Copy from `x` to `y`, which have one dtype, along `loops`."""
    words = max(x.dtype.itemsize // 8, 1)
    loops = [Loop(size, (source * words, target * words)) for size, (source, target) in loops]
    map_loops(Map(same, [as_words(x)], as_words(y), [*loops, Loop(words, (1, 1))]))
