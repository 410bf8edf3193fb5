"""What the gradient rules share."""

from typing import Any

from .sizes import Shape, are_equal, is_open, larger_size


def summed_to(dy: Any, shape: Shape) -> Any:
    """The gradient of an array of `shape` that was broadcast to the shape of `dy`."""
    parted, axes = list[int](), list[int]()
    for size, whole in zip((1,) * (dy.ndim - len(shape)) + tuple(shape), dy.shape):
        if are_equal(size, whole) or not (is_open(size) or size == 1):
            parted.append(whole)
        else:  # an open size may turn out to be 1, or to have no repeats to sum
            axes.append(len(parted))
            parted += [whole // larger_size(size, 1), size] if is_open(size) else [whole]
    dy = dy.reshape(parted) if len(parted) > dy.ndim else dy
    return (dy.sum(tuple(axes)) if axes else dy).reshape(shape)
