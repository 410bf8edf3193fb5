"""Checks the indices that come with the data, before anything is written."""

import numpy as np

from ..._core.casts import CHUNK
from ..._core.dispatch import offer_helpers
from ..._core.tensors import Tensor
from ..._core.windows import ceil_div
from ..._primitives.map.walks import fitted_cover, take
from ..._runtime.jit import In, kernel
from ..._simd import Pointer, Variable, any_lane, convert, lanes, traced


@traced
def _any_outside(indices: Pointer, count: int, size: int) -> bool:
    found = Variable(False)
    for i, width in fitted_cover(count, lanes(np.int64)):
        index = convert(take(indices + i, width), np.int64)
        found.value |= any_lane((index >= size) | (index < (-size if indices.dtype.kind == "i" else 0)))
    return found.value


@kernel
def find_bad_index(task: int, indices: In, count: int, size: int) -> bool:
    return _any_outside(indices + task * CHUNK, min(CHUNK, count - task * CHUNK), size)


offer_helpers("check", find_bad_index)


def require_inside(indices: Tensor, size: int, error: str) -> None:
    tasks = ceil_div(indices.size, CHUNK)
    indices.program.step(find_bad_index, tasks, indices, indices.size, size, cycles=indices.size / 4, error=error)
