"""Reads a piece of a graph as a sum of products. In that normal form, the order and grouping of factors are gone."""

from __future__ import annotations

import functools
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..._core.enums import ReduceMode
from ..._core.graph import Node, Value
from ..._core.options import read_enum
from ..._core.sizes import are_equal, is_open, larger_size
from ..._graph.symbols import Symbol
from ..._primitives.folds.passes import kept_shape
from ..rewriting import Array, name_of, number_in, operands

Monomial = tuple[tuple[int, int], ...]  # the number and the power of each of its variables, in order

# A formula has these variables: its input x, the one function in it that is not arithmetic, and over its axes the
# means of x and x², and an open count of elements. Any other array that it meets is a further one, a *leaf*.
_X, _FUNCTION, _MEAN, _MEAN_SQUARE, _COUNT, _FIRST_LEAF = range(6)
_MOST_DEPTH, _MOST_TERMS = 16, 24


def _monomial(factors: Iterable[tuple[int, int]]) -> Monomial:
    powers: Counter[int] = Counter()
    for variable, power in factors:
        powers[variable] += power
    return tuple(sorted(factor for factor in powers.items() if factor[1]))


def _without_leaves(monomial: Monomial) -> Monomial:
    return tuple(factor for factor in monomial if factor[0] < _FIRST_LEAF)


class Polynomial:
    """Powers may be negative. A term that cancels stays, with a coefficient of 0, since it may carry a NaN."""

    def __init__(self, terms: Iterable[tuple[Monomial, float]]) -> None:
        self.terms: dict[Monomial, float] = {}
        for monomial, coefficient in terms:
            self.terms[monomial] = self.terms.get(monomial, 0) + coefficient

    @staticmethod
    def of(x: Polynomial | float) -> Polynomial:
        return x if isinstance(x, Polynomial) else Polynomial([((), x)])

    def __add__(self, other: Polynomial | float) -> Polynomial:
        return Polynomial([*self.terms.items(), *self.of(other).terms.items()])

    def __mul__(self, other: Polynomial | float) -> Polynomial:
        others = self.of(other).terms.items()
        return Polynomial((_monomial(a + b), m * n) for a, m in self.terms.items() for b, n in others)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Polynomial | float) -> Polynomial:
        return self + -1 * other

    def __truediv__(self, other: Polynomial | float) -> Polynomial:
        return self * self.of(other) ** -1

    def __pow__(self, exponent: int) -> Polynomial:
        if exponent > 0:
            return functools.reduce(operator.mul, [self] * exponent)
        if len(self.terms) != 1:
            raise ArithmeticError("the reciprocal of a sum is no polynomial")
        return Polynomial((tuple((v, -power) for v, power in m), 1 / n) for m, n in self.terms.items()) ** -exponent

    @property
    def variables(self) -> set[int]:
        return {variable for monomial in self.terms for variable, _ in monomial}

    @property
    def is_leaves(self) -> bool:
        return min(self.variables, default=_FIRST_LEAF) >= _FIRST_LEAF

    @property
    def has_leaves(self) -> bool:
        return max(self.variables, default=0) >= _FIRST_LEAF


def _variable(number: int) -> Polynomial:
    return Polynomial([(((number, 1),), 1.0)])


X, FUNCTION, MEAN, MEAN_SQUARE = map(_variable, (_X, _FUNCTION, _MEAN, _MEAN_SQUARE))


def _product(a: Polynomial, b: Polynomial) -> Polynomial:
    """An array that cancels would take its NaNs, and perhaps its shape, with it."""
    left, right = ({(v, power > 0) for m in x.terms for v, power in m if v != _COUNT} for x in (a, b))
    if any((variable, not is_positive) in right for variable, is_positive in left):
        raise ArithmeticError("a factor meets its reciprocal")
    return a * b


_ARITHMETIC: dict[str, Callable[..., Polynomial]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": _product,
    "divide": lambda a, b: _product(a, b**-1),
    "negative": lambda x: -1 * x,
    "positive": lambda x: x,
    "square": lambda x: x**2,
    "reciprocal": lambda x: x**-1,
}
READABLE = *_ARITHMETIC, "power", "reduce", "reshape"


def axes_of(node: Node) -> tuple[int, ...]:
    axis, ndim = node.arguments["axis"], node.arguments["x"].ndim
    return tuple(range(ndim)) if axis is None else tuple(sorted(int(each) % ndim for each in np.ravel(axis)))


