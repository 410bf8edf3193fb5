"""Layer norm and RMS norm of lines, and their gradients. `moments` tells the two apart."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, Generic, NamedTuple

from ..._core.tensors import Array
from ..._primitives.lines.blocks import Block, Element, Lines, Term, task_blocks
from ..._primitives.lines.row import Row
from ..._runtime.jit import In, Out, Written, kernel
from ..._simd import Pointer, Vector, convert, fma, lanes, spans, store, traced
from .moments import Moments

FindMoments = Callable[[Block, Term, Any], Moments]


class Parameter(NamedTuple, Generic[Array]):
    """A scale or a bias. One that was left out has a step of 0."""

    numbers: Array
    step: int


class Norm(NamedTuple, Generic[Array]):
    moments: FindMoments
    eps: Any
    scale: Parameter[Array]
    bias: Parameter[Array] | None


def _normalise(block: Block, addends: list[Pointer], total: Pointer | None, y: Pointer, norm: Norm[Pointer]) -> None:
    def x(at: Element) -> Vector:
        return sum((at.load(addend) for addend in addends[1:]), at.load(addends[0]))

    moments = norm.moments(block, x, norm.eps)

    def result(at: Element) -> Vector:
        value = x(at)
        standard, scale = moments.standardised(at, value), block.along(at, *norm.scale)
        if total is not None:
            at.store(total, value)
        return standard * scale if norm.bias is None else fma(standard, scale, block.along(at, *norm.bias))

    block.map(y, result)


@traced
def _normalise_blocks(
    task: int, block_type: type[Block], lines: Lines, inputs: Any, total: Pointer | None, y: Pointer, norm: Any
) -> None:
    for block in task_blocks(block_type, task, lines, y):
        with block.writing(y) as result, nullcontext() if total is None else block.writing(total) as kept:
            _normalise(block, [block.reading(x) for x in inputs if x is not None], kept, result, norm)


@kernel
def normalise_lines(
    task: int, block_type: Any, lines: Lines, x: In, addend: In | None, total: Written[Any], y: Out, norm: Any
) -> None:
    """y is the norm of x + addend. That sum goes to `total`, if there is one."""
    _normalise_blocks(task, block_type, lines, (x, addend), total, y, norm)


def _row_gradient(row: Row, x: Pointer, dy: Pointer, dx: Pointer, sums: list[Pointer], norm: Norm[Pointer]) -> None:
    """With z the standardised row and g = dy·scale, dx = gain·(g - mean(g) - z·mean(g·z)). RMS norm has no mean(g)."""
    moments, count = norm.moments(row, lambda at: at.load(x), norm.eps), convert(row.length, row.dtype)

    def z(at: Element) -> Vector:
        return moments.standardised(at, at.load(x))

    def g(at: Element) -> Vector:
        return at.load(dy) * row.along(at, *norm.scale)

    slope, *offsets = (total / count for total in row.sums(*[lambda at: g(at) * z(at), g][: len(sums)]))
    for at in row.elements(0, row.length):
        standard, upstream, in_line = z(at), at.load(dy), at.place._replace(start=at.position)
        at.store(dx, fma(standard, -slope, g(at) - offsets[0] if offsets else g(at)) * moments.gain)
        for total, term in zip(sums, (upstream * standard, upstream)):
            in_line.store(total, in_line.load(total) + term)


@traced
def _differentiate(task: int, lines: Lines, x: Pointer, dy: Pointer, dx: Pointer, partial: Any, norm: Any) -> None:
    sums = [each + task * lines.length for each in partial]
    for total in sums:
        for i, live in spans(lines.length, lanes(total)):
            store(total + i, 0, live)
    for row in task_blocks(Row, task, lines, dx):
        with row.writing(dx) as result:
            _row_gradient(row, row.reading(x), row.reading(dy), result, sums, norm)


@kernel
def differentiate_rows(task: int, lines: Lines, x: In, dy: In, dx: Out, partial: Written[Any], norm: Any) -> None:
    """Each task leaves its share of dscale, and of dbias if there is one, in its row of the `partial` sums."""
    _differentiate(task, lines, x, dy, dx, partial, norm)
