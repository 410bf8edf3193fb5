"""Every workload, in its group. Both asv and the side-by-side table read this list."""

import math
import os
from dataclasses import dataclass
from enum import StrEnum

from . import resnet
from .problem import CONVOLUTIONS, NETWORKS, Problem, conv_output_shape


class Call(StrEnum):
    """How numbanet is called."""

    FUNCTION = "function"
    PREPARED = "prepared"  # a plan that holds the weights and fills a given array
    PLAN = "plan"  # the same, returning a new array
    NJIT = "njit"  # a plan with `out`, called in a compiled loop
    LAYERS = "layers"  # a frozen Sequential
    ONNX = "onnx"


@dataclass(frozen=True)
class Workload:
    group: str
    problem: Problem
    call: Call = Call.FUNCTION

    def __repr__(self) -> str:
        return f"{self.problem} [{self.call}]"


PYTORCH = ("pytorch",)
ENGINES = ("pytorch", "onnxruntime", "openvino", "ncnn")
EVERY_PEER = (*ENGINES, "numpy")


@dataclass(frozen=True)
class Group:
    title: str
    peers: tuple[str, ...]
    calls: tuple[Call, ...]
    lines: list[str]


def _conv(x: str, filters: int, kernel: int, stride: int = 1, dilation: int = 1, groups: int = 1) -> str:
    """The line of a convolution with same-size padding."""
    _, channels, *sizes = x.split("x")
    w = "x".join(map(str, [filters, int(channels) // groups, *[kernel] * len(sizes)]))
    options = {"stride": stride, "dilation": dilation, "groups": groups}
    words = [f"{name}={value}" for name, value in options.items() if value > 1]
    if kernel > 1:
        words.append(f"padding={kernel // 2 * dilation}")
    return " ".join(["conv", x, w, *words])


def _resnet50_layers(batch: int) -> list[str]:
    lines = (
        _conv(f"{batch}x{step.w_shape[1]}x{step.size}x{step.size}", step.w_shape[0], step.w_shape[2], step.stride)
        for step in resnet.steps("resnet50")
    )
    return list(dict.fromkeys(lines))


DENSE = [
    *_resnet50_layers(1),
    *_resnet50_layers(16),
    _conv("1x64x224x224", 64, 3),
    _conv("1x256x33x33", 256, 3, dilation=6),
    _conv("16x96x27x27", 256, 5),
    _conv("1x128x56x56", 128, 3, groups=32),
]
DEPTHWISE = [
    _conv("1x144x56x56", 144, 3, groups=144),
    _conv("1x144x56x56", 144, 3, stride=2, groups=144),
    _conv("1x672x14x14", 672, 5, groups=672),
    _conv("8x96x56x56", 96, 7, groups=96),
    _conv("1x128x56x56", 128, 31, groups=128),
]
LARGE_KERNELS = [
    _conv("4x16x128x128", 16, 15),
    _conv("1x1x1024x1024", 1, 5),
    _conv("1x1x1024x1024", 1, 31),
    _conv("64x1x28x28", 6, 5),
]
OTHER_RANKS = [_conv("1x80x3000", 384, 3), _conv("8x32x4096", 32, 65), _conv("1x32x32x32x32", 32, 3)]
GRADIENTS = [Problem(line).under(operation).text for operation in CONVOLUTIONS[1:] for line in DENSE + DEPTHWISE]
MATMUL = [
    "matmul 1024x1024 1024x1024",
    "matmul 197x768 768x3072",
    "matmul 1x2048 2048x1000",
    "matmul 96x128x64 96x64x128",
]

_WINDOWS = [f"{batch}x64x112x112 kernel=3 stride=2 padding=1" for batch in (1, 16)] + ["16x128x56x56 kernel=2"]
POOLING = [
    f"{line} data_format={data_format}"
    for line in [
        *(f"{operation} {window}" for operation in ("max_pool", "avg_pool") for window in _WINDOWS),
        "global_pool 16x2048x7x7",
        *(f"pool_backward {window} {mode}" for mode in ("indices=True", "mode=average") for window in _WINDOWS),
        "pool_backward 16x2048x7x7 kernel=7 mode=average",
    ]
    for data_format in ("NCHW", "NHWC")
]

_LOGITS = ["64x1000", "1536x128", "512x4096", "8x50257", "1x21x256x256 mode=channel"]
SOFTMAX = [
    *(f"{operation} {x}" for operation in ("softmax", "log_softmax", "softmax_backward") for x in _LOGITS),
    "softmax_backward 512x4096 algorithm=log",
]

_MAP = "1x64x112x112"
_BORDER = "widths=(0,0),(0,0),(1,1),(1,1)"
ELEMENTWISE = [
    *(f"{operation} {_MAP}" for operation in ("relu", "sigmoid", "tanh", "gelu", "silu", "batch_norm")),
    f"lrn {_MAP} size=5 alpha=0.01",
    f"pad {_MAP} {_BORDER}",
    f"concat {_MAP} {_MAP} axis=1",
    f"permute {_MAP} axes=0,2,3,1",
    "permute 1x112x112x64 axes=0,3,1,2",
    "permute 8x224x224x3 axes=0,3,1,2",
    *(f"reduce {_MAP} mode=mean axis={axis}" for axis in range(4)),
    *(f"resize {_MAP} scale=2 method={method}" for method in ("linear", "cubic")),
]

# With these, every public operation has a row.
REMAINING = [
    "conv_transpose 1x128x28x28 128x64x4x4 stride=2 padding=1",
    "conv_backward_bias 16x64x56x56",
    f"pool {_MAP} kernel=3 stride=1 padding=1",
    f"pool_backward {_WINDOWS[0]}",
    f"lrn_backward {_MAP} size=5 alpha=0.01",
    "batch_norm_training 8x64x56x56",
    "batch_norm_backward 8x64x56x56",
    *(f"{operation} {_MAP}" for operation in ("leaky_relu", "exp", "log")),
    *(f"activation {_MAP} kind={kind}" for kind in ("elu", "softplus", "hardswish", "glu")),
    *(f"activation_backward {_MAP} kind={kind}" for kind in ("relu", "sigmoid", "tanh", "gelu", "silu")),
    *(f"activation_backward {_MAP} kind={kind} y=True" for kind in ("sigmoid", "tanh")),
    "cross_entropy 256x1000",
    "cross_entropy_backward 256x1000",
    f"add {_MAP} {_MAP}",
    f"multiply {_MAP} 1x64x1x1",
    f"eltwise {_MAP} {_MAP} {_MAP} mode=maximum",
    f"reduce {_MAP} mode=sum axis=0,1,2,3",
    f"reduce {_MAP} mode=max axis=1",
    f"reduce_backward {_MAP} mode=mean axis=1",
    f"pad {_MAP} {_BORDER} mode=reflect",
    f"pad_backward {_MAP} {_BORDER} mode=reflect",
    f"resize {_MAP} scale=2 method=nearest",
    *(f"resize_backward {_MAP} scale=2 method={method}" for method in ("linear", "cubic")),
    "scatter 1024x256 512x256",
    *(f"{operation} 256x1024" for operation in ("fft", "ifft", "rfft")),
    "irfft 256x513",
    "lsh_projection 16x8 256x4 kind=dense",
]
PLANNED = [
    "chain 2048x2048",
    "dense 197x384 384x1536",
    "dense_gelu 197x384 384x1536 1536",
    "gated_unit 197x384 384x1024 384x1024 1024x384",
]
TINY = ["softmax 1x10", _conv("1x4x8x8", 8, 3)]

_FUNCTION, _PREPARED, _WHOLE = (Call.FUNCTION,), (Call.PREPARED,), (Call.LAYERS, Call.ONNX)
GROUPS = {
    "resnet18": Group("ResNet-18", ENGINES, _WHOLE, [f"resnet18 {batch}x3x224x224" for batch in (1, 8)]),
    "resnet50": Group("ResNet-50", ENGINES, _WHOLE, [f"resnet50 {batch}x3x224x224" for batch in (1, 8)]),
    "dense": Group("Dense, prepared", ENGINES, _PREPARED, DENSE),
    "one-shot": Group("Dense, one-shot NCHW", PYTORCH, _FUNCTION, [f"{line} data_format=NCHW" for line in DENSE]),
    "depthwise": Group("Depthwise", ENGINES, _PREPARED, DEPTHWISE),
    "large-kernels": Group("Large kernels, few channels", ENGINES, _PREPARED, LARGE_KERNELS),
    "1d-3d": Group("1-D and 3-D", ENGINES, _PREPARED, OTHER_RANKS),
    "gradients": Group("Convolution gradients", PYTORCH, _FUNCTION, GRADIENTS),
    "float64": Group("float64", PYTORCH, _PREPARED, [f"{line} dtype=float64" for line in DENSE + DEPTHWISE]),
    "matmul": Group("Matmul", ("pytorch", "onnxruntime", "openvino", "numpy"), _FUNCTION, MATMUL),
    "pooling": Group("Pooling", ENGINES, _FUNCTION, POOLING),
    "softmax": Group("Softmax", ENGINES, _FUNCTION, SOFTMAX),
    "elementwise": Group("Elementwise and tensor", EVERY_PEER, _FUNCTION, ELEMENTWISE),
    "remaining": Group("Remaining operations", ("pytorch", "numpy"), _FUNCTION, REMAINING),
    "planned": Group("Planned functions", ("pytorch", "numpy"), (Call.PLAN,), PLANNED),
    "tiny-function": Group("Tiny calls: function", PYTORCH, _FUNCTION, TINY),
    "tiny-plan": Group("Tiny calls: plan", PYTORCH, (Call.PLAN,), TINY),
    # One element leaves the kernel nothing to do, so that row is an upper bound on the cost of the call itself.
    "tiny-njit": Group("Tiny calls: plan in @njit", PYTORCH, (Call.NJIT,), [*TINY, "relu 1"]),
}
WORKLOADS = [
    Workload(name, Problem(line), call)
    for name, group in GROUPS.items()
    for line in group.lines
    for call in group.calls
]


def suited(operation: str, algorithm: str) -> Problem:
    """A problem of the kind that a convolution algorithm is meant for."""
    line = LARGE_KERNELS[0] if algorithm.startswith("FFT") else _conv("1x128x28x28", 128, 3)
    for_few_channels = (operation, algorithm) in [("conv", "DIRECT"), ("conv_backward_filter", "CUDNN_ALGO_1")]
    return Problem(DEPTHWISE[0] if for_few_channels else line).under(operation).using(algorithm=algorithm)


def flops(problem: Problem) -> int | None:
    """Twice the multiplications of a direct sum, or None for an operation that memory speed limits."""
    x, *others = problem.shapes
    if problem.operation in CONVOLUTIONS:
        return 2 * math.prod(conv_output_shape(x, others[0], **problem.geometry)) * math.prod(others[0][1:])
    if problem.operation == "conv_transpose":
        return 2 * math.prod(x) * math.prod(others[0][1:])
    if problem.operation in ("dense", "dense_gelu", "gated_unit"):
        return 2 * x[0] * sum(math.prod(w) for w in others if len(w) == 2)
    if problem.operation == "matmul":
        return 2 * math.prod(x) * others[0][-1]
    if problem.operation in NETWORKS:
        steps = resnet.steps(problem.operation)
        return 2 * x[0] * sum(math.prod(step.w_shape) * (step.size // step.stride) ** 2 for step in steps)
    return None


def full_profile() -> bool:
    profile = os.environ.get("NUMBANET_PROFILE", "quick")
    if profile not in ("quick", "full"):
        raise ValueError(f"NUMBANET_PROFILE must be 'quick' or 'full', not {profile!r}")
    return profile == "full"
