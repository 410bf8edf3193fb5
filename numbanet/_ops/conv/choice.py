"""From the `algorithm` argument to the keys of the dispatch table among which a call chooses."""

from collections.abc import Iterable
from enum import Enum
from typing import Any, NamedTuple

from ..._core.dispatch import Candidate, Key, choose, offer, perform, refusal
from ..._core.enums import BwdDataConvAlg, BwdFilterConvAlg, DataFormat, FilterFormat, FwdConvAlg
from ..._core.errors import UnsupportedError
from ..._core.options import read_enum
from ..._runtime.memory import memory_limit
from .problems import Problem

_OPERATIONS: dict[type[Enum], tuple[str, ...]] = {
    FwdConvAlg: ("conv",),
    BwdDataConvAlg: ("conv_backward_data", "conv_transpose"),
    BwdFilterConvAlg: ("conv_backward_filter",),
}
_TRANSFORMING = {"FFT", "FFT_TILING", "WINOGRAD", "WINOGRAD_NONFUSED"}
_WORTH_TRANSFORMING = 10_000  # cycles; below them, weighing the transforms would take longer than they can save

# `auto` passes over a recipe whose workspace grows with the problem once it would take more than this.
_AUTO_WORKSPACE_BYTES = 64 << 20


def offer_algorithm(
    algorithm: Enum, *candidates: Candidate[Any], data_formats: Iterable[DataFormat] = DataFormat
) -> None:
    for operation in _OPERATIONS[type(algorithm)]:
        offer(operation, *candidates, modes=[algorithm], data_formats=data_formats, filter_formats=FilterFormat)


class Wanted(NamedTuple):
    family: type[Enum]
    member: Enum | None  # None leaves the choice to the costs
    may_transform: bool


def read_algorithm(algorithm: Any, family: type[Enum], is_exact: bool = False) -> Wanted:
    """A member, "auto" or "accurate". With exact data, "auto" means "accurate"."""
    found = read_enum("algorithm", algorithm, family, also={"auto": "auto", "accurate": "accurate"})
    if isinstance(found, Enum):
        return Wanted(family, found, found.name in _TRANSFORMING)
    return Wanted(family, None, found == "auto" and not is_exact)


def _require_able(key: Key, family: type[Enum], problem: Problem) -> None:
    if key.mode is not None and (reason := refusal(key, problem)):
        able = [member.name for member in family if not refusal(key._replace(mode=member), problem)]
        raise UnsupportedError(f"{key.mode.name} cannot do this convolution: {reason}. These can: {', '.join(able)}")


def reason_of(error: UnsupportedError) -> str:
    """The refusal in the message above."""
    return str(error).partition(": ")[2].partition(". These can")[0]


def solve(key: Key, wanted: Wanted, problem: Problem) -> None:
    """Add the steps of the wanted algorithm, or of the cheapest, and label them with it. An empty problem has none."""
    _require_able(key, wanted.family, problem)
    if wanted.member is not None:
        if not problem.is_empty:
            perform(key, problem)
        return
    direct = [key._replace(mode=member) for member in wanted.family if member.name not in _TRANSFORMING]
    if problem.is_empty:
        problem.program.label.key = direct[0]
        return
    best = choose(direct, problem)
    if best and wanted.may_transform and problem.w.taps > 1 and best[1].cycles > _WORTH_TRANSFORMING:
        transforms = [key._replace(mode=member) for member in wanted.family if member.name in _TRANSFORMING]
        best = choose(transforms, problem.guarded(), min(_AUTO_WORKSPACE_BYTES, memory_limit() // 4), best)
    assert best
    problem.program.label.key, recipe = best
    recipe.emit()
