"""What the convolution functions promise beyond their sums: padding, choices, refusals, memory and known traps."""

import itertools
import re
from pathlib import Path

import numpy as np
import pytest

import numbanet as nn

from .conv_reference import FILTER_ORDERS, Case, random_case
from .formats import both_formats, in_format, normal

FAMILIES = {"conv": nn.FwdConvAlg, "conv_backward_data": nn.BwdDataConvAlg, "conv_backward_filter": nn.BwdFilterConvAlg}


def signal(values):
    return np.float32(values).reshape(1, 1, -1)


def conv_in(data_format, function, x, w, *arguments, **options):
    return in_format(data_format, lambda x, **options: function(x, w, *arguments, **options), x, **options)


@both_formats
@pytest.mark.parametrize(
    ("function", "x", "w", "options", "expected"),
    [
        (nn.conv, [1, 2, 3, 4], [1, 10], {"padding": "same"}, [21, 32, 43, 4]),
        (nn.conv, [1, 2, 3, 4], [1, 10], {"padding": nn.PadMode.SAME}, [21, 32, 43, 4]),
        (nn.conv, [1, 2, 3, 4], [1, 10], {"padding": "same_lower"}, [10, 21, 32, 43]),
        (nn.conv, [1, 2, 3], [1, 10], {"padding": "full"}, [10, 21, 32, 3]),
        (nn.conv, [1, 2, 3], [1, 10], {"padding": "causal", "dilation": 2}, [10, 20, 31]),
        (nn.conv, [1, 2, 3], [1, 10], {"padding": nn.PadMode.PAD}, [21, 32]),
        (nn.conv, range(1, 9), [1], {"stride": 4, "padding": "same"}, [1, 5]),
        (nn.conv, [1, 2, 3], [1, 10], {"stride": 2**47}, [21]),
        (nn.conv, [1, 2, 3], [1], {"padding": [(5, 4)], "padding_mode": "reflect"}, [2, 1, 2, 3] * 3),
        (nn.conv, [np.nan, -2, 3] * 11, [1], {"activation": "relu"}, [np.nan, 0, 3] * 11),
        (nn.conv_transpose, [1, 2], [1, 10, 100], {"stride": 2}, [1, 10, 102, 20, 200]),
        (nn.conv_transpose, [1, 2], [1, 10, 100], {"stride": 2, "padding": "same"}, [1, 10, 102, 20]),
        (nn.conv_transpose, [1, 2], [3], {"stride": 2, "padding": "same"}, [3, 0, 6, 0]),
        (nn.conv_transpose, [1, 2], [1, 10], {"stride": 2, "output_padding": 1}, [1, 10, 2, 20, 0]),
    ],
)
def test_known_values(function, x, w, options, expected, data_format):
    np.testing.assert_array_equal(conv_in(data_format, function, signal(x), signal(w), **options), signal(expected))


@pytest.mark.parametrize("algorithm", ["auto", "cudnn_algo_0", "cudnn_algo_1", "implicit_gemm"])
@pytest.mark.parametrize("data_format", ["NCW", "NWC"])
def test_unread_inputs_have_no_gradient(algorithm, data_format):
    shape = (lambda n: (1, 1, n)) if data_format == "NCW" else (lambda n: (1, n, 1))
    out, options = np.full(shape(7), np.nan, np.float32), {"algorithm": algorithm, "data_format": data_format}
    nn.conv_backward_data(np.ones(shape(2), np.float32), signal([1, 10]), shape(7), stride=3, out=out, **options)
    assert out.ravel().tolist() == [1, 10, 0, 1, 10, 0, 0]


def test_empty_axes():
    x, w, dy = np.ones((0, 2, 4, 4)), np.ones((3, 2, 3, 3)), np.ones((0, 3, 2, 2))
    assert nn.conv(x, w).shape == dy.shape
    assert nn.conv_backward_data(dy, w, x.shape).shape == x.shape
    assert not nn.conv_backward_filter(x, dy, w.shape, out=np.full(w.shape, np.nan)).any()
    assert nn.conv_backward_bias(dy).tolist() == [0, 0, 0]
    for shape, data_format in [((2, 0, 3, 40), "NCHW"), ((2, 3, 40, 0), "NHWC")]:
        y = nn.conv(
            np.ones(shape), np.ones((11, 0, 1, 1)), np.arange(11) - 2, activation="relu", data_format=data_format
        )
        assert (np.moveaxis(y, 1 if data_format == "NCHW" else 3, -1) == np.maximum(np.arange(11) - 2, 0)).all()


