"""GELU, layer norm, RMS norm and softmax, found by their formulas.

Each has one function in it that is not arithmetic. That function's argument tells which value is the formula's input.
The first node after it that equals the whole formula, perhaps with a factor and a summand, is replaced.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from ..._core.arrays import FLOAT32, FLOAT64
from ..._core.graph import Node, Value
from ..._core.sizes import are_equal
from ..._graph.symbols import Symbol
from ..._ops.elementwise.activation import gelu
from ..._ops.normalization import layer_norm, rms_norm
from ..._ops.softmax.functions import softmax
from ..rewriting import Uses, made_by, name_of, number_in, operands
from .log_softmax import below_peak
from .polynomials import FUNCTION, MEAN, MEAN_SQUARE, READABLE, Polynomial, Reader, X, axes_of

_MOST_ANCESTORS, _MOST_STEPS = 12, 6  # before the function, and after it


class _Formula(NamedTuple):
    reader: Reader
    whole: Polynomial
    make: Callable[[], Any]
    takes_gain: bool = True  # otherwise a number that it still lacks is expected in a later node
    steps: int = 0

    def replacing(self, y: Symbol) -> Symbol | None:
        reader = self.reader
        if y.ndim != reader.x.ndim or not (found := reader.factored(reader.read(y), self.whole)):
            return None
        factor, rest = found
        if not (self.takes_gain or factor.has_leaves or reader.is_near(factor.terms[()], 1)):
            return None
        product = reader.times(self.make(), factor)
        return product + reader.times(None, rest) if rest.terms else product


def _ancestors(y: Symbol) -> list[Symbol]:
    """Itself, and what arithmetic in its dtype makes it of, the nearest first."""
    found = [y]
    for x in found:
        if len(found) < _MOST_ANCESTORS and (node := made_by(x, *READABLE)):
            found += [each for each in node.sources if each.dtype == y.dtype and all(each is not x for x in found)]
    return found


def _gelus(inner: Polynomial, is_approximate: bool, y: Symbol, argument: Symbol) -> Iterator[_Formula]:
    for x in _ancestors(argument):
        reader = Reader(x)
        if (rest := reader.rest(reader.read(argument), inner)) and not rest.terms:
            reader.known[y] = FUNCTION
            yield _Formula(reader, 0.5 * X * (1 + FUNCTION), partial(gelu, x, is_approximate), takes_gain=False)


_NORMS = (layer_norm, X - MEAN, MEAN_SQUARE - MEAN**2), (rms_norm, X, MEAN_SQUARE)


def _norms(y: Symbol, argument: Symbol, root: Polynomial = FUNCTION) -> Iterator[_Formula]:
    ancestors = _ancestors(argument)
    if not (reduction := next(filter(None, (made_by(x, "reduce") for x in ancestors)), None)):
        return
    axes = axes_of(reduction)
    readers = [Reader(x, axes) for x in ancestors if axes and are_equal(x.shape, reduction.arguments["x"].shape)]
    for norm, deviation, variance in _NORMS:
        for reader in readers:
            rest = reader.rest(reader.read(argument), variance)
            if rest and not rest.variables and (eps := rest.terms.get((), 0.0)) >= 0 and y.ndim <= reader.x.ndim:
                reader.known[y] = root
                yield _Formula(reader, deviation / FUNCTION, partial(norm, reader.x, axis=axes, eps=eps))


def _softmaxes(y: Symbol, argument: Symbol) -> Iterator[_Formula]:
    """Here the formula's input is y = exp(x - max(x))."""
    if line := below_peak(argument):
        reader = Reader(y, line[1:])
        yield _Formula(reader, X / (reader.count * MEAN), partial(softmax, *line))


_Finder = Callable[[Symbol, Symbol], Iterator[_Formula]]  # of a function's result and its argument
_BY_FUNCTION: dict[str, _Finder] = {
    "erf": partial(_gelus, X / math.sqrt(2), False),
    "tanh": partial(_gelus, math.sqrt(2 / math.pi) * (X + 0.044715 * X**3), True),
    "sqrt": _norms,
    "exp": _softmaxes,
}
_BY_EXPONENT: dict[float, _Finder] = {0.5: _norms, -0.5: partial(_norms, root=FUNCTION**-1)}


class Formulas:
    """A rule that remembers, for each value, the formulas that have begun before it."""

    def __init__(self) -> None:
        self._begun: dict[Value, list[_Formula]] = defaultdict(list)

    def __call__(self, node: Node, uses: Uses) -> Symbol | None:
        name, y, arrays = name_of(node), node.results[0], operands(node)
        if y.dtype not in (FLOAT32, FLOAT64):
            return None
        find = _BY_EXPONENT.get(number_in(arrays[1]) or 0) if name == "power" else _BY_FUNCTION.get(name)
        if find and arrays[0].dtype == y.dtype and arrays[0].ndim == y.ndim:
            self._begun[y] = list(find(y, arrays[0]))
        elif name in READABLE:
            for formula in {each.reader: each for x in node.sources for each in self._begun[x]}.values():
                if (fused := formula.replacing(y)) is not None:
                    return fused
                if formula.steps < _MOST_STEPS:
                    self._begun[y].append(formula._replace(steps=formula.steps + 1))
        return None
