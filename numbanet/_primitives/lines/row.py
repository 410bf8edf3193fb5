"""A block of one line along the last axis. Its statistics are scalars, which stay in registers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..._simd import (
    Pointer,
    Variable,
    Vector,
    convert,
    fetch,
    lanes,
    loop,
    maximum,
    minimum,
    result_of,
    shuffle,
    sum_lanes,
    where,
)
from ..._simd.runs import REGISTERS_AT_ONCE, Place, filled, stream
from .blocks import NEAR_BYTES, RUN, Block, Element, Lines, Term


def _halved(terms: Vector, width: int) -> Vector:
    while terms.lanes > width:
        half = terms.lanes // 2
        terms = shuffle(terms, terms, range(half)) + shuffle(terms, terms, range(half, 2 * half))
    return terms


class Row(Block):
    """It may have any length. While it is mapped, the inputs' next line is prefetched."""

    def __init__(self, number: Any, lines: Lines, like: Pointer) -> None:
        super().__init__(number, lines, like)
        self.start, size = number * lines.length, self.dtype.itemsize
        self._like, self._ahead = like, maximum(lines.length, NEAR_BYTES // size)

    def _element(self, at: Place) -> Element:
        return Element(at._replace(start=self.start + at.start), lambda statistic: statistic, None, at.start)

    def elements(self, first: Any, count: Any) -> Iterator[Element]:
        """For a last pass over a part of the line."""
        for at in stream(count, self.dtype):
            element = self._element(at._replace(start=first + at.start))
            for array in self.inputs:
                fetch(array + (element.place.start + self._ahead), at.width, 1)
            yield element

    @contextmanager
    def writing(self, array: Pointer) -> Iterator[Pointer]:
        yield result_of(array, self.lines.skips_cache, in_registers=True)

    def along(self, at: Element, array: Pointer, step: Any) -> Vector:
        return at.place._replace(start=at.position * step).load(array)

    def map(self, result: Pointer, term: Term) -> None:
        for at in self.elements(0, self.length):
            at.store(result, term(at))

    def _run_sums(self, first: Any, count: Any, terms: tuple[Term, ...]) -> list[Any]:
        width, wide = lanes(self.dtype), REGISTERS_AT_ONCE * lanes(self.dtype)
        whole, partial = count - count % wide, [Variable(filled(0, self._like, wide)) for _ in terms]
        for start in loop(first, first + whole, wide):
            for total, term in zip(partial, terms):
                total.value += term(self._element(Place(start, wide)))
        partial = [Variable(_halved(total.value, width)) for total in partial]
        for start in loop(whole, count, width):
            at = self._element(Place(first + start, width, count - start))
            for total, term in zip(partial, terms):
                total.value += where(at.place.mask, term(at), 0)
        return [sum_lanes(total.value) for total in partial]

    def sums(self, *terms: Term) -> list[Any]:
        run, totals = RUN * REGISTERS_AT_ONCE * lanes(self.dtype), [Variable(0.0) for _ in terms]
        for first in loop(0, self.length, run):
            for total, part in zip(totals, self._run_sums(first, minimum(self.length - first, run), terms)):
                total.value += convert(part, np.float64)
        return [convert(total.value, self.dtype) for total in totals]

    def derive(self, function: Callable[..., Any], *statistics: Any, dtype: Any = None) -> Any:
        return convert(function(*statistics), dtype or self.dtype)

    def any(self, test: Callable[..., Any], *statistics: Any) -> Any:
        return test(*statistics)
