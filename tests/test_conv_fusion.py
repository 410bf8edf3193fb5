"""A formula after a convolution is applied as the sums are stored, once to each, whichever candidate runs."""

import numpy as np
import pytest

import numbanet as nn
from numbanet._core import calls, dispatch

from .conv_reference import Case, in_format

ONE, SAME, NONE = (1, 1), ((1, 1), (1, 1)), ((0, 0), (0, 0))
DENSE = Case((2, 20, 21, 37), (83, 20, 3, 3), ONE, SAME, ONE)
GROUPED = Case((2, 6, 5, 300), (40, 3, 3, 3), ONE, SAME, ONE, 2)
POINTWISE = Case((2, 20, 21, 37), (83, 20, 1, 1), ONE, NONE, ONE)
DEPTHWISE = Case((2, 19, 70, 37), (19, 1, 3, 3), ONE, SAME, ONE, 19)
VOLUME = Case((2, 3, 4, 5, 19), (17, 3, 3, 3, 3), (1, 1, 1), ((1, 1),) * 3, (1, 1, 1))

both_formats = pytest.mark.parametrize("data_format", ["NCHW", "NHWC"])


def chain(y, other):
    """Applying it twice, or not at all, gives other numbers."""
    return y * 3 - other * other + 0.5


def run_chain(convolve, x, expected, data_format):
    """Check the chain after `convolve`, and return the names of the kernels."""
    x, expected = in_format(x, data_format), in_format(expected, data_format)
    other = np.random.default_rng(1).standard_normal(expected.shape, np.float32)
    plan = nn.plan(lambda x, other: chain(convolve(x), other), nn.Input(x.shape), nn.Input(other.shape))
    np.testing.assert_allclose(plan(x, other), chain(expected, other), atol=1e-4 * abs(expected).max())
    return [kernel.__name__ for kernel in plan.kernels]


def arrays(*shapes):
    random = np.random.default_rng(0)
    return [random.standard_normal(shape, np.float32) for shape in shapes]


def forward_kernels(case, data_format, algorithm):
    x, w = arrays(case.x_shape, case.w_shape)
    options = case.options | {"data_format": data_format, "algorithm": algorithm}
    return run_chain(lambda x: nn.conv(x, w, **options), x, case.forward(x, w), data_format)


@both_formats
@pytest.mark.parametrize(
    ("algorithm", "case", "recipe", "kernels"),
    [
        ("IMPLICIT_GEMM", DENSE, 0, {"implicit_gemm"}),
        ("IMPLICIT_GEMM", POINTWISE, 0, {"implicit_gemm"}),
        ("IMPLICIT_GEMM", POINTWISE, 1, {"multiply_blocks"}),
        *[("IMPLICIT_PRECOMP_GEMM", case, 0, {"implicit_precomp_gemm"}) for case in (DENSE, GROUPED, VOLUME)],
        *[("GEMM", case, 0, {"gemm", "patch_rows"}) for case in (DENSE, GROUPED)],
        *[("DIRECT", case, 0, {"direct"}) for case in (GROUPED, VOLUME)],
        ("DIRECT", DEPTHWISE, 1, {"direct"}),
        ("DIRECT", DEPTHWISE, 2, {"sweep_stencil"}),
        *[(algorithm, DENSE, 0, {"fused"}) for algorithm in ("WINOGRAD", "FFT_TILING")],
        *[(algorithm, DENSE, 0, {"product_pass"}) for algorithm in ("WINOGRAD_NONFUSED", "FFT")],
    ],
)
def test_every_candidate_applies_a_chain_in_its_store(monkeypatch, data_format, algorithm, case, recipe, kernels):
    def forced(offers, cheapest=dispatch._cheapest):
        return offers[recipe] if offers[0][0].operation == "conv" else cheapest(offers)

    monkeypatch.setattr(calls, "_recent", {})
    monkeypatch.setattr(dispatch, "_cheapest", forced)
    names = forward_kernels(case, data_format, algorithm)
    assert len(kernels.intersection(names)) == 1
    assert "map_cells" not in names


@both_formats
def test_a_guard_reads_the_sums_before_the_chain(data_format):
    names = forward_kernels(Case((1, 64, 28, 28), (64, 64, 3, 3), ONE, SAME, ONE), data_format, "auto")
    assert {"scan_tiles", "map_cells"} <= set(names)


def test_short_rows_are_left_to_a_map():
    case = Case((2, 6, 9, 9), (2, 3, 3, 3), ONE, SAME, ONE, 2)
    assert "map_cells" in forward_kernels(case, "NHWC", "IMPLICIT_PRECOMP_GEMM")


@both_formats
@pytest.mark.parametrize("algorithm", ["CUDNN_ALGO_0", "CUDNN_ALGO_1", "IMPLICIT_GEMM"])
@pytest.mark.parametrize("stride", [1, 2])
def test_a_transposed_convolution_fuses_if_it_is_one_phase(data_format, algorithm, stride):
    case = Case((2, 32, 9, 37), (7, 32, 3, 3), (stride, stride), SAME, ONE)
    x, w = arrays(case.y_shape, case.w_shape)
    options = case.options | {"data_format": data_format, "algorithm": algorithm}
    names = run_chain(lambda x: nn.conv_transpose(x, w, **options), x, case.backward_data(x, w), data_format)
    assert ("map_cells" not in names) == (stride == 1 and algorithm != "CUDNN_ALGO_0")


@both_formats
def test_an_activation_takes_no_pass_of_its_own(data_format):
    x, w = arrays(DENSE.x_shape, DENSE.w_shape)
    options = DENSE.options | {"data_format": data_format, "algorithm": "accurate", "activation": "tanh"}
    plan = nn.plan(nn.conv, nn.Input(in_format(x, data_format).shape), w, **options)
    expected = in_format(np.tanh(DENSE.forward(x, w)), data_format)
    np.testing.assert_allclose(plan(in_format(x, data_format)), expected, atol=1e-4)
    assert "map_cells" not in [kernel.__name__ for kernel in plan.kernels]
