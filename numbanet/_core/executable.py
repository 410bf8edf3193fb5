"""A finished program: it allocates results, honours `out`, and turns the runner's status into an exception."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .._runtime.launcher import UNFIT
from .._runtime.results import Empty, recycler
from .arrays import as_array, check_out, clean
from .casts import copy
from .constants import fold_constants
from .program import Program
from .tables import Table, raise_for_status
from .tensors import Role, Tensor

OUT_IS_NEEDED = "out_scale is not 0, so out must be given: its old contents are part of the result"

_WORTH_RECYCLING = 1 << 16  # bytes

Admit = Callable[[int, object, np.ndarray], None]  # of an input's index, what was given, and that as an array


def _as_it_is(index: int, given: object, array: np.ndarray) -> None:
    pass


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
        self.errors, self.reads_out, self.operations = program.errors, program.reads_out, program.operations
        self.table = Table(fold_constants(program.steps, self.errors), program.inputs, tensors, program.flags)
        self.inputs = self.table.forms[: len(program.inputs) - self.reads_out]
        self.results = self.table.forms[len(program.inputs) :]
        self.shape, self.dtype = self.results[0]
        self._empties: list[Empty] = [recycler() if y.nbytes >= _WORTH_RECYCLING else np.empty for y in tensors]
        self._is_simple = not (self.returns_tuple or self.reads_out)

    def run(self, inputs: Sequence[Any], out: Any = None, admit: Admit = _as_it_is) -> Any:
        """Run on anything that can be read as arrays of the planned shapes. `out` takes the first result.

        Unless all inputs have the planned dtypes, `admit` sees each before it is cast.
        """
        if len(inputs) != len(self.inputs):
            raise TypeError(f"the plan takes {len(self.inputs)} array(s) and optionally out, not {len(inputs)}")
        for x, (shape, dtype) in zip(inputs, self.inputs):
            if type(x) is not np.ndarray or x.shape != shape or x.dtype != dtype:
                return self._run_with_care(inputs, out, admit)
        return self.run_as_planned(inputs, out)

    def run_as_planned(self, inputs: Sequence[np.ndarray], out: Any) -> Any:
        """The usual call, on arrays that are known to have the planned shapes and dtypes."""
        if self._is_simple and (
            out is None or (type(out) is np.ndarray and out.shape == self.shape and out.dtype == self.dtype)
        ):
            result = self._empties[0](self.shape, self.dtype) if out is None else out
            status = self.table.run((*inputs, result))
            if not status:
                return result
            if status > 0:
                raise_for_status(status, self.errors)
            del result  # its memory can serve the second try
        return self._run_with_care(inputs, out, _as_it_is)

    def _cleaned(self, values: Sequence[Any], admit: Admit) -> Iterator[np.ndarray]:
        for index, (value, (shape, dtype)) in enumerate(zip(values, self.inputs)):
            array = as_array(f"input {index}", value)
            if array.shape != shape:
                raise ValueError(f"input {index} has shape {array.shape}, but the plan was made for {shape}")
            admit(index, value, array)
            yield clean(f"input {index}", array, dtype)

    def _run_with_care(self, values: Sequence[Any], out: Any, admit: Admit) -> Any:
        inputs = list(self._cleaned(values, admit))
        if out is not None:
            check_out(out, self.shape, self.dtype)
        elif self.reads_out:
            raise ValueError(OUT_IS_NEEDED)
        else:
            out = self._empties[0](self.shape, self.dtype)
        if self.reads_out:
            inputs.append(clean("out", out))
        others = [empty(*form) for empty, form in zip(self._empties[1:], self.results[1:])]
        status = self.table.run((*inputs, np.asarray(out), *others)) if out.dtype.isnative else UNFIT
        if status < 0:  # `out` is not clean, or overlaps an input
            result = self._empties[0](self.shape, self.dtype)
            status = self.table.run((*inputs, result, *others))
            if not status:
                out[...] = result
        raise_for_status(status, self.errors)
        return (out, *others) if self.returns_tuple else out
