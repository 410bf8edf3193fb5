"""Workloads as ONNX models, for the inference engines and for `numbanet.onnx`."""

from typing import Any

import numpy as np

from . import resnet
from .problem import EPS, NETWORKS, Problem, Shape, operands

_UNARY = {"relu": "Relu", "sigmoid": "Sigmoid", "tanh": "Tanh", "gelu": "Gelu", "global_pool": "GlobalAveragePool"}


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[tuple[str, list[str], str, dict[str, Any]]] = []
        self.constants: dict[str, np.ndarray] = {}
        self.inputs: dict[str, np.ndarray] = {}
        self.opset = 20

    def input(self, array: np.ndarray) -> str:
        name = f"x{len(self.inputs)}"
        self.inputs[name] = array
        return name

    def add(self, operator: str, *sources: str | np.ndarray, **attributes: Any) -> str:
        """Appends a node and returns the name of its result. An array among the sources becomes a constant."""
        names = [source if isinstance(source, str) else self._constant(source) for source in sources]
        result = f"y{len(self.nodes)}"
        self.nodes.append((operator, names, result, attributes))
        return result

    def _constant(self, array: np.ndarray) -> str:
        name = f"w{len(self.constants)}"
        self.constants[name] = array
        return name

    def model(self) -> Any:
        from onnx import TensorProto, helper, numpy_helper, shape_inference

        nodes = [helper.make_node(kind, sources, [y], y, **attributes) for kind, sources, y, attributes in self.nodes]
        kind_of = helper.np_dtype_to_tensor_dtype
        inputs = [helper.make_tensor_value_info(name, kind_of(x.dtype), x.shape) for name, x in self.inputs.items()]
        output = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)
        constants = [numpy_helper.from_array(array, name) for name, array in self.constants.items()]
        graph = helper.make_graph(nodes, "workload", inputs, [output], constants)
        model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", self.opset)])
        return shape_inference.infer_shapes(model)


def _window(kernel: int, stride: int | None = None, padding: int = 0, rank: int = 2) -> dict[str, list[int]]:
    return {"kernel_shape": [kernel] * rank, "strides": [stride or kernel] * rank, "pads": [padding] * 2 * rank}


def _conv(graph: _Graph, x: str, w: np.ndarray, *bias: np.ndarray, stride=1, padding=0, dilation=1, groups=1) -> str:
    rank = w.ndim - 2
    window = _window(w.shape[-1], stride, padding, rank)
    return graph.add("Conv", x, w, *bias, dilations=[dilation] * rank, group=groups, **window)


def _group_norm(graph: _Graph, x: str, shape: Shape, scale: np.ndarray, bias: np.ndarray, groups: int) -> None:
    """As PyTorch exports it, which is the form that the engines recognise."""
    if groups == shape[1]:
        graph.add("InstanceNormalization", x, scale, bias, epsilon=EPS)
        return
    rows, ones = graph.add("Reshape", x, np.int64([0, groups, -1])), np.ones(groups, np.float32)
    y = graph.add("Reshape", graph.add("InstanceNormalization", rows, ones, 0 * ones, epsilon=EPS), np.int64(shape))
    graph.add("Add", graph.add("Mul", y, scale[:, None, None]), bias[:, None, None])


def _network(graph: _Graph, x: str, name: str) -> None:
    weights, values = resnet.state_dict(name), {"x": x}
    for step in resnet.steps(name):
        y = _conv(graph, values[step.source], *resnet.folded(weights, step), stride=step.stride, padding=step.padding)
        if step.residual:
            y = graph.add("Add", y, values[step.residual])
        y = values[step.name] = graph.add("Relu", y) if step.relu else y
        if step.source == "x":
            values["pool"] = graph.add("MaxPool", y, **_window(**resnet.STEM_POOL))
    features = graph.add("Flatten", graph.add("GlobalAveragePool", y))
    graph.add("Gemm", features, weights["fc.weight"], weights["fc.bias"], transB=1)


def model_of(problem: Problem) -> tuple[Any, dict[str, np.ndarray]] | None:
    """The model and its inputs by name, or None where ONNX has no such operator. Weights are constants."""
    if "backward" in problem.operation:
        return None
    (first, *rest), options = operands(problem)
    graph = _Graph()
    if problem.operation == "take":
        graph.add("Gather", first, graph.input(rest[0]))
        return graph.model(), graph.inputs
    x = graph.input(first)
    match problem.operation:
        case name if name in NETWORKS:
            _network(graph, x, name)
        case name if name in _UNARY:
            graph.add(_UNARY[name], x)
        case "conv":
            _conv(graph, x, *rest, **options)
        case "matmul":
            graph.add("MatMul", x, graph.input(rest[0]))
        case "dense":
            graph.add("MatMul", x, *rest)
        case "layer_norm":
            graph.add("LayerNormalization", x, *rest, epsilon=EPS)
        case "rms_norm":
            graph.opset = 23
            graph.add("RMSNormalization", x, *rest, epsilon=EPS)
        case "group_norm":
            _group_norm(graph, x, first.shape, *rest, **options)
        case "max_pool" | "avg_pool" as name:
            graph.add("MaxPool" if name == "max_pool" else "AveragePool", x, **_window(**options))
        case "softmax" | "log_softmax" as name:
            graph.add("Softmax" if name == "softmax" else "LogSoftmax", x, axis=1 if "mode" in options else -1)
        case "silu":
            graph.add("Mul", x, graph.add("Sigmoid", x))
        case "lrn":
            graph.add("LRN", x, **options)
        case "batch_norm":
            graph.add("BatchNormalization", x, *rest)
        case "pad":
            graph.add("Pad", x, np.array(options["widths"], np.int64).T.ravel(), mode=options.get("mode", "constant"))
        case "concat":
            graph.add("Concat", x, *map(graph.input, rest), **options)
        case "permute":
            graph.add("Transpose", x, perm=options["axes"])
        case "reduce":
            graph.add(f"Reduce{options['mode'].title()}", x, np.array(options["axis"], np.int64, ndmin=1), keepdims=0)
        case "resize":
            scales = np.array([1, 1, options["scale"], options["scale"]], np.float32)
            graph.add("Resize", x, "", scales, mode=options["method"])
        case _:
            return None
    return graph.model(), graph.inputs
