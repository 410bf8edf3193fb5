"""Data gradients and transposed convolutions with many phases, which are done in bundles."""

import numpy as np
import pytest

import numbanet as nn
from numbanet._ops.conv.bundles import deal_phases

from .conv_reference import FILTER_ORDERS, Case, in_format

ALGORITHMS = "cudnn_algo_1", "implicit_gemm"


def random_case(random):
    rank = random.choice([1, 2, 2, 3])
    most = (40, 9, 5)[rank - 1]
    kernel, stride = (tuple(random.integers(most // 3 + 2, most + 1, rank).tolist()) for _ in range(2))
    dilation = tuple(random.choice([1, 1, 1, 2, 3], rank).tolist())
    padding = tuple(map(tuple, random.integers(0, random.choice([1, most, 3 * most]), (rank, 2)).tolist()))
    spans = [(k - 1) * d + 1 - sum(pair) for k, d, pair in zip(kernel, dilation, padding)]
    spatial = [max(span, 1) + int(random.integers(4 * step)) for span, step in zip(spans, stride)]
    groups, channels, filters = (int(random.choice(sizes)) for sizes in ([1, 1, 3], [1, 2, 19], [1, 5]))
    x_shape, w_shape = (int(random.integers(1, 3)), groups * channels, *spatial), (groups * filters, channels, *kernel)
    return Case(x_shape, w_shape, stride, padding, dilation, groups)


@pytest.mark.parametrize("data_format", ["NCHW", "NHWC"])
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_random_geometries(algorithm, data_format):
    random, bundled = np.random.default_rng(ALGORITHMS.index(algorithm)), 0
    for _ in range(40):
        case, filter_format = random_case(random), random.choice(list(FILTER_ORDERS))
        dy, w, old = (np.float32(random.integers(-3, 4, shape)) for shape in (case.y_shape, case.w_shape, case.x_shape))
        out, given = in_format(old, data_format).copy(), in_format(dy, data_format)
        options = case.options | {"algorithm": algorithm, "scale": 2, "out_scale": -1, "filter_format": filter_format}
        options["data_format"] = "channels_last" if data_format == "NHWC" else "channels_first"
        plan = nn.plan(
            nn.conv_backward_data, nn.Input(given.shape), FILTER_ORDERS[filter_format](w), out.shape, **options
        )
        expected = in_format(2 * case.backward_data(dy, w) - old, data_format)
        np.testing.assert_array_equal(plan(given, out=out), expected, repr(case))
        bundled += deal_phases in plan.kernels
    assert bundled > 20


@pytest.mark.parametrize("kernel", [3, 5, 7, 10])
def test_bias_activation_and_the_reach_of_a_nan(kernel):
    case = Case((1, 3, 15 + kernel, 15 + kernel), (2, 3, kernel, kernel), (5, 5), ((0, 0),) * 2, (1, 1))
    random = np.random.default_rng(0)
    x, w, bias = (np.float32(random.integers(-3, 4, shape)) for shape in (case.y_shape, case.w_shape, 3))
    x[0, 0, 1, 2] = np.nan
    expected = np.maximum(case.backward_data(x, w) + bias[:, None, None], 0)
    y = nn.conv_transpose(x, w, bias, stride=5, activation="relu", algorithm="cudnn_algo_1")
    np.testing.assert_array_equal(y, expected)
