"""Where a run's time goes: the same steps, with a reading of the clock between each two."""

from collections import Counter
from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

import numpy as np

from .._core.dispatch import kernels_of, offer_helpers
from .._core.executable import Executable
from .._core.program import Program
from .._core.sizes import Shape
from .._core.steps import Label, Step
from .._core.tables import raise_for_status
from .._core.tensors import Role
from .._runtime.jit import Out, kernel
from .._runtime.memory import aligned_empty
from .._runtime.runner import ALWAYS_FLAG
from .._simd.calls import nanoseconds

_LEAST_RUNS, _MOST_RUNS, _ENOUGH_SECONDS = 3, 25, 0.2


class StepRecord(NamedTuple):
    """A product's step has `gflops`, of its whole operation; any other `gigabytes`, of the arrays that it names."""

    operation: str
    algorithm: Enum | None
    shapes: tuple[Shape, ...]
    seconds: float
    gflops: float | None  # per second
    gigabytes: float | None  # per second
    kernel: str


class Profile(list[StepRecord]):
    """A record for each step. It prints as a table."""

    @property
    def seconds(self) -> float:
        return sum(record.seconds for record in self)

    def __repr__(self) -> str:
        rows = [("Operation", "Algorithm", "Kernel", "Shapes", "µs", "%", "Rate")]
        for operation, algorithm, shapes, seconds, gflops, gigabytes, name in self:
            rate = f"{gflops:.1f} GFLOP/s" if gflops else f"{gigabytes:.1f} GB/s" if gigabytes else ""
            sizes = " ".join("×".join(map(str, shape)) for shape in shapes if shape)
            times = f"{seconds * 1e6:,.1f}", f"{100 * seconds / (self.seconds or 1):.1f}"
            rows.append((operation, algorithm.name if algorithm else "", name, sizes, *times, rate))
        rows.append(("Total", "", "", "", f"{self.seconds * 1e6:,.1f}", "", ""))
        widths = [max(map(len, column)) for column in zip(*rows)]
        lines = (
            "  ".join(f"{text:{side}{width}}" for text, side, width in zip(row, "<<<<>>>", widths)) for row in rows
        )
        return "\n".join(line.rstrip() for line in lines)


@kernel
def read_clock(task: int, time: Out) -> None:
    time[0] = nanoseconds()


offer_helpers("profile", read_clock)


def _seconds_of_steps(executable: Executable, inputs: Sequence[np.ndarray]) -> list[float]:
    clocks, steps = Program(), executable.steps
    times = clocks.tensor(len(steps) + 1, np.int64)
    times.buffer.role = Role.RESULT
    for index in range(times.size):
        clocks.step(read_clock, 1, times.at(index), cycles=0)
    table = executable.table_of([step for pair in zip(clocks.steps, steps) for step in pair] + clocks.steps[-1:], times)
    results = [aligned_empty(*form) for form in table.forms[len(executable.inputs) + executable.reads_out :]]
    old_out, runs = [np.zeros_like(results[0])] * executable.reads_out, list[np.ndarray]()
    while len(runs) <= _LEAST_RUNS or (len(runs) < _MOST_RUNS and np.sum(runs) < _ENOUGH_SECONDS):
        raise_for_status(table.run((*inputs, *old_out, *results)), executable.errors)
        runs.append(np.diff(results[-1]) / 1e9)
    return np.median(runs[1:], axis=0).tolist()  # the first run fills the caches


def _name(label: Label) -> str:
    """A pass of formulas has the label of the last of them, and a product its own."""
    labels = label.fused if label in label.fused else (label, *label.fused)
    return "+".join(each.title for each in labels)


def _bytes(step: Step) -> int:
    return sum(buffer.size for buffer in set(step.buffers) if buffer.role is not Role.SCRATCH)


def profile(executable: Executable, inputs: Sequence[np.ndarray]) -> Profile:
    timed, records = list(zip(executable.steps, _seconds_of_steps(executable, inputs))), Profile()
    totals = dict.fromkeys((step.label for step in executable.steps), 0.0)
    twins = Counter(executable.operations)  # like calls share a label
    for step, seconds in timed:
        totals[step.label] += seconds
    for step, seconds in timed:
        label, gflops, gigabytes = step.label, None, None
        if label.flops and step.kernel in kernels_of(label.key):
            gflops = label.flops * twins[label] / max(totals[label], 1e-9) / 1e9
        elif step.condition == ALWAYS_FLAG:  # the others may have been skipped
            gigabytes = _bytes(step) / max(seconds, 1e-9) / 1e9
        records.append(
            StepRecord(_name(label), label.key.mode, label.shapes, seconds, gflops, gigabytes, step.kernel.__name__)
        )
    return records
