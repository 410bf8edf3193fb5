"""What the machine allows. The problem `copy N` copies N bytes, and `fma` is timed per floating-point operation."""

from functools import partial

import numba
import numpy as np

from .benchmarks.measure import Case
from .benchmarks.workloads import Workload


@numba.njit(parallel=True, cache=True)
def _threaded_copy(target, source):
    for i in numba.prange(len(source)):
        target[i] = source[i]


def cases(workload: Workload, threads: int) -> dict[str, Case]:
    if workload.problem.operation == "fma":
        return {}
    source = np.ones(-(-workload.problem.shapes[0][0] // 4), np.float32)
    ways = {"memcpy": np.copyto, "threaded": _threaded_copy}
    return {way: Case(partial(copy, np.zeros_like(source), source), read=lambda _: ()) for way, copy in ways.items()}
