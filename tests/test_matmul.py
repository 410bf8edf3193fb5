import itertools
import tracemalloc

import numba
import numpy as np
import pytest

import numbanet as nn
from numbanet._primitives.product.vectors import sum_each
from numbanet._simd import load, pointer_at, store, traced

random = np.random.default_rng(0)


def whole(shape, dtype=np.float32):
    return random.integers(-4, 5, shape).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_tail_of_the_tile(dtype):
    for rows, columns in itertools.product(range(1, 21), [*range(1, 20), 31, 33, 47, 64, 65, 90]):
        a, b = whole((rows, 1 + (rows + columns) % 9), dtype), whole((1 + (rows + columns) % 9, columns), dtype)
        np.testing.assert_array_equal(nn.matmul(a, b), a @ b, strict=True)


@pytest.mark.parametrize("transposes", list(itertools.product([False, True], repeat=2)))
@pytest.mark.parametrize("sizes", [(130, 700, 301), (1, 531, 1003), (777, 45, 1), (5, 1, 9), (1, 19, 1), (2, 3, 2)])
def test_transposes_epilogue_and_plans(sizes, transposes):
    a, b, bias, old = whole(sizes[:2]), whole(sizes[1:]), whole(sizes[2]), whole(sizes[::2])
    stored = [x.T.copy() if transpose else x for x, transpose in zip((a, b), transposes)]
    options = {"transpose_a": transposes[0], "transpose_b": transposes[1], "scale": 0.5, "activation": "relu"}
    result = nn.matmul(*stored, bias, out_scale=2, out=old.copy(), **options)
    np.testing.assert_array_equal(result, np.maximum(0.5 * a @ b + bias + 2 * old, 0))
    prepared = nn.plan(nn.matmul, nn.Input(stored[0].shape), stored[1], bias, **options)
    np.testing.assert_array_equal(prepared(stored[0]), np.maximum(0.5 * a @ b + bias, 0))


@pytest.mark.parametrize(
    "shapes",
    [
        ((5,), (5,)),
        ((5,), (3, 5, 4)),
        ((2, 3, 5), (5,)),
        ((2, 7, 5), (5, 9)),
        ((7, 5), (3, 5, 19)),
        ((2, 1, 7, 5), (3, 5, 9)),
        ((4, 1, 5), (4, 5, 9)),
        ((4, 6, 5), (4, 5, 1)),
        ((4, 1, 5), (1, 1, 5, 3)),
        ((0, 3, 5), (5, 2)),
        ((3, 0), (2, 0, 4)),
    ],
)
def test_broadcasting_is_numpys(shapes):
    a, b = map(whole, shapes)
    np.testing.assert_array_equal(nn.matmul(a, b), a @ b, strict=True)
    np.testing.assert_array_equal(nn.plan(nn.matmul, nn.Input(a.shape), b)(a), a @ b, strict=True)
    if a.ndim > 1:
        np.testing.assert_array_equal(nn.matmul(a.swapaxes(-1, -2), b, transpose_a=True), a @ b, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
@pytest.mark.parametrize("shapes", [((1, 4099), (4099, 517)), ((3, 1, 2053), (3, 2053, 131)), ((129,), (129, 9001))])
def test_a_vector_times_a_matrix_that_is_summed_in_pieces(shapes, dtype):
    a, b = (whole(shape, dtype) for shape in shapes)
    bias, old = whole(b.shape[-1], dtype), whole((a @ b).shape, dtype)
    result = nn.matmul(a, b, bias, scale=3, out_scale=2, out=old.copy())
    np.testing.assert_array_equal(result, 3 * a @ b + bias + 2 * old, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, pytest.param(np.float64, marks=pytest.mark.slow)])
@pytest.mark.parametrize("rows", [2, 5, 7, 13, 21])
@pytest.mark.parametrize("shape", [(67, 1001), (1030, 70), (2, 1, 131, 260)])
def test_few_rows_against_constant_weights(shape, rows, dtype):
    a, b, bias = whole((3,) * (len(shape) > 2) + (rows, shape[-2]), dtype), whole(shape, dtype), whole(shape[-1], dtype)
    c = whole((a @ b).shape, dtype)
    plan = nn.plan(lambda a, c: abs(nn.matmul(a, b, bias)) * c, nn.Input(a.shape, dtype), nn.Input(c.shape, dtype))
    assert [kernel.__name__ for kernel in plan.kernels] == ["multiply_few_rows"]
    np.testing.assert_array_equal(plan(a, c), abs(a @ b + bias) * c, strict=True)
    adding = nn.plan(nn.matmul, nn.Input(a.shape, dtype), b.mT.copy(), transpose_b=True, scale=3, out_scale=2)
    np.testing.assert_array_equal(adding(a, out=c.copy()), 3 * a @ b + 2 * c)


def test_constant_weights_on_either_side_of_a_vector():
    w, x, y = whole((2, 300, 301)), whole(301), whole(300)
    np.testing.assert_array_equal(nn.plan(lambda x: w @ x, nn.Input(x.shape))(x), w @ x)
    np.testing.assert_array_equal(nn.plan(lambda y: y @ w, nn.Input(y.shape))(y), y @ w)
    np.testing.assert_array_equal(nn.plan(lambda w: w @ x, nn.Input(w.shape))(w), w @ x)


