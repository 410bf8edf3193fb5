"""Layer, RMS and group norm, against their formulas in float64."""

import numpy as np
import pytest

import numbanet as nn
from numbanet._ops.normalization import group

RANDOM = np.random.default_rng(0)


def normal(*shape, dtype="float32"):
    return RANDOM.standard_normal(shape).astype(dtype)


def reference(x, dy, scale, bias, axes, centres=True, eps=1e-5):
    """y and dx, then the terms of dscale. `scale` and `bias` broadcast."""
    x = x.astype(np.longdouble)
    x = x - x.mean(axes, keepdims=True) * centres
    gain = 1 / np.sqrt((x * x).mean(axes, keepdims=True) + eps)
    z, g = x * gain, dy * scale.astype(float)
    dx = gain * (g - g.mean(axes, keepdims=True) * centres - z * (g * z).mean(axes, keepdims=True))
    return z * scale + bias, dx, dy * z


def assert_close(actual, expected, dtype):
    for got, wanted in zip(actual, expected, strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, dtype)
        assert abs(got - wanted).max() <= 40 * np.finfo(dtype).eps * max(abs(wanted).max(), 1)


def check_lines(shape, axis, dtype="float32", mean=0, centres=True):
    axes = tuple(sorted(np.ravel(axis).astype(int) % len(shape)))
    others = tuple(each for each in range(len(shape)) if each not in axes)
    x, dy = (normal(*shape, dtype=float) + mean).astype(dtype), normal(*shape, dtype=dtype)
    scale, bias = normal(2, *[shape[each] for each in axes], dtype=dtype)
    y, dx, terms = reference(x, dy, *[np.expand_dims(p, others) for p in (scale, bias * centres)], axes, centres)
    expected = [y, dx, terms.sum(others), dy.sum(others, float)]
    if centres:
        actual = nn.layer_norm(x, scale, bias, axis=axis), *nn.layer_norm_backward(x, dy, scale, axis=axis)
    else:
        actual = nn.rms_norm(x, scale, axis=axis), *nn.rms_norm_backward(x, dy, scale, axis=axis)
    assert_close(actual, expected[: 3 + centres], dtype)


def check_groups(shape, groups, data_format, dtype="float32", mean=0):
    x, dy = (normal(*shape, dtype=float) + mean).astype(dtype), normal(*shape, dtype=dtype)
    scale, bias = normal(2, shape[1], dtype=dtype)
    split = shape[0], groups, shape[1] // groups, -1
    parameters = [p.reshape(groups, -1, 1) for p in (scale, bias)]
    y, dx, terms = reference(x.reshape(split), dy.reshape(split), *parameters, (2, 3))

    def laid(array):
        return np.moveaxis(array.reshape(shape), 1, 1 if data_format == "NCHW" else -1)

    actual = nn.group_norm(laid(x), groups, scale, bias, data_format=data_format)
    gradients = nn.group_norm_backward(laid(x), laid(dy), groups, scale, data_format=data_format)
    sums = [each.sum((0, 3), float).ravel() for each in (terms, dy.reshape(split))]
    assert_close([actual, *gradients], [laid(y), laid(dx), *sums], dtype)


@pytest.mark.parametrize("centres", [True, False])
def test_rows_of_every_kind_of_length(centres):
    for length in 16, 17, 63, 64, 96, 200, 768, 4096, 9001:
        check_lines((37, length), -1, centres=centres)
    check_lines((600, 20), 1, centres=centres)


LINES = [
    ((70, 3), -1),
    ((70, 10), -1),
    ((2, 70, 5, 21), 1),
    ((9, 6, 3), 1),
    ((3, 4, 5, 6), (1, 2, 3)),
    ((3, 4, 5, 20), (2, 0)),
    ((3, 4, 1, 20), (-1, 1)),
]


@pytest.mark.parametrize("mean", [0, 1e5])
def test_any_axes_at_any_mean(mean):
    for shape, axis in [*LINES, ((5, 9001), 1)]:
        check_lines(shape, axis, mean=mean)


@pytest.mark.slow
@pytest.mark.parametrize("centres", [True, False])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_block_in_every_variant(dtype, centres):
    for shape, axis in [*LINES, ((3, 4), ()), ((4100, 768), -1)]:
        check_lines(shape, axis, dtype, centres=centres)


GROUPS = [
    ((2, 6, 7, 10), 2),
    ((3, 8), 2),
    ((2, 6, 2), 6),
    ((9, 64, 5, 5), 32),
    ((1, 4, 150, 131), 2),
    ((1, 300, 3, 9, 11), 1),
    ((20, 3, 100, 70), 3),
]


@pytest.mark.parametrize("data_format", ["NCHW", "NHWC"])
@pytest.mark.parametrize("mean", [0, 1e5])
def test_groups_at_any_mean(data_format, mean):
    for shape, groups in GROUPS:
        check_groups(shape, groups, data_format, mean=mean)


@pytest.mark.slow
@pytest.mark.parametrize("data_format", ["NCHW", "NHWC"])
def test_groups_in_float64_and_past_the_cache(data_format):
    for shape, groups in GROUPS:
        check_groups(shape, groups, data_format, "float64")
    check_groups((2, 96, 128, 128), 8, data_format)


