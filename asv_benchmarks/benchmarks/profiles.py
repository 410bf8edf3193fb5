"""Which of the workloads asv runs, by NUMBANET_PROFILE."""

import os
import re
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace

from . import zoo
from .flops import flops
from .layouts import has_layout
from .modes import ALGORITHMS, OTHER_MODES
from .problem import NETWORKS, Problem
from .workloads import WORKLOADS, Call, Workload

PROFILES = ("tiny", "quick", "full")
PROFILE = os.environ.get("NUMBANET_PROFILE", "quick")
if PROFILE not in PROFILES:
    raise ValueError(f"NUMBANET_PROFILE must be one of {', '.join(PROFILES)}, not {PROFILE!r}")

_QUICK_FLOPS = 1e11  # the reference of a larger problem takes many seconds
_QUICK_MODELS = ("resnet18", "minilm", "lstm", "mobilenetv2")
_TINY_SIZE = 32
_SIZE_OR_RANGE = re.compile(r"(?<![a-wyz\d.])(\d+)(:\d+)?")  # and not the digits of float64 or 0.01


def shrunk(workloads: Iterable[Workload]) -> list[Workload]:
    """At a tiny size, and without the zoo. Equal sizes stay equal, odd ones odd, and a range has room for a turn."""

    def smaller(match: re.Match) -> str:
        size = min(int(match[1]), _TINY_SIZE - int(match[1]) % 2)
        return f"{size}:{size + _TINY_SIZE}" if match[2] else str(size)

    own = [each for each in workloads if each.problem.operation not in zoo.MODELS]
    return [replace(each, problem=Problem(_SIZE_OR_RANGE.sub(smaller, each.problem.text))) for each in own]


def _using(workload: Workload, **settings: str) -> Workload:
    return replace(workload, group="", problem=workload.problem.using(**settings))


def _in_both_formats(workloads: Iterable[Workload]) -> list[Workload]:
    found = []
    for workload in workloads:
        if has_layout(workload.problem) and not workload.group.startswith("tiny"):
            found += [_using(workload, data_format=name) for name in ("NCHW", "NHWC")]
        else:
            found.append(workload)
    return _first_of_each(found, repr)


def _first_of_each(workloads: Iterable[Workload], kind: Callable[[Workload], Hashable]) -> list[Workload]:
    first: dict[Hashable, Workload] = {}
    for workload in workloads:
        first.setdefault(kind(workload), workload)
    return list(first.values())


def _is_model(workload: Workload) -> bool:
    return workload.problem.operation in (*NETWORKS, *zoo.MODELS)


def _is_situation(workload: Workload) -> bool:
    """First calls have a benchmark of their own, and asv starts no copies of a process."""
    return workload.is_mean and workload.call != Call.FIRST and workload.problem.settings.get("beside") != "copies"


def chosen(profile: str) -> dict[str, list[Workload]]:
    """The workloads of each class of benchmarks."""
    steady = [each for each in WORKLOADS if not each.is_mean and each.group != "training"]  # that needs PyTorch
    models, operations = [*filter(_is_model, steady)], [each for each in steady if not _is_model(each)]
    situations = [*filter(_is_situation, WORKLOADS)]
    algorithms, modes = [each for line in ALGORITHMS for each in line.workloads()], OTHER_MODES
    if profile == "full":
        algorithms = [_using(each, filter_format=name) for each in algorithms for name in ("OIHW", "OHWI", "HWIO")]
    else:
        operations = [each for each in operations if (flops(each.problem) or 0) < _QUICK_FLOPS]
        operations = _first_of_each(operations, lambda w: (w.problem.operation, w.call, not flops(w.problem)))
        models = [each for each in models if each.problem.operation in _QUICK_MODELS]
        models = _first_of_each(models, lambda each: (each.problem.operation, each.call))
        modes = [line._replace(members=line.members.split()[0]) for line in modes]
    classes = {
        "ComputeBound": _in_both_formats(each for each in operations if flops(each.problem)),
        "MemoryBound": _in_both_formats(each for each in operations if not flops(each.problem)),
        "Algorithms": _in_both_formats(algorithms),
        "Modes": _in_both_formats(each for line in modes for each in line.workloads()),
        "Models": models,
        "Situations": situations,
    }
    if profile == "tiny":
        return {name: shrunk(workloads)[:1] for name, workloads in classes.items()}
    return classes
