"""Calls that differ get different programs, and equal calls the same."""

import copy

import numpy as np
import pytest

import numbanet as nn
from numbanet._core import calls
from numbanet._core.executable import Executable
from numbanet._core.program import Program

VALUES = [None, True, False, 0, 1, -1, -2, 2**64, 0.0, -0.0, 1.0, np.nan, "", "a", "\ud800", (), [], (1,), [1], (1.0,)]
VALUES += [((1,), 2), (1, (2,)), ((0.0,),), ((-0.0,),), ([1],), nn.PadMode.SAME, nn.PadMode.VALID, nn.RoundMode(0)]
VALUES += [np.int64(0), np.float64(0), np.float32(0), np.zeros(1), np.ones(1), range(2), np.dtype("f4"), "float32"]
ARRAYS = [None, *[np.zeros(shape) for shape in [(), 0, 2, (2, 1), (1, 2), (1,) * 64]]]
ARRAYS += [np.zeros(2, dtype) for dtype in ("f4", "i8", "u8", "?")]


@pytest.fixture
def number_of(monkeypatch):
    """Makes a call, and gives the number of the program that answered it."""
    monkeypatch.setattr(calls, "_recent", {})
    built = []

    def build(function, arrays, options):
        built.append(options)
        program = Program()
        for x in arrays:
            if x is not None:
                program.input(x.shape, x.dtype)
        return Executable(program, program.constant(len(built) - 1))

    monkeypatch.setattr(calls, "_build", build)
    return lambda arrays, options: calls.call(build, arrays, options).item()


def test_each_call_has_its_own_program(number_of):
    different = [((None, None), {name: value}) for name in "pq" for value in VALUES]
    different += [((first, second), {}) for first in ARRAYS for second in ARRAYS]
    for each_call in different, different, copy.deepcopy(different):
        assert [number_of(*call) for call in each_call] == list(range(len(different)))


def test_equal_values_in_new_objects_find_it_again(number_of):
    def options():
        return {"nan": float("nan")}, {"pair": (int("1000"), float("0.5"))}, {"list": [1]}

    assert [number_of((None, None), each) for each in (*options(), *options())] == [0, 1, 2] * 2


def test_an_option_that_changes_in_place_is_read_again():
    class Hashable(np.ndarray):
        __hash__ = object.__hash__

    value = np.array(1.0).view(Hashable)
    assert nn.pad(np.zeros(1), 1, value=value)[0] == 1
    value[...] = 2
    assert nn.pad(np.zeros(1), 1, value=value)[0] == 2


def test_the_other_byte_order_is_never_run_as_it_is():
    native = np.float32([-1, 2])
    swapped = native.astype(native.dtype.newbyteorder())
    for x in native, swapped, swapped:
        for out in None, np.zeros_like(native), np.zeros_like(swapped):
            assert nn.relu(x, out=out).tolist() == nn.plan(nn.relu, nn.Input(2))(x, out=out).tolist() == [0, 2]
