"""PyTorch, in NCHW and channels-last, with oneDNN's weights packed beforehand where the workload is prepared."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from ..benchmarks import resnet
from ..benchmarks.functions import FUNCTIONS
from ..benchmarks.layouts import has_layout
from ..benchmarks.measure import Case
from ..benchmarks.problem import EPS, NETWORKS, TRAINED, Problem, normal, operands
from ..benchmarks.training import as_case
from ..benchmarks.workloads import Call, Workload
from .pytorch_training import eager_steps

VERSION = torch.__version__
aten, mkldnn = torch.ops.aten, torch.ops.mkldnn
Run = Callable[[], Any]

_ACTIVATIONS = {name: getattr(torch, name) for name in ("relu", "sigmoid", "tanh", "exp", "log")} | {
    name: getattr(F, name) for name in ("leaky_relu", "gelu", "silu", "elu", "softplus", "hardswish", "glu")
}
_SAME_CALL = _ACTIVATIONS | {
    **{name: getattr(torch, name) for name in ("matmul", "add", "multiply")},
    **{name: getattr(torch.fft, name) for name in ("fft", "ifft", "rfft", "irfft")},
    "lrn": F.local_response_norm,
    "cross_entropy": F.cross_entropy,
    "conv_transpose": F.conv_transpose2d,
}


def _tensor(array: np.ndarray, layout: str) -> torch.Tensor:
    formats = {4: torch.channels_last, 5: torch.channels_last_3d} if layout == "NHWC" else {}
    return torch.from_numpy(array).clone(memory_format=formats.get(array.ndim, torch.contiguous_format))


def _numpy(result: Any) -> Any:
    if isinstance(result, tuple | list):
        arrays = tuple(_numpy(tensor) for tensor in result if tensor is not None)
        return arrays if len(arrays) > 1 else arrays[0]
    return result.detach().numpy() if isinstance(result, torch.Tensor) else result


def _forward(operation: str, tensors: list[torch.Tensor], options: dict[str, Any]) -> Run | None:
    x = tensors[0]
    match operation:
        case _ if operation in _SAME_CALL:
            return partial(_SAME_CALL[operation], *tensors, **options)
        case "conv":
            return partial(getattr(F, f"conv{x.ndim - 2}d"), *tensors, **options)
        case "pool" | "max_pool" | "avg_pool":
            window = options["kernel"], options.get("stride", options["kernel"]), options.get("padding", 0)
            if operation == "avg_pool" or options.get("mode") == "average":
                return partial(F.avg_pool2d, x, *window, count_include_pad=False)
            return partial(torch.max_pool2d, x, *window)
        case "global_pool":
            return partial(F.adaptive_avg_pool2d, x, 1)
        case "softmax" | "log_softmax":
            return partial(getattr(torch, operation), x, 1 if "mode" in options else -1)
        case "activation":
            return partial(_ACTIVATIONS[options["kind"]], x)
        case "batch_norm":
            return partial(F.batch_norm, x, *tensors[3:], *tensors[1:3])
        case "batch_norm_training":
            return partial(_batch_norm_training, *tensors)
        case "layer_norm" | "rms_norm":
            return partial(getattr(F, operation), x, x.shape[-1:], *tensors[1:], eps=EPS)
        case "group_norm":
            return partial(F.group_norm, x, options["groups"], *tensors[1:])
        case "attention":
            how = {"is_causal": "causal" in options, "enable_gqa": x.shape[1] != tensors[1].shape[1]}
            return partial(F.scaled_dot_product_attention, *tensors, **how)
        case "take":
            return partial(F.embedding, tensors[1], x)
        case "eltwise":
            return partial(reduce, getattr(torch, options["mode"]), tensors)
        case "reduce":
            return partial(getattr(torch, options["mode"].replace("max", "amax")), x, options["axis"])
        case "concat":
            return partial(torch.cat, tensors, options["axis"])
        case "permute":
            return x.permute(options["axes"]).contiguous
        case "pad":
            return partial(F.pad, x, options["widths"][3] + options["widths"][2], options.get("mode", "constant"))
        case "resize" if "size" in options:
            return partial(F.interpolate, x, options["size"], mode="linear")
        case "resize":
            mode = {"linear": "bilinear", "cubic": "bicubic", "nearest": "nearest"}[options["method"]]
            return partial(F.interpolate, x, scale_factor=options["scale"], mode=mode)
        case "scatter":
            return partial(torch.scatter, x, 0, *tensors[1:])
    return None


def _batch_norm_training(x, scale, bias):
    y, mean, inverse_deviation = torch.native_batch_norm(x, scale, bias, None, None, True, 0.1, 1e-5)
    return y, mean, inverse_deviation**-2 - 1e-5


def _backward(problem: Problem, tensors: list[torch.Tensor], options: dict[str, Any], layout: str) -> Run:
    """PyTorch keeps what its forward pass saves, unless numbanet could be given that too and is not."""

    def forward_operand(index: int) -> torch.Tensor:
        return _tensor(normal(problem.shapes[index], index, problem.dtype), layout)

    match problem.operation, tensors:
        case "conv_backward_data", [dy, w]:
            return _conv_backward(problem, dy, forward_operand(0), w, [True, False, False])
        case "conv_backward_filter", [x, dy]:
            return _conv_backward(problem, dy, x, forward_operand(1), [False, True, False])
        case "conv_backward_bias", [dy]:
            return partial(torch.sum, dy, (0, 2, 3))
        case "softmax_backward", [y, dy]:
            kernel = torch._log_softmax_backward_data if "algorithm" in options else torch._softmax_backward_data
            return partial(kernel, dy, y, 1 if "mode" in options else -1, y.dtype)
        case "activation_backward", [x, dy] if options["kind"] in ("sigmoid", "tanh") and "y" not in options:
            function, kernel = _ACTIVATIONS[options["kind"]], getattr(aten, f"{options['kind']}_backward").default
            return lambda: kernel(dy, function(x))
        case "pool_backward", [x, dy] if not options.keys() & {"indices", "mode"}:
            window = [[options.get(name, options["kernel"])] * 2 for name in ("kernel", "stride")]
            window += [options.get("padding", 0)] * 2, [1, 1], False
            find, route = aten.max_pool2d_with_indices.default, aten.max_pool2d_with_indices_backward.default
            return lambda: route(dy, x, *window, find(x, *window)[1])
        case "batch_norm_backward", [x, dy, scale, mean, var]:
            saved = None, None, mean, (var + 1e-5).rsqrt()
            return partial(aten.native_batch_norm_backward.default, dy, x, scale, *saved, True, 1e-5, [True] * 3)
        case "take_backward", [dy, indices]:
            return partial(aten.embedding_dense_backward.default, dy, indices, options["x_shape"][0], -1, False)
        case "attention_backward", [*inputs, dy]:
            return _by_autograd(problem, inputs, [], dy)
        case "rms_norm_backward", [x, dy, scale]:
            return _by_autograd(problem, [x, scale], [], dy)
        case (("layer_norm_backward" | "group_norm_backward"), [x, dy, scale]):
            return _by_autograd(problem, [x, scale, torch.zeros_like(scale)], [], dy)
        case "cross_entropy_backward", [x, labels]:
            return _by_autograd(problem, [x], [labels], None)
    return _by_autograd(problem, [forward_operand(0)], [], tensors[-1])


def _by_autograd(problem: Problem, inputs: list[torch.Tensor], labels: list[torch.Tensor], dy) -> Run:
    inputs = [x.requires_grad_() for x in inputs]
    with torch.enable_grad():
        y = _forward(problem.operation.removesuffix("_backward"), [*inputs, *labels], problem.options)()
    if all(node is None or hasattr(node, "variable") for node, _ in y.grad_fn.next_functions):
        of_statistics = [None, None] if problem.operation == "group_norm_backward" else []
        return partial(y.grad_fn, dy, *of_statistics)  # a single kernel, called without the cost of the autograd engine
    return partial(torch.autograd.grad, y, inputs, dy, retain_graph=True)


def _per_axis(geometry: dict[str, int], rank: int, *names: str) -> list[list[int]]:
    return [[geometry[name]] * rank for name in names]


def _conv_backward(problem: Problem, dy, x, w, wanted: list[bool]) -> Run:
    window = _per_axis(problem.geometry, x.ndim - 2, "stride", "padding", "dilation")
    rest = False, [0] * (x.ndim - 2), problem.geometry["groups"], wanted
    return partial(aten.convolution_backward.default, dy, x, w, None, *window, *rest)


def _prepared_conv(problem: Problem) -> Case:
    """The oneDNN operator that `torch.compile` calls in a frozen model."""
    (x, w), _ = operands(problem)
    signal = x.ndim == 3  # runs as an image of one row, since PyTorch has no channels-last signals
    x, w = (_tensor(array[:, :, None] if signal else array, "NHWC") for array in (x, w))
    window = [*_per_axis(problem.geometry, w.ndim - 2, "padding", "stride", "dilation"), problem.geometry["groups"]]
    if signal:
        window[0][0] = 0
    w = mkldnn._reorder_convolution_weight(w, *window, x.shape)
    run = partial(mkldnn._convolution_pointwise.default, x, w, None, *window, "none", [], "")
    return Case(run, read=lambda y: _numpy(y)[:, :, 0] if signal else _numpy(y))


def _prepared_dense(x: np.ndarray, w: np.ndarray) -> dict[str, Case]:
    """With the weights stored as `Linear` stores them, and packed as `torch.compile` packs them for oneDNN."""
    rows, weights = torch.from_numpy(x), torch.from_numpy(w).T.contiguous()
    ways = {"linear": partial(F.linear, rows, weights)}
    if torch.backends.mkldnn.is_available():
        packed = mkldnn._reorder_linear_weight(weights, len(x))
        ways["packed"] = partial(mkldnn._linear_pointwise.default, rows, packed, None, "none", [], "")
    return {way: Case(run, _numpy) for way, run in ways.items()}


def network(workload: Workload, way: str) -> Case:
    """A ResNet with batch norm folded. The way "packed" is also channels-last, with its sums and ReLUs fused."""
    if workload.problem.operation in TRAINED:
        return as_case(partial(eager_steps, workload.problem, way))
    (images,), _ = operands(workload.problem)
    name, batch, packed = workload.problem.operation, len(images), way == "packed"
    weights, steps, layers = resnet.state_dict(name), list(resnet.steps(name)), []
    for step in steps:
        w, bias = map(torch.from_numpy, resnet.folded(weights, step))
        window = [[step.padding] * 2, [step.stride] * 2, [1, 1], 1]
        if packed:
            w = mkldnn._reorder_convolution_weight(w, *window, (batch, w.shape[1], step.size, step.size))
        layers.append((w, bias, *window))
    head = [torch.from_numpy(weights[f"fc.{part}"]) for part in ("weight", "bias")]
    last_reader = {value: step.name for step in steps for value in (step.source, step.residual)}

    def fused(x, layer, residual, relu):
        if residual is None:
            return mkldnn._convolution_pointwise.default(x, *layer, "relu" if relu else "none", [], "")
        return mkldnn._convolution_pointwise_.binary(residual, x, *layer, "add", 1.0, "relu", [], "")

    def eager(x, layer, residual, relu):
        w, bias, padding, stride, *_ = layer
        y = F.conv2d(x, w, bias, stride, padding)
        y = y if residual is None else y.add_(residual)
        return y.relu_() if relu else y

    def forward(x: torch.Tensor) -> torch.Tensor:
        values = {"x": x}
        for step, layer in zip(steps, layers):
            y = (fused if packed else eager)(values[step.source], layer, values.get(step.residual), step.relu)
            values = {name: value for name, value in values.items() if last_reader[name] != step.name}
            if step.source == "x":
                values["pool"] = torch.max_pool2d(y, *resnet.STEM_POOL.values())
            else:
                values[step.name] = y
        return F.linear(y.mean((2, 3)), *head)

    return Case(partial(forward, _tensor(images, "NCHW" if way == "NCHW" else "NHWC")), _numpy)


def _on_numpy_arrays(problem: Problem) -> Run:
    (x, *rest), options = operands(problem)
    wrap = torch.from_numpy
    if problem.operation == "softmax":
        return lambda: torch.softmax(wrap(x), -1).numpy()
    w, padding = rest[0], options["padding"]
    return lambda: F.conv2d(wrap(x), wrap(w), padding=padding).numpy()


def cases(workload: Workload, threads: int) -> dict[str, Case]:
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    problem, onednn = workload.problem, torch.backends.mkldnn.is_available()
    arrays, options = operands(problem)
    if workload.group == "tiny-function":
        return {"": Case(_on_numpy_arrays(problem))}
    if problem.operation in TRAINED:
        return {way: network(workload, way) for way in (["NCHW", "NHWC"] if arrays[0].ndim == 4 else [""])}
    if problem.operation in NETWORKS:
        return {way: network(workload, way) for way in ("NCHW", "packed" if onednn else "NHWC")}
    if problem.operation == "dense" and workload.call == Call.PREPARED:
        return _prepared_dense(*arrays)
    if problem.operation in FUNCTIONS:
        return {"": Case(partial(FUNCTIONS[problem.operation], *map(torch.from_numpy, arrays), gelu=F.gelu), _numpy)}
    found = {}
    choice = has_layout(problem) and arrays[0].ndim > 3 and workload.group not in ("one-shot", "new-shapes")
    for layout in ["NCHW", "NHWC"] if choice else [""]:
        tensors = [_tensor(array, layout) for array in arrays]
        if "backward" in problem.operation:
            found[layout] = Case(_backward(problem, tensors, options, layout), _numpy)
        elif run := _forward(problem.operation, tensors, options):
            found[layout] = Case(run, _numpy)
    if problem.operation == "conv" and workload.call != Call.FUNCTION and problem.dtype == np.float32 and onednn:
        found["packed"] = _prepared_conv(problem)
    return found
