"""`auto` leaves out the taps that only ever lie on the padding."""

import numpy as np
import pytest

import numbanet as nn
from numbanet._core import calls
from numbanet._ops.conv import cropping, planners

from .conv_reference import FILTER_ORDERS, Case, in_format


@pytest.fixture
def kernels(monkeypatch):
    """Crops however little it saves. Returns the sizes of the kernels that are left."""
    sizes, solve = [], planners.solve
    monkeypatch.setattr(cropping, "_WORTH_CROPPING", 0)
    monkeypatch.setattr(cropping, "_WEIGHT_FLOPS", 0)
    monkeypatch.setattr(calls, "_recent", {})
    monkeypatch.setattr(planners, "solve", lambda *a: (sizes.append(a[2].geometry.w.kernel), solve(*a)))
    return sizes


def results(case, x, w, dy, bias, data_format="NCHW", filter_format="OIHW"):
    """Each direction's, beside the reference's."""
    options = case.options | {"data_format": data_format, "filter_format": filter_format, "scale": 2}
    reorder, y = FILTER_ORDERS[filter_format], 2 * case.forward(x, w) + bias.reshape(-1, *[1] * (x.ndim - 2))
    x_, w_, dy_ = in_format(x, data_format), reorder(w), in_format(dy, data_format)
    yield nn.conv(x_, w_, bias, **options), in_format(y, data_format)
    yield nn.conv_backward_filter(x_, dy_, w_.shape, **options), reorder(2 * case.backward_filter(x, dy))
    yield nn.conv_backward_data(dy_, w_, x_.shape, **options), in_format(2 * case.backward_data(dy, w), data_format)


def arrays(random, case):
    shapes = case.x_shape, case.w_shape, case.y_shape, case.w_shape[0]
    return [random.integers(-3, 4, shape).astype(np.float32) for shape in shapes]


def test_random_geometries(kernels):
    random, cropped = np.random.default_rng(0), 0
    for attempt in range(30):
        rank, groups = 1 + attempt % 2, 1 + attempt % 3
        size, kernel, stride, dilation = (random.integers(1, most, rank).tolist() for most in (5, 8, 4, 5))
        spans = [(taps - 1) * gap + 1 for taps, gap in zip(kernel, dilation)]
        before = [int(random.integers(span + 2)) for span in spans]
        padding = [(b, max(span - n - b, 0) + int(random.integers(3))) for b, span, n in zip(before, spans, size)]
        case = Case((2, 2 * groups, *size), (3 * groups, 2, *kernel), stride, padding, dilation, groups)
        formats = ["NCHW", "NHWC"][attempt // 2 % 2], list(FILTER_ORDERS)[attempt // 4 % 3]
        for result, expected in results(case, *arrays(random, case), *formats):
            np.testing.assert_array_equal(result, expected, repr(case))
        cropped += kernels[-1] != tuple(kernel)
    assert cropped > 15


def test_what_is_not_finite_still_meets_the_padding(kernels):
    case = Case((1, 2, 2, 9), (3, 2, 7, 3), (1, 1), ((6, 6), (1, 1)), (2, 1))
    x, w, dy, bias = (abs(a) + 1 for a in arrays(np.random.default_rng(0), case))
    w[0, 1, 0, 2] = w[1, 0, 3, 1] = dy[0, 2, 1, 4] = np.inf
    with np.errstate(invalid="ignore"):
        (y, expected_y), (dw, expected_dw), _ = results(case, x, w, dy, bias)
    assert kernels == [(1, 3)] * 3 and np.isnan(y[0, 0]).all() and np.isposinf(y[0, 1]).all()
    np.testing.assert_array_equal(y, expected_y)
    np.testing.assert_array_equal(dw, expected_dw)


def test_a_bare_signal(kernels):
    x, w = np.float32([1, 2]), np.arange(9, dtype=np.float32)
    assert nn.conv(x, w, 10, padding="same", data_format="W").tolist() == [24, 21]
    assert nn.conv_backward_filter(x, x, (9,), padding="same", data_format="W").tolist() == [0, 0, 0, 2, 5, 2, 0, 0, 0]
    assert kernels == [(3,)] * 2
