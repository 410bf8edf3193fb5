"""Measure start-up time, how time and memory grow with the input, and the memory of ResNet-50 and of training."""

import argparse
import sys
from collections.abc import Iterator
from subprocess import CalledProcessError

from tabulate import tabulate

from .benchmarks.problem import CONVOLUTIONS, Problem
from .benchmarks.startup import SCRIPTS, start_up
from .benchmarks.workloads import Call, Workload
from .contest import Arena, all_cores, chosen
from .report import duration
from .worker import WorkerError

GROWTH = 10
SCALED = [
    *(f"{operation} 2x64x56x56 64x64x3x3 padding=1" for operation in CONVOLUTIONS),
    "conv 2x144x56x56 144x1x3x3 groups=144 padding=1",
    "conv 2x16x128x128 16x16x15x15 padding=7",
    "max_pool 2x64x112x112 kernel=3 stride=2 padding=1",
    "softmax 2x21x256x256 mode=channel",
    "resize 2x32x112x112 scale=2 method=cubic",
]


def _megabytes(count: int) -> str:
    return f"{count / 1e6:.1f} MB"


def start_up_rows() -> Iterator[list[str]]:
    yield ["First result of", "Empty cache", "Full cache", "Unit: a trivial njit process"]
    for name in SCRIPTS:
        times = start_up(name, repeats=3)
        cells = [f"{seconds / unit:.1f} units ({duration(seconds)})" for seconds, unit in times.values()]
        yield [name, *cells, duration(times["full"][1])]


def _grown(problem: Problem, axis: int) -> Problem:
    operation, shape, *rest = problem.text.split()
    sizes = [int(size) * (GROWTH if index == axis else 1) for index, size in enumerate(shape.split("x"))]
    return Problem(" ".join([operation, "x".join(map(str, sizes)), *rest]))


def _cost(problem: Problem) -> tuple[float, int]:
    """The time of a call and the memory that it adds, in a process that has run no other size."""
    workload = Workload("", problem.using(data_format="NCHW"))
    with Arena(all_cores(), rounds=3, burst=0.1) as arena:
        arena.ask("numbanet", "prepare", workload)
        seconds = min(arena.ask("numbanet", "time", workload, "NCHW", arena.burst) for _ in range(arena.rounds))
        return seconds, arena.ask("numbanet", "call_memory", workload, "NCHW")


def scaling_rows() -> Iterator[list[str]]:
    larger = (f"{what} at {GROWTH}× {size}" for size in ("batch", "area") for what in ("Time", "Memory"))
    yield ["Workload", "Time", "Peak memory of a call", *larger]
    for problem in map(Problem, SCALED):
        usual = _cost(problem)
        factors = (f"{b / a:.1f}×" for axis in (0, 2) for a, b in zip(usual, _cost(_grown(problem, axis))))
        yield [f"`{problem}`", duration(usual[0]), _megabytes(usual[1]), *factors]


def resident_rows() -> Iterator[list[str]]:
    yield ["Process that runs ResNet-50 at batch 1", "Resident", "Peak"]
    workload = Workload("", Problem("resnet50 1x3x224x224"), Call.LAYERS)
    with Arena(all_cores(), 0, 0) as arena:
        arena.ask("numbanet", "prepare", workload)  # so that the measured process finds the disk cache full
    for library, way, title in [
        ("numbanet", "", "numbanet, frozen"),
        ("pytorch", "NCHW", "PyTorch, eager"),
        ("pytorch", "packed", "PyTorch, weights packed"),
    ]:
        with Arena(all_cores(), 0, 0) as arena:
            try:
                yield [title, *map(_megabytes, arena.ask(library, "network_memory", workload, way))]
            except WorkerError as reason:
                yield [title, f"skipped: {reason}", ""]


def training_rows() -> Iterator[list[str]]:
    ways = [("numbanet", ""), ("pytorch", "NCHW"), ("pytorch", "NHWC")]
    yield ["Peak memory of training", "numbanet", "PyTorch", "PyTorch, channels last"]
    for workload in chosen(["training"]):
        peaks = []
        for library, way in ways[: 3 if len(workload.problem.shapes[0]) == 4 else 2]:
            with Arena(all_cores(), 0, 0) as arena:
                peaks.append(_megabytes(arena.ask(library, "training_memory", workload, way)))
        yield [f"`{workload}`", *peaks]


PARTS = {"start-up": start_up_rows, "scaling": scaling_rows, "resident": resident_rows, "training": training_rows}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    failures = 0
    for part in parser.parse_args().only:
        try:
            print(tabulate(list(PARTS[part]()), "firstrow", "github", disable_numparse=True), end="\n\n", flush=True)
        except (WorkerError, CalledProcessError) as reason:
            print(f"FAILED {part}: {reason}")
            failures += 1
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
