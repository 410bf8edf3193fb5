"""Hands late numbers to kernels, which are the same machine code as for constants."""

from __future__ import annotations

from array import array
from typing import TYPE_CHECKING

import numpy as np

from .._runtime.jit import Out, kernel
from .._runtime.native import Plumbing
from .._simd import address_of, local_array, loop, pointer_at
from .._simd.calls import call_address
from .._simd.values import Value
from .dispatch import offer_helpers
from .late import Number, as_scalar
from .steps import Packet, Variant
from .tensors import FIRST_INPUT, Buffer, Tensor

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


class _Relay(Variant):
    def __init__(self, variant: Variant) -> None:
        self.kernel, self.entry, self.writes = variant.kernel, relay.code.entry, [False, *variant.writes]


def relayed(packet: Packet, buffers: list[Buffer], late: dict[int, Number]) -> tuple[Packet, list[Buffer]]:
    """A step's arguments as they are, unless some are late numbers."""
    if not late:
        return packet, buffers
    assert len(packet.words) <= _MOST_WORDS
    patches = [word for position, number in late.items() for word in (position, number.slot)]
    header = array("q", [packet.variant.compiled(), 0, 0, len(late), len(packet.words), *patches])
    pointers = [_VALUES_BASE, *[len(header) + position for position in packet.pointers]]
    return Packet(_Relay(packet.variant), header + packet.words, pointers), [FIRST_INPUT, *buffers]
