"""What the machine allows. The problem `copy N` copies N bytes, and `fma` is timed per floating-point operation."""

from functools import partial

import numba
import numpy as np

from numbanet._simd import TARGET, Variable, fma, lanes, load, loop, pointer_at, store, traced

from .benchmarks.measure import Case, nothing
from .benchmarks.workloads import Workload

CHAINS = TARGET.tile_rows * TARGET.tile_vectors  # independent sums, enough to hide the latency of an FMA
STEPS = 100_000


@traced
def _multiply_adds(address, element) -> None:
    cells = pointer_at(address, element.dtype)
    width = lanes(cells)
    sums, factor = [Variable(load(cells + chain * width)) for chain in range(CHAINS)], load(cells + CHAINS * width)
    for _ in loop(STEPS):
        for total in sums:
            total.value = fma(factor, factor, total.value)
    for chain, total in enumerate(sums):
        store(cells + chain * width, total.value)


@numba.njit(parallel=True)
def _threaded_multiply_adds(rows):
    for thread in numba.prange(len(rows)):
        _multiply_adds(rows[thread].ctypes.data, rows[thread, 0])


@numba.njit(parallel=True, cache=True)
def _threaded_copy(target, source):
    for i in numba.prange(len(source)):
        target[i] = source[i]


def cases(workload: Workload, threads: int) -> dict[str, Case]:
    if workload.problem.operation == "fma":
        width = TARGET.vector_bytes // workload.problem.dtype.itemsize
        rows = np.ones((threads, (CHAINS + 1) * width), workload.problem.dtype)
        flops = 2 * threads * STEPS * CHAINS * width
        return {"": Case(partial(_threaded_multiply_adds, rows), nothing, calls=flops)}
    source = np.ones(-(-workload.problem.shapes[0][0] // 4), np.float32)
    ways = {"memcpy": np.copyto, "threaded": _threaded_copy}
    return {way: Case(partial(copy, np.zeros_like(source), source), nothing) for way, copy in ways.items()}
