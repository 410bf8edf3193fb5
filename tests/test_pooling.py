import itertools

import numpy as np
import pytest

import numbanet as nn
from numbanet._core.operation import OPERATIONS

from . import pooling_reference as reference
from .formats import assert_close, both_formats, in_format, normal

NAN, INF = np.nan, np.inf
INCLUDE = "average_count_include_padding"


def window(kernel, stride, padding=None, dilation=None, round_mode="floor"):
    return {
        "kernel": kernel,
        "stride": stride,
        "padding": padding or [(0, 0)] * len(kernel),
        "dilation": dilation or [1] * len(kernel),
        "round_mode": round_mode,
    }


PROBLEMS = {
    "stem": ((2, 35, 13, 62), window((3, 3), (2, 2), [(1, 1), (1, 1)])),
    "tiles": ((3, 64, 9, 64), window((2, 2), (2, 2))),
    "dilated": ((1, 3, 11, 19), window((3, 2), (1, 1), [(2, 0), (1, 3)], (2, 3))),
    "ceil": ((2, 9, 10, 29), window((2, 4), (3, 3), [(0, 1), (2, 1)], round_mode="ceil")),
    "volume": ((2, 9, 7, 6, 21), window((3, 2, 3), (2, 1, 2), [(1, 2), (1, 0), (0, 1)], (2, 1, 1), "ceil")),
    "long signal": ((1, 3, 9001), window((9,), (7,), [(4, 8)])),
    "mostly padding": ((2, 3, 3), window((40,), (9,), [(39, 39)])),
    "short rows": ((2, 35, 9, 5), window((3, 3), (2, 2), [(1, 1), (1, 1)])),
    "large planes": ((1, 2, 171, 203), window((3, 3), (2, 2), [(1, 1), (1, 1)])),
    "short rows, wide window": ((2, 35, 9, 5), window((4, 4), (2, 2), [(1, 1), (1, 1)])),
    "one window": ((2, 35, 7, 7), window((7, 7), (7, 7))),
}
every_problem = pytest.mark.parametrize(("shape", "options"), PROBLEMS.values(), ids=PROBLEMS)
# Small planes have kernels of their own. The last window of the last case has one cell of data.
every_small_window = pytest.mark.parametrize(
    "options",
    [
        window((2, 2), (2, 2)),
        window((3, 3), (2, 2), [(1, 1), (1, 1)]),
        window((3, 3), (1, 1), [(1, 1), (1, 1)]),
        window((3, 2), (2, 1), [(2, 2), (0, 1)], round_mode="ceil"),
    ],
)
SMALL_PLANES = [(3, 5, 2 + width % 7, width) for width in (2, 3, 5, 7, 8, 9, 14, 16, 17, 31, 33, 47)] + [(9, 61, 7, 7)]


def awkward(shape, dtype="float32"):
    """Many ties, with NaN and -inf among them."""
    return np.random.default_rng(1).choice([NAN, NAN, -INF, -INF, -INF, -2, -1, -1, 3, INF], shape).astype(dtype)


@both_formats
@every_problem
@pytest.mark.parametrize("mode", ["max", "average", INCLUDE])
def test_values(shape, options, mode, data_format):
    x = normal(shape) - 1
    y = in_format(data_format, nn.pool, x, mode=mode, **options)
    assert_close(y, reference.pool(x, mode=mode, **options)[0], x.dtype)


@both_formats
@pytest.mark.parametrize("mode", ["max", "average"])
def test_float64(mode, data_format):
    shape, options = PROBLEMS["stem"]
    x = normal(shape, "float64")
    y = in_format(data_format, nn.pool, x, mode=mode, **options)
    assert_close(y, reference.pool(x, mode=mode, **options)[0], x.dtype)


@both_formats
@every_problem
def test_ties_and_nan_go_to_the_first_cell(shape, options, data_format):
    x = awkward(shape)
    expected, positions, _ = reference.pool(x, **options)
    y, indices = in_format(data_format, nn.max_pool, x, return_indices=True, **options)
    np.testing.assert_array_equal(y, expected, strict=True)
    np.testing.assert_array_equal(indices, positions, strict=True)
    np.testing.assert_array_equal(in_format(data_format, nn.max_pool, x, **options), expected)


