"""Open sizes in a translation. It may branch on them, by the sizes of the call at hand, and each branch is noted.

The graph that results serves every later call whose sizes would take the same branches.
"""

import math
from contextvars import ContextVar
from typing import Any, cast

from .._core.sizes import Shape, Size, Terms, are_equal, is_open, value_of
from .._graph.symbols import Symbol

Numbers = tuple[int, ...]  # what a call has told so far: the sizes of its arrays, and integers that decide shapes


def evaluated(size: int, known: Numbers) -> int:
    return value_of(size, [known]) if isinstance(size, Size) else size


class Assumptions:
    """The least and the greatest value that each of some open sizes may have."""

    def __init__(self, example: Numbers) -> None:
        self.example = example
        self.anchor: Symbol | None = None  # any input of the graph, which tells an operation where to record itself
        self._bounds: dict[Terms, list[float]] = {}

    def is_positive_or_zero(self, size: Size) -> bool:
        constant, terms = sum(n for atoms, n in size.terms if not atoms), [term for term in size.terms if term[0]]
        sign = 1 if terms[0][1] > 0 else -1
        rest = tuple((atoms, sign * n) for atoms, n in terms)
        bounds, holds = self._bounds.setdefault(rest, [-math.inf, math.inf]), value_of(size, [self.example]) >= 0
        limit = sign * (-constant if holds else -constant - 1)
        if holds == (sign > 0):
            bounds[0] = max(bounds[0], limit)
        else:
            bounds[1] = min(bounds[1], limit)
        return holds

    def hold_for(self, known: Numbers) -> bool:
        """In the order in which they were made, so that a size is known not to be 0 before it divides another."""
        try:
            return all(low <= value_of(Size(terms), [known]) <= high for terms, (low, high) in self._bounds.items())
        except ValueError:
            return False


ASSUMED: ContextVar[Assumptions] = ContextVar("assumed")


def is_at_least(a: int, b: int) -> bool:
    gap = a - b
    return ASSUMED.get().is_positive_or_zero(gap) if isinstance(gap, Size) else gap >= 0


def are_same(a: int, b: int) -> bool:
    return is_at_least(a, b) and is_at_least(b, a)


def have_same_shape(a: Shape, b: Shape) -> bool:
    return len(a) == len(b) and all(map(are_same, a, b))


def fixed(size: int) -> int:
    """A size as a number. The graph then serves no other."""
    number = evaluated(size, ASSUMED.get().example)
    are_same(size, number)
    return number


def fixed_shape(x: Any) -> Shape:
    if is_open(*x.shape):
        x.shape = tuple(map(fixed, x.shape))
    return x.shape


def align(*arrays: Any, skipped: int = 0) -> None:
    """Decide which open sizes broadcast, and spell those alike that are equal: the passes fuse only what looks alike.

    The last `skipped` axes take no part.
    """
    symbols = [x for x in arrays if isinstance(x, Symbol)]
    for axis in range(-max((x.ndim for x in symbols), default=0), -skipped):
        having = [x for x in symbols if x.ndim >= -axis and is_open(x.shape[axis])]
        if all(are_equal(x.shape[axis], having[0].shape[axis]) for x in having[1:]):
            continue
        example = ASSUMED.get().example
        sizes = [x.shape[axis] for x in having]
        longer = [size for size in sizes if evaluated(size, example) != 1] or sizes
        common = min(longer, key=lambda size: len(str(cast(Size, size).terms)))
        for x, size in zip(having, sizes):
            size = common if are_same(size, common) else 1 if are_same(size, 1) else size
            x.shape = (*x.shape[:axis], size, *x.shape[axis:][1:])
