import itertools

import numpy as np
import pytest

import numbanet as nn

from .tensor_cases import assert_same, sample

REFERENCES = {
    "mean": np.mean,
    "max": np.max,
    "min": np.min,
    "prod": np.prod,
    "sum": np.sum,
    "sum_square": lambda x, **axes: np.sum(x * x, **axes),
    "asum": lambda x, **axes: np.sum(abs(x), **axes),
    "all": np.all,
    "l2": lambda x, **axes: np.sqrt(np.sum(x * x, **axes)),
    "l1": lambda x, **axes: np.sum(abs(x), **axes),
    "log_sum": lambda x, **axes: np.log(np.sum(x, **axes)),
    "log_sum_exp": lambda x, **axes: np.log(np.sum(np.exp(x), **axes)),
}


def data_for(mode, shape, dtype):
    x = sample(shape, dtype)
    if mode == "all":
        return np.where(x > 2.5, 0, x)
    return abs(x) if mode == "log_sum" else (1 + x / 500) * np.sign(x + 2) if mode == "prod" else x


def check(x, mode, axis, **options):
    expected = REFERENCES[mode](x.astype(np.float64), axis=axis, **options)
    actual = nn.reduce(x, mode, axis, **options)
    assert (actual.shape, actual.dtype) == (np.shape(expected), bool if mode == "all" else x.dtype)
    tolerance = 3e-7 if x.dtype == np.float32 else 1e-12
    # Terms of a sum may cancel. Pairwise summation errs by half an ulp of their magnitudes at each level; allow two.
    cancelled = np.finfo(x.dtype).eps * np.sum(abs(x), axis, **options) if mode == "sum" else 0
    assert np.all(abs(actual * 1.0 - expected) <= tolerance * (1 + abs(expected * 1.0)) + cancelled)


@pytest.mark.parametrize("mode", REFERENCES)
def test_every_set_of_axes(mode):
    x = data_for(mode, (3, 18, 1, 5, 21), "f4")
    for count in range(6):
        for axes in itertools.combinations(range(5), count):
            check(x, mode, axes, keepdims=bool(count % 2))


