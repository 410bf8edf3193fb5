"""The vector formula of each ufunc, against NumPy's loop."""

import itertools

import numpy as np
import pytest

from numbanet._primitives.map.ufuncs import UFUNCS
from numbanet._simd import lanes
from numbanet._simd.numba_types import stable_name
from tools.measure_ufuncs import ROUNDED, evaluate, largest_error, random_floats, result_dtype

INTEGERS = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
EITHER_ZERO = {"maximum", "minimum", "fmax", "fmin"}  # NumPy's choice between 0.0 and -0.0 depends on the CPU


def in_every_width(*names):
    """Each dtype in one register, and as slow tests in one lane and in four registers."""
    cases = [
        pytest.param(np.dtype(name), width, id=f"{name}x{width}", marks=marks)
        for name in names
        for width, marks in ((lanes(name), ()), (1, pytest.mark.slow), (4 * lanes(name), pytest.mark.slow))
    ]
    return pytest.mark.parametrize(("dtype", "width"), cases)


every_float = in_every_width("float32", "float64")


def results(x, y, width):
    return evaluate([name for name in UFUNCS if result_dtype(name, (x.dtype, y.dtype))], x, y, width)


def pairs(first, second):
    return [grid.ravel() for grid in np.meshgrid(first, second)]


def numpy_result(name, x, y):
    ufunc = getattr(np, name)
    with np.errstate(all="ignore"):
        if x.dtype.kind != "f" and name == "reciprocal":  # NumPy casts 1/0.0, which C leaves undefined
            return np.where(x == 0, 0, ufunc(x))
        if x.dtype.kind == "i" and name == "power":  # NumPy refuses negative exponents
            return np.where(y >= 0, ufunc(x, np.maximum(y, 0)), np.where(abs(x) == 1, ufunc(x, y & 1), 0))
        return ufunc(*(x, y)[: ufunc.nin])


def assert_like_numpy(x, y, width):
    for name, actual in results(x, y, width).items():
        expected = numpy_result(name, x, y)
        agrees = actual == expected
        if expected.dtype.kind == "f":
            if name in ROUNDED:
                assert largest_error(name, x, y, actual) <= (4 if x.dtype == np.float32 else 45), name  # 45: 1e-14
                agrees |= np.isfinite(expected) & np.isfinite(actual) & (expected != 0)
                agrees |= (expected == 0) & (abs(actual) == np.finfo(x.dtype).smallest_subnormal)
            if name not in EITHER_ZERO:
                agrees &= np.signbit(actual) == np.signbit(expected)
            agrees |= np.isnan(actual) & np.isnan(expected)
        assert agrees.all(), (name, *(array[~agrees][:4] for array in (x, y, actual, expected)))


def integers(dtype):
    limits, random = np.iinfo(dtype), np.random.default_rng(0)
    edges = [sign * (2**bits + step) for bits in range(65) for step in (-1, 0, 1) for sign in (-1, 1)]
    chosen = [number for number in {*edges, *range(-70, 70)} if limits.min <= number <= limits.max]
    drawn = random.integers(limits.min, limits.max, 200, dtype) >> random.integers(0, limits.bits, 200, dtype)
    return np.arange(256).astype(dtype) if limits.bits == 8 else np.concatenate([np.array(chosen, dtype), drawn])


def test_the_table_has_numpys_names_and_functions_that_can_key_the_cache():
    for name, ufunc in UFUNCS.items():
        assert getattr(np, name).__name__ == name
        assert stable_name(ufunc.function)


@every_float
def test_special_floats(dtype, width):
    limits = np.finfo(dtype)
    sizes = [0, limits.smallest_subnormal, limits.tiny, 1e-20, limits.eps, 0.1, 0.5, 1 - limits.epsneg, 1]
    sizes += [1 + limits.eps, 1.5, 2, 2.5, 3, np.pi, 4, 7, 1e3, 1 / limits.eps + 1, 2 / limits.eps, 1e30, limits.max]
    sizes = np.array([*sizes, np.inf, np.nan], dtype)
    assert_like_numpy(*pairs(*[np.concatenate([sizes, -sizes])] * 2), width)


@every_float
def test_random_floats(dtype, width):
    assert_like_numpy(*random_floats(dtype, 1000), width)


@every_float
def test_quotients_that_are_nearly_whole(dtype, width):
    x, y = pairs(np.arange(-300, 300, dtype=dtype), np.array([0.1, -0.3, 1 / 3, 1e-3, 7], dtype))
    assert_like_numpy(x * y, y, width)


@every_float
def test_whole_results_are_exact(dtype, width):
    limit = 2 ** (np.finfo(dtype).nmant + 1)
    powers = [(x, y, x**y) for x in range(-300, 301) for y in range(54) if abs(x**y) <= limit]
    cases = {
        "power": powers
        + [(z, 1 / y, x) for x, y, z in powers if x > 0 and y in (2, 4, 8)]
        + [(2, y, 2.0**y) for y in range(-149, 128)],
        "cbrt": [(z, 0, x) for x, y, z in powers if y == 3],
        "exp2": [(y, 0, 2.0**y) for y in range(-149, 128)],
        "log2": [(2.0**y, 0, y) for y in range(-149, 128)],
        "log10": [(float(f"1e{y}"), 0, y) for y in range(-37, 39)],
        "hypot": [(3 * k, 4 * k, 5 * k) for k in range(300)],
    }
    for name, rows in cases.items():
        x, y, expected = np.array(rows, dtype).T
        np.testing.assert_array_equal(results(x, y, width)[name], expected, name)


@every_float
def test_no_result_depends_on_the_other_lanes(dtype, width):
    x, y = random_floats(dtype, 30)
    y[::3] = np.resize([2, 3, -1, 0.5], y[::3].size)
    order = np.random.default_rng(0).permutation(x.size)
    shuffled = results(x[order], y[order], width)
    for name, result in results(x, y, width).items():
        np.testing.assert_array_equal(shuffled[name], result[order], name)


@in_every_width(*INTEGERS)
def test_integers(dtype, width):
    assert_like_numpy(*pairs(integers(dtype), integers(dtype)), width)


@in_every_width("bool")
def test_booleans(dtype, width):
    assert_like_numpy(*pairs([False, True], [False, True]), width)


@pytest.mark.parametrize("dtypes", list(itertools.permutations(["int64", "uint64"])), ids=str)
def test_signed_and_unsigned_compare_by_value(dtypes):
    x, y = pairs(*map(integers, dtypes))
    names = ["less", "less_equal", "greater", "greater_equal", "equal", "not_equal"]
    for name, actual in evaluate(names, x, y, 4).items():
        np.testing.assert_array_equal(actual, getattr(np, name)(x, y), name)
