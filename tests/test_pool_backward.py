import numpy as np
import pytest

import numbanet as nn

from . import pooling_reference as reference
from .formats import assert_close, assert_gradient, both_formats, in_format, normal, plan_as_if_beyond_the_cache
from .test_pooling import INCLUDE, PROBLEMS, SMALL_PLANES, awkward, every_problem, every_small_window, window


@both_formats
@every_problem
@pytest.mark.parametrize("mode", ["max", "average", INCLUDE])
def test_values(shape, options, mode, data_format):
    x = awkward(shape)
    dy = normal(nn.pool(x, data_format="channels_first", **options).shape)
    with np.errstate(invalid="ignore"):
        _, indices, expected = reference.pool(x, mode=mode, dy=dy, **options)
    assert_close(in_format(data_format, nn.pool_backward, x, dy, mode=mode, **options), expected, x.dtype)
    if mode == "max":
        assert_close(
            in_format(data_format, nn.pool_backward, np.zeros_like(x), dy, indices=indices, **options),
            expected,
            x.dtype,
        )


@both_formats
@pytest.mark.parametrize("mode", ["max", "average", INCLUDE])
def test_finite_differences(mode, data_format):
    shape, options = PROBLEMS["stem"]

    def forward(x):
        return in_format(data_format, nn.pool, x, mode=mode, **options)

    x = normal(shape, "float64")
    dy = normal(forward(x).shape, "float64", 1)
    assert_gradient(forward, x, dy, in_format(data_format, nn.pool_backward, x, dy, mode=mode, **options))


def assert_gradient_of_average(shape, dtype, options):
    x = normal(shape, dtype)
    dy = normal(reference.pool(x, **options)[0].shape, dtype)
    dy[0, 1, -1, -1], dy[1, 2, 0, 0] = np.nan, np.inf  # must reach no neighbouring line or plane
    expected = reference.pool(x, mode="average", dy=dy, **options)[2]
    assert_close(nn.pool_backward(x, dy, mode="average", **options), expected, x.dtype)


@every_small_window
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_average_on_small_planes(options, dtype):
    for shape in SMALL_PLANES[:: 1 if dtype == "float32" else 3]:
        assert_gradient_of_average(shape, dtype, options)


@every_small_window
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_average_beyond_the_cache(monkeypatch, options, dtype):
    plan_as_if_beyond_the_cache(monkeypatch)
    for shape in (2, 3, 5, 32), (2, 3, 6, 48), (2, 3, 7, 97), (2, 3, 8, 110), (2, 9, 21, 112):
        assert_gradient_of_average(shape, dtype, options)


@both_formats
@pytest.mark.parametrize(("stride", "dilation"), [(1, 2), (2, 3), (4, 6), (5, 1), (3, 3)])
def test_nan_in_the_gradient_of_an_average_stays_in_its_window(stride, dilation, data_format):
    x, options = normal((3, 9, 61)), window((3,), (stride,), [(2, 1)], (dilation,))
    dy = normal(reference.pool(x, **options)[0].shape)
    dy[..., 4], dy[..., -1] = np.nan, np.inf
    expected = reference.pool(x, mode="average", dy=dy, **options)[2]
    assert_close(in_format(data_format, nn.pool_backward, x, dy, mode="average", **options), expected, x.dtype)


@pytest.mark.parametrize(("data_format", "channels"), [("NCW", 1), ("NWC", 35)])
def test_old_contents_of_out_are_cleared(data_format, channels):
    x = np.float32([[[1, 9, 2, 2, 2]]]) if channels == 1 else np.tile(np.float32([[[1], [9], [2], [2], [2]]]), channels)
    dy, out = np.ones_like(nn.max_pool(x, 2, stride=1, data_format=data_format)), np.full_like(x, np.nan)
    nn.pool_backward(x, dy, 2, stride=1, data_format=data_format, out=out)
    np.testing.assert_array_equal(out.ravel(), np.repeat([0, 2, 1, 1, 0], channels))


@both_formats
@pytest.mark.parametrize(("channels", "length"), [(35, 2000), (7, 30_000)])
def test_saved_indices_may_come_in_any_order(channels, length, data_format):
    x, dy = np.zeros((1, channels, length), np.float32), normal((1, channels, length // 2))
    indices, expected = np.random.default_rng(0).integers(0, length, dy.shape, np.int16), np.zeros(x.shape)
    np.add.at(expected, (0, np.arange(channels)[:, None], indices), dy)
    assert_close(in_format(data_format, nn.pool_backward, x, dy, 2, indices=indices), expected, x.dtype)


@pytest.mark.parametrize("channels", [1, 35])
def test_a_large_plane_is_shared_out(channels):
    x = np.random.default_rng(0).permutation(300 * 301 * channels).astype(np.float32).reshape(300, 301, channels)
    y, indices = nn.max_pool(x, 3, stride=2, data_format="HWC", return_indices=True)
    dy, expected = normal(y.shape), np.zeros((300 * 301, channels))
    np.add.at(expected, (indices, np.arange(channels)), dy)
    assert_close(nn.pool_backward(x, dy, 3, stride=2, data_format="HWC"), expected.reshape(x.shape), x.dtype)


def test_integers_are_compared_exactly():
    dx = nn.pool_backward(np.array([2**60, 2**60 + 1]), [0.5], 2, data_format="W")
    np.testing.assert_array_equal(dx, np.array([0, 0.5]), strict=True)


@pytest.mark.parametrize("mode", ["max", "average"])
def test_empty_batch(mode):
    assert nn.pool_backward(np.ones((0, 2, 4, 4)), np.ones((0, 2, 2, 2)), 2, mode=mode).shape == (0, 2, 4, 4)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"indices": [0, 4]}, ValueError, "from 0 to 3"),
        ({"indices": [-1, 2]}, ValueError, "from 0 to 3"),
        ({"indices": np.uint64([0, 2**63])}, ValueError, "from 0 to 3"),
        ({"indices": [0.0, 2.0]}, TypeError, "integers"),
        ({"indices": [0]}, ValueError, "indices has shape"),
        ({"indices": [0, 2], "mode": "average"}, ValueError, "max pooling"),
        ({"stride": 1}, ValueError, "dy has shape"),
    ],
)
def test_bad_arguments_leave_out_untouched(options, error, message):
    out = np.full(4, 7, np.float32)
    with pytest.raises(error, match=message):
        nn.pool_backward(np.ones(4, np.float32), [1, 1], 2, data_format="W", out=out, **options)
    assert (out == 7).all()


@both_formats
@pytest.mark.parametrize("length", [200, 20_002], ids=["small planes", "large planes"])
@pytest.mark.parametrize("bad", [-1, 20_002, 2**31, 2**32, 2**32 + 5, -(2**32), -(2**63)])
def test_one_bad_index_is_found_wherever_it_is(bad, length, data_format):
    x, dy = np.zeros((3, 3, length), np.float32), np.ones((3, 3, length // 2), np.float32)
    for place in 0, 77, dy.size // 2, dy.size - 1:
        indices = np.zeros(dy.shape, np.int64)
        indices.flat[place] = bad
        with pytest.raises(ValueError, match=f"from 0 to {length - 1}"):
            in_format(data_format, nn.pool_backward, x, dy, 2, indices=indices)
