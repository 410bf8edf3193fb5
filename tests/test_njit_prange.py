"""An error inside `prange` reaches the caller of that loop, and nobody else."""

from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from numba import njit, prange

import numbanet as nn
from numbanet._njit import bridge

from .processes import finish, start

IMAGE, KERNEL = np.ones((100, 100)), np.ones((5, 5))
BLUR = nn.plan(nn.conv, nn.Input((16, 16), "float64"), KERNEL, data_format="HW")


def corners(bad, row=97):
    ys = np.zeros(8, np.int64)
    ys[bad] = row
    return ys


@njit(parallel=True)
def by_function(img, k, ys):
    out = np.zeros(len(ys))
    for i in prange(len(ys)):
        out[i] = nn.conv(img[ys[i] : ys[i] + 16, :16], k, data_format="HW").max()
    return out


@njit
def peak(img, y):
    if y < 0:
        raise IndexError("above the image")
    return BLUR(img[y : y + 16, :16]).max()


@njit(parallel=True)
def by_captured_plan_in_a_callee(img, ys, finished):
    total = 0.0
    for i in prange(len(ys)):
        total += peak(img, ys[i])
    finished[0] = True
    return total


@pytest.mark.parametrize("bad", [0, 5, slice(None)], ids=str)
def test_a_function_raises_what_python_raises(bad):
    with pytest.raises(ValueError) as expected:
        by_function.py_func(IMAGE, KERNEL, corners(bad))
    with pytest.raises(ValueError) as raised:
        by_function(IMAGE, KERNEL, corners(bad))
    assert str(raised.value) == str(expected.value)
    assert by_function(IMAGE, KERNEL, corners([])).tolist() == [25] * 8


@pytest.mark.parametrize(
    ("row", "error", "message"), [(97, ValueError, r"input 0 has shape \(3, 16\)"), (-1, IndexError, "above the image")]
)
def test_an_error_in_a_callee_ends_the_function_at_the_loop(row, error, message):
    finished = np.zeros(1, bool)
    with pytest.raises(error, match=message):
        by_captured_plan_in_a_callee(IMAGE, corners(5, row), finished)
    assert not finished[0] and not bridge._aside
    assert by_captured_plan_in_a_callee(IMAGE, corners([]), finished) == 200


def test_compiled_code_can_catch_it():
    @njit
    def fits(img, k, ys):
        try:
            by_function(img, k, ys)
        except Exception:
            return False
        return True

    assert [fits(IMAGE, KERNEL, corners(bad)) for bad in ([], 5, [])] == [True, False, True]


def skip_unless_launches_may_meet():
    numba.get_num_threads()
    if numba.threading_layer() == "workqueue":
        pytest.skip("this layer aborts if two threads launch at once")


def test_it_leaves_a_loop_within_a_loop():
    skip_unless_launches_may_meet()

    @njit(parallel=True)
    def outer(img, k, all_ys, out):
        for i in prange(len(all_ys)):
            out[i] = by_function(img, k, all_ys[i])[0]

    with pytest.raises(ValueError, match="spans"):
        outer(IMAGE, KERNEL, np.array([corners([]), corners(5)]), np.zeros(2))


def test_each_thread_gets_its_own_error():
    skip_unless_launches_may_meet()

    def outcomes(rows):
        def once():
            try:
                return by_captured_plan_in_a_callee(IMAGE, corners([3, 5], 100 - rows), np.zeros(1, bool))
            except ValueError as error:
                return str(error).partition(", but")[0]

        return {once() for _ in range(30)}

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(outcomes, [1, 16, 2, 16]))
    assert found == [{"input 0 has shape (1, 16)"}, {200}, {"input 0 has shape (2, 16)"}, {200}]


CACHED_LOOP = """
import sys
import numba, numpy as np, numbanet as nn

@numba.njit(cache=True)
def total(plan, x):
    return plan(x).sum()

@numba.njit(cache=True, parallel=True)
def totals(plan, x, lengths, out):
    for i in numba.prange(len(out)):
        out[i] = total(plan, x[: lengths[i]])

plan, x = nn.plan(nn.relu, nn.Input(3)), np.ones(3, "f4")
total(plan, x)
if sys.argv[1] == "loop":
    try:
        totals(plan, x, np.array([3, 3, 3, 2]), np.zeros(4))
    except ValueError as error:
        print(error, len(total.stats.cache_hits), len(totals.stats.cache_hits))
"""


def test_from_the_cache_and_through_a_cached_callee(tmp_path):
    (tmp_path / "loop.py").write_text(CACHED_LOOP)
    error = "input 0 has shape (2,), but the plan was made for (3,)"
    runs = [finish(start(tmp_path / "loop.py", part, NUMBA_CACHE_DIR=tmp_path)) for part in ("callee", "loop", "loop")]
    assert runs == ["", f"{error} 1 0", f"{error} 1 1"]
