"""For kernels that walk down small planes a strip of columns at a time, with masked loads in place of padding."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .._core.casts import task_cells
from .._core.windows import ceil_div
from .._simd import TARGET, lanes, loop, minimum, reinterpret

_GROUP_BYTES = 8192


class PlaneGroups(NamedTuple):
    planes: Any
    per_task: Any
    size: Any  # these planes take each strip in turn, while the next group is prefetched

    @property
    def tasks(self) -> int:
        return ceil_div(self.planes, self.per_task)

    def of_task(self, task: Any) -> Iterator[tuple[Any, Any]]:
        """Loop over each group's first plane and number of planes."""
        end = minimum((task + 1) * self.per_task, self.planes)
        for plane in loop(task * self.per_task, end, self.size):
            yield plane, minimum(end - plane, self.size)


def has_quick_masks(dtype: np.dtype) -> bool:
    return TARGET.masks_loads and dtype.itemsize >= 4


def suits_strips(plane_cells: int, dtype: np.dtype) -> bool:
    """Whether masked loads are quick, and a plane stays in the cache from one strip to the next."""
    return has_quick_masks(dtype) and plane_cells * dtype.itemsize < TARGET.cache_bytes // 6


def group_planes(planes: int, plane_cells: int, dtype: np.dtype) -> PlaneGroups:
    per_task = ceil_div(task_cells(planes * plane_cells), plane_cells)
    return PlaneGroups(planes, per_task, ceil_div(_GROUP_BYTES, plane_cells * dtype.itemsize))


def strip_width(columns: int, dtype: np.dtype) -> int:
    """A register, or the narrowest vector that holds all the columns."""
    return min(lanes(dtype), 1 << (columns - 1).bit_length())


def is_inside(line: Any, lines: Any) -> Any:
    """0 <= line < lines, in one comparison."""
    return reinterpret(line, np.uint64) < reinterpret(lines, np.uint64)