@both_formats
@pytest.mark.parametrize("size", [16, 40])
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_auto_keeps_nan_and_infinity_local(poison, size, data_format):
    x, w = np.ones((1, 64, size, size), np.float32), np.ones((64, 64, 3, 3), np.float32)
    assert "WINOGRAD" in nn.plan(nn.conv, nn.Input(x.shape), w).algorithm.name
    x[0, 0, 1, 1] = poison
    expected = np.full((1, 64, size - 2, size - 2), 576, np.float32)
    expected[..., :2, :2] = poison
    y = conv_in(data_format, nn.conv, x, w)
    np.testing.assert_array_equal(y[..., :4, :4], expected[..., :4, :4])
    np.testing.assert_allclose(y, expected, rtol=2e-6)  # the other tiles keep Winograd's roundings


@pytest.mark.parametrize("kernel", [3, 15])
def test_auto_keeps_nan_local_in_every_direction(kernel):
    case = Case((2, 32, 40, 40), (32, 32, kernel, kernel), (1, 1), ((0, 0), (0, 0)), (1, 1))
    x, w, dy = normal(case.x_shape), normal(case.w_shape), normal(case.y_shape)
    x[0, 0, 0, 0] = dy[1, 5, 7, 7] = np.nan
    for operation, inputs, shape, expected in [
        (nn.conv, (x, w), (), case.forward(x, w)),
        (nn.conv_backward_data, (dy, w), (x.shape,), case.backward_data(dy, w)),
        (nn.conv_backward_filter, (x, dy), (w.shape,), case.backward_filter(x, dy)),
    ]:
        prepared = nn.plan(operation, *[nn.Input(array.shape) for array in inputs], *shape)
        assert re.match("FFT|WINOGRAD", prepared.algorithm.name)
        np.testing.assert_allclose(prepared(*inputs), expected, atol=5e-5 * np.nanmax(np.abs(expected)))


def test_a_spike_leaves_the_rest_of_an_accurate_sum_alone():
    x = np.ones((6, 6), np.float32)
    x[1, 1] = 1e8
    y = nn.conv(x, np.ones((3, 3)), algorithm="accurate", data_format="HW")
    assert (y[2:] == 9).all() and (y[:, 2:] == 9).all()


def test_integers_of_many_channels_are_summed_directly():
    x, w = np.full((1, 64, 30, 30), 3, np.int8), np.ones((64, 64, 3, 3))
    assert not re.match("FFT|WINOGRAD", nn.plan(nn.conv, nn.Input(x.shape, x.dtype), w).algorithm.name)
    np.testing.assert_array_equal(nn.conv(x, w), np.full((1, 64, 28, 28), 1728, np.float32), strict=True)


@pytest.mark.parametrize("algorithm", nn.FwdConvAlg)
@pytest.mark.parametrize("data_format", ["CHW", "HWC"])
def test_the_last_tile_reads_nothing_outside(algorithm, data_format):
    for height, width in itertools.product(range(3, 12), repeat=2):
        buffer = np.full(1000, np.nan, np.float32)
        x = buffer[300 : 300 + 2 * height * width].reshape(
            (2, height, width) if data_format == "CHW" else (height, width, 2)
        )
        x[:] = 1
        np.testing.assert_allclose(
            nn.conv(x, np.ones((3, 2, 3, 3)), algorithm=algorithm, data_format=data_format), 18, rtol=5e-5
        )


@both_formats
@pytest.mark.parametrize("seed", range(12))
def test_transpose_is_the_data_gradient_with_a_bias(seed, data_format):
    random = np.random.default_rng(seed)
    case = random_case(random)
    case.padding_mode, filter_format = "constant", list(FILTER_ORDERS)[seed % 3]
    w, dy, bias = (
        normal(case.w_shape, "float64"),
        normal(case.y_shape, "float64", 1),
        normal(case.x_shape[1], "float64"),
    )
    axes = zip(case.x_shape[2:], case.w_shape[2:], case.stride, case.padding, case.dilation)
    options = case.options | {"output_padding": [(n + sum(p) - (k - 1) * d - 1) % s for n, k, s, p, d in axes]}
    result = conv_in(
        data_format,
        nn.conv_transpose,
        dy,
        FILTER_ORDERS[filter_format](w),
        bias,
        filter_format=filter_format,
        **options | {"activation": "relu"},
    )
    expected = np.maximum(case.backward_data(dy, w) + bias.reshape(-1, *[1] * (dy.ndim - 2)), 0)
    np.testing.assert_allclose(result, expected, atol=1e-11)


