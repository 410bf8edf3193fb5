"""Pooling of channels-first planes whose rows fill no vector: a group of them is turned channels last, and back."""

from typing import Any, NamedTuple

import numpy as np

from .._core.casts import CHUNK
from .._core.tensors import Tensor
from .._core.windows import ceil_div
from .._runtime.jit import In, Written, kernel
from .._simd import TARGET, Pointer, lanes, traced
from .._simd.runs import REGISTERS_AT_ONCE, cover
from .._tensor.permutation import tile_sides, transpose_matrix
from .channels_last import Columns, Variant, plan_windows, pool_tile
from .folds import Cells
from .geometry import Pooling
from .rows import Rows, plan_rows

_GROUP = REGISTERS_AT_ONCE * lanes("float32")


class Groups(NamedTuple):
    planes: int
    tasks: int
    x: Any  # scratch memory for one group's input
    y: Cells


@traced
def _pool_groups(task: Any, x: Pointer, y: Cells, groups: Groups, rows: Rows, columns: Columns, v: Variant) -> None:
    first, end = ((task + side) * groups.planes // groups.tasks for side in (0, 1))
    pixels, outputs = rows.plane_pixels, rows.per_plane * rows.outputs
    for group in cover(end - first, _GROUP):
        plane = first + group
        for side in tile_sides(pixels, x):
            transpose_matrix((x + plane * pixels, pixels), (groups.x, _GROUP), pixels, _GROUP, side, "reads")
        pool_tile((0, rows.per_plane, 0, rows.outputs), groups.x, groups.y, rows, columns._replace(channels=_GROUP), v)
        for pooled, result in zip(groups.y, y.at(plane * outputs)):
            for side in () if result is None else tile_sides(outputs, result):
                transpose_matrix((pooled, _GROUP), (result, outputs), _GROUP, outputs, side, "writes")


@kernel
def pool_across_planes(
    task: int, x: In, y: Written[Cells], groups: Written[Groups], rows: Rows, columns: Columns, variant: Variant
) -> None:
    _pool_groups(task, x, y, groups, rows, columns, variant)


def has_short_rows(x: Tensor, pooling: Pooling) -> bool:
    layout = pooling.layout
    fits = (layout.pixels + pooling.outputs) * _GROUP * x.dtype.itemsize <= TARGET.cache_bytes // 2
    is_short = pooling.axes[-1].outputs < lanes("float32")
    return layout.run == 1 and layout.planes >= _GROUP and is_short and fits


def plan_across_planes(x: Tensor, y: Cells, pooling: Pooling, index_dtype: np.dtype | None) -> None:
    program, layout = x.program, pooling.layout
    tasks = max(layout.planes // (_GROUP * ceil_div(CHUNK, _GROUP * layout.pixels)), 1)
    pooled = Cells(*[part and program.scratch((pooling.outputs, _GROUP), part.dtype) for part in y])
    groups = Groups(layout.planes, tasks, program.scratch((layout.pixels, _GROUP), x.dtype), pooled)
    rows, _ = plan_rows(x, pooling, pooling.axes[-1].outputs)
    cycles = x.size / 2 + layout.planes * pooling.outputs * pooling.taps / 6
    windows = plan_windows(x, pooling, _GROUP, index_dtype)
    program.step(pool_across_planes, tasks, x, y, groups, rows, *windows, cycles=cycles)
