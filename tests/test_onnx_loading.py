"""Files as other tools write them: unsorted nodes, functions, old and new opsets, and external data."""

import importlib
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import onnx.parser
import pytest

import numbanet as nn
from numbanet.onnx import _running

from .network_cases import assert_close
from .onnx_cases import Graph, run_node

FLOAT = np.float32


def parsed(body, functions="", opset=18):
    head = f'<ir_version: 10, opset_import: ["": {opset}, "own": 1]>'
    return onnx.parser.parse_model(f"{head} test (float[batch, 2, 2] x) => (y) {{ {body} }} {functions}")


def function(text, opset=18):
    return f'<domain: "own", opset_import: ["": {opset}, "own": 1]> {text}\n'


X = FLOAT([[[1, -2], [3, 4]]])


def test_nodes_may_come_in_any_order_in_functions_too():
    double = function("Double (a) => (b) { b = Add(c, c) c = Relu(a) }")
    proto = parsed("y = Sub(c, x) c = own.Double(a) a = Abs(x)", double)
    stored = proto.SerializeToString()
    assert nn.onnx.load(proto)(X)[0].tolist() == [[[1, 6], [3, 4]]]
    assert proto.SerializeToString() == stored


def test_a_long_chain_in_reverse():
    body = " ".join(f"v{step + 1} = Identity(v{step})" for step in reversed(range(2000)))
    assert nn.onnx.load(parsed(f"y = Abs(v2000) {body} v0 = Identity(x)"))(X)[0].tolist() == abs(X).tolist()


@pytest.mark.parametrize(
    ("body", "functions", "message"),
    [
        ("y = Add(x, a) a = Relu(y)", "", "node '[ya]' is part of a cycle"),
        ("y = Add(x, y)", "", "the Add node 'y' is part of a cycle"),
        ("y = own.F(x)", function("F (a) => (b) { b = Add(a, c) c = Relu(b) }"), "cycle"),
        ("y = own.F(x)", function("F (a) => (b) { b = own.F(a) }"), "'F' calls itself"),
        ("y = own.F(x)", function("F (a) => (b) { b = Add(a, x) }"), "before it is defined"),
        ("y = own.F(x, x)", function("F (a) => (b) { b = Relu(a) }"), "too many inputs"),
        ("y = Relu(x) y = Abs(x)", "", "defines 'y' twice"),
        ("y = Relu(x) x = Abs(y)", "", "defines 'x' twice"),
        ('y = Sum(x, "", x)', "", "none of its inputs may be left out"),
    ],
)
def test_graphs_without_a_meaning_are_refused(body, functions, message):
    with pytest.raises(ValueError, match=message):
        nn.onnx.load(parsed(body, functions))


@pytest.mark.parametrize(("outer", "inner"), [(18, 11), (11, 18)])
def test_a_function_keeps_the_meaning_of_its_own_opset(outer, inner):
    soft = function("Soft (a) => (b) { b = Softmax<axis = 1>(a) }", inner)
    (y,) = nn.onnx.load(parsed("a = own.Soft(x) b = Softmax<axis = 1>(x) y = Sub(a, b)", soft, outer))(X)
    by_opset = {11: np.exp(X) / np.exp(X).sum(), 18: np.exp(X) / np.exp(X).sum(1, keepdims=True)}
    assert_close(y, by_opset[inner] - by_opset[outer])


def test_functions_nest_and_take_attributes_and_optional_arguments():
    leaky = "Leaky <slope: float = 0.5> (a, top) => (b, unused) { c = LeakyRelu<alpha: float = @slope>(a) "
    leaky += 'b = Clip(c, "", top) unused = Abs(a) }'
    outer = "Outer <rate> (a, top) => (b) { b = own.Leaky<slope: float = @rate>(a, top) }"
    body = "two = Constant<value_float = 2.0>() a = own.Outer(x) b = own.Outer<rate = 3.0>(x, two) y = Add(a, b)"
    (y,) = nn.onnx.load(parsed(body, function(leaky) + function(outer, 13)))(X)
    assert y.tolist() == [[[2, -7], [5, 6]]]


