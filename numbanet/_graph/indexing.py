"""NumPy's indexing of a stand-in: integers, slices, None, an ellipsis, and one array of integers."""

import operator
from typing import Any

import numpy as np

from .._core.errors import untraceable
from .._core.graph import Value
from .._core.options import is_integer
from .._core.sizes import is_below, is_open
from .._ops.movement.views import strided_slice
from .shapes import moveaxis, reshape, take


def _read_entry(entry: Any) -> Any:
    if isinstance(entry, slice):
        start, stop = (b if b is None or is_open(b) else operator.index(b) for b in (entry.start, entry.stop))
        return slice(start, stop, None if entry.step is None else operator.index(entry.step))
    if entry is None or entry is ... or is_open(entry) or is_integer(entry):
        return entry
    array = entry if isinstance(entry, Value) else np.asarray(entry, None if np.size(entry) else np.intp)
    if array.dtype.kind == "b":
        raise untraceable("indexing with a boolean mask", "the result's shape would follow the values. Use np.where")
    if array.dtype.kind not in "iu":
        raise IndexError(f"an index must be an integer, a slice, None, ... or an array of integers, not {entry!r}")
    return array


def _one_cell(index: int, size: int, axis: int) -> slice:
    """Where the size is open, an index beyond it gives no cell, which the reshape that follows refuses."""
    if is_below(index, -size) or is_below(size - 1, index):
        raise IndexError(f"index {index} is out of bounds for axis {axis} with size {size}")
    if is_open(index):  # it may turn out to be -1, or below -size
        return slice(index, index + 1 - index // (size + size + 1) * size)
    return slice(int(index), int(index) + 1 or None)


def indexed(x: Any, index: object) -> Any:
    entries = list(map(_read_entry, index if isinstance(index, tuple) else [index]))
    arrays = [entry for entry in entries if isinstance(entry, Value | np.ndarray)]
    if len(arrays) > 1:
        raise untraceable("indexing with several arrays", "index with one at a time")
    ellipses, named = sum(entry is ... for entry in entries), sum(e is not None and e is not ... for e in entries)
    if ellipses > 1 or named > x.ndim:
        raise IndexError(f"an array with {x.ndim} axes takes at most that many indices, and one ellipsis")
    # With an array among them, integers count as arrays too. Unless those are neighbours, its axes come first.
    picking = [i for i, e in enumerate(entries) if not (e is None or e is ... or isinstance(e, slice))]
    are_neighbours = not picking or picking[-1] - picking[0] < len(picking)
    at = next((i for i, entry in enumerate(entries) if entry is ...), len(entries))
    entries[at : at + 1] = [slice(None)] * (x.ndim - named)

    along = [entry for entry in entries if entry is not None]
    is_cell = [is_open(entry) or is_integer(entry) for entry in along]
    slices = [
        _one_cell(entry, size, axis) if is_cell[axis] else entry if isinstance(entry, slice) else slice(None)
        for axis, (entry, size) in enumerate(zip(along, x.shape))
    ]
    is_whole = all(part.start is None and part.stop is None and part.step is None for part in slices)
    y = x if is_whole else strided_slice(x, slices)
    sizes, shape, array_axis = iter(zip(y.shape, is_cell)), list[int](), 0
    for entry in entries:
        size, is_dropped = (1, False) if entry is None else next(sizes)
        array_axis = len(shape) if arrays and entry is arrays[0] else array_axis
        shape += [] if is_dropped else [size]
    y = reshape(y, shape)
    if not arrays:
        return y
    y, count = take(y, arrays[0], array_axis), arrays[0].ndim
    return y if are_neighbours else moveaxis(y, range(array_axis, array_axis + count), range(count))
