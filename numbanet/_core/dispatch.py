"""The dispatch table: every kernel that can run, as a candidate for the keys whose work it can do."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from .._runtime.jit import Kernel
from .enums import DataFormat, FilterFormat

Problem = TypeVar("Problem")


class Key(NamedTuple):
    """A part that does not apply is None."""

    operation: str
    mode: Enum | None = None
    data_format: DataFormat | None = None
    filter_format: FilterFormat | None = None


class Recipe(NamedTuple):
    """One way in which a candidate does a problem: its estimated cycles, and a function that adds its steps."""

    cycles: float
    emit: Callable[[], Any]  # returns what `perform` does
    workspace_bytes: int = 0  # where that grows with the problem


class Estimate(NamedTuple):
    """Stands for recipes that take time to work out, which is spent only if their least cycles could win."""

    cycles: float
    recipes: Callable[[], Iterable["Recipe | Estimate"]]
    workspace_bytes: int = 0


Recipes = Callable[[Problem, Kernel], Iterable[Recipe | Estimate]]


def _accepts(problem: object) -> None:
    return None


@dataclass(frozen=True)
class Candidate(Generic[Problem]):
    """A kernel that does the main step of a key, the recipes that use it, and why it cannot do a problem."""

    kernel: Kernel
    recipes: Recipes[Problem]
    refusal: Callable[[Problem], str | None] = _accepts


def unrivalled(steps: Callable[[Problem, Kernel], object]) -> Recipes[Problem]:
    """For a kernel that needs no estimate: it wins what it accepts from the candidates offered after it."""
    return lambda problem, kernel: [Recipe(0, partial(steps, problem, kernel))]


_table: dict[Key, list[Candidate[Any]]] = {}
_kernels: set[Kernel] = set()


def offer(
    operation: str,
    *candidates: Candidate[Any],
    modes: Iterable[Enum | None] = (None,),
    data_formats: Iterable[DataFormat | None] = (None,),
    filter_formats: Iterable[FilterFormat | None] = (None,),
) -> None:
    """Enter candidates under an operation's name, for every combination of the modes and formats."""
    for parts in itertools.product(modes, data_formats, filter_formats):
        _table.setdefault(Key(operation, *parts), []).extend(candidates)
    _kernels.update(candidate.kernel for candidate in candidates)


def offer_helpers(operation: str, *kernels: Kernel) -> None:
    """Enter kernels that are never chosen, since a recipe runs them around its main step: packing, checks and so on."""
    offer(operation, *[Candidate(kernel, lambda problem, kernel: ()) for kernel in kernels])


def is_offered(kernel: Kernel) -> bool:
    return kernel in _kernels


def kernels_of(key: Key) -> tuple[Kernel, ...]:
    return tuple(dict.fromkeys(candidate.kernel for candidate in _table.get(key, ())))


def refusal(key: Key, problem: object) -> str | None:
    """Why no candidate of a key can do a problem; None if one can."""
    reasons = [candidate.refusal(problem) for candidate in _table[key]]
    return None if None in reasons else reasons[-1]


def _offers(problems: Mapping[Key, object]) -> Iterator[tuple[Key, Recipe | Estimate]]:
    for key, problem in problems.items():
        for candidate in _table[key]:
            if candidate.refusal(problem) is None:
                for recipe in candidate.recipes(problem, candidate.kernel):
                    yield key, recipe
                    if recipe.cycles == 0 and isinstance(recipe, Recipe):
                        return


def choose(problems: Mapping[Key, object], most_bytes: float = math.inf) -> tuple[Key, Recipe] | None:
    """The cheapest recipe of any candidate that accepts its key's problem; the first, among equals."""
    offers = [offer for offer in _offers(problems) if offer[1].workspace_bytes <= most_bytes]
    while offers:
        key, recipe = offer = _cheapest(offers)
        if isinstance(recipe, Recipe):
            return key, recipe
        index = offers.index(offer)
        offers[index : index + 1] = [(key, each) for each in recipe.recipes() if each.workspace_bytes <= most_bytes]
    return None


def _cheapest(offers: Sequence[tuple[Key, Recipe | Estimate]]) -> tuple[Key, Recipe | Estimate]:
    return min(offers, key=lambda offer: offer[1].cycles)


def recipe_for(key: Key, problem: object) -> Recipe:
    """`choose`, for a key with a candidate that is known to accept the problem."""
    chosen = choose({key: problem})
    assert chosen, (key, refusal(key, problem))
    return chosen[1]


def perform(key: Key, problem: object) -> Any:
    """Add the steps of a key's best candidate, and return what its recipe does."""
    return recipe_for(key, problem).emit()


class KernelRecord(NamedTuple):
    """One key of the dispatch table. A part of the key that does not apply is None."""

    operation: str
    mode: Enum | None
    data_format: DataFormat | None
    filter_format: FilterFormat | None
    kernel: Kernel  # the most general of the candidates
    candidates: tuple[Kernel, ...]


def kernels() -> list[KernelRecord]:
    """List the dispatch table, one record per key, with every njit kernel that may do that key's main step."""

    def most_general(candidates: list[Candidate[Any]]) -> Kernel:
        return min(candidates, key=lambda candidate: candidate.refusal is not _accepts).kernel

    return [KernelRecord(*key, most_general(candidates), kernels_of(key)) for key, candidates in _table.items()]
