"""Open sizes: what a plan knows of an axis whose length comes only with the call.

An open size is a polynomial in the inputs' sizes, and in quotients and maxima of such polynomials. That normal form
shows when two are equal, as before and after a convolution that keeps its size. Nothing can branch on one, so a rule
asks `differ` and `is_below`, which say no until the sizes are known. Rules run again then.
"""

from __future__ import annotations

import itertools
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NoReturn, cast

import numpy as np

from .errors import untraceable

# Plain tuples, so that they sort, hash and can be stored. An atom is a function's name and its operands.
Atom = tuple[str, tuple["Terms", ...]]
Terms = tuple[tuple[tuple[Atom, ...], int], ...]
Shape = tuple[int, ...]

_FUNCTIONS: dict[str, Callable[..., int]] = {
    "//": operator.floordiv,
    "max": max,
    "min": min,
    "broadcast": lambda a, b: b if a == 1 else a,
    "length": lambda size, start, stop, step: len(range(size)[start:stop:step]),
}


def _terms(size: int | Size) -> Terms:
    return size.terms if isinstance(size, Size) else (((), int(size)),)


def _sum_of(terms: Iterable[tuple[Iterable[Atom], int]]) -> int:
    totals: Counter[tuple[Atom, ...]] = Counter()
    for atoms, factor in terms:
        totals[tuple(sorted(atoms))] += factor
    kept = tuple(sorted(term for term in totals.items() if term[1]))
    # Code that handles shapes sees an open size as an integer, and it does what one can without being known.
    return cast(int, Size(kept)) if any(atoms for atoms, _ in kept) else totals[()]


def _atom(function: str, *operands: int | Size) -> int:
    return _sum_of([([(function, tuple(map(_terms, operands)))], 1)])


def _apply(function: str, *operands: int | Size) -> int:
    return _atom(function, *operands) if is_open(*operands) else _FUNCTIONS[function](*operands)


def _product(a: int | Size, b: int | Size) -> int:
    return _sum_of((left + right, m * n) for left, m in _terms(a) for right, n in _terms(b))


def _quotient(a: int | Size, b: int | Size) -> int:
    if _terms(a) == _terms(b):
        return 1
    (atoms, factor), *others = _terms(b)
    # Beside terms that a number divides, a constant may leave a remainder.
    exact = [term for term in _terms(a) if term[0] or atoms]
    if others or any(n % factor or Counter(atoms) - Counter(own) for own, n in exact):
        return _atom("//", a, b)
    return _sum_of(((Counter(own) - Counter(atoms)).elements(), n // factor) for own, n in _terms(a))


def _operators(function: Callable[..., int]) -> tuple[Callable[[Size, object], int], Callable[[Size, object], int]]:
    def forward(size: Size, other: object, order: int = 1) -> int:
        if isinstance(other, int | np.integer | Size):
            return function(*(size, other)[::order])
        return size.refuse() if isinstance(other, float | np.floating) else NotImplemented

    return forward, lambda size, other: forward(size, other, -1)


class Size:
    """A size that is left open. It can be computed with, and passed to `reshape` or a slice."""

    __array_priority__ = 1  # makes NumPy's integers defer to the reflected operators

    def __init__(self, terms: Terms) -> None:
        self.terms = terms

    __add__, __radd__ = _operators(lambda a, b: _sum_of([*_terms(a), *_terms(b)]))
    __sub__, __rsub__ = _operators(lambda a, b: a + _product(b, -1))
    __mul__, __rmul__ = _operators(_product)
    __floordiv__, __rfloordiv__ = _operators(_quotient)
    __mod__, __rmod__ = _operators(lambda a, b: a - a // b * b)

    __truediv__, __rtruediv__ = _operators(lambda a, b: Size.refuse(a))

    def __neg__(self) -> int:
        return _product(self, -1)

    def refuse(self, *_: object) -> NoReturn:
        raise untraceable(
            "a branch on an open size, or its use as a Python number,",
            "it is known only when the plan is called. Give the size in nn.Input, or keep to + - * // and %",
        )

    __bool__ = __index__ = __int__ = __float__ = __pow__ = __lt__ = __le__ = __gt__ = __ge__ = refuse

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, int | float | np.number | Size):
            return NotImplemented
        return (isinstance(other, Size) and self.terms == other.terms) or self.refuse()

    def __hash__(self) -> int:
        return hash(self.terms)

    def __repr__(self) -> str:
        return "?"


def input_size(number: int, axis: int) -> int:
    return _atom("input", number, axis)


def value_of(size: Size, shapes: Sequence[Shape]) -> int:
    """What an open size is for inputs of these shapes."""

    def evaluated(terms: Terms) -> int:
        total = 0
        for atoms, factor in terms:
            for function, operands in atoms:
                values = list(map(evaluated, operands))
                factor *= shapes[values[0]][values[1]] if function == "input" else _apply(function, *values)
            total += factor
        return total

    try:
        return evaluated(size.terms)
    except ZeroDivisionError:
        raise ValueError(f"for inputs of shapes {list(shapes)}, a size is divided by one that is 0") from None


def is_open(*sizes: object) -> bool:
    return Size in map(type, sizes)


def differ(a: int | Shape, b: int | Shape) -> bool:
    """Whether two sizes, or two shapes, are known to differ."""
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) != len(b) or any(map(differ, a, b))
    return type(a) is not Size and type(b) is not Size and a != b


def are_equal(a: int | Shape, b: int | Shape) -> bool:
    """Whether two sizes, or two shapes, are known to be equal."""
    if type(a) is type(b) is int:
        return a == b
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(are_equal, a, b))
    return isinstance(a, int | np.integer | Size) and isinstance(b, int | np.integer | Size) and _terms(a) == _terms(b)


def is_below(a: int, b: int) -> bool:
    """Whether `a` is known to be less than `b`."""
    return type(a) is not Size and type(b) is not Size and a < b


def is_empty(shape: Shape) -> bool:
    """Whether an array of this shape is known to have no elements."""
    return 0 in [size for size in shape if type(size) is not Size]


def larger_size(a: int, b: int) -> int:
    return _apply("max", a, b)


def smaller_size(a: int, b: int) -> int:
    return _apply("min", a, b)


def sliced_size(size: int, part: slice) -> int:
    step = 1 if part.step is None else part.step
    if part.start is None and part.stop is None and abs(step) == 1:
        return size
    first, beyond = (0, 1 << 62) if step > 0 else (-1, -1 << 62)
    start, stop = first if part.start is None else part.start, beyond if part.stop is None else part.stop
    return _apply("length", size, start, stop, step)


def broadcast_shapes(*shapes: Shape) -> Shape | None:
    """As in NumPy; None if they are known not to fit."""
    if not is_open(*itertools.chain(*shapes)) and len({*shapes, ()}) <= 2:
        return max(shapes, key=len)
    rank, result = max(map(len, shapes)), []
    for sizes in zip(*[(1,) * (rank - len(shape)) + shape for shape in shapes]):
        known = {size for size in sizes if not is_open(size)} - {1}
        if len(known) > 1:
            return None
        size = known.pop() if known else 1
        for other in sizes:
            if is_open(other) and not differ(size, 1) and not are_equal(size, other):
                size = _atom("broadcast", size, other) if is_open(size) else other
        result.append(size)
    return tuple(result)


def may_broadcast_to(shape: Shape, whole: Shape) -> bool:
    """For all that is known of the sizes."""
    both = broadcast_shapes(shape, whole)
    return both is not None and not differ(both, whole)
