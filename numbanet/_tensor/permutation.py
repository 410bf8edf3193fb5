"""`permute`: a copy of rows where the last axis stays, and otherwise cache-sized blocks of register transposes."""

from typing import Any

import numpy as np

from .._core.calls import call
from .._core.dispatch import lookup, register
from .._core.options import is_integer, is_sequence, read_axis
from .._core.program import Program
from .._core.tensors import Tensor
from .._runtime.jit import In, Out, kernel
from .._simd import Pointer, lanes, minimum, store, traced, transpose
from .maps import as_words, move
from .walks import Walk, blocks, corners, fitting_width, loops_over, merged, overlapping, plan_walk, strides_of, take

_LARGEST_TILE = 16  # vectors that stay in registers
_BLOCK_COLUMNS = 128


@traced
def _transpose_blocks(task: Any, x: Pointer, y: Pointer, walk: Walk) -> None:
    x_stride, y_stride = walk.column_strides[0], walk.row_strides[1]
    for block in blocks(walk.grid, task):
        source, target = corners(walk, block, (x, y))
        for side in fitting_width(minimum(block.rows, block.columns), min(lanes(x), _LARGEST_TILE)):
            for row in overlapping(block.rows, side):
                for column in overlapping(block.columns, side):
                    tile = [take(source + (column + i) * x_stride + row, side) for i in range(side)]
                    for i, vector in enumerate(transpose(tile)):
                        store(target + (row + i) * y_stride + column, vector)


@kernel
def transpose_tiles(task: int, x: In, y: Out, walk: Walk) -> None:
    """The walk's rows are contiguous in `x`, and its columns in `y`."""
    _transpose_blocks(task, x, y, walk)


register("permute", None, transpose_tiles)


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
    walk = plan_walk(x.program, [*outer, columns], widest=_BLOCK_COLUMNS)
    x.program.step(lookup("permute").kernel, walk.grid.tasks, as_words(x), as_words(y), walk, cycles=x.size / 3)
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
