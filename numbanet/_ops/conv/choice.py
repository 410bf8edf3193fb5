"""From the `algorithm` argument to the keys of the dispatch table among which a call chooses."""

import functools
import math
from collections.abc import Iterable
from enum import Enum
from typing import Any, NamedTuple

from ..._core.dispatch import Candidate, Key, Recipe, choose, offer, recipe_for, refusal
from ..._core.enums import BwdDataConvAlg, BwdFilterConvAlg, DataFormat, FilterFormat, FwdConvAlg
from ..._core.errors import UnsupportedError
from ..._core.options import read_enum
from ..._runtime.memory import memory_limit
from .problems import ConvertingRecipe, Problem

_OPERATIONS: dict[type[Enum], tuple[str, ...]] = {
    FwdConvAlg: ("conv",),
    BwdDataConvAlg: ("conv_backward_data", "conv_transpose"),
    BwdFilterConvAlg: ("conv_backward_filter",),
}
_WINOGRAD = frozenset({"WINOGRAD", "WINOGRAD_NONFUSED"})
_TRANSFORMING = _WINOGRAD | {"FFT", "FFT_TILING"}
_WORTH_TRANSFORMING = 200_000  # flops; the guard's steps alone take as long
_FEW_TERMS = 49  # summing so many takes less than the transforms' passes over a pixel

# `auto` passes over a recipe whose workspace grows with the problem once it would take more than this.
_AUTO_WORKSPACE_BYTES = 64 << 20
_TAP_BYTES = 512  # more for each tap, since no tile is smaller than the kernel, and a direct sum is then no way out


def offer_algorithm(
    algorithm: Enum, *candidates: Candidate[Any], data_formats: Iterable[DataFormat] = DataFormat
) -> None:
    for operation in _OPERATIONS[type(algorithm)]:
        offer(operation, *candidates, modes=[algorithm], data_formats=data_formats, filter_formats=FilterFormat)


class Wanted(NamedTuple):
    family: type[Enum]
    member: Enum | None  # None leaves the choice to the costs
    may_transform: bool


def read_algorithm(algorithm: Any, family: type[Enum]) -> Wanted:
    """A member, "auto" or "accurate"."""
    found = read_enum("algorithm", algorithm, family, also={"auto": "auto", "accurate": "accurate"})
    if isinstance(found, Enum):
        return Wanted(family, found, found.name in _TRANSFORMING)
    return Wanted(family, None, found == "auto")


def _require_able(key: Key, family: type[Enum], problem: Problem) -> None:
    if key.mode and (reason := refusal(key, problem)):
        able = [member.name for member in family if not refusal(key._replace(mode=member), problem)]
        raise UnsupportedError(f"{key.mode.name} cannot do this convolution: {reason}. These can: {', '.join(able)}")


def reason_of(error: UnsupportedError) -> str:
    """The refusal in the message above."""
    return str(error).partition(": ")[2].partition(". These can")[0]


@functools.cache
def _keys(key: Key, family: type[Enum], names: frozenset[str] | None = None) -> tuple[Key, ...]:
    """Those of the algorithms with these names, or else of the ones that sum directly."""
    members = (m for m in family if (m.name in names if names else m.name not in _TRANSFORMING))
    return tuple(key._replace(mode=member) for member in members)


def _transforms_worth_weighing(key: Key, family: type[Enum], problem: Problem) -> tuple[Key, ...]:
    """Weighing them takes longer than many a convolution, so a formula rules out those that cannot pay."""
    terms = problem.channels * problem.filters * problem.w.taps  # of a pixel in a group
    if problem.w.taps == 1 or terms <= _FEW_TERMS or problem.geometry.flops < _WORTH_TRANSFORMING:
        return ()
    return _keys(key, family, _TRANSFORMING if max(problem.kernel) > 3 else _WINOGRAD)


def _emit(recipe: Recipe, problem: Problem) -> None:
    if not isinstance(recipe, ConvertingRecipe):
        problem.convert()
    recipe.emit()


def solve(key: Key, wanted: Wanted, problem: Problem) -> None:
    """Add the steps of the wanted algorithm, or of the cheapest, and label them with it. An empty problem has none."""
    if wanted.member is not None:
        _require_able(key, wanted.family, problem)
        if not problem.is_empty:
            _emit(recipe_for(key, problem), problem)
        return
    direct = _keys(key, wanted.family)
    if problem.is_empty:
        problem.program.label.key = direct[0]
        return
    problems, most_bytes = dict.fromkeys(direct, problem), math.inf
    if wanted.may_transform and (transforms := _transforms_worth_weighing(key, wanted.family, problem)):
        problems |= dict.fromkeys(transforms, problem.guarded())
        most_bytes = min(_AUTO_WORKSPACE_BYTES + _TAP_BYTES * problem.taps, memory_limit() // 4)
    best = choose(problems, most_bytes)
    assert best
    problem.program.label.key, recipe = best
    _emit(recipe, problem)
