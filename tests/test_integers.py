"""The integer products equal an int64 reference exactly, and quantising rounds and saturates as ONNX says."""

import os
import platform

import numpy as np
import pytest

import numbanet as nn
from numbanet._primitives.product.integers.reading import LONGEST_SUM
from numbanet._primitives.product.tile import TILE_ROWS, panel_width
from numbanet._simd.dots import BYTE_PRODUCTS
from numbanet._simd.target import has_feature

from .conv_reference import FILTER_ORDERS, Case, in_format, random_case
from .processes import finish, start

BYTES = "uint8", "int8"
MIXTURES = [(left, right) for left in BYTES for right in BYTES]
WIDTH = panel_width(np.dtype("int32"))


def drawn(random, shape, dtype):
    """A third of the values are the least or the greatest."""
    limits = np.iinfo(dtype)
    extremes, others = random.choice([limits.min, limits.max], shape), random.integers(limits.min, limits.max, shape)
    return np.where(random.random(shape) < 1 / 3, extremes, others).astype(dtype)


def centred(x, zero_point):
    return x.astype(np.int64) - np.asarray(zero_point, np.int64)


def assert_exact(actual, expected, note=""):
    assert expected.dtype == np.int64
    assert actual.dtype == np.int32
    np.testing.assert_array_equal(actual.astype(np.int64), expected, str(note), strict=True)


class IntegerCase(Case):
    def _by_group(self, array):
        return super()._by_group(array).astype(np.int64)

    def _matrices(self, w):
        return super()._matrices(w).astype(np.int64)


@pytest.mark.parametrize("rows", [1, 5, 2 * TILE_ROWS])
def test_pairs_of_products_do_not_saturate(rows):
    y = nn.matmul_integer(np.full((rows, 64), 250, np.uint8), np.full((64, WIDTH), 120, np.int8))
    assert y.tolist() == [[1_920_000] * WIDTH] * rows


@pytest.mark.parametrize("pair", [(64, 64), (-64, -64), (-128, 0), (65, 64), (-64, -65), (127, 127), (-128, -128)])
def test_one_large_pair_of_weights_among_small_ones(pair):
    a, b = np.full((TILE_ROWS, 24), 255, np.uint8), np.full((24, 2 * WIDTH), 3, np.int8)
    b[18:20, -1] = pair
    assert_exact(nn.matmul_integer(a, b), centred(a, 0) @ centred(b, 0))


def test_a_sum_that_float32_cannot_hold():
    ones = np.full(301, 255, np.uint8)
    assert nn.matmul_integer(ones, ones) == 19_572_525
    assert nn.conv_integer(ones, ones, data_format="W").tolist() == [19_572_525]


@pytest.mark.parametrize(("left", "right"), MIXTURES)
def test_the_longest_sums_of_the_largest_terms(left, right):
    (a_low, a_high), (b_low, b_high) = ((np.iinfo(dtype).min, np.iinfo(dtype).max) for dtype in (left, right))
    b = np.tile(np.array([b_low, b_high], right), (LONGEST_SUM, 1))
    for value, zero_point, sign in (a_low, a_high, 1), (a_high, a_low, -1):
        y = nn.matmul_integer(np.full(LONGEST_SUM, value, left), b, zero_point, [b_high, b_low])
        assert y.tolist() == [sign * 255**2 * LONGEST_SUM, -sign * 255**2 * LONGEST_SUM]


def test_a_sum_that_could_leave_int32_is_refused():
    assert 255**2 * (LONGEST_SUM + 1) >= 2**31
    x = np.zeros(LONGEST_SUM + 1, np.uint8)
    with pytest.raises(ValueError, match="33,026 products could leave int32"):
        nn.matmul_integer(x, x)
    with pytest.raises(ValueError, match="could leave int32"):
        nn.conv_integer(x.reshape(1, 2, -1), x.reshape(1, 2, -1))


@pytest.mark.parametrize(("left", "right"), MIXTURES)
def test_matmul_on_every_tail(left, right):
    random = np.random.default_rng(0)
    for size in range(1, 2 * WIDTH + 2):
        rows, depth = size % (3 * TILE_ROWS + 1) + 1, size * 5 % 83 + 1
        a, b = drawn(random, (rows, depth), left), drawn(random, (depth, size), right)
        b //= 2 if size % 5 < 2 else 1
        a_zero, b_zero = drawn(random, (), left), [0, drawn(random, (), right), drawn(random, size, right)][size % 3]
        assert_exact(nn.matmul_integer(a, b, a_zero, b_zero), centred(a, a_zero) @ centred(b, b_zero), size)


