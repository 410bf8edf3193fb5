"""Corners of single operators: sizes from scales, what is left out or empty, and integers that no float holds."""

import itertools
import math

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import numbanet as nn

from .network_cases import Weights, assert_close
from .onnx_cases import Graph, agrees_with_onnx_runtime, onnx_runtime, run_node

FLOAT, NOTHING = np.float32, np.int64([])


@pytest.mark.parametrize(("cells", "size"), [(3, 100), (13, 33), (63, 125), (640, 513)])
@pytest.mark.parametrize("operator", ["Resize", "Upsample"])
def test_a_scale_that_is_a_quotient_gives_its_size(operator, cells, size):
    x, scales = np.arange(cells, dtype=FLOAT)[None], FLOAT([1, size / cells])
    y = run_node(operator, x, scales, opset=9 if operator == "Upsample" else 10, mode="linear")
    assert_close(y, np.minimum(np.arange(size) * cells / size, cells - 1)[None], 1e-6)


def test_sizes_from_scales_are_onnx_runtimes():
    graph, random = Graph(x=["cells"], scales=[1]), np.random.default_rng(0)
    graph.Resize("x", "", "scales")
    session, model = onnx_runtime(graph.model()), nn.onnx.load(graph.model())
    pairs = [*itertools.product((7, 23, 41, 49), range(1, 40)), *random.integers(1, 2000, (100, 2)).tolist()]
    for cells, scale in [(cells, size / cells) for cells, size in pairs] + [(10, 0.7), (100, 0.29), (5, 0.1)]:
        inputs = {"x": np.ones(cells, FLOAT), "scales": FLOAT([scale])}
        assert model(**inputs)[0].shape == session.run(None, inputs)[0].shape, (cells, scale)


@pytest.mark.parametrize("scale", [0, -1, np.nan, np.inf, 3e38, 1e20])
def test_impossible_scales(scale):
    with pytest.raises(ValueError, match="in the Resize node"):
        run_node("Resize", np.ones((1, 3), FLOAT), "", FLOAT([1, scale]))


def test_keeping_the_aspect_ratio_keeps_the_common_scale():
    options = {"keep_aspect_ratio_policy": "not_larger", "coordinate_transformation_mode": "half_pixel_symmetric"}
    y = run_node("Resize", np.arange(1, 16, dtype=FLOAT).reshape(3, 5), "", "", [5, 9], mode="linear", **options)
    assert y.shape == (5, 8)
    assert_close(y[0, :3], [1, 1.5, 2.1], 1e-6)


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
@pytest.mark.parametrize("coordinates", ["half_pixel", "half_pixel_symmetric", "align_corners", "tf_crop_and_resize"])
@pytest.mark.parametrize("filtering", [{}, {"antialias": 1}, {"exclude_outside": 1, "mode": "cubic"}], ids=str)
def test_every_sampling_in_proportion(filtering, coordinates, policy):
    x, options = Weights().normal(1, 2, 7, 11), {"mode": "linear", "keep_aspect_ratio_policy": policy, **filtering}
    for sizes in ([4, 5], [12, 26]):
        graph, roi = Graph(x=x.shape), FLOAT([0.125, 0.25, 0.75, 0.875]) if "crop" in coordinates else ""
        graph.Resize("x", roi, "", sizes, axes=[2, 3], coordinate_transformation_mode=coordinates, **options)
        assert_close(nn.onnx.load(graph.model())(x)[0], ReferenceEvaluator(graph.model()).run(None, {"x": x})[0])


def test_interpolated_integers_are_rounded_and_saturate():
    assert (run_node("Resize", np.full((7, 9), 255, np.uint8), "", "", [23, 31], mode="cubic") == 255).all()
    y = run_node("Resize", np.uint8([[0, 0, 255, 255]]), "", "", [1, 8], mode="cubic")
    assert y.tolist() == [[0, 0, 0, 58, 197, 255, 255, 255]]
    assert run_node("Resize", np.int32([[2**30 + 1] * 2]), "", "", [1, 3], mode="linear").tolist() == [[2**30 + 1] * 3]


