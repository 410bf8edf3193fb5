"""The problem that the kernels for taps are given."""

from dataclasses import dataclass
from functools import cached_property

from ..._core.tensors import Tensor
from .periods import Pattern, find_pattern
from .taps import Taps


@dataclass(frozen=True)
class Pass:
    """Map `x`, which is [planes, rows, columns, run], to `y`. With no `rows`, that axis is missing."""

    x: Tensor
    y: Tensor
    planes: int
    rows: Taps | None
    columns: Taps
    run: int

    @cached_property
    def patterns(self) -> tuple[Pattern, Pattern] | None:
        """Those of the rows and the columns, if both have one."""
        if self.rows and (down := find_pattern(self.rows)) and (across := find_pattern(self.columns)):
            return down, across
        return None