@pytest.mark.parametrize("mode", ["mean", "max", "l2", "log_sum_exp", "all"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_long_axes_are_reduced_in_pieces(mode, dtype):
    for shape, axis in [
        ((2, 70001), -1),
        ((2, 600, 1030), 1),
        ((40000, 3), 0),
        ((2, 2, 33000), (0, 2)),
        ((3000, 5), 1),
    ]:
        check(data_for(mode, shape, dtype), mode, axis)


@pytest.mark.parametrize(("mode", "dtype"), [("max", "?"), ("min", "i1"), ("sum", "u2"), ("sum", "f4"), ("max", "f8")])
def test_short_rows_of_every_length_and_number(mode, dtype):
    for length in [*range(2, 140), 511, 512, 513]:
        x = sample((length % 19 + 1, length), "i1").astype(dtype)
        assert_same(nn.reduce(x, mode, 1), REFERENCES[mode](x, axis=1))


@pytest.mark.parametrize("mode", REFERENCES)
def test_gradient_by_finite_differences(mode):
    x = data_for(mode, (3, 4, 19), "f8")
    for axis in (1, (0, 2), None):
        dy, direction = sample(np.sum(x, axis).shape, "f8", 1), sample(x.shape, "f8", 2) * (x != 0)
        above, below = (REFERENCES[mode](x + step * direction, axis=axis) * 1.0 for step in (2e-5, -2e-5))
        dx = nn.reduce_backward(x, dy, mode, axis, coeff=-3)
        assert np.sum(dx * direction) == pytest.approx(-3 * np.sum(dy * (above - below)) / 4e-5, rel=1e-6)
    single = nn.reduce_backward(x.astype("f4"), dy, mode, coeff=-3)
    np.testing.assert_allclose(single, dx.astype("f4"), rtol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("mode", "x", "dx"),
    [
        ("max", [1, 5, 5, 2, 5], [0, 2, 2, 0, 2]),
        ("min", [-np.inf, 0, -np.inf], [3, 0, 3]),
        ("max", [1, np.nan, 7], [0, 6, 0]),
        ("prod", [2, 0, 3], [0, 36, 0]),
        ("prod", [2, 0, 0], [0, 0, 0]),
        ("l1", [-2, 0, 3], [-6, 0, 6]),
        ("l2", [0, 0], [0, 0]),
        ("log_sum_exp", [3e9, 3e9, -np.inf], [3, 3, 0]),
    ],
)
def test_gradient_at_ties_and_zeros(mode, x, dx):
    assert_same(nn.reduce_backward(np.float32(x), 6, mode), np.float32(dx))


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i8", "u8"])
def test_integers_stay_exact(dtype):
    x = sample((9, 131), dtype)
    for mode, axis in itertools.product(["sum", "prod", "max", "min", "all"], [0, 1]):
        assert_same(nn.reduce(x, mode, axis), REFERENCES[mode](x, axis=axis))
    assert nn.reduce(x, "mean").dtype == np.result_type(x, np.float32)


def test_coeff():
    assert_same(nn.reduce(np.float32([1, 2]), "sum", coeff=0.5), np.float32(1.5))
    assert_same(nn.reduce(np.float32([1, 2]), "max", (), coeff=-2), np.float32([-2, -4]))
    assert_same(nn.reduce(np.int32([1, 2]), "sum", coeff=3), np.int64(9))
    assert_same(nn.reduce(np.int32([1, 2]), "sum", coeff=0.5), np.float64(1.5))


def test_float16_is_summed_in_a_wider_type():
    assert_same(nn.reduce(np.ones(5000, "f2"), "sum"), np.float16(5000))


@pytest.mark.parametrize("transposed", [False, True])
def test_a_float32_sum_does_not_stall(transposed):
    x = np.ones((1001, 2), np.float32)
    x[0] = 2**24
    sums = nn.reduce(x.T if transposed else x, "sum", int(transposed))
    assert sums.tolist() == pytest.approx([16778216] * 2, rel=0, abs=4)  # two levels of rounding, then float64


@pytest.mark.parametrize(("dtype", "scale"), [("f4", 1e30), ("f4", 1e-30), ("f8", 1e300), ("f8", 1e-310)])
def test_no_needless_overflow(dtype, scale):
    x = (np.array([3, 4]) * scale).astype(dtype)
    assert nn.reduce(x, "l2") == pytest.approx(5 * scale, rel=1e-6, abs=0)
    assert nn.reduce(np.array([1e4, 1e4], dtype), "log_sum_exp") == pytest.approx(1e4 + np.log(2), rel=1e-7)


@pytest.mark.parametrize("mode", sorted(set(REFERENCES) - {"all"}))
def test_nan_stays_in_its_row(mode):
    x = abs(sample((70, 70)))
    np.fill_diagonal(x[1:], np.nan)
    assert np.isnan(nn.reduce(x, mode, 1)).tolist() == [False] + [True] * 69
    assert np.isnan(nn.reduce(x, mode, 0)).tolist() == [True] * 69 + [False]


def test_infinities():
    x = np.array([[-np.inf, -np.inf], [np.inf, 1], [-np.inf, 2]])
    assert nn.reduce(x, "log_sum_exp", 1).tolist() == [-np.inf, np.inf, 2]
    assert nn.reduce(x, "l2", 1).tolist() == [np.inf] * 3


@pytest.mark.parametrize("mode", REFERENCES)
def test_empty_axes(mode):
    identities = {"mean": np.nan, "max": -np.inf, "min": np.inf, "prod": 1, "all": True}
    identity = identities.get(mode, -np.inf if mode.startswith("log") else 0)
    x = np.ones((2, 0, 3, 2), np.float32)
    np.testing.assert_array_equal(nn.reduce(x, mode, (1, 3)), np.full((2, 3), identity))
    np.testing.assert_array_equal(nn.reduce(x, mode), identity)
    assert nn.reduce(x, mode, 0).shape == (0, 3, 2)
    assert nn.reduce_backward(x, np.ones((2, 3, 2)), mode, 1).shape == x.shape


def test_plan():
    x = sample((4, 50))
    plan = nn.plan(nn.reduce, nn.Input(x.shape), nn.ReduceMode.Reduce_L2, -1)
    assert plan.algorithm is nn.ReduceMode.L2
    assert_same(plan(x), nn.reduce(x, "l2", 1))


@pytest.mark.parametrize("options", [{"axis": 2}, {"axis": (0, -2)}, {"axis": 0.0}, {"keepdims": "no"}, {"coeff": "2"}])
def test_bad_options(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        nn.reduce(np.ones((2, 3)), "sum", **options)


def test_dy_must_have_the_shape_of_the_result():
    with pytest.raises(ValueError, match=r"dy has shape \(3,\).*\(2,\)"):
        nn.reduce_backward(np.ones((2, 3)), np.ones(3), "sum", 1)