@pytest.mark.parametrize("transposes", list(itertools.product([False, True], repeat=2)))
def test_many_tiny_products(transposes):
    options = {"transpose_a": transposes[0], "transpose_b": transposes[1]}
    for rows, depth, columns in itertools.product([1, 2, 7, 11], [1, 3, 17], [1, 3, 16, 35]):
        for batches in ((301,), (301,)), ((5, 1, 9), (4, 9)), ((7, 1), (1, 300)):
            a, b, bias = whole((*batches[0], rows, depth)), whole((*batches[1], depth, columns)), whole(columns)
            stored = [x.swapaxes(-1, -2) if transpose else x for x, transpose in zip((a, b), transposes)]
            added = bias if len(batches[0]) == 3 else None
            expected = a @ b if added is None else a @ b + bias
            np.testing.assert_array_equal(nn.matmul(*stored, added, **options), expected, strict=True)


@traced
def sum_rows_at_each_width(address):
    x = pointer_at(address, np.float32)
    for index, width in enumerate((2, 4, 8, 16)):
        store(x + 128 + 8 * index, sum_each([load(x + 16 * row, width=width) for row in range(8)]))


def test_eight_dot_products_are_summed_in_vectors_of_any_width():
    x = whole((10, 16))
    numba.njit(lambda address: sum_rows_at_each_width(address))(x.ctypes.data)
    assert x[8:].reshape(4, 8).tolist() == [x[:8, :width].sum(1).tolist() for width in (2, 4, 8, 16)]


def test_tiny_products_finish_their_sums():
    a, b, c = whole((900, 3, 3)), whole((900, 3, 3)), whole((900, 3, 3))
    plan = nn.plan(lambda a, c: abs(a @ b) * c, nn.Input(a.shape), nn.Input(c.shape))
    assert len(plan.kernels) == 1
    np.testing.assert_array_equal(plan(a, c), abs(a @ b) * c)


@pytest.mark.parametrize("size", [1, 40])
def test_planning_does_not_grow_with_the_batch(size):
    count = 10_000 // size
    inputs = nn.Input((count, 1, size, size)), nn.Input((1, count, size, size))
    nn.plan(nn.matmul, *inputs)  # compiles
    tracemalloc.start()
    try:
        nn.plan(nn.matmul, *inputs)
        assert tracemalloc.get_traced_memory()[1] < 200_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("shape", [(), (1,), (9,), (7, 1), (1, 9), (2, 7, 9)])
def test_bias_broadcasts(shape):
    a, b, bias = whole((2, 7, 5)), whole((5, 9)), whole(shape)
    np.testing.assert_allclose(nn.matmul(a, b, bias, activation="tanh"), np.tanh(a @ b + bias), rtol=1e-6)


@pytest.mark.parametrize("dtypes", ["bb", "BB", "Bb", "ii", "qq", "QQ", "??", "?h", "if", "fd", "ee", "qQ"])
def test_dtypes_are_numpys(dtypes):
    a, b = (random.integers(0, 100 if dtypes != "ee" else 5, (9, 9)).astype(dtype) for dtype in dtypes)
    if dtypes in ("ii", "qq", "QQ"):
        a *= np.iinfo(a.dtype).max // 101
    np.testing.assert_array_equal(nn.matmul(a, b), a @ b, strict=True)
    np.testing.assert_array_equal(nn.matmul(a[0], b), a[0] @ b, strict=True)


def test_integers_with_an_activation_stay_exact():
    a, b = whole((6, 5), np.int64) << 55, whole((5, 7), np.int64) + 1
    np.testing.assert_array_equal(nn.matmul(a + 1, b, activation="relu"), np.maximum((a + 1) @ b, 0), strict=True)


def test_depth_zero_ignores_old_out():
    out = np.full((2, 3), np.nan, np.float32)
    assert not nn.matmul(whole((2, 0)), whole((0, 3)), out=out).any()
    np.testing.assert_array_equal(nn.matmul(whole((2, 0)), whole((0, 3)), [1, 2, 3]), [[1, 2, 3]] * 2)


def test_fused_relu_keeps_nan():
    result = nn.matmul(np.ones((7, 1), np.float32), np.float32([[np.nan, -2, 3] * 11]), activation="relu")
    np.testing.assert_array_equal(result, [[np.nan, 0, 3] * 11] * 7)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((np.ones((2, 3)), np.ones((4, 2))), ValueError, "cannot be multiplied"),
        ((np.ones((2, 2, 3)), np.ones((3, 3, 2))), ValueError, "cannot be multiplied"),
        ((1.0, np.ones(3)), ValueError, "a is a scalar"),
        ((np.ones((2, 3)), np.ones((3, 2)), np.ones(3)), ValueError, "bias has shape"),
        ((np.ones(3, complex), np.ones(3)), TypeError, "real numbers"),
    ],
)
def test_bad_input(arguments, error, message):
    with pytest.raises(error, match=message):
        nn.matmul(*arguments)
