"""Registers a family of bases for all three directions."""

from collections.abc import Callable, Iterable
from typing import Any

from .._core.enums import BwdDataConvAlg, BwdFilterConvAlg, FwdConvAlg
from .bases import Basis
from .choice import offer
from .phases import by_phases
from .problems import Method, Problem
from .spectral_fused import fused, fused_in
from .spectral_gradient import fused_gradient, fused_gradient_in, gradient_passes_in, gradient_product_pass
from .spectral_passes import passes_in, product_pass


def offer_bases(name: str, bases: Callable[[Problem], Iterable[Basis]], *, is_fused: bool) -> None:
    def method(solve: Any) -> Method:
        return lambda problem, kernel: solve(problem, bases(problem), kernel)

    kernel, forward = (fused, method(fused_in)) if is_fused else (product_pass, method(passes_in))
    offer(FwdConvAlg[name], kernel, forward)
    offer(BwdDataConvAlg[name], kernel, by_phases(forward))
    if is_fused:
        offer(BwdFilterConvAlg[name], fused_gradient, method(fused_gradient_in))
    else:
        offer(BwdFilterConvAlg[name], gradient_product_pass, method(gradient_passes_in))
