"""Reads the options of `resize`, and works out in exact fractions where each output cell lies in the input."""

import itertools
import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from ..._core.enums import CoordinateTransformMode as Coordinates
from ..._core.enums import NearestMode, ResizeMethod
from ..._core.options import LARGEST_SIZE, is_sequence, read_enum, read_flag, read_number, read_sizes
from ..._core.sizes import Shape, is_below, is_empty, is_open
from ..._core.windows import ceil_div
from ..._primitives.taps.ramps import LARGEST_DENOMINATOR

_MOST_PARTS = 10**6  # the largest denominator of a `scale` or a `roi`
_WHOLE_AXIS = Fraction(0), Fraction(1)
_NAMED_MODES = {name: name for name in ("pytorch_half_pixel", "half_pixel_symmetric", "pytorch_antialias_corners")}
_FURTHER_MODES = {**_NAMED_MODES, "tf_crop_and_resize": Coordinates.CROP_AND_RESIZE}


class Sampling(NamedTuple):
    method: ResizeMethod
    coordinate_mode: Coordinates | str
    nearest_mode: NearestMode
    cubic_coeff: float
    antialias: bool
    exclude_outside: bool
    extrapolation_value: Any


class Scaling(NamedTuple):
    """One axis."""

    size: int
    outputs: int
    factor: Fraction | None  # None: that of the sizes
    region: tuple[Fraction, Fraction]


def _read_finite(name: str, value: Any) -> float:
    if not abs(number := read_number(name, value)) < math.inf:
        raise ValueError(f"{name} must be finite, not {value!r}")
    return number


def read_fraction(name: str, value: Any) -> Fraction:
    """The fraction that `value` stands for."""
    if type(value) is Fraction or (type(value) is int and abs(value) <= LARGEST_SIZE):
        return value  # type: ignore[return-value]  # an integer has a numerator and a denominator too
    exact = Fraction(_read_finite(name, value))
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, np.float32 | np.float16):  # so coarse that 100/3 would be taken for another fraction
        nearest = (exact.limit_denominator(1 << bits) for bits in itertools.count())
        return next(fraction for fraction in nearest if type(value)(float(fraction)) == value)
    return value if isinstance(value, Fraction) else exact.limit_denominator(_MOST_PARTS)


def read_sampling(options: dict[str, Any]) -> Sampling:
    read_number("extrapolation_value", options["extrapolation_value"])
    sampling = Sampling(
        read_enum("method", options["method"], ResizeMethod),
        read_enum("coordinate_mode", options["coordinate_mode"], Coordinates, also=_FURTHER_MODES),
        read_enum("nearest_mode", options["nearest_mode"], NearestMode),
        _read_finite("cubic_coeff", options["cubic_coeff"]),
        read_flag("antialias", options["antialias"]),
        read_flag("exclude_outside", options["exclude_outside"]),
        options["extrapolation_value"],
    )
    crops = sampling.coordinate_mode is Coordinates.CROP_AND_RESIZE
    if options["roi"] is not None and not crops:
        raise ValueError(f"roi needs coordinate_mode='crop_and_resize', not {options['coordinate_mode']!r}")
    if crops and sampling.method is ResizeMethod.AREA:
        raise ValueError("coordinate_mode='crop_and_resize' needs method 'linear', 'nearest' or 'cubic', not 'area'")
    return sampling


def _read_regions(roi: Any, rank: int) -> list[tuple[Fraction, Fraction]]:
    if roi is None:
        return [_WHOLE_AXIS] * rank
    if not is_sequence(roi) or len(roi) != rank or any(not is_sequence(pair) or len(pair) != 2 for pair in roi):
        raise ValueError(f"roi must have a (start, end) pair for each of {rank} spatial axes, not {roi!r}")
    return [(read_fraction("roi", start), read_fraction("roi", end)) for start, end in roi]


def _scaled(cells: int, factor: Fraction | int) -> int:
    return cells * factor.numerator // factor.denominator if isinstance(factor, Fraction) else cells * factor


