"""A finished program: it allocates results, honours `out`, and turns the runner's status into an exception."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .._runtime.launcher import UNFIT
from .._runtime.results import Empty, recycler
from .arrays import as_array, check_out, clean
from .casts import copy
from .constants import fold_constants
from .program import Program
from .steps import Step
from .structures import as_tuple
from .tables import Table, raise_for_status
from .tensors import Operand, Role, Tensor, dense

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
    def __init__(self, program: Program, results: Operand | tuple[Operand, ...], *, is_folded: bool = False) -> None:
        self.returns_tuple = isinstance(results, tuple)
        tensors = [_as_result(tensor) for tensor in list(map(dense, as_tuple(results)))]
        self.errors, self.reads_out, self.operations = program.errors, program.reads_out, program.operations
        self.steps = program.steps if is_folded else fold_constants(program.steps, self.errors)
        # Tensors name their program, so a cycle would keep a forgotten one's constants until a full collection.
        inputs, program.inputs = program.inputs, []
        self._arrays = inputs, tensors, program.flags
        self.table = self.table_of(self.steps)
        self.inputs = self.table.forms[: len(inputs) - self.reads_out]
        self.results = self.table.forms[len(inputs) :]
        self.shape, self.dtype = self.results[0]
        self._empties: list[Empty] = [recycler() if y.nbytes >= _WORTH_RECYCLING else np.empty for y in tensors]
        self._is_simple = not (self.returns_tuple or self.reads_out)

    def table_of(self, steps: Sequence[Step], *more_results: Tensor) -> Table:
        inputs, results, flags = self._arrays
        return Table(steps, inputs, [*results, *more_results], flags)

    def run(self, inputs: Sequence[Any], out: Any = None, admit: Admit = _as_it_is) -> Any:
        """Run on anything that can be read as arrays of the planned shapes. `out` takes the first result.

        Unless all inputs have the planned dtypes, `admit` sees each before it is cast.
        """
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
        elif self.returns_tuple and out is None and not self.reads_out:
            results = tuple([empty(*form) for empty, form in zip(self._empties, self.results)])
            if (status := self.table.run((*inputs, *results))) >= 0:
                raise_for_status(status, self.errors)
                return results
            del results
        return self._run_with_care(inputs, out, _as_it_is)

    def cleaned(self, values: Sequence[Any], admit: Admit) -> Iterator[np.ndarray]:
        for index, (value, (shape, dtype)) in enumerate(zip(values, self.inputs)):
            array = as_array(f"input {index}", value)
            if array.shape != shape:
                raise ValueError(f"input {index} has shape {array.shape}, but the plan was made for {shape}")
            admit(index, value, array)
            yield clean(f"input {index}", array, dtype)

    def _run_with_care(self, values: Sequence[Any], out: Any, admit: Admit) -> Any:
        results = self.run_into(values, [out, *[None] * (len(self.results) - 1)], admit)
        return tuple(results) if self.returns_tuple else results[0]

    def run_into(self, values: Sequence[Any], outs: Sequence[Any], admit: Admit) -> list[np.ndarray]:
        """`run` with an `out`, or None, for each result."""
        inputs, given = list(self.cleaned(values, admit)), [out for out in outs if out is not None]
        for out, form in zip(outs, self.results):
            if out is not None:
                check_out(out, *form)
        if any(itertools.starmap(np.shares_memory, itertools.combinations(given, 2))):
            raise ValueError("two of the arrays in out share memory")
        if self.reads_out:
            if not given:
                raise ValueError(OUT_IS_NEEDED)
            inputs.append(clean("out", outs[0]))
        results = [empty(*form) if out is None else out for out, empty, form in zip(outs, self._empties, self.results)]
        may_fail_late = bool(self.errors and given and len(results) > 1)  # after another result has been written
        is_direct = all(out.dtype.isnative for out in given) and not may_fail_late
        status = self.table.run((*inputs, *map(np.asarray, results))) if is_direct else UNFIT
        if status < 0:  # an `out` is not clean, or overlaps an input
            aside = [empty(*form) for empty, form in zip(self._empties, self.results)]
            status = self.table.run((*inputs, *aside))
            for result, written in zip(results, () if status else aside):
                result[...] = written
        raise_for_status(status, self.errors)
        return results
