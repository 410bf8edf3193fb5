"""The cells of an axis that each output reads, and what planners need to know of them. It is all formulas."""

import math
from typing import NamedTuple

_USUAL_SHARE = 3  # one output in so many, so at most two counts are usual


class Band(NamedTuple):
    """Output o reads the cells from (start + o·step) // denominator to (start + width + o·step) // denominator.

    Only the `live` outputs read anything, and only `cells`. Beyond those, there is nothing or the edge is repeated.
    """

    size: int
    outputs: int
    start: int
    step: int
    width: int
    denominator: int
    live: range
    cells: range
    repeats_edges: bool = False
    # How much further the first output reads back, and the last one ahead.
    margins: tuple[int, int] = 0, 0

    def low(self, output: int) -> int:
        return (self.start + output * self.step) // self.denominator

    def high(self, output: int) -> int:
        return (self.start + self.width + output * self.step) // self.denominator

    @property
    def is_whole(self) -> bool:
        return len(self.live) == self.outputs and len(self.cells) == self.size

    @property
    def is_diagonal(self) -> bool:
        is_square = self.size == self.outputs and self.step == self.denominator and self.margins == (0, 0)
        return is_square and self.is_whole and self.low(0) == self.high(0) == 0

    @property
    def period(self) -> int:
        """After so many outputs, they lie among the cells as before."""
        return self.denominator // math.gcd(self.step, self.denominator)

    def _farthest(self, distance: int) -> tuple[int, int]:
        """The most cells' ends within a distance from any output's start, and for how many remainders that holds."""
        unit = math.gcd(self.step, self.denominator)
        ends, rest = divmod(self.denominator - unit + self.start % unit + distance, self.denominator)
        return ends, rest // unit + 1

    def drift(self, outputs: int) -> int:
        """A bound on how far the first cell moves in so many outputs."""
        return self._farthest(outputs * abs(self.step))[0] + self.margins[0]

    def span(self, outputs: int = 1) -> int:
        """A bound on the cells that lie under so many outputs in a row."""
        cells = self._farthest((outputs - 1) * abs(self.step) + max(self.width, 0))[0] + 1
        return min(cells + sum(self.margins), len(self.cells))

    @property
    def usual_counts(self) -> tuple[int, ...]:
        """The numbers of cells that many outputs read."""
        (ends, often), period = self._farthest(self.width), self.period
        shares = {ends: period - often, ends + 1: often}
        return tuple(sorted({min(n, len(self.cells)) for n, share in shares.items() if _USUAL_SHARE * share > period}))

    def transposed(self) -> "Band":
        """For each cell, the outputs that read it."""
        size, outputs, start, step, width, denominator, live, *_ = self
        if not live:
            return Band(outputs, size, 0, 0, 0, 1, live, range(1))
        left, right = (live[0], live[-1])[:: -1 if step < 0 else 1]
        read = range(min(max(self.low(left), 0), size - 1), min(max(self.high(right), 0), size - 1) + 1)
        if step == 0:
            return Band(outputs, size, live[0], 0, len(live) - 1, 1, read, live)
        first = step - 1 - start - width if step > 0 else start - denominator - step
        slope = denominator if step > 0 else -denominator
        band = Band(outputs, size, first, slope, width + denominator - abs(step), abs(step), read, live)
        # An output that lies wholly beyond an edge reads the cell there.
        before = band.low(0) - left if self.repeats_edges and self.high(left) < 0 else 0
        after = right - band.high(size - 1) if self.repeats_edges and self.low(right) >= size else 0
        return band._replace(margins=(before, after))
