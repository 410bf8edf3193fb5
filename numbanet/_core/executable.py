"""A finished program: it allocates results, honours `out`, and turns the runner's status into an exception."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .._runtime.attempts import builtin_attempt
from .._runtime.results import recycler
from .arrays import as_array, check_out, clean
from .casts import copy
from .constants import fold_constants
from .program import Program
from .tables import Table, raise_for_status
from .tensors import Role, Tensor

OUT_IS_NEEDED = "out_scale is not 0, so out must be given: its old contents are part of the result"

_WORTH_RECYCLING = 1 << 16  # bytes


def _as_result(tensor: Tensor) -> Tensor:
    """Let the steps that make `tensor` write straight into the caller's array, if they fill exactly that."""
    if tensor.buffer.role is not Role.TEMPORARY or tensor.nbytes != tensor.buffer.size:
        tensor = copy(tensor)
    tensor.buffer.role = Role.RESULT
    return tensor


def _decline(inputs: Sequence[Any], out: Any) -> None:
    return None


class Executable:
    def __init__(self, program: Program, results: Tensor | tuple[Tensor, ...]) -> None:
        self.returns_tuple = isinstance(results, tuple)
        tensors = [_as_result(tensor) for tensor in (results if isinstance(results, tuple) else [results])]
        self.errors, self.reads_out, self.operations = program.errors, program.reads_out, program.operations
        self.table = Table(fold_constants(program.steps, self.errors), program.inputs, tensors, program.flags)
        self.inputs = self.table.forms[: len(program.inputs) - self.reads_out]
        self.results = self.table.forms[len(program.inputs) :]
        self.shape, self.dtype = self.results[0]
        self._empty: Any = recycler() if tensors[0].nbytes >= _WORTH_RECYCLING else np.empty
        is_simple = not (self.returns_tuple or self.reads_out)
        # It passes over inputs that are None, and leaves whatever is unusual to `run_with_care` by returning None.
        self.attempt = builtin_attempt(self.table.run, self._empty, self.shape, self.dtype) if is_simple else _decline

    def run(self, inputs: Sequence[Any], out: Any = None) -> Any:
        """Run on anything that can be read as arrays of the planned shapes. `out` takes the first result."""
        result = self.attempt(inputs, out) if len(inputs) == len(self.inputs) else None
        return self.run_with_care(inputs, out) if result is None else result

    def _cleaned(self, values: Sequence[Any]) -> Iterator[np.ndarray]:
        for index, (value, (shape, dtype)) in enumerate(zip(values, self.inputs)):
            array = as_array(f"input {index}", value)
            if array.shape != shape:
                raise ValueError(f"input {index} has shape {array.shape}, but the plan was made for {shape}")
            yield clean(f"input {index}", array, dtype)

    def run_with_care(self, values: Sequence[Any], out: Any) -> Any:
        if len(values) != len(self.inputs):
            raise TypeError(f"the plan takes {len(self.inputs)} array(s) and optionally out, not {len(values)}")
        inputs = list(self._cleaned(values))
        if out is not None:
            check_out(out, self.shape, self.dtype)
        elif self.reads_out:
            raise ValueError(OUT_IS_NEEDED)
        else:
            out = self._empty(self.shape, self.dtype)
        if self.reads_out:
            inputs.append(clean("out", out))
        others = [self._empty(*result) for result in self.results[1:]]
        status = self.table.run(*inputs, np.asarray(out), *others)
        if status < 0:  # `out` is not clean, or overlaps an input
            result = self._empty(self.shape, self.dtype)
            status = self.table.run(*inputs, result, *others)
            if not status:
                out[...] = result
        raise_for_status(status, self.errors)
        return (out, *others) if self.returns_tuple else out