@both_formats
def test_bias_gradient(data_format):
    dy = normal((3, 19, 5, 7), "float64")
    np.testing.assert_allclose(in_format(data_format, nn.conv_backward_bias, dy), dy.sum((0, 2, 3)))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"stride": 0}, ValueError, "stride must be at least 1"),
        ({"groups": 0}, ValueError, "groups must be at least 1"),
        ({"dilation": 2**48}, ValueError, "spans more than"),
        ({"dilation": 5}, ValueError, "the kernel spans 11 cells"),
        ({"padding": (1, 2, 3)}, ValueError, "padding must have"),
        ({"w": np.ones((3, 3, 4, 6))}, ValueError, "would fit with filter_format='HWIO'"),
        ({"x": np.ones((1, 8, 8, 4))}, ValueError, "would fit with data_format='NHWC'"),
        ({"w": np.ones((6, 1, 3, 3)), "groups": 4}, ValueError, "does not divide"),
        ({"bias": np.ones(5)}, ValueError, "bias has shape"),
        ({"residual": np.ones((1, 6, 8, 8))}, ValueError, "residual has shape"),
        ({"out_scale": 1}, ValueError, "out must be given"),
        ({"algorithm": nn.BwdDataConvAlg.FFT}, TypeError, "must be a FwdConvAlg"),
        (
            {"algorithm": "fft", "stride": 2},
            nn.UnsupportedError,
            "needs stride 1. These can: IMPLICIT_GEMM, .*, DIRECT$",
        ),
        (
            {"algorithm": "winograd", "w": np.ones((6, 4, 2, 3))},
            nn.UnsupportedError,
            "kernel of 3 or of 5.*FFT_TILING$",
        ),
    ],
)
def test_bad_input(options, error, message):
    with pytest.raises(error, match=message):
        nn.conv(**{"x": np.ones((1, 4, 8, 8)), "w": np.ones((6, 4, 3, 3))} | options)


def plan_of(operation, algorithm, batch, size, kernel=3):
    x, w = nn.Input((batch, 32, size, size)), nn.Input((32, 32, kernel, kernel))
    arguments = {"conv": (x, w), "conv_backward_data": (x, w, x.shape), "conv_backward_filter": (x, x, w.shape)}
    return nn.plan(getattr(nn, operation), *arguments[operation], padding="same", algorithm=algorithm)


@pytest.mark.parametrize(("operation", "algorithm"), [(name, a) for name, family in FAMILIES.items() for a in family])
def test_scratch_memory_is_bounded_or_reported(operation, algorithm):
    small, large = (plan_of(operation, algorithm, batch, size).workspace_bytes for batch, size in [(4, 128), (16, 256)])
    if algorithm.name in ("FFT", "WINOGRAD_NONFUSED"):
        assert large > 16 * 32 * 256 * 256 * 4
    else:
        assert large <= 3 * small + (1 << 20)


@pytest.mark.parametrize("operation", FAMILIES)
def test_auto_passes_over_a_large_workspace(operation):
    assert plan_of(operation, "auto", 16, 256, 15).algorithm.name == "FFT_TILING"


@pytest.mark.parametrize("operation", FAMILIES)
def test_find_conv_algorithms(operation):
    direction = operation.removeprefix("conv_").replace("conv", "forward")
    records = nn.find_conv_algorithms((1, 8, 9, 9), (8, 8, 4, 4), direction=direction)
    assert {record.algorithm for record in records} == set(FAMILIES[operation])
    timed, refused = records[:-2], records[-2:]
    assert [record.seconds for record in timed] == sorted(record.seconds for record in timed)
    assert all(record.reason is None and record.workspace_bytes > 0 for record in timed)
    assert all(record.seconds is None and "kernel of 3" in record.reason for record in refused)


def test_the_documented_support_table_is_the_dispatch_table():
    page = (Path(__file__).parent.parent / "docs" / "convolution.md").read_text(encoding="utf-8")
    rows = [
        line.strip("| ").split(" | ")
        for line in page.split("## Support")[1].split("\n## ")[0].splitlines()
        if line.startswith("| `")
    ]
    documented = {
        (operation, name.strip("`"), data_format, filter_format)
        for name, *marks, _ in rows
        for operation, mark in zip(FAMILIES, marks, strict=True)
        if mark == "yes"
        for data_format, filter_format in itertools.product(nn.DataFormat, nn.FilterFormat)
    }
    assert documented == {(k.operation, k.mode.name, *k[2:4]) for k in nn.kernels() if k.operation in FAMILIES}
