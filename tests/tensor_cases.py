"""Data and checks that the tests of the tensor operations share."""

import numpy as np


def sample(shape, dtype="float32", seed=0):
    """Normal floats, or integers over the whole range of their dtype."""
    generator, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(generator.random(shape) < 0.5)
    if dtype.kind in "iu":
        return np.asarray(generator.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True))
    values = generator.standard_normal(shape)
    return np.asarray(values + 1j * generator.standard_normal(shape) if dtype.kind == "c" else values).astype(dtype)


def assert_same(actual, expected):
    assert actual.flags.c_contiguous
    np.testing.assert_array_equal(actual, np.asarray(expected), strict=True)
