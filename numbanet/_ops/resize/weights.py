"""Each method as a banded matrix along one axis."""

from functools import partial

from ..._core.enums import CoordinateTransformMode as Coordinates
from ..._core.enums import NearestMode, ResizeMethod
from ..._primitives.taps import Band, Ramp, Taps, Weights
from .filters import AREA, CUBIC, LINEAR, NEAREST, Filter, weigh
from .sampling import Positions, Sampling, Scaling, positions

METHODS = {
    ResizeMethod.LINEAR: LINEAR,
    ResizeMethod.NEAREST: NEAREST,
    ResizeMethod.CUBIC: CUBIC,
    ResizeMethod.AREA: AREA,
}


def _rounding_shift(sampling: Sampling, denominator: int) -> int:
    mode = sampling.nearest_mode
    if mode is NearestMode.NORMAL:
        rounds = sampling.coordinate_mode in (Coordinates.ALIGN_CORNERS, Coordinates.HALF_PIXEL)
        mode = NearestMode.ROUND_HALF_UP if rounds else NearestMode.FLOOR
    half = denominator // 2
    return {"FLOOR": 0, "CEIL": denominator - 1, "ROUND_HALF_UP": half, "ROUND_HALF_DOWN": half - 1}[mode.name]


def _has_cubic_weight(at: Positions, coefficient: float, output: int, cell: int) -> bool:
    distance = abs(at.start + output * at.step - cell * at.denominator)
    return distance < at.denominator or (distance > at.denominator and coefficient != 0)


def taps_of(axis: Scaling, sampling: Sampling, *, copies: bool = False) -> Taps:
    """Only a crop has outputs that are not live. They take the extrapolation value."""
    kind, live = METHODS[sampling.method], range(axis.outputs)
    at = positions(axis, Coordinates.ASYMMETRIC if kind == AREA else sampling.coordinate_mode)
    if sampling.coordinate_mode is Coordinates.CROP_AND_RESIZE:
        live = at.within(axis.size, axis.outputs)
    start, step, ratio, cell = at = at.for_kernels(live)
    stretch = ratio if kind == AREA or (sampling.antialias and ratio > cell) else cell
    if kind == NEAREST:
        first, width = start + _rounding_shift(sampling, cell), 0
    elif kind == AREA:
        first, width = start, max(stretch - 1, 0)
    else:  # the cells strictly within the filter's radius; just one, if all positions are whole
        radius = stretch * (1 if stretch == cell and start % cell == step % cell == 0 else kind)
        first, width = start - radius + cell, 2 * radius - 1 - cell
    band = Band(axis.size, axis.outputs, first, step, width, cell, live, range(axis.size), repeats_edges=True)
    if copies:
        return Taps(band, None)
    numbers = axis.size, stretch / cell, sampling.cubic_coeff, sampling.exclude_outside
    weights = Weights(weigh, Filter(kind, Ramp.of(start, step, cell), *numbers), are_ones=kind == NEAREST)
    if kind != CUBIC:
        return Taps(band, weights)
    return Taps(band, weights, partial(_has_cubic_weight, at, sampling.cubic_coeff) if stretch == cell else None)
