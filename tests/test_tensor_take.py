"""`take` and its gradient."""

import numpy as np
import pytest

import numbanet as nn

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("shape", [(9, 70), (3, 5, 2), (2000, 300), (2, 20000)])
def test_take_is_numpys_and_its_gradient_adds_rows_back(shape):
    x = RANDOM.standard_normal(shape, np.float32)
    for axis in [None, *range(-1, x.ndim - 1)]:
        size = x.size if axis is None else shape[axis]
        for indices in [RANDOM.integers(-size, size, each) for each in [(), (4, 7), (0,)]]:
            y = nn.take(x, indices, axis)
            np.testing.assert_array_equal(y, np.take(x, indices, axis), strict=True)
            expected = np.zeros(x.size)
            np.add.at(expected, np.take(np.arange(x.size).reshape(shape), indices, axis), y)
            assert np.array_equal(nn.take_backward(y, indices, shape, axis), expected.reshape(shape).astype("float32"))


@pytest.mark.parametrize("index", [3, -4, 2**32, -(2**63), np.uint64(2**64 - 1)])
def test_an_index_out_of_range_is_refused_before_anything_is_written(index):
    rows, out = np.ones((3, 2), np.float32), np.zeros((3, 2), np.float32)
    indices = np.array([0, 1, index], np.asarray(index).dtype)
    for attempt in lambda: nn.take(rows, indices, out=out), lambda: nn.take_backward(rows, indices, (3, 2), out=out):
        with pytest.raises(ValueError, match="outside its axis of 3"):
            attempt()
    assert not out.any()


def test_the_checks_of_indices_and_dy():
    assert nn.take([1, 2], []).shape == (0,)
    with pytest.raises(TypeError, match="must hold integers"):
        nn.take([1, 2], [0.0])
    with pytest.raises(ValueError, match=r"dy has shape \(2, 5\).* gives shape \(2, 4\)"):
        nn.take_backward(np.ones((2, 5)), [0, 1], (3, 4))


def test_a_row_that_is_taken_often_loses_no_gradient():
    dy = np.float32([2**24, *[1] * 1000])
    assert nn.take_backward(dy, np.zeros(1001, int), (2,)).tolist() == [2**24 + 1000, 0]
