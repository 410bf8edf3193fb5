import functools
import math
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops import op_resize

import numbanet as nn
from numbanet._core.operation import OPERATIONS
from numbanet._primitives.taps import tiling

from .formats import FORMATS, assert_close, both_formats, in_format, normal

COORDINATES = ["asymmetric", "align_corners", "half_pixel", "pytorch_half_pixel", "half_pixel_symmetric"]
PROBLEMS = {
    "grow": ((2, 35, 37, 23), (75, 61)),
    "shrink": ((2, 9, 70, 61), (37, 33)),
    "shrink a lot": ((1, 3, 50, 200), (3, 17)),
    "mixed": ((1, 3, 5, 40), (64, 9)),
    "from a few cells": ((2, 3, 2, 3), (9, 20)),
    "to a few cells": ((2, 3, 9, 20), (1, 3)),
    "rows only": ((2, 3, 9, 11), (20, 11)),
    "long signal": ((1, 2, 1500), (2603,)),
    "volume": ((2, 9, 5, 6, 17), (8, 4, 35)),
}
every_problem = pytest.mark.parametrize(("shape", "size"), PROBLEMS.values(), ids=PROBLEMS)
WHOLE_FACTOR_SHAPES = {
    "small planes": [(3, 23, *plane) for plane in [(1, 2), (5, 3), (7, 7), (3, 8), (4, 9), (6, 20), (2, 35)]],
    "large planes": [(1, 5, 165, width) for width in (64, 65, 71, 72, 79)] + [(2, 3, 6, 1501)],
}


@functools.cache
def half_pixel_matrix(cells, outputs, method):
    """The resize of one axis, with default options."""
    matrix, ratio = np.zeros((outputs, cells)), Fraction(cells, outputs)
    for o, row in enumerate(matrix):
        position = (o + Fraction(1, 2)) * ratio - Fraction(1, 2)
        for i in range(math.floor(position - ratio) - 2, math.ceil(position + ratio) + 3):
            d = abs(float(i - position))
            cubic = 1.25 * d**3 - 2.25 * d**2 + 1 if d < 1 else -0.75 * (d**3 - 5 * d**2 + 8 * d - 4) * (d < 2)
            overlap = max(min(i + 1, (o + 1) * ratio) - max(i, o * ratio), 0) / ratio if method == "area" else 0
            nearest = i == math.floor(position + Fraction(1, 2))
            weights = {"linear": max(1 - d, 0), "cubic": cubic, "area": overlap, "nearest": nearest}
            row[min(max(i, 0), cells - 1)] += weights[method]
    return matrix


def along_each_axis(x, matrices):
    for matrix in matrices:
        x = np.tensordot(x, matrix, (2, 1))
    return x


class Resize(op_resize.Resize):
    """ONNX's reference, kept in float64: its float32 attribute would round the cubic weights."""

    op_domain = ""

    def _run(self, *inputs, cubic_coeff_a, **attributes):
        return super()._run(*inputs, cubic_coeff_a=float(cubic_coeff_a), **attributes)


def onnx_resize(x, size=None, scale=None, roi=None, method="linear", coordinate_mode="half_pixel", **attributes):
    inputs = {"x": x}
    if roi:
        inputs["roi"] = np.array([(0, 1), (0, 1), *roi], float).T.ravel()
    inputs |= {"sizes": np.array([*x.shape[:2], *size])} if size else {"scales": np.array([1, 1, *scale], float)}
    names = [name if name in inputs else "" for name in ("x", "roi", "scales", "sizes")]
    attributes["cubic_coeff_a"] = attributes.pop("cubic_coeff", -0.75)
    node = helper.make_node(
        "Resize", names, ["y"], mode=method, coordinate_transformation_mode=coordinate_mode, **attributes
    )
    return ReferenceEvaluator(node, new_ops=[Resize]).run(None, inputs)[0]


@both_formats
@every_problem
@pytest.mark.parametrize("method", ["linear", "nearest", "cubic", "area"])
def test_values_and_gradient(shape, size, method, data_format):
    x, dy = normal(shape), normal((*shape[:2], *size), seed=1)
    matrices = [half_pixel_matrix(*axis, method) for axis in zip(shape[2:], size)]
    assert_close(in_format(data_format, nn.resize, x, size, method=method), along_each_axis(x, matrices), x.dtype)
    x_shape = shape if data_format == "channels_first" else np.moveaxis(x, 1, -1).shape
    dx = in_format(data_format, nn.resize_backward, dy, x_shape, method=method)
    assert_close(dx, along_each_axis(dy, [matrix.T for matrix in matrices]), x.dtype)


