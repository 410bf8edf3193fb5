"""One step of a program: a kernel, its number of tasks, and its arguments as Numba types and table words."""

import functools
import struct
import typing
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numba import from_dtype, types

from .._runtime.jit import WRITTEN, Kernel
from .._runtime.native import machine_code
from .._runtime.runner import ALWAYS_FLAG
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


class Reference(NamedTuple):
    buffer: Buffer
    offset: int
    written: bool


@dataclass(eq=False)
class Label:
    """The call that a step belongs to. A planner that chooses the algorithm puts it in the key."""

    key: Key
    title: str
    shapes: tuple[Shape, ...] = ()  # of its arrays
    flops: int = 0
    fused: tuple["Label", ...] = ()  # the other calls that its steps do too


class Step(NamedTuple):
    kernel: Kernel
    tasks: int
    kinds: tuple[Any, ...]
    words: list[int | Reference | Number]
    cycles: float
    condition: int
    flag: int
    flag_value: int
    label: Label

    @property
    def references(self) -> list[Reference]:
        return [word for word in self.words if isinstance(word, Reference)]

    @property
    def entry(self) -> int:
        """The kernel's address. A step that may never run has 0, until some step has needed the same code."""
        if self.condition == ALWAYS_FLAG:
            return _entry(self.kernel, self.kinds)
        return _entries.setdefault((self.kernel, self.kinds), 0)

    def compiled_entry(self) -> int:
        return _entry(self.kernel, self.kinds)


_entries: dict[tuple[Kernel, tuple[Any, ...]], int] = {}


@functools.cache
def _written_parameters(kernel: Any) -> list[bool]:
    function = kernel.py_func
    hints = typing.get_type_hints(function, include_extras=True)
    names = function.__code__.co_varnames[1 : function.__code__.co_argcount]
    return [_is_written(hints.get(name)) for name in names]


def _is_written(hint: Any) -> bool:
    return hint == WRITTEN or any(map(_is_written, typing.get_args(hint)))


def encode(kernel: Any, arguments: tuple[Any, ...]) -> tuple[tuple[Any, ...], list[int | Reference | Number]]:
    """Split arguments into what selects the machine code, and the words that are passed to it."""
    words: list[int | Reference | Number] = []
    marks = _written_parameters(kernel)
    return tuple(_encode(argument, written, words) for argument, written in zip(arguments, marks, strict=True)), words


def _encode(argument: Any, written: bool, words: list[int | Reference | Number]) -> Any:
    if type(argument) is int:
        words.append(argument)
        return "number", "int64"
    if isinstance(argument, Tensor):
        words.append(Reference(argument.buffer, argument.offset, written))
        dtype = argument.dtype  # what kernels cannot compute with, they see as unsigned integers
        computable = dtype.kind in "iu" or (dtype.kind == "f" and dtype.itemsize > 2)
        return "pointer", dtype if computable else np.dtype(f"u{min(dtype.itemsize, 8)}")
    if isinstance(argument, tuple):
        named = type(argument) if hasattr(argument, "_fields") else None
        return "tuple", named, *[_encode(item, written, words) for item in argument]
    if isinstance(argument, float | np.floating):
        words.append(struct.unpack("q", struct.pack("d", argument))[0])
        return "number", np.dtype(type(argument))
    if isinstance(argument, bool | np.integer | np.bool_):
        words.append((int(argument) + (1 << 63)) % (1 << 64) - (1 << 63))
        return "number", np.dtype(type(argument))
    if isinstance(argument, Number):  # `relayed` finds it among the words
        words.append(argument)
        return "number", argument.dtype
    return "static", argument


def _numba_type(kind: tuple[Any, ...]) -> types.Type:
    form, detail, *items = kind
    if form == "tuple":
        return types.BaseTuple.from_types([_numba_type(item) for item in items], detail)
    if form == "static":
        return types.none if detail is None else StaticType(detail)
    number = from_dtype(np.dtype(detail))
    return types.CPointer(number) if form == "pointer" else number


def entry_for(kernel: Kernel, *arguments: object) -> int:
    """The address of `entry(task, words, bases)` for arguments like these, by which one kernel can call another."""
    return _entry(kernel, encode(kernel, arguments)[0])


def _entry(kernel: Kernel, kinds: tuple[Any, ...]) -> int:
    if not (entry := _entries.get((kernel, kinds))):
        entry = machine_code(kernel, (types.int64, *map(_numba_type, kinds)), is_kernel=True).entry
        _entries[kernel, kinds] = entry
    return entry


def compile_fallbacks() -> None:
    """Compile the kernels that programs have put off so far."""
    for kernel, kinds in list(_entries):
        _entry(kernel, kinds)
