"""Plans called from the user's njit code."""

import gc
import sys
import weakref

import numpy as np
import pytest
from numba import TypingError, njit, prange
from numba.typed import List
from numpy.testing import assert_array_equal

import numbanet as nn

from .processes import finish, run, start

X = np.random.default_rng(0).standard_normal((6, 6), np.float32)


@njit(nogil=True)
def apply(plan, x):
    return plan(x)


@njit
def apply_into(plan, x, out):
    return plan(x, out)


@pytest.fixture(scope="module")
def softmax():
    return nn.plan(nn.softmax, nn.Input(X.shape, "float32"), 0)


def test_plan_gives_the_bits_that_python_gets(softmax):
    out = np.empty_like(X)
    assert_array_equal(apply(softmax, X), softmax(X))
    assert apply_into(softmax, X, out) is out
    assert_array_equal(out, softmax(X))


def test_several_inputs_and_out_by_name():
    subtract = nn.plan(lambda a, b: nn.add(a, nn.multiply(b, np.float32(-1))), nn.Input(X.shape), nn.Input(6))
    assert_array_equal(njit(lambda plan, a, b: plan(a, b, out=a))(subtract, X.copy(), X[0]), X - X[0])


def test_plans_of_other_shapes_share_the_compiled_caller(softmax):
    caller = njit(lambda plan, x: plan(x))
    caller(softmax, X)
    assert_array_equal(caller(nn.plan(nn.relu, nn.Input((2, 6))), X[:2]), np.maximum(X[:2], 0))
    assert len(caller.signatures) == 1


@pytest.mark.parametrize("x", [X.T, X[::-1, ::-1], np.broadcast_to(X[0], X.shape), X.T.astype("f8"), X > 0])
def test_any_layout_and_dtype_of_input(softmax, x):
    assert_array_equal(apply(softmax, x), softmax(x))


@pytest.mark.parametrize("dtype", ["i1", "i2", "f4", "f8", "c16"])
def test_strided_arrays_of_every_item_size(dtype):
    x, around = np.arange(120).reshape(4, 5, 6).astype(dtype)[::-1, 1::2, ::2], np.zeros((3, 4, 4), dtype)
    apply_into(nn.plan(nn.permute, nn.Input(x.shape, dtype)), x, around[:, ::2])
    assert_array_equal(around[:, ::2], x.T)
    assert not around[:, 1::2].any()


@pytest.mark.parametrize("rows", [6, 600])  # a workspace on the stack, and one that is allocated
@pytest.mark.parametrize("shift", [0, 1])
def test_out_may_overlap_the_input(rows, shift):
    memory = np.random.default_rng(1).standard_normal((rows + 1, 20), np.float32)
    plan = nn.plan(nn.softmax, nn.Input((rows, 20)), 0)
    expected = plan(memory[:rows])
    assert_array_equal(apply_into(plan, memory[:rows], memory[shift : rows + shift]), expected)


def test_old_contents_of_out_are_read_when_asked():
    plan = nn.plan(nn.matmul, nn.Input(X.shape), np.eye(6, dtype="f4"), out_scale=2)
    assert_array_equal(apply_into(plan, X, np.ones_like(X)), X + 2)
    with pytest.raises(ValueError, match="out must be given"):
        apply(plan, X)


def test_wrong_shapes_raise_and_write_nothing(softmax):
    out = np.zeros_like(X)
    with pytest.raises(ValueError, match=r"input 0 has shape \(5, 6\), but the plan was made for \(6, 6\)"):
        apply_into(softmax, X[:5], out)
    with pytest.raises(ValueError, match=r"out has shape \(5, 6\), but the result has shape \(6, 6\)"):
        apply_into(softmax, X, out[:5])
    assert not out.any()


def test_an_error_that_depends_on_values_is_raised():
    plan = nn.plan(nn.cross_entropy, X, nn.Input(6, "int64"))
    assert apply(plan, np.arange(6)) == plan(np.arange(6))
    with pytest.raises(ValueError, match="label"):
        apply(plan, np.arange(6) + 1)


def test_an_error_can_be_caught_in_njit_code(softmax):
    @njit
    def fits(plan, x):
        try:
            plan(x)
        except Exception:
            return False
        return True

    assert [fits(softmax, X), fits(softmax, X[:5]), fits(softmax, X)] == [True, False, True]


@pytest.mark.parametrize(
    ("x", "out", "message"),
    [
        (X[0], X.copy(), "an array with 2 axes"),
        (1.5, X.copy(), "an array with 2 axes"),
        (X.astype("c8"), X.copy(), "cannot be cast"),
        (X, X.astype("f8"), "the result is an array of float32"),
        (X, np.broadcast_to(X, X.shape), "read-only"),
    ],
)
def test_wrong_types_are_typing_errors(softmax, x, out, message):
    with pytest.raises(TypingError, match=message):
        apply_into(softmax, x, out)


def test_half_precision_and_wrong_counts_are_typing_errors(softmax):
    with pytest.raises(TypingError, match="no arrays of float16"):
        apply(nn.plan(nn.relu, nn.Input(X.shape, "float16")), X)
    with pytest.raises(TypingError, match="takes 1 array"):
        njit(lambda plan: plan())(softmax)


