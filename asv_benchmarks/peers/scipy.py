"""SciPy: `ndimage`, and for a kernel of some size its two FFT convolutions, on as many threads as the others have."""

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy
from scipy import fft, ndimage, signal

from ..benchmarks.measure import Case
from ..benchmarks.problem import as_filter, operands
from ..benchmarks.workloads import Workload

VERSION = scipy.__version__
BREAK_EVEN = 49  # taps: a direct sum is hopeless with more, and an FFT with fewer


def _by_fft(convolve: Callable, threads: int, x: np.ndarray, w: np.ndarray, mode: str) -> np.ndarray:
    x, flipped = x.astype(w.dtype, copy=False), np.flip(w)
    with fft.set_workers(threads):
        if mode == "constant":
            return convolve(x, flipped, "same")
        return convolve(np.pad(x, len(w) // 2, "symmetric"), flipped, "valid")


def cases(workload: Workload, threads: int) -> dict[str, Case]:
    problem, read = as_filter(workload.problem)
    if not problem:
        return {}
    arrays, options = operands(problem)
    ways, taps = {}, arrays[1].size if problem.operation.startswith("correlate") else 0
    if taps <= BREAK_EVEN:
        ways["ndimage"] = partial(getattr(ndimage, problem.operation), *arrays, **options)
    if taps >= BREAK_EVEN:
        for convolve in signal.fftconvolve, signal.oaconvolve:
            ways[convolve.__name__] = partial(_by_fft, convolve, threads, *arrays, options.get("mode", "reflect"))
    return {way: Case(run, read) for way, run in ways.items()}
