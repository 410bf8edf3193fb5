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


def source_indices(size: int, before: int, after: int, mode: PaddingMode | str) -> np.ndarray:
    """For each cell of a padded axis, its position in the data as int64; `NO_SOURCE` where it holds the constant."""
    require_memory(8 * (before + size + after), "the index of a padded axis")
    return _sources(np.arange(-before, size + after, dtype=np.int64), size, mode)


def border_indices(size: int, before: int, after: int, mode: PaddingMode | str) -> np.ndarray:
    """`source_indices` of the added cells alone."""
    require_memory(8 * (before + after), "the index of a padded axis")
    return _sources(np.r_[-before:0, size : size + after].astype(np.int64), size, mode)


def _sources(position: np.ndarray, size: int, mode: PaddingMode | str) -> np.ndarray:
    if mode is PaddingMode.CONSTANT or position.size == 0:
        return np.where((position >= 0) & (position < size), position, NO_SOURCE)
    if size == 0:
        raise ValueError("an empty axis has nothing to repeat: only the constant mode can pad it")
    if mode == "edge" or size == 1:
        return position.clip(0, size - 1)
    if mode == "wrap":
        return position % size
    edge_repeats = mode is PaddingMode.SYMMETRIC
    period = 2 * size if edge_repeats else 2 * size - 2
    position %= period
    return np.minimum(position, period - edge_repeats - position)
