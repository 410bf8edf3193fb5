"""Python threads, forks and prange, under each of Numba's threading layers."""

import importlib
import os

import pytest

from .processes import finish, run, start

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="this platform cannot fork")

# Large enough to be shared out.
WORK = """
x = np.random.default_rng(0).standard_normal((256, 1000), np.float32)
expected = np.exp(x.astype(float)) / np.exp(x.astype(float)).sum(1, keepdims=True)
def is_right(y):
    return np.allclose(y, expected, rtol=1e-5, atol=0)
"""

IN_CHILD = """
import os, signal
def in_child(check):
    if not (child := os.fork()):
        signal.alarm(300)
        os._exit(0 if check() else 1)
    return os.waitpid(child, 0)[1] == 0
"""

USERS_PRANGE = """
import numba
@numba.njit(parallel=True)
def users_sum(count):
    total = 0
    for i in numba.prange(count):
        total += i
    return total
"""


@pytest.fixture(params=["omp", "workqueue", "tbb"])
def layer(request):
    try:
        importlib.import_module(f"numba.np.ufunc.{request.param.replace('omp', 'omppool').replace('tbb', 'tbbpool')}")
    except ImportError:
        pytest.skip(f"the {request.param} layer is not installed")
    return {"NUMBA_THREADING_LAYER": request.param, "NUMBA_NUM_THREADS": 4}


def test_eight_python_threads_at_once(layer):
    script = """
from concurrent.futures import ThreadPoolExecutor
plan = nn.plan(nn.softmax, nn.Input(x.shape))
alone = plan(x)
with ThreadPoolExecutor(8) as pool:
    results = pool.map(lambda call: call(x), [plan, nn.softmax] * 100)
    print(is_right(alone), all(np.array_equal(y, alone) for y in results), numba.threading_layer())
"""
    assert run(WORK + script, **layer) == f"True True {layer['NUMBA_THREADING_LAYER']}"


def test_calls_beside_a_thread_that_runs_the_users_prange(layer):
    script = """
import threading
users_sum(10)
other = threading.Thread(target=lambda: [users_sum(100_000) for _ in range(300)])
other.start()
print(all([is_right(nn.softmax(x)) for _ in range(50)]))
other.join()
"""
    assert run(WORK + USERS_PRANGE + script, **layer) == "True"


def test_planning_and_running_inside_the_users_prange(layer):
    script = """
@numba.njit(parallel=True)
def rows(plan, x, y, z):
    for i in numba.prange(len(y)):
        plan(x, y[i])
        nn.softmax(x[: 200 + i], out=z[i, : 200 + i])
        nn.softmax(x[200 + i :], out=z[i, 200 + i :])
y, z = np.zeros((2, 16, *x.shape), np.float32)
rows(nn.plan(nn.softmax, nn.Input(x.shape)), x, y, z)
print(is_right(y), is_right(z))
"""
    assert run(WORK + script, **layer) == "True True"


def test_a_call_with_few_tasks_leaves_the_thread_count_alone(layer):
    script = """
from numbanet._core.casts import CHUNK
from numbanet._core.program import Program
step = Program.step
Program.step = lambda *arguments, cycles: step(*arguments, cycles=1e9)
for threads in (4, 3):
    numba.set_num_threads(threads)
    nn.concat([np.ones(CHUNK + 1, np.float32)])
    nn.relu(np.ones(CHUNK + 1, np.float32))
    print(numba.get_num_threads())
"""
    assert run(script, **layer).split() == ["4", "3"]


@needs_fork
def test_a_child_forked_after_the_parent_has_used_threads(layer):
    script = "print(is_right(nn.softmax(x)), in_child(lambda: is_right(nn.softmax(x))), is_right(nn.softmax(x)))"
    assert run(WORK + IN_CHILD + script, **layer) == "True True True"


@pytest.mark.skipif(not os.path.exists("/proc/self/stat"), reason="only Linux tells of an earlier fork")
def test_a_child_forked_before_the_import(layer):
    script = """
def check():
    import numbanet as nn
    return is_right(nn.softmax(x))
users_sum(1000)
print(in_child(check))
"""
    assert finish(start("-c", "import numpy as np" + WORK + IN_CHILD + USERS_PRANGE + script, **layer)) == "True"


@needs_fork
def test_a_fork_while_another_thread_compiles(tmp_path):
    script = """
import threading
from numbanet._runtime import native
compiling, compile_now = threading.Event(), native._compile
native._compile = lambda *arguments: compiling.set() or compile_now(*arguments)
other = threading.Thread(target=nn.relu, args=[x])
other.start()
compiling.wait()
print(in_child(lambda: nn.relu(np.float64([-1, 2])).tolist() == [0, 2]))
other.join()
"""
    assert run(WORK + IN_CHILD + script, NUMBA_CACHE_DIR=tmp_path) == "True"


def test_small_work_never_starts_the_threading_layer():
    script = """
nn.softmax(np.ones(10))
try:
    numba.threading_layer()
except ValueError:
    print("not started")
"""
    assert run(script) == "not started"


def test_a_long_call_lets_other_python_threads_run():
    script = """
import sys, threading
sys.setswitchinterval(1000)  # now only a call that releases the GIL lets the other thread in
plan, go, ran = nn.plan(nn.softmax, nn.Input(x.shape)), threading.Event(), []
y = plan(x)
threading.Thread(target=lambda: go.wait() and ran.append(True)).start()
go.set()
print(any(plan(x, y) is y and ran for _ in range(20_000)))
"""
    assert run(WORK + script, NUMBA_NUM_THREADS=1) == "True"
