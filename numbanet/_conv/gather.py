"""The data gradient in which each cell gathers its own sum, by whichever direct forward method suits its phase."""

from typing import Any

from .._core.enums import BwdDataConvAlg
from .._matmul.costs import Recipe
from .choice import cheapest, offer
from .direct import direct, sliding_window
from .gemm import gemm, patches_as_columns
from .implicit_gemm import implicit_precomp_gemm, with_table
from .phases import by_phases
from .problems import Correlation


def _gather(phase: Correlation, kernel: Any) -> Recipe:
    as_columns = [patches_as_columns(phase, gemm)] if phase.y_strides.channel != 1 else []
    return cheapest(with_table(phase, kernel), *as_columns, sliding_window(phase, direct))


offer(BwdDataConvAlg.CUDNN_ALGO_1, implicit_precomp_gemm, by_phases(_gather))
