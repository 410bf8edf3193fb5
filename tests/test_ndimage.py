"""What `numbanet.ndimage` promises beyond agreeing with SciPy on ordinary data."""

import inspect
import pickle
import sys
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
import scipy.ndimage
from numba import get_num_threads, njit

import numbanet as nn
from numbanet import ndimage
from numbanet._core import calls
from numbanet._primitives.filtering import tiles

from .test_memory_safety import fenced_results
from .test_ndimage_properties import check, random_array, random_options

RANDOM = np.random.default_rng(0)
IMAGE = RANDOM.random((61, 75), np.float32)
BYTES = (IMAGE * 256).astype(np.uint8)
every_function = pytest.mark.parametrize("name", ndimage.__all__)


def sample(name, seed=0, dtype="float32"):
    random = np.random.default_rng(seed)
    x = random_array(random, dtype)
    return x, random_options(random, name, x)


@every_function
def test_signatures_are_scipys(name):
    ours, theirs = (inspect.signature(getattr(module, name)).parameters.values() for module in (ndimage, scipy.ndimage))
    assert [(p.name, p.kind, p.default) for p in ours] == [(p.name, p.kind, p.default) for p in theirs]


def test_scipys_conventions():
    row = np.float32([1, 2, 3, 4])
    for mode, before in {"reflect": [2, 1], "mirror": [3, 2], "nearest": [1, 1], "wrap": [3, 4]}.items():
        assert ndimage.correlate1d(row, [1, 0, 0, 0, 0], mode=mode).tolist() == [*before, 1, 2]
    assert ndimage.correlate(row, [1, 10], mode="constant").tolist() == [10, 21, 32, 43]
    assert ndimage.convolve(row, [1, 10], mode="constant").tolist() == [12, 23, 34, 40]
    assert ndimage.correlate1d(np.uint8([9, 5, 0]), [-1, 1.5]).tolist() == [4, 255, 251]


@pytest.mark.parametrize("size", [3, 9, 40])
@pytest.mark.parametrize("spike", [np.nan, np.inf, 1e30])
def test_a_spike_stays_in_the_boxes_that_hold_it(size, spike):
    x, holds = IMAGE.copy(), np.zeros(IMAGE.shape, bool)
    x[30, 33], holds[30, 33] = spike, True
    holds = scipy.ndimage.maximum_filter(holds, size)
    for function, sign in (ndimage.uniform_filter, 1), (ndimage.maximum_filter, 1), (ndimage.minimum_filter, -1):
        y = function(sign * x, size)
        np.testing.assert_array_equal(y[~holds], function(sign * IMAGE, size)[~holds])
        share = size**-2 if function is ndimage.uniform_filter else sign
        np.testing.assert_allclose(y[holds], spike * share, rtol=1e-6)


@pytest.mark.parametrize("size", [3, 7, 13, 41, 101])
def test_a_flat_image_stays_flat(size):
    for value in np.uint8(255), np.uint8(100), np.int16(-30001):
        x = np.full((9, 50), value)
        assert (ndimage.gaussian_filter(x, size / 8) == value).all()
        assert (ndimage.uniform_filter(x, size) == value).all()
    assert (ndimage.uniform_filter(np.full((9, 50), 3, np.float32), size) == 3).all()
    assert (ndimage.uniform_filter(np.full((9, 50), 3, np.float32), size, np.uint8) == 3).all()


def test_a_flat_image_stays_flat_under_many_weights():
    for value in np.uint8(255), np.uint8(251), np.uint8(200), np.uint8(129):
        x = np.full((6, 6), value)
        for size in 12, 24, 44:
            assert (ndimage.correlate(x, np.full((size, size), size**-2)) == value).all()
        for size in 93, 142, 499:
            assert (ndimage.correlate1d(x, np.full(size, 1 / size), 0) == value).all()
        assert (ndimage.gaussian_filter(x, 499 / 8) == value).all()


def test_large_sums_of_bytes_wrap_around_exactly():
    check("correlate", BYTES, None, {"weights": RANDOM.integers(2000, size=(21, 21)), "mode": "wrap", "cval": 0})


@pytest.mark.parametrize("dtype", ["int64", "uint64", "int8", "float16", ml_dtypes.bfloat16])
def test_extremes_are_exact_over_a_dtypes_whole_range(dtype):
    x = RANDOM.integers(0, 256, 200 * np.dtype(dtype).itemsize, np.uint8).view(dtype)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, 4, "edge"), 9)
    with np.errstate(invalid="ignore"):
        for function, fold in (ndimage.maximum_filter1d, np.max), (ndimage.minimum_filter1d, np.min):
            y, expected = function(x, 9, mode="nearest"), fold(windows, axis=1)
            assert y.dtype == dtype and np.all((y == expected) | (y != y) & (expected != expected))


