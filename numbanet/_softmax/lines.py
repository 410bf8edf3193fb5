"""Passes over the lines of an array along one axis, so that each formula is written once for rows and for columns.

A task takes a block of lines. A pass either visits every element, or reduces each line to one number, a *statistic*.
The lines of a block do not wait for each other, which hides the latency of short ones.
"""

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .._core.tensors import Tensor
from .._core.windows import ceil_div, round_up
from .._simd import (
    TARGET,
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
    shuffle,
    splat,
    where,
)
from .._simd.streams import REGISTERS_AT_ONCE, Place, stream

MOST_LINES = 512  # in a block; its statistics live on the stack
_ROW_BLOCK_BYTES = 8192  # a block's input and result stay in L1 from pass to pass
_RUN = 64  # terms that one float32 accumulator takes before it is added to a float64 total


class Lines(NamedTuple):
    """An array seen as (outer, length, inner). Its outer·inner lines run along the middle axis."""

    outer: int
    length: int
    inner: int
    per_task: int = 1


class Element(NamedTuple):
    """A vector of a block's elements. Indexing it with a statistic gives the value for their lines."""

    place: Place
    read: Callable[[Pointer], Any]

    def load(self, array: Pointer) -> Vector:
        return self.place.load(array)

    def store(self, array: Pointer, value: Vector) -> Vector:
        self.place.store(array, value)
        return value

    def __getitem__(self, statistic: Any) -> Any:
        return self.read(statistic)


Term = Callable[[Element], Vector]


class Block:
    first_line: Any  # its number in the whole array
    count: Any  # of lines
    start: Any  # of the first line
    line_stride: Any
    element_stride: Any

    def __init__(self, lines: Lines, like: Pointer) -> None:
        self.length, self.dtype = lines.length, like.dtype

    def elements(self) -> Iterator[Element]:
        raise NotImplementedError

    def maximum(self, term: Term) -> Pointer:
        """The largest term of each line. NaN may be passed over."""
        raise NotImplementedError

    def sum(self, term: Term) -> Pointer:
        raise NotImplementedError

    def index(self, line: Any, position: Any) -> Any:
        return self.start + line * self.line_stride + position * self.element_stride

    def statistic(self, dtype: Any = None) -> Pointer:
        return local_array(dtype or self.dtype, MOST_LINES)

    def statistic_places(self) -> Iterator[Place]:
        """Cover the statistics with whole vectors. Lanes beyond the last line hold leftovers."""
        for start in loop(0, self.count, lanes(self.dtype)):
            yield Place(start, lanes(self.dtype))

    def derive(self, function: Callable[..., Any], *statistics: Pointer, dtype: Any = None) -> Pointer:
        """A statistic that is a function of others."""
        result = self.statistic(dtype)
        for at in self.statistic_places():
            at.store(result, function(*map(at.load, statistics)))
        return result


class Rows(Block):
    """Lines along the last axis: a vector holds neighbours in one line."""

    def __init__(self, task: Any, lines: Lines, like: Pointer) -> None:
        super().__init__(lines, like)
        self.first_line = task * lines.per_task
        self.count = minimum(lines.outer - self.first_line, lines.per_task)
        self.start, self.line_stride, self.element_stride = self.first_line * lines.length, lines.length, 1

    def _along(self, line: Any, first: Any, count: Any) -> Iterator[Element]:
        start = self.index(line, first)
        for at in stream(count, self.dtype):
            yield Element(at._replace(start=start + at.start), lambda statistic: statistic[line])

    def _fold(self, line: Any, first: Any, count: Any, term: Term, combine: Any, identity: float) -> Any:
        width = lanes(self.dtype)
        partial = Variable(splat(identity, self.dtype))
        for at in self._along(line, first, count):
            terms = where(at.place.mask, term(at), identity)
            while terms.lanes > width:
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
            result[line] = self._fold(line, 0, self.length, term, maximum, -math.inf)
        return result

    def sum(self, term: Term) -> Pointer:
        result, run = self.derive(lambda: 1.0), _RUN * REGISTERS_AT_ONCE * lanes(self.dtype)
        for line in loop(self.count):
            total = Variable(0.0)
            for first in loop(0, self.length, run):
                total.value += self._fold(line, first, minimum(self.length - first, run), term, operator.add, 0.0)
            result[line] = total.value
        return result


class Columns(Block):
    """Lines along an inner axis: a vector holds one element each of neighbouring lines."""

    def __init__(self, task: Any, lines: Lines, like: Pointer) -> None:
        super().__init__(lines, like)
        strips = (lines.inner + lines.per_task - 1) // lines.per_task
        outer, column = task // strips, task % strips * lines.per_task
        self.first_line, self.count = outer * lines.inner + column, minimum(lines.inner - column, lines.per_task)
        self.start, self.line_stride, self.element_stride = outer * lines.length * lines.inner + column, 1, lines.inner

    def _across(self, first: Any, stop: Any) -> Iterator[tuple[Element, Place]]:
        for position in loop(first, stop):
            start = self.index(0, position)
            for at in stream(self.count, self.dtype):
                lines = at._replace(live=None)
                yield Element(at._replace(start=start + at.start), lines.load), lines

    def _fold(self, first: Any, stop: Any, term: Term, combine: Any, identity: float) -> Pointer:
        result = self.derive(lambda: identity)
        for at, lines in self._across(first, stop):
            lines.store(result, combine(lines.load(result), term(at)))
        return result

    def elements(self) -> Iterator[Element]:
        for at, _ in self._across(0, self.length):
            yield at

    def maximum(self, term: Term) -> Pointer:
        return self._fold(0, self.length, term, maximum, -math.inf)

    def sum(self, term: Term) -> Pointer:
        total = self.derive(lambda: 0.0, dtype=np.float64)
        for first in loop(0, self.length, _RUN):
            run = self._fold(first, minimum(first + _RUN, self.length), term, operator.add, 0.0)
            for at in self.statistic_places():
                at.store(total, at.load(total) + convert(at.load(run), total))
        return self.derive(lambda value: value, total)


def lines_along(shape: tuple[int, ...], first_axis: int, stop_axis: int) -> Lines:
    """The lines that run over these neighbouring axes together."""
    return Lines(math.prod(shape[:first_axis]), math.prod(shape[first_axis:stop_axis]), math.prod(shape[stop_axis:]))


def add_line_step(line_kernel: Any, lines: Lines, x: Tensor, *arguments: Any, vector_cycles: float) -> None:
    """Run `line_kernel(task, block_type, lines, x, *arguments)` on every block of lines."""
    line_bytes, width = max(lines.length, 1) * x.dtype.itemsize, lanes(x.dtype)
    block_type: type[Block]
    if lines.inner == 1:
        per_task = min(ceil_div(_ROW_BLOCK_BYTES, line_bytes), MOST_LINES)
        block_type, tasks = Rows, ceil_div(lines.outer, per_task)
        vectors = lines.outer * (ceil_div(lines.length, width) + 2)
    else:
        per_task = min(round_up(ceil_div(TARGET.cache_bytes // 4, line_bytes), REGISTERS_AT_ONCE * width), MOST_LINES)
        block_type, tasks = Columns, lines.outer * ceil_div(lines.inner, per_task)
        vectors = lines.outer * lines.length * ceil_div(lines.inner, width)
    blocks = lines._replace(per_task=per_task)
    x.program.step(line_kernel, tasks, block_type, blocks, x, *arguments, cycles=vector_cycles * vectors)
