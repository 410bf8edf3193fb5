"""Operations that networks need beside the public functions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._core import casts
from .._core.calls import call
from .._core.program import Program
from .._core.tensors import Tensor
from .._resize.api import resample
from .._runtime.jit import In, Out, kernel
from .._simd import Pointer, Vector, lanes, load, rint, spans, store, traced
from .._softmax.relative import relative_log_softmax
from .._tensor.glue import divide, strided_slice, subtract
from .._tensor.maps import as_words, map_broadcast


def reshape(x: Any, shape: tuple[int, ...]) -> Any:
    return x.reshape(shape)


def _plan_cast(program: Program, x: Tensor, *, dtype: str) -> Tensor:
    program.describe("cast")
    return casts.cast(x, np.dtype(dtype))


def cast(x: Any, dtype: str) -> Any:
    return call(_plan_cast, (x,), {"dtype": dtype})


def _nearest_whole(x: Vector) -> Vector:
    return rint(x)


def _plan_rounded(program: Program, x: Tensor) -> Tensor:
    program.describe("round")
    return map_broadcast(_nearest_whole, [x], x.dtype)


def rounded(x: Any) -> Any:
    """`numpy.rint` of float32 or float64."""
    return call(_plan_rounded, (x,), {})


@traced
def _copy_row(x: Pointer, y: Pointer, count: int) -> None:
    for i, live in spans(count, lanes(x)):
        store(y + i, load(x + i, live), live)


@kernel
def _gather_rows(task: int, x: In, indices: In, y: Out, rows: int, count: int, width: int) -> bool:
    """Pick `count` of the `rows` rows of one plane. True if an index is out of range."""
    for i in range(count):
        row = indices[i] + rows if indices[i] < 0 else indices[i]
        if not 0 <= row < rows:
            return True
        _copy_row(x + (task * rows + row) * width, y + (task * count + i) * width, width)
    return False


def _plan_gather(program: Program, x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    program.describe("gather")
    before, rows, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    y, words = program.tensor((*before, *indices.shape, *after), x.dtype), as_words(x)
    width = math.prod(after) * x.dtype.itemsize // words.dtype.itemsize
    arguments = words, casts.cast(indices, np.int64), as_words(y), rows, indices.size, width
    error = f"an index of Gather is outside its axis of {rows} cells"
    program.step(_gather_rows, math.prod(before), *arguments, cycles=y.nbytes / 8, error=error)
    return y


def gather(x: Any, indices: Any, axis: int) -> Any:
    """`numpy.take` along an axis that is not negative."""
    return call(_plan_gather, (x, indices), {"axis": axis})


# Frozen networks are stored with these names, and with the names of these functions' parameters.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    function.__name__: function
    for function in (reshape, cast, rounded, gather, subtract, divide, strided_slice, relative_log_softmax, resample)
}
