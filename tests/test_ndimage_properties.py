"""Seeded random calls agree with `scipy.ndimage`: over modes, origins, axes, dtypes and arrays smaller than windows."""

import numpy as np
import pytest
import scipy.ndimage

from numbanet import ndimage

MODES = "reflect", "constant", "nearest", "mirror", "wrap", "grid-mirror", "grid-constant", "grid-wrap"
ALL_DTYPES = "bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float32", "float64"


def pick(random, *choices):
    return choices[random.integers(len(choices))]


def random_array(random, dtype):
    """Mostly small. Some have an axis of many vectors or tiles, or of too many channels to interleave."""
    shape = random.integers(1, 9, pick(random, 1, 2, 2, 2, 3, 3, 4, 5))
    shape[random.integers(len(shape))] = pick(random, 1, 3, 17, 70, 150, 1100 if len(shape) < 4 else 33)
    if len(shape) in (2, 3) and shape.max() < 200:
        shape[random.integers(len(shape))] = pick(random, 2, 20, 67)
    if dtype == "bool":
        return random.random(shape) < pick(random, 0.05, 0.95)
    if np.dtype(dtype).kind == "f":
        return random.standard_normal(shape).astype(dtype)
    limits = np.iinfo(dtype)
    return random.integers(max(limits.min, -(10**5)), min(limits.max, 10**5), shape, dtype, endpoint=True)


def random_options(random, name, x):
    """With whole weights for integers, so that their sums are exact and may wrap around."""
    is_1d, has_weights = name.endswith("1d"), name.startswith("co")
    has_footprint = name[:3] in ("max", "min") and not is_1d and random.random() < 0.3
    is_stencil = has_weights or has_footprint or name == "laplace"
    count = 1 if is_1d else x.ndim if name == "sobel" else random.integers(1, min(x.ndim, 3 if is_stencil else 4) + 1)
    axes = [int(axis - x.ndim * random.integers(2)) for axis in random.permutation(x.ndim)[:count]]

    def each(make):
        return make(0) if is_1d else [make(number) for number in range(count)]

    longest = (40, 12, 5, 5)[count - 1] if is_stencil else 130 if count < 3 else 30
    sizes = [int(random.integers(1, pick(random, 4, min(10, longest), longest) + 1)) for _ in axes]
    options = {"axis": axes[0]} if is_1d or name == "sobel" else {"axes": axes}
    one_mode = (is_stencil and name != "laplace") or random.random() < 0.5
    options["mode"] = pick(random, *MODES) if one_mode else each(lambda _: pick(random, *MODES))
    options["cval"] = pick(random, 0, 1) if x.dtype == bool else pick(random, 0, 7, 100.0)
    if name.startswith("gaussian"):
        options["sigma"] = each(lambda i: pick(random, 0.1 if is_1d else 0, 0.6, 1, 0.5 + sizes[i] / 8))
        options["order"] = each(lambda _: pick(random, 0, 0, 0, 1, 2, 3))
        return options | pick(random, {}, {"truncate": 2.5}, {"radius": each(lambda i: sizes[i] // 2)})
    if name in ("sobel", "laplace"):
        return options
    shape = [sizes[i] for i in np.argsort(np.mod(axes, x.ndim))]
    ordered = shape if is_stencil and count == x.ndim else sizes
    options["origin"] = each(lambda i: int(random.integers(ordered[i])) - ordered[i] // 2)
    if has_weights:
        weights = random.standard_normal(shape) if x.dtype.kind == "f" else random.integers(-4, 5, shape)
        return options | {"weights": weights * (random.random(shape) < pick(random, 0.3, 1))}
    if has_footprint and max(shape) > 1:
        footprint = random.random(shape) < 0.5
        footprint.flat[random.permutation(footprint.size)[:2]] = True, False
        return options | {"footprint": footprint}
    return options | {"size": each(sizes.__getitem__)}


def expected_floats(name, x, options):
    """SciPy's result in float64. Its stencils misreflect far beyond a short axis, so those get a padded array."""
    function, x = getattr(scipy.ndimage, name), x.astype(np.float64)
    stencil = options.get("weights", options.get("footprint"))
    if stencil is None or name.endswith("1d") or options["mode"] not in ("reflect", "grid-mirror"):
        return function(x, **options)
    widths = dict(zip(sorted(np.mod(options["axes"], x.ndim)), stencil.shape))
    padded = np.pad(x, [(widths.get(axis, 0),) * 2 for axis in range(x.ndim)], "symmetric")
    return function(padded, **options)[
        tuple(slice(widths.get(i, 0), widths.get(i, 0) + n) for i, n in enumerate(x.shape))
    ]


def check(name, x, output, options):
    actual = getattr(ndimage, name)(x, output=output, **options)
    expected, note = expected_floats(name, x, options), (name, x.shape, x.dtype, output, options)
    assert (actual.shape, actual.dtype) == (x.shape, output or x.dtype), note
    largest = max(np.abs(x.astype(float)).max(), options["cval"], np.abs(expected).max(), 1)
    gain = np.abs(options.get("weights", 0)).sum() + 4**x.ndim * (name == "sobel") + 30
    is_single = actual.dtype == np.float32 or (x.dtype.itemsize == 1 and actual.dtype.kind != "f")
    error = 0 if name[:3] in ("max", "min") else largest * gain * (1e-7 if is_single else 1e-15)
    if actual.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected.astype(actual.dtype), rtol=0, atol=error, err_msg=str(note))
        return
    if x.dtype.kind != "f" and not name.startswith(("gaussian", "uniform")):
        error = 0
    # Cut towards zero and wrapped around, from either side of a whole number that the sum is within rounding of.
    kept = np.uint8 if actual.dtype == bool else actual.dtype
    below, above = ((expected + shift).astype(np.int64).astype(kept).astype(actual.dtype) for shift in (-error, error))
    assert np.all((actual == below) | (actual == above)), note


def check_random_calls(name, dtype, output, count):
    random = np.random.default_rng([count, *f"{name}{dtype}{output}".encode()])
    for _ in range(count):
        x = random_array(random, dtype)
        check(name, x, output, random_options(random, name, x))


@pytest.mark.parametrize("name", ndimage.__all__)
@pytest.mark.parametrize("dtype", ["float32", "float64", "uint8", "int16"])
def test_agreement_with_scipy(name, dtype):
    check_random_calls(name, dtype, None, 25)


@pytest.mark.parametrize("name", ["correlate", "sobel", "uniform_filter", "minimum_filter"])
def test_agreement_with_scipy_in_another_dtype(name):
    check_random_calls(name, "uint8", "float32", 25)


@pytest.mark.slow
@pytest.mark.parametrize("name", ndimage.__all__)
@pytest.mark.parametrize("dtype", ALL_DTYPES)
def test_agreement_with_scipy_in_every_dtype(name, dtype):
    for output in None, "float64", "int16":
        check_random_calls(name, dtype, output, 60)
