"""Shares the lines of an array out among tasks, in the kind of block that suits them."""

import math
from typing import NamedTuple

from ..._core.casts import outgrows_cache, task_cells
from ..._core.dispatch import Candidate, unrivalled
from ..._core.tensors import Tensor
from ..._core.windows import ceil_div, round_up
from ..._runtime.jit import Kernel
from ..._runtime.threads import CORES
from ..._simd import TARGET, block_lanes, lanes
from ..._simd.runs import REGISTERS_AT_ONCE
from .blocks import MOST_LINES, NEAR_BYTES, Block, Lines, Rows
from .columns import Columns
from .row import Row
from .tiles import TILE_BYTES, RowTile, ScatteredTile

_ROW_BLOCK_BYTES = 8192  # a block's arrays stay in L1 from pass to pass
_TILE_COPY_CYCLES = 8  # for one vector; a cheaper formula takes a tile only where it must
_FAR_BYTES = 32768  # a prefetch farther than this crowds the cache


def lines_along(shape: tuple[int, ...], axis: int) -> Lines:
    return Lines(math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :]))


class LineWork(NamedTuple):
    """Run `kernel(task, block_type, lines, x, *arguments)` on every block of lines."""

    lines: Lines
    x: Tensor
    arguments: tuple[object, ...]
    vector_cycles: float
    row_by_row: bool = False  # for a formula so cheap that each row's reading must overlap the writing of the last


def _choose_blocks(work: LineWork) -> tuple[type[Block], int, Lines]:
    """The kind of block, how many there are, and their size. Only the size may depend on the number of cores."""
    lines, dtype, vector_cycles = work.lines, work.x.dtype, work.vector_cycles
    outer, length, inner = lines[:3]
    width = lanes(dtype)
    tile_vectors = TILE_BYTES // (max(length, 1) * TARGET.vector_bytes)
    shortest_row = REGISTERS_AT_ONCE * width if vector_cycles > _TILE_COPY_CYCLES else width
    if (length < shortest_row) if inner == 1 else (inner < width and tile_vectors):
        side_by_side = min(max(tile_vectors // 2, 1) * width, MOST_LINES)  # half a tile each stays in L1
        tile = RowTile if inner == 1 and length >= block_lanes(dtype) else ScatteredTile
        return tile, ceil_div(outer * inner, side_by_side), lines._replace(per_block=side_by_side)
    if inner == 1 and work.row_by_row:
        return Row, outer, lines
    if inner == 1:
        rows = max(_ROW_BLOCK_BYTES // (length * dtype.itemsize), 1)
        ahead = min(rows * length, _FAR_BYTES // dtype.itemsize)
        return Rows, ceil_div(outer, rows), lines._replace(per_block=rows, ahead=ahead)
    # Wide strips stream best; narrower ones are taken only to give every core a task.
    strips = max(ceil_div(inner, MOST_LINES), ceil_div(CORES, outer))
    columns = round_up(ceil_div(inner, strips), REGISTERS_AT_ONCE * width)
    ahead = inner * ceil_div(NEAR_BYTES, min(columns, inner) * dtype.itemsize)
    return Columns, outer * ceil_div(inner, columns), lines._replace(per_block=columns, ahead=ahead)


def line_candidate(kernel: Kernel) -> Candidate[LineWork]:
    return Candidate(kernel, unrivalled(_line_steps))


def _line_steps(work: LineWork, block_kernel: Kernel) -> None:
    lines, x, arguments, vector_cycles, _ = work
    if count := lines.outer * lines.inner:
        block_type, blocks, lines = _choose_blocks(work)
        # Claiming a task waits for all earlier stores, so small blocks go together.
        lines = lines._replace(blocks=blocks, blocks_per_task=max(task_cells(x.size) * blocks // max(x.size, 1), 1))
        arrays = [each for each in (x, *arguments) if isinstance(each, Tensor)]
        lines = lines._replace(skips_cache=lines.length % lanes(x.dtype) == 0 and outgrows_cache(*arrays))
        tasks = ceil_div(blocks, lines.blocks_per_task)
        cycles = vector_cycles * (x.size / lanes(x.dtype) + count)
        x.program.step(block_kernel, tasks, block_type, lines, x, *arguments, cycles=cycles)