class Reader:
    """Reads values in terms of x. One that is not arithmetic of x, or not in x's dtype, is a leaf."""

    def __init__(self, x: Symbol, axes: tuple[int, ...] = ()) -> None:
        self.x, self.axes, self.known = x, axes, dict[Value, Polynomial]({x: X})
        self._size, self._leaves = math.prod(x.shape[axis] for axis in axes), list[Array]()
        self.count = _variable(_COUNT) if is_open(self._size) else Polynomial.of(self._size)

    def read(self, y: Array, depth: int = _MOST_DEPTH) -> Polynomial:
        if not isinstance(y, Value):
            number = number_in(y)
            return Polynomial.of(number) if number is not None and math.isfinite(number) else self._leaf(y)
        if y not in self.known:
            try:
                found = self._expanded(y.node, depth - 1) if y.node and depth and y.dtype == self.x.dtype else None
            except ArithmeticError:
                found = None
            self.known[y] = (
                found if found and not found.is_leaves and len(found.terms) <= _MOST_TERMS else self._leaf(y)
            )
        return self.known[y]

    def _leaf(self, y: Array) -> Polynomial:
        self._leaves.append(y)
        return _variable(_FIRST_LEAF + len(self._leaves) - 1)

    def _expanded(self, node: Node, depth: int) -> Polynomial | None:
        name, arrays, y = name_of(node), operands(node), node.results[0]
        if name == "sequence":
            sizes = self._size, larger_size(self._size, 0)  # np.var divides by the latter
            return self.count if not y.ndim and any(are_equal(node.arguments["first"], n) for n in sizes) else None
        if name not in READABLE:
            return None
        parts, kept = [self.read(x, depth) for x in arrays], kept_shape(self.x.shape, self.axes)
        if name == "reduce":
            fits = axes_of(node) == self.axes and are_equal(arrays[0].shape, self.x.shape)
            return self._reduced(parts[0], node) if fits else None
        if name == "reshape":  # it gives a statistic the axes back that its reduction dropped
            dropped = tuple(size for axis, size in enumerate(kept) if axis not in self.axes)
            fits = are_equal(arrays[0].shape, dropped) and are_equal(y.shape, kept)
            return parts[0] if fits and not parts[0].has_leaves else None
        if any(
            x.ndim != y.ndim and part.variables & {_X, _FUNCTION, _MEAN, _MEAN_SQUARE} for x, part in zip(arrays, parts)
        ):
            return None
        if name == "power":
            return parts[0] ** int(exponent) if (exponent := number_in(arrays[1])) in (-1, 1, 2, 3) else None
        return _ARITHMETIC[name](*parts)

    def _reduced(self, terms: Polynomial, node: Node) -> Polynomial | None:
        mode = read_enum("mode", node.arguments["mode"], ReduceMode)
        if mode not in (ReduceMode.MEAN, ReduceMode.SUM, ReduceMode.SUM_SQUARE):
            return None
        if terms.has_leaves or _FUNCTION in terms.variables:
            return None
        mean, moments = Polynomial([]), {0: Polynomial.of(1), 1: MEAN, 2: MEAN_SQUARE}
        for monomial, coefficient in (terms**2 if mode is ReduceMode.SUM_SQUARE else terms).terms.items():
            if (power := dict(monomial).get(_X, 0)) not in moments:
                return None
            mean += Polynomial([(monomial[bool(power) :], coefficient)]) * moments[power]
        return mean * float(node.arguments["coeff"]) * (1 if mode is ReduceMode.MEAN else self.count)

    def is_near(self, a: float, b: float) -> bool:
        """Up to the rounding of a few constants."""
        return math.isclose(a, b, rel_tol=8 * float(np.finfo(self.x.dtype).eps))

    def rest(self, whole: Polynomial, part: Polynomial) -> Polynomial | None:
        """The other terms, if `whole` has all those of `part`."""
        if not all(self.is_near(whole.terms.get(m, math.nan), n) for m, n in part.terms.items()):
            return None
        return Polynomial(term for term in whole.terms.items() if term[0] not in part.terms)

    def factored(self, whole: Polynomial, formula: Polynomial) -> tuple[Polynomial, Polynomial] | None:
        """(a, b) where whole = a·formula + b. Both are products of leaves, and b may have no term."""
        first = next(iter(formula.terms.items()))
        alike = [term for term in whole.terms.items() if _without_leaves(term[0]) == first[0]]
        if len(alike) != 1:
            return None
        factor = Polynomial(alike) / Polynomial([first])
        rest = self.rest(whole, factor * formula)
        return (factor, rest) if rest and rest.is_leaves and len(rest.terms) <= 1 else None

    def times(self, y: Any, product: Polynomial) -> Any:
        """y times a product of leaves, as calls. A y of None stands for 1."""
        ((monomial, coefficient),) = product.terms.items()
        dtype = self.x.dtype
        with np.errstate(all="ignore"):
            for variable, power in monomial:
                leaf = self._leaves[variable - _FIRST_LEAF].astype(dtype)
                for _ in range(abs(power)):
                    y = (1 if y is None else y) / leaf if power < 0 else leaf if y is None else y * leaf
            if y is None:
                return dtype.type(coefficient)
            return y if self.is_near(coefficient, 1) else y * dtype.type(coefficient)
