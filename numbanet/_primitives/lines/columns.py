"""Blocks of lines that run along an inner axis."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..._simd import Pointer, convert, loop, maximum, minimum
from ..._simd.runs import Place, stream
from .blocks import RUN, Block, Element, Lines, Term


class Columns(Block):
    """A vector holds one element each of neighbouring lines."""

    def __init__(self, number: Any, lines: Lines, like: Pointer) -> None:
        super().__init__(number, lines, like)
        strips = (lines.inner + lines.per_block - 1) // lines.per_block
        outer, column = number // strips, number % strips * lines.per_block
        self.first_line, self.count = outer * lines.inner + column, minimum(lines.inner - column, lines.per_block)
        self.start, self.line_stride, self.element_stride = outer * lines.length * lines.inner + column, 1, lines.inner

    def _across(self, first: Any, stop: Any) -> Iterator[tuple[Element, Place]]:
        """Yields elements, and their lines' place in a statistic."""
        for position in loop(first, stop):
            start = self.index(0, position)
            for at in stream(self.count, self.dtype):
                lines = at._replace(live=None)
                yield Element(at._replace(start=start + at.start), lines.load, self.lines.ahead, position), lines

    def along(self, at: Element, array: Pointer, step: Any) -> Any:
        return array[at.position * step]

    def _folds(
        self, first: Any, stop: Any, terms: Sequence[Term], combine: Callable[[Any, Any], Any], identity: float
    ) -> list[Pointer]:
        results = [self.derive(lambda: identity) for _ in terms]
        for at, lines in self._across(first, stop):
            for result, value in zip(results, [term(at) for term in terms]):
                lines.store(result, combine(lines.load(result), value))
        return results

    def map(self, result: Pointer, term: Term) -> None:
        for at, _ in self._across(0, self.length):
            at.store(result, term(at))

    def maximum(self, term: Term) -> Pointer:
        # Without the addition, LLVM sees that the store may change nothing and masks it, which is slow on AMD.
        return self._folds(0, self.length, [term], lambda peak, x: maximum(peak + 0.0, x), -math.inf)[0]

    def sums(self, *terms: Term) -> list[Pointer]:
        totals = [self.derive(lambda: 0.0, dtype=np.float64) for _ in terms]
        for first in loop(0, self.length, RUN):
            runs = self._folds(first, minimum(first + RUN, self.length), terms, operator.add, 0.0)
            for at in self._statistic_places():
                for total, run in zip(totals, runs):
                    at.store(total, at.load(total) + convert(at.load(run), total))
        return [self.derive(lambda value: value, total) for total in totals]

    def sum(self, term: Term, slow: bool = False) -> Pointer:
        return self.sums(term)[0]
