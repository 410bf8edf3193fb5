"""Arrays as planners see them: a shape, a dtype and a place in memory that is decided later."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from .._simd import Pointer
from .sizes import Shape

if TYPE_CHECKING:
    from .program import Program


class Shaped:
    __slots__ = ()
    shape: Shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True, slots=True)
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


@dataclass(frozen=True, eq=False, slots=True)
class Tensor(Shaped):
    """A C-contiguous array in a program. A kernel receives it as a pointer to its first element."""

    program: Program
    buffer: Buffer
    shape: tuple[int, ...]
    dtype: np.dtype
    offset: int = 0  # in bytes

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def reshape(self, *shape: Any) -> Tensor:
        sizes = np.broadcast_to(0, self.shape).reshape(*shape).shape
        return replace(self, shape=sizes)

    def view(self, dtype: Any) -> Tensor:
        """The same bytes as another dtype; flat, if that has another size."""
        dtype = np.dtype(dtype)
        same_size = dtype.itemsize == self.dtype.itemsize
        return replace(self, dtype=dtype, shape=self.shape if same_size else (self.nbytes // dtype.itemsize,))

    def at(self, start: int, shape: tuple[int, ...] = ()) -> Tensor:
        """The part of this shape that begins `start` elements in."""
        return replace(self, shape=shape, offset=self.offset + start * self.dtype.itemsize)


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
