"""Arrays as planners see them: a shape, a dtype and a place in memory that is decided later."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from .._simd import Pointer
from .sizes import Shape

if TYPE_CHECKING:
    from .program import Program

_NO_BYTES = np.dtype([])


class Shaped:
    __slots__ = ()
    shape: Shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(unsafe_hash=True, slots=True)  # never changed, but a frozen one takes thrice as long to make
class Form(Shaped):
    """What a rule sees of an array. Sizes may be open."""

    shape: Shape
    dtype: np.dtype


class Role(Enum):
    INPUT = auto()
    RESULT = auto()
    CONSTANT = auto()
    TEMPORARY = auto()  # shared by all threads, and alive from the first step that names it to the last
    SCRATCH = auto()  # one for each thread, and alive during one task


@dataclass(eq=False, slots=True)
class Buffer:
    role: Role
    size: int  # in bytes
    contents: np.ndarray | None = None
    address: int = 0  # of the contents, once a table has asked for it


FIRST_INPUT = Buffer(Role.INPUT, 0)  # of whatever program a step ends up in


@dataclass(eq=False, slots=True)
class Tensor(Shaped):
    """A C-contiguous array in a program. A kernel receives it as a pointer to its first element."""

    program: Program
    buffer: Buffer
    shape: tuple[int, ...]
    dtype: np.dtype
    offset: int = 0  # in bytes

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def reshape(self, *shape: Any) -> Tensor:
        sizes = np.empty(self.shape, _NO_BYTES).reshape(*shape).shape
        return Tensor(self.program, self.buffer, sizes, self.dtype, self.offset)

    def view(self, dtype: Any) -> Tensor:
        """The same bytes as another dtype; flat, if that has another size."""
        dtype = np.dtype(dtype)
        shape = self.shape if dtype.itemsize == self.dtype.itemsize else (self.nbytes // dtype.itemsize,)
        return Tensor(self.program, self.buffer, shape, dtype, self.offset)

    def at(self, start: int, shape: tuple[int, ...] = ()) -> Tensor:
        """The part of this shape that begins `start` elements in."""
        return Tensor(self.program, self.buffer, shape, self.dtype, self.offset + start * self.dtype.itemsize)


class Deferred(Shaped):
    """A result that is not in memory yet: a view, a formula, or sums that a formula may finish as they are stored."""

    def __init__(self, program: Program, shape: Shape, dtype: np.dtype) -> None:
        self.program, self.shape, self.dtype = program, shape, dtype
        self.label = program.label
        self.tensor: Tensor | None = None

    def emit(self) -> Tensor:
        """Add the steps that put it in memory."""
        raise NotImplementedError


Operand = Tensor | Deferred


def dense(x: Operand) -> Tensor:
    if isinstance(x, Tensor):
        return x
    if x.tensor is None:
        with x.program.labelled(x.label):
            x.tensor = x.emit()
    return x.tensor


# In a named tuple of a kernel's arguments: a tensor to the planner, and a pointer to the kernel.
Array = TypeVar("Array", Tensor, Pointer)
