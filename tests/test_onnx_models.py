"""Loading and calling ONNX models, and graphs that ONNX's own tests do not reach."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import numbanet as nn

from .network_cases import EXAMPLES, Weights, assert_close
from .onnx_cases import Graph, agrees_with_onnx_runtime, latest_program, operations_of


def conv(graph, make, x, inputs=4, outputs=4):
    return graph.Conv(x, make.filters(outputs, inputs, 3, 3), make.normal(outputs), pads=[1] * 4)


def two_convolutions(shape=("batch", 4, "height", "width"), opset=20):
    graph, make = Graph(opset, x=shape), Weights()
    return graph, make, conv(graph, make, graph.Relu(conv(graph, make, "x")))


def shuffle(g, make, y):
    return g.Reshape(g.Transpose(g.Reshape(y, [0, 2, 2, 5, 6]), perm=[0, 2, 1, 3, 4]), [0, 4, 5, 6])


def resized_like(g, make, y):
    sizes = g.Concat(g.Slice(g.Shape(y), [0], [2]), g.Mul(g.Shape("x", start=2), [2, 3]), axis=0)
    return g.Resize(y, "", "", sizes, mode="linear")


# What stands between two convolutions, and what runs for it.
BETWEEN = {
    "scale and shift": (lambda g, make, y: g.Add(g.Mul(make.normal(4, 1, 1), y), make.normal(1, 4, 1, 1)), []),
    "norm, sum, clip": (
        lambda g, make, y: g.Clip(g.Sum(g.BatchNormalization(y, *make.statistics(4)), "x"), *np.float32([0, 6])),
        [],
    ),
    "silu": (lambda g, make, y: g.Mul(g.Sigmoid(y), y), []),
    "hard swish": (lambda g, make, y: g.Mul(y, g.HardSigmoid(y, alpha=1 / 6)), []),
    "another gate": (lambda g, make, y: g.Mul(y, g.HardSigmoid(y)), ["activation", "multiply"]),
    "shuffle": (shuffle, ["reshape", "permute", "reshape"]),
    "split": (
        lambda g, make, y: g.Concat(*g.Split(y, [1, 3], axis=1, outputs=2)[::-1], axis=-3),
        ["slice", "slice", "concat"],
    ),
    "gather": (lambda g, make, y: g.Gather(y, [3, -1, 0, 1], axis=1), ["take"]),
    "backwards": (lambda g, make, y: g.Slice(y, [-1, -100], [-100, -100], [3, 2], [-2, -1]), ["slice"]),
    "pad": (lambda g, make, y: g.Pad(y, [0, 0, 1, 2, 0, 0, 0, 1], mode="reflect"), ["pad"]),
    "centred": (
        lambda g, make, y: g.Div(g.Sub(y, g.ReduceMean(y, [2, 3])), make.statistics(6)[0]),
        ["reduce", "subtract", "divide"],
    ),
    "resized": (resized_like, ["resize"]),
    "cast": (lambda g, make, y: g.Cast(g.Cast(g.Dropout(y), to=11), to=1), ["cast", "cast"]),
}


@pytest.mark.parametrize("name", BETWEEN)
def test_tensors_stay_channels_last_between_convolutions(name):
    (graph, make, y), (between, expected) = two_convolutions(), BETWEEN[name]
    conv(graph, make, between(graph, make, y))
    model = agrees_with_onnx_runtime(graph.model(), make.normal(2, 4, 5, 6))
    assert operations_of(model) == ["permute", "conv", "conv", *expected, "conv", "permute"]


def test_outputs_that_are_intermediates_inputs_and_constants():
    graph, make, y = two_convolutions()
    pooled = graph.MaxPool(y, kernel_shape=[2, 2], storage_order=1, outputs=2)
    proto = graph.model(y, graph.Relu(y), graph.Identity(y), graph.Identity("x"), graph.Shape(y), *pooled)
    x = make.normal(2, 4, 5, 6)
    model = agrees_with_onnx_runtime(proto, x)
    first = model(x)
    for result in first:
        result[...] = 0
    assert x.all()
    assert all(result.any() and result.flags.c_contiguous for result in model(x))


FLOAT = np.float32
NODES = {
    "softmax of opset 9": (9, lambda g: g.Softmax("x", axis=2)),
    "log softmax of opset 11": (11, lambda g: g.LogSoftmax("x")),
    "clip by attribute": (9, lambda g: g.Clip("x", max=0.5)),
    "pad by attribute": (10, lambda g: g.Pad("x", pads=[0, 1, 0, 2, 0, 0, -1, 1], value=3.0)),
    "slice by attribute": (9, lambda g: g.Slice("x", starts=[1], ends=[100], axes=[2])),
    "split by attribute": (11, lambda g: g.Split("x", split=[1, 2], axis=1, outputs=2)),
    "axes by attribute": (11, lambda g: g.Squeeze(g.Unsqueeze(g.ReduceL2("x", axes=[-1]), axes=[0, -1]))),
    "overhang": (
        19,
        lambda g: g.AveragePool("x", kernel_shape=[2, 2], strides=[2, 2], count_include_pad=1, ceil_mode=1),
    ),
    "no axes": (18, lambda g: g.ReduceSumSquare("x", noop_with_empty_axes=1)),
    "upsample": (9, lambda g: g.Upsample("x", FLOAT([1, 1, 2, 1.5]))),
    "resize of opset 10": (10, lambda g: g.Resize("x", FLOAT([1, 1, 0.6, 0.4]))),
    "linear of opset 10": (10, lambda g: g.Resize("x", FLOAT([1, 1, 2, 0.5]), mode="linear")),
    "resize any axis": (13, lambda g: g.Resize("x", "", FLOAT([2, 2, 1, 3]))),
    "resize NHWC": (13, lambda g: g.Resize("x", "", FLOAT([1, 2, 3, 1]), mode="linear")),
    "half a cell on": (
        11,
        lambda g: g.Resize("x", FLOAT([]), FLOAT([1, 1, 3, 2]), coordinate_transformation_mode="tf_half_pixel_for_nn"),
    ),
    "in proportion": (
        18,
        lambda g: g.Resize("x", "", "", [20, 8], axes=[2, 3], keep_aspect_ratio_policy="not_larger", mode="linear"),
    ),
    "transposed to a shape": (
        11,
        lambda g: g.ConvTranspose("x", Weights().normal(3, 2, 3, 3), strides=[2, 2], output_shape=[10, 12]),
    ),
    "transposed, same lower": (
        11,
        lambda g: g.ConvTranspose("x", Weights().normal(3, 2, 3, 3), strides=[2, 2], auto_pad="SAME_LOWER"),
    ),
    "integer reduction": (18, lambda g: g.ReduceSum(g.Abs(g.Cast(g.Mul("x", FLOAT(9)), to=6)), [1])),
}


@pytest.mark.parametrize("name", NODES)
def test_older_opsets_and_rare_attributes(name):
    opset, build = NODES[name]
    graph = Graph(opset, x=(2, 3, 5, 6))
    build(graph)
    agrees_with_onnx_runtime(graph.model(), Weights().normal(2, 3, 5, 6))


def test_one_translation_serves_all_shapes_and_their_programs_share_weights():
    graph, make = Graph(x=("batch", 64)), Weights()
    w = make.normal(64, 512)
    graph.MatMul("x", w)
    model, weights = nn.onnx.load(graph.model()), []
    for batch in range(20, 60):
        x = make.normal(batch, 64)
        assert_close(model(x)[0], x @ w)
        weights.append(max(latest_program(model).table.constants.values(), key=np.size))
    assert len(model._runner.start.stages) == 1
    assert len({array.ctypes.data for array in weights}) <= 2


def test_threads_share_a_model():
    graph, make, _ = two_convolutions()
    inputs = [make.normal(1, 4, 5, 3 + index % 4) for index in range(16)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(nn.onnx.load(graph.model()), inputs))
    model = nn.onnx.load(graph.model())
    for x, (y,) in zip(inputs, results):
        np.testing.assert_array_equal(y, model(x)[0])


@pytest.mark.parametrize("rows", [1, 500])
def test_an_input_may_decide_a_shape(rows):
    graph = Graph(x=[12], sizes=[rows, 2])
    graph.Relu(graph.Reshape("x", graph.Cast(graph.ReduceMax("sizes", [0], keepdims=0), to=7)))
    model, x = nn.onnx.load(graph.model()), np.arange(12, dtype=np.float32)
    for shape in [(3, 4), (2, 6), (3, 4)]:
        np.testing.assert_array_equal(model(x, np.tile(FLOAT(shape), (rows, 1)))[0], x.reshape(shape))


def test_gather_checks_its_indices_at_each_call():
    graph = Graph(dtype=np.int64, indices=[2])
    graph.Gather(FLOAT([[1, 2], [3, 4]]), "indices")
    model = nn.onnx.load(graph.model())
    assert model([1, -2])[0].tolist() == [[3, 4], [1, 2]]
    for index in (2, -3, 2**62, -(2**63)):
        with pytest.raises(ValueError, match="outside its axis of 2"):
            model([0, index])


def test_inputs_by_name_and_in_place_of_an_initializer():
    graph = Graph(**{"input.1": [1], "self": [1], "constant0": [1]})
    graph.Sub(graph.Sub("input.1", "self"), FLOAT([100]))
    model = nn.onnx.load(graph.model())
    assert model.input_names == ["input.1", "self"]
    assert model([5], [2])[0] == model(**{"self": [2], "input.1": [5]})[0] == -97
    assert model([5], self=[2], constant0=[1])[0] == 2


def test_lists_are_converted_only_without_loss():
    graph = Graph(dtype=np.uint8, x=[1])
    graph.Identity("x")
    model = nn.onnx.load(graph.model())
    assert model([255])[0].tolist() == [255]
    for value in (256, -1, 0.5):
        with pytest.raises(TypeError, match="takes uint8"):
            model([value])


GOOD = np.zeros((1, 4, 5, 5), np.float32)


@pytest.mark.parametrize(
    ("arrays", "named", "error", "message"),
    [
        ([], {"image": GOOD}, TypeError, r"'image' is no input.*\['x'\]"),
        ([], {}, TypeError, "'x' is missing"),
        ([GOOD], {"x": GOOD}, TypeError, "twice"),
        ([GOOD, GOOD], {}, TypeError, "2 arrays"),
        ([GOOD[0]], {}, ValueError, r"rank 4: \[batch, 4, height, width\]"),
        ([GOOD[:, :3]], {}, ValueError, r"shape \(1, 3, 5, 5\)"),
        ([GOOD.astype(float)], {}, TypeError, "float64, but the model takes float32"),
        ([GOOD[:, :, :0]], {}, ValueError, "in the Conv node"),
    ],
)
def test_wrong_inputs_are_named(arrays, named, error, message):
    with pytest.raises(error, match=message):
        nn.onnx.load(two_convolutions()[0].model())(*arrays, **named)


def test_every_unsupported_operator_is_listed_at_load():
    graph = Graph(6, x=[1])
    graph.Relu(graph.Gelu(graph.Custom(graph.Unheard(graph.StringSplit(graph.Unheard("x"))), domain="mine")))
    with pytest.raises(ValueError, match=r"support: Gelu of opset 6, StringSplit, Unheard, mine\.Custom$"):
        nn.onnx.load(graph.model())


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda graph: graph.node.pop(0), "before it is defined"),
        (lambda graph: graph.node.pop(), "nothing computes"),
        (lambda graph: graph.node[1].input.append("x"), "Relu node.*invalid"),
        (lambda graph: graph.initializer[0].dims.append(2), "tensor 'constant0' is damaged"),
    ],
)
def test_damaged_graphs_are_refused(damage, message):
    proto = two_convolutions()[0].model()
    damage(proto.graph)
    with pytest.raises(ValueError, match=message):
        nn.onnx.load(proto)


def test_damaged_files_are_refused(tmp_path):
    path, data = tmp_path / "model.onnx", two_convolutions()[0].model().SerializeToString()
    with pytest.raises(FileNotFoundError):
        nn.onnx.load(path)
    for damaged in (b"", b"not a model", data[:100], data[:-3]):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            nn.onnx.load(path)


@pytest.mark.parametrize(
    "text", ["version https://git-lfs.github.com/spec/v1", "<!DOCTYPE html>", '{"ir_version": "9"}']
)
def test_a_file_of_another_kind_shows_its_beginning(text, tmp_path):
    (path := tmp_path / "modèle 1.ONNX").write_text(text)
    with pytest.raises(ValueError, match=f"modèle 1.ONNX is .* no ONNX model .* begins with b'{text[:15]}"):
        nn.onnx.load(path)
    with path.open() as file, pytest.raises(TypeError, match="binary mode"):
        nn.onnx.load(file)


def test_external_data(tmp_path):
    proto, path, weights = two_convolutions()[0].model(), tmp_path / "model.onnx", tmp_path / "weights"
    wanted = nn.onnx.load(proto.SerializeToString())(GOOD)
    onnx.save(proto, path, save_as_external_data=True, location="weights", size_threshold=0)
    np.testing.assert_array_equal(nn.onnx.load(path)(GOOD), wanted)
    with pytest.raises(ValueError, match=r"external data.*not loaded"):
        nn.onnx.load(proto)
    for damage in (lambda: weights.write_bytes(b"short"), weights.unlink):
        damage()
        with pytest.raises(ValueError, match=r"external data.*missing or damaged"):
            nn.onnx.load(path)


def test_onnx_is_imported_on_first_use():
    code = "import sys, numbanet as nn; assert 'onnx' not in sys.modules; nn.layers.Conv, nn.onnx.load"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=EXAMPLES.parent)
