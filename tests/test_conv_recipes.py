"""An algorithm may choose among recipes by their cost. Here the choice is forced, so that each meets every case."""

import zlib

import numpy as np
import pytest

import numbanet as nn
from numbanet._core import calls, dispatch
from numbanet._core.program import Program

from .conv_reference import Case, in_format, random_case
from .operations import SAMPLES, assert_same_bits, quick_and_full, slow_unless_typical, supported
from .test_conv_algorithms import KEYS, check, compute, is_direct, name_of
from .test_memory_safety import OTHER_KINDS, fenced_results, tails

DIRECT = [key for key in KEYS if is_direct(key)]
STENCILS = [key for key in DIRECT if key.mode.name in ("DIRECT", "CUDNN_ALGO_1", "CUDNN_ALGO_3")]


@pytest.fixture(params=[0, -1], ids=["first", "last"])
def kernels(request, monkeypatch):
    """Takes the first or the last recipe wherever a convolution has a choice. Returns the kernels' names."""
    names, choices, step, cheapest = set(), [], Program.step, dispatch._cheapest

    def forced(offers):
        if not offers[0][0].operation.startswith("conv"):
            return cheapest(offers)
        choices.append(offers[request.param])
        return choices[-1]

    def noting_step(program, kernel, *arguments, **options):
        names.add(kernel.__name__)
        step(program, kernel, *arguments, **options)

    monkeypatch.setattr(dispatch, "_cheapest", forced)
    monkeypatch.setattr(calls, "_recent", {})
    monkeypatch.setattr(Program, "step", noting_step)
    yield names
    assert choices, "the choice was made elsewhere, so nothing was forced"


last_recipe = pytest.mark.parametrize("kernels", [-1], indirect=True, ids=["last"])


def key_of(operation, mode, data_format):
    names = operation, mode, data_format, "OIHW"
    return next(k for k in KEYS if (k.operation, k.mode.name, k.data_format.name, k.filter_format.name) == names)


@pytest.mark.parametrize("key", DIRECT, ids=name_of)
def test_random_geometries(key, kernels):
    random = np.random.default_rng(zlib.crc32(name_of(key).encode()))
    for _ in range(8):
        check(key, random_case(random), "float32", random, whole=True)


@pytest.mark.parametrize("key", DIRECT, ids=name_of)
@pytest.mark.parametrize(("size", "kernel", "padding"), [(1, 1, 0), (1, 3, 1), (1, 1, 2), (3, 3, 0)])
def test_a_single_pixel_is_in_both_formats_at_once(key, kernels, size, kernel, padding):
    case = Case((3, 5, size, size), (7, 5, kernel, kernel), (1, 1), ((padding, padding),) * 2, (1, 1))
    check(key, case, "float32", np.random.default_rng(0), whole=True)


@last_recipe
@pytest.mark.parametrize("key", STENCILS, ids=name_of)
def test_small_depthwise_kernels(key, kernels):
    random = np.random.default_rng(zlib.crc32(name_of(key).encode()))
    for kernel, stride in [((3, 3), (1, 1)), ((3, 3), (2, 2)), ((2, 5), (2, 1)), ((1, 3), (1, 2))]:
        for groups, spatial in [(16, (5, 37)), (19, (70, 34)), (48, (3, 71)), (160, (3, 64))]:
            padding = tuple(map(tuple, random.integers(1, 5, (2, 2)).tolist()))
            dilation = 1 + (groups == 48), 1
            case = Case((2, groups, *spatial), (groups, 1, *kernel), stride, padding, dilation, groups)
            check(key, case, "float32", random, whole=True)
    if key.operation != "conv_backward_filter":
        assert "sweep_stencil" in kernels


@pytest.mark.parametrize("key", [key for key in STENCILS if key.operation != "conv_backward_data"], ids=name_of)
def test_padding_takes_part_as_zeros(key, kernels):
    case = Case((1, 16, 5, 20), (16, 1, 3, 3), (1, 1), ((1, 1),) * 2, (1, 1), 16)
    x, w, dy = (np.ones(shape, np.float32) for shape in (case.x_shape, case.w_shape, case.y_shape))
    w[2, 0, 0, 0] = dy[0, 2, 0, 0] = np.inf
    with np.errstate(invalid="ignore"):
        result, expected, _ = compute(key, case, x, w, dy)
    assert np.isnan(expected).any()
    np.testing.assert_array_equal(result, expected)


@last_recipe
@pytest.mark.parametrize("data_format", ["NCHW", "NHWC"])
@pytest.mark.parametrize("stride", [1, 2])
def test_a_stencil_keeps_nan_in_its_windows_and_fuses(kernels, data_format, stride):
    random, case = (
        np.random.default_rng(0),
        Case((1, 19, 9, 38), (19, 1, 3, 3), (stride,) * 2, ((1, 1),) * 2, (1, 1), 19),
    )
    x, w, residual, bias = (random.standard_normal(shape) for shape in (case.x_shape, case.w_shape, case.y_shape, 19))
    x[0, 3, -1, -1] = x[0, 5, 4, 0] = np.nan  # each lies next to another row or plane in memory
    options = {"algorithm": "direct", "data_format": data_format, "residual": in_format(residual, data_format)}
    y = nn.conv(in_format(x, data_format), w, bias, activation="relu", scale=2, **case.options, **options)
    expected = np.maximum(2 * case.forward(x, w) + bias[:, None, None] + residual, 0)
    np.testing.assert_allclose(y, in_format(expected, data_format), atol=1e-12)
    assert "sweep_stencil" in kernels


@last_recipe
@pytest.mark.parametrize("data_format", ["NCHW", "NHWC"])
def test_one_plain_product_of_many_bands_and_panels(kernels, data_format):
    case = Case((1, 131, 23, 19), (150, 131, 3, 3), (2, 1), ((1, 0), (2, 1)), (1, 2))
    check(key_of("conv_backward_filter", "CUDNN_ALGO_1", data_format), case, "float32", np.random.default_rng(0), True)
    assert "multiply_blocks" in kernels


@last_recipe
@quick_and_full
@pytest.mark.parametrize(
    "sample", [slow_unless_typical(s) for s in SAMPLES if s.filter_format and s.mode and is_direct(s)], ids=str
)
def test_no_access_beyond_an_array(sample, kernels, is_full):
    for problem, arguments, expected in supported(sample, OTHER_KINDS + tails("float32")[:: 4 if is_full else 16]):
        for at_end in True, False:
            assert_same_bits(fenced_results(sample, arguments, at_end), expected, problem)
