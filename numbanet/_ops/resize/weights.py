"""Each method as a sparse matrix along one axis. The gradient is the same entries, transposed."""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from ..._core.enums import CoordinateTransformMode as Coordinates
from ..._core.enums import NearestMode, ResizeMethod
from ..._runtime.memory import require_memory
from .sampling import TABLE_BYTES, Positions, Sampling, Scaling, positions, ratio_under


class Entries(NamedTuple):
    outputs: np.ndarray
    cells: np.ndarray
    weights: np.ndarray


def _nearest(axis: Scaling, sampling: Sampling) -> tuple[np.ndarray, np.ndarray]:
    rounding = sampling.nearest_mode
    if rounding is NearestMode.NORMAL:
        rounds = sampling.coordinate_mode in (Coordinates.ALIGN_CORNERS, Coordinates.HALF_PIXEL)
        rounding = NearestMode.ROUND_HALF_UP if rounds else NearestMode.FLOOR
    return positions(axis, sampling.coordinate_mode).rounded(rounding)[:, None], np.ones((axis.outputs, 1))


def _offsets(start: int, stop: int, axis: Scaling) -> np.ndarray:
    require_memory(TABLE_BYTES * axis.outputs * (stop - start), f"a table of weights for {axis.outputs:,} cells")
    return np.arange(start, stop)


def _cubic(distance: np.ndarray, a: float) -> np.ndarray:
    """Keys' kernel, factored so that it is exactly 0 at whole distances."""
    near, far = (a + 2) * distance**2 - distance - 1, a * (distance - 2) ** 2
    return np.where(distance == 0, 1, (distance - 1) * np.where(distance < 1, near, np.where(distance < 2, far, 0)))


def _interpolation(axis: Scaling, sampling: Sampling) -> tuple[np.ndarray, np.ndarray]:
    is_cubic, ratio = sampling.method is ResizeMethod.CUBIC, ratio_under(axis, sampling.coordinate_mode)
    stretch = ratio if sampling.antialias and ratio > 1 else 1
    radius = math.ceil((2 if is_cubic else 1) * stretch)
    whole, fraction = positions(axis, sampling.coordinate_mode).split()
    offsets = _offsets(1 - radius, radius + 1, axis)
    cells, distance = whole[:, None] + offsets, np.abs(offsets - fraction[:, None]) / float(stretch)
    weights = _cubic(distance, sampling.cubic_coeff) if is_cubic else np.maximum(1 - distance, 0)
    if sampling.exclude_outside:
        weights[(cells < 0) | (cells >= axis.size)] = 0
    totals = weights.sum(axis=1, keepdims=True)
    return cells, weights / np.where(totals == 0, 1, totals)


def _area(axis: Scaling, sampling: Sampling) -> tuple[np.ndarray, np.ndarray]:
    whole, fraction = Positions.evenly(Fraction(0), axis.ratio, axis.outputs + 1).split()
    offsets = _offsets(0, math.ceil(axis.ratio) + 1, axis)
    starts, ends = fraction[:-1, None], (np.diff(whole) + fraction[1:])[:, None]
    overlaps = np.maximum(np.minimum(offsets + 1, ends) - np.maximum(offsets, starts), 0)
    return whole[:-1, None] + offsets, overlaps / overlaps.sum(axis=1, keepdims=True)


METHODS = {
    ResizeMethod.LINEAR: _interpolation,
    ResizeMethod.NEAREST: _nearest,
    ResizeMethod.CUBIC: _interpolation,
    ResizeMethod.AREA: _area,
}


def inside(axis: Scaling, sampling: Sampling) -> np.ndarray:
    """Which outputs read the input. The others, which only a crop has, take the extrapolation value."""
    if sampling.coordinate_mode is Coordinates.CROP_AND_RESIZE:
        return positions(axis, sampling.coordinate_mode).within(axis.size)
    return np.ones(axis.outputs, bool)


def entries(axis: Scaling, sampling: Sampling) -> Entries:
    """Cells beyond the edges repeat the edge. Those of weight 0 are left out, so that their NaN does not spread."""
    cells, weights = METHODS[sampling.method](axis, sampling)
    kept = (weights != 0) & inside(axis, sampling)[:, None]
    return Entries(np.nonzero(kept)[0], np.clip(cells[kept], 0, axis.size - 1), weights[kept])
