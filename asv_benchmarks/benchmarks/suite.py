"""asv's benchmarks of the workloads, and of every mode in the dispatch table."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

from . import reference, zoo
from .cases import cases
from .flops import flops
from .measure import Case, burst, digest, error
from .profiles import PROFILE, chosen
from .situations import situated
from .workloads import Workload

_CHOSEN = chosen(PROFILE)


@lru_cache(maxsize=1)  # asv sets up again before every sample
def _ready(workload: Workload) -> Case:
    name = workload.problem.operation
    if name in zoo.MODELS and not zoo.path(name).exists():
        raise NotImplementedError(f"{name} has not been exported")  # asv's signal to skip
    case = next(iter(situated(cases, workload).values()))
    case.run()  # compiles, or reads the disk cache
    return case


class _Prepared:
    """asv names a parameter by its `repr`, which for a workload is its line of text."""

    param_names = ("workload",)

    def setup(self, workload: Workload) -> None:
        self.case = _ready(workload)


class _Timed(_Prepared):
    rounds = 2 if PROFILE == "full" else 1
    repeat = 5, 100, 0.15  # the least and the most samples, and the seconds after which to stop
    warmup_time = 0.03

    def time_call(self, workload: Workload) -> None:
        self.case.run()


class _Checked(_Timed):
    def track_memory(self, workload: Workload) -> int:
        """The most that a call allocates, once it is compiled. A new thread has no workspace left from earlier ones."""
        with ThreadPoolExecutor(1) as thread:
            thread.submit(int).result()
            tracemalloc.start()
            try:
                thread.submit(self.case.run).result()
                return tracemalloc.get_traced_memory()[1]
            finally:
                tracemalloc.stop()

    track_memory.unit = "bytes"

    def track_error(self, workload: Workload) -> float:
        return error(digest(self.case.read(self.case.run())), digest(reference.expected(workload.problem)))

    track_error.unit = "relative error"


class _Counted(_Checked):
    def track_gflops(self, workload: Workload) -> float:
        return flops(workload.problem) / burst(self.case, 0.1) / 1e9

    track_gflops.unit = "GFLOP/s"


class ComputeBound(_Counted):
    """Convolutions, matrix products and attention."""

    params = (_CHOSEN["ComputeBound"],)


class MemoryBound(_Checked):
    """Every other operation."""

    params = (_CHOSEN["MemoryBound"],)


class Algorithms(_Counted):
    """Each convolution algorithm, on a problem that suits it."""

    params = (_CHOSEN["Algorithms"],)


class Modes(_Timed):
    """Each mode of every other operation."""

    params = (_CHOSEN["Modes"],)


class Models(_Checked):
    """The ResNets, and those of the zoo that have been exported."""

    params = (_CHOSEN["Models"],)


class Situations(_Prepared):
    """Planning, and the first call on a new shape, with a new number, or after a product by BLAS."""

    params = (_CHOSEN["Situations"],)

    def track_mean(self, workload: Workload) -> float:
        return self.case.turn()

    track_mean.unit = "seconds"