def test_an_extremes_padding_may_lie_outside_the_dtype():
    x = np.uint8([5, 9, 7])
    assert ndimage.maximum_filter(x, 3, mode="constant", cval=-np.inf).tolist() == [9, 9, 9]
    assert ndimage.minimum_filter(x, 3, mode="constant", cval=300).tolist() == [5, 5, 7]
    assert ndimage.minimum_filter(x, 3, output=float, mode="constant", cval=-0.5).tolist() == [-0.5, 5, -0.5]
    assert ndimage.maximum_filter(x, 10**12).tolist() == [9, 9, 9]


def test_half_precision_is_computed_in_float32():
    x = IMAGE.astype(np.float16)
    expected = ndimage.gaussian_filter(x.astype(np.float32), 2).astype(np.float16)
    np.testing.assert_array_equal(ndimage.gaussian_filter(x, 2), expected, strict=True)


@pytest.mark.parametrize("radius", [1, 10])
def test_a_weight_of_zero_hides_nan_as_in_scipy(radius):
    x, disc = IMAGE.copy(), np.hypot(*np.ogrid[-radius : radius + 1, -radius : radius + 1]) <= radius
    x[20, 40] = np.nan
    np.testing.assert_allclose(ndimage.convolve(x, disc), scipy.ndimage.convolve(x, disc), rtol=1e-5)
    assert np.isnan(ndimage.correlate1d(x, [1, 0, 1])[20, 39:42]).all()


@pytest.mark.parametrize(
    ("shape", "kernel", "options"),
    [
        ((40, 50), (17, 18), {"axes": (0, 1), "mode": "reflect", "origin": (3, -2)}),
        ((12, 3, 50), (20, 19), {"axes": (2, 0), "mode": "constant", "cval": 3, "origin": (1, -4)}),
        ((3, 500), (1, 300), {"axes": (0, 1), "mode": "wrap"}),
    ],
)
def test_large_kernels(shape, kernel, options):
    x, weights, options = RANDOM.random(shape, np.float32), RANDOM.integers(1, 4, kernel), {"cval": 0, **options}
    check("convolve", x, None, {"weights": weights, **options})
    check("correlate", (x * 256).astype(np.uint8), None, {"weights": weights, **options})


def test_a_stencil_takes_a_mode_for_each_axis():
    for size in 3, 19:
        weights = RANDOM.random((size, size))
        padded = np.pad(np.pad(IMAGE, ((10, 10), (0, 0)), "wrap"), ((0, 0), (10, 10)), constant_values=2)
        y = ndimage.correlate(IMAGE, weights, mode=("wrap", "constant"), cval=2)
        np.testing.assert_allclose(y, scipy.ndimage.correlate(padded, weights)[10:-10, 10:-10], rtol=1e-5)


@pytest.mark.parametrize("name", ["gaussian_filter", "uniform_filter", "maximum_filter"])
def test_windows_too_large_for_one_sweep(name):
    x = RANDOM.random((30, 60, 200), np.float32)
    check(name, x, None, {"sigma" if name[0] == "g" else "size": 6 if name[0] == "g" else 49, "cval": 0})


@every_function
def test_output_may_be_the_input_or_any_array(name):
    x, options = sample(name)
    function = getattr(ndimage, name)
    expected, strided = function(x, **options), np.zeros((*x.shape, 2), np.float32)[..., 0]
    np.testing.assert_array_equal(function(np.asfortranarray(x), output="f4", **options), expected)
    for output in strided, x:
        assert function(x, output=output, **options) is output
        np.testing.assert_array_equal(output, expected)


