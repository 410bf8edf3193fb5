"""How the cells of a window become one value: by their sum, or by their maximum and its position."""

from collections.abc import Iterator
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from ..._simd import Pointer, Variable, Vector, convert, isnan, maximum, reinterpret, splat, store, where


class Fold(Enum):
    SUM = auto()
    MAX = auto()  # NaN beats every number
    MAX_OF_NUMBERS = auto()  # every number beats NaN

    def identity(self, dtype: np.dtype) -> Any:
        """The value that changes no result, and so can stand for padding."""
        if self is Fold.SUM:
            return 0
        if dtype.kind != "f":
            return np.iinfo(dtype).min
        return -np.inf if self is Fold.MAX else np.nan

    def combine(self, total: Vector, value: Vector) -> Vector:
        if self is Fold.SUM:
            return total + value
        larger = maximum(total, value)
        if value.dtype.kind != "f":
            return larger
        if self is Fold.MAX_OF_NUMBERS:
            return where(isnan(total), value, larger)
        bits = reinterpret(larger, f"i{value.dtype.itemsize}")
        return reinterpret(bits | -convert(isnan(value), bits), value)  # all bits set is a NaN; cheaper than a blend

    def beats(self, value: Vector, best: Vector) -> Vector:
        if value.dtype.kind != "f":
            return value > best
        return ~(value <= best) & ~isnan(best if self is Fold.MAX else value)


class Cells(NamedTuple):
    """Values and the positions that they came from, side by side. Whichever is not wanted is None."""

    values: Any
    indices: Any

    def at(self, offset: Any) -> "Cells":
        return Cells(*[None if pointer is None else pointer + offset for pointer in self])

    def write(self, offset: Any, values: Vector, indices: Vector | None, live: Any = None) -> None:
        pointer: Pointer | None
        for pointer, vector in zip(self, (values, indices)):
            if pointer is not None:
                store(pointer + offset, vector, live)


class Running:
    """A vector of windows as their cells go by. Given `indices`, it tracks where each maximum is."""

    def __init__(self, fold: Fold, values: Vector, indices: Vector | None) -> None:
        self._fold, self._values = fold, Variable(values)
        self._indices = None if indices is None else Variable(indices)

    def add(self, values: Vector, indices: Any, in_order: bool = True) -> None:
        """Unless cells come in row-major order, their indices have to settle ties."""
        fold, best = self._fold, self._values.value
        if self._indices is None:
            self._values.value = fold.combine(best, values)
            return
        leader = self._indices.value
        indices, wins = splat(indices, leader), fold.beats(values, best)
        if not in_order:
            wins |= (indices < leader) & ~fold.beats(best, values)
        self._values.value, self._indices.value = where(wins, values, best), where(wins, indices, leader)

    @property
    def values(self) -> Vector:
        return self._values.value

    @property
    def indices(self) -> Any:
        return None if self._indices is None else self._indices.value


def fold_cells(fold: Fold, cells: Iterator[tuple[Vector, Any]], corner: Any, start: Vector | None) -> Running:
    """Fold cells that come in row-major order, from `corner` on. A run-time loop needs a `start`: the identity."""
    window = Running(fold, next(cells)[0] if start is None else start, corner)
    for values, indices in cells:
        window.add(values, indices)
    return window