@pytest.mark.parametrize("factors", [(2, 2), (4, 3)], ids=str)
@pytest.mark.parametrize("method", ["linear", "nearest", "cubic"])
@pytest.mark.parametrize("shapes", WHOLE_FACTOR_SHAPES.values(), ids=WHOLE_FACTOR_SHAPES)
def test_whole_factors(shapes, factors, method):
    for x in map(normal, shapes):
        matrices = [half_pixel_matrix(cells, cells * factor, method) for cells, factor in zip(x.shape[2:], factors)]
        assert_close(nn.resize(x, scale=factors, method=method), along_each_axis(x, matrices), x.dtype)


@both_formats
@pytest.mark.parametrize("shape", [(1, 40, 45, 300), (1, 1, 45, 9001), (1, 3, 1100, 40)], ids=str)
def test_tiles_meet_without_seams(shape, data_format):
    x = normal(shape)
    y = in_format(data_format, nn.resize, x, scale=2)
    expected = x.astype(float)
    for axis in (2, 3):
        cells = np.arange(shape[axis]).repeat(2)
        neighbours = np.clip(cells + np.tile([-1, 1], shape[axis]), 0, shape[axis] - 1)
        expected = 0.75 * expected.take(cells, axis) + 0.25 * expected.take(neighbours, axis)
    assert_close(y, expected, x.dtype)
    halved = in_format(data_format, nn.resize, y, scale=0.5)
    assert_close(halved, y.reshape(*shape[:3], 2, -1, 2).mean((3, 5), float), x.dtype)


def test_a_long_signal_is_resized_in_little_more_memory_than_its_result():
    cells, outputs = 1_102_501, 1_200_000
    x = normal((1, 1, cells))
    nn.resize(x[..., 1:], outputs - 1, data_format="NCW")  # compiles
    tracemalloc.start()
    try:
        y = nn.resize(x, outputs, data_format="NCW")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.5 * y.nbytes
    assert_close(y[0, 0], np.interp((np.arange(outputs) + 0.5) * cells / outputs - 0.5, range(cells), x[0, 0]), x.dtype)
    dx = nn.resize_backward(y, x.shape, data_format="NCW")
    assert np.sum(dx * x, dtype=float) == pytest.approx(np.sum(y * y, dtype=float), 1e-6)


FILTERS = [
    {"method": "linear"},
    {"method": "linear", "antialias": True},
    {"method": "linear", "antialias": True, "exclude_outside": True},
    {"method": "cubic"},
    {"method": "cubic", "cubic_coeff": -0.5, "exclude_outside": True},
    {"method": "cubic", "antialias": True},
]
CROP = {"coordinate_mode": "tf_crop_and_resize", "extrapolation_value": 10.0}
SAMPLINGS = [
    *({"size": (4, 16), "coordinate_mode": mode} for mode in COORDINATES),
    *({"scale": (0.625, 1.75), "coordinate_mode": mode} for mode in COORDINATES if mode != "align_corners"),
    {"size": (4, 16), "roi": [(0.25, 0.75), (-0.25, 1.5)], **CROP},
    {"size": (1, 16), "roi": [(0.25, 0.5), (1.125, 0.25)], **CROP},
    {"size": (4, 16), "roi": [(0.5, 1.25), (0, 1)], **CROP},
    {"size": (4, 16), "roi": [(0, 1), (2, 3)], **CROP},
]


@pytest.mark.parametrize("sampling", SAMPLINGS, ids=str)
@pytest.mark.parametrize("filtering", FILTERS, ids=str)
def test_agrees_with_onnx_and_the_gradient_is_its_adjoint(filtering, sampling):
    x, options = normal((1, 2, 9, 11), "float64"), filtering | sampling
    expected = onnx_resize(x, **options)
    for data_format in FORMATS:
        y = in_format(data_format, nn.resize, x, **options)
        np.testing.assert_allclose(y, expected, rtol=0, atol=1e-12)
    dy, offset = normal(y.shape, "float64", 1), nn.resize(0 * x, **options)
    dx = nn.resize_backward(dy, x.shape, **{name: value for name, value in options.items() if name != "size"})
    np.testing.assert_allclose(np.vdot(dx, x), np.vdot(dy, y - offset), rtol=1e-12)


