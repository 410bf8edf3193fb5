"""Elementwise formulas as values: they compose, they hash, and each distinct one compiles a variant of a kernel."""

from collections.abc import Callable
from dataclasses import dataclass

from .._simd import Vector

# Of traced vectors with equal numbers of lanes. It is a module-level function or a frozen dataclass, so that it has a
# stable name. Booleans are masks to it, and half-precision numbers are float32.
Formula = Callable[..., Vector]


@dataclass(frozen=True)
class Term:
    formula: Formula
    operands: tuple[int, ...]


@dataclass(frozen=True)
class Expression:
    """A formula made of others. Its inputs are numbered first, then the results of its terms; the last is its own."""

    terms: tuple[Term, ...]

    def __call__(self, *inputs: Vector) -> Vector:
        values = list(inputs)
        for term in self.terms:
            values.append(term.formula(*[values[number] for number in term.operands]))
        return values[-1]
