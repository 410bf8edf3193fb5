"""Registers the algorithms in the dispatch table, and chooses among them by estimated cycles."""

import math
from collections.abc import Iterable
from dataclasses import replace
from enum import Enum
from typing import Any

from .._core.dispatch import lookup, register
from .._core.enums import BwdDataConvAlg, BwdFilterConvAlg, DataFormat, FilterFormat, FwdConvAlg
from .._core.errors import UnsupportedError
from .._core.options import read_enum
from .._matmul.costs import Recipe
from .._runtime.memory import memory_limit
from .geometry import Geometry
from .problems import Method

OPERATIONS: dict[type[Enum], str] = {
    FwdConvAlg: "conv",
    BwdDataConvAlg: "conv_backward_data",
    BwdFilterConvAlg: "conv_backward_filter",
}
_TRANSFORMING = {"FFT", "FFT_TILING", "WINOGRAD", "WINOGRAD_NONFUSED"}
_MOST_INTERLEAVED = 64  # Winograd tiles that one box holds under dilation
_WORTH_TRANSFORMING = 10_000  # cycles; below them, weighing the transforms would take longer than they can save

# `auto` passes over an algorithm whose workspace grows with the problem once it would take more than this.
_AUTO_WORKSPACE_BYTES = 64 << 20


def offer(algorithm: Enum, kernel: Any, method: Method, data_formats: Iterable[DataFormat] = DataFormat) -> None:
    register(
        OPERATIONS[type(algorithm)], algorithm, kernel, method, data_formats=data_formats, filter_formats=FilterFormat
    )


def cheapest(*recipes: Recipe) -> Recipe:
    return min(recipes, key=lambda recipe: recipe.cycles)


def read_algorithm(algorithm: Any, family: type[Enum], exact: bool) -> Enum | str:
    """A member, "auto" or "accurate". With `exact` data, "auto" means "accurate"."""
    return read_enum(
        "algorithm", algorithm, family, also={"auto": "accurate" if exact else "auto", "accurate": "accurate"}
    )


def refusal(algorithm: Enum, geometry: Geometry) -> str | None:
    """Why an algorithm cannot do a convolution, in any direction."""
    if algorithm.name not in _TRANSFORMING:
        return None
    if any(axis.stride > 1 for axis in geometry.axes):
        return "it needs stride 1"
    interleaved = math.prod(axis.dilation for axis in geometry.axes)
    if "FFT" in algorithm.name and interleaved > 1:
        return "it needs dilation 1"
    if interleaved > _MOST_INTERLEAVED:
        return f"it needs dilations whose product is at most {_MOST_INTERLEAVED}"
    if "WINOGRAD" in algorithm.name and set(geometry.w.kernel) not in ({3}, {5}):
        return f"it needs a kernel of 3 or of 5 along every axis, not {geometry.w.kernel}"
    if "WINOGRAD" in algorithm.name and geometry.w.kernel == (5, 5, 5):
        return "it is too inaccurate for a 5×5×5 kernel"
    return None


def choose(wanted: Enum | str, family: type[Enum], geometry: Geometry, problem: Any) -> Enum:
    """Add the steps of the wanted algorithm, or of the cheapest, and say which it is.

    `problem` is None if there is nothing to sum.
    """

    def recipe_of(algorithm: Enum, problem: Any) -> Recipe:
        kernel, method = lookup(OPERATIONS[family], algorithm, geometry.x.format, geometry.w.format)
        return method(problem, kernel)

    able = [algorithm for algorithm in family if refusal(algorithm, geometry) is None]
    if isinstance(wanted, Enum) and wanted not in able:
        raise UnsupportedError(
            f"{wanted.name} cannot do this convolution: {refusal(wanted, geometry)}. "
            f"These can: {', '.join(algorithm.name for algorithm in able)}"
        )
    if problem is None:
        return wanted if isinstance(wanted, Enum) else able[0]
    if isinstance(wanted, Enum):
        recipe_of(wanted, problem).emit()
        return wanted

    recipes = {algorithm: recipe_of(algorithm, problem) for algorithm in able if algorithm.name not in _TRANSFORMING}
    direct = min(recipe.cycles for recipe in recipes.values())
    if wanted == "auto" and geometry.w.taps > 1 and direct > _WORTH_TRANSFORMING:
        guarded, budget = replace(problem, is_guarded=True), min(_AUTO_WORKSPACE_BYTES, memory_limit() // 4)
        offers = {algorithm: recipe_of(algorithm, guarded) for algorithm in able if algorithm not in recipes}
        recipes |= {algorithm: recipe for algorithm, recipe in offers.items() if recipe.workspace_bytes <= budget}
    best = min(recipes, key=lambda algorithm: recipes[algorithm].cycles)
    recipes[best].emit()
    return best
