"""What numbanet is held to where no other library is the measure: itself in an easier situation, or Numba alone."""

from dataclasses import replace
from functools import partial

import numba

from ..benchmarks import cases as ours
from ..benchmarks import startup, zoo
from ..benchmarks.measure import Case, nothing
from ..benchmarks.problem import Problem
from ..benchmarks.workloads import Call, Workload

VERSION = ""


def cases(workload: Workload, threads: int) -> dict[str, Case]:
    if workload.call == Call.FIRST:
        return {"a trivial njit process": Case(nothing, turn=partial(startup.seconds_from_scratch, startup.UNIT))}
    if workload.call == Call.STEPS:
        numba.set_num_threads(threads)
        return {"a constant scale": ours.stepping(workload.problem, decay=0)}
    if source := zoo.QUANTIZED.get(workload.problem.operation):
        numba.set_num_threads(threads)
        problem = Problem(str(workload.problem).replace(workload.problem.operation, source))
        return {"float32": Case(ours.network(replace(workload, problem=problem)).run, read=nothing)}
    numba.set_num_threads(1)
    return {"one thread": ours.cases(workload)["NCHW"]}
