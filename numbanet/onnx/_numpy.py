"""Operators that NumPy runs between two programs, where the onnx package has them wrong, very slow or not at all."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from .._core.arrays import FLOAT32, is_half
from .._core.options import read_axis
from ._operators import choice, numpy_operator


def _number(x: np.ndarray | None, default: float) -> float:
    return default if x is None or not x.size else x.item()


@numpy_operator("NonZero")
def non_zero(x: np.ndarray) -> np.ndarray:
    return np.array(np.nonzero(x), np.int64) if x.ndim else np.empty((0, np.count_nonzero(x)), np.int64)


@numpy_operator("TopK")
def top_k(
    x: np.ndarray, count: np.ndarray | None = None, *, k: int = 0, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Among equals the first wins, and NaN is the largest."""
    k, axis = int(_number(count, k)), read_axis("axis", axis, x.ndim)
    if not 0 <= k <= (size := x.shape[axis]):
        raise ValueError(f"k is {k}, but the axis has {size} cells")
    rows = np.moveaxis(x.astype(FLOAT32) if is_half(x.dtype) else x, axis, -1)
    positions = np.broadcast_to(np.arange(size), rows.shape)
    if 0 < 8 * k < size and not np.isnan(rows).any():  # most cells are not worth sorting
        limit = np.partition(rows, place := size - k if largest else k - 1)[..., place, None]
        beyond, tied = rows > limit if largest else rows < limit, rows == limit
        chosen = beyond | tied & (tied.cumsum(-1, np.int32) <= k - beyond.sum(-1, keepdims=True))
        rows, positions = (each[chosen].reshape(*rows.shape[:-1], k) for each in (rows, positions))
    order = (
        rows.shape[-1] - 1 - np.argsort(rows[..., ::-1], kind="stable")[..., ::-1]
        if largest
        else rows.argsort(kind="stable")
    )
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
    selected, overlap = [], _number(most_overlap, 0)
    for entry, kind in np.argwhere(are_candidates.any(-1)):
        candidates = np.flatnonzero(are_candidates[entry, kind])
        order = candidates[np.argsort(-scores[entry, kind, candidates], kind="stable")]
        kept = itertools.islice(_surviving(low[entry], high[entry], order, overlap), max(int(_number(most, 0)), 0))
        selected += [(entry, kind, box) for box in kept]
    return np.array(selected, np.int64).reshape(-1, 3)


def _reflected(position: np.ndarray, low: float, high: float) -> np.ndarray:
    return high - abs((position - low) % (2 * (high - low)) - (high - low)) if high > low else np.zeros_like(position)


def _cubic(distance: np.ndarray, a: float = -0.75) -> np.ndarray:
    near, far = ((a + 2) * distance - (a + 3)) * distance**2 + 1, a * (distance - 1) * (distance - 2) ** 2
    return np.where(distance <= 1, near, far)


def _taps(place: np.ndarray, size: int, count: int, padding: str, aligned: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Along one axis, the cells that each point reads, and their weights. Cell `size` stands for the zeros outside."""
    ends = (0, size - 1) if aligned else (-0.5, size - 0.5)
    position = (place + 1) / 2 * (size - 1) if aligned else ((place + 1) * size - 1) / 2

    def inside(position: np.ndarray) -> np.ndarray:
        return (
            position
            if padding == "zeros"
            else np.clip(_reflected(position, *ends) if padding == "reflection" else position, 0, size - 1)
        )

    position = position if count == 4 else inside(position)
    first, taps = np.rint(position) if count == 1 else np.floor(position) - (count // 2 - 1), []
    for cell in (first + offset for offset in range(count)):
        weight = (
            np.ones_like(cell)
            if count == 1
            else 1 - abs(position - cell)
            if count == 2
            else _cubic(abs(position - cell))
        )
        cell = np.rint(inside(cell))
        taps.append((np.where((cell >= 0) & (cell < size), cell, size).astype(np.intp), weight))
    return taps


@numpy_operator("GridSample")
def grid_sample(
    x: np.ndarray, grid: np.ndarray, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> np.ndarray:
    count = choice("mode", mode, {"nearest": 1, "linear": 2, "bilinear": 2, "cubic": 4, "bicubic": 4})
    padding = choice("padding_mode", padding_mode, {name: name for name in ("zeros", "border", "reflection")})
    if x.ndim < 3 or grid.ndim != x.ndim or (len(grid), grid.shape[-1]) != (len(x), x.ndim - 2):
        raise ValueError(f"a grid of shape {grid.shape} does not fit data of shape {x.shape}")
    places = np.moveaxis(grid.astype(FLOAT32) if is_half(grid.dtype) else grid, -1, 0)[::-1]
    axes = [_taps(place, size, count, padding, align_corners) for place, size in zip(places, x.shape[2:])]
    pixels = np.pad(np.moveaxis(x, 1, -1), [(0, 0), *[(0, 1)] * (x.ndim - 2), (0, 0)])
    entries = np.arange(len(x)).reshape(-1, *[1] * (x.ndim - 2))
    y = sum(
        pixels[entries, *cells] * math.prod(weights)[..., None] if count > 1 else pixels[entries, *cells]
        for cells, weights in (zip(*taps) for taps in itertools.product(*axes))
    )
    return np.moveaxis(y, -1, 1).astype(x.dtype)


@numpy_operator("MaxRoiPool")
def max_roi_pool(x: np.ndarray, rois: np.ndarray, *, pooled_shape: list[int], spatial_scale: float = 1) -> np.ndarray:
    y = np.zeros((len(rois), x.shape[1], *pooled_shape), x.dtype)
    corners = rois[:, 1:].astype(FLOAT32) * spatial_scale
    corners = np.trunc(corners + np.copysign(0.5, corners)).astype(np.int64)

    def bins(first: int, last: int, count: int) -> Iterator[slice]:
        edges = np.arange(count + 1, dtype=FLOAT32) * (np.float32(max(last - first + 1, 1)) / count)
        return (
            slice(max(first + math.floor(a), 0), max(first + math.ceil(b), 0)) for a, b in itertools.pairwise(edges)
        )

    for pooled, entry, (left, top, right, bottom) in zip(y, rois[:, 0].astype(np.int64), corners):
        if not 0 <= entry < len(x):
            raise ValueError(f"a region lies in image {entry} of {len(x)}")
        rows, columns = bins(top, bottom, pooled_shape[0]), bins(left, right, pooled_shape[1])
        for (i, down), (j, across) in itertools.product(enumerate(rows), enumerate(columns)):
            if (cells := x[entry, :, down, across]).size:
                pooled[:, i, j] = cells.max((1, 2))
    return y


@numpy_operator("STFT")
def short_time_spectra(
    signal: np.ndarray,
    step: np.ndarray,
    window: np.ndarray | None = None,
    length: np.ndarray | None = None,
    *,
    onesided: int = 1,
) -> np.ndarray:
    samples = signal.astype(np.float64).reshape(*signal.shape[:2], signal.shape[2] if signal.ndim > 2 else 1)
    samples = samples[..., 0] if samples.shape[2] == 1 else samples[..., 0] + 1j * samples[..., 1]
    size = int(_number(length, samples.shape[1] if window is None else len(window)))
    if step.item() < 1:
        raise ValueError(f"frame_step must be positive, not {step.item()}")
    frames = np.lib.stride_tricks.sliding_window_view(samples, size, 1)[:, :: step.item()]
    spectra = (np.fft.rfft if onesided else np.fft.fft)(
        frames if window is None else frames * window.astype(np.float64)
    )
    return np.stack([spectra.real, spectra.imag], -1).astype(signal.dtype)
