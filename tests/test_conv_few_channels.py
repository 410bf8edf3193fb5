"""The FFT whose lanes lie inside one tile: large kernels on images, signals and volumes of few channels."""

import sys
import zlib
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.ndimage
from numpy.lib.stride_tricks import sliding_window_view

import numbanet as nn
from numbanet._core import calls, dispatch
from numbanet._core.dispatch import Estimate
from numbanet._core.program import Program
from numbanet._ops.conv import choice
from numbanet._ops.conv.planar import recipes

from .conv_reference import FILTER_ORDERS, Case, in_format
from .test_conv_promises import PROMISES, blur, gaussian, pick, rough_data, rough_weights, used_shares
from .test_memory_safety import fenced_results


@pytest.fixture
def random(request, monkeypatch):
    """Every choice that this FFT takes part in falls on it, with tiles of any of its sizes."""
    random, cheapest = np.random.default_rng(zlib.crc32(request.node.name.encode())), dispatch._cheapest

    def forced(offers):
        tiling = [offer for offer in offers if getattr(offer[0].mode, "name", None) == "FFT_TILING"]
        if not tiling or isinstance(tiling[-1][1], Estimate):  # its own is the last
            return tiling[-1] if tiling else cheapest(offers)
        return pick(random, *[offer for offer in tiling if not isinstance(offer[1], Estimate)])

    monkeypatch.setattr(dispatch, "_cheapest", forced)
    monkeypatch.setattr(choice, "_WORTH_TRANSFORMING", 0)
    monkeypatch.setattr(choice, "_FEW_TERMS", 0)
    monkeypatch.setattr(recipes, "_TAPS_PER_RETRY", 20)  # so that these small kernels meet every number of retries
    monkeypatch.setattr(calls, "_recent", {})
    return random


def random_case(random):
    """Of several tiles or of less than the kernel, with padding that may be wider than the data."""
    rank = pick(random, 1, 2, 2, 3)
    kernel = [pick(random, 1, 2, 5, *[9, 16] * (rank < 3), *[130] * (rank == 1)) for _ in range(rank)]
    kernel[random.integers(rank)] += 3
    padding = tuple(tuple(random.integers(pick(random, 1, k + 2), size=2).tolist()) for k in kernel)
    extra = pick(random, 3, (3000, 70, 16)[rank - 1], (700, 40, 9)[rank - 1])
    spatial = [max(k - sum(p), 1) + int(random.integers(extra)) for k, p in zip(kernel, padding)]
    groups, channels, filters = (pick(random, 1, 1, 2, 3) for _ in range(3))
    mode = pick(random, "constant", "constant", "reflect", "symmetric", "edge", "wrap")
    shapes = (pick(random, 1, 2), groups * channels, *spatial), (groups * filters, channels, *kernel)
    return Case(*shapes, (1,) * rank, padding, (1,) * rank, groups, mode)


def kernels(x, w, **options):
    return [kernel.__name__ for kernel in nn.plan(nn.conv, nn.Input(x.shape, x.dtype), w, **options).kernels]