def test_empty_arrays_and_no_axes():
    assert ndimage.gaussian_filter(np.zeros((0, 4), np.uint8), 1).shape == (0, 4)
    assert ndimage.correlate(np.zeros((3, 0)), np.ones((20, 20))).shape == (3, 0)
    assert ndimage.uniform_filter(np.float32(2.5)) == 2.5
    for y in ndimage.laplace(IMAGE, axes=()), ndimage.gaussian_filter(IMAGE, 0), ndimage.maximum_filter(IMAGE, 1):
        assert y is not IMAGE and np.array_equal(y, IMAGE)


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda y: ndimage.sobel(IMAGE + 0j, output=y), "complex filters are not supported"),
        (lambda y: ndimage.correlate(IMAGE, [[1j]], y), "weights has dtype complex"),
        (lambda y: ndimage.laplace(np.zeros((2,) * 4)), "laplace over 4 axes is not supported"),
        (lambda y: ndimage.correlate(np.zeros((2,) * 4), np.ones((2,) * 4)), "weights over 4 axes"),
        (lambda y: ndimage.correlate(IMAGE, [1, 2], y), "weights has shape"),
        (lambda y: ndimage.correlate1d(IMAGE, [], output=y), "weights has shape"),
        (lambda y: ndimage.correlate1d(IMAGE, [1, 1], output=y, origin=1), "origin is 1"),
        (lambda y: ndimage.correlate1d(IMAGE, [1, 1], None, y), "axis must be an integer"),
        (lambda y: ndimage.sobel(IMAGE, 2, y), "axis is 2"),
        (lambda y: ndimage.sobel(IMAGE, 0, y, "symmetric"), "mode cannot be 'symmetric'"),
        (lambda y: ndimage.sobel(IMAGE[1:], 0, y), "shape"),
        (lambda y: ndimage.uniform_filter(IMAGE, 3, y, axes=(0, -2)), "twice"),
        (lambda y: ndimage.uniform_filter(IMAGE, (3, 3, 3), y), "size must be one value or 2"),
        (lambda y: ndimage.uniform_filter(IMAGE, 10**14, y), "a window of"),
        (lambda y: ndimage.uniform_filter1d(IMAGE, 0, 0, y), "size must be at least 1"),
        (lambda y: ndimage.gaussian_filter(IMAGE, np.nan, 0, y), "sigma must be"),
        (lambda y: ndimage.gaussian_filter(IMAGE, 1e12, 0, y), "a window of"),
        (lambda y: ndimage.gaussian_filter(IMAGE, 1, 10**9, y), "order must be at most"),
        (lambda y: ndimage.maximum_filter(IMAGE, None, np.ones(3), y), "footprint has shape"),
        (lambda y: ndimage.maximum_filter(IMAGE, output=y), "size or footprint"),
        (lambda y: ndimage.maximum_filter(IMAGE, None, np.zeros((3, 3)), y), "footprint holds only zeros"),
    ],
)
def test_what_is_wrong_or_unsupported_is_refused_by_name(attempt, words):
    y = np.zeros_like(IMAGE)
    with pytest.raises((TypeError, ValueError), match=words):
        attempt(y)
    assert not y.any()


def test_scipys_other_functions_are_refused_by_name():
    with pytest.raises(AttributeError, match="does not support 'median_filter'"):
        ndimage.median_filter  # noqa: B018


@every_function
def test_a_pickled_plan_with_open_sizes_gives_the_bits_of_the_call(name):
    x, options = sample(name, 1)
    function = getattr(ndimage, name)
    plan = pickle.loads(pickle.dumps(nn.plan(function, nn.Input((None,) * x.ndim), **options)))
    np.testing.assert_array_equal(plan(x), function(x, **options), strict=True)


def test_a_large_kernel_in_a_plan_with_open_sizes():
    x, weights = RANDOM.random((2, 30, 31, 3), np.float32), RANDOM.random((17, 17))
    plan = nn.plan(lambda x: ndimage.convolve(x, weights, axes=(1, 2)), nn.Input((None,) * 4))
    np.testing.assert_allclose(plan(x), scipy.ndimage.convolve(x, weights, axes=(1, 2)), rtol=1e-5)


def test_a_separable_filter_is_one_step_without_a_copy_of_the_image():
    for function, size in (ndimage.gaussian_filter, 2), (ndimage.uniform_filter, 101), (ndimage.maximum_filter, 51):
        plan = nn.plan(function, nn.Input((4000, 6000, 3), "uint8"), size, axes=(0, 1))
        assert len(plan.kernels) == 1 and plan.workspace_bytes < get_num_threads() << 20


def test_calls_in_njit_code():
    def edges(x, weights, size, out):
        smooth = ndimage.gaussian_filter(x, 1.5, output=np.float32, mode="nearest")
        peaks = ndimage.maximum_filter(ndimage.sobel(smooth, 0), (size, 3), mode="constant", cval=0.5)
        wide = ndimage.minimum_filter(peaks, footprint=weights)
        return ndimage.correlate(ndimage.uniform_filter1d(wide, size), weights, out)

    compiled = njit(edges)
    for size in 3, 19:
        weights, out = np.tri(size, dtype=np.float32), np.zeros(BYTES.shape, np.float32)
        compiled(BYTES, weights, size, out)
        np.testing.assert_allclose(out, edges(BYTES, weights, size, None), rtol=1e-5, atol=1e-5 * out.max())


def test_the_number_of_cores_changes_no_bit(monkeypatch):
    x, results = RANDOM.random((700, 1500), np.float32), []
    for cores in 1, 3, 16:
        monkeypatch.setattr(tiles, "CORES", cores)
        monkeypatch.setattr(calls, "_recent", {})
        results.append([ndimage.uniform_filter(x, 23), ndimage.gaussian_filter(x, 2)])
    assert np.array_equal(results[0], results[1]) and np.array_equal(results[0], results[2])


@every_function
@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
def test_no_access_beyond_an_array(name, dtype):
    function = getattr(ndimage, name)
    for seed in range(8):
        x, options = sample(name, seed, dtype)
        (y,) = fenced_results(SimpleNamespace(function=function), {"input": x, **options}, seed % 2)
        np.testing.assert_array_equal(y, function(x, **options))
