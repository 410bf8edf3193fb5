import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import numbanet as nn
from numbanet._core.operation import OPERATIONS
from tests.activation_references import assert_close, log_softmax, normal, numerical_gradient, softmax
from tests.formats import check_gradient

DTYPES = [np.float32, np.float64]
# Along axis 1: short and long rows, many rows, and columns that are narrow, wide and long.
SHAPES = [
    (1, 1),
    (3, 10),
    (1300, 3),
    (5, 77),
    (23, 203),
    (3, 1001),
    (2, 5001),
    (2, 70001),
    (4, 5, 3),
    (7, 500, 3),
    (2, 600, 3),
    (2, 21, 1100),
    (1, 3000, 37),
]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("algorithm", nn.SoftmaxAlg)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_values_and_gradients(shape, algorithm, dtype):
    x, dy = normal(shape, dtype), normal(shape, dtype, seed=1)
    y = nn.softmax(x, 1, algorithm=algorithm)
    dx = nn.softmax_backward(y, dy, 1, algorithm=algorithm)
    x, dy, exact_y = x.astype(np.float64), dy.astype(np.float64), y.astype(np.float64)
    if algorithm is nn.SoftmaxAlg.LOG:
        assert_close(y, log_softmax(x, 1), dtype)
        assert_close(dx, dy - np.exp(exact_y) * dy.sum(1, keepdims=True), dtype, np.sqrt(shape[1]))
    else:
        assert_close(y, softmax(x, 1), dtype, scale=0)
        assert_close(dx, exact_y * (dy - (exact_y * dy).sum(1, keepdims=True)), dtype)


@pytest.mark.parametrize("algorithm", nn.SoftmaxAlg)
@pytest.mark.parametrize(
    ("options", "axes"),
    [
        ({}, -1),
        ({"axis": 0}, 0),
        ({"axis": -2}, 2),
        ({"mode": "channel"}, 1),
        ({"mode": "channel", "data_format": "NHWC"}, 3),
        ({"mode": "instance"}, (1, 2, 3)),
        ({"mode": nn.SoftmaxMode.INSTANCE, "data_format": "NHWC"}, (1, 2, 3)),
    ],
)
def test_axes_and_modes(options, axes, algorithm):
    x, dy = normal((2, 3, 4, 5)), normal((2, 3, 4, 5), seed=1)
    options = {**options, "algorithm": algorithm}
    y = nn.softmax(x, **options)
    assert_close(y, (log_softmax if algorithm is nn.SoftmaxAlg.LOG else softmax)(x, axes), np.float64)
    expected = numerical_gradient(lambda x: nn.softmax(x, **options), x, dy)
    assert_allclose(nn.softmax_backward(y, dy, **options), expected, atol=1e-7)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_short_length(dtype):
    for length in [*range(1, 140), 2049, 4099]:
        x = normal((3, length), dtype)
        y, exact = nn.softmax(x), softmax(x.astype(np.float64))
        assert_close(y, exact, dtype, scale=0)
        assert_close(nn.softmax(x.T, 0), exact.T, dtype, scale=0)
        assert_close(nn.softmax_backward(y, x), exact * (x - (exact * x).sum(1, keepdims=True)), dtype, scale=3)


def test_modes_on_other_ranks():
    x = normal((3, 4, 5))
    assert_close(nn.softmax(x[0], mode="channel"), softmax(x[0], 1), np.float64)
    assert_close(nn.softmax(x, mode="channel", data_format="CHW"), softmax(x, 0), np.float64)
    assert_close(nn.log_softmax(x, mode="instance", data_format="HWC"), log_softmax(x, None), np.float64)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("masked", [0, 7, 70, 70000])
@pytest.mark.parametrize(
    ("function", "line", "expected", "at_mask"),
    [
        (nn.softmax, [-np.inf, -np.inf], [np.nan, np.nan], np.nan),
        (nn.softmax, [1, np.inf], [np.nan, np.nan], np.nan),
        (nn.softmax, [np.nan, 1], [np.nan, np.nan], np.nan),
        (nn.log_softmax, [1, np.nan], [np.nan, np.nan], np.nan),
        (nn.softmax, [3e38, -3e38, 3e38], [0.5, 0, 0.5], 0),
        (nn.softmax, [-3e38, -3e38], [0.5, 0.5], 0),
        (nn.log_softmax, [3e9] * 4, [-1.3862944] * 4, -np.inf),
        (nn.log_softmax, [0, -200], [0, -200], -np.inf),
    ],
)
def test_extreme_lines_leave_their_neighbours_alone(function, line, expected, at_mask, masked, axis):
    x = np.zeros((3, masked + len(line)), np.float32)
    x[1] = [-np.inf] * masked + line
    y = function(x, 1) if axis else function(x.T, 0).T
    assert_allclose(y[1], [at_mask] * masked + expected, rtol=2e-7)
    assert np.isfinite(y[::2]).all()


def test_fast_does_not_subtract_the_maximum():
    assert np.isnan(nn.softmax(np.float32([100, 100]), algorithm="fast")).all()
    assert nn.softmax(np.float32([-95, -95]), algorithm="fast").tolist() == [0.5, 0.5]


@pytest.mark.parametrize("shape", [(1_000_000, 1), (1_000_000, 2)])
def test_a_long_sum_does_not_stall(shape):
    x = np.full(shape, -0.1, np.float32)
    x[0] = 0
    assert_allclose(nn.softmax(x, 0).sum(0, np.float64), 1, rtol=2e-6)


@pytest.mark.parametrize(("shape", "axis"), [((300, 1000), 1), ((300, 1000), 0), ((300000,), 0)])
def test_bits_do_not_depend_on_the_threads(shape, axis):
    x, threads = normal(shape, np.float32), numba.get_num_threads()
    y = nn.softmax(x, axis)
    try:
        numba.set_num_threads(1)
        assert_array_equal(nn.softmax(x, axis), y)
    finally:
        numba.set_num_threads(threads)


def test_empty_arrays_and_other_dtypes():
    for shape in [(0, 3), (3, 0), (2, 3, 0)]:
        assert nn.softmax(np.ones(shape), 1).shape == shape
    assert_array_equal(nn.softmax(np.float16([2, 2])), np.float16([0.5, 0.5]), strict=True)
    assert_array_equal(nn.softmax([2, 2]), np.array([0.5, 0.5]), strict=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"axis": 1, "mode": "channel"}, "axis is 1 and mode"),
        ({"axis": 2}, "2 axes"),
        ({"mode": nn.SoftmaxMode.INVALID}, "instance, channel"),
        ({"algorithm": "exact"}, "fast, accurate, log"),
        ({"data_format": "NHCW"}, "data_format"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        nn.softmax(np.ones((2, 3)), **options)
    with pytest.raises(ValueError, match=message):
        nn.softmax_backward(np.ones((2, 3)), np.ones((2, 3)), **options)


def test_the_gradient_rule_of_the_log_softmax_that_onnx_uses():
    x = np.random.default_rng(0).standard_normal((2, 6, 5))
    check_gradient(OPERATIONS["relative_log_softmax"].function, {"x": x}, axis=1)