def window_sums(x, w):
    padded = np.pad(x, [((k - 1) // 2, k // 2) for k in w.shape])
    return np.einsum("ijkl,kl", sliding_window_view(padded, w.shape), w)


@pytest.mark.parametrize("dtype", PROMISES)
@pytest.mark.parametrize("operation", ["conv", "conv_backward_data"])
@pytest.mark.parametrize("count", [25, pytest.param(400, marks=pytest.mark.slow)])
def test_spikes_holes_and_decays(random, count, operation, dtype):
    for _ in range(count):
        case, formats = random_case(random), (pick(random, "NCHW", "NHWC"), pick(random, *FILTER_ORDERS))
        if operation == "conv_backward_data":  # folding would add several windows into one result
            case.padding_mode = "constant"
        for _ in range(3):
            data = rough_data(random, case.x_shape if operation == "conv" else case.y_shape).astype(dtype)
            weights = rough_weights(random, case.w_shape).astype(dtype)
            assert max(used_shares(case, operation, data, weights, *formats)) <= 1, case


@pytest.mark.parametrize("dtype", ["bool", "uint16", "int32"])
def test_whole_numbers_are_summed_exactly(random, dtype):
    for _ in range(10):
        case, data_format = random_case(random), pick(random, "NCHW", "NHWC")
        x = random.integers(2 if dtype == "bool" else 1 << 16, size=case.x_shape).astype(dtype)
        w = random.integers(-99, 100, case.w_shape)
        y = nn.conv(in_format(x, data_format), w, data_format=data_format, **case.options)
        np.testing.assert_array_equal(y, in_format(case.forward(x, w), data_format).astype(y.dtype), repr(case))


@pytest.mark.parametrize("dtype", ["float32", "uint16"])
@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
def test_no_access_beyond_an_array(random, dtype):
    for attempt in range(20):
        case, data_format = random_case(random), pick(random, "NCHW", "NHWC")
        x, w = random.integers(9, size=case.x_shape).astype(dtype), random.random(case.w_shape, np.float32)
        arguments = {"x": in_format(x, data_format), "w": w, "data_format": data_format, **case.options}
        (y,) = fenced_results(SimpleNamespace(function=nn.conv), arguments, attempt % 2)
        np.testing.assert_allclose(y, in_format(case.forward(x, w), data_format), rtol=1e-4, err_msg=repr(case))


def test_whole_numbers_too_large_to_round_to_are_summed_directly(random):
    x, w = random.integers(9, size=(40, 50)), np.ones((9, 9), int)
    x[20, 20] = 1 << 52
    np.testing.assert_array_equal(blur(x, w), window_sums(x, w))


def test_integers_are_converted_for_the_direct_sums_too(random):
    x, w = np.zeros((60, 70), np.uint16), gaussian(21, 1)
    x[30, 30] = 60000
    np.testing.assert_allclose(blur(x, w), window_sums(x, w.astype(float)), rtol=1e-3, atol=1e-37)


def test_every_extra_follows_the_mending(random):
    case = Case((1, 2, 30, 40), (3, 2, 5, 7), (1, 1), ((2, 2), (3, 3)), (1, 1))
    x, w, residual, bias = (random.standard_normal(s) for s in (case.x_shape, case.w_shape, case.y_shape, 3))
    x[..., :12, :], x[0, 1, 25, 5] = 0, 1e14
    y = nn.conv(x, w, bias, residual=residual, scale=-2, activation="relu", **case.options)
    expected = np.maximum(-2 * case.forward(x, w) + bias[:, None, None] + residual, 0)
    np.testing.assert_allclose(y, expected, rtol=1e-12, atol=1e-12)
    np.testing.assert_array_equal(y[..., :10, :], expected[..., :10, :])


@pytest.mark.parametrize("poison", [np.nan, np.inf, -np.inf, 1e300])
def test_poison_stays_in_its_windows(random, poison):
    x, w = random.uniform(1, 2, (70, 90)), random.uniform(1, 2, (9, 12))
    x[0, 0] = x[40, 41] = x[44, 89] = poison
    np.testing.assert_allclose(blur(x, w), window_sums(x, w), rtol=1e-12)
    w[3, 3], x = poison, np.where(x == 1e300, 0, x * (np.arange(90) < 50) if poison == 1e300 else np.ones_like(x))
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(blur(x, w), window_sums(x, w), rtol=1e-12)


@pytest.mark.parametrize("scales", [(1e-310, 1e100), (1e100, 1e-310), (1e-170, 1)])
def test_tiny_numbers_keep_their_digits(random, scales):
    x, w = (random.uniform(1, 2, shape) * scale for shape, scale in zip([(40, 50), (9, 9)], scales))
    x[10:30, 10:30] *= 1e-6
    np.testing.assert_allclose(blur(x, w), window_sums(x, w), rtol=1e-12)


@pytest.mark.parametrize(("shape", "kernel"), [((240, 280), (63, 63)), ((30000,), (4001,))])
def test_the_worst_data_and_weights_known(random, shape, kernel):
    """A flat field under a flat kernel, with a dip of each depth that is one window wide."""
    dip, options = tuple(slice(7, 7 + k) for k in kernel), {"data_format": "HW"[-len(shape) :]}
    for depth in np.geomspace(1e-4, 1e-2, 12):
        x = np.full(shape, 0.83)
        x[dip] *= depth
        y = nn.conv(x, np.full(kernel, -0.61), **options)[(7,) * len(shape)]
        assert y == pytest.approx(-0.61 * (0.83 * depth) * np.prod(kernel), rel=1e-12)


def test_black_regions_and_nan_need_no_direct_sum():
    """A direct sum would have other roundings than the transforms, which are those of the exact sum."""
    x = np.random.default_rng(0).integers(256, size=(300, 300)).astype(np.float32) / 255
    disc = (np.hypot(*np.mgrid[-20:21, -20:21]) <= 20).astype(np.float32) / 7
    x[100:200, 50:220], x[250, 250] = 0, np.nan
    expected = window_sums(x.astype(float), disc.astype(float))
    np.testing.assert_allclose(blur(x, disc), expected, rtol=6.1e-8, atol=0)


def test_the_sky_between_stars_needs_no_direct_sum(monkeypatch):
    only_if = Program.only_if
    monkeypatch.setattr(Program, "only_if", lambda program, flag: only_if(program, program.new_flag()))  # never raised
    monkeypatch.setattr(calls, "_recent", {})
    random = np.random.default_rng(0)
    x, w = random.uniform(1, 2, (200, 260)), random.standard_normal((41, 41))
    x[20, 30], x[100, 200], x[180, 40] = 1e4, -1e7, 1e10
    bounds = 1e-12 * scipy.ndimage.maximum_filter(abs(x), w.shape) * abs(w).sum()
    assert (abs(blur(x, w) - window_sums(x, w)) <= bounds).all()


@pytest.mark.parametrize(
    ("shape", "taps", "dtype"),
    [
        ((2048, 2048), 31, "float32"),
        ((2048, 2048), 31, "float64"),
        ((2048, 2048), 127, "uint16"),
        ((4096, 4096), 255, "float32"),
        ((2048, 2048), 1023, "float32"),
        ((1 << 21,), 1025, "float32"),
        ((1 << 21,), 16385, "float32"),
        ((128, 128, 128), 15, "float32"),
    ],
)
def test_a_plan_and_a_call_both_take_it(shape, taps, dtype):
    """Weights that are an input are transformed in each call, as a function's are."""
    w, options = np.ones((taps,) * len(shape), np.float32), {"padding": "same", "data_format": "DHW"[-len(shape) :]}
    for weights in w, nn.Input(w.shape):
        assert "correlate_tile" in kernels(nn.Input(shape, dtype), weights, **options)


def test_integers_are_converted_as_they_are_read():
    x, w = nn.Input((500, 500), np.uint8), np.ones((31, 31), np.float32)
    assert kernels(x, w, data_format="HW", algorithm="fft_tiling") == ["correlate_tile"]
    names = kernels(x, w, data_format="HW")
    assert names.index("correlate_tile") < names.index("cast_chunk")  # which runs only if a box is summed again
