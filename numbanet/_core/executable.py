"""A finished program: it allocates results, honours `out`, and turns the runner's status into an exception."""

from typing import Any

import numpy as np

from .._runtime.memory import aligned_empty
from .._runtime.runner import OVERLAP
from .arrays import WRITABLE, check_out, clean
from .casts import copy
from .constants import fold_constants
from .program import Program
from .tables import Table
from .tensors import Role, Tensor

_WORTH_ALIGNING = 1 << 16  # bytes; aligning a result costs over a microsecond


def _as_result(tensor: Tensor) -> Tensor:
    """Let the steps that make `tensor` write straight into the caller's array, if they fill exactly that."""
    if tensor.buffer.role is not Role.TEMPORARY or tensor.nbytes != tensor.buffer.size:
        tensor = copy(tensor)
    tensor.buffer.role = Role.RESULT
    return tensor


class Executable:
    def __init__(self, program: Program, results: Tensor | tuple[Tensor, ...]) -> None:
        self.returns_tuple = isinstance(results, tuple)
        tensors = [_as_result(tensor) for tensor in (results if isinstance(results, tuple) else [results])]
        self.results = [(tensor.shape, tensor.dtype) for tensor in tensors]
        self.shape, self.dtype = self.results[0]
        self.errors, self.reads_out, self.operations = program.errors, program.reads_out, program.operations
        buffers = [tensor.buffer for tensor in program.inputs], [tensor.buffer for tensor in tensors]
        self.table = Table(fold_constants(program.steps), *buffers, program.flags)
        self._empty: Any = aligned_empty if tensors[0].nbytes >= _WORTH_ALIGNING else np.empty

    def run(self, inputs: Any, out: Any = None) -> Any:
        """Run on clean arrays of the planned shapes and dtypes. `out` takes the first result."""
        if out is None and not (self.returns_tuple or self.reads_out):
            result = self._empty(self.shape, self.dtype)
            if status := self.table.run(*inputs, result):
                raise ValueError(self.errors[status - 1])
            return result
        others = [self._empty(*result) for result in self.results[1:]] if self.returns_tuple else []
        if out is None:
            if self.reads_out:
                raise ValueError("out_scale is not 0, so out must be given: its old contents are part of the result")
            out = self._empty(self.shape, self.dtype)
        else:
            check_out(out, self.shape, self.dtype)
        if self.reads_out:
            inputs = *inputs, clean("out", out)
        in_place = out.flags.num & WRITABLE == WRITABLE and out.dtype == self.dtype
        status = self.table.run(*inputs, out, *others) if in_place else OVERLAP
        if status == OVERLAP:
            result = self._empty(self.shape, self.dtype)
            status = self.table.run(*inputs, result, *others)
            if not status:
                out[...] = result
        if status:
            raise ValueError(self.errors[status - 1])
        return (out, *others) if self.returns_tuple else out
