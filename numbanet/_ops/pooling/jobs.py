"""The problem that the candidates of `pool` are given."""

from typing import NamedTuple

import numpy as np

from ..._core.casts import cast, float_dtypes
from ..._core.tensors import Tensor
from ..._primitives.map.promotion import sum_dtype
from .folds import Cells, Fold
from .geometry import Pooling

# Cells that a core folds in a cycle, with pixels or with channels in the lanes. Such rough costs only decide whether
# a step is worth several threads.
PIXELS_PER_CYCLE, CHANNELS_PER_CYCLE = 4, 6


def pooling_dtypes(given: np.dtype, fold: Fold) -> tuple[np.dtype, np.dtype]:
    """The dtype in which data is read, and that of the result. A maximum keeps integers and booleans."""
    return (given, given) if fold is not Fold.SUM and given.kind in "biu" else float_dtypes("x", given)


class Job(NamedTuple):
    """Fold each window of `x`, which is not empty. A candidate's steps return the `Cells`."""

    x: Tensor
    pooling: Pooling
    has_values: bool
    stored_indices: np.dtype | None  # the dtype of the indices in memory, if they are wanted
    is_reduction: bool  # whether it asks for no more than `global_pool` gives

    @property
    def index_dtype(self) -> np.dtype | None:
        """That of the indices in registers."""
        return None if self.stored_indices is None else self.pooling.position_dtype

    def dtype(self, terms: int | None = None) -> np.dtype:
        """For a kernel whose longest sum has `terms` terms; by default, all of a window."""
        read, _ = pooling_dtypes(self.x.dtype, self.pooling.fold)
        return sum_dtype(read, terms or self.pooling.taps) if self.pooling.fold is Fold.SUM else read

    def operands(self, terms: int | None = None) -> tuple[Tensor, Cells]:
        """`x` as such a kernel reads it, and new tensors for what it writes."""
        x = cast(cast(self.x, pooling_dtypes(self.x.dtype, self.pooling.fold)[0]), self.dtype(terms))
        dtypes = x.dtype if self.has_values else None, self.stored_indices
        return x, Cells(*[None if each is None else x.program.tensor(self.pooling.out_shape, each) for each in dtypes])