@every_small_window
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_small_planes(options, dtype):
    for shape in SMALL_PLANES[:: 1 if dtype == "float32" else 3]:
        x = awkward(shape, dtype)
        expected, positions, _ = reference.pool(x, **options)
        y, indices = nn.max_pool(x, return_indices=True, **options)
        np.testing.assert_array_equal(y, expected, strict=True)
        np.testing.assert_array_equal(indices, positions, strict=True)
        x = normal(shape, dtype)
        assert_close(nn.avg_pool(x, **options), reference.pool(x, mode="average", **options)[0], x.dtype)


@both_formats
@pytest.mark.parametrize(("problem", "dtype"), [("stem", "float32"), ("dilated", "float64")])
def test_nan_is_skipped_unless_it_is_alone(problem, dtype, data_format):
    shape, options = PROBLEMS[problem]
    x, options = awkward(shape, dtype), {**options, "propagate_nan": False}
    x[..., :6, :8] = NAN
    expected, positions, _ = reference.pool(x, **options)
    y, indices = in_format(data_format, nn.max_pool, x, return_indices=True, **options)
    np.testing.assert_array_equal(y, expected)
    np.testing.assert_array_equal(indices, positions)
    np.testing.assert_array_equal(in_format(data_format, nn.max_pool, x, **options), expected)


@both_formats
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", "uint64"])
def test_integer_maxima_are_exact(dtype, data_format):
    shape, options = PROBLEMS["stem"]
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    x = np.random.default_rng(2).choice(np.array([low, low + 1, high - 1, high], dtype), shape, p=[0.7, 0.1, 0.1, 0.1])
    expected, positions, _ = reference.pool(x, **options)
    y, indices = in_format(data_format, nn.max_pool, x, return_indices=True, **options)
    np.testing.assert_array_equal(y, expected, strict=True)
    np.testing.assert_array_equal(indices, positions)
    np.testing.assert_array_equal(in_format(data_format, nn.max_pool, x, **options), expected, strict=True)


@pytest.mark.parametrize(("dtype", "result"), [("uint8", "float32"), ("int64", "float64"), ("float16", "float16")])
def test_dtype_of_an_average(dtype, result):
    y = nn.avg_pool(np.array([255, 254], dtype), 2, data_format="W")
    np.testing.assert_array_equal(y, np.array([254.5], result), strict=True)


@both_formats
@pytest.mark.parametrize("channels", [1, 35])
@pytest.mark.parametrize(
    ("x", "options", "expected", "positions"),
    [
        ([-4, -1, -6, -2, -9, -3, -8], {"padding": 1, "round_mode": "ceil"}, [-4, -1, -2, -3], [0, 1, 3, 5]),
        ([NAN, 1, 2, NAN, 3, 4, NAN, NAN], {}, [NAN, NAN, 4, NAN], [0, 3, 5, 6]),
        ([5, 7, -INF, -INF], {}, [7, -INF], [1, 2]),
        ([1, 5, 2], {"padding": "same"}, [5, 2], [1, 2]),
        ([1, 5, 2], {"padding": "same_lower"}, [1, 5], [0, 1]),
    ],
)
def test_known_maxima(x, options, expected, positions, channels, data_format):
    x = np.tile(np.float32(x), (1, channels, 1))
    y, indices = in_format(data_format, nn.max_pool, x, 2, return_indices=True, **options)
    np.testing.assert_array_equal(y[0], [expected] * channels)
    np.testing.assert_array_equal(indices[0], [positions] * channels)


@both_formats
@pytest.mark.parametrize(("count_include_pad", "expected"), [(True, [6, 18, 12]), (False, [9, 18, 24])])
def test_ceil_overhang_is_never_counted(count_include_pad, expected, data_format):
    x = np.tile(np.float32([6, 12, 18, 24]), (1, 35, 1))
    options = {"stride": 2, "padding": 1, "round_mode": "ceil", "count_include_pad": count_include_pad}
    assert in_format(data_format, nn.avg_pool, x, 3, **options)[0].tolist() == [expected] * 35


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        (nn.PoolingMode.MAX, 6),
        (nn.PoolingMode.MAX_DETERMINISTIC, 6),
        (nn.PoolMode.MAX_POOLING, 6),
        (nn.PoolingMode.AVERAGE_COUNT_INCLUDE_PADDING, 3),
        (nn.PoolingMode.AVERAGE_COUNT_EXCLUDE_PADDING, 4.5),
        (nn.PoolMode.MEAN_POOLING, 4.5),
    ],
)
def test_every_mode(mode, expected):
    assert nn.pool(np.float32([3, 6]), 3, mode=mode, padding=[(1, 0)], data_format="W").tolist() == [expected]
    listed = {(key.operation, key.data_format) for key in nn.kernels() if key.mode is mode}
    assert listed >= {("pool", data_format) for data_format in nn.DataFormat}


