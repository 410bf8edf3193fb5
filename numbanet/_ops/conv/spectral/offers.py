"""Offers a family of bases for all three directions."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from ...._core.dispatch import Candidate, Recipe
from ...._core.enums import BwdDataConvAlg, BwdFilterConvAlg, FwdConvAlg
from ...._runtime.jit import Kernel
from ..choice import offer_algorithm
from ..geometry import Geometry
from ..phases import offer_by_phases
from ..problems import Problem
from .bases import Basis
from .fused import fused, fused_in
from .gradient import fused_gradient, fused_gradient_in, gradient_passes_in, gradient_product_pass
from .passes import passes_in, product_pass

Direction = TypeVar("Direction", bound=Problem)


def offer_bases(
    name: str, bases: Callable[[Problem], Iterable[Basis]], limits: Callable[[Geometry], str | None], *, is_fused: bool
) -> None:
    """`limits` says why the bases cannot serve a convolution of stride 1."""

    def refusal(problem: Problem) -> str | None:
        is_strided = any(axis.stride > 1 for axis in problem.geometry.axes)
        return "it needs stride 1" if is_strided else limits(problem.geometry)

    def candidate(main: Kernel, recipe: Callable[[Direction, Basis, Kernel], Recipe]) -> Candidate[Direction]:
        return Candidate(main, lambda problem, kernel: [recipe(problem, b, kernel) for b in bases(problem)], refusal)

    if is_fused:
        forward, gradient = candidate(fused, fused_in), candidate(fused_gradient, fused_gradient_in)
    else:
        forward, gradient = candidate(product_pass, passes_in), candidate(gradient_product_pass, gradient_passes_in)
    offer_algorithm(FwdConvAlg[name], forward)
    offer_by_phases(BwdDataConvAlg[name], forward)
    offer_algorithm(BwdFilterConvAlg[name], gradient)
