"""asv's benchmarks of the workloads, and of every mode in the dispatch table."""

import importlib.util
from enum import Enum

import numbanet as nn

from . import reference, zoo
from .cases import cases
from .flops import flops
from .measure import burst, digest, error
from .problem import CONVOLUTIONS
from .situations import situated
from .workloads import WORKLOADS, Call, Workload, full_profile, suited

_STEADY = [workload for workload in WORKLOADS if not workload.is_mean and workload.problem.operation not in zoo.MODELS]

# The keyword under which a function takes a member of each enum, where it is not `mode`.
_KEYWORDS = {
    "SoftmaxAlg": "algorithm",
    "AttentionAlg": "algorithm",
    "ActivationType": "kind",
    "NonLinearityType": "kind",
    "LshProjectionType": "kind",
    "Reduction": "reduction",
    "ResizeMethod": "method",
    "NormMode": "norm",
}


def _workloads() -> list[Workload]:
    """All of them; in the quick profile, the first for each operation and way of calling it."""
    if full_profile():
        return _STEADY
    first = {(workload.problem.operation, workload.call): workload for workload in reversed(_STEADY)}
    return [workload for workload in reversed(first.values()) if workload.group != "resnet50"]


def _dispatched(operation: str, mode: Enum | None, data_format: Enum | None, filter_format: Enum | None) -> Workload:
    """A workload that reaches the kernel registered under this key."""
    if operation in CONVOLUTIONS:
        problem = suited(operation, mode.name)
    else:
        problem = next(workload.problem for workload in _STEADY if workload.problem.operation == operation)
        problem = problem.without("indices")
        if mode is not None:
            enum = type(mode).__name__
            problem = problem.using(**{_KEYWORDS.get(enum, "mode"): f"{enum}.{mode.name}"})
    formats = {"data_format": data_format, "filter_format": filter_format}
    problem = problem.using(**{name: member.name for name, member in formats.items() if member is not None})
    return Workload("", problem, Call.PREPARED if operation in CONVOLUTIONS else Call.FUNCTION)


def _keys(convolutions: bool) -> list[Workload]:
    """One for each key of the dispatch table; in the quick profile, for each algorithm or other operation."""
    # The table also has helper kernels, which no function is named after; conv_transpose runs the data gradient's.
    named = {workload.problem.operation for workload in _STEADY} - {"conv_transpose"}
    keys = [key for key in nn.kernels() if key.operation in named and (key.operation in CONVOLUTIONS) == convolutions]
    if not full_profile():
        keys = {(key.operation, convolutions and key.mode): key for key in keys}.values()
    return list(dict.fromkeys(_dispatched(key.operation, key.mode, key.data_format, key.filter_format) for key in keys))


def _require_files(workload: Workload) -> None:
    """NotImplementedError is asv's signal to skip."""
    name = workload.problem.operation
    if workload.call == Call.ONNX and not importlib.util.find_spec("onnx"):
        raise NotImplementedError
    if name in zoo.MODELS and not zoo.path(name).exists():
        raise NotImplementedError


class _Timed:
    """asv names a parameter by its `repr`, which for a workload is its line of text."""

    param_names = ("workload",)

    def setup(self, workload: Workload) -> None:
        _require_files(workload)
        self.case = next(reversed(cases(workload).values()))  # channels last, where the workload leaves it open
        self.case.run()  # compiles, or reads the disk cache

    def time_call(self, workload: Workload) -> None:
        self.case.run()


class _Checked(_Timed):
    def peakmem_call(self, workload: Workload) -> None:
        self.case.run()

    def track_error(self, workload: Workload) -> float:
        problem = workload.problem
        if problem.operation == "lsh_projection" and not importlib.util.find_spec("farmhash"):
            return float("nan")  # asv's mark for "not available"
        return error(digest(self.case.read(self.case.run())), digest(reference.expected(problem)))

    track_error.unit = "relative error"


class _Counted(_Checked):
    def track_gflops(self, workload: Workload) -> float:
        return flops(workload.problem) / burst(self.case, 0.2) / 1e9

    track_gflops.unit = "GFLOP/s"


class ComputeBound(_Counted):
    """Networks, convolutions and matrix products."""

    params = ([workload for workload in _workloads() if flops(workload.problem)],)


class MemoryBound(_Checked):
    """Every other operation."""

    params = ([workload for workload in _workloads() if not flops(workload.problem)],)


class Algorithms(_Counted):
    """Each convolution algorithm, on a problem that suits it."""

    params = (_keys(convolutions=True),)


class Modes(_Timed):
    """Each mode of every other operation."""

    params = (_keys(convolutions=False),)


class Models(_Timed):
    """Those of the zoo that have been exported."""

    params = ([each for each in WORKLOADS if each.problem.operation in zoo.MODELS and not each.is_mean],)


class Situations:
    """Planning, and the first call on a new shape, with a new number, or after a product by BLAS."""

    param_names = ("workload",)
    params = ([each for each in WORKLOADS if each.is_mean and each.call != Call.FIRST and "copies" not in str(each)],)

    def setup(self, workload: Workload) -> None:
        _require_files(workload)
        (self.case,) = situated(cases, workload).values()
        self.case.run()

    def track_mean(self, workload: Workload) -> float:
        return self.case.turn()

    track_mean.unit = "seconds"
