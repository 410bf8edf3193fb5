"""Quantised ONNX graphs run on the integer kernels, and give what their nodes do one by one."""

import numpy as np
import pytest

import numbanet as nn
from numbanet._core.tensors import Role

from .onnx_cases import (
    Graph,
    agrees_but_for_roundings,
    agrees_with_onnx_runtime,
    latest_program,
    operations_of,
    run_on_inputs,
    stages_of,
)

FLOAT_PRODUCTS = {"conv", "matmul"}


class Quantized(Graph):
    """Spells layers in the QDQ form, with seeded weights."""

    def __init__(self, activations="uint8", weights="int8", **shapes):
        super().__init__(**shapes)
        self.activations, self.weight_dtype, self.random = np.dtype(activations), weights, np.random.default_rng(0)

    def rounded(self, x, scale=0.031, zero_point=120):
        grid = np.float32(scale), self.activations.type(zero_point + np.iinfo(self.activations).min)
        return self.DequantizeLinear(self.QuantizeLinear(x, *grid), *grid)

    def weights(self, *shape, axis=0):
        least, count = np.iinfo(self.weight_dtype).min, shape[axis]
        q = (self.random.integers(0, 256, shape) + least).astype(self.weight_dtype)
        scales = np.float32(self.random.uniform(0.5, 1.5, count) / 74 / np.sqrt(q.size / count))
        zero_points = self.random.integers(120, 136, count) if least == 0 else np.zeros(count)
        return self.DequantizeLinear(q, scales, zero_points.astype(q.dtype), axis=axis)

    def conv(self, x, filters, channels, kernel=3, **attributes):
        bias = self.DequantizeLinear(np.int32(self.random.integers(-999, 999, filters)), np.float32(3e-4))
        w = self.weights(filters, channels, kernel, kernel)
        return self.Conv(x, w, bias, pads=[kernel // 2] * 4, **attributes)


def normal(*shape):
    return np.random.default_rng(1).standard_normal(shape, np.float32)


def constant_bytes(model):
    buffers = {buffer for step in latest_program(model).steps for buffer in step.buffers}
    return sum(buffer.size for buffer in buffers if buffer.role is Role.CONSTANT)


@pytest.mark.parametrize(("activations", "weights"), [("uint8", "int8"), ("int8", "int8"), ("uint8", "uint8")])
def test_a_network_stays_in_eight_bits_through_pooling_sums_and_concatenation(activations, weights):
    graph = Quantized(activations, weights, x=["batch", 3, "height", 12])
    stem = graph.rounded(graph.conv(graph.rounded("x"), 16, 3), 0.02, 0)
    pooled = graph.rounded(graph.MaxPool(stem, kernel_shape=[2, 2], strides=[2, 2]), 0.02, 0)
    total = graph.rounded(graph.Add(graph.rounded(graph.conv(pooled, 16, 1, group=16)), pooled), 0.043, 77)
    joined = graph.rounded(
        graph.Concat(total, graph.rounded(graph.conv(total, 16, 16, 1), 0.043, 77), axis=1), 0.043, 77
    )
    graph.rounded(graph.conv(joined, 8, 32))
    model = agrees_but_for_roundings(graph.model(), normal(2, 3, 10, 12))
    names = operations_of(model)
    assert names.count("conv_integer") == 4 and not FLOAT_PRODUCTS & set(names)
    assert (names.count("dequantize"), names.count("quantize")) == (3, 2)  # for the sum, and at both ends
    steps = [row.operation for row in model.profile(normal(2, 3, 10, 12))]
    assert all(step.startswith("conv_integer") for step in steps if "add" in step)


def test_arrays_of_different_scales_are_requantised_before_they_are_concatenated():
    graph = Quantized(x=[5, 40], y=[5, 30])
    graph.rounded(graph.Concat(graph.rounded("x"), graph.rounded("y", 0.017, 99), axis=1))
    names = operations_of(agrees_but_for_roundings(graph.model(), normal(5, 40), normal(5, 30), share=0))
    assert names[-2:] == ["concat", "dequantize"]


@pytest.mark.parametrize(
    "move",
    [
        lambda graph, x: graph.Pad(x, np.int64([0, 0, 1, 2, 0, 0, 2, 1])),
        lambda graph, x: graph.Resize(x, "", np.float32([1, 1, 2, 2])),
        lambda graph, x: graph.Transpose(graph.Gather(x, np.int64([2, 0]), axis=1), perm=[0, 2, 1, 3]),
        lambda graph, x: graph.Flatten(graph.GlobalMaxPool(x)),
    ],
    ids=["pad", "resize", "gather", "maximum"],
)
def test_cells_are_moved_as_bytes(move):
    graph = Quantized(x=[1, 3, 4, 5])
    graph.rounded(move(graph, graph.rounded("x")))
    names = operations_of(agrees_but_for_roundings(graph.model(), normal(1, 3, 4, 5), share=0))
    assert (names.count("quantize"), names.count("dequantize"), names[-1]) == (1, 1, "dequantize")


@pytest.mark.parametrize(
    "change",
    [
        lambda graph, x: graph.Pad(x, np.int64([0, 0, 1, 2, 0, 0, 2, 1]), np.float32(1.5)),
        lambda graph, x: graph.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1),
        lambda graph, x: graph.MaxPool(graph.rounded(x, -0.02), kernel_shape=[2, 2]),
    ],
    ids=["padding of another value", "average", "maximum under a negative scale"],
)
def test_what_makes_other_values_is_done_on_floats(change):
    graph = Quantized(x=[1, 3, 4, 5])
    change(graph, graph.rounded("x"))
    agrees_but_for_roundings(graph.model(), normal(1, 3, 4, 5), share=0)


PRODUCTS = {
    "MatMul": lambda graph, x: graph.MatMul(x, graph.weights(300, 128, axis=1)),
    "Gemm": lambda graph, x: graph.Gemm(x, graph.weights(128, 300), transB=1, alpha=0.5),
    "Transpose": lambda graph, x: graph.MatMul(x, graph.Transpose(graph.weights(128, 300))),
}


@pytest.mark.parametrize("product", PRODUCTS)
def test_weights_stay_bytes(product):
    graph = Quantized(x=["rows", 300])
    graph.rounded(PRODUCTS[product](graph, graph.rounded("x")))
    model = agrees_but_for_roundings(graph.model(), normal(7, 300))
    assert "matmul_integer" in operations_of(model)
    assert 300 * 128 <= constant_bytes(model) < 2 * 300 * 128


def test_weights_stay_bytes_in_a_later_stage():
    graph = Quantized(x=["rows", 300])
    w = graph.weights(300, 128, axis=1)
    rows = graph.Compress("x", graph.Greater(graph.ReduceMax("x", np.int64([1]), keepdims=0), np.float32(0)), axis=0)
    graph.rounded(graph.MatMul(graph.rounded(rows), w))
    model = agrees_but_for_roundings(graph.model(), normal(7, 300))
    assert len(stages_of(model)) > 1
    assert any("matmul_integer" in row.operation for row in model.profile(normal(7, 300)))


def test_a_product_of_two_activations():
    graph = Quantized(x=[2, 7, 20], y=[2, 20, 9])
    graph.rounded(graph.MatMul(graph.rounded("x"), graph.rounded("y", 0.02, 131)), 0.1)
    assert "matmul_integer" in operations_of(
        agrees_but_for_roundings(graph.model(), normal(2, 7, 20), normal(2, 20, 9), share=0.01)
    )


def test_a_product_that_integers_cannot_do_runs_on_floats():
    graph = Quantized(x=[7, 30])
    by_row = graph.MatMul(graph.rounded("x"), graph.weights(30, 20, axis=0))
    graph.Add(by_row, graph.MatMul("x", graph.weights(30, 20, axis=1)))
    assert operations_of(agrees_but_for_roundings(graph.model(), normal(7, 30))).count("matmul") == 2


def test_a_dynamically_quantised_layer():
    graph, random = Graph(x=["rows", 70]), np.random.default_rng(0)
    q, scale, zero_point = graph.DynamicQuantizeLinear("x", outputs=3)
    sums = graph.MatMulInteger(q, np.int8(random.integers(-64, 65, (70, 80))), zero_point, np.zeros(80, np.int8))
    graph.Add(normal(80), graph.Mul(graph.Cast(sums, to=1), graph.Mul(scale, normal(80))))
    for x in normal(300, 70), abs(normal(1, 70)), -abs(normal(2, 70)):
        agrees_with_onnx_runtime(graph.model(), x, tolerance=1e-6)


@pytest.mark.parametrize("size", [0, 5])
def test_zeros_are_quantised_dynamically_with_a_scale_of_one(size):
    q, scale, zero_point = run_on_inputs("DynamicQuantizeLinear", np.zeros(size, np.float32), outputs=3)
    assert (q.tolist(), scale, zero_point) == ([0] * size, 1, 0)


def test_a_planned_function_is_rewritten_too():
    random = np.random.default_rng(0)
    q, w = np.uint8(random.integers(0, 256, (1, 6, 6, 8))), np.int8(random.integers(-128, 128, (3, 3, 8, 5)))
    scales, formats = np.float32(random.uniform(0.01, 0.02, 5)), {"data_format": "NHWC", "filter_format": "HWIO"}

    def layer(q, w):
        return nn.conv(nn.dequantize(q, 0.1, 9), nn.dequantize(w, scales, axis=-1), scales, padding=1, **formats)

    plan = nn.plan(layer, nn.Input(q.shape, q.dtype), nn.Input(w.shape, w.dtype))
    assert "integer_gemm" in [kernel.__name__ for kernel in plan.kernels]
    np.testing.assert_allclose(plan(q, w), layer(q, w), rtol=1e-5, atol=1e-3)
