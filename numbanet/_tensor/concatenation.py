"""`concat`."""

from typing import Any

import numpy as np

from .._core.calls import call
from .._core.dispatch import lookup, register
from .._core.options import read_axis
from .._core.program import Program
from .._core.tensors import Tensor
from .maps import map_cells, move
from .promotion import common_dtype, promoted, read_arrays
from .walks import loops_over, strides_of

register("concat", None, map_cells)


def _plan_concat(program: Program, *arrays: Tensor, axis: Any) -> Tensor:
    if axis is None:
        arrays, axis = tuple(x.at(0, (x.size,)) for x in arrays), 0
    first = arrays[0]
    axis = read_axis("axis", axis, first.ndim)
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for index, x in enumerate(arrays):
        if (x.ndim, x.shape[:axis], x.shape[axis + 1 :]) != (first.ndim, before, after):
            raise ValueError(
                f"arrays[{index}] has shape {x.shape}, but must match arrays[0]'s {first.shape} except on axis {axis}"
            )
    program.describe("concat")
    shape = (*before, sum(x.shape[axis] for x in arrays), *after)
    y, strides, start = program.tensor(shape, common_dtype([x.dtype for x in arrays])), strides_of(shape), 0
    for x in arrays:
        loops = loops_over(x.shape, strides_of(x.shape), strides)
        move(promoted(x, y.dtype), y.at(start * strides[axis]), loops, lookup("concat").kernel)
        start += x.shape[axis]
    return y


def concat(arrays: Any, axis: int | None = 0, *, out: np.ndarray | None = None) -> np.ndarray:
    """Join arrays along an axis, as `numpy.concatenate` does."""
    return call(_plan_concat, read_arrays(arrays), {"axis": axis}, out)
