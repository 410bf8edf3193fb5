"""Times a library's case as a real program meets it: on shapes that are new, or on cores that it has to share.

What counts here is the mean over all calls, since the best of them would hide every stall.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from functools import partial
from statistics import fmean

import numpy as np

from .measure import Case, mean_time, nothing
from .problem import Problem
from .workloads import Workload

NEW_SHAPES = 16  # in a turn
SHARED_CALLS = 200

Build = Callable[[Workload], dict[str, Case]]


def _on_new_shapes(build: Build, workload: Workload, way: str, problems: Iterator[Problem]) -> float:
    """Only each case's first call is timed, and not the making of its operands."""
    workloads = (dataclasses.replace(workload, problem=problem) for problem in itertools.islice(problems, NEW_SHAPES))
    return fmean(mean_time(build(each)[way]) for each in workloads)


def situated(build: Build, workload: Workload) -> dict[str, Case]:
    """The ways in which `build` runs the workload, each with the `turn` that its situation asks for."""
    problem = workload.problem
    if problem.varies:
        found = build(dataclasses.replace(workload, problem=next(problem.draws())))
        for way, case in found.items():
            case.turn = partial(_on_new_shapes, build, workload, way, itertools.islice(problem.draws(), 1, None))
        return found
    found = build(workload)
    if beside := problem.settings.get("beside"):
        matrix = np.ones((384, 384), np.float32)  # large enough for BLAS to wake its threads, which then spin
        between = partial(np.matmul, matrix, matrix) if beside == "blas" else nothing
        for case in found.values():
            case.turn = partial(mean_time, case, SHARED_CALLS, between)
    return found
