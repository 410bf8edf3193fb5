"""What translations do to a value, whether it is a constant, a stand-in or an array of open sizes."""

import itertools
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._core.arrays import FLOAT32, is_half
from .._core.sizes import Shape, are_equal, is_open
from .._core.structures import leaves
from .._graph.symbols import Symbol
from .._ops.movement.numbers import numbers, sequence, spread
from ._assumptions import ASSUMED, are_same, fixed, is_at_least

Value = Any  # an array or a `Symbol`, which has the same operators and methods


MOST_NUMBERS = 64  # in an array that counts as shape arithmetic
# Below these, a dtype holds every whole number.
WHOLE_BELOW = {
    np.dtype(np.int64): 1 << 63,
    np.dtype(np.int32): 1 << 31,
    np.dtype("f4"): 1 << 24,
    np.dtype("f8"): 1 << 53,
}


def are_constants(*values: object) -> bool:
    return not any(isinstance(value, Symbol) for value in leaves(values))


def in_dtype(x: Value, dtype: np.dtype) -> Value:
    """`x` cast to `dtype`. ONNX's operators keep the dtype of their data, where NumPy's rules may widen it."""
    return x.astype(dtype, copy=False)


def widened(x: Value) -> Value:
    """Half precision is computed in float32."""
    return in_dtype(x, FLOAT32) if is_half(x.dtype) else x


def cells_of(x: object) -> np.ndarray | None:
    """The entries of an array that shape arithmetic has made, as Python's integers and open sizes."""
    if not (isinstance(x, Symbol) and x.node and x.node.name == "numbers"):
        return None
    return np.array(x.node.arguments["values"], object).reshape(x.shape)


def from_cells(cells: Any, dtype: np.dtype) -> Value:
    """A constant, if none of them is open."""
    cells, limit = np.array(cells, object), WHOLE_BELOW[dtype]
    values = cells.ravel().tolist()
    if dtype != np.int64:
        values = [n if is_at_least(n, -limit) and is_at_least(limit - 1, n) else fixed(n) for n in values]
    if is_open(*values):
        return numbers(ASSUMED.get().anchor, tuple(values), cells.shape, dtype.name)
    wrapped = [(n + (1 << 63)) % (1 << 64) - (1 << 63) for n in values]
    return np.array(wrapped, np.int64).astype(dtype).reshape(cells.shape)


def integer(size: int) -> Value:
    """A size as an array without axes."""
    return from_cells(size, np.dtype(np.int64))


def count_up(shape: Shape, first: int = 0, dtype: DTypeLike = np.int64) -> Value:
    """The integers from `first` on, in this shape."""
    if is_open(first, *shape):
        return sequence(ASSUMED.get().anchor, first, shape, np.dtype(dtype).name)
    return np.arange(first, first + math.prod(shape)).astype(dtype).reshape(shape)


def expanded(x: Value, shape: Shape) -> Value:
    """`numpy.broadcast_to`, also for a constant and an open shape."""
    if are_equal(x.shape, shape):
        return x
    return np.broadcast_to(x, shape) if isinstance(x, Symbol) or not is_open(*shape) else lifted(x, shape)


def lifted(x: Value, shape: Shape | None = None) -> Symbol:
    """A constant as a stand-in, so that what is done to it may depend on open sizes."""
    return x if isinstance(x, Symbol) else spread(ASSUMED.get().anchor, x, x.shape if shape is None else shape)


def reshaped(x: Value, shape: Iterable[int]) -> Value:
    """Each node costs time for every new shape, so a run of reshapes becomes one, or none."""
    shape = tuple(shape)
    if not are_same(math.prod(shape), x.size):
        raise ValueError(f"cannot reshape an array of shape {x.shape} into shape {shape}")
    while isinstance(x, Symbol) and x.node and x.node.name == "reshape":
        x = x.node.arguments["x"]
    return x.reshape(shape if isinstance(x, Symbol) else tuple(map(fixed, shape)))


def sliced(x: Value, parts: Mapping[int, tuple[int, int, int]]) -> Value:
    """Along some axes, (first, count, step) of cells that are all there."""
    shape, slices = list(x.shape), [slice(None)] * x.ndim
    for axis, (first, count, step) in parts.items():
        if step != 1 or not are_equal(count, shape[axis]):
            stop = first + count * step
            shape[axis], slices[axis] = count, slice(first, stop if step > 0 or is_at_least(stop, 0) else None, step)
    if all(part.step is None for part in slices):
        return x
    y = (lifted(x) if is_open(*itertools.chain(*parts.values())) else x)[tuple(slices)]
    if not are_constants(y):
        y.shape = tuple(shape)  # the same, but simpler
    return y