def test_prange_with_an_argument_and_a_captured_plan(softmax):
    @njit(parallel=True)
    def twice(plan, x, y):
        for i in prange(len(x)):
            softmax(plan(x[i]), y[i])

    x = np.random.default_rng(2).standard_normal((500, 6, 6), np.float32)
    y = np.empty_like(x)
    twice(softmax, x, y)
    assert_array_equal(y, [softmax(softmax(sample)) for sample in x])


def test_compiled_code_keeps_a_plan_alive_and_then_lets_go():
    plan, plans = nn.plan(nn.relu, nn.Input(X.shape)), List()
    plans.append(plan)
    watch = weakref.ref(plan)
    del plan
    gc.collect()
    assert_array_equal(njit(lambda plans, x: plans[0](x))(plans, X), np.maximum(X, 0))
    assert plans[0] is watch()
    del plans
    gc.collect()
    assert watch() is None


def test_calls_leak_no_references(softmax):
    out, doubles = np.empty_like(X), X.astype("f8")
    apply_into(softmax, doubles, out)
    before = [sys.getrefcount(value) for value in (softmax, doubles, out)]
    apply_into(softmax, doubles, out)
    assert [sys.getrefcount(value) for value in (softmax, doubles, out)] == before


def test_calls_free_what_they_allocate():
    script = """
        from numba.core.runtime import rtsys
        plan, x = nn.plan(nn.relu, nn.Input(4, "f4")), np.ones(4)
        numba.njit(lambda plan, x: plan(x).sum() + nn.relu(x, out=nn.relu(x)).sum())(plan, x)
        counts = rtsys.get_allocation_stats()
        print(counts.alloc > 0, counts.alloc - counts.free)
    """
    assert run(script, NUMBA_NRT_STATS=1) == "True 0"


CACHED_CALLER = """
import numba, numpy as np, numbanet as nn

captured = nn.plan(nn.relu, nn.Input(3))

@numba.njit(cache=True)
def passed(plan, x):
    return nn.reduce(plan(x), nn.ReduceMode.SUM, keepdims=True)

@numba.njit(cache=True)
def captures(x):
    return captured(x)

x = np.float32([1, -2, 3])
print(passed(captured, x), captures(x), len(passed.stats.cache_hits), len(captures.stats.cache_hits))
try:
    passed(captured, x[:2])
except ValueError as error:
    print(error)
"""


def test_the_caller_is_cached_unless_it_captures_a_plan(tmp_path):
    (tmp_path / "caller.py").write_text(CACHED_CALLER)
    error = "input 0 has shape (2,), but the plan was made for (3,)"
    for hits in (0, 1):
        assert finish(start(tmp_path / "caller.py", NUMBA_CACHE_DIR=tmp_path)) == f"[4.] [1. 0. 3.] {hits} 0\n{error}"


def test_open_sizes_share_a_caller_with_fixed_ones(softmax):
    plans = List([softmax, nn.plan(nn.softmax, nn.Input((None, X.shape[1]))), nn.plan(nn.relu, nn.Input((None, None)))])
    for rows in 3, len(X), 0, 3:
        assert_array_equal(apply(plans[1], X[:rows]), nn.softmax(X[:rows]), strict=True)
        assert_array_equal(apply_into(plans[2], X[:rows, 1:], X[:rows, 1:].copy()), nn.relu(X[:rows, 1:]), strict=True)
    with pytest.raises(ValueError, match=r"input 0 has shape .* but the plan was made for \(None, "):
        apply(plans[1], X[:, 1:])
    with pytest.raises(ValueError, match="out has shape"):
        apply_into(plans[2], X[1:], X.copy())
    with pytest.raises(TypeError, match="would lose precision"):
        apply(plans[2], X.astype(np.float64))


def test_a_plan_with_open_sizes_leaves_no_program_behind():
    for factor in 2, 3, 4:  # a later plan may get the address of an earlier one
        plan = nn.plan(nn.multiply, nn.Input((None, None)), np.float32(factor))
        assert_array_equal(apply(plan, X), factor * X)
        program = weakref.ref(plan._latest)
        del plan
        gc.collect()
        assert program() is None


def test_nested_results_and_their_shapes():
    def parts(x):
        return x + 1, [x.sum(), (x[1:].T,)]

    both = njit(lambda plan, x: (plan(x), plan.out_shape))
    for rows, shown in (len(X), len(X)), (None, -1):
        plan = nn.plan(parts, nn.Input((rows, X.shape[1])))
        results, shapes = both(plan, X)
        np.testing.assert_equal(results, plan(X))
        assert shapes == ((shown, X.shape[1]), ((), ((X.shape[1], max(shown - 1, -1)),)))


def test_out_shape_makes_room_for_a_plan_that_reads_out():
    plan = nn.plan(nn.matmul, nn.Input(X.shape), X.T, out_scale=1)
    assert_array_equal(
        njit(lambda p, x: p(x, np.ones(p.out_shape, x.dtype)))(plan, X), plan(X, np.ones(plan.out_shape, "f4"))
    )