@pytest.mark.parametrize("coordinate_mode", COORDINATES)
@pytest.mark.parametrize(
    ("mode", "onnx_name"),
    [("round_half_down", "round_prefer_floor"), ("round_half_up", "round_prefer_ceil"), ("floor",) * 2, ("ceil",) * 2],
)
def test_nearest_modes_agree_with_onnx(mode, onnx_name, coordinate_mode):
    x = normal((1, 1, 9, 9) if coordinate_mode == "align_corners" else (1, 1, 8, 8))
    options = {"size": (5, 17) if coordinate_mode == "align_corners" else (4, 32), "method": "nearest"}
    y = nn.resize(x, nearest_mode=mode, coordinate_mode=coordinate_mode, **options)
    np.testing.assert_array_equal(y, onnx_resize(x, nearest_mode=onnx_name, coordinate_mode=coordinate_mode, **options))


NEAREST = {"method": "nearest", "coordinate_mode": "asymmetric"}


@both_formats
@pytest.mark.parametrize("channels", [1, 35])
@pytest.mark.parametrize(
    ("x", "options", "expected"),
    [
        ([0, 1], {"size": 82, "nearest_mode": "floor", **NEAREST}, [0] * 41 + [1] * 41),
        (range(40), {"scale": 0.1, **NEAREST}, [0, 10, 20, 30]),
        (range(40), {"scale": np.float32(0.1), **NEAREST}, [0, 10, 20, 30]),
        (range(3), {"scale": np.float32(100 / 3), **NEAREST}, [0] * 34 + [1] * 33 + [2] * 33),
        (range(10), {"scale": np.float16([0.7]), **NEAREST}, [0, 1, 2, 4, 5, 7, 8]),
        (range(10), {"scale": 0.3, **NEAREST}, [0, 3, 6]),
        ([1, 2, 3, 4], {"size": 8, "method": "nearest"}, [1, 1, 2, 2, 3, 3, 4, 4]),
        ([1, 2], {"size": 3, "method": "nearest", "coordinate_mode": "align_corners"}, [1, 2, 2]),
        ([2, 4, 8, 16], {"size": 1, "coordinate_mode": "align_corners"}, [2]),
        ([2, 4, 8, 16], {"size": 1, "coordinate_mode": "pytorch_half_pixel"}, [2]),
        ([2, 4, 8, 16], {"size": 1}, [6]),
        ([0, 10, 20, 30, 40], {"scale": 0.5}, [5, 25]),
        ([0, 10, 20, 30, 40], {"size": 2}, [7.5, 32.5]),
        ([1, 2, 3, 4], {"size": 3, "method": "area"}, [1.25, 2.5, 3.75]),
        (
            [np.inf, 1, np.nan, 3],
            {"size": 7, "coordinate_mode": "align_corners"},
            [np.inf] * 2 + [1] + [np.nan] * 3 + [3],
        ),
        ([np.inf, 1, 2], {"size": 3, "method": "cubic"}, [np.inf, 1, 2]),
    ],
)
def test_known_values(x, options, expected, channels, data_format):
    y = in_format(data_format, nn.resize, np.tile(np.float32(x), (1, channels, 1)), **options)
    np.testing.assert_array_equal(y[0], [expected] * channels)


@both_formats
@pytest.mark.parametrize("dtype", ["bool", "uint8", "float16", "int64"])
@pytest.mark.parametrize("channels", [3, 35])
def test_nearest_keeps_the_dtype(dtype, channels, data_format):
    x = np.random.default_rng(0).integers(0, 2**62 if dtype == "int64" else 3, (1, channels, 5, 21)).astype(dtype)
    y = in_format(data_format, nn.resize, x, scale=2, method="nearest")
    np.testing.assert_array_equal(y, x.repeat(2, 2).repeat(2, 3), strict=True)


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_integer_images_are_interpolated_in_float32(dtype):
    y = nn.resize(np.array([[255, 254]], dtype), (1, 1), data_format="HW")
    np.testing.assert_array_equal(y, np.float32([[254.5]]), strict=True)


