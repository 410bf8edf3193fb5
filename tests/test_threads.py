"""The pool of threads: its size, many callers, forks, prange and the end of the process."""

import importlib
import os

import pytest

from .processes import PRELUDE, finish, run, start

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="this platform cannot fork")
needs_proc = pytest.mark.skipif(not os.path.exists("/proc/self/task"), reason="only Linux lists a process's threads")

# Large enough to be shared out.
WORK = """
x = np.random.default_rng(0).standard_normal((256, 1000), np.float32)
expected = np.exp(x.astype(float)) / np.exp(x.astype(float)).sum(1, keepdims=True)
def is_right(y):
    return np.allclose(y, expected, rtol=1e-5, atol=0)
def workers():
    return nn._runtime.threads._seats[:, nn._runtime.threads.HAS_WORKER].sum()
"""

IN_CHILD = """
import os, signal
def in_child(check):
    if not (child := os.fork()):
        signal.alarm(120)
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


TASKS = """
import ctypes, threading, time
from numbanet._runtime import teams
word = ctypes.c_int64
def share(task, tasks, threads):
    '''Run `task(number, thread)`, a Python function, on the pool.'''
    teams.open_pool()
    entry = ctypes.CFUNCTYPE(*[word] * 4)(lambda number, _, thread: int(bool(task(number, thread))))
    share_tasks = ctypes.CFUNCTYPE(word, type(entry), *[word] * 5)(teams.share_tasks.code.entry)
    return share_tasks(entry, tasks, 0, 0, 1, threads)
def all_meet(threads):
    '''Whether that many threads are in a task at the same time. A worker may miss a bell, but not every time.'''
    def meet(barrier, ranks):
        def task(number, thread):
            ranks.add(thread)
            try:
                barrier.wait(5)
            except threading.BrokenBarrierError:
                return True
        return not share(task, threads, threads) and ranks == set(range(threads))
    return any(meet(threading.Barrier(threads), set()) for _ in range(10))
"""


@pytest.mark.parametrize("threads", [16, 64])
def test_every_thread_gets_work_and_every_task_runs_once(threads):
    script = f"""
print(all_meet({threads}))
time.sleep(0.05)
print(all_meet({threads}))  # from their sleep
for tasks in (1, 2, 3, 63, 65, 1000):
    seen = []
    assert share(lambda number, _: seen.append(number) or number == 62, tasks, {threads}) == (tasks > 62)
    assert sorted(seen) == list(range(tasks))
"""
    assert run(TASKS + script, NUMBA_NUM_THREADS=threads).split() == ["True"] * 2


@pytest.mark.parametrize("threads", [2, 16, 64])
def test_many_callers_get_the_bits_of_one_thread(threads):
    script = """
from concurrent.futures import ThreadPoolExecutor
nn._core.tables.WORTH_THREADS = 0
def chain(x):
    return nn.softmax(nn.softmax(nn.softmax(x)))
plans = {rows: nn.plan(chain, nn.Input((rows, 1000))) for rows in (40, 100, 256, 2048)}
x = np.tile(x, (8, 1))
numba.set_num_threads(1)
alone = {rows: plan(x[:rows]) for rows, plan in plans.items()}
print(is_right(nn.softmax(x[:256])), workers())
for callers in (1, 2, 3, 8):
    with ThreadPoolExecutor(callers) as pool:
        assert all(pool.map(lambda rows: np.array_equal(plans[rows](x[:rows]), alone[rows]), [*plans] * 15))
print(workers() > 0)
"""
    assert run(WORK + script, NUMBA_NUM_THREADS=threads).split() == ["True", "0", "True"]


def test_numba_decides_the_number_of_threads(layer):
    script = """
for threads in (1, 3, 4):
    numba.set_num_threads(threads)
    print(is_right(nn.softmax(x)), workers(), numba.get_num_threads())
"""
    assert run(WORK + script, **layer).splitlines() == ["True 0 1", "True 2 3", "True 3 4"]


def test_a_worker_that_never_comes_delays_nobody():
    script = """
nn._runtime.threads._seats[:, nn._runtime.threads.HAS_WORKER] = 1
print(is_right(nn.softmax(x)))
"""
    assert run(WORK + script, NUMBA_NUM_THREADS=4) == "True"


@needs_proc
def test_idle_workers_sleep():
    script = """
import os, pathlib, time
def states(threads):
    return {pathlib.Path(f"/proc/self/task/{each}/stat").read_text().rpartition(")")[2].split()[0] for each in threads}
numba.get_num_threads()
before = set(os.listdir("/proc/self/task"))
nn.softmax(x)
started = set(os.listdir("/proc/self/task")) - before
print(len(started), any(time.sleep(0.01) or states(started) == {"S"} for _ in range(3000)))
"""
    assert run(WORK + script, NUMBA_NUM_THREADS=4) == "3 True"


@pytest.mark.parametrize(("ending", "status"), [("pass", 0), ("raise SystemExit(3)", 3)])
def test_the_process_ends_under_load(ending, status):
    script = f"""
import atexit, threading
def call_for_ever(begun):
    while nn.softmax(x) is not None:
        begun.set()
for _ in range(3):
    threading.Thread(target=call_for_ever, args=[begun := threading.Event()], daemon=True).start()
    begun.wait()
atexit.register(nn.softmax, x)
{ending}
"""
    assert finish(start("-c", PRELUDE + WORK + script, NUMBA_NUM_THREADS=16), status) == ""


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


def test_njit_code_uses_threads_except_inside_prange(layer):
    script = """
@numba.njit(parallel=True)
def rows(plan, x, y, z):
    for i in numba.prange(len(y)):
        plan(x, y[i])
        nn.softmax(x[: 200 + i], out=z[i, : 200 + i])
        nn.softmax(x[200 + i :], out=z[i, 200 + i :])
plan, (y, z) = nn.plan(nn.softmax, nn.Input(x.shape)), np.zeros((2, 16, *x.shape), np.float32)
rows(plan, x, y, z)
print(is_right(y), is_right(z), workers())
print(is_right(numba.njit(lambda plan, x: plan(x))(plan, x)), workers())
"""
    assert run(WORK + script, **layer).splitlines() == ["True True 0", "True 3"]


@needs_fork
def test_a_child_and_its_child_have_threads_of_their_own(layer):
    script = """
def check():
    return workers() == 0 and is_right(nn.softmax(x)) and workers() == 3 and all_meet(4)
print(check(), in_child(lambda: check() and in_child(check)), all_meet(4))
"""
    assert run(WORK + IN_CHILD + TASKS + script, **layer) == "True True True"


@needs_fork
def test_forks_while_another_thread_calls():
    script = """
plan, done = nn.plan(nn.softmax, nn.Input(x.shape)), threading.Event()
plan(x)
def call():
    while not done.is_set():
        plan(x)
threading.Thread(target=call).start()
print(all([in_child(lambda: is_right(plan(x)) and all_meet(4)) for _ in range(10)]))
done.set()
"""
    assert run(WORK + IN_CHILD + TASKS + script, NUMBA_NUM_THREADS=4) == "True"


@needs_fork
def test_a_child_forked_before_the_import(layer):
    script = """
def check():
    global nn
    import numbanet as nn
    return is_right(nn.softmax(x)) and workers() == 3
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
