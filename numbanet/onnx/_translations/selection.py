"""Operators that pick cells by their values, in NumPy: the onnx package has them wrong or very slow."""

import itertools
from collections.abc import Iterator

import numpy as np

from ..._core.options import read_axis
from .._arguments import number_or
from .._operators import numpy_operator
from .._values import widened


@numpy_operator("NonZero")
def non_zero(x: np.ndarray) -> np.ndarray:
    return np.array(np.nonzero(x), np.int64) if x.ndim else np.empty((0, np.count_nonzero(x)), np.int64)


@numpy_operator("TopK")
def top_k(
    x: np.ndarray, count: np.ndarray | None = None, *, k: int = 0, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Among equals the first wins, and NaN is the largest."""
    k, axis = int(number_or(count, k)), read_axis("axis", axis, x.ndim)
    size = x.shape[axis]
    if not 0 <= k <= size:
        raise ValueError(f"k is {k}, but the axis has {size} cells")
    rows = np.moveaxis(widened(x), axis, -1)
    positions = np.broadcast_to(np.arange(size), rows.shape)
    if 0 < 8 * k < size and not np.isnan(rows).any():  # most cells are not worth sorting
        limit = np.partition(rows, place := size - k if largest else k - 1)[..., place, None]
        beyond, tied = rows > limit if largest else rows < limit, rows == limit
        chosen = beyond | tied & (tied.cumsum(-1, np.int32) <= k - beyond.sum(-1, keepdims=True))
        rows, positions = (each[chosen].reshape(*rows.shape[:-1], k) for each in (rows, positions))
    order = np.argsort(rows[..., ::-1] if largest else rows, kind="stable")
    order = rows.shape[-1] - 1 - order[..., ::-1] if largest else order
    positions = np.moveaxis(np.take_along_axis(positions, order[..., :k], -1), -1, axis).astype(np.int64)
    return np.take_along_axis(x, positions, axis), positions


def _surviving(low: np.ndarray, high: np.ndarray, order: np.ndarray, most_overlap: float) -> Iterator[int]:
    areas = (high - low).prod(-1)
    while order.size:
        best, order = order[0], order[1:]
        yield best
        shared = np.maximum(np.minimum(high[order], high[best]) - np.maximum(low[order], low[best]), 0).prod(-1)
        order = order[~(shared / (areas[order] + areas[best] - shared) > most_overlap)]


@numpy_operator("NonMaxSuppression")
def suppress(
    boxes: np.ndarray,
    scores: np.ndarray,
    most: np.ndarray | None = None,
    most_overlap: np.ndarray | None = None,
    least_score: np.ndarray | None = None,
    *,
    center_point_box: int = 0,
) -> np.ndarray:
    if scores.ndim != 3 or boxes.shape != (len(scores), scores.shape[2], 4):
        raise ValueError(f"boxes of shape {boxes.shape} do not fit scores of shape {scores.shape}")
    a, b = boxes[..., :2], boxes[..., 2:]
    low, high = (a - b / 2, a + b / 2) if center_point_box else (np.minimum(a, b), np.maximum(a, b))
    are_candidates = scores > least_score.item() if least_score is not None and least_score.size else scores == scores
    selected, overlap = [], number_or(most_overlap, 0)
    for entry, kind in np.argwhere(are_candidates.any(-1)):
        candidates = np.flatnonzero(are_candidates[entry, kind])
        order = candidates[np.argsort(-scores[entry, kind, candidates], kind="stable")]
        kept = itertools.islice(_surviving(low[entry], high[entry], order, overlap), max(int(number_or(most, 0)), 0))
        selected += [(entry, kind, box) for box in kept]
    return np.array(selected, np.int64).reshape(-1, 3)