def test_opsets_that_are_too_new_are_refused():
    spelled_out, second_entry = parsed("y = Relu(x)", opset=99), parsed("y = Relu(x)")
    spelled_out.opset_import[0].domain = "ai.onnx"
    second_entry.opset_import.add(domain="ai.onnx", version=99)
    in_function = parsed("y = own.F(x)", function("F (a) => (b) { b = Relu(a) }", 99))
    for proto in (parsed("y = Relu(x)", opset=99), spelled_out, second_entry, in_function):
        with pytest.raises(ValueError, match=r"opset 99, but the newest .* is 29"):
            nn.onnx.load(proto)
    unread = parsed("y = Relu(x)", opset=29)
    unread.opset_import.add(domain="ai.onnx.ml", version=99)
    assert nn.onnx.load(unread)(X)[0].min() == 0


ONES = np.ones(2, FLOAT)
OLD_NODES = {
    "along an axis": (6, "Add", [FLOAT([10, 20])], {"broadcast": 1, "axis": 1}, [[[11, 8], [23, 24]]]),
    "by suffix": (6, "Sub", [FLOAT([10, 20])], {"broadcast": 1}, [[[-9, -22], [-7, -16]]]),
    "one number": (1, "Mul", [FLOAT([[2]])], {"broadcast": 1, "axis": 2}, 2 * X),
    "memory hint": (1, "Relu", [], {"consumed_inputs": [0]}, [[[1, 0], [3, 4]]]),
    "test mode": (6, "BatchNormalization", [ONES] * 4, {"is_test": 1, "epsilon": 3.0}, (X + 1) / 2),
    "spatial": (7, "BatchNormalization", [ONES] * 4, {"spatial": 1, "epsilon": 3.0}, (X + 1) / 2),
    "per cell": (7, "BatchNormalization", [X[0]] * 3 + [X[0] ** 2], {"spatial": 0}, X),
    "named type": (1, "Cast", [], {"to": "FLOAT"}, X),
    "default axis": (1, "Concat", [X], {}, np.concatenate([X, X], 1)),
    "dropout": (6, "Dropout", [], {"is_test": 1, "ratio": 0.3}, X),
    "paddings": (1, "Pad", [], {"paddings": [0, 0, 1, 0, 0, 0], "value": 7.0}, [[[7, 1, -2], [7, 3, 4]]]),
    "shape": (1, "Reshape", [], {"shape": [0, -1]}, [[1, -2, 3, 4]]),
    "rounded constants": (1, "Selu", [], {}, 1.0507 * np.where(X > 0, X, 1.6732 * np.expm1(X))),
    "sizes as floats": (1, "Split", [FLOAT([2])], {"axis": 1}, X),
    "scales": (7, "Upsample", [], {"scales": [1.0, 1.0, 2.0]}, X.repeat(2, 2)),
    "pool": (1, "MaxPool", [], {"kernel_shape": [2]}, [[[1], [4]]]),
}


@pytest.mark.parametrize("name", OLD_NODES)
def test_opsets_below_9(name):
    opset, operator, constants, attributes, expected = OLD_NODES[name]
    assert_close(run_node(operator, X, *constants, opset=opset, **attributes), expected, 1e-6)


def test_old_gemm_upsample_and_training_dropout():
    assert run_node("Gemm", X[0], X[0], ONES, opset=6, broadcast=1).tolist() == [[-4, -9], [16, 11]]
    y = run_node("Upsample", X[None], opset=1, height_scale=1.0, width_scale=2.0, mode="bilinear")
    assert y.tolist() == [[[[1, -0.5, -2, -2], [3, 3.5, 4, 4]]]]
    assert set(run_node("Dropout", np.ones(400, np.float32), opset=6, is_test=0, ratio=0.75).tolist()) == {0, 4}


def test_bfloat16_weights():
    weights = np.array([1.5, -300], ml_dtypes.bfloat16)
    assert run_node("Add", weights, weights).tolist() == [3, -600]


def test_an_old_onnx_is_refused_with_a_command_that_works(monkeypatch):
    monkeypatch.setattr(onnx, "__version__", "1.18.0")
    with pytest.raises(ImportError, match=r'pip install "onnx>=1\.19"'):
        importlib.reload(nn.onnx)


def with_external_data(location):
    """x + an initializer + a Constant + a sparse initializer, which all hold the file's two numbers."""
    graph = Graph(x=[2])
    graph.Sum("x", ONES, graph.Constant(value=onnx.numpy_helper.from_array(ONES)), "sparse")
    proto = graph.model()
    values, indices = onnx.numpy_helper.from_array(ONES, "sparse"), onnx.numpy_helper.from_array(np.arange(2))
    sparse = proto.graph.sparse_initializer.add(values=values, indices=indices, dims=[2])
    for tensor in (proto.graph.initializer[0], proto.graph.node[0].attribute[0].t, sparse.values):
        onnx.external_data_helper.set_external_data(tensor, location)
        tensor.ClearField("raw_data")
    return proto.SerializeToString()


