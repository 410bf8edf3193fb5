import ml_dtypes
import numpy as np

import numbanet as nn

from .tensor_cases import assert_same, sample

X = sample((5, 37)).astype(ml_dtypes.bfloat16)
WIDE = X.astype(np.float32)


def test_data_movement():
    assert_same(nn.permute(X), X.T)
    assert_same(nn.concat([X, X]), np.concatenate([X, X]))
    assert_same(nn.pad(X, 1, value=2), np.pad(WIDE, 1, constant_values=2).astype(X.dtype))
    assert_same(nn.scatter(X[0], [0], [7]), np.r_[7, WIDE[0, 1:]].astype(X.dtype))


def test_arithmetic_is_done_in_float32():
    assert_same(nn.multiply(X, 1.5), (WIDE * 1.5).astype(X.dtype))
    assert_same(nn.add(X, WIDE), 2 * WIDE)
    assert_same(nn.add(X, X.astype(np.float16)), 2 * WIDE)
    assert_same(nn.reduce(X, "sum", 1), WIDE.sum(1).astype(X.dtype))
    assert_same(nn.scatter(X[0], [0], [7], reduction="sum"), np.r_[WIDE[0, 0] + 7, WIDE[0, 1:]].astype(X.dtype))
    assert_same(nn.fft(X), nn.fft(WIDE))
