"""What passes between layers: a batch or a tuple of them, and the shape of its samples."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._core.options import is_sequence, read_shape
from .._core.structures import as_tuple
from .._graph.symbols import Symbol

# Where `Parallel(merge=None)` has made a tuple of arrays, shapes are tuples of shapes.
Shape = tuple[Any, ...]


def is_bundle(x: Any) -> bool:
    return type(x) is tuple and bool(x) and all(isinstance(item, np.ndarray | Symbol) or is_bundle(item) for item in x)


def read_sample_shape(shape: Any) -> Shape:
    if is_sequence(shape) and len(shape) and all(map(is_sequence, shape)):
        return tuple(map(read_sample_shape, shape))
    return read_shape("sample_shape", shape)


def sample_shape_of(x: Any) -> Shape:
    return tuple(map(sample_shape_of, x)) if isinstance(x, tuple) else x.shape[1:]


def batch_of_one(shape: Shape, make: Callable[..., Any], dtype: np.dtype) -> Any:
    if shape and isinstance(shape[0], tuple):
        return tuple(batch_of_one(part, make, dtype) for part in shape)
    return make((1, *shape), dtype)


def unshared(result: Any, argument: Any) -> Any:
    """A layer that only reshapes or passes on must not hand the caller's own array back."""
    if isinstance(result, tuple):
        parts = [unshared(part, argument) for part in result]
        return tuple(unshared(part, tuple(parts[:index])) for index, part in enumerate(parts))
    given = [array for array in as_tuple(argument) if isinstance(array, np.ndarray)]
    aliased = isinstance(result, np.ndarray) and any(np.may_share_memory(result, array) for array in given)
    return result.copy() if aliased else result
