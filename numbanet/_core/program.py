"""What planners write into: a list of steps over symbolic tensors. One operation or a whole network, it is the same."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum
from typing import Any

import numpy as np

from .._runtime.memory import require_memory
from .._runtime.runner import ALWAYS_FLAG, ERROR_FLAG, FIRST_FREE_FLAG
from .arrays import clean, require_numeric
from .steps import Step, encode
from .tensors import Buffer, Role, Tensor


class Program:
    def __init__(self) -> None:
        self.inputs: list[Tensor] = []
        self.steps: list[Step] = []
        self.errors: list[str] = []
        self.flags = FIRST_FREE_FLAG
        self.reads_out = False
        # What a plan tells its user: each operation, with the algorithm or mode that does it.
        self.operations: list[tuple[str, Enum | None]] = []
        self._condition = ALWAYS_FLAG

    def _allocate(self, role: Role, shape: Any, dtype: Any, contents: np.ndarray | None = None) -> Tensor:
        shape, dtype = tuple(map(int, shape)) if isinstance(shape, tuple | list) else (int(shape),), np.dtype(dtype)
        require_numeric("an array", dtype)
        size = math.prod(shape) * dtype.itemsize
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
        """An array that is known now, and that nobody will change."""
        array = clean("a constant", values, None if dtype is None else np.dtype(dtype))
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

    def describe(self, operation: str, algorithm: Enum | None = None) -> None:
        self.operations.append((operation, algorithm))

    @contextmanager
    def undescribed(self) -> Iterator[None]:
        """The operations in this block are parts of another, and a plan does not list them."""
        count = len(self.operations)
        yield
        del self.operations[count:]

    def step(self, kernel: Any, tasks: int, *arguments: Any, cycles: float, error: str = "", flag: int = 0) -> None:
        """Run `kernel(task, *arguments)` for every task, in any order and on any threads, after all earlier steps.

        `cycles` is a rough cost of all the tasks on one core. If a task returns True, `flag` is raised; or, given
        `error`, the program ends after this step with that ValueError.
        """
        if tasks <= 0:
            return
        if error:
            self.errors.append(error)
        raises = (ERROR_FLAG, len(self.errors)) if error else (flag or ALWAYS_FLAG, 1)
        self.steps.append(Step(kernel, int(tasks), *encode(kernel, arguments), cycles, self._condition, *raises))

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
