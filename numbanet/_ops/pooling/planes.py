"""Global pooling, which is a reduction of each plane."""

from typing import NamedTuple

from ..._core.dispatch import Candidate, unrivalled
from ..._core.enums import ReduceMode
from ..._core.layouts import Layout
from ..._core.tensors import Tensor
from ..._primitives.folds.modes import reduced
from ..._primitives.folds.passes import FOLDS
from ..._runtime.jit import Kernel
from .folds import Cells, Fold


class Planes(NamedTuple):
    """The problem of `global_pool`. A candidate's steps return `Cells` that keep every axis."""

    x: Tensor
    layout: Layout
    fold: Fold


def _reduce(planes: Planes, kernel: Kernel) -> Cells:
    x, layout, fold = planes
    first = layout.has_batch + (layout.has_channels and not layout.channels_last)
    mode = ReduceMode.MEAN if fold is Fold.SUM else ReduceMode.MAX
    return Cells(reduced(x, mode, tuple(range(first, first + layout.rank))), None)


# The primitive chooses among its kernels for each pass.
REDUCTIONS = [Candidate(candidate.kernel, unrivalled(_reduce)) for candidate in FOLDS]
