import ml_dtypes
import numpy as np
import pytest

import numbanet as nn

from .formats import assert_close, assert_gradient, both_formats, in_format, normal

SHAPES = [(3, 70, 7, 7), (2, 3, 131, 133), (700, 67), (30001, 3), (50, 5), (9, 4, 3), (2, 1, 3, 4, 5)]
every_shape = pytest.mark.parametrize("shape", SHAPES, ids=str)
both_dtypes = pytest.mark.parametrize("dtype", ["float32", "float64"])


def along_channels(x, *arrays):
    return [array.astype(float).reshape(-1, *[1] * (x.ndim - 2)) for array in arrays]


def reference(x, scale, bias, mean, var, eps=1e-5):
    scale, bias, mean, var = along_channels(x, scale, bias, mean, var)
    return scale * (x - mean) / np.sqrt(var + eps) + bias


def channel_sum(x):
    return np.ascontiguousarray(np.moveaxis(x, 1, 0), np.longdouble).reshape(x.shape[1], -1).sum(1).astype(float)


def statistics(x):
    mean = channel_sum(x) / (x.size // x.shape[1])
    return mean, channel_sum((x - along_channels(x, mean)[0]) ** 2) / (x.size // x.shape[1])


def assert_near(actual, expected, dtype):
    """float64 sums are added in order, and so lose a few more bits than float32 ones, which are added in float64."""
    if dtype == "float32":
        assert_close(actual, expected, dtype)
    else:
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-13 * np.abs(expected).max(), strict=True)


@both_formats
@every_shape
@both_dtypes
def test_inference(shape, dtype, data_format):
    x, (scale, bias, mean, var) = normal(shape, dtype), normal((4, shape[1]), dtype, 1)
    y = in_format(data_format, nn.batch_norm, x, scale, bias, mean, var**2, eps=0.01)
    assert_close(y, reference(x, scale, bias, mean, var**2, 0.01), dtype)


@both_formats
@every_shape
@both_dtypes
def test_training_and_its_gradients(shape, dtype, data_format):
    x, dy, (scale, bias) = normal(shape, dtype) + 1, normal(shape, dtype, 1), normal((2, shape[1]), dtype, 2)
    mean, var = statistics(x)
    results = in_format(data_format, nn.batch_norm_training, x, scale, bias)
    for result, expected in zip(results, (reference(x, scale, bias, mean, var), mean, var), strict=True):
        assert_near(result, expected, dtype)

    unit, count = reference(x, scale**0, 0 * bias, *results[1:]), x.size // shape[1]
    dscale, dbias = channel_sum(dy * unit), channel_sum(dy)
    gain, slope, shift = along_channels(x, scale / np.sqrt(var + 1e-5), dscale / count, dbias / count)
    gradients = in_format(data_format, nn.batch_norm_backward, x, dy, scale, *results[1:])
    for result, expected in zip(gradients, (gain * (dy - shift - unit * slope), dscale, dbias), strict=True):
        assert_near(result, expected, dtype)


@both_formats
def test_finite_differences(data_format):
    x, dy = normal((2, 3, 5, 6, 7), "float64")
    scale, bias = normal((2, 5), "float64", 1)

    def forward(x, scale, bias):
        return in_format(data_format, nn.batch_norm_training, x, scale, bias)

    dx, dscale, dbias = in_format(data_format, nn.batch_norm_backward, x, dy, scale, *forward(x, scale, bias)[1:])
    assert_gradient(lambda x: forward(x, scale, bias)[0], x, dy, dx)
    assert_gradient(lambda scale: forward(x, scale, bias)[0], scale, dy, dscale)
    assert_gradient(lambda bias: forward(x, scale, bias)[0], bias, dy, dbias)


@both_formats
@pytest.mark.parametrize(("dtype", "offset"), [("float32", 1e5), ("float64", 1e9)])
def test_a_large_mean_does_not_cancel_the_variance(dtype, offset, data_format):
    x, ones = normal((4, 3, 50, 50), dtype) + offset, np.ones(3)
    y, _, var = in_format(data_format, nn.batch_norm_training, x, ones, 0 * ones)
    assert_near(var, statistics(x - offset)[1], dtype)
    assert_near(y, reference(x - offset, ones, 0 * ones, *statistics(x - offset)), dtype)


@both_formats
def test_nan_and_infinity_stay_in_their_channels(data_format):
    x = normal((2, 3, 5, 7))
    x[0, 0, 0, 0], x[1, 2, 4, 6] = np.inf, np.nan
    y, mean, _ = in_format(data_format, nn.batch_norm_training, x, np.ones(3), np.ones(3))
    assert mean[0] == np.inf and np.isnan(y[:, ::2]).all() and np.isfinite(y[:, 1]).all()


@pytest.mark.parametrize("shape", [(0, 3, 5, 5), (2, 3, 0), (4, 0)])
def test_empty(shape):
    x, ones = np.ones(shape, np.float32), np.ones(shape[1])
    y, mean, var = nn.batch_norm_training(x, ones, ones)
    dx, dscale, dbias = nn.batch_norm_backward(x, x, ones, mean, var)
    assert nn.batch_norm(x, ones, ones, ones, ones).shape == y.shape == dx.shape == shape
    assert np.isnan(mean).all() and not dscale.any() and not dbias.any()


def test_plan_matches_the_function():
    x, parameters = normal((3, 70, 7, 7)), normal((4, 70), seed=1) ** 2
    planned = nn.plan(nn.batch_norm, nn.Input(x.shape), *parameters)
    np.testing.assert_array_equal(planned(x), nn.batch_norm(x, *parameters))


def test_bad_arguments():
    x, ones = np.ones((2, 3, 4, 4)), np.ones(3)
    with pytest.raises(ValueError, match=r"mean has shape \(4,\).*needs \(3,\)"):
        nn.batch_norm(x, ones, ones, np.ones(4), ones)
    with pytest.raises(ValueError, match="eps"):
        nn.batch_norm_training(x, ones, ones, eps=-1)
    with pytest.raises(ValueError, match="dy has shape"):
        nn.batch_norm_backward(x, x[:1], ones, ones, ones)


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_statistics_and_parameter_gradients_of_half_precision_are_float32(half):
    x, one = np.array([[-300], [300]], half), np.ones(1, half)
    y, mean, var = nn.batch_norm_training(x, one, 0 * one)
    dx, dscale, dbias = nn.batch_norm_backward(x, np.array([[0], [1]], half), one, mean, var)
    assert y.dtype == dx.dtype == half
    np.testing.assert_array_equal(np.stack([mean, var, dscale, dbias]), np.float32([[0], [9e4], [1], [1]]), strict=True)
    assert nn.batch_norm(x, one, 0 * one, mean, var).tolist() == y.tolist() == [[-1], [1]]
