"""One step of a program: a kernel, its number of tasks, and its arguments as Numba types and table words."""

from __future__ import annotations

import itertools
import struct
import typing
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numba import from_dtype, types

from .._runtime.jit import WRITTEN, Kernel
from .._runtime.native import machine_code
from .._simd.numba_types import StaticType
from .dispatch import Key
from .late import Number
from .sizes import Shape
from .tensors import Buffer, Tensor


@dataclass(frozen=True)
class Static:
    """Makes a number or a tuple a compile-time constant, read as `.value`.

    Enum members, strings, dtypes, functions and frozen dataclasses are compile-time constants as they are.
    """

    value: Any


@dataclass(eq=False)
class Label:
    """The call that a step belongs to. A planner that chooses the algorithm puts it in the key."""

    key: Key
    title: str
    shapes: tuple[Shape, ...] = ()  # of its arrays
    flops: int = 0
    fused: tuple[Label, ...] = ()  # the other calls that its steps do too


class Variant:
    """A kernel for arguments of certain kinds. Its `entry` is 0 until it has been compiled."""

    def __init__(self, kernel: Kernel, arguments: tuple[object, ...]) -> None:
        self.kernel, self.entry = kernel, 0
        self._kinds = types.int64, *map(_numba_type, arguments)
        marks = zip(arguments, _written_parameters(kernel), strict=True)
        self.writes = [is_written for argument, is_written in marks for _ in range(_count_tensors(argument))]

    def compiled(self) -> int:
        self.entry = self.entry or machine_code(self.kernel, self._kinds, is_kernel=True).entry
        return self.entry


class Packet(NamedTuple):
    """A kernel's arguments as the table holds them. A pointer is two words: a base, which is left 0, and an offset."""

    variant: Variant
    words: array[int]
    pointers: list[int]  # their positions


class Step(NamedTuple):
    packet: Packet
    tasks: int
    cycles: float
    label: Label
    buffers: list[Buffer]  # one for each pointer
    condition: int
    flag: int
    flag_value: int

    @property
    def kernel(self) -> Kernel:
        return self.packet.variant.kernel

    @property
    def written(self) -> Iterator[Buffer]:
        return itertools.compress(self.buffers, self.packet.variant.writes)


_variants: dict[tuple[object, ...], Variant] = {}

_FLOAT, _WORD = struct.Struct("d"), struct.Struct("q")


def _written_parameters(kernel: Kernel) -> list[bool]:
    function = kernel.py_func
    hints = typing.get_type_hints(function, include_extras=True)
    names = function.__code__.co_varnames[1 : function.__code__.co_argcount]
    return [_is_written(hints.get(name)) for name in names]


def _is_written(hint: Any) -> bool:
    return hint == WRITTEN or any(map(_is_written, typing.get_args(hint)))


def _count_tensors(argument: object) -> int:
    return sum(map(_count_tensors, argument)) if isinstance(argument, tuple) else isinstance(argument, Tensor)


def _numba_type(argument: object) -> types.Type:
    if isinstance(argument, Tensor):
        dtype = argument.dtype  # what kernels cannot compute with, they see as unsigned integers
        computable = dtype.kind in "iu" or (dtype.kind == "f" and dtype.itemsize > 2)
        return types.CPointer(from_dtype(dtype if computable else np.dtype(f"u{min(dtype.itemsize, 8)}")))
    if isinstance(argument, tuple):
        named = type(argument) if hasattr(argument, "_fields") else None
        return types.BaseTuple.from_types(list(map(_numba_type, argument)), named)
    if isinstance(argument, Number):
        return from_dtype(argument.dtype)
    if type(argument) is int or isinstance(argument, bool | float | np.floating | np.integer | np.bool_):
        return from_dtype(np.dtype(type(argument)))
    return types.none if argument is None else StaticType(argument)


def encode(kernel: Kernel, arguments: tuple[object, ...]) -> tuple[Packet, list[Buffer], dict[int, Number]]:
    """Split arguments into what selects the machine code and what is passed to it. Late numbers go by position."""
    words: list[int] = []
    kinds: list[object] = [kernel]  # of all but the plain integers, which are most, and which the positions imply
    pointers, buffers, late = [], [], {}

    def add(items: tuple[Any, ...], again: Callable[..., None]) -> None:  # a closure of itself would be a cycle
        for item in items:
            if (kind := type(item)) is int:
                words.append(item)
            elif kind is Tensor:
                kinds.extend((len(words), kind, item.dtype))
                pointers.append(len(words))
                buffers.append(item.buffer)
                words.extend((0, item.offset))
            elif isinstance(item, tuple):
                kinds.extend((len(words), kind, len(item)))
                again(item, again)
            elif isinstance(item, (float, np.floating)):
                kinds.extend((len(words), kind))
                words.extend(_WORD.unpack(_FLOAT.pack(item)))
            elif isinstance(item, (bool, np.integer, np.bool_)):
                kinds.extend((len(words), kind))
                words.append((int(item) + (1 << 63)) % (1 << 64) - (1 << 63))
            elif kind is Number:
                kinds.extend((len(words), kind, item.dtype))
                late[len(words)] = item
                words.append(0)
            else:
                kinds.extend((len(words), Static, item))

    add(arguments, add)
    key = *kinds, len(words)
    variant = _variants.get(key) or _variants.setdefault(key, Variant(kernel, arguments))
    return Packet(variant, array("q", words), pointers), buffers, late


def entry_for(kernel: Kernel, *arguments: object) -> int:
    """The address of `entry(task, words, bases)` for arguments like these, by which one kernel can call another."""
    return encode(kernel, arguments)[0].variant.compiled()


def compile_fallbacks() -> None:
    """Compile the kernels that programs have put off so far."""
    for variant in list(_variants.values()):
        variant.compiled()
