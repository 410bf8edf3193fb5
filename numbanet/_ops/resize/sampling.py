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
from ..._runtime.memory import require_memory

_LARGEST_DENOMINATOR = 10**6
# For each entry of a table, with NumPy's intermediates. Positions may be Python's integers.
TABLE_BYTES, _POSITION_BYTES = 64, 256
_HALF = Fraction(1, 2)
_NAMED_MODES = {name: name for name in ("pytorch_half_pixel", "half_pixel_symmetric", "pytorch_antialias_corners")}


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

    @property
    def ratio(self) -> Fraction:
        """Input cells per output cell."""
        return Fraction(self.size, self.outputs) if self.factor is None else 1 / self.factor


def _read_finite(name: str, value: Any) -> float:
    if not math.isfinite(number := read_number(name, value)):
        raise ValueError(f"{name} must be finite, not {value!r}")
    return number


def read_fraction(name: str, value: Any) -> Fraction:
    """The fraction that `value` stands for."""
    exact = Fraction(_read_finite(name, value))
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, np.float32 | np.float16):  # so coarse that 100/3 would be taken for another fraction
        nearest = (exact.limit_denominator(1 << bits) for bits in itertools.count())
        return next(fraction for fraction in nearest if type(value)(float(fraction)) == value)
    return value if isinstance(value, Fraction) else exact.limit_denominator(_LARGEST_DENOMINATOR)


def read_sampling(options: dict[str, Any]) -> Sampling:
    read_number("extrapolation_value", options["extrapolation_value"])
    further_modes = {**_NAMED_MODES, "tf_crop_and_resize": Coordinates.CROP_AND_RESIZE}
    sampling = Sampling(
        read_enum("method", options["method"], ResizeMethod),
        read_enum("coordinate_mode", options["coordinate_mode"], Coordinates, also=further_modes),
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
    roi = [(0, 1)] * rank if roi is None else roi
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
    """Position o is exactly numerators[o] / denominator."""

    numerators: np.ndarray
    denominator: int

    @classmethod
    def evenly(cls, start: Fraction, step: Fraction, count: int) -> "Positions":
        require_memory(_POSITION_BYTES * count, f"a table of {count:,} positions")
        denominator = 2 * math.lcm(start.denominator, step.denominator)  # even, so that a half is exact too
        fits = (abs(start) + abs(step) * count + 1) * denominator < 1 << 62
        numbers = np.arange(count).astype(np.int64 if fits else object)
        return cls(numbers * int(step * denominator) + int(start * denominator), denominator)

    def within(self, size: int) -> np.ndarray:
        return (self.numerators >= 0) & (self.rounded(NearestMode.CEIL) < size)

    def rounded(self, mode: NearestMode) -> np.ndarray:
        whole, half = self.denominator, self.denominator // 2
        shift = {"FLOOR": 0, "CEIL": whole - 1, "ROUND_HALF_UP": half, "ROUND_HALF_DOWN": half - 1}[mode.name]
        return np.clip((self.numerators + shift) // whole, -2 * LARGEST_SIZE, 2 * LARGEST_SIZE).astype(np.int64)

    def split(self) -> tuple[np.ndarray, np.ndarray]:
        """The cell that each position is in, and how far past its start."""
        return self.rounded(NearestMode.FLOOR), (self.numerators % self.denominator / self.denominator).astype(float)


def ratio_under(axis: Scaling, mode: Coordinates | str) -> Fraction:
    """To antialias, PyTorch takes its step from the corners, but does not align them."""
    if mode == "pytorch_antialias_corners":
        return Fraction(axis.size - 1, axis.outputs - 1) if axis.outputs > 1 else Fraction(0)
    return axis.ratio


def positions(axis: Scaling, mode: Coordinates | str) -> Positions:
    (size, outputs, _, (low, high)), ratio = axis, ratio_under(axis, mode)
    start, step = (ratio - 1) / 2, ratio
    if mode is Coordinates.ASYMMETRIC or (mode == "pytorch_half_pixel" and outputs == 1):
        start = Fraction(0)
    elif mode == "half_pixel_symmetric":
        start += (size - outputs * ratio) / 2
    elif mode is Coordinates.CROP_AND_RESIZE and outputs == 1:
        start = (low + high) * _HALF * (size - 1)
    elif mode in (Coordinates.ALIGN_CORNERS, Coordinates.CROP_AND_RESIZE):
        start, step = low * (size - 1), (high - low) * (size - 1) / max(outputs - 1, 1)
    return Positions.evenly(start, step, outputs)