def read_scalings(spatial: Shape, size: Any, scale: Any, roi: Any) -> list[Scaling]:
    """Given both, `size` counts the outputs and `scale` places them. Sizes may be open, and so may a whole `scale`."""
    rank = len(spatial)
    if is_empty(spatial):
        raise ValueError(f"x has spatial axes {spatial}, and an empty one cannot be resized")
    if scale is None:
        return list(map(Scaling, spatial, read_sizes("size", size, rank), [None] * rank, _read_regions(roi, rank)))
    given = scale if is_sequence(scale) else [scale] * rank
    factors = [factor if is_open(factor) else read_fraction("scale", factor) for factor in given]
    if len(factors) != rank:
        raise ValueError(f"scale must be one number or {rank}, one per spatial axis, not {scale!r}")
    outputs = tuple(map(_scaled, spatial, factors)) if size is None else read_sizes("size", size, rank)
    is_positive = all(is_open(factor) or factor > 0 for factor in factors)
    if not is_positive or any(is_below(count, 1) or is_below(LARGEST_SIZE, count) for count in outputs):
        raise ValueError(
            f"scale must give each of the spatial axes {spatial} from 1 to 2**48 cells; {scale!r} does not"
        )
    return list(map(Scaling, spatial, outputs, factors, _read_regions(roi, rank)))


class Positions(NamedTuple):
    """Output o lies at exactly (start + o·step)/denominator, and `ratio`/denominator cells make one output."""

    start: int
    step: int
    ratio: int
    denominator: int  # even, so that a half is exact too

    def within(self, size: int, outputs: int) -> range:
        """The outputs that lie between the first cell and the last."""
        low, high = -self.start, (size - 1) * self.denominator - self.start
        if self.step == 0:
            return range(outputs if low <= 0 <= high else 0)
        low, high = (low, high) if self.step > 0 else (high, low)
        return range(outputs)[max(ceil_div(low, self.step), 0) : max(high // self.step + 1, 0)]

    def for_kernels(self, live: range) -> "Positions":
        """The same for these outputs, in numbers that a `Ramp` takes: rounded up, if fractions need over 60 bits."""
        start, step, ratio, denominator = self
        if len(live) <= 1:
            start, step = (start + live[0] * step - live[0] * denominator if live else 0), denominator
        excess = 2 * max(abs(step), denominator) // LARGEST_DENOMINATOR
        if not excess:
            return Positions(start, step, ratio, denominator)
        smaller = 2 * ceil_div(denominator, 4 * excess)
        first, step, ratio = (ceil_div(x * smaller, denominator) for x in (start + live.start * step, step, ratio))
        return Positions(first - live.start * step, step, ratio, smaller)


def positions(axis: Scaling, mode: Coordinates | str) -> Positions:
    size, outputs, factor, (low, high) = axis
    cells, per = (size, outputs) if factor is None else (factor.denominator, factor.numerator)
    if mode == "pytorch_antialias_corners":  # PyTorch then takes its step from the corners, but does not align them
        cells, per = (size - 1, outputs - 1) if outputs > 1 else (0, 1)
    if mode is Coordinates.ALIGN_CORNERS or mode is Coordinates.CROP_AND_RESIZE:
        unit, gaps = low.denominator * high.denominator, max(outputs - 1, 1)
        first, last = (edge.numerator * (unit // edge.denominator) * (size - 1) * per for edge in (low, high))
        start = first + last if outputs == 1 and mode is Coordinates.CROP_AND_RESIZE else 2 * first * gaps
        whole = start, 2 * (last - first), 2 * cells * unit * gaps, 2 * per * unit * gaps
    elif mode is Coordinates.ASYMMETRIC or (mode == "pytorch_half_pixel" and outputs == 1):
        whole = 0, 2 * cells, 2 * cells, 2 * per
    else:
        centring = size * per - outputs * cells if mode == "half_pixel_symmetric" else 0
        whole = cells - per + centring, 2 * cells, 2 * cells, 2 * per
    common = math.gcd(*whole[:3], whole[3] // 2)
    return Positions(*[number // common for number in whole])
