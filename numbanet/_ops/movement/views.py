"""Operations whose result is a view. It is copied only if its reader cannot stride, or if it is the last."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._core.calls import call
from ..._core.dispatch import Key, offer
from ..._core.gradients import summed_to
from ..._core.operation import Arguments, Axes, Reading, declare
from ..._core.options import is_integer, is_sequence, read_axis, read_integer, read_shape
from ..._core.samples import Sample
from ..._core.sizes import Shape, are_equal, differ, may_broadcast_to, sliced_size, smaller_size
from ..._core.tensors import Form, Operand
from ..._primitives.map.transposition import COPIES
from ..._primitives.map.views import broadcast, reshaped, sliced, transposed_view
from .padding import pad

for _name in ("permute", "reshape", "strided_slice", "broadcast_to"):
    offer(_name, *COPIES)


def _read_order(axes: Any, shape: Shape) -> list[int]:
    if axes is None:
        axes = range(len(shape))[::-1]
    if not is_sequence(axes) and not is_integer(axes):
        raise TypeError(f"axes must be a sequence of integers or None, not {axes!r}")
    order = [read_axis("an entry of axes", axis, len(shape)) for axis in (axes if is_sequence(axes) else [axes])]
    if sorted(order) != list(range(len(shape))):
        raise ValueError(f"axes is {axes!r}, but must name each axis of x, whose shape is {shape}, once")
    return order


def _read_permute(x: Form, *, axes: Any) -> Reading:
    order = _read_order(axes, x.shape)
    return Reading(Form(tuple(x.shape[axis] for axis in order), x.dtype), order=order)


@declare(
    "x",
    _read_permute,
    lambda key, x, order: transposed_view(x, order),
    sample=Sample(lambda a: {"x": a.x(), "axes": (0, *range(2, a.x().ndim), 1)}),
    gradient=lambda dy, y, x, axes: {"x": dy.transpose(np.argsort(_read_order(axes, x.shape)).tolist())},
    takes_deferred=True,
    is_view=True,
)
def permute(x: Any, axes: Any = None, *, out: np.ndarray | None = None) -> np.ndarray:
    """A contiguous copy of `numpy.transpose(x, axes)`. By default the axes are reversed.

    Shapes: Axis i of the result is axis `axes[i]` of `x`.
    Raises: ValueError unless `axes` names each axis once.
    """
    return call(permute, (x,), {"axes": axes}, out)


def _read_reshape(x: Form, *, shape: Any) -> Reading:
    sizes = [read_integer("each size in shape", size, -1) for size in (shape if is_sequence(shape) else [shape])]
    known = math.prod(size for size in sizes if not are_equal(size, -1))
    missing = sum(are_equal(size, -1) for size in sizes)
    if missing == 1 and not are_equal(known, 0):
        sizes = [x.size // known if are_equal(size, -1) else size for size in sizes]
    if any(are_equal(size, -1) for size in sizes) or differ(math.prod(sizes), x.size):
        raise ValueError(f"cannot reshape an array of shape {x.shape} into shape {shape}")
    return Reading(Form(tuple(sizes), x.dtype), shape=tuple(sizes))


@declare(
    "x",
    _read_reshape,
    lambda key, x, shape: reshaped(x, shape),
    gradient=lambda dy, y, x, shape: {"x": dy.reshape(x.shape)},
    takes_deferred=True,
    is_view=True,
)
def reshape(x: Any, shape: Shape) -> Any:
    return call(reshape, (x,), {"shape": shape})


def _for_each_axis(slices: Sequence[slice], shape: Shape) -> list[slice]:
    if len(slices) > len(shape):
        raise ValueError(f"there are {len(slices)} slices, but x has shape {shape}")
    if any(part.step is not None and part.step == 0 for part in slices):
        raise ValueError("a slice's step cannot be zero")
    return [*slices, *[slice(None)] * (len(shape) - len(slices))]


def _read_slice(x: Form, *, slices: Sequence[slice]) -> Reading:
    slices = _for_each_axis(slices, x.shape)
    return Reading(Form(tuple(map(sliced_size, x.shape, slices)), x.dtype), title="slice", slices=slices)


def _plan_slice(key: Key, x: Operand, *, slices: Sequence[slice]) -> Operand:
    return sliced(x, [range(size)[part] for size, part in zip(x.shape, slices)])


def _slice_gradient(dy: Any, y: Any, *, x: Any, slices: Sequence[slice]) -> Arguments:
    """Along each axis: put the cells in order, put zeros between them, and then around them."""
    widths = []
    for axis, (size, part) in enumerate(zip(x.shape, _for_each_axis(slices, x.shape))):
        step, count, others = part.step or 1, dy.shape[axis], [(0, 0)] * (dy.ndim - axis - 1)
        if step < 0:
            dy = dy[(slice(None),) * axis + (slice(None, None, -1),)]
        if abs(step) > 1:
            spaced = pad(np.expand_dims(dy, axis + 1), [(0, 0)] * (axis + 1) + [(0, abs(step) - 1), *others])
            dy = spaced.reshape(*dy.shape[:axis], count * abs(step), *dy.shape[axis + 1 :])
        from_start = sliced_size(size, slice(part.start, None, 1 if step > 0 else -1))
        before = size - from_start if step > 0 else smaller_size(from_start - 1 + (count - 1) * step, size)
        widths.append((before, size - before - dy.shape[axis]))
    return {"x": pad(dy, widths) if widths else dy}


@declare(
    "x", _read_slice, _plan_slice, gradient=_slice_gradient, takes_deferred=True, is_view=True, axes=Axes("slices")
)
def strided_slice(x: Any, slices: Sequence[slice]) -> Any:
    """`x[tuple(slices)]`, with one `slice` for each leading axis."""
    return call(strided_slice, (x,), {"slices": slices})


def read_broadcast(x: Form, *, shape: Any) -> Reading:
    shape = read_shape("shape", shape)
    if not may_broadcast_to(x.shape, shape):
        raise ValueError(f"an array of shape {x.shape} cannot be broadcast to shape {shape}")
    return Reading(Form(shape, x.dtype), shape=shape)


@declare(
    "x",
    read_broadcast,
    lambda key, x, shape: broadcast(x, shape),
    gradient=lambda dy, y, x, shape: {"x": summed_to(dy, x.shape)},
    takes_deferred=True,
    is_view=True,
)
def broadcast_to(x: Any, shape: Shape) -> Any:
    return call(broadcast_to, (x,), {"shape": shape})
