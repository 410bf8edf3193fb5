"""What padding is filled with: the modes of `pad`, and which cell of the data each padded cell repeats."""

from typing import Any

import numpy as np

from ..._core.enums import PaddingMode
from ..._core.options import read_enum
from ..._runtime.memory import require_memory

NO_SOURCE = -1


def read_padding_mode(name: str, value: Any) -> PaddingMode | str:
    """A `PaddingMode`, "edge" or "wrap"."""
    return read_enum(name, value, PaddingMode, also={"edge": "edge", "wrap": "wrap"})


def repetition(size: int, mode: PaddingMode | str) -> tuple[int, int]:
    """(period, mirror): position p repeats the lesser of p % period and mirror - p % period.

    With a period of 1 it repeats the nearest edge, and with a period of 0 it holds the constant.
    """
    if mode is PaddingMode.CONSTANT:
        return 0, 0
    if mode == "edge" or size <= 1:
        return 1, 0
    if mode == "wrap":
        return size, 2 * size
    return (2 * size, 2 * size - 1) if mode is PaddingMode.SYMMETRIC else (2 * size - 2, 2 * size - 2)


def border_indices(size: int, before: int, after: int, mode: PaddingMode | str) -> np.ndarray:
    """For each added cell of an axis, its position in the data as int64; `NO_SOURCE` where it holds the constant."""
    require_memory(8 * (before + after), "the index of a padded axis")
    positions, (period, mirror) = np.r_[-before:0, size : size + after].astype(np.int64), repetition(size, mode)
    if period == 0 or positions.size == 0:
        return np.full_like(positions, NO_SOURCE)
    require_cells(size, mode)
    return positions.clip(0, size - 1) if period == 1 else np.minimum(positions % period, mirror - positions % period)


def require_cells(size: int, mode: PaddingMode | str) -> None:
    if size == 0 and mode is not PaddingMode.CONSTANT:
        raise ValueError("an empty axis has nothing to repeat: only the constant mode can pad it")