@pytest.mark.parametrize(
    ("a_shape", "b_shape", "a_zero_shape", "b_zero_shape"),
    [
        ((7,), (7,), (1,), (1,)),
        ((7,), (2, 7, 3), (), (2, 1, 3)),
        ((2, 5, 7), (7,), (5,), ()),
        ((2, 1, 5, 9), (3, 9, 70), (2, 1, 5, 1), (70,)),
        ((5, 8), (1, 1, 8, 3), (5, 1), (1, 1)),
        ((3, 5, 8), (3, 8, 4), (3, 1, 1), (3, 1, 1)),
        ((300, 2300), (2300, 130), (), (130,)),
        ((2, 0), (0, 3), (), (3,)),
    ],
)
def test_matmul_broadcasts_its_matrices_and_zero_points(a_shape, b_shape, a_zero_shape, b_zero_shape):
    random = np.random.default_rng(0)
    a, a_zero = (drawn(random, shape, "uint8") for shape in (a_shape, a_zero_shape))
    b, b_zero = (drawn(random, shape, "int8") for shape in (b_shape, b_zero_shape))
    expected = centred(a, a_zero[:, None] if a_zero.ndim == 1 < a.ndim else a_zero) @ centred(b, b_zero)
    assert_exact(nn.matmul_integer(a, b, a_zero, b_zero), np.asarray(expected))
    plan = nn.plan(nn.matmul_integer, nn.Input(a.shape, a.dtype), b, a_zero, b_zero)
    assert_exact(plan(a), np.asarray(expected))


def check_conv(random, case, left, right, data_format, filter_format):
    x, w, x_zero = drawn(random, case.x_shape, left), drawn(random, case.w_shape, right), drawn(random, (), left)
    w_zero = drawn(random, len(w), right) if random.random() < 0.5 else np.zeros(1, right)
    expected = case.forward(centred(x, x_zero), centred(w, w_zero.reshape(-1, *[1] * (w.ndim - 1))))
    formats = {"data_format": data_format, "filter_format": filter_format}
    arrays = in_format(x, data_format), FILTER_ORDERS[filter_format](w), x_zero, w_zero
    assert_exact(nn.conv_integer(*arrays, **case.options, **formats), in_format(expected, data_format), case)


@pytest.mark.parametrize("data_format", ["NCHW", "NHWC"])
@pytest.mark.parametrize("filter_format", FILTER_ORDERS)
def test_conv_on_random_problems(data_format, filter_format):
    random = np.random.default_rng(list(f"{data_format}{filter_format}".encode()))
    for left, right in MIXTURES * 8:
        check_conv(random, IntegerCase(**vars(random_case(random))), left, right, data_format, filter_format)


@pytest.mark.parametrize("channels", [1, 3, 24, WIDTH + 1, 2 * WIDTH, 144])
@pytest.mark.parametrize("padding", [0, 1])
def test_conv_depthwise(channels, padding):
    random, widths = np.random.default_rng(channels), ((padding, padding),) * 2
    case = IntegerCase((2, channels, 7, 9), (channels, 1, 3, 3), (1, 2), widths, (1, 1), channels)
    for left, right in MIXTURES:
        check_conv(random, case, left, right, "NHWC", "OIHW")


def test_conv_deeper_than_a_pass_of_the_float_tile():
    case = IntegerCase((1, 300, 5, 5), (70, 300, 3, 3), (1, 1), ((1, 1),) * 2, (1, 1))
    check_conv(np.random.default_rng(0), case, "uint8", "int8", "NHWC", "OHWI")


@pytest.mark.parametrize("columns", [5, WIDTH + 19])
def test_a_formula_of_the_sums_is_applied_as_they_are_stored(columns):
    random = np.random.default_rng(0)
    a, b, skip = (drawn(random, shape, "uint8") for shape in ((13, 40), (40, columns), (13, columns)))
    scales, bias = np.float32(random.uniform(1e-5, 1e-4, (2, columns)))

    def layer(a, skip):
        y = nn.matmul_integer(a, b, 3, 120).astype(np.float32) * scales + bias + nn.dequantize(skip, 0.02, 100)
        return nn.quantize(nn.relu(y), 0.05, 7, dtype="uint8")

    plan = nn.plan(layer, nn.Input(a.shape, "uint8"), nn.Input(skip.shape, "uint8"))
    assert [kernel.__name__ for kernel in plan.kernels] == ["multiply_blocks"] or BYTE_PRODUCTS.left == "int8"
    np.testing.assert_array_equal(plan(a, skip), layer(a, skip), strict=True)


def test_ties_go_to_even_before_the_zero_point_is_added():
    assert nn.quantize(np.float32([1, 3, 5, -1, -3, 1.5]), 2.0, 3).tolist() == [3, 5, 5, 3, 1, 4]
    assert nn.quantize([1, 3, 5, -1, -3, 1.5], 2, 3).tolist() == [3, 5, 5, 3, 1, 4]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "uint16"])