def with_outputs(graph, *names):
    graph.nodes[-1].output[:] = names
    return graph.model(*filter(None, names))


@pytest.mark.parametrize("names", [("a", "b", ""), ("", "b", "c"), ("a", "", "")])
@pytest.mark.parametrize(("opset", "options"), [(18, {"num_outputs": 3}), (13, {}), (11, {"split": [2, 2, 2]})])
def test_split_counts_the_outputs_that_are_left_out(opset, options, names):
    graph = Graph(opset, x=[6])
    graph.Split("x", **options)
    parts = nn.onnx.load(with_outputs(graph, *names))([1, 2, 3, 4, 5, 6])
    assert [part.tolist() for part in parts] == list(itertools.compress([[1, 2], [3, 4], [5, 6]], names))


@pytest.mark.parametrize(
    ("opset", "operator", "constants", "options", "names", "expected"),
    [
        (20, "MaxPool", [], {"kernel_shape": [2], "auto_pad": ""}, ["y", ""], [[[3]]]),
        (20, "Dropout", ["", ""], {}, ["y", ""], [[[1, 3]]]),
        (9, "BatchNormalization", [FLOAT([1])] * 4, {"epsilon": 0.0}, ["y", "", "", "", ""], [[[1, 3]]]),
        (15, "BatchNormalization", [FLOAT([1])] * 4, {"epsilon": 0.0, "training_mode": 1}, ["y", "", ""], [[[0, 2]]]),
        (9, "BatchNormalization", [FLOAT([1])] * 4, {}, ["y", "", "", "mean", ""], [2]),
    ],
)
def test_other_outputs_that_are_left_out(opset, operator, constants, options, names, expected):
    graph = Graph(opset, x=[1, 1, 2])
    getattr(graph, operator)("x", *constants, **options)
    assert nn.onnx.load(with_outputs(graph, *names))([[[1, 3]]])[-1].tolist() == expected


X = np.arange(6, dtype=FLOAT).reshape(1, 2, 3)


@pytest.mark.parametrize(
    ("operator", "constants", "options"),
    [
        ("Pad", [NOTHING, "", NOTHING], {}),
        ("Pad", [NOTHING, "", NOTHING], {"mode": "reflect"}),
        ("Squeeze", [NOTHING], {}),
        ("Unsqueeze", [NOTHING], {}),
        ("Slice", [NOTHING] * 4, {}),
        ("ReduceL1", [NOTHING], {"noop_with_empty_axes": 1}),
    ],
)
def test_empty_axes_are_no_axes(operator, constants, options):
    np.testing.assert_array_equal(run_node(operator, X, *constants, **options), X, strict=True)


@pytest.mark.parametrize(
    ("opset", "operator", "constants"),
    [(11, "Squeeze", []), (11, "ReduceSum", []), (18, "Resize", ["", FLOAT([1, 1, 2])])],
)
def test_an_empty_attribute_means_every_axis(opset, operator, constants):
    graph = Graph(opset, x=X.shape)
    getattr(graph, operator)("x", *constants)
    graph.nodes[-1].attribute.add(name="axes", type=onnx.AttributeProto.INTS)
    agrees_with_onnx_runtime(graph.model(), X)


@pytest.mark.parametrize(
    ("operator", "constants", "options", "message"),
    [
        ("Pad", [[0, 0, 1, 0, 0, 1], "", NOTHING], {}, "each of 0 axes"),
        ("Pad", [[1, 2, 3, 4], "", [2, -1]], {}, "no axis twice"),
        ("Slice", [[0], [1], NOTHING], {}, "equally long"),
        ("Slice", [[0, 1], [2, 3], [2, -1]], {}, "no axis twice"),
        ("Resize", ["", FLOAT([2, 3])], {"axes": [2, -1]}, "no axis twice"),
        ("Split", [], {"num_outputs": 3}, "num_outputs is 3"),
    ],
)
def test_lists_that_contradict_each_other(operator, constants, options, message):
    with pytest.raises(ValueError, match=message):
        run_node(operator, X, *constants, **options)


