import numpy as np
import pytest

import numbanet as nn

from .formats import assert_close, assert_gradient, both_formats, in_format, normal


def window_matrix(channels, size):
    distance = np.arange(channels) - np.arange(channels)[:, None]
    return (-((size - 1) // 2) <= distance) & (distance <= size // 2)


def reference(x, dy, size, alpha, beta, k):
    x, window = x.astype(float), window_matrix(x.shape[1], size)
    s = k + alpha / size * np.einsum("ij,nj...->ni...", window, x * x)
    through_sums = np.einsum("ij,ni...->nj...", window, dy * x * s ** (-beta - 1))
    return x * s**-beta, dy * s**-beta - 2 * alpha * beta / size * x * through_sums


@both_formats
@pytest.mark.parametrize(
    ("shape", "size", "beta", "dtype"),
    [
        ((2, 62, 37, 31), 5, 0.75, "float32"),
        ((2, 62, 7, 9), 4, 0.6, "float32"),
        ((2, 3, 5), 9, 0.5, "float32"),
        ((70, 62), 1, 0.75, "float32"),
        ((2, 9, 2, 3, 5), 2, 1.25, "float64"),
        ((2, 9, 2, 3, 5), 3, -0.3, "float64"),
    ],
)
def test_values_and_gradient(shape, size, beta, dtype, data_format):
    (x, dy), options = normal((2, *shape), dtype), {"size": size, "alpha": 0.7, "beta": beta, "k": 1.5}
    y, dx = reference(x, dy, **options)
    assert_close(in_format(data_format, nn.lrn, x, **options), y, dtype)
    assert_close(in_format(data_format, nn.lrn_backward, x, dy, **options), dx, dtype)


@both_formats
def test_finite_differences(data_format):
    (x, dy), options = normal((2, 2, 9, 5, 6), "float64"), {"size": 4, "alpha": 2, "beta": 1.25}
    dx = in_format(data_format, nn.lrn_backward, x, dy, **options)
    assert_gradient(lambda x: in_format(data_format, nn.lrn, x, **options), x, dy, dx)


@both_formats
@pytest.mark.parametrize("length", [1, 35])
def test_an_even_window_has_its_extra_channel_after(length, data_format):
    x = np.tile(np.float32([[[1], [2], [3]]]), length)
    y = in_format(data_format, nn.lrn, x, 2, alpha=2, beta=1, k=1)
    assert_close(y, np.tile([[[1 / 6], [1 / 7], [3 / 10]]], length), x.dtype)


@both_formats
@pytest.mark.parametrize("spike", [np.nan, np.inf, 1e15])
def test_a_spike_stays_in_its_window(spike, data_format):
    x = np.ones((1, 62, 7, 9), np.float32)
    expected = in_format(data_format, nn.lrn, x)
    x[0, 61, 0, 0] = x[0, 0, 3, 3] = spike
    changed = in_format(data_format, nn.lrn, x) != expected
    assert changed.sum() == 6 and changed[0, 59:, 0, 0].all() and changed[0, :3, 3, 3].all()


def test_empty_batch_and_bad_arguments():
    x = np.ones((0, 3, 4, 4))
    assert nn.lrn(x).shape == nn.lrn_backward(x, x).shape == x.shape
    with pytest.raises(ValueError, match="size must be at least 1"):
        nn.lrn(x, 0)
    with pytest.raises(ValueError, match="dy has shape"):
        nn.lrn_backward(x, x[:, :2])
    with pytest.raises(TypeError, match="dy must be an array"):
        nn.lrn_backward(x, None)