def test_an_outlier_that_the_sums_start_from_cancels_nothing():
    x = np.full((1, 128, 128, 2), 0.3, np.float32)
    x[0, 0, 0] = 1000.7
    expected = reference(x, x, np.ones(1), 0, (1, 2))[0]
    assert_close([nn.group_norm(x, 2, data_format="NHWC")], [expected], "float32")


def test_the_bits_of_a_group_norm_do_not_depend_on_the_cores(monkeypatch):
    x, results = normal(8, 50, 50, 24), []
    for cores in 1, 16:
        monkeypatch.setattr(group, "CORES", cores)
        plan = nn.plan(nn.group_norm, nn.Input(x.shape), 4, data_format="NHWC")
        results.append((len(plan.kernels), plan(x)))
    assert [steps for steps, _ in results] == [1, 3] and np.array_equal(results[0][1], results[1][1])


NORMS = {
    "layer": nn.layer_norm,
    "columns": lambda x, **options: nn.layer_norm(np.stack([x] * 20, -1), axis=-2, **options)[..., 7],
    "NCHW": lambda x, **options: nn.group_norm(x[:, None], 1, **options)[:, 0],
    "NHWC": lambda x, **options: nn.group_norm(x[..., None], 1, data_format="NHWC", **options)[..., 0],
}


@pytest.mark.parametrize("norm", NORMS.values(), ids=NORMS)
@pytest.mark.parametrize("repeats", [1, 50])
def test_where_other_libraries_went_wrong(norm, repeats):
    def check(values, expected, dtype="float32", **options):
        y = norm(np.tile(np.array([values], dtype), repeats), **options)
        np.testing.assert_allclose(y, np.tile(np.array([expected], dtype), repeats), atol=1e-6, strict=True)

    check(100000 + np.arange(4), [-1.341635, -0.447212, 0.447212, 1.341635])
    check([-3, 3], [-0.6, 0.6], eps=16)
    check([-400, 400], [-1, 1], "float16")
    for constant in 0, 0.1, 1e10, -3e30:
        check([constant] * 7, [0] * 7)


@pytest.mark.parametrize("norm", [*NORMS.values(), nn.rms_norm], ids=[*NORMS, "rms"])
@pytest.mark.parametrize("length", [2, 100, 40_000])
def test_a_line_whose_squares_overflow(norm, length):
    x = normal(2, length)
    huge = x * np.float32([[2.0**66], [2.0**110]])
    np.testing.assert_allclose(norm(huge), norm(x, eps=0), atol=1e-5)


def test_rms_norm_has_eps_under_the_root_and_squares_in_float32():
    assert np.allclose(nn.rms_norm(np.float32([3, 3]), eps=16), 0.6)
    assert nn.rms_norm(np.float16([-400, 400])).tolist() == [-1, 1]


@pytest.mark.parametrize("norm", NORMS.values(), ids=NORMS)
def test_a_line_depends_on_no_other(norm):
    x = normal(40, 33)
    clean, x[3, 5], x[7, 0], x[9] = norm(x), np.nan, np.inf, x[9] + 1000
    y = norm(x)
    assert np.isnan(y[[3, 7]]).all() and np.array_equal(np.delete(y, [3, 7, 9], 0), np.delete(clean, [3, 7, 9], 0))


def test_scale_and_bias_may_be_left_out():
    x, ones, bias = normal(3, 200, 200), np.ones(200, "float32"), normal(200)
    for axis in 1, 2:
        assert np.array_equal(nn.layer_norm(x, None, bias, axis=axis), nn.layer_norm(x, ones, bias, axis=axis))
        assert np.array_equal(nn.layer_norm(x, bias, axis=axis), nn.layer_norm(x, bias, 0 * ones, axis=axis))
    assert np.array_equal(nn.group_norm(x, 4), nn.group_norm(x, 4, ones, 0 * ones))
    for backward in nn.layer_norm_backward, nn.rms_norm_backward:
        assert all(map(np.array_equal, backward(x, x[::-1]), backward(x, x[::-1], ones)))


def test_an_activation_after_a_group_norm():
    x, activation = normal(2, 6, 40), ("leaky_relu", 0.25)
    assert np.array_equal(nn.group_norm(x, 3, activation=activation), nn.leaky_relu(nn.group_norm(x, 3), 0.25))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda x: nn.layer_norm(x, np.ones(6)), r"scale has shape \(6,\).* needs \(4,\)"),
        (lambda x: nn.layer_norm(x, None, np.ones((4, 6)), axis=(1, 2)), r"bias .* needs \(6, 4\)"),
        (lambda x: nn.rms_norm(x, axis=3), "axis is 3"),
        (lambda x: nn.rms_norm(x, axis=(1, -2)), "no axis twice"),
        (lambda x: nn.layer_norm(x, eps=-1), "eps must be at least 0"),
        (lambda x: nn.layer_norm_backward(x, x[0]), "dy has shape"),
        (lambda x: nn.group_norm(x, 4), "groups is 4.* 6 channels"),
        (lambda x: nn.group_norm(x, 0), "groups must be at least 1"),
        (lambda x: nn.group_norm(x, 2, np.ones(2)), r"needs \(6,\)"),
    ],
)
def test_bad_arguments_are_named(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt(normal(2, 6, 4))
