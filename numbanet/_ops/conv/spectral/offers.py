"""Offers a family of bases for all three directions."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from ...._core.dispatch import Candidate, Estimate, Recipe
from ...._core.enums import BwdDataConvAlg, BwdFilterConvAlg, FwdConvAlg
from ...._runtime.jit import Kernel
from ..choice import offer_algorithm
from ..geometry import Geometry
from ..phases import offer_by_phases
from ..problems import Correlation, Problem
from .bases import Basis
from .fused import fused, fused_in
from .gradient import fused_gradient, fused_gradient_in, gradient_passes_in, gradient_product_pass
from .passes import passes_in, product_pass

Direction = TypeVar("Direction", bound=Problem)


def stride_refusal(geometry: Geometry) -> str | None:
    return "it needs stride 1" if any(axis.stride > 1 for axis in geometry.axes) else None


def offer_bases(
    name: str,
    bases: Callable[[Problem], Iterable[Basis]],
    limits: Callable[[Geometry], str | None],
    *rivals: Candidate[Correlation],
    is_fused: bool,
    least_cycles: Callable[[Problem], float] = lambda problem: 0,
) -> None:
    """`limits` says why the bases cannot serve a convolution of stride 1. `rivals` share the algorithm's name."""

    def refusal(problem: Problem) -> str | None:
        if problem.is_guarded and problem.is_exact:
            return "its sums of whole numbers are not exact"
        return stride_refusal(problem.geometry) or limits(problem.geometry)

    def candidate(
        main: Kernel, recipe: Callable[[Direction, Basis, Kernel], Recipe | Estimate]
    ) -> Candidate[Direction]:
        def recipes(problem: Direction, kernel: Kernel) -> list[Estimate]:
            return [Estimate(least_cycles(problem), lambda: [recipe(problem, b, kernel) for b in bases(problem)])]

        return Candidate(main, recipes, refusal)

    if is_fused:
        forward, gradient = candidate(fused, fused_in), candidate(fused_gradient, fused_gradient_in)
    else:
        forward, gradient = candidate(product_pass, passes_in), candidate(gradient_product_pass, gradient_passes_in)
    offer_algorithm(FwdConvAlg[name], forward, *rivals)
    offer_by_phases(BwdDataConvAlg[name], forward, *rivals)
    offer_algorithm(BwdFilterConvAlg[name], gradient)
