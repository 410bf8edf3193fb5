"""Builds small ONNX models, and runs them in ONNX Runtime."""

import copy

import numpy as np
import onnx.parser
import onnxruntime
from onnx import helper, numpy_helper

import numbanet as nn

from .network_cases import assert_close


class Graph:
    """Each attribute is an operator: `graph.Relu("x")` appends a node, and returns the name of its result."""

    def __init__(self, /, opset=20, dtype=np.float32, **shapes):
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs = [helper.make_tensor_value_info(name, element, shape) for name, shape in shapes.items()]
        self.opset, self.nodes, self.constants = opset, [], []

    def __getattr__(self, operator):
        def append(*sources, outputs=1, **attributes):
            names = [f"{operator}{len(self.nodes)}_{number}" for number in range(outputs)]
            self.nodes.append(helper.make_node(operator, list(map(self.name, sources)), names, **attributes))
            return names[0] if outputs == 1 else names

        return append

    def name(self, source):
        if isinstance(source, str):
            return source
        self.constants.append(numpy_helper.from_array(np.asarray(source), f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def model(self, *outputs):
        results = map(helper.make_empty_tensor_value_info, outputs or self.nodes[-1].output)
        graph = helper.make_graph(self.nodes, "test", self.inputs, list(results), self.constants)
        return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", self.opset)])


def run_node(operator, x, *constants, opset=20, **attributes):
    """The result of a model of one node, whose first axis has a symbolic size."""
    graph = Graph(opset, x.dtype, x=["batch", *x.shape[1:]])
    getattr(graph, operator)("x", *constants, **attributes)
    return nn.onnx.load(graph.model())(x)[0]


def onnx_runtime(proto):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(proto.SerializeToString(), options, ["CPUExecutionProvider"])


def agrees_with_onnx_runtime(proto, *arrays, tolerance=1e-4):
    """Check that it does, and return the loaded model."""
    session, model = onnx_runtime(proto), nn.onnx.load(proto)
    expected = session.run(None, dict(zip(model.input_names, arrays, strict=True)))
    for found, wanted in zip(model(*arrays), expected, strict=True):
        assert found.dtype == wanted.dtype
        assert_close(found, wanted, tolerance if wanted.dtype.kind == "f" else 0)
    return model


def _rounded_by(node):
    return node.output[0] if node.op_type in ("QuantizeLinear", "DynamicQuantizeLinear") else None


def agrees_but_for_roundings(proto, *arrays, share=1e-3):
    """Check a quantised model, and return it loaded. At most `share` of its roundings may fall the other way.

    One of those tips many later ones, so each layer of ONNX Runtime's graph is given the bytes that numbanet made.
    """
    model, exposed, outputs = nn.onnx.load(proto), copy.deepcopy(proto), [y.name for y in proto.graph.output]
    rounded = [name for name in map(_rounded_by, proto.graph.node) if name]
    inner = [name for name in rounded if name not in outputs]
    exposed.graph.output.extend(map(helper.make_empty_tensor_value_info, inner))
    found = dict(zip(outputs + inner, nn.onnx.load(exposed)(*arrays), strict=True))
    for node in exposed.graph.node:
        node.input[:] = [f"given {name}" if name in rounded else name for name in node.input]
    for name in rounded:
        element = helper.np_dtype_to_tensor_dtype(found[name].dtype)
        exposed.graph.input.append(helper.make_tensor_value_info(f"given {name}", element, None))
    feed = dict(zip(model.input_names, arrays, strict=True)) | {f"given {name}": found[name] for name in rounded}
    expected = dict(zip(found, onnx_runtime(exposed).run(None, feed), strict=True))
    gaps = np.concatenate([abs(found[name].astype(int) - expected[name]).ravel() for name in rounded])
    assert gaps.max() <= 1 and gaps.mean() <= share
    for name, y in zip(outputs, model(*arrays), strict=True):
        np.testing.assert_array_equal(y, found[name], strict=True)
        if name not in rounded:
            assert_close(y, expected[name], 1e-5)
    return model


def latest_program(model):
    return model._runner.start.stages[0][1].programs.newest


def operations_of(model):
    return [label.title for label in latest_program(model).operations]


def stages_of(model):
    """For each stage of the newest run, how many translations of it there are."""
    junction, counts = model._runner.start, []
    while junction:
        counts.append(len(junction.stages))
        junction = junction.stages[0][2]
    return counts


def one_node(operator, *arrays, opset=20, outputs=1, **attributes):
    """A model whose inputs are these arrays, with every size open, and the arrays that are not left out."""
    graph, given = Graph(opset), {f"x{n}": np.asarray(x) for n, x in enumerate(arrays) if x is not None}
    for name, x in given.items():
        element = helper.np_dtype_to_tensor_dtype(x.dtype)
        graph.inputs.append(helper.make_tensor_value_info(name, element, [None] * x.ndim))
    getattr(graph, operator)(*[f"x{n}" * (x is not None) for n, x in enumerate(arrays)], outputs=outputs, **attributes)
    return graph.model(), *given.values()


def run_on_inputs(operator, *arrays, **options):
    proto, *given = one_node(operator, *arrays, **options)
    results = nn.onnx.load(proto)(*given)
    return results if len(results) > 1 else results[0]


def parsed_model(text, opset=18):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}]> test {text}')
