"""What the gradient rules share."""

from typing import Any

from .sizes import Shape, are_equal


def summed_to(dy: Any, shape: Shape) -> Any:
    """The gradient of an array of `shape` that was broadcast to the shape of `dy`."""
    sizes = (1,) * (dy.ndim - len(shape)) + tuple(shape)
    axes = tuple(axis for axis, size in enumerate(sizes) if are_equal(size, 1) and not are_equal(dy.shape[axis], 1))
    return (dy.sum(axes) if axes else dy).reshape(shape)
