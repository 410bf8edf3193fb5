"""Every convolution key of the dispatch table against the reference."""

import math
import zlib

import numpy as np
import pytest

import numbanet as nn

from .conv_reference import FILTER_ORDERS, Case, in_format, random_case
from .formats import check_gradient
from .operations import quick_and_full

KEYS = [key for key in nn.kernels() if key.operation in ("conv", "conv_backward_data", "conv_backward_filter")]
ALGORITHMS = [key for key in KEYS if key.filter_format is nn.FilterFormat.OIHW]
BOUNDS = {"float32": 5e-5, "float64": 1e-12}


def name_of(key):
    return "-".join([key.operation, key.mode.name, key.data_format.name, key.filter_format.name])


def is_direct(key):
    return "FFT" not in key.mode.name and "WINOGRAD" not in key.mode.name


def compute(key, case, x, w, dy, **options):
    """numbanet's result, the reference's in the same format, and the number of terms in a sum."""
    data, filters = key.data_format.name, key.filter_format.name
    options |= case.options | {"algorithm": key.mode, "data_format": data, "filter_format": filters}
    x_, w_, dy_ = in_format(x, data), FILTER_ORDERS[filters](w), in_format(dy, data)
    if key.operation == "conv":
        return nn.conv(x_, w_, **options), in_format(case.forward(x, w), data), w[0].size
    if key.operation == "conv_backward_data":
        terms = w.size // x.shape[1]
        return nn.conv_backward_data(dy_, w_, x_.shape, **options), in_format(case.backward_data(dy, w), data), terms
    expected = FILTER_ORDERS[filters](case.backward_filter(x, dy))
    return nn.conv_backward_filter(x_, dy_, w_.shape, **options), expected, dy[:, 0].size


def check(key, case, dtype, random, whole):
    draw = (lambda shape: random.integers(-3, 4, shape)) if whole else random.standard_normal
    x, w, dy = (draw(shape).astype(dtype) for shape in (case.x_shape, case.w_shape, case.y_shape))
    result, expected, terms = compute(key, case, x, w, dy)
    bound = 0 if whole else BOUNDS[dtype] * max(np.abs(expected).max(), math.sqrt(terms))
    assert result.dtype == dtype
    np.testing.assert_allclose(result, expected, rtol=0, atol=bound, err_msg=repr(case))


@quick_and_full
@pytest.mark.parametrize("dtype", BOUNDS)
@pytest.mark.parametrize("key", KEYS, ids=name_of)
def test_random_geometries(key, dtype, is_full):
    random = np.random.default_rng(zlib.crc32((name_of(key) + dtype).encode()))
    quick = {"float32": (12, 4), "float64": (3, 1)}[dtype][key not in ALGORITHMS]  # other filters differ in packing
    for attempt in range(12 if is_full else quick):
        check(key, random_case(random, key.mode.name), dtype, random, whole=is_direct(key) and attempt > 1)


@pytest.mark.parametrize("key", ALGORITHMS, ids=name_of)
def test_problems_of_many_tasks_and_deep_sums(key):
    random, one, same = np.random.default_rng(1), (1, 1), ((1, 1), (1, 1))
    for x_shape, w_shape, groups in [
        ((2, 555, 7, 9), (70, 555, 3, 3), 1),
        ((1, 37, 9, 7), (300, 37, 3, 3), 1),
        ((9, 20, 41, 45), (19, 20, 3, 3), 1),
        ((1, 2, 40, 1100), (3, 2, 3, 3), 1),
        ((3, 300, 30, 23), (300, 1, 3, 3), 300),
    ]:
        check(key, Case(x_shape, w_shape, one, same, one, groups), "float32", random, whole=is_direct(key))
    if is_direct(key):
        check(key, Case((3, 700, 19, 21), (290, 700, 1, 1), one, ((0, 0), (0, 0)), one), "float32", random, True)


@pytest.mark.parametrize("key", ALGORITHMS, ids=name_of)
def test_scale_and_out_scale(key):
    random = np.random.default_rng(2)
    for _ in range(6):
        case = random_case(random, key.mode.name)
        x, w, dy = (random.standard_normal(shape) for shape in (case.x_shape, case.w_shape, case.y_shape))
        _, expected, _ = compute(key, case, x, w, dy)
        old = random.standard_normal(expected.shape)
        result, _, _ = compute(key, case, x, w, dy, scale=-2, out_scale=0.5, out=old.copy())
        np.testing.assert_allclose(result, -2 * expected + 0.5 * old, atol=1e-10, err_msg=repr(case))


@pytest.mark.parametrize("key", [key for key in ALGORITHMS if key.operation == "conv"], ids=name_of)
def test_fused_bias_residual_and_activation(key):
    random, data = np.random.default_rng(3), key.data_format.name
    deep = Case((1, 150, 9, 13), (35, 150, 3, 3), (1, 1), ((1, 1), (1, 1)), (1, 1))
    volume = Case((1, 5, 4, 5, 9), (19, 5, 3, 3, 3), (1, 1, 1), ((1, 1),) * 3, (1, 1, 1))
    for case in [deep, volume, *[random_case(random, key.mode.name) for _ in range(8)]]:
        x, w, residual = (random.standard_normal(shape) for shape in (case.x_shape, case.w_shape, case.y_shape))
        bias, old = random.standard_normal(len(w)), random.standard_normal(in_format(residual, data).shape)
        options = case.options | {"algorithm": key.mode, "data_format": data, "residual": in_format(residual, data)}
        linear = in_format(case.forward(x, w) + residual + bias.reshape(-1, *[1] * (x.ndim - 2)), data)
        prepared = nn.plan(nn.conv, nn.Input(in_format(x, data).shape, x.dtype), w, bias, activation="relu", **options)
        np.testing.assert_allclose(prepared(in_format(x, data)), np.maximum(linear, 0), atol=1e-10, err_msg=repr(case))
        result = nn.conv(in_format(x, data), w, bias, activation="tanh", out_scale=3, out=old.copy(), **options)
        np.testing.assert_allclose(result, np.tanh(linear + 3 * old), atol=1e-10, err_msg=repr(case))


@pytest.mark.parametrize("seed", range(40))
def test_the_three_directions_are_adjoint(seed):
    random = np.random.default_rng(seed)
    case = random_case(random, ["", "FFT", "WINOGRAD"][seed % 3])
    x, w, dy = (random.standard_normal(shape) for shape in (case.x_shape, case.w_shape, case.y_shape))
    forward = np.vdot(nn.conv(x, w, **case.options), dy)
    assert np.vdot(x, nn.conv_backward_data(dy, w, x.shape, **case.options)) == pytest.approx(forward, abs=1e-8)
    assert np.vdot(w, nn.conv_backward_filter(x, dy, w.shape, **case.options)) == pytest.approx(forward, abs=1e-8)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("conv", {"scale": -2, "stride": 2, "padding": 2, "padding_mode": "reflect", "algorithm": "gemm"}),
        ("conv_transpose", {"stride": 2, "padding": 1, "output_padding": 1}),
        ("conv_transpose", {"dilation": 3, "padding": ((0, 1), (4, 0)), "output_padding": 2}),
        ("conv_transpose", {"stride": 4, "padding": "same", "output_padding": 3, "groups": 2}),
    ],
)
def test_the_gradient_rules_follow_every_option(name, options):
    shapes = (2, 4, 5, 6), (4, 4 // options.get("groups", 1), 3, 2), 4
    x, w, bias = map(np.random.default_rng(0).standard_normal, shapes)
    check_gradient(getattr(nn, name), {"x": x, "w": w, "bias": bias}, **options)
