"""In float32, 2²⁴ + 1 is 2²⁴. So a running total that starts there loses every one of a thousand ones."""

import numpy as np
import pytest

import numbanet as nn

LARGE, TOTAL = 2**24, 2**24 + 1000


def large_then_ones(*shape):
    values = np.ones(1001, np.float32)
    values[0] = LARGE
    return values.reshape(shape or -1)


def assert_exact(found, wanted):
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, wanted, rtol=1e-7)


def test_eltwise():
    assert_exact(nn.eltwise(large_then_ones(-1, 1), "sum"), TOTAL)


@pytest.mark.parametrize("mode", ["edge", "wrap", "symmetric"])
def test_pad_backward(mode):
    assert_exact(nn.pad_backward(large_then_ones(), (0, 1000), mode), TOTAL)
    assert_exact(nn.pad_backward(large_then_ones(13, 77), [(0, 12), (0, 76)], mode), TOTAL)


def test_avg_pool():
    x = np.append(large_then_ones(), np.float32(0))
    assert_exact(nn.avg_pool(x, 1001, data_format="W"), TOTAL / 1001)


@pytest.mark.parametrize("mode", ["max", nn.PoolingMode.AVERAGE_COUNT_INCLUDE_PADDING])
def test_pool_backward(mode):
    x = np.ones(1, np.float32)
    dx = nn.pool_backward(x, large_then_ones(), 1001, mode=mode, stride=1, padding=1000, data_format="W")
    assert_exact(dx, TOTAL if mode == "max" else TOTAL / 1001)


@pytest.mark.parametrize("method", ["nearest", "linear"])
def test_resize_backward(method):
    assert_exact(nn.resize_backward(large_then_ones(), (1,), method=method, data_format="W"), TOTAL)


def test_lrn():
    x = np.sqrt(large_then_ones(1, -1))
    np.testing.assert_allclose(nn.lrn(x, 2001, alpha=2001, beta=1, k=0), x / TOTAL, rtol=3e-7)