def test_extrapolation_of_integers():
    options = {"method": "nearest", "coordinate_mode": "crop_and_resize", "roi": [(-1, 1)], "data_format": "W"}
    assert nn.resize(np.uint8([1, 2]), 3, extrapolation_value=255, **options).tolist() == [255, 1, 2]
    with pytest.raises(ValueError, match="extrapolation_value"):
        nn.resize(np.uint8([1, 2]), 3, extrapolation_value=-1, **options)


def test_empty_batch_and_plans():
    assert nn.resize(np.ones((0, 2, 3, 3)), 5).shape == (0, 2, 5, 5)
    assert nn.resize_backward(np.ones((0, 2, 5, 5)), (0, 2, 3, 3)).shape == (0, 2, 3, 3)
    x = normal((2, 35, 37, 23))
    np.testing.assert_array_equal(nn.plan(nn.resize, nn.Input(x.shape), scale=2)(x), nn.resize(x, scale=2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "exactly one of size and scale"),
        ({"size": 2, "scale": 2}, "exactly one of size and scale"),
        ({"size": 0}, "size must be at least 1"),
        ({"size": 2**40}, "bytes"),
        ({"scale": 0.1}, "scale"),
        ({"scale": -1}, "scale"),
        ({"scale": 1e300}, "scale"),
        ({"scale": np.nan}, "finite"),
        ({"scale": (1, 2, 3)}, "one per spatial axis"),
        ({"size": 2, "method": "unknown"}, "linear, nearest, cubic, area"),
        ({"size": 2, "roi": [(0, 1)] * 2}, "crop_and_resize"),
        ({"size": 2, "roi": [0, 1], "coordinate_mode": "crop_and_resize"}, "pair"),
        ({"size": 2, "method": "area", "coordinate_mode": "crop_and_resize"}, "area"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        nn.resize(np.ones((1, 1, 3, 3)), **options)


@pytest.mark.parametrize(("x_shape", "scale"), [((1, 2, 3, 3), None), ((1, 1, 3), None), ((1, 1, 3, 3), 3)])
def test_gradient_of_another_shape(x_shape, scale):
    with pytest.raises(ValueError, match="dy has shape"):
        nn.resize_backward(np.ones((1, 1, 6, 6)), x_shape, scale=scale)


def test_an_array_in_place_of_its_shape():
    with pytest.raises(TypeError, match=r"not an array of shape \(1, 1, 3, 3\): pass its `.shape`"):
        nn.resize_backward(np.ones((1, 1, 6, 6)), np.ones((1, 1, 3, 3)))


def test_photos_of_any_size_share_machine_code(monkeypatch):
    variants, make_variant = [], tiling.Variant
    monkeypatch.setattr(tiling, "Variant", lambda *fields: variants.append(make_variant(*fields)) or variants[-1])
    for height, width in np.random.default_rng(0).integers(300, 1200, (30, 2)):
        y = nn.resize(np.ones((1, 3, height, width), np.float32), (224, 224), method="linear", antialias=True)
        np.testing.assert_allclose(y, 1, rtol=1e-5)
    assert 0 < len(set(variants)) <= 4


@pytest.mark.parametrize("scale", [0.3, 2, np.float32(100 / 3), Fraction(7, 5)])
def test_an_open_size_is_scaled_as_a_known_one(scale):
    def sizes(x):
        return x[0], nn.resize(x, scale=scale, data_format="W").size, nn.resize(x, scale=x.size, data_format="W").size

    plan = nn.plan(sizes, nn.Input((None,)))
    for cells in (4, 9, 10):
        x = np.ones(cells, np.float32)
        assert plan(x)[1:] == (nn.resize(x, scale=scale, data_format="W").size, cells**2)


def test_the_gradient_of_a_size_that_its_scale_does_not_give():
    operation, x, dy = OPERATIONS["resample"], np.arange(5.0) ** 2, np.array([1.0, -2.0, 4.0])
    options = {"size": [3], "scale": [Fraction(1, 2)], "method": "linear", "coordinate_mode": "half_pixel"}
    arguments = operation.joined([x], options | {"data_format": "W"})
    y = operation.function(**arguments)
    assert y.tolist() == [0.5, 6.5, 16]
    assert operation.gradient(dy, y, **arguments)["x"].tolist() == [0.5, 0.5, -1, -1, 4]