@both_formats
@pytest.mark.parametrize(
    "shape", [(2, 35, 7, 7), (3, 333, 7, 7), (2, 9, 3), (2, 3, 1000), (1, 9, 3, 4, 5), (0, 3, 2, 2)]
)
def test_global_pool(shape, data_format):
    x, axes = normal(shape) + 1, tuple(range(2, len(shape)))
    assert_close(in_format(data_format, nn.global_pool, x), x.mean(axes, float, keepdims=True), x.dtype)
    x.ravel()[::101] = NAN
    np.testing.assert_array_equal(in_format(data_format, nn.global_pool, x, mode="max", keepdims=False), x.max(axes))


@both_formats
def test_long_sums_do_not_drift(data_format):
    x = np.full((1, 3, 600, 601), 0.1, np.float32)
    assert_close(in_format(data_format, nn.global_pool, x), x[..., :1, :1], x.dtype)
    assert_close(in_format(data_format, nn.avg_pool, x, 600), x[..., :1, :1], x.dtype)


def test_empty_batch_and_huge_windows():
    assert nn.max_pool(np.ones((0, 2, 4, 4)), 2).shape == (0, 2, 2, 2)
    assert nn.max_pool(np.float32([1, 3, 2]), 2**40, padding=2**40 - 1, data_format="W").tolist() == [1, 3]
    assert nn.max_pool(np.eye(3), 1, stride=2**48, dilation=2**48, data_format="HW").tolist() == [[1]]


def test_plan_matches_the_function():
    x = normal((2, 35, 13, 62))
    planned = nn.plan(nn.max_pool, nn.Input(x.shape), 3, stride=2, padding=1)
    np.testing.assert_array_equal(planned(x), nn.max_pool(x, 3, stride=2, padding=1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": 2, "stride": 1, "padding": 1, "dilation": 3}, "holds no data"),
        ({"kernel": 2, "padding": 2}, "holds no data"),
        ({"kernel": 3}, "kernel spans 3"),
        ({"kernel": 2, "stride": 0}, "stride"),
        ({"kernel": 2**33, "dilation": 2**33}, "spans"),
        ({"kernel": 2, "mode": "median"}, "average_count_include_padding"),
        ({"kernel": 2, "mode": "average", "return_indices": True}, "return_indices"),
        ({"kernel": 2, "data_format": "NCHW"}, "NCW"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        nn.pool(np.float32([[[3, 4]]]), **{"data_format": "NCW", **options})


def test_a_window_with_no_data_is_refused_and_only_gaps_need_tables():
    for size, kernel, stride, dilation, before, after in itertools.product((1, 2, 4), *[(1, 2, 3)] * 3, (0, 2), (0, 3)):
        starts = range(-before, size + after - (kernel - 1) * dilation, stride)
        has_data = [any(0 <= start + tap * dilation < size for tap in range(kernel)) for start in starts]
        x, window = np.ones(size), {"kernel": kernel, "stride": stride, "dilation": dilation}
        window |= {"padding": [(before, after)], "data_format": "W"}
        if all(has_data):
            assert not has_data or OPERATIONS["pool"].read([x], window).results.shape == (len(starts),)
            continue
        with pytest.raises(ValueError, match="holds no data"):
            nn.pool(x, **window)
        with pytest.raises(ValueError, match="holds no data"):
            nn.pool_backward(x, np.ones(len(starts)), **window)
        if dilation <= size:
            with pytest.raises(ValueError, match=f"window {has_data.index(False)} along spatial axis 0"):
                OPERATIONS["pool"].read([x], window)


def test_the_window_may_be_given_by_open_sizes():
    def pooled(x):
        return nn.max_pool(x, x.size, stride=x.size // 2, padding=x.size // 2, data_format="W")

    assert nn.plan(pooled, nn.Input((None,)))(np.float32([1, 3, 5, 2])).tolist() == [3, 5, 5]
