"""Every workload, in its group. Both asv and the side-by-side table read this list."""

from dataclasses import dataclass, field
from enum import StrEnum

from . import resnet, zoo
from .problem import CONVOLUTIONS, Problem


class Call(StrEnum):
    """How numbanet is called."""

    FUNCTION = "function"
    PREPARED = "prepared"  # a plan that holds the weights and fills a given array
    PLAN = "plan"  # the same, returning a new array
    NJIT = "njit"  # a plan with `out`, called in a compiled loop
    LAYERS = "layers"  # a Sequential, frozen unless it is trained
    ONNX = "onnx"
    PLANNING = "planning"  # the plan is only made
    STEPS = "steps"  # a function in a compiled loop, with another `scale` at each step
    TRAINING = "training"  # loss, gradients and update as one plan
    FIRST = "first"  # a new process with an empty cache, up to its first result


@dataclass(frozen=True)
class Workload:
    group: str
    problem: Problem
    call: Call = Call.FUNCTION

    def __repr__(self) -> str:
        return f"{self.problem} [{self.call}]"

    @property
    def is_mean(self) -> bool:
        """Whether its figure is the mean over all calls, rather than the best burst."""
        return self.problem.varies or "beside" in self.problem.settings or self.call in (Call.STEPS, Call.FIRST)


PYTORCH = ("pytorch",)
ENGINES = ("pytorch", "onnxruntime", "openvino", "ncnn")
RUNTIMES = ("onnxruntime", "openvino")
IMAGING = ("scipy", "opencv")
EVERY_PEER = (*ENGINES, "numpy", *IMAGING, "baseline")

# The most that a row may take: multiples of a peer's time, "ms", or "memory" in multiples of its result's.
Target = dict[str, float]


@dataclass(frozen=True)
class Group:
    title: str
    peers: tuple[str, ...]
    calls: tuple[Call, ...]  # or none, and each line ends with its own
    lines: list[str]
    targets: dict[str, Target] = field(default_factory=dict)  # by line, where each row has a comparison of its own
    has_mean: bool = True  # or its rows compare with unlike things, and a mean of their ratios would say nothing

    def workloads(self, name: str) -> list[Workload]:
        if self.calls:
            return [Workload(name, Problem(line), call) for line in self.lines for call in self.calls]
        pairs = (line.removesuffix("]").split(" [") for line in self.lines)
        return [Workload(name, Problem(line), Call(call)) for line, call in pairs]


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