BIG = 2**53 + 1


@pytest.mark.parametrize(
    ("operator", "x", "expected"),
    [
        ("ReduceL1", np.int64([-BIG, 2]), 9007199254740995),
        ("ReduceL1", np.uint64([2**63 + 1, 2]), 2**63 + 3),
        ("ReduceSum", np.int64([-BIG, 2]), 2 - BIG),
        ("ReduceSumSquare", np.int64([-(2**30) - 1, 2]), (2**30 + 1) ** 2 + 4),
        ("ReduceMean", np.int64([2**63 - 1, 2**63 - 3]), 2**63 - 2),
        ("ReduceMean", np.uint64([2**64 - 1, 2**64 - 2]), 2**64 - 2),
        ("ReduceMean", np.int32([2**31 - 1, 2**31 - 3]), 2**31 - 2),
        ("ReduceMean", np.int32([-7, 2]), -2),
        ("ReduceL2", np.int64([3 * BIG, -4 * BIG]), 5 * BIG),
        ("ReduceL2", np.int32([2**29, 2**15]), 2**29),
        ("ReduceL2", NOTHING, 0),
        ("ReduceLogSum", np.int64([2**62 + 21, -(2**62)]), 3),
        ("ReduceLogSumExp", np.int64([BIG, BIG, BIG, 0]), BIG + 1),
        ("ReduceLogSumExp", np.int64([-BIG, -BIG]), 1 - BIG),
    ],
)
def test_integer_reductions_are_exact(operator, x, expected):
    y = run_node(operator, x, keepdims=0)
    assert (y.dtype, y.tolist()) == (x.dtype, expected)


def test_integer_reductions_along_an_axis():
    x = np.random.default_rng(0).integers(-9, 9, (3, 200)) * np.repeat([1, 2**58 + 1], 100)
    columns = x.T.tolist()
    means = [abs(sum(column)) // 3 * (1 if sum(column) > 0 else -1) for column in columns]
    assert run_node("ReduceMean", x, [0]).tolist() == [means]
    assert run_node("ReduceL2", x, [-2]).tolist() == [[math.isqrt(a * a + b * b + c * c) for a, b, c in columns]]


@pytest.mark.parametrize(
    ("operator", "constants", "options", "expected"),
    [
        ("Abs", [], {}, [BIG + 2, BIG + 2]),
        ("Relu", [], {}, [0, BIG + 2]),
        ("Sign", [], {}, [-1, 1]),
        ("Clip", [-BIG, BIG], {}, [-BIG, BIG]),
        ("Max", [[BIG]], {}, [BIG, BIG + 2]),
        ("Div", [-1], {}, [BIG + 2, -BIG - 2]),
        ("Pad", [[0, -1, 0, 1], BIG], {}, [BIG + 2, BIG]),
        ("Gemm", [[[0, 0], [1, 2]], [1, BIG]], {"alpha": 3.0, "beta": -1.0}, [3 * BIG + 5, 5 * BIG + 12]),
        ("Resize", ["", "", [1, 1]], {}, [-BIG - 2]),
    ],
)
def test_other_operators_keep_every_bit(operator, constants, options, expected):
    assert run_node(operator, np.int64([[-BIG - 2, BIG + 2]]), *constants, **options).tolist() == [expected]


def test_a_list_of_integers_keeps_every_bit():
    graph = Graph(dtype=np.uint64, x=[2])
    graph.Identity("x")
    assert nn.onnx.load(graph.model())([2**63 + 1, 1])[0].tolist() == [2**63 + 1, 1]


def test_a_float16_gemm_is_rounded_once():
    a, b, c = np.float16([[256]]), np.float16([[512]]), np.float16([-32768])
    assert run_node("Gemm", a, b, c, beta=3.0).tolist() == [[32768]]
