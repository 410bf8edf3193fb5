"""Passes over a block of lines, so that each formula is written once, whichever way the lines lie in memory.

A pass either visits every element, or reduces each line to one number, a *statistic*. The lines of a block do not wait
for each other, which hides the latency of short ones.
"""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from .._simd import (
    CACHE_LINE,
    Pointer,
    Variable,
    Vector,
    convert,
    fold_lanes,
    lanes,
    local_array,
    loop,
    maximum,
    minimum,
    prefetch,
    reinterpret,
    shuffle,
    splat,
    where,
)
from .._simd.streams import REGISTERS_AT_ONCE, Place, stream

MOST_LINES = 1024  # in a block; its statistics live on the stack
TILE_BYTES = 16384  # as does a tile
_RUN = 64  # terms that one accumulator takes before it is added to a float64 total


class Lines(NamedTuple):
    """An array seen as (outer, length, inner). Its outer·inner lines run along the middle axis."""

    outer: int
    length: int
    inner: int
    per_task: int = 1
    ahead: int = 0  # how many elements further a pass prefetches


class Element(NamedTuple):
    """A vector of a block's elements. `of` gives the value of a statistic for their lines."""

    place: Place
    of: Callable[[Pointer], Any]
    ahead: Any = None  # if given, each access prefetches this much further on

    def prefetch(self, array: Pointer, ahead: Any) -> None:
        if ahead is not None:
            for offset in range(0, self.place.width, CACHE_LINE // array.dtype.itemsize):
                prefetch(array + ahead + self.place.start + offset)

    def load(self, array: Pointer) -> Vector:
        self.prefetch(array, self.ahead)
        return self.place.load(array)

    def store(self, array: Pointer, value: Vector) -> Vector:
        self.prefetch(array, self.ahead)
        self.place.store(array, value)
        return value


Term = Callable[[Element], Vector]


class Block:
    """The lines of one task."""

    first_line: Any  # its number in the whole array
    count: Any  # of lines
    start: Any  # where the first line begins
    line_stride: Any
    element_stride: Any

    def __init__(self, task: Any, lines: Lines, like: Pointer) -> None:
        self.lines, self.length, self.dtype = lines, lines.length, like.dtype
        self.arrays: list[Pointer] = []
        self.first_line = task * lines.per_task
        self.count = minimum(lines.outer * lines.inner - self.first_line, lines.per_task)

    def reading(self, array: Pointer) -> Pointer:
        """An input as the passes need it."""
        self.arrays.append(array)
        return array

    @contextmanager
    def writing(self, array: Pointer) -> Iterator[Pointer]:
        """Where the passes put a result."""
        self.arrays.append(array)
        yield array

    def elements(self) -> Iterator[Element]:
        raise NotImplementedError

    def maximum(self, term: Term) -> Pointer:
        """The largest term of each line. NaN may be passed over."""
        raise NotImplementedError

    def sum(self, term: Term, slow: bool = False) -> Pointer:
        """The sum of each line's terms. A `slow` term leaves time to prefetch the next block."""
        raise NotImplementedError

    def index(self, line: Any, position: Any) -> Any:
        return self.start + line * self.line_stride + position * self.element_stride

    def _statistic_places(self) -> Iterator[Place]:
        for start in loop(0, self.count, lanes(self.dtype)):
            yield Place(start, lanes(self.dtype))

    def derive(self, function: Callable[..., Any], *statistics: Pointer, dtype: Any = None) -> Pointer:
        """A statistic that is a function of others. Like them, it is filled to a whole number of vectors."""
        result = local_array(dtype or self.dtype, MOST_LINES)
        for at in self._statistic_places():
            at.store(result, function(*map(at.load, statistics)))
        return result


class Rows(Block):
    """Lines along the last axis: a vector holds neighbours in one line."""

    def __init__(self, task: Any, lines: Lines, like: Pointer) -> None:
        super().__init__(task, lines, like)
        self.start, self.line_stride, self.element_stride = self.first_line * lines.length, lines.length, 1

    def _along(self, line: Any, first: Any, count: Any, prefetched: Sequence[Pointer] = ()) -> Iterator[Element]:
        start = self.index(line, first)
        for at in stream(count, self.dtype):
            element = Element(at._replace(start=start + at.start), lambda statistic: statistic[line])
            for array in prefetched:
                element.prefetch(array, self.lines.ahead)
            yield element

    def _fold(self, elements: Iterator[Element], term: Term, combine: Any, identity: float) -> Any:
        partial = Variable(splat(identity, self.dtype))
        for at in elements:
            terms = where(at.place.mask, term(at), identity)
            while terms.lanes > lanes(self.dtype):
                half = terms.lanes // 2
                terms = combine(*(shuffle(terms, terms, range(i, i + half)) for i in (0, half)))
            partial.value = combine(partial.value, terms)
        return fold_lanes(combine, partial.value)

    def elements(self) -> Iterator[Element]:
        for line in loop(self.count):
            yield from self._along(line, 0, self.length)

    def maximum(self, term: Term) -> Pointer:
        result = self.derive(lambda: 0.0)
        for line in loop(self.count):
            result[line] = self._fold(self._along(line, 0, self.length), term, maximum, -math.inf)
        return result

    def sum(self, term: Term, slow: bool = False) -> Pointer:
        result, run = self.derive(lambda: 1.0), _RUN * REGISTERS_AT_ONCE * lanes(self.dtype)
        for line in loop(self.count):
            total = Variable(0.0)
            for first in loop(0, self.length, run):
                elements = self._along(line, first, minimum(self.length - first, run), self.arrays if slow else ())
                total.value += self._fold(elements, term, operator.add, 0.0)
            result[line] = total.value
        return result


class Columns(Block):
    """Lines along an inner axis: a vector holds one element each of neighbouring lines."""

    def __init__(self, task: Any, lines: Lines, like: Pointer) -> None:
        super().__init__(task, lines, like)
        strips = (lines.inner + lines.per_task - 1) // lines.per_task
        outer, column = task // strips, task % strips * lines.per_task
        self.first_line, self.count = outer * lines.inner + column, minimum(lines.inner - column, lines.per_task)
        self.start, self.line_stride, self.element_stride = outer * lines.length * lines.inner + column, 1, lines.inner

    def _across(self, first: Any, stop: Any) -> Iterator[tuple[Element, Place]]:
        """Yields elements, and their lines' place in a statistic."""
        for position in loop(first, stop):
            start = self.index(0, position)
            for at in stream(self.count, self.dtype):
                lines = at._replace(live=None)
                yield Element(at._replace(start=start + at.start), lines.load, self.lines.ahead), lines

    def _fold(self, first: Any, stop: Any, term: Term, combine: Any, identity: float) -> Pointer:
        result = self.derive(lambda: identity)
        for at, lines in self._across(first, stop):
            lines.store(result, combine(lines.load(result), term(at)))
        return result

    def elements(self) -> Iterator[Element]:
        for at, _ in self._across(0, self.length):
            yield at

    def maximum(self, term: Term) -> Pointer:
        # Without the addition, LLVM sees that the store may change nothing and masks it, which is slow on AMD.
        return self._fold(0, self.length, term, lambda peak, x: maximum(peak + 0.0, x), -math.inf)

    def sum(self, term: Term, slow: bool = False) -> Pointer:
        total = self.derive(lambda: 0.0, dtype=np.float64)
        for first in loop(0, self.length, _RUN):
            run = self._fold(first, minimum(first + _RUN, self.length), term, operator.add, 0.0)
            for at in self._statistic_places():
                at.store(total, at.load(total) + convert(at.load(run), total))
        return self.derive(lambda value: value, total)


class Tile(Columns):
    """Short lines that fill no vector either way. They are copied side by side, and worked on as columns."""

    def __init__(self, task: Any, lines: Lines, like: Pointer) -> None:
        Block.__init__(self, task, lines, like)
        self.start, self.line_stride, self.element_stride = 0, 1, lines.per_task
        self._line_starts = local_array(np.int64, MOST_LINES)
        column = Variable(self.first_line % lines.inner)
        start = Variable((self.first_line - column.value) * lines.length + column.value)
        for line in loop(self.count):
            self._line_starts[line] = start.value
            wraps = column.value + 1 == lines.inner
            start.value += where(wraps, 1 + (lines.length - 1) * lines.inner, 1)
            column.value = where(wraps, 0, column.value + 1)

    def _pairs(self, array: Pointer, tile: Pointer) -> Iterator[tuple[Pointer, Pointer]]:
        """Each element's address in the array and in the tile.

        Spare lanes repeat the last line. They come first, so that the line itself is written after them.
        """
        array, tile = (reinterpret(p, f"u{self.dtype.itemsize}") for p in (array, tile))  # integers move faster
        for at in self._statistic_places():
            starts = [self._line_starts[minimum(at.start + lane, self.count - 1)] for lane in range(at.width)]
            for position in loop(self.length):
                source, row = array + position * self.lines.inner, tile + self.index(at.start, position)
                for lane in reversed(range(at.width)):
                    yield source + starts[lane], row + lane

    def reading(self, array: Pointer) -> Pointer:
        tile = local_array(self.dtype, TILE_BYTES // self.dtype.itemsize)
        for in_array, in_tile in self._pairs(array, tile):
            in_tile[0] = in_array[0]
        return tile

    @contextmanager
    def writing(self, array: Pointer) -> Iterator[Pointer]:
        tile = local_array(self.dtype, TILE_BYTES // self.dtype.itemsize)
        yield tile
        for in_array, in_tile in self._pairs(array, tile):
            in_array[0] = in_tile[0]

    def _across(self, first: Any, stop: Any) -> Iterator[tuple[Element, Place]]:
        for position in loop(first, stop):
            for lines in self._statistic_places():
                yield Element(lines._replace(start=self.index(lines.start, position)), lines.load), lines
