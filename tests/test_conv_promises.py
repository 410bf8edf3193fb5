"""What "auto" promises on data with a wide range: an output's error follows its own window, or its own size."""

import itertools
import zlib

import numpy as np
import pytest

import numbanet as nn
from numbanet._core import calls, dispatch
from numbanet._ops.conv import choice

from .conv_reference import FILTER_ORDERS, Case, in_format, random_case
from .processes import run

PROMISES = {"float32": (1e-4, 1e-3), "float64": (1e-12, 1e-9)}
TRANSFORMS = "WINOGRAD", "WINOGRAD_NONFUSED", "FFT", "FFT_TILING"
OPERATIONS = "conv", "conv_backward_data", "conv_backward_filter"


def every_transform(key, family, problem):
    return choice._keys(key, family, choice._TRANSFORMING) if problem.w.taps > 1 else ()


@pytest.fixture
def steer(monkeypatch):
    """Makes "auto" take an algorithm however dear it is, and the recipe that `pick` chooses wherever it has several."""

    cheapest = dispatch._cheapest

    def to(algorithm, pick):
        def forced(offers):
            own = [offer for offer in offers if getattr(offer[0].mode, "name", None) == algorithm]
            return pick(own) if own else cheapest(offers)

        monkeypatch.setattr(dispatch, "_cheapest", forced)
        monkeypatch.setattr(choice, "_transforms_worth_weighing", every_transform)
        monkeypatch.setattr(choice, "_AUTO_WORKSPACE_BYTES", 1 << 30)
        monkeypatch.setattr(calls, "_recent", {})

    return to


