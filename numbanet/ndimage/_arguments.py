"""What SciPy's arguments may be, and what `output` stands for."""

from collections.abc import Sequence
from typing import Any, SupportsFloat, TypeAlias, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from .._core.arrays import canonical, read_dtype, require_numeric

_Item = TypeVar("_Item")
PerAxis: TypeAlias = _Item | Sequence[_Item]
Axes = int | Sequence[int] | None
Number = SupportsFloat
Output = np.ndarray | DTypeLike | None
Array = Any  # whatever `np.asarray` takes, or a stand-in


def read_output(output: Output) -> tuple[np.dtype | None, np.ndarray | None]:
    """The result's dtype, if it is not the input's, and the array to fill."""
    if output is None:
        return None, None
    if not isinstance(output, np.ndarray):
        return read_dtype("output", output), None
    require_numeric("output", output.dtype)
    return canonical(output.dtype), output


def one_axis(axis: int) -> int:
    if not isinstance(axis, int | np.integer):
        raise TypeError(f"axis must be an integer, not {axis!r}")
    return axis
