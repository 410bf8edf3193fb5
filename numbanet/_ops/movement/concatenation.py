"""`concat`."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._core.calls import call
from ..._core.dispatch import Key, offer
from ..._core.operation import Arguments, Axes, Reading, declare
from ..._core.options import read_axis
from ..._core.samples import Sample
from ..._core.sizes import Shape, differ, is_open
from ..._core.tensors import Form, Operand, Tensor, dense
from ..._primitives.map.promotion import common_dtype, promoted, read_arrays
from ..._primitives.map.transposition import COPIES
from ..._primitives.map.views import as_view, reshaped, sliced

offer("concat", *COPIES)


def _read_concat(*arrays: Form, axis: Any) -> Reading:
    shapes = [(x.size,) if axis is None else x.shape for x in arrays]
    first, along = shapes[0], read_axis("axis", 0 if axis is None else axis, len(shapes[0]))
    for index, shape in enumerate(shapes):
        if len(shape) != len(first) or differ(
            (*shape[:along], *shape[along + 1 :]), (*first[:along], *first[along + 1 :])
        ):
            raise ValueError(
                f"arrays[{index}] has shape {shape}, but must match arrays[0]'s {first} except on axis {along}"
            )
    sizes = (sum(each) if number == along else min(each, key=is_open) for number, each in enumerate(zip(*shapes)))
    y = Form(tuple(sizes), common_dtype([x.dtype for x in arrays]))
    return Reading(y, result=y, shapes=shapes, axis=along)


def _plan_concat(key: Key, *arrays: Operand, result: Form, shapes: Sequence[Shape], axis: int) -> Tensor:
    y, ranges, start = arrays[0].program.tensor(result.shape, result.dtype), list(map(range, result.shape)), 0
    for x, shape in zip(arrays, shapes):
        ranges[axis], start = range(start, start + shape[axis]), start + shape[axis]
        x = x if x.dtype == y.dtype else promoted(dense(x), y.dtype)
        as_view(x if x.shape == shape else reshaped(x, shape)).copy_to(sliced(y, ranges))
    return y


def _gradient(dy: Any, y: Any, *, arrays: Sequence[Any], axis: int | None) -> Arguments:
    ends = itertools.accumulate((x.size if axis is None else x.shape[axis] for x in arrays), initial=0)
    before = (slice(None),) * ((axis or 0) % dy.ndim)
    return {"arrays": [dy[*before, slice(*part)].reshape(x.shape) for x, part in zip(arrays, itertools.pairwise(ends))]}


@declare(
    "*arrays",
    _read_concat,
    _plan_concat,
    sample=Sample(lambda a: {"arrays": [a.x(), a.x()], "axis": -1}),
    gradient=_gradient,
    takes_deferred=True,
    axes=Axes("axis", ("arrays",)),
)
def concat(arrays: Any, axis: int | None = 0, *, out: np.ndarray | None = None) -> np.ndarray:
    """Join arrays along an axis, as `numpy.concatenate` does.

    Shapes: `arrays` agree on every axis but `axis`, along which their sizes add up.
    Raises: ValueError if they do not, if there are none, or if `axis` is out of range.
    """
    return call(concat, read_arrays(arrays), {"axis": axis}, out)
