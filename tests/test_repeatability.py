"""The same bits for every number of threads, and the same answers from every table of tiles."""

import functools
import hashlib
import pickle

import numba
import numpy as np
import pytest

import numbanet as nn
from numbanet._core.samples import Problem
from numbanet._samples import Call

from .operations import SAMPLES, SMALL, TYPICAL, assert_near, quick_and_full, supported
from .processes import run

# Few pixels with many channels, the reverse, and depthwise: planners split each differently among threads.
SHARED_OUT = [Problem(1, 96, 80, (7, 7)), Problem(3, 5, 12, (61, 90)), Problem(4, 24, 24, (20, 20), groups=24)]

# A CPU with no extensions has the tiles of SSE.
TARGETS = [{"NUMBANET_SIMD": name} for name in ("avx512", "avx2", "neon")] + [{"NUMBA_CPU_NAME": "generic"}]
TARGETS += [pytest.param({"NUMBANET_SIMD": "sse"}, marks=pytest.mark.slow)]
QUICK = [Call(name) for name in ("conv", "matmul", "max_pool", "softmax", "gelu", "permute")]
QUICK += [Call("conv", "winograd"), Call("reduce", "sum")]


def digests(is_full):
    return {
        (str(sample), problem): hashlib.sha256(b"".join(y.tobytes() for y in results)).hexdigest()
        for sample in (SAMPLES if is_full else TYPICAL)
        for problem, _, results in supported(sample, SHARED_OUT)
    }


def quick_results():
    problems = [SMALL, Problem(1, 70, 67, (9, 21))]
    rows = np.random.default_rng(0).standard_normal((11, 21), np.float32)
    dots = nn.matmul(rows[:1], rows, transpose_b=True)  # more of them at once than a narrow register has lanes
    return [dots, *[y for sample in QUICK for _, _, results in supported(sample, problems) for y in results]]


def elsewhere(function, *arguments, before="", **environment):
    """What a function of this module returns in another process."""
    call = f"tests.{function.__name__}(*{arguments})"
    script = f"import pickle, {__name__} as tests\n{before}\nprint(pickle.dumps({call}).hex())"
    return pickle.loads(bytes.fromhex(run(script, **environment)))


@functools.cache
def on_one_thread(is_full):
    threads = numba.get_num_threads()
    numba.set_num_threads(1)
    try:
        return digests(is_full)
    finally:
        numba.set_num_threads(threads)


@quick_and_full
@pytest.mark.parametrize(("most", "threads"), [(1, 1), (3, 3), (64, 2)])
def test_same_bits_for_every_thread_count(most, threads, is_full):
    expected = on_one_thread(is_full)
    before = f"numba.set_num_threads({threads}); nn._core.tables.WORTH_THREADS = 0"
    others = elsewhere(digests, is_full, before=before, NUMBA_NUM_THREADS=most, OMP_WAIT_POLICY="passive")
    assert [key for key, digest in expected.items() if others[key] != digest] == []


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: next(iter(target.values())))
def test_other_targets_agree_with_this_one(target):
    """`make test-targets` runs the whole suite on each."""
    assert_near(elsewhere(quick_results, **target), quick_results(), 5e-5)
