"""Passes over a block of lines, so that each formula is written once, whichever way the lines lie in memory.

A pass either maps every element, or reduces each line to one number, a *statistic*. The lines of a block do not wait
for each other, which hides the latency of short ones.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..._simd import (
    Pointer,
    Variable,
    Vector,
    any_lane,
    cases,
    convert,
    either,
    fetch,
    fold_lanes,
    lane_numbers,
    lanes,
    local_array,
    loop,
    maximum,
    minimum,
    result_of,
    shuffle,
    splat,
    sum_lanes,
    when,
    where,
)
from ..._simd.runs import REGISTERS_AT_ONCE, Place, stream

MOST_LINES = 1024  # in a block; its statistics live on the stack
RUN = 64  # terms that one accumulator takes before it is added to a float64 total
SAME_NUMBERS = REGISTERS_AT_ONCE * lanes(np.float32)  # as many as the widest vector has
_HALF_WIDTHS = 3  # 1, 2 and 4 registers
L1_LINE_BYTES = 5120  # two such lines of each array fit the nearest cache
_STEADY_LINE_BYTES = 1024  # the CPU follows shorter lines by itself, unless they come from memory
NEAR_BYTES = 2048  # a prefetch from memory that is nearer than this comes late


class Lines(NamedTuple):
    """An array seen as (outer, length, inner). Its outer·inner lines run along the middle axis."""

    outer: int
    length: int
    inner: int
    per_block: int = 1
    blocks: int = 0
    blocks_per_task: int = 1
    ahead: int = 0  # how many elements further a pass prefetches
    skips_cache: bool = False


class Element(NamedTuple):
    """A vector of a block's elements. `of` gives the value of a statistic for their lines."""

    place: Place
    of: Callable[[Pointer], Any]
    ahead: Any = None  # if given, each access prefetches this much further on
    position: Any = None  # in its line, of the first lane

    def prefetch(self, array: Pointer, ahead: Any) -> None:
        if ahead is not None:
            fetch(array + ahead + self.place.start, self.place.width)

    def load(self, array: Pointer) -> Vector:
        self.prefetch(array, self.ahead)
        return self.place.load(array)

    def store(self, array: Pointer, value: Vector) -> Vector:
        self.prefetch(array, self.ahead)
        self.place.store(array, value)
        return value


Term = Callable[[Element], Vector]


class Block:
    """Neighbouring lines that go through the passes together."""

    first_line: Any  # its number in the whole array
    count: Any  # of lines
    start: Any  # where the first line begins
    line_stride: Any
    element_stride: Any

    def __init__(self, number: Any, lines: Lines, like: Pointer) -> None:
        self.lines, self.length, self.dtype = lines, lines.length, like.dtype
        self.inputs: list[Pointer] = []
        self.arrays: list[Pointer] = []
        self.first_line = number * lines.per_block
        self.count = minimum(lines.outer * lines.inner - self.first_line, lines.per_block)

    def reading(self, array: Pointer) -> Pointer:
        """An input as the passes need it."""
        self.inputs.append(array)
        self.arrays.append(array)
        return array

    @contextmanager
    def writing(self, array: Pointer) -> Iterator[Pointer]:
        """Where the passes put a result."""
        self.arrays.append(array)
        yield array

    def map(self, result: Pointer, term: Term) -> None:
        """Write every element's term to `result`, which the term may read."""
        raise NotImplementedError

    def maximum(self, term: Term) -> Pointer:
        """The largest term of each line. NaN may be passed over."""
        raise NotImplementedError

    def sum(self, term: Term, slow: bool = False) -> Pointer:
        """The sum of each line's terms. A `slow` term leaves time to prefetch the next block."""
        raise NotImplementedError

    def sums(self, *terms: Term) -> list[Any]:
        """Several sums in one pass."""
        raise NotImplementedError

    def along(self, at: Element, array: Pointer, step: Any) -> Any:
        """Of an array with a number for each position in a line; or, if `step` is 0, of `SAME_NUMBERS` equal ones."""
        raise NotImplementedError

    def map_with_sum(self, result: Pointer, summand: Term, term: Callable[..., Vector]) -> None:
        """`map`, for a term that also takes its line's sum, as `total`."""
        total = self.sum(summand)
        self.map(result, lambda at: term(at, total=at.of(total)))

    def index(self, line: Any, position: Any) -> Any:
        return self.start + line * self.line_stride + position * self.element_stride

    def _prefetching(self, term: Term, ahead: Any) -> Term:
        def prefetching_term(at: Element) -> Vector:
            for array in self.arrays:
                at.prefetch(array, ahead)
            return term(at)

        return prefetching_term

    def _statistic_places(self) -> Iterator[Place]:
        for start in loop(0, self.count, lanes(self.dtype)):
            yield Place(start, lanes(self.dtype))

    def derive(self, function: Callable[..., Any], *statistics: Pointer, dtype: Any = None) -> Pointer:
        """A statistic that is a function of others. Like them, it is filled to a whole number of vectors."""
        result = local_array(dtype or self.dtype, MOST_LINES)
        for at in self._statistic_places():
            at.store(result, function(*[at.load(statistic) for statistic in statistics]))
        return result

    def any(self, test: Callable[..., Any], *statistics: Pointer) -> Any:
        """Whether some line's statistics pass a test."""
        found = Variable(False)
        for at in self._statistic_places():
            found.value |= any_lane(test(*[at.load(statistic) for statistic in statistics]))
        return found.value


