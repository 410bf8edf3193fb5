"""A call that is ready to run, and the two things measured of it: its time and its error."""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

from . import zoo
from .problem import NETWORKS, TRAINED, Problem, Shape

Digest = list[tuple[Shape, np.ndarray]]

SHORTEST_SAMPLE = 50e-6  # quicker calls are timed in batches, so that reading the clock costs nothing
DIGEST_CELLS = 1 << 17


@dataclass
class Case:
    run: Callable[[], Any]
    read: Callable[[Any], Any] = lambda result: result  # turns the result into channels-first arrays; never timed
    calls: int = 1  # how many times one `run` does the work
    note: str = ""
    turn: Callable[[], float] | None = None  # where every call counts: makes some, and returns their mean time


def nothing(*_: object) -> tuple[()]:
    """As a `run` or a `read`: there is no result to check."""
    return ()


def burst(case: Case, seconds: float) -> float:
    """The median time of a call, over as many as fit into `seconds`, and at least one."""
    run, batch, samples = case.run, 1, []
    deadline = perf_counter() + seconds
    while True:
        start = perf_counter()
        for _ in range(batch):
            run()
        end = perf_counter()
        samples.append((end - start) / batch)
        if end > deadline:
            # The first sample paid for cold caches and sleeping threads.
            return statistics.median(samples[1:] or samples) / case.calls
        batch = math.ceil(SHORTEST_SAMPLE / max(samples[-1], 1e-8))


def mean_time(case: Case, runs: int = 1, between: Callable[[], object] = nothing) -> float:
    """The mean time of a call over all these runs, without that of the other work between them."""
    total = 0.0
    for _ in range(runs):
        between()
        start = perf_counter()
        case.run()
        total += perf_counter() - start
    return total / runs / case.calls


def digest(result: Any) -> Digest:
    """The shape and the cells of each array of a result; of a large one, evenly spread cells."""
    parts = []
    for array in map(np.asarray, result if isinstance(result, tuple) else [result]):
        step = -(-array.size // DIGEST_CELLS)
        while math.gcd(step, array.size) > 1:  # or the same columns would be skipped in every row
            step += 1
        parts.append((array.shape, array.flat[::step]))
    return parts


def error(found: Digest, wanted: Digest) -> float:
    """The largest difference, relative to the largest wanted value of the same array."""
    shapes, wanted_shapes = ([shape for shape, _ in parts] for parts in (found, wanted))
    if shapes != wanted_shapes:
        raise ValueError(f"result of shape {shapes}, expected {wanted_shapes}")
    return float(
        np.max(
            [
                np.abs(a - b.astype(np.result_type(b, float))).max() / np.abs(b).max()
                for (_, a), (_, b) in zip(found, wanted)
            ]
        )
    )


def tolerance(problem: Problem) -> float:
    """The error that numbanet's result may have: what it promises for a convolution, and more for fifty in a row."""
    if problem.operation in zoo.QUANTIZED:  # one rounding that falls the other way tips many later ones
        return 0.1
    if problem.operation in (*NETWORKS, *TRAINED, *zoo.MODELS):
        return 2e-4
    if problem.dtype == np.uint8:  # SciPy drops the fraction after each pass, and so loses up to two grey levels
        return 2e-2
    return 1e-12 if problem.dtype == np.float64 else 5e-5
