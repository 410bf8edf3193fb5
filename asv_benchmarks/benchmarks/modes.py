"""A workload for each key of the dispatch table that has a mode.

The modes are written out because asv hands a benchmark the number of its parameter, not its name: a list read from
the commit under test would shift from one commit to the next. A test holds this one to the table.
"""

from collections.abc import Iterator
from typing import NamedTuple

from .problem import CONVOLUTIONS
from .workloads import WORKLOADS, Call, Workload, suited

_STEADY = [workload.problem for workload in WORKLOADS if not workload.is_mean]


class Modes(NamedTuple):
    operations: str
    keyword: str
    enum: str
    members: str

    def workloads(self) -> Iterator[Workload]:
        for operation in self.operations.split():
            for member in self.members.split():
                if operation in CONVOLUTIONS:
                    yield Workload("", suited(operation, member), Call.PREPARED)
                else:
                    first = next(problem for problem in _STEADY if problem.operation == operation)
                    yield Workload("", first.without("indices").using(**{self.keyword: f"{self.enum}.{member}"}))


_TRANSFORMS = "WINOGRAD WINOGRAD_NONFUSED FFT FFT_TILING"
ALGORITHMS = [
    Modes("conv", "algorithm", "FwdConvAlg", f"IMPLICIT_GEMM IMPLICIT_PRECOMP_GEMM GEMM DIRECT {_TRANSFORMS}"),
    Modes(
        "conv_backward_data", "algorithm", "BwdDataConvAlg", f"IMPLICIT_GEMM CUDNN_ALGO_0 CUDNN_ALGO_1 {_TRANSFORMS}"
    ),
    Modes(
        "conv_backward_filter",
        "algorithm",
        "BwdFilterConvAlg",
        f"IMPLICIT_GEMM CUDNN_ALGO_0 CUDNN_ALGO_1 CUDNN_ALGO_3 {_TRANSFORMS}",
    ),
]

_POOLS, _ACTIVATIONS = "pool pool_backward global_pool", "activation activation_backward"
_CURVES = """GLU GEGLU SWIGLU REGLU NO_ACTIVATION LINEAR RELU RELU1 RELU6 HARD_TANH LEAKY_RELU THRESHOLDRELU ELU SELU
    SIGMOID TANH ABS SIGN SOFTSIGN SOFTPLUS HSIGMOID HSWISH SWISH SILU FASTGELU GELU"""
# The quick profile takes the first member of each line.
OTHER_MODES = [
    Modes("attention attention_backward", "algorithm", "AttentionAlg", "MATERIALIZED TILED"),
    Modes(
        _POOLS,
        "mode",
        "PoolingMode",
        "AVERAGE_COUNT_INCLUDE_PADDING AVERAGE_COUNT_EXCLUDE_PADDING MAX MAX_DETERMINISTIC",
    ),
    Modes(_POOLS, "mode", "PoolMode", "MAX_POOLING MEAN_POOLING"),
    Modes("lrn lrn_backward", "mode", "LrnMode", "CROSS_CHANNEL_DIM1"),
    Modes(_ACTIVATIONS, "kind", "ActivationType", _CURVES),
    Modes(
        _ACTIVATIONS,
        "kind",
        "NonLinearityType",
        "SOFTMAX_STABLE SOFTMAX SOFTMAX_SCALED SIGMOID HARD_SIGMOID RELU TANH GELU SWISH",
    ),
    Modes("softmax softmax_backward", "algorithm", "SoftmaxAlg", "LOG FAST ACCURATE"),
    Modes("cross_entropy cross_entropy_backward", "reduction", "Reduction", "NONE MEAN REDUCTION_SUM"),
    Modes(
        "reduce reduce_backward",
        "mode",
        "ReduceMode",
        "LOG_SUM_EXP SUM MEAN MAX MIN PROD ASUM L1 L2 SUM_SQUARE LOG_SUM ALL",
    ),
    Modes("eltwise", "mode", "EltwiseMode", "SUM PROD MAXIMUM"),
    Modes("resize resize_backward", "method", "ResizeMethod", "CUBIC LINEAR NEAREST AREA"),
    Modes("pad pad_backward", "mode", "PaddingMode", "SYMMETRIC REFLECT CONSTANT"),
    Modes("scatter", "reduction", "Reduction", "REDUCTION_SUM MEAN UPDATE NONE"),
    Modes("fft ifft rfft irfft", "norm", "NormMode", "ORTHO FORWARD BACKWARD"),
    Modes("lsh_projection", "kind", "LshProjectionType", "SPARSE DENSE"),
]
