import gc
import tracemalloc

import numpy as np
import pytest

import numbanet as nn
from numbanet._core import recent

from .tensor_cases import assert_same, sample

OPERATIONS = ["fft", "ifft", "rfft", "irfft"]


def signal(operation, shape, single=True):
    return sample(shape, ("f4" if single else "f8") if operation == "rfft" else "c8" if single else "c16")


def check(operation, x, *options):
    actual, theirs = getattr(nn, operation)(x, *options), getattr(np.fft, operation)
    expected = theirs(x.astype(np.result_type(x, np.float64)), *options)
    assert (actual.shape, actual.dtype) == (expected.shape, theirs(x, *options).dtype)
    tolerance = 8 * np.finfo(actual.dtype).eps * abs(expected).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize(("rows", "single"), [(1, False), (19, True)])
def test_lengths(operation, rows, single):
    for n in [*range(1, 37), 49, 64, 97, 210, 254, 256, 343, 945, 1000, 1024, 2310, 4099, 6**6]:
        check(operation, signal(operation, (rows, n), single), n)


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("norm", ["backward", "forward", "ortho", None])
def test_axes_crops_padding_and_norms(operation, norm):
    x = signal(operation, (6, 10, 15))
    for axis in (0, 1, -1):
        for n in (None, 4, 5, 40, 45):
            check(operation, x, n, axis, norm)


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("n", [945, 1024, 1031])
def test_long_signals_are_cropped_and_padded(operation, n):
    for samples in 1, 300, n // 2, n - 1, n + 9:
        check(operation, signal(operation, (3, samples)), n)


@pytest.mark.parametrize("n", [8, 9, 945, 1024])
def test_irfft_ignores_the_imaginary_parts_that_no_real_signal_has(n):
    x = signal("irfft", (2, n // 2 + 1))
    expected = nn.irfft(x, n)
    x.imag[:, [0] if n % 2 else [0, -1]] = np.nan
    assert_same(nn.irfft(x, n), expected)


@pytest.mark.parametrize("dtype", ["?", "i2", "f4", "f8"])
def test_real_input(dtype):
    for operation in OPERATIONS:
        check(operation, sample((1, 13), dtype), 12)


def test_empty_input():
    check("fft", np.ones((0, 4), "c8"))
    assert_same(nn.fft(np.ones((2, 0), "c8"), 4), np.zeros((2, 4), "c8"))


def test_nan_stays_in_its_signal():
    x = sample((5, 32))
    x[4, 3] = np.nan
    assert np.isnan(nn.rfft(x)).any(1).tolist() == [False] * 4 + [True]


def test_tables_of_many_lengths_are_not_all_kept(monkeypatch):
    monkeypatch.setattr(recent, "_KEPT_BYTES", 1 << 20)
    nn.fft(np.ones(10007))
    tracemalloc.start()
    for n in range(10008, 10048):  # about 1 MiB of tables each
        nn.fft(np.ones(n))
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 15 << 20


@pytest.mark.parametrize("operation", OPERATIONS)
def test_plan(operation):
    x, function = signal(operation, (3, 16)), getattr(nn, operation)
    assert_same(nn.plan(function, nn.Input(x.shape, x.dtype), norm=nn.NormMode.ORTHO)(x), function(x, norm="ortho"))


@pytest.mark.parametrize(
    ("operation", "x", "options", "message"),
    [
        ("fft", [1], {"n": 0}, "n must"),
        ("fft", [1], {"n": 2**45}, "bytes"),
        ("fft", [], {}, "too short"),
        ("irfft", [1], {}, "too short"),
        ("ifft", 1, {}, "axis"),
        ("rfft", [1j], {}, "real"),
    ],
)
def test_bad_calls(operation, x, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        getattr(nn, operation)(x, **options)


@pytest.mark.parametrize("operation", [nn.fft, nn.rfft])
def test_planning_a_long_transform_takes_little_more_memory_than_its_tables(operation):
    nn.plan(operation, nn.Input(2**12))
    tracemalloc.start()
    try:
        nn.plan(operation, nn.Input(2**20))
        assert tracemalloc.get_traced_memory()[1] < 20 * 2**20
    finally:
        tracemalloc.stop()
