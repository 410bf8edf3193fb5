import numpy as np
import pytest

import numbanet as nn

from .tensor_cases import assert_same, sample

MODES = ["constant", "reflect", "symmetric", "edge", "wrap"]
CASES = [
    ((3,), [(20, 31)]),
    ((1,), [(2, 3)]),
    ((40000,), [(20000, 5)]),
    ((2, 3, 9, 37), [(0, 0), (0, 0), (1, 2), (3, 1)]),
    ((2, 9, 11, 21), [(0, 0), (2, 2), (1, 0), (0, 0)]),
    ((2, 3, 4, 5, 2), [(1, 4), (2, 0), (0, 0), (7, 1), (1, 1)]),
    ((300, 200), [(5, 400), (0, 0)]),
    ((300, 200), [(3, 3), (3, 3)]),
    ((6, 7, 8), [(-1, 2), (3, -2), (-2, -1)]),
    ((6, 7), [(-1, -2), (0, -3)]),
    ((6, 7), [(1, 1), (-3, -4)]),
    ((0, 4), [(0, 0), (1, 1)]),
    ((4, 4), [(0, 0), (0, 0)]),
]


def reference(x, widths, mode, **options):
    """One cell at a time, so that a long reflection never depends on how NumPy splits it."""
    x = x[tuple(slice(max(-before, 0), size + min(after, 0)) for size, (before, after) in zip(x.shape, widths))]
    widths = np.maximum(widths, 0)
    if mode == "constant":
        return np.pad(x, widths, **options)
    for axis, (before, after) in enumerate(widths):
        if before or after:
            forward = list(range(x.shape[axis]))
            cycle = forward + {"reflect": forward[-2:0:-1], "symmetric": forward[::-1]}.get(mode, [])
            positions = np.arange(-before, x.shape[axis] + after)
            x = (
                x.take(positions, axis, mode="clip")
                if mode == "edge"
                else x.take(cycle, axis).take(positions, axis, mode="wrap")
            )
    return x


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("shape", "widths"), CASES)
def test_pad_and_its_gradient(shape, widths, mode):
    x = sample(shape)
    y = nn.pad(x, widths, mode)
    assert_same(y, reference(x, widths, mode))

    dy = np.rint(4 * sample(y.shape, seed=1))
    cells = reference(1 + np.arange(x.size).reshape(shape), widths, mode)
    expected = np.bincount(cells.ravel(), dy.ravel(), x.size + 1)[1:].reshape(shape)
    assert_same(nn.pad_backward(dy, widths, mode, out=np.full_like(x, np.nan)), expected.astype(np.float32))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("widths", [2, (1, 3), [2], [(1, 2)], [[1], [2]], np.array([[0, 1], [2, 3]])])
def test_widths_mean_what_numpy_says(widths, mode):
    x = sample((4, 5))
    assert_same(nn.pad(x, widths, mode), np.pad(x, widths, mode))


@pytest.mark.parametrize(
    ("dtype", "value"), [("?", True), ("u1", 200), ("f2", -np.inf), ("i8", 2**62 + 1), ("c8", 1j), ("c16", 2 - 3j)]
)
def test_dtypes_stay_exact(dtype, value):
    x, widths = sample((5, 70), dtype), [(1, 2), (9, 3)]
    assert_same(nn.pad(x, widths, value=value), np.pad(x, widths, constant_values=np.array(value, dtype)))
    assert_same(nn.pad(x, widths, "reflect"), np.pad(x, widths, "reflect"))


def test_long_reflection():
    assert nn.pad(np.float32([1, 2, 3]), (5, 4), "reflect").tolist() == [2, 1, 2, 3] * 3


def test_an_empty_axis_takes_only_a_constant():
    assert_same(nn.pad(np.ones((0, 2)), 1, value=7), np.full((2, 4), 7.0))
    with pytest.raises(ValueError, match="empty axis"):
        nn.pad(np.ones((0, 2)), 1, "edge")
    with pytest.raises(ValueError, match="empty axis"):
        nn.pad_backward(np.ones(2), 1, "wrap")


def test_plans():
    x = sample((4, 5), "f8")
    assert_same(nn.plan(nn.pad, nn.Input(x.shape, "f8"), 1, "edge")(x), np.pad(x, 1, "edge"))
    assert_same(nn.plan(nn.pad_backward, nn.Input(x.shape, "f8"), 1)(x), x[1:-1, 1:-1])


@pytest.mark.parametrize(
    "options",
    [{"widths": w} for w in (1.5, (1, 2, 3), [(1, 1)] * 3, -2, 2**40, 2**70, None, [(1, 1), 2])]
    + [{"widths": 1, "value": value} for value in (300, np.nan, 1j, "a", [1, 2], None)],
)
def test_bad_options(options):
    with pytest.raises((TypeError, ValueError), match=r"width|value|bytes"):
        nn.pad(np.ones((3, 3), np.uint8), **options)


@pytest.mark.parametrize("mode", ["reflect", "symmetric", "edge", "wrap"])
@pytest.mark.parametrize(("shape", "widths"), [((8,), [(40_001, 20_003)]), ((2, 5, 3), [(0, 7), (333, 1000), (0, 0)])])
def test_borders_of_many_periods(shape, widths, mode):
    x = np.arange(np.prod(shape), dtype=np.float64).reshape(shape)
    y = nn.pad(x, widths, mode)
    np.testing.assert_array_equal(y, np.pad(x, widths, mode))
    copies = np.bincount(y.astype(int).ravel()).reshape(shape)
    np.testing.assert_array_equal(nn.pad_backward(np.ones_like(y), widths, mode), copies)
