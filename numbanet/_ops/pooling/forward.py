"""Rules, planners and candidates of `pool` and `global_pool`."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..._core.casts import cast
from ..._core.dispatch import Candidate, Key, offer, perform
from ..._core.enums import DataFormat
from ..._core.layouts import Layout, read_layout
from ..._core.operation import Reading
from ..._core.options import read_flag
from ..._core.sizes import Shape
from ..._core.tensors import Form, Tensor
from .channels_first import CHANNELS_FIRST
from .channels_last import CHANNELS_LAST
from .folds import Cells, Fold
from .geometry import MAX_MODES, MODES, Pooling, read_mode, read_pooling
from .jobs import Job, pooling_dtypes
from .planes import REDUCTIONS, Planes

_INDICES = np.dtype(np.int64)


def _for_one_window(candidate: Candidate[Planes]) -> Candidate[Job]:
    def planes(job: Job) -> Planes:
        return Planes(job.x, job.pooling.layout, job.pooling.fold)

    def refusal(job: Job) -> str | None:
        return candidate.refusal(planes(job)) if job.is_reduction else "it takes only what global_pool would"

    return Candidate(candidate.kernel, lambda job, kernel: candidate.recipes(planes(job), kernel), refusal)


# With one channel the formats are the same, so every kernel can run in either.
offer("global_pool", *REDUCTIONS, modes=MODES, data_formats=DataFormat)
offer("pool", *map(_for_one_window, REDUCTIONS), CHANNELS_FIRST, CHANNELS_LAST, modes=MODES, data_formats=DataFormat)


def fold_windows(x: Tensor, pooling: Pooling, has_values: bool, indices: np.dtype | None) -> Cells:
    """The values may be in a wider dtype than the result's."""
    is_reduction = pooling.is_global and indices is None and pooling.fold is not Fold.MAX_OF_NUMBERS
    if x.dtype.kind in "biu" and pooling.fold is Fold.MAX_OF_NUMBERS:
        pooling = replace(pooling, fold=Fold.MAX)
    job = Job(x, pooling, has_values, indices, is_reduction)
    return perform(Key("pool", pooling.mode, pooling.layout.format), job) if x.size else job.operands()[1]


def read_pool(x: Form, *, return_indices: Any, **window: Any) -> Reading:
    pooling, has_indices = read_pooling(x.shape, **window), read_flag("return_indices", return_indices)
    if pooling.fold is Fold.SUM and has_indices:
        raise ValueError(f"return_indices is for max pooling, but mode is {pooling.mode.name.lower()}")
    y = Form(pooling.out_shape, pooling_dtypes(x.dtype, pooling.fold)[1])
    results = (y, Form(y.shape, _INDICES)) if has_indices else y
    return Reading(results, pooling.mode, pooling.layout.format, pooling=pooling, has_indices=has_indices)


def plan_pool(key: Key, x: Tensor, *, pooling: Pooling, has_indices: bool) -> Tensor | tuple[Tensor, Tensor]:
    pooling.require_data()
    values, indices = fold_windows(x, pooling, True, _INDICES if has_indices else None)
    y = cast(values, pooling_dtypes(x.dtype, pooling.fold)[1])
    return (y, indices) if has_indices else y


def read_global_pool(x: Form, *, mode: Any, data_format: Any, keepdims: Any) -> Reading:
    layout, mode = read_layout("x", x.shape, data_format, refuse_three_axes=True), read_mode(mode)
    fold = Fold.MAX if mode in MAX_MODES else Fold.SUM
    shape = layout._replace(spatial=(1,) * layout.rank if read_flag("keepdims", keepdims) else ()).shape
    y = Form(shape, pooling_dtypes(x.dtype, fold)[1])
    return Reading(y, mode, layout.format, layout=layout, fold=fold, shape=shape)


def plan_global_pool(key: Key, x: Tensor, *, layout: Layout, fold: Fold, shape: Shape) -> Tensor:
    return perform(key, Planes(x, layout, fold)).values.at(0, shape)
