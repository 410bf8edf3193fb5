"""Hands late numbers to kernels, which are the same machine code as for constants."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from .._runtime.jit import Out, kernel
from .._runtime.native import Plumbing
from .._simd import address_of, local_array, loop, pointer_at
from .._simd.calls import call_address
from .._simd.values import Value
from .dispatch import offer_helpers
from .late import Number, as_scalar
from .steps import Reference, Step
from .tensors import Tensor

if TYPE_CHECKING:
    from .program import Program

_MOST_WORDS = 1024  # of a step's arguments

# A relayed step's words: the kernel's entry, a pointer to the tape's values, and two counts. Then come a position and
# a slot for each late number, and the kernel's own words.
_ENTRY, _VALUES_BASE, _VALUES_OFFSET, _NUMBERS, _WORDS, _PATCHES = range(6)


@Plumbing
def relay(task: Value, step_address: Value, bases_address: Value) -> Value:
    """Stands in for a kernel's entry, and calls that with a copy of its words that has this call's numbers."""
    step, words = pointer_at(step_address), local_array(np.int64, _MOST_WORDS)
    values = pointer_at(pointer_at(bases_address)[step[_VALUES_BASE]] + step[_VALUES_OFFSET])
    patches, own = step + _PATCHES, step + _PATCHES + 2 * step[_NUMBERS]
    for index in loop(step[_WORDS]):
        words[index] = own[index]
    for index in loop(step[_NUMBERS]):
        words[patches[2 * index]] = values[patches[2 * index + 1]]
    return call_address(step[_ENTRY], task, address_of(words), bases_address)


@kernel
def write_number(task: int, y: Out, number: float) -> None:
    y[0] = number


offer_helpers("copy", write_number)


def late_constant(program: Program, values: Number | list[Number | float], dtype: np.dtype | None) -> Tensor:
    """A tensor that gets these numbers at each call."""
    numbers = values if isinstance(values, list) else [values]
    dtype = next(x.dtype for x in numbers if isinstance(x, Number)) if dtype is None else np.dtype(dtype)
    if dtype not in (np.float32, np.float64):
        return program.constant(np.array(values, np.float64), dtype)
    y = program.tensor(len(values) if isinstance(values, list) else (), dtype)
    for index, number in enumerate(numbers):
        program.step(write_number, 1, y.at(index), as_scalar(number, dtype), cycles=1)
    if isinstance(values, Number):
        program.late_numbers[y.buffer] = values
    return y


class _Relayed(Step):
    @property
    def entry(self) -> int:
        return relay.code.entry


def relayed(step: Step, inputs: Sequence[Tensor]) -> Step:
    """The step as it is, unless some of its words are late numbers."""
    if Number not in map(type, step.words):
        return step
    patches, position = list[int](), 0
    for word in step.words:
        if isinstance(word, Number):
            patches += position, word.slot
        position += 2 if isinstance(word, Reference) else 1
    assert position <= _MOST_WORDS
    entry = step.compiled_entry()
    header = entry, Reference(inputs[0].buffer, 0, False), len(patches) // 2, position
    own = [0 if isinstance(word, Number) else word for word in step.words]
    return _Relayed(*step._replace(words=[*header, *patches, *own]))