class Rows(Block):
    """Lines along the last axis, each at least a vector long: a vector holds neighbours in one line.

    A line's last vector overlaps the one before it, since a masked store would cost more than a short line.
    """

    def __init__(self, number: Any, lines: Lines, like: Pointer) -> None:
        super().__init__(number, lines, like)
        self.start, self.line_stride, self.element_stride = self.first_line * lines.length, lines.length, 1
        self._line_bytes = lines.length * self.dtype.itemsize

    def _element(self, line: Any, position: Any, width: int) -> Element:
        return Element(Place(self.index(line, position), width), lambda statistic: statistic[line])

    def _fold(self, line: Any, first: Any, count: Any, term: Term, combine: Any, identity: float) -> Any:
        width = lanes(self.dtype)
        partial = Variable(splat(identity, self.dtype))
        for at in stream(count, self.dtype):
            overlap = 0 if at.live is None else maximum(width - at.live, 0)
            terms = term(self._element(line, first + at.start - overlap, at.width))
            if at.live is not None:
                terms = where(lane_numbers(terms) < overlap, identity, terms)
            while terms.lanes > width:
                half = terms.lanes // 2
                terms = combine(*(shuffle(terms, terms, range(i, i + half)) for i in (0, half)))
            partial.value = combine(partial.value, terms)
        return fold_lanes(combine, partial.value)

    def _map_line(self, line: Any, result: Pointer, term: Term) -> None:
        width = lanes(self.dtype)
        last, last_value = self._element(line, self.length - width, width), Variable(splat(0, self.dtype))
        rest = self.length % width
        with when(rest > 0):
            last_value.value = term(last)  # before the others are written, in case the term reads `result`
        for at in stream(self.length - rest, self.dtype):
            element = self._element(line, at.start, at.width)
            element.store(result, term(element))
        with when(rest > 0):
            last.store(result, last_value.value)

    def _sum_line(self, line: Any, term: Term) -> Any:
        """The last run stands apart, so that a short line needs no more than that, with bounds worked out once."""
        run = RUN * REGISTERS_AT_ONCE * lanes(self.dtype)
        whole = (self.length - 1) // run * run
        result = Variable(self._fold(line, whole, self.length - whole, term, operator.add, 0.0))
        with when(whole > 0):
            total = Variable(convert(result.value, np.float64))
            for first in loop(0, whole, run):
                total.value += self._fold(line, first, run, term, operator.add, 0.0)
            result.value = convert(total.value, self.dtype)
        return result.value

    def map(self, result: Pointer, term: Term) -> None:
        for line in loop(self.count):
            self._map_line(line, result, term)

    def map_with_sum(self, result: Pointer, summand: Term, term: Callable[..., Vector]) -> None:
        """Line by line, so that reading and writing overlap."""
        halves = [lanes(self.dtype) << power for power in range(_HALF_WIDTHS)]
        chosen: Any = 0
        for half in reversed(halves):
            chosen = where(self.length <= 2 * half, half, chosen)
        for half in cases(chosen, [*halves, 0]):
            if half:
                self._map_halves(half, result, summand, term)
                continue
            for is_long in either(self.lines.skips_cache | (self._line_bytes >= _STEADY_LINE_BYTES)):
                (self._map_long_lines if is_long else self._map_short_lines)(result, summand, term)

    def _map_halves(self, half: int, result: Pointer, summand: Term, term: Callable[..., Vector]) -> None:
        """Lines that two wide vectors cover stay in registers from their sum to their result."""
        overlap = 2 * half - self.length
        result = result_of(result, self.lines.skips_cache & (overlap == 0))
        for line in loop(self.count):
            first, last = (self._element(line, position, half) for position in (0, self.length - half))
            rest = summand(last)
            total = sum_lanes(summand(first) + where(lane_numbers(rest) < overlap, 0, rest))
            for at, value in [(at, term(at, total)) for at in (first, last)]:
                at.store(result, value)

    def _map_short_lines(self, result: Pointer, summand: Term, term: Callable[..., Vector]) -> None:
        for line in loop(self.count):
            self._map_line(line, result, functools.partial(term, total=self._sum_line(line, summand)))

    def _map_long_lines(self, result: Pointer, summand: Term, term: Callable[..., Vector]) -> None:
        """With prefetches, which short lines need too if they come from memory."""
        from_memory = self.lines.skips_cache
        result = result_of(result, from_memory, in_registers=True)
        ahead = maximum(self.length, where(from_memory, NEAR_BYTES // self.dtype.itemsize, 0))

        def fetching_term(at: Element, total: Any) -> Vector:
            for array in self.inputs:
                fetch(array + (at.place.start + ahead), at.place.width, 1)
            return term(at, total)

        for line in loop(self.count):
            total = self._sum_line(line, summand)
            for fetches in either(self._line_bytes <= L1_LINE_BYTES):
                self._map_line(line, result, functools.partial(fetching_term if fetches else term, total=total))

    def maximum(self, term: Term) -> Pointer:
        result = self.derive(lambda: 0.0)
        for line in loop(self.count):
            result[line] = self._fold(line, 0, self.length, term, maximum, -math.inf)
        return result

    def sum(self, term: Term, slow: bool = False) -> Pointer:
        term = self._prefetching(term, self.lines.ahead) if slow else term
        result = self.derive(lambda: 1.0)
        for line in loop(self.count):
            result[line] = self._sum_line(line, term)
        return result


Kind = TypeVar("Kind", bound=Block)


def task_blocks(block_type: type[Kind], task: Any, lines: Lines, like: Pointer) -> Iterator[Kind]:
    first = task * lines.blocks_per_task
    for number in loop(first, minimum(first + lines.blocks_per_task, lines.blocks)):
        yield block_type(number, lines, like)
