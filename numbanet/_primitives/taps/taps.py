"""A banded matrix along one axis. Planners know its band, and only kernels work out its weights."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._core.windows import ceil_div
from ..._simd import Variable, Vector, convert, lanes, load, local_array, maximum, minimum, store, when, where
from .bands import Band
from .ramps import Ramp

LANES = lanes(np.float32)  # entries that are worked out together


class Weights(NamedTuple):
    """`formula(parameters, outputs, cells, weights)` is a routine that weighs `LANES` entries of the band in float64.

    If an output's taps are `spacing` apart, `aligned(parameters, outputs, cells)` moves each cell on to the next.
    """

    formula: Callable[..., Any]
    parameters: Any
    are_ones: Any = False  # which spares the formula
    is_transposed: Any = False
    spacing: Any = 1
    aligned: Callable[..., Vector] | None = None

    def of(self, outputs: Vector, cells: Vector) -> Vector:
        ours, theirs, weights = (local_array(dtype, LANES) for dtype in (np.int64, np.int64, np.float64))
        store(ours, outputs)
        store(theirs, cells)
        swapped = self.is_transposed
        self.formula(self.parameters, where(swapped, theirs, ours), where(swapped, ours, theirs), weights)
        return load(weights, width=LANES)


def _everywhere(output: int, cell: int) -> bool:
    return True


class Taps(NamedTuple):
    """With no weights, each output is a copy of one cell, in any dtype. A cell of weight 0 is no part of a sum."""

    band: Band
    weights: Weights | None
    # Whether an entry of the band has a weight other than 0. None, if that does not repeat along with the band.
    is_weighted: Callable[[int, int], bool] | None = _everywhere

    @property
    def size(self) -> int:
        return self.band.size

    @property
    def outputs(self) -> int:
        return self.band.outputs

    @property
    def spacing(self) -> int:
        return self.weights.spacing if self.weights else 1

    @property
    def most(self) -> int:
        """A bound on the taps of an output."""
        return ceil_div(self.band.span(), self.spacing)

    def transposed(self) -> "Taps":
        assert self.weights
        is_weighted = self.is_weighted
        swapped = is_weighted and (lambda output, cell: is_weighted(cell, output))
        return Taps(self.band.transposed(), self.weights._replace(is_transposed=True), swapped)

    def source(self) -> "Source":
        _, outputs, start, step, width, denominator, live, cells, repeats_edges, margins = self.band
        lows, widths = Ramp.of(start, step, denominator), divmod(width, denominator)
        ranges = (live.start, live.stop - 1), (cells.start, cells.stop - 1)
        return Source(lows, widths, *ranges, repeats_edges, margins, outputs - 1, self.weights)


def _clipped(x: Vector, bounds: tuple[Any, Any]) -> Vector:
    return maximum(minimum(x, bounds[1]), bounds[0])


class Source(NamedTuple):
    """`Taps`, as a kernel takes them. A range is its first member and its last."""

    lows: Ramp
    width: tuple[Any, Any]  # a quotient and a remainder
    live: tuple[Any, Any]
    cells: tuple[Any, Any]
    repeats_edges: Any
    margins: tuple[Any, Any]
    last_output: Any
    weights: Weights | None

    def ends(self, outputs: Vector) -> tuple[Vector, Vector, Vector]:
        """The first cell and the last, which are valid even for an output that reads none; and whether it reads any."""
        nearest = _clipped(outputs, self.live)
        low, remainder = self.lows.at(nearest)
        high = low + self.width[0] + convert(remainder >= self.lows.denominator - self.width[1], low)
        low = where(nearest == 0, low - self.margins[0], low)
        high = where(nearest == self.last_output, high + self.margins[1], high)
        is_inside = (low <= high) & (low <= self.cells[1]) & (high >= self.cells[0])
        reads = (outputs >= self.live[0]) & (outputs <= self.live[1]) & (is_inside | self.repeats_edges)
        return _clipped(low, self.cells), _clipped(maximum(low, high), self.cells), reads

    def taps(self, outputs: Vector) -> tuple[Vector, Vector]:
        """The first cell, which is always valid, and the number of taps."""
        low, high, reads = self.ends(outputs)
        if not (self.weights and self.weights.aligned):
            return low, where(reads, high - low + 1, 0)
        first = self.weights.aligned(self.weights.parameters, outputs, low)
        reads &= first <= high
        return where(reads, first, low), where(reads, maximum(high - first, 0) // self.weights.spacing + 1, 0)

    def tap(self, outputs: Vector, first: Vector, count: Vector, tap: Any) -> tuple[Vector, Vector | None]:
        """The cell and the weight, which is 0 past an output's last tap."""
        if not self.weights:
            return first, None
        cells, weights = (
            where(count > tap, first + tap * self.weights.spacing, first),
            Variable(convert(count > tap, np.float64)),
        )
        with when(~self.weights.are_ones):
            weights.value = where(count > tap, self.weights.of(outputs, cells), 0)
        return cells, weights.value
