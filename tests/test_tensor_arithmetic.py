import functools

import numpy as np
import pytest

import numbanet as nn
from numbanet._ops.elementwise.arithmetic import divide, subtract

from .tensor_cases import assert_same, sample

UFUNCS = {"prod": np.multiply, "sum": np.add, "maximum": np.maximum}
SHAPE_PAIRS = [
    ((), ()),
    ((1,), (5,)),
    ((70001,), (70001,)),
    ((2, 5, 7, 9), (5, 1, 1)),
    ((300, 70, 3), (3,)),
    ((9000, 5), (9000, 1)),
    ((3, 1, 4, 1, 17), (2, 1, 6, 1)),
    ((3, 20000), (20000,)),
    ((0, 3), (1, 3)),
    ((2, 0), ()),
]


@pytest.mark.parametrize(("first", "second"), SHAPE_PAIRS)
def test_broadcasting(first, second):
    a, b = sample(first), sample(second, seed=1)
    assert_same(nn.add(a, b), a + b)
    assert_same(nn.multiply(b, a), b * a)
    assert_same(subtract(a, b), a - b)
    assert_same(divide(b, a), b / a)


def test_every_row_length():
    for length in range(1, 70):
        a, b = sample((3, length)), sample(length, seed=1)
        assert_same(nn.add(a, b), a + b)


@pytest.mark.parametrize("mode", UFUNCS)
@pytest.mark.parametrize("count", [1, 2, 3, 8])
def test_eltwise_folds_from_the_left(mode, count):
    arrays = [sample([(4, 33), (33,), (4, 1)][i % 3], seed=i) for i in range(count)]
    arrays[-1].flat[2] = arrays[0].flat[7] = np.nan
    result = nn.eltwise(arrays, mode)
    assert_same(result, functools.reduce(UFUNCS[mode], arrays))
    assert not np.shares_memory(result, arrays[0])


@pytest.mark.parametrize("dtypes", ["? ?", "i1 i1", "u1 i1", "u8 u8", "u8 i8", "i4 f4", "f2 f2", "? f4", "f4 >f8"])
@pytest.mark.parametrize("mode", UFUNCS)
def test_dtypes_and_wrap_around(dtypes, mode):
    a, b = (sample(131, dtype, seed) for seed, dtype in enumerate(dtypes.split()))
    assert_same(nn.eltwise([a, b], mode), UFUNCS[mode](a, b))


@pytest.mark.parametrize("dtype", ["?", "u1", "f2", "f4"])
@pytest.mark.parametrize("scalar", [True, 3, 0.1, np.float64(0.1)])
def test_python_scalars_are_weak(dtype, scalar):
    x = sample(20, dtype)
    assert_same(nn.multiply(scalar, x), scalar * x)
    assert_same(nn.plan(nn.add, nn.Input(20, dtype), scalar)(x), x + scalar)


def test_scalars_lists_and_stacks():
    assert_same(nn.add(1, 2.5), 3.5)
    assert_same(nn.add([1, 2], 3), [4, 5])
    x = sample((3, 10))
    assert_same(nn.eltwise(x, "maximum"), x.max(0))
    assert_same(nn.plan(nn.eltwise, nn.Input((3, 10)), "maximum")(x), x.max(0))


def test_out_may_be_an_input():
    a, b = sample((50, 50)), sample((50, 50), seed=1)
    expected = a + b.T
    assert nn.add(a, b.T, out=a) is a
    assert_same(a, expected)


def test_integer_division_truncates_and_never_traps():
    a, b = np.int32([7, -7, 7, -7, 5, -(2**31)] * 5), np.int32([2, 2, -2, -2, 0, -1] * 5)
    assert_same(divide(a, b), np.int32([3, -3, -3, 3, 0, -(2**31)] * 5))
    assert_same(divide(np.uint8([255, 200]), np.uint8([2, 201])), np.uint8([127, 0]))


@pytest.mark.parametrize(
    ("arrays", "error", "message"),
    [
        ([], ValueError, "at least one"),
        (3, TypeError, "sequence"),
        ([np.ones(3), np.ones(4)], ValueError, r"\(3,\), \(4,\)"),
        ([np.ones(3, complex), 1], TypeError, "real"),
        ([np.ones(3, np.uint8), 300], ValueError, "uint8"),
        ([np.ones(3), None], TypeError, r"arrays\[1\]"),
    ],
)
def test_bad_arrays(arrays, error, message):
    with pytest.raises(error, match=message):
        nn.eltwise(arrays, "sum")
