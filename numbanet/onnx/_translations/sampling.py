"""Operators that read images at computed places, in NumPy: the onnx package has them very slow or not at all."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np

from ..._core.arrays import FLOAT32
from .._arguments import choice
from .._operators import numpy_operator
from .._values import Value, widened


def _reflected(position: np.ndarray, low: float, high: float) -> np.ndarray:
    return high - abs((position - low) % (2 * (high - low)) - (high - low)) if high > low else np.zeros_like(position)


def _cubic(distance: np.ndarray, a: float = -0.75) -> np.ndarray:
    near, far = ((a + 2) * distance - (a + 3)) * distance**2 + 1, a * (distance - 1) * (distance - 2) ** 2
    return np.where(distance <= 1, near, far)


_WEIGHTS: dict[int, Callable[[np.ndarray], np.ndarray]] = {1: np.ones_like, 2: lambda distance: 1 - distance, 4: _cubic}


def _taps(place: np.ndarray, size: int, count: int, padding: str, aligned: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Along one axis, the cells that each point reads, and their weights. Cell `size` stands for the zeros outside."""
    ends = (0, size - 1) if aligned else (-0.5, size - 0.5)
    position = (place + 1) / 2 * (size - 1) if aligned else ((place + 1) * size - 1) / 2

    def inside(position: np.ndarray) -> np.ndarray:
        position = _reflected(position, *ends) if padding == "reflection" else position
        return position if padding == "zeros" else np.clip(position, 0, size - 1)

    position = position if count == 4 else inside(position)
    first, taps = np.rint(position) if count == 1 else np.floor(position) - (count // 2 - 1), []
    for cell in (first + offset for offset in range(count)):
        weight, cell = _WEIGHTS[count](abs(position - cell)), np.rint(inside(cell))
        taps.append((np.where((cell >= 0) & (cell < size), cell, size).astype(np.intp), weight))
    return taps


@numpy_operator("GridSample")
def grid_sample(
    x: np.ndarray, grid: np.ndarray, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> np.ndarray:
    count = choice("mode", mode, {"nearest": 1, "linear": 2, "bilinear": 2, "cubic": 4, "bicubic": 4})
    padding = choice("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    if x.ndim < 3 or grid.ndim != x.ndim or (len(grid), grid.shape[-1]) != (len(x), x.ndim - 2):
        raise ValueError(f"a grid of shape {grid.shape} does not fit data of shape {x.shape}")
    places = np.moveaxis(widened(grid), -1, 0)[::-1]
    axes = [_taps(place, size, count, padding, align_corners) for place, size in zip(places, x.shape[2:])]
    pixels = np.pad(np.moveaxis(x, 1, -1), [(0, 0), *[(0, 1)] * (x.ndim - 2), (0, 0)])
    entries = np.arange(len(x)).reshape(-1, *[1] * (x.ndim - 2))
    y: Value = 0
    for taps in itertools.product(*axes):
        cells, weights = zip(*taps)
        values = pixels[entries, *cells]
        y = values if count == 1 else y + values * functools.reduce(np.multiply, weights)[..., None]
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
