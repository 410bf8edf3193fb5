"""The public enums. They are not integers, so that a member of one is never mistaken for another's number."""

from enum import Enum

# Members that exist in the vocabularies these enums come from, but mean nothing.
SENTINELS = frozenset({"INVALID", "UNKNOWN", "ELTWISEMODE_UNKNOW", "MODE_RESERVED"})


class FwdConvAlg(Enum):
    """Algorithms of `conv`."""

    IMPLICIT_GEMM = 0
    IMPLICIT_PRECOMP_GEMM = 1
    GEMM = 2
    DIRECT = 3
    FFT = 4
    FFT_TILING = 5
    WINOGRAD = 6
    WINOGRAD_NONFUSED = 7


class BwdDataConvAlg(Enum):
    """Algorithms of `conv_backward_data` and `conv_transpose`."""

    CUDNN_ALGO_0 = 0
    CUDNN_ALGO_1 = 1
    FFT = 2
    FFT_TILING = 3
    WINOGRAD = 4
    WINOGRAD_NONFUSED = 5
    IMPLICIT_GEMM = 6


class BwdFilterConvAlg(Enum):
    """Algorithms of `conv_backward_filter`."""

    CUDNN_ALGO_0 = 0
    CUDNN_ALGO_1 = 1
    FFT = 2
    CUDNN_ALGO_3 = 3
    WINOGRAD = 4
    WINOGRAD_NONFUSED = 5
    FFT_TILING = 6
    IMPLICIT_GEMM = 7


class AttentionAlg(Enum):
    """Algorithms of `attention`: with all of a query's scores in memory, or a tile of them at a time."""

    MATERIALIZED = 0
    TILED = 1


class PoolingMode(Enum):
    """Modes of `pool`, in cuDNN's words."""

    MAX = 0
    AVERAGE_COUNT_INCLUDE_PADDING = 1
    AVERAGE_COUNT_EXCLUDE_PADDING = 2
    MAX_DETERMINISTIC = 3


class SoftmaxMode(Enum):
    """What a softmax runs over: a whole sample, or the channels of each pixel."""

    INVALID = 0
    INSTANCE = 1
    CHANNEL = 2


class SoftmaxAlg(Enum):
    """Softmax without the maximum subtracted, with it, or its logarithm."""

    FAST = 0
    ACCURATE = 1
    LOG = 2


class LrnMode(Enum):
    """The window of `lrn`."""

    CROSS_CHANNEL_DIM1 = 0


class DataFormat(Enum):
    """Channels before or after the spatial axes."""

    NCHW = 0
    NHWC = 1


class FilterFormat(Enum):
    """The order of a filter's spatial, input-channel and output-channel axes."""

    HWIO = 0
    OIHW = 1
    OHWI = 2


class NonLinearityType(Enum):
    """Activations, in PopLibs' words."""

    SIGMOID = 0
    HARD_SIGMOID = 1
    RELU = 2
    TANH = 3
    GELU = 4
    SWISH = 5
    SOFTMAX = 6
    SOFTMAX_STABLE = 7
    SOFTMAX_SCALED = 8

    def __str__(self) -> str:
        spelled_out = {
            "HARD_SIGMOID": "hard sigmoid",
            "SOFTMAX_STABLE": "softmax (stable)",
            "SOFTMAX_SCALED": "softmax (scaled, stable)",
        }
        return spelled_out.get(self.name, self.name.lower())

    @classmethod
    def parse(cls, text: str) -> "NonLinearityType":
        """The member that prints as `text`, or has it as its lower-case name."""
        for member in cls:
            if text in (str(member), member.name.lower()):
                return member
        raise ValueError(
            f"Unsupported non-linearity type '{text}'; the types are: {', '.join(repr(str(m)) for m in cls)}"
        )


class ActivationType(Enum):
    """Activations, in MindSpore's words."""

    NO_ACTIVATION = 0
    RELU = 1
    SIGMOID = 2
    RELU6 = 3
    ELU = 4
    LEAKY_RELU = 5
    ABS = 6
    RELU1 = 7
    SOFTSIGN = 8
    SOFTPLUS = 9
    TANH = 10
    SELU = 11
    HSWISH = 12
    HSIGMOID = 13
    THRESHOLDRELU = 14
    LINEAR = 15
    HARD_TANH = 16
    SIGN = 17
    SWISH = 18
    GELU = 19
    GLU = 20
    UNKNOWN = 21
    FASTGELU = 22
    SILU = 23
    GEGLU = 24
    SWIGLU = 25
    REGLU = 26


class ReduceMode(Enum):
    """Modes of `reduce`."""

    MEAN = 0
    MAX = 1
    MIN = 2
    PROD = 3
    SUM = 4
    SUM_SQUARE = 5
    ASUM = 6
    ALL = 7
    L2 = 8
    L1 = 9
    LOG_SUM = 10
    LOG_SUM_EXP = 11

    # MindSpore's spellings
    Reduce_Mean = MEAN
    Reduce_Max = MAX
    Reduce_Min = MIN
    Reduce_Prod = PROD
    Reduce_Sum = SUM
    Reduce_Sum_Square = SUM_SQUARE
    Reduce_ASum = ASUM
    Reduce_All = ALL
    Reduce_L2 = L2
    Reduce_L1 = L1
    Reduce_Log_Sum = LOG_SUM
    Reduce_Log_Sum_Exp = LOG_SUM_EXP


class EltwiseMode(Enum):
    """Modes of `eltwise`."""

    PROD = 0
    SUM = 1
    MAXIMUM = 2
    ELTWISEMODE_UNKNOW = 3


class Reduction(Enum):
    """How a loss combines its terms, or `scatter` its updates."""

    REDUCTION_SUM = 0
    MEAN = 1
    NONE = 2
    UPDATE = 3

    sum = REDUCTION_SUM


class PadMode(Enum):
    """Padding whose widths follow from the kernel."""

    PAD = 0
    SAME = 1
    VALID = 2
    FULL = 3


class PaddingMode(Enum):
    """What padding is filled with."""

    CONSTANT = 0
    REFLECT = 1
    SYMMETRIC = 2
    MODE_RESERVED = 3


class PoolMode(Enum):
    """Modes of `pool`, in MindSpore's words."""

    MAX_POOLING = 0
    MEAN_POOLING = 1


class RoundMode(Enum):
    """Whether a last, partial pooling window is dropped or kept."""

    FLOOR = 0
    CEIL = 1


class ResizeMethod(Enum):
    """Interpolations of `resize`."""

    UNKNOWN = -1
    LINEAR = 0
    NEAREST = 1
    CUBIC = 2
    AREA = 3


class CoordinateTransformMode(Enum):
    """Where in the input an output cell of `resize` lies."""

    ASYMMETRIC = 0
    ALIGN_CORNERS = 1
    HALF_PIXEL = 2
    CROP_AND_RESIZE = 3


class NearestMode(Enum):
    """How nearest-neighbour `resize` rounds a position."""

    NORMAL = 0
    ROUND_HALF_DOWN = 1
    ROUND_HALF_UP = 2
    FLOOR = 3
    CEIL = 4


class NormMode(Enum):
    """Which direction of an FFT is scaled."""

    BACKWARD = 0
    FORWARD = 1
    ORTHO = 2


class LshProjectionType(Enum):
    """The form of `lsh_projection`'s result."""

    UNKNOWN = 0
    SPARSE = 1
    DENSE = 2
