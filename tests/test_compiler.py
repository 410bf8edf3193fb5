"""What the builder for traced code merges and what it must not, and the log of compilations."""

import ctypes

import numpy as np
import pytest

from numbanet._runtime.native import Plumbing
from numbanet._simd import Variable, loop, pointer_at, repeat, when
from numbanet._simd.calls import c_function

from .processes import run


def call(function, *words):
    return ctypes.CFUNCTYPE(*[ctypes.c_int64] * (1 + len(words)))(function.code.entry)(*words)


def test_a_repeated_formula_is_emitted_once():
    source = c_function("f", 2, lambda a, b: (a * b + 0) ^ (a * b * 1))
    assert (source.count("= mul "), source.count("= add ")) == (1, 0)


@Plumbing
def overwrite(first, second):
    a, b = pointer_at(first), pointer_at(second)
    before = a[0]
    b[0] = 5
    return 10 * before + a[0]


def test_memory_is_read_again_after_a_store():
    cell = np.array([3], np.int64)
    assert call(overwrite, cell.ctypes.data, cell.ctypes.data) == 35


@Plumbing
def collatz_steps(start):
    value, steps = Variable(start), Variable(0)
    for stop_if in repeat():
        stop_if(value.value == 1)
        before = value.value
        value.value = 0
        value.value = before // 2
        with when(before % 2 == 1):
            value.value = 3 * before + 1
        for _ in loop(2):
            steps.value += 1
    return steps.value // 2


@pytest.mark.parametrize(("start", "steps"), [(1, 0), (6, 8), (27, 111)])
def test_variables_keep_their_values_across_branches_and_loops(start, steps):
    assert call(collatz_steps, start) == steps


def test_compilations_are_logged_and_loads_are_not(tmp_path):
    script = """
        import gc, logging, sys
        logging.basicConfig(stream=sys.stdout, format="%(name)s %(message)s")
        logging.getLogger("numbanet").setLevel("INFO")
        nn.relu(np.ones(3))
        assert gc.isenabled()
    """
    assert "numbanet compiled map_cells in " in run(script, NUMBA_CACHE_DIR=tmp_path)
    assert run(script, NUMBA_CACHE_DIR=tmp_path) == ""