def gaussian(size, sigma):
    line = np.exp(-0.5 * ((np.arange(size) - size // 2) / sigma) ** 2)
    return (np.outer(line, line) / line.sum() ** 2).astype(np.float32)


def blur(image, kernel, algorithm="auto"):
    return nn.conv(image, kernel, padding="same", data_format="HW", algorithm=algorithm)


def is_transformed(function, x, *arguments, **options):
    return nn.plan(function, nn.Input(x.shape, x.dtype), *arguments, **options).algorithm.name in TRANSFORMS


def test_a_spike_leaves_its_winograd_tile_alone():
    x, w = np.ones((1, 16, 56, 56), np.float32), np.ones((16, 16, 3, 3), np.float32)
    x[0, 0, 20, 20] = 1e8
    assert is_transformed(nn.conv, x, w, padding=1)
    for y in nn.conv(x, w, padding=1), nn.plan(nn.conv, nn.Input(x.shape), w, padding=1)(x):
        assert y[0, 0, 23, 23] == 144
        np.testing.assert_allclose(y, Case(x.shape, w.shape, (1, 1), ((1, 1),) * 2, (1, 1)).forward(x, w), rtol=1e-5)


def test_a_spike_leaves_a_distant_blur_alone():
    image, kernel = np.ones((512, 512), np.float32), gaussian(63, 2)
    image[100, 100] = 1e8
    assert is_transformed(nn.conv, image, kernel, padding="same", data_format="HW")
    y = blur(image, kernel)
    assert y[100, 293] == pytest.approx(1, rel=1e-5)
    np.testing.assert_allclose(y[69:132, 69:132], 1 + (1e8 - 1) * kernel.astype(float), rtol=1e-3)


def test_a_point_spreads_no_further_than_its_kernel():
    image, expected = np.zeros((2, 512, 512), np.float32)
    image[200, 300], expected[169:232, 269:332] = 1, 1
    np.testing.assert_allclose(blur(image, np.ones((63, 63), np.float32)), expected, rtol=1e-5, atol=0)


def test_masked_smoothing_stays_within_its_data():
    random, kernel = np.random.default_rng(0), gaussian(63, 4)
    image, mask = random.uniform(5, 6, (512, 512)).astype(np.float32), np.ones((512, 512), np.float32)
    mask[100:300, 150:420] = 0
    weighted, weights = blur(image * mask, kernel), blur(mask, kernel)
    is_reached = np.ones(mask.shape, bool)
    is_reached[131:269, 181:389] = False
    assert np.array_equal(weights > 0, is_reached) and not weighted[~is_reached].any()
    smooth = weighted[is_reached] / weights[is_reached]
    assert smooth.min() >= 5 and smooth.max() <= 6


@pytest.mark.parametrize("poison", [np.nan, np.inf, 3e38])
def test_only_the_tiles_that_meet_a_poison_are_summed_again(poison):
    image, kernel = np.random.default_rng(0).uniform(1, 2, (2, 1024, 1024)).astype(np.float32)
    kernel = kernel[:63, :63] / 8000
    clean = blur(image, kernel)
    image[40, 50] = poison
    y = blur(image, kernel)
    assert np.array_equal(y[700:], clean[700:]) and not np.array_equal(y[700:], blur(image, kernel, "accurate")[700:])
    np.testing.assert_allclose(y[:200, :200], blur(image, kernel, "accurate")[:200, :200], rtol=1e-5)


def test_an_algorithm_asked_for_by_name_is_not_guarded():
    image = np.zeros((128, 128), np.float32)
    image[60, 60] = 1
    assert (blur(image, np.ones((31, 31), np.float32), "fft") < 0).any()


def test_a_window_of_zeros_gives_exactly_the_bias_through_every_extra():
    random = np.random.default_rng(0)
    x, w = random.standard_normal((1, 30, 30, 48), np.float32), random.standard_normal((48, 48, 3, 3), np.float32)
    bias, residual = random.standard_normal(48, np.float32), random.standard_normal(x.shape, np.float32)
    x[0, 9:12, 13:16] = 0
    options = {"padding": 1, "data_format": "NHWC", "activation": "relu", "residual": residual, "scale": 3}
    assert is_transformed(nn.conv, x, w, bias, **options)
    y = nn.conv(x, w, bias, **options)
    assert np.array_equal(y[0, 10, 14], np.maximum(bias + residual[0, 10, 14], 0))
    np.testing.assert_allclose(y, nn.conv(x, w, bias, algorithm="accurate", **options), atol=2e-3)


@pytest.mark.parametrize("poison", [np.nan, np.inf, 3e38])
def test_a_poisoned_weight_reaches_only_its_filter(poison):
    x, w = np.full((1, 32, 24, 24), 1e-3, np.float32), np.ones((32, 32, 3, 3), np.float32)
    w[5, 7, 1, 2] = poison
    assert is_transformed(nn.conv, x, w)
    np.testing.assert_allclose(nn.conv(x, w), nn.conv(x, w, algorithm="accurate"), rtol=1e-5)


def pick(random, *choices):
    return choices[random.integers(len(choices))]


def rough_data(random, shape):
    """Spikes, holes or a decay, on noise that may be signed and may be the same in every channel."""
    shared = (shape[0], 1, *shape[2:])
    drawn, scaled = pick(random, shape, shape, shared), pick(random, shape, shared, shared)
    values = pick(random, random.random(drawn), random.random(drawn), random.standard_normal(drawn), np.ones(drawn))
    cells, centre = np.indices(scaled)[2:], [random.integers(size) for size in shape[2:]]
    distance = np.max([abs(cell - at) for cell, at in zip(cells, centre)], 0)
    depth, reach = 10 ** random.uniform(0, pick(random, 2, 4, 12)), random.uniform(0, max(shape[2:]) / 2)
    envelope = pick(
        random,
        np.where(random.random(scaled) < 3 / np.prod(scaled), depth, 1),
        np.where(distance < reach, pick(random, 0, 1 / depth), 1),
        np.where(distance < reach, 1, pick(random, 0, 1 / depth)),
        depth ** -(distance / (1 + reach)).clip(0, 2),
        random.random(scaled) < pick(random, 0.01, 0.3),
    )
    return np.broadcast_to(values * envelope, shape)


def rough_weights(random, shape):
    """Signed or not, flat or steep, and perhaps the same for every channel. Some filters may differ in sign."""
    drawn = pick(random, shape, shape, (shape[0], 1, *shape[2:]))
    signs = pick(
        random, 1, 1, random.choice([-1, 1], drawn), np.where(random.random(drawn) < 1 / np.prod(drawn[1:]), -1, 1)
    )
    steepness = 10.0 ** (-pick(random, 0, 0, 2, 8) * random.random(shape[2:]))
    sizes = pick(random, random.random(drawn), np.ones(drawn), random.random(drawn) < 0.2)
    return np.broadcast_to(signs * sizes * steepness, shape)


def largest_in_windows(case, operation, data):
    """For each result, the largest of the data that it is a sum over."""
    groups, (filters, channels) = case.groups, (case.w_shape[0] // case.groups, case.w_shape[1])
    if operation == "conv_backward_filter":
        padded, largest = case._padded(data), np.zeros(case.w_shape)
        for tap, cells in case._taps():
            largest[tap] = np.repeat(case._by_group(padded[cells]).max((0, 3)), filters, 0)
        return largest
    pixels = case._by_group(data).max(2).reshape(len(data), groups, *data.shape[2:])
    if operation == "conv":
        return np.repeat(np.max([case._padded(pixels)[cells] for _, cells in case._taps()], 0), filters, 1)
    padded = np.zeros(case._padded(np.zeros((len(data), groups, *case.x_shape[2:]))).shape)
    for _, cells in case._taps():
        padded[cells] = np.maximum(padded[cells], pixels)
    inside = [slice(before, before + size) for (before, _), size in zip(case.padding, case.x_shape[2:])]
    return np.repeat(padded[(..., *inside)], channels, 1)


def by_result(case, operation, weights):
    """For each result, the sum of the weights that it has."""
    if operation == "conv_backward_filter":
        return weights.swapaxes(0, 1).reshape(case.w_shape[0], -1).sum(1).reshape(-1, *[1] * (weights.ndim - 1))
    sums = weights.reshape(case.groups, -1, case.w_shape[1], weights[0, 0].size).sum(
        (2 if operation == "conv" else 1, 3)
    )
    return sums.reshape(-1, *[1] * (weights.ndim - 2))


def used_shares(case, operation, data, weights, data_format="NHWC", filter_format="OIHW"):
    """The largest share of each of the two promises that an error takes. For dw, x is the data and dy the weights."""
    reorder, is_dw = FILTER_ORDERS[filter_format], operation == "conv_backward_filter"
    options = case.options | {"data_format": data_format, "filter_format": filter_format}
    x_shape, w_shape = in_format(np.empty(case.x_shape), data_format).shape, reorder(np.empty(case.w_shape)).shape
    arguments = in_format(data, data_format), in_format(weights, data_format) if is_dw else reorder(weights)
    shapes = {"conv_backward_data": [x_shape], "conv_backward_filter": [w_shape]}.get(operation, [])
    result = getattr(nn, operation)(*arguments, *shapes, **options)
    expected = getattr(case, operation.removeprefix("conv_").replace("conv", "forward"))(data, weights)
    of_window, of_output = PROMISES[result.dtype.name]
    sizes = largest_in_windows(case, operation, abs(data)) * by_result(case, operation, abs(weights.astype(float)))
    has_negative = largest_in_windows(case, operation, data < 0) + by_result(case, operation, weights < 0) > 0
    bounds = of_window * sizes, np.where(has_negative, np.inf, of_output * expected)
    expected, *bounds = (reorder(a) if is_dw else in_format(a, data_format) for a in (expected, *bounds))
    error, underflow = abs(result - expected), np.finfo(result.dtype).tiny
    assert not result[bounds[0] == 0].any()
    return [float((error / (bound + underflow)).max()) for bound in bounds]


def check_random_problems(steer, operation, algorithm, dtype, count):
    random = np.random.default_rng(zlib.crc32((operation + algorithm + dtype).encode()))
    steer(algorithm, lambda recipes: pick(random, *recipes))
    for _ in range(count):
        case = random_case(random, algorithm)
        if np.prod(case.w_shape[2:]) == 1:
            continue
        if operation == "conv_backward_data":  # folding would add several windows into one result
            case.padding_mode = "constant"
        formats = pick(random, "NCHW", "NHWC"), pick(random, *FILTER_ORDERS)
        for _ in range(4):
            data = rough_data(random, case.y_shape if operation == "conv_backward_data" else case.x_shape)
            is_dw = operation == "conv_backward_filter"
            weights = rough_data(random, case.y_shape) if is_dw else rough_weights(random, case.w_shape)
            assert max(used_shares(case, operation, data.astype(dtype), weights.astype(dtype), *formats)) <= 1, case


# Each float64 case compiles its own guard, so by default every direction and every algorithm has just one.
IN_FLOAT64 = list(zip(itertools.cycle(OPERATIONS), TRANSFORMS))


@pytest.mark.parametrize(
    ("count", "operation", "algorithm", "dtype"),
    [
        *[(8, *pair, "float32") for pair in itertools.product(OPERATIONS, TRANSFORMS)],
        *[(8, *pair, "float64") for pair in IN_FLOAT64],
        *[
            pytest.param(200, *each, marks=pytest.mark.slow)
            for each in itertools.product(OPERATIONS, TRANSFORMS, PROMISES)
        ],
    ],
)
def test_spikes_holes_and_decays(steer, count, operation, algorithm, dtype):
    check_random_problems(steer, operation, algorithm, dtype, count)


def test_winograds_coefficients_have_all_their_digits_in_float64(steer):
    """Cut to 15 decimals, a small one such as 1/90 was off by hundreds of roundoffs."""
    steer("WINOGRAD", lambda recipes: recipes[-1])
    x = np.random.default_rng(0).uniform(0.5, 1, (1, 1, 600))
    assert abs(nn.conv(x, np.eye(3)[:, None])[0] - [x[0, 0, tap:][:598] for tap in range(3)]).max() < 2e-14


def worst_weights(random, channels, kernel):
    """Filters on one tap or on all, whose channels are equal, nearly so or unrelated."""
    taps = np.prod(kernel)
    shapes = np.concatenate([np.eye(taps)[[0, taps // 2, -1]], np.ones((1, taps))])[:, None]
    size = 4, channels, 1
    families = random.uniform(0.5, 1, (4, 1, 1)) * np.ones(size), random.random(size), random.integers(1, 4, size) / 7
    signs = np.where(np.arange(channels) < channels // 2, 1, -1)[:, None] if channels > 1 else -1
    return [(shapes * family * sign).reshape(4, channels, *kernel) for family in families for sign in (-1, signs)]


def worst_shares(steer, algorithm, basis, channels, kernel, size, batch):
    """Every channel holds the same loud pattern, with dips of each depth that are one window wide."""
    random, one = np.random.default_rng(0), (1,) * len(kernel)
    steer(algorithm, lambda recipes: recipes[min(basis, len(recipes) - 1)])
    case = Case((batch, channels, *size), (4, channels, *kernel), one, ((0, 0),) * len(kernel), one)
    shape = batch, 1, *size
    loud = random.uniform(0.9, 1, shape) * np.where(np.arange(batch) % 4, random.choice([-1, 1], shape).T, 1).T
    for sample, depth in zip(loud, np.geomspace(1, 200, batch)):
        corner = [random.integers(n - k + 1) for n, k in zip(size, kernel)]
        sample[(0, *[slice(at, at + k) for at, k in zip(corner, kernel)])] /= depth
    data = np.broadcast_to(loud, case.x_shape).astype(np.float32)
    return [used_shares(case, "conv", data, w.astype(np.float32))[0] for w in worst_weights(random, channels, kernel)]


@pytest.mark.parametrize("channels", [1, 16, 256])
@pytest.mark.parametrize(
    ("algorithm", "basis", "kernel", "size"),
    [
        *[("WINOGRAD", basis, (3, 3), (8, 8)) for basis in range(3)],
        ("WINOGRAD", 0, (5, 5), (8, 8)),
        ("WINOGRAD", 2, (3,), (8,)),
        ("WINOGRAD", 1, (3, 3, 3), (6, 6, 6)),
        ("FFT", 0, (5, 5), (15, 18)),
        ("FFT", 0, (31,), (100,)),
    ],
)
def test_the_worst_data_and_weights_known(steer, algorithm, basis, kernel, size, channels):
    assert max(worst_shares(steer, algorithm, basis, channels, kernel, size, 2048 // (channels + 31))) <= 1


@pytest.mark.parametrize("dtype", PROMISES)
@pytest.mark.parametrize("data_format", ["NCHW", "NHWC"])
@pytest.mark.parametrize("groups", [1, 8])
def test_a_long_direct_sum_of_equal_terms(groups, data_format, dtype):
    x, w = np.full((1, groups, 301, 340), 0.1, dtype), np.full((groups, 1, 301, 301), 1 / 301**2, dtype)
    y = nn.conv(in_format(x, data_format), w, groups=groups, data_format=data_format, algorithm="direct")
    np.testing.assert_allclose(y, float(x.flat[0]) * float(w.flat[0]) * 301**2, rtol=PROMISES[dtype][0])


@pytest.mark.parametrize(("channels", "w_shape", "groups"), [(8, (8, 1, 3, 3), 8), (2, (2, 2, 1, 1), 1)])
def test_a_filter_gradient_of_millions_of_equal_terms(channels, w_shape, groups):
    x = np.full((12, 512, 512, channels), 0.1, np.float32)
    dy = np.ones((12, 513 - w_shape[2], 513 - w_shape[2], channels), np.float32)
    dw = nn.conv_backward_filter(x, dy, w_shape, groups=groups, data_format="NHWC")
    np.testing.assert_allclose(dw, float(x.flat[0]) * dy[..., 0].size, rtol=1e-4)


def test_a_spike_in_a_corner_leaves_the_taps_that_miss_it_alone():
    x, dy = np.ones((4, 32, 40, 40), np.float32), np.ones((4, 32, 40, 40), np.float32)
    x[1, 3, 0, 0], x[:, 4, 1:] = 1e9, 0
    plan = nn.plan(nn.conv_backward_filter, nn.Input(x.shape), nn.Input(dy.shape), (32, 32, 3, 3), padding=1)
    assert plan.algorithm.name in TRANSFORMS
    dw = plan(x, dy)
    assert (dw[:, 3, 2, 2] == 4 * 39 * 39).all() and not dw[:, 4, 2].any()


def test_what_is_summed_again_does_not_follow_the_number_of_threads():
    script = """
        import hashlib
        random = np.random.default_rng(0)
        for x_shape, w_shape in ((2, 32, 50, 50), (48, 32, 3, 3)), ((1, 1, 400, 400), (1, 1, 63, 63)):
            x, w = random.random(x_shape, np.float32), random.random(w_shape, np.float32)
            x[0, 0, 20, 30] = 1e9
            print(hashlib.sha256(nn.conv(x, w, padding="same")).hexdigest())
    """
    assert run(script, NUMBA_NUM_THREADS=1) == run(script, NUMBA_NUM_THREADS=7)
