"""The real FFT of a tile, as a complex matrix whose imaginary parts are the tile's second half.

The matrix lies in *strips* of columns, a vector wide, each of which is a line that is transformed down the rows; in
3-D, those count the depth and the height. Then each *band* of as many rows is transposed into a line, and transformed
across. A tile of a signal is folded into rows, which takes a twist between the two transforms.
"""

import math
import operator
from collections.abc import Iterator
from typing import Generic, NamedTuple

import numpy as np

from ...._core.arrays import FLOAT64
from ...._core.program import Program
from ...._core.tensors import Array, Tensor
from ...._primitives.fft.butterflies import point, read, write
from ...._primitives.fft.passes import Passes, as_line, frequencies, plan_passes, roots_of_unity, run_passes
from ...._primitives.product.copies import spread_out
from ...._runtime.jit import routine
from ...._simd import Pointer, fetch, lanes, load_transposed, loop, store, traced, when, where
from ..staging import grid
from .cells import Source, Three, read_run

LANES = lanes(FLOAT64)
_WIDEST_FOLD = 256
_RUNS_AHEAD = 4  # of the one that is read or written, is the one that is prefetched


class Plane(NamedTuple, Generic[Array]):
    size: Three
    rows: int
    columns: int
    pitch: int  # from one strip to the next
    down: Passes[Array]
    across: Passes[Array]
    is_folded: bool
    # For each band, a line of the twists of a strip's columns, and then of each strip's first column.
    twists: Array


def size_multiples(kernel: Three) -> Three:
    """What makes whole strips and bands. A tile has one cell along the leading axes that the kernel has one along."""
    if kernel[0] > 1:
        return 2, LANES, LANES
    return (1, 2 * LANES, LANES) if kernel[1] > 1 else (1, 1, 2 * LANES * LANES)


def matrix_of(size: Three) -> tuple[Three, int]:
    """The lengths of the axes that the rows count, and the number of columns."""
    depth, height, width = size
    if height > 1:
        return (depth // 2, height) if depth > 1 else (height // 2,), width
    rows = LANES
    while width > 2 * rows * _WIDEST_FOLD and width % (4 * rows * LANES) == 0:
        rows *= 2
    return (rows,), width // (2 * rows)


def new_plane(program: Program, size: Three) -> Plane[Tensor]:
    lengths, columns = matrix_of(size)
    rows, is_folded, twists = math.prod(lengths), size[1] == 1, np.empty(0)
    if is_folded:
        quarters = 4 * frequencies(rows).reshape(-1, 1, LANES) - 1
        twists = as_line(roots_of_unity(quarters * np.r_[:LANES, :columns:LANES][:, None], 4 * rows * columns))
    passes = plan_passes(program, lengths, FLOAT64, real_axis=0), plan_passes(program, (columns,), FLOAT64)
    pitch = spread_out(2 * rows * LANES, FLOAT64)
    return Plane(size, rows, columns, pitch, *passes, is_folded, program.constant(twists))


@traced
def matrix_elements(plane: Plane[Array]) -> int:
    return plane.columns // LANES * plane.pitch


def runs(plane: Plane[Pointer], extent: Three) -> Iterator[tuple[Three, int]]:
    """The first cell of each run that begins in this corner of a tile, and its offset in the matrix's first strip."""
    folds = plane.size[2] // plane.columns
    for depth, height, fold in grid((*extent[:2], (extent[2] + plane.columns - 1) // plane.columns)):
        row = (depth * plane.size[1] + height) * folds + fold
        yield (
            (depth, height, fold * plane.columns),
            where(row < plane.rows, 2 * row, 2 * (row - plane.rows) + 1) * LANES,
        )


def in_strips(plane: Plane[Pointer], start: Pointer, column: int) -> Pointer:
    """Where a run that begins at `start` has this column."""
    return start + column // LANES * plane.pitch


def elements_ahead(plane: Plane[Pointer], steps: Three) -> int:
    return _RUNS_AHEAD * where(plane.is_folded, plane.columns * steps[2], steps[1])


def read_runs(
    plane: Plane[Pointer], source: Source[Pointer], x: Pointer, first: Three, run: Pointer
) -> Iterator[tuple[Three, int]]:
    """`runs` of a whole tile, each of which is in `run` when its turn comes."""
    ahead = elements_ahead(plane, tuple(axis.step for axis in source.axes))
    for cell, offset in runs(plane, plane.size):
        read_run(source, x, tuple(map(operator.add, first, cell)), plane.columns, ahead, run)
        yield cell, offset


def transform_strips(plane: Plane[Pointer], matrix: Pointer, direction: str) -> None:
    for strip in loop(0, matrix_elements(plane), plane.pitch):
        run_passes(plane.down, matrix + strip, direction)


def _transpose_square(source: Pointer, target: Pointer) -> None:
    for part in 0, LANES:
        for i, vector in enumerate(load_transposed([point(source, j) + part for j in range(LANES)])):
            store(point(target, i) + part, vector)


def _twist(plane: Plane[Pointer], band: int, line: Pointer, inverse: bool) -> None:
    with when(plane.is_folded):
        twists = point(plane.twists, band * (LANES + plane.columns // LANES))
        for strip in loop(plane.columns // LANES):
            first, square = read(twists, LANES + strip), point(line, strip * LANES)
            for i in range(LANES):
                twist = first.times(read(twists, i)) if i else first
                write(square, i, read(square, i).times(twist.conjugate() if inverse else twist))


@traced
def _turn_band(plane: Plane[Pointer], matrix: Pointer, band: int, line: Pointer, direction: str) -> None:
    inverse = direction == "inverse"
    if inverse:
        run_passes(plane.across, line, direction)
        _twist(plane, band, line, inverse)
    for column in loop(0, plane.columns, LANES):
        square = in_strips(plane, point(matrix, band * LANES), column)
        _transpose_square(*(square, point(line, column))[:: -1 if inverse else 1])
        if inverse:
            fetch(point(square, LANES), 2 * LANES * LANES)
    if not inverse:
        _twist(plane, band, line, inverse)
        run_passes(plane.across, line, direction)


@routine
def transform_band(plane: Plane[Pointer], matrix: Pointer, band: int, line: Pointer, direction: str) -> None:
    """From a band of the matrix to its spectrum in `line`, or back."""
    _turn_band(plane, matrix, band, line, direction)
