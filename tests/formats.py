"""Runs a function on channels-first arrays in either data format, and checks gradients."""

import numpy as np
import pytest

import numbanet as nn
from numbanet._core import calls, casts

FORMATS = ["channels_first", "channels_last"]
both_formats = pytest.mark.parametrize("data_format", FORMATS)


def in_format(data_format, function, *arguments, **options):
    """Arrays of two axes or more go in, and come back, with channels first, whatever the function is given."""

    def moved(value, source, target):
        if isinstance(value, np.ndarray) and value.ndim > 1 and data_format == "channels_last":
            return np.moveaxis(value, source, target)
        return value

    options = {name: moved(value, 1, -1) for name, value in options.items()}
    result = function(*[moved(value, 1, -1) for value in arguments], data_format=data_format, **options)
    return tuple(moved(item, -1, 1) for item in result) if isinstance(result, tuple) else moved(result, -1, 1)


def normal(shape, dtype="float32", seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def assert_close(actual, expected, dtype):
    """To a few roundings of the largest value."""
    assert (actual.dtype, actual.shape) == (dtype, expected.shape)
    tolerance = 16 * np.finfo(dtype).eps * np.abs(expected[np.isfinite(expected)]).max(initial=1e-30)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


def assert_gradient(function, x, dy, dx):
    """Central differences of Σ dy·function(x) along a few random directions."""
    for seed in range(3):
        step = 1e-6 * normal(x.shape, "float64", 100 + seed)
        change = np.vdot(dy, function(x + step) - function(x - step)) / 2
        np.testing.assert_allclose(np.vdot(dx, step), change, rtol=1e-6)


def check_gradient(function, arrays, **options):
    """`nn.grad` of each of the named arrays, against finite differences."""
    dy = normal(function(**arrays, **options).shape, "float64")
    gradients = nn.grad(lambda arrays: (function(**arrays, **options) * dy).sum())(arrays)
    for name, x in arrays.items():
        assert gradients[name].shape == x.shape
        assert_gradient(lambda x, name=name: function(**arrays | {name: x}, **options), x, dy, gradients[name])


def plan_as_if_beyond_the_cache(monkeypatch):
    """Small arrays then take the paths of large ones."""
    monkeypatch.setattr(calls, "_recent", {})
    monkeypatch.setattr(casts, "_CACHED_BYTES", 0)