def lay_out(root, location, links):
    """A cache with the model and its data as blobs, copies of the data elsewhere, and these links."""
    files = dict.fromkeys(
        ["repo/blobs/data", "blobs/ab/data", "other/data", "repo/snapshots/1/plain"], X[0, 0].tobytes()
    )
    files |= dict.fromkeys(
        ["repo/blobs/model", "blobs/cd/model", "repo/snapshots/1/plain.onnx"], with_external_data(location)
    )
    for name in [*files, *links]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (root / name).write_bytes(content)
    for name, target in links.items():
        (root / name).symlink_to(os.path.relpath(root / target, (root / name).parent))


SNAPSHOT = "repo/snapshots/1/"
MODEL, DATA = SNAPSHOT + "model.onnx", SNAPSHOT + "data"
SHARED = {"repo/blobs/m": "blobs/cd/model", "repo/blobs/d": "blobs/ab/data"}


@pytest.mark.parametrize(
    ("model", "location", "links"),
    [
        (SNAPSHOT + "plain.onnx", "./plain", {}),
        ("link/plain.onnx", "plain", {"link": SNAPSHOT}),
        (MODEL, "plain", {MODEL: "repo/blobs/model"}),
        (MODEL, "data", {MODEL: "repo/blobs/model", DATA: "repo/blobs/data"}),
        (MODEL, "sub/data", {MODEL: "repo/blobs/model", SNAPSHOT + "sub/data": "repo/blobs/data"}),
        (SNAPSHOT + "sub/m", "d", {SNAPSHOT + "sub/m": "repo/blobs/model", SNAPSHOT + "sub/d": "repo/blobs/data"}),
        (MODEL, "data", {MODEL: "repo/blobs/model", DATA: "repo/blobs/d", **SHARED}),
        (MODEL, "data", {MODEL: "repo/blobs/m", DATA: "repo/blobs/d", **SHARED}),
    ],
)
def test_external_data_beside_the_model_or_in_hugging_faces_cache(model, location, links, tmp_path, monkeypatch):
    lay_out(tmp_path, location, links)
    monkeypatch.chdir(tmp_path)
    for path in (model, tmp_path / model):
        assert nn.onnx.load(path)(ONES)[0].tolist() == [4, -5]


@pytest.mark.parametrize(
    ("location", "links"),
    [
        ("data", {DATA: "other/data"}),
        ("data", {DATA: "blobs/ab/data"}),
        ("data", {DATA: "repo/blobs/onward", "repo/blobs/onward": "other/data"}),
        ("data", {DATA: "repo/blobs/missing"}),
        ("data", {DATA: DATA}),
        ("folder/data", {SNAPSHOT + "folder": "other"}),
        ("folder/data", {SNAPSHOT + "folder": "repo/blobs"}),
        ("../../blobs/data", {}),
        ("sub/../../../../other/data", {}),
        ("{root}/other/data", {}),
        ("{root}/repo/blobs/data", {}),
        ("", {}),
    ],
)
def test_external_data_anywhere_else_is_refused(location, links, tmp_path):
    lay_out(tmp_path, location.format(root=tmp_path), {MODEL: "repo/blobs/model", **links})
    for model in (MODEL, SNAPSHOT + "plain.onnx"):
        with pytest.raises(ValueError, match="external data"):
            nn.onnx.load(tmp_path / model)


def test_a_model_that_is_no_link_follows_none(tmp_path):
    lay_out(tmp_path, "data", {DATA: "repo/blobs/data"})
    with pytest.raises(ValueError, match="reached by a link"):
        nn.onnx.load(tmp_path / SNAPSHOT / "plain.onnx")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this platform cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_while_another_thread_builds_a_program(monkeypatch):
    model, building, forked = nn.onnx.load(parsed("y = Relu(x)")), threading.Event(), threading.Event()
    trace = _running.traced

    def trace_after_the_fork(*args, **options):
        monkeypatch.undo()
        building.set()
        forked.wait()
        return trace(*args, **options)

    monkeypatch.setattr(_running, "traced", trace_after_the_fork)
    with ThreadPoolExecutor(1) as pool:
        in_thread = pool.submit(model, X)
        building.wait()
        if not (child := os.fork()):
            try:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(120)
                os._exit(int(model(X)[0].sum()))
            finally:
                os._exit(1)
        forked.set()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == in_thread.result()[0].sum() == 8
