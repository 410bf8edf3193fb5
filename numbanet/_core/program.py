"""What planners write into: a list of steps over symbolic tensors. One operation or a whole network, it is the same."""

import functools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from .._runtime.jit import Kernel
from .._runtime.memory import require_memory
from .._runtime.runner import ALWAYS_FLAG, ERROR_FLAG, FIRST_FREE_FLAG
from .arrays import clean, require_numeric
from .dispatch import Candidate, Key, is_offered, unrivalled
from .late import Number
from .relay import late_constant, relayed
from .steps import Label, Step, encode
from .tensors import Buffer, Role, Tensor

_SURELY_FITS = 1 << 20  # bytes


@functools.lru_cache(64)
def _numeric(dtype: DTypeLike) -> np.dtype:
    require_numeric("an array", np.dtype(dtype))
    return np.dtype(dtype)


class Program:
    def __init__(self) -> None:
        self.inputs: list[Tensor] = []
        self.steps: list[Step] = []
        self.late_numbers: dict[Buffer, Number] = {}  # that `constant` was given, by the memory that gets each
        self.errors: list[str] = []
        self.flags = FIRST_FREE_FLAG
        self.reads_out = False
        self.operations: list[Label] = []
        self.label = Label(Key("copy"), "copy")
        self._condition = ALWAYS_FLAG

    def _allocate(self, role: Role, shape: Any, dtype: Any, contents: np.ndarray | None = None) -> Tensor:
        shape, dtype = tuple(map(int, shape)) if isinstance(shape, (tuple, list)) else (int(shape),), _numeric(dtype)
        size = math.prod(shape) * dtype.itemsize
        if not 0 < size <= _SURELY_FITS:
            if role is not Role.INPUT:
                require_memory(size, f"an array of shape {shape}")
            if math.prod(filter(None, shape)) * dtype.itemsize >= 1 << 62:
                raise ValueError(f"an array of shape {shape} is too large to address")
        return Tensor(self, Buffer(role, size, contents), shape, dtype)

    def input(self, shape: tuple[int, ...], dtype: Any) -> Tensor:
        """An array that is passed at each call."""
        self.inputs.append(self._allocate(Role.INPUT, shape, dtype))
        return self.inputs[-1]

    def constant(self, values: Any, dtype: Any = None) -> Tensor:
        """An array that is known now, and that nobody will change; or a late number, or a list with some."""
        if Number in map(type, values if type(values) is list else [values]):
            return late_constant(self, values, dtype)
        array = clean("a constant", values, None if dtype is None else _numeric(dtype))
        return self._allocate(Role.CONSTANT, array.shape, array.dtype, array)

    def tensor(self, shape: Any, dtype: Any) -> Tensor:
        """A result or an intermediate, not initialised. One that no input reaches is computed once, in advance."""
        return self._allocate(Role.TEMPORARY, shape, dtype)

    def scratch(self, shape: Any, dtype: Any) -> Tensor:
        """Aligned memory of which each thread has its own, good for the length of a task."""
        return self._allocate(Role.SCRATCH, shape, dtype)

    def old_out(self, shape: tuple[int, ...], dtype: Any) -> Tensor:
        """What `out` held before the call. This makes `out` a required argument."""
        self.reads_out = True
        return self.input(shape, dtype)

    @contextmanager
    def labelled(self, label: Label) -> Iterator[None]:
        """Steps added in this block belong to this call."""
        outer, self.label = self.label, label
        try:
            yield
        finally:
            self.label = outer

    def step(self, kernel: Kernel, tasks: int, *arguments: Any, cycles: float, error: str = "", flag: int = 0) -> None:
        """Run `kernel(task, *arguments)` for every task, in any order and on any threads, after all earlier steps.

        `cycles` is a rough cost of all the tasks on one core. If a task returns True, `flag` is raised; or, given
        `error`, the program ends after this step with that ValueError.
        """
        assert is_offered(kernel), f"{kernel.__name__} is not in the dispatch table"
        if tasks <= 0:
            return
        if error:
            self.errors.append(error)
        raises = (ERROR_FLAG, len(self.errors)) if error else (flag or ALWAYS_FLAG, 1)
        packet, buffers = relayed(*encode(kernel, arguments))
        self.steps.append(Step(packet, int(tasks), cycles, self.label, buffers, self._condition, *raises))

    def new_flag(self) -> int:
        self.flags += 1
        return self.flags - 1

    @contextmanager
    def only_if(self, flag: int) -> Iterator[None]:
        """Steps added in this block run only in calls where an earlier step raised `flag`."""
        outer, self._condition = self._condition, flag
        try:
            yield
        finally:
            self._condition = outer


class Work(NamedTuple):
    """The problem of a kernel that has no rival: its step, all worked out."""

    program: Program
    tasks: int
    arguments: tuple[object, ...]
    cycles: float
    error: str = ""


def one_step(kernel: Kernel) -> Candidate[Work]:
    def steps(work: Work, kernel: Kernel) -> None:
        work.program.step(kernel, work.tasks, *work.arguments, cycles=work.cycles, error=work.error)

    return Candidate(kernel, unrivalled(steps))