def test_quantising_clamps_before_it_converts(dtype):
    x, low, high = np.float32([1e10, -1e10, np.inf, -np.inf, np.nan]), np.iinfo(dtype).min, np.iinfo(dtype).max
    assert nn.quantize(x, 1.0, 5, dtype=dtype).tolist() == [high, low, high, low, low]


@pytest.mark.parametrize("axis", [0, -1])
def test_each_filter_has_its_own_scale_and_zero_point(axis):
    random = np.random.default_rng(0)
    x, scale, zero = (
        np.float32(random.normal(0, 50, (70, 70))),
        np.float32(random.integers(1, 9, 70) / 4),
        drawn(random, 70, "int8"),
    )
    x[::2] = np.rint(x[::2]) / 8
    along = (slice(None), None) if axis == 0 else slice(None)
    expected = np.clip(np.rint(x / scale[along]) + zero[along], -128, 127).astype(np.int8)
    np.testing.assert_array_equal(nn.quantize(x, scale, zero, axis=axis), expected, strict=True)
    restored = np.float32(centred(expected, zero[along])) * scale[along]
    np.testing.assert_array_equal(nn.dequantize(expected, scale, zero, axis=axis), restored, strict=True)


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint64"])
def test_dequantising_wide_integers_does_not_wrap_around(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    q = np.array([high, low], dtype)
    assert nn.dequantize(q, 0.5, q[::-1], dtype="float64", axis=0).tolist() == [(high - low) / 2, (low - high) / 2]


X, Q = np.ones((2, 3), np.float32), np.ones((2, 3), np.uint8)


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda: nn.quantize(X, 1.0, 128), ValueError, "zero_point holds 128, but int8 goes from -128 to 127"),
        (lambda: nn.quantize(X, 1.0, 0.5), TypeError, "must hold integers"),
        (lambda: nn.quantize(X, np.ones(3)), ValueError, "along `axis`"),
        (lambda: nn.quantize(X, np.ones(3), axis=0), ValueError, r"have shape \(2,\)"),
        (lambda: nn.quantize(X, 1.0, dtype="int32"), ValueError, "one of int8, uint8"),
        (lambda: nn.dequantize(X, 1.0), TypeError, "q has dtype float32"),
        (lambda: nn.dequantize(Q, 1.0, dtype="int8"), ValueError, "real floats"),
        (lambda: nn.matmul_integer(Q, X.T), TypeError, "b has dtype float32, but must be int8 or uint8"),
        (lambda: nn.matmul_integer(Q, Q), ValueError, "cannot be multiplied"),
        (lambda: nn.matmul_integer(Q, Q.T, -1), ValueError, "a_zero_point holds -1"),
        (lambda: nn.matmul_integer(Q, Q.T, [1, 2, 3]), ValueError, "one for each row"),
        (lambda: nn.plan(nn.matmul_integer, Q, Q.T, nn.Input((), "int8")), TypeError, "that of its data, uint8"),
        (lambda: nn.conv_integer(Q[None], Q[None], [1, 2]), ValueError, "must be one number"),
        (lambda: nn.conv_integer(Q[None], Q[None], 0, [1, 2]), ValueError, "one per output channel"),
    ],
)
def test_bad_arguments_are_named(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt()


# By the target's name, the features that it is compiled with, and the products that it then has.
X86_VARIANTS = [
    ("avx512", "avx512f avx512vl avx512dq avx512bw avx512vnni avx2 avx fma", "VNNI"),
    ("avx512", "avx512f avx512vl avx512dq avx512bw avx2 avx fma", "widening"),
    ("avx2", "avxvnni avx2 avx fma", "VNNI"),
    ("avx2", "avx2 avx fma", "widening"),
    ("avx2", "avx", "portable"),
    ("sse", "ssse3 sse4.1", "widening"),
    ("sse", "sse2", "portable"),
    ("neon", "sse4.1", "portable"),
]


@pytest.mark.slow
@pytest.mark.skipif(platform.machine().lower() not in ("x86_64", "amd64"), reason="names x86 features")
@pytest.mark.parametrize(("target", "features", "products"), X86_VARIANTS)
def test_every_target_that_this_machine_can_run(target, features, products):
    if not all(map(has_feature, features.split())):
        pytest.skip("this CPU lacks the instructions")
    flags = ",".join(f"+{name}" for name in features.split())
    settings = {"NUMBANET_SIMD": target, "NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": flags}
    name = "from numbanet._simd.dots import BYTE_PRODUCTS; print(BYTE_PRODUCTS.name)"
    assert finish(start("-c", name, **settings)) == products
    finish(start("-m", "pytest", "-qx", "-m", "not slow", os.path.abspath(__file__), **settings))