MOSTLY_PADDING = "conv 8x16x12x221 16x16x31x5 padding=90,0 dilation=6"
# With these and the next, every public operation has a row.
REMAINING = [
    "conv_transpose 1x128x28x28 128x64x4x4 stride=2 padding=1",
    MOSTLY_PADDING,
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
INTEGER_FUNCTIONS = [
    *(f"{operation} {_MAP} scale=0.03125" for operation in ("quantize", "dequantize")),
    "matmul_integer 128x384 384x1536",
    "conv_integer 1x64x56x56 64x64x3x3 padding=1",
]
PLANNED = [
    "chain 2048x2048",
    "dense 197x384 384x1536",
    "dense_gelu 197x384 384x1536 1536",
    "gated_unit 197x384 384x1024 384x1024 1024x384",
]
TINY = ["softmax 1x10", _conv("1x4x8x8", 8, 3)]

# Batch, heads, length and depth: of the queries, then of the keys and values.
_SEQUENCES = [f"{shape} {shape}" for shape in ("8x12x128x64", "1x12x512x64", "1x4x1024x128", "1x4x4096x64")]
ATTENTION = [
    *(
        f"{operation} {shapes}{causal}"
        for operation in ("attention", "attention_backward")
        for causal in ("", " causal=True")
        for shapes in _SEQUENCES
    ),
    "attention 1x12x1x64 1x12x4096x64",
    "attention 1x32x1x128 1x8x4096x128",
]
NORMALISATIONS = [
    *(f"{operation} {x}" for operation in ("layer_norm", "rms_norm") for x in ("128x384", "1500x384", "512x4096")),
    *(f"{operation} 1024x768" for operation in ("layer_norm_backward", "rms_norm_backward")),
    *(f"group_norm 1x64x128x128 groups=8 data_format={data_format}" for data_format in ("NCHW", "NHWC")),
    "group_norm 2x32x128x128 groups=32 data_format=NCHW",
    *(f"group_norm_backward 2x128x32x32 groups=32 data_format={data_format}" for data_format in ("NCHW", "NHWC")),
    "take 30522x384 8x128",
    "take_backward 8000x384 8x128",
]
PRODUCTS = [
    *(f"dense {rows}x768 768x3072 [prepared]" for rows in (1, 2, 4, 8, 16)),
    *(f"dense {rows}x1536 1536x384 [prepared]" for rows in (1, 7)),
    *(f"dense {rows}x768 768x50257 [prepared]" for rows in (1, 4)),
    "matmul 500000x1x8 500000x8x1 [function]",
    "matmul 100000x4x4 100000x4x4 [function]",
    "matmul 5000x16x16 5000x16x16 [function]",
]

_PLANE, _FRAME = "2048x2048", "1080x1920"
_FILTERS = [
    f"correlate {_PLANE} 31x31 mode=constant",
    f"correlate {_PLANE} 31x31 mode=constant dtype=float64",
    f"correlate {_PLANE} 127x127 mode=constant",
    f"correlate {_PLANE} 127x127 mode=constant dtype=uint16 output=float32",
    *(f"correlate1d 2000000 {taps} mode=constant" for taps in (1025, 16385)),
    f"uniform_filter {_PLANE} size=101",
    f"maximum_filter {_PLANE} size=51",
    *(f"gaussian_filter {_FRAME}x3 sigma=2 axes=0,1{dtype}" for dtype in ("", " dtype=uint8")),
    *(f"correlate {_FRAME} {taps}x{taps}" for taps in (3, 5, 7, 9)),
    f"gaussian_filter {_FRAME} sigma=1",
    f"uniform_filter {_FRAME} size=5",
    f"maximum_filter {_FRAME} size=3",
    f"sobel {_FRAME}",
    "laplace 96x96x96 dtype=float64",
]
_HUGE_KERNEL = _conv("1x1x4096x4096", 1, 255)
FILTERS = [
    *(f"{_HUGE_KERNEL} data_format=NCHW [{call}]" for call in (Call.FUNCTION, Call.PLAN)),
    *(f"{line} [function]" for line in _FILTERS),
]
# The linear filters as convolutions, among whose algorithms `auto` has to choose.
FILTER_CONVOLUTIONS = [
    *(_conv(f"1x1x{_FRAME}", 1, taps) for taps in (3, 5, 7, 9, 15)),
    *(_conv(f"1x1x{_PLANE}", 1, taps) for taps in (31, 127)),
    _conv(f"1x1x{_PLANE}", 1, 31) + " dtype=float64",
    *(_conv("1x1x2000000", 1, taps) for taps in (1025, 16385)),
    _conv("1x1x96x96x96", 1, 3),
    _HUGE_KERNEL,
    MOSTLY_PADDING,
]

_LAYER = _conv("1x64x56x56", 64, 3) + " data_format=NCHW"
SHARED_CORES: dict[str, Target] = {
    f"{_LAYER} beside=blas [prepared]": {"baseline": 1.25},
    f"{_LAYER} beside=copies [prepared]": {"baseline": 1.25, "onnxruntime": 1},
}
_UPSAMPLING = "conv_transpose 1x21x12:20x12:20 21x21x64x64 stride=32 data_format=NCHW"
NEW_SHAPES: dict[str, Target] = {
    "resnet18_imagenet 1x3x192:256x192:256 [onnx]": {"onnxruntime": 1},
    "mobilenetv3 1x3x192:256x192:256 [onnx]": {"onnxruntime": 2},
    "conv 1x16x32:96x32:96 16x16x5x5 padding=2 data_format=NCHW [planning]": {"ms": 1},
    f"{_UPSAMPLING} [planning]": {"ms": 5},
    f"{_UPSAMPLING} [function]": {"pytorch": 1},
    "matmul 10000:10064x1x1x1 1x10000x1x1 [planning]": {"ms": 5},
    "pad 8:72 widths=200000000 mode=reflect [planning]": {"ms": 5},
    "resize 1x1x4410001:4410065 size=4800000 method=linear data_format=NCHW [function]": {"pytorch": 1, "memory": 2},
    "conv 1x1x192x192 1x1x3x3 padding=1 [steps]": {"baseline": 1.25},
    "conv [first]": {"baseline": 4},
    "resnet18 [first]": {"baseline": 7},
}
QUANTIZED: dict[str, Target] = {
    f"{line} [onnx]": {"onnxruntime": 0.909, "openvino": 0.909, "baseline": 1}
    for line in ("minilm_int8 1x128", "resnet18_qdq 1x3x224x224")
}
TRAINING: dict[str, Target] = {
    "residual_network 64x3x32x32 [training]": {"pytorch": 1 / 1.8},
    "residual_network 64x3x32x32 [layers]": {"pytorch": 1 / 1.5},
    "transformer 16x128x256 [training]": {"pytorch": 1 / 1.3},
}
VISION = [
    *(f"{name} {batch}x3x224x224" for name in ("mobilenetv2", "efficientnet_b0") for batch in (1, 8)),
    "yolo 1x3x640x640",
    "unet 1x3x256x256",
]


def _models(title: str, *names: str) -> Group:
    lines = [f"{name} {'x'.join(map(str, zoo.MODELS[name].shape))}" for name in names]
    return Group(title, RUNTIMES, (Call.ONNX,), lines)


def _with_targets(title: str, targets: dict[str, Target], has_mean: bool = True) -> Group:
    peers = tuple(peer for peer in EVERY_PEER if any(peer in target for target in targets.values()))
    return Group(title, peers, (), list(targets), targets, has_mean)


_FUNCTION, _PREPARED, _WHOLE = (Call.FUNCTION,), (Call.PREPARED,), (Call.LAYERS, Call.ONNX)
GROUPS = {
    "resnet18": Group("ResNet-18", ENGINES, _WHOLE, [f"resnet18 {batch}x3x224x224" for batch in (1, 8)]),
    "resnet50": Group("ResNet-50", ENGINES, _WHOLE, [f"resnet50 {batch}x3x224x224" for batch in (1, 8)]),
    "transformers": _models("Transformers", "minilm", "vit_small", "whisper_encoder", "distilgpt2", "convnext_tiny"),
    "new-lengths": Group("MiniLM, a new length at each call", RUNTIMES, (Call.ONNX,), ["minilm 1x8:128"]),
    "sequences": _models("Speech and recurrent models", "piper", "lstm"),
    "vision": Group("Vision models", RUNTIMES, (Call.ONNX,), VISION),
    "quantized": _with_targets("Quantised models", QUANTIZED),
    "shared-cores": _with_targets("Shared cores", SHARED_CORES, has_mean=False),
    "new-shapes": _with_targets("New shapes", NEW_SHAPES, has_mean=False),
    "training": _with_targets("Training steps", TRAINING),
    "attention": Group("Attention", PYTORCH, _FUNCTION, ATTENTION),
    "normalisations": Group("Normalisations and embeddings", (*ENGINES, "numpy"), _FUNCTION, NORMALISATIONS),
    "products": Group("Few rows, and tiny products", ("pytorch", *RUNTIMES, "numpy"), (), PRODUCTS),
    "filters": Group("Image and signal filters", IMAGING, (), FILTERS),
    "dense": Group("Dense, prepared", ENGINES, _PREPARED, DENSE),
    "one-shot": Group("Dense, one-shot NCHW", PYTORCH, _FUNCTION, [f"{line} data_format=NCHW" for line in DENSE]),
    "depthwise": Group("Depthwise", ENGINES, _PREPARED, DEPTHWISE),
    "large-kernels": Group("Large kernels, few channels", (*ENGINES, *IMAGING), _PREPARED, LARGE_KERNELS),
    "1d-3d": Group("1-D and 3-D", ENGINES, _PREPARED, OTHER_RANKS),
    "gradients": Group("Convolution gradients", PYTORCH, _FUNCTION, GRADIENTS),
    "float64": Group("float64", PYTORCH, _PREPARED, [f"{line} dtype=float64" for line in DENSE + DEPTHWISE]),
    "matmul": Group("Matmul", ("pytorch", "onnxruntime", "openvino", "numpy"), _FUNCTION, MATMUL),
    "pooling": Group("Pooling", ENGINES, _FUNCTION, POOLING),
    "softmax": Group("Softmax", ENGINES, _FUNCTION, SOFTMAX),
    "elementwise": Group("Elementwise and tensor", (*ENGINES, "numpy"), _FUNCTION, ELEMENTWISE),
    "remaining": Group("Remaining operations", ("pytorch", "numpy"), _FUNCTION, REMAINING),
    "integer-functions": Group("Integer functions", (), _FUNCTION, INTEGER_FUNCTIONS),
    "planned": Group("Planned functions", ("pytorch", "numpy"), (Call.PLAN,), PLANNED),
    "tiny-function": Group("Tiny calls: function", PYTORCH, _FUNCTION, TINY),
    "tiny-plan": Group("Tiny calls: plan", PYTORCH, (Call.PLAN,), TINY),
    # One element leaves the kernel nothing to do, so that row is an upper bound on the cost of the call itself.
    "tiny-njit": Group("Tiny calls: plan in @njit", PYTORCH, (Call.NJIT,), [*TINY, "relu 1"]),
}
WORKLOADS = [workload for name, group in GROUPS.items() for workload in group.workloads(name)]


def suited(operation: str, algorithm: str) -> Problem:
    """A problem of the kind that a convolution algorithm is meant for."""
    line = LARGE_KERNELS[0] if algorithm.startswith("FFT") else _conv("1x128x28x28", 128, 3)
    for_few_channels = (operation, algorithm) in [("conv", "DIRECT"), ("conv_backward_filter", "CUDNN_ALGO_1")]
    return Problem(DEPTHWISE[0] if for_few_channels else line).under(operation).using(algorithm=algorithm)
