"""Calls that differ have different fingerprints, and equal calls the same."""

import copy

import numpy as np
import pytest

import numbanet as nn
from numbanet._core import calls
from numbanet._runtime.fingerprints import fingerprinter

VALUES = [None, True, False, 0, 1, -1, 2**62, 0.0, -0.0, 1.0, "", "a", "a\0", "abcdefgh", "é", (), [], (1,), [1]]
VALUES += [(1.0,), ((1,), 2), (1, (2,)), ((1, 2),), nn.PadMode.SAME, nn.PadMode.VALID, nn.RoundMode.CEIL]
ARRAYS = [None, *[np.zeros(shape) for shape in [(), 0, 2, (2, 1), (1, 2), (1,) * 64]]]
ARRAYS += [np.zeros(2, dtype) for dtype in ("f4", ">f8", "i8", "u8", "?")]
CYCLE = []
CYCLE.append(CYCLE)


@pytest.fixture(scope="module")
def fingerprint():
    return fingerprinter([nn.PadMode, nn.RoundMode])


def test_each_call_has_its_own(fingerprint):
    different = [((), {name: value}) for name in "ab" for value in VALUES]
    different += [((first, second), {}) for first in ARRAYS for second in ARRAYS]
    prints = [fingerprint(*call) for call in different]
    assert all(prints) and len(set(prints)) == len(different)
    assert prints == [fingerprint(*copy.deepcopy(call)) for call in different]


@pytest.mark.parametrize(
    "value",
    [2**64, np.int64(1), np.zeros(1), range(2), nn.PoolMode(0), "\ud800", "a" * 9000, [0] * 9000, CYCLE],
    ids=type,
)
def test_an_unknown_or_long_option_has_none(fingerprint, value):
    assert fingerprint((), {"option": value}) == b""


def test_unknown_or_many_arrays_and_many_options_have_none(fingerprint):
    assert fingerprint(([1.0],), {}) == fingerprint((np.ma.zeros(1),), {}) == fingerprint(ARRAYS * 99, {}) == b""
    assert fingerprint((), dict.fromkeys(map(str, range(999)))) == b""


def test_a_call_without_one_is_still_remembered(monkeypatch):
    monkeypatch.setattr(calls, "_recent", {})
    for width in 1, 2, 1:
        assert nn.pad(np.ones(2), np.array([width, 0])).tolist() == [0] * width + [1, 1]
    assert len(calls._recent) == 2
