"""Constants are folded into weights only where the result stays the same, in ONNX models and frozen layers alike."""

import numpy as np
import pytest

import numbanet as nn
from numbanet.layers import BatchNorm, Conv, ConvTranspose, Dense, Sequential

from .network_cases import operations
from .onnx_cases import Graph, operations_of

FLOAT = np.float32

# x, the weights of one output, its bias, the operator after it with its constant, and the result.
CASES = {
    "weights overflow": (FLOAT, [1e-10, 0], [100, 100], 0, "Mul", 1e37, 1e29),
    "weights underflow": (FLOAT, [1e30, 0], [1e-30, 1e-30], 0, "Mul", 1e-20, 1e-20),
    "one weight loses digits": (FLOAT, [0, 1e30], [1, 1e-30], 0, "Mul", 1e-14, 1e-14),
    "terms overflow": (FLOAT, [1024, -1023], [1, 1], 0, "Mul", 1e37, 1e37),
    "bias overflows": (FLOAT, [-1, 0], [2.0**100, 0], 2.0**100, "Mul", 1e10, 0),
    "bias cancels": (FLOAT, [1e6, 1], [1, 1], -1e6, "Mul", 0.3, 0.3),
    "bias swallows the sum": (FLOAT, [1e6, 0], [1, 1], -1e6, "Add", 1e-3, 1e-3),
    "float64 overflows": (np.float64, [1e-100, 0], [1e100, 1], 0, "Mul", 1e300, 1e300),
    "float16 overflows": (np.float16, [2.0**-10, 0], [128, 1], 0, "Mul", 1024, 128),
    "float16 underflows": (np.float16, [1024, 0], [2.0**-14, 1], 0, "Mul", 2.0**-12, 2.0**-16),
}


@pytest.mark.parametrize("name", CASES)
def test_a_constant_after_a_product(name):
    dtype, x, w, bias, operator, constant, expected = CASES[name]
    graph = Graph(dtype=dtype, x=[1, 2])
    getattr(graph, operator)(graph.Add(graph.MatMul("x", dtype([w]).T), dtype([bias])), dtype(constant))
    np.testing.assert_allclose(nn.onnx.load(graph.model())([x])[0], [[expected]], rtol=1e-6)


def test_a_factor_after_a_scaled_product():
    graph = Graph(x=[1, 1])
    graph.Mul(graph.Gemm("x", FLOAT([[1]]), alpha=1e30), FLOAT(1e-30))
    np.testing.assert_allclose(nn.onnx.load(graph.model())([[1e-20]])[0], [[1e-20]], rtol=1e-6)


def test_large_and_zero_factors_that_lose_nothing_are_folded():
    graph = Graph(x=[1, 2])
    graph.Mul(graph.Add(graph.MatMul("x", FLOAT([[1, 0, 2], [3, 0, 4]])), FLOAT([5, 1e6, 7])), FLOAT([1e9, 1e-9, 0]))
    model = nn.onnx.load(graph.model())
    np.testing.assert_allclose(model([[1, 1]])[0], [[9e9, 1e-3, 0]], rtol=1e-6)
    assert operations_of(model) == ["matmul"]


PRODUCERS = {
    "dense": (lambda w: Dense(FLOAT([[w]])), (1, 1)),
    "conv": (lambda w: Conv(FLOAT([[[w]]])), (1, 1, 1)),
    "transposed": (lambda w: ConvTranspose(FLOAT([[[w]]])), (1, 1, 1)),
    "norm": (lambda w: BatchNorm(*FLOAT([[w], [0], [0], [1]]), eps=0), (1, 1)),
}


@pytest.mark.parametrize("producer", PRODUCERS)
@pytest.mark.parametrize(
    ("x", "w", "statistics", "expected", "steps"),
    [
        (3, 2, (3, 1, 2, 4), 7, 1),
        (1e-10, 100, (1e37, 0, 0, 1), 1e29, 2),
        (1e30, 1e-30, (1e-10, 0, 0, 1e20), 1e-20, 2),
        (1e6 + 1, 1, (0.3, 1e-3, 1e6, 1), 0.301, 2),
    ],
    ids=["ordinary", "overflow", "underflow", "far mean"],
)
def test_batch_norm_after_a_layer(x, w, statistics, expected, steps, producer):
    layer, shape = PRODUCERS[producer]
    plan = Sequential(layer(w), BatchNorm(*FLOAT(statistics)[:, None], eps=0)).freeze(shape, FLOAT)
    np.testing.assert_allclose(plan(np.full(shape, x, FLOAT)).item(), expected, rtol=1e-6)
    assert len(operations(plan)) == steps


def test_a_factor_after_a_batch_norm_of_wide_data():
    graph = Graph(x=[1, 1])
    graph.Mul(graph.BatchNormalization("x", *FLOAT([[1], [0], [0], [1e36]])), FLOAT(1e-30))
    np.testing.assert_allclose(nn.onnx.load(graph.model())([[1e18]])[0], [[1e-30]], rtol=1e-6)


def test_a_float64_gate_keeps_its_own_slope():
    graph = Graph(dtype=np.float64, x=[1])
    graph.Mul("x", graph.HardSigmoid("x", alpha=1 / 6))
    np.testing.assert_allclose(nn.onnx.load(graph.model())([1])[0], float(FLOAT(1 / 6)) + 0.5, rtol=1e-15)
