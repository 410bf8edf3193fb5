"""Arrays as planners see them: a shape, a dtype and a place in memory that is decided later."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from .._simd import Pointer

if TYPE_CHECKING:
    from .program import Program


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
class Tensor:
    """A C-contiguous array in a program. A kernel receives it as a pointer to its first element."""

    program: Program
    buffer: Buffer
    shape: tuple[int, ...]
    dtype: np.dtype
    offset: int = 0  # in bytes

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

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

    def __array__(self, *args: Any, **options: Any) -> np.ndarray:
        raise TypeError("an array has no values while it is being planned: only numbanet's functions can work on it")


# In a named tuple of a kernel's arguments: a tensor to the planner, and a pointer to the kernel.
Array = TypeVar("Array", Tensor, Pointer)


class Recorder:
    """Stands for an array in a network that is being frozen. `call` hands over to it, and computes nothing."""

    dtype: np.dtype

    def record_call(self) -> Any:
        raise NotImplementedError
