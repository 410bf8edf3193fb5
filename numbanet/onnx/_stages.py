"""What a trace leaves for the runs: a stage, and the rest of the graph."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from .._core.sizes import Shape
from .._core.structures import leaves
from .._passes.lowering import Programs
from ._assumptions import Assumptions
from ._network import Call, Declared
from ._operators import Between, Draw
from ._values import MOST_NUMBERS


class Slot(NamedTuple):
    """One of the arrays of a run, by its place in their list."""

    number: int
    shape: Shape
    dtype: np.dtype


class Formulas(NamedTuple):
    """A result of shape arithmetic."""

    cells: np.ndarray
    dtype: np.dtype


class Rest(NamedTuple):
    """What is left of a graph. Its values are constants, slots and formulas, and some more arrive with each run."""

    values: dict[str, Any]
    calls: Sequence[Call]
    outputs: Sequence[str]
    declared: Mapping[str, Declared | None] = {}  # the shapes of those that arrive
    deciding: frozenset[str] = frozenset()  # of those that arrive, the ones whose values decide shapes or options


@dataclass
class Stage:
    """A program, and what comes after it. To the run's arrays it adds its random numbers, and then its results."""

    assumptions: Assumptions
    draws: list[tuple[Call, Draw]] = field(default_factory=list)
    programs: Programs | None = None
    reads: list[int] = field(default_factory=list)
    jobs: list[tuple[Call, Between]] = field(default_factory=list)
    handed_on: dict[str, Any] = field(default_factory=dict)  # the deciding values; from the last stage, the outputs
    kept: list[int] = field(default_factory=list)
    rest: Rest | None = None


def are_numbers(x: np.ndarray) -> bool:
    """Whether the values of a deciding array become open sizes. Other values have a stage each."""
    return x.dtype.kind == "i" and x.itemsize >= 4 and x.size <= MOST_NUMBERS


def told_by(arrivals: Mapping[str, Any], deciding: frozenset[str]) -> list[int]:
    """The numbers that come with some arrays, in the order in which a trace opens sizes for them."""
    told: list[int] = []
    for name, value in arrivals.items():
        for x in leaves(value):
            told += () if x is None else x.shape if name not in deciding else x.ravel().tolist() * are_numbers(x)
    return told
