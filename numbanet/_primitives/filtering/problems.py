"""What a filter is asked to do."""

import math
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from ..._core.enums import PaddingMode
from ..._core.tensors import Tensor


class Fold(Enum):
    """How the cells of a window become one value. NaN wins in all of them."""

    SUM = auto()  # of the cells times their weights
    MEAN = auto()
    MAXIMUM = auto()
    MINIMUM = auto()

    @property
    def is_extreme(self) -> bool:
        return self in (Fold.MAXIMUM, Fold.MINIMUM)


class Window(NamedTuple):
    """Along `axis`, output o folds `kernel` cells from o - `before` on. Every window holds some of the data."""

    axis: int
    outputs: int
    kernel: int = 1
    before: int = 0
    mode: PaddingMode | str = PaddingMode.CONSTANT
    weights: np.ndarray | None = None  # in a separable sum


class Stencil(NamedTuple):
    """Weights for all the windows' axes at once, in the order of the array's axes. For an extreme, a footprint."""

    weights: Tensor
    is_reversed: bool = False
    skips_zeros: bool = True  # so that no NaN comes through them


class Filter(NamedTuple):
    """Without a stencil, the windows apply one after another. A candidate's steps return the result."""

    x: Tensor
    windows: tuple[Window, ...]
    fold: Fold
    fill: float  # what constant padding holds
    dtype: np.dtype  # of the result
    stencil: Stencil | None = None
    slack: float | None = None  # see `Sums`; by default, what the rounding of this filter calls for

    @property
    def shape(self) -> tuple[int, ...]:
        outputs = {window.axis: window.outputs for window in self.windows}
        return tuple(outputs.get(axis, size) for axis, size in enumerate(self.x.shape))

    @property
    def area(self) -> int:
        return math.prod(window.kernel for window in self.windows)

    @property
    def reads_fill(self) -> bool:
        return any(window.mode is PaddingMode.CONSTANT and window.kernel > 1 for window in self.windows)
