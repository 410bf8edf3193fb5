"""The error bounds of the vector functions, their special values, and where their coefficients come from."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import numbanet as nn
from tools.measure_accuracy import SUBJECTS, float32_errors, float64_error

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("stride", [4099, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", SUBJECTS)
def test_float32_bounds(name, stride):
    ulps, relative = float32_errors(SUBJECTS[name], stride)
    if name.endswith("< -1"):
        assert 0 < relative <= 1e-5
    else:
        assert 0 < ulps <= (8 if name.endswith("≥ -1") else 4)


@pytest.mark.parametrize("name", SUBJECTS)
def test_float64_bound(name):
    assert float64_error(SUBJECTS[name], 300) <= 1e-13


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_special_values(dtype):
    largest = np.finfo(dtype).max
    x = np.array([np.nan, -np.inf, -largest, -1e4, -0.0, 0, 1e4, largest, np.inf], dtype)
    assert_array_equal(nn.exp(x), [np.nan, 0, 0, 0, 1, 1, np.inf, np.inf, np.inf])
    with np.errstate(all="ignore"):
        assert_allclose(nn.log(x), np.log(x), rtol=np.finfo(dtype).eps)
    assert nn.log(np.ones(1, dtype)) == 0
    assert_array_equal(np.signbit(nn.tanh(x[1:])), np.signbit(x[1:]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_results_underflow_gradually(dtype):
    limits = np.finfo(dtype)
    x = np.linspace(np.log(limits.smallest_subnormal) - 3, np.log(limits.tiny), 500, dtype=dtype)
    for function in (nn.exp, nn.sigmoid):
        assert_allclose(function(x), np.exp(x.astype(np.float64)), rtol=4 * limits.eps, atol=limits.smallest_subnormal)


def test_the_script_derives_the_coefficients_in_use():
    command = [sys.executable, "-X", "utf8", ROOT / "tools/derive_coefficients.py"]
    derived = subprocess.run(command, capture_output=True, check=True, encoding="utf-8").stdout
    assert derived == (ROOT / "numbanet/_simd/coefficients.py").read_text(encoding="utf-8")
