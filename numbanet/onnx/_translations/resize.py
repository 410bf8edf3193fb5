"""Resize, which in ONNX may work on any axes, and its forerunner Upsample."""

import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from ..._core.arrays import is_float
from ..._core.sizes import is_open
from ..._ops.resize.api import resample
from ..._ops.resize.sampling import read_fraction
from .._arguments import choice, known, known_axes, known_sizes
from .._assumptions import are_same, fixed, is_at_least
from .._operators import operator
from .._values import Value, expanded, in_dtype

_METHODS = "nearest", "linear", "cubic"
_ROUNDINGS = {
    "round_prefer_floor": "round_half_down",
    "round_prefer_ceil": "round_half_up",
    "floor": "floor",
    "ceil": "ceil",
}
_SPELLED_ALIKE = ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "asymmetric", "align_corners")
_COORDINATES = {
    **{name: name for name in _SPELLED_ALIKE},
    "tf_crop_and_resize": "crop_and_resize",
    "tf_half_pixel_for_nn": "half_pixel",
}
# tf_half_pixel_for_nn lies half a cell beyond half_pixel, which another rounding makes up for.
_SHIFTED_ROUNDINGS = {"floor": "round_half_up", "round_prefer_floor": "ceil"}


class _Target(NamedTuple):
    """What becomes of one axis."""

    size: int
    scale: Fraction | None = Fraction(1)  # None: the quotient of the sizes, which are open
    roi: tuple[float, float] = (0, 1)


def _by_scale(cells: int, scale: float) -> _Target:
    """The size is ONNX Runtime's, which multiplies in float32. Exporters count on how that rounds."""
    factor = np.float32(scale)
    if is_open(cells) and 0 < factor < np.inf:
        meant = read_fraction("each of scales", factor)
        # Within these bounds, the rounded product passes no whole number, and falls short of none.
        is_near = Fraction(float(factor)) >= meant * (1 - Fraction(1, 1 << 25))
        if is_near and is_at_least(1 << 22, cells * meant.numerator):
            return _Target(cells * meant.numerator // meant.denominator, meant)
    cells = fixed(cells)
    if not 0 < factor < np.inf or (product := factor * np.float32(cells)) == np.inf:
        raise ValueError(f"each of scales must be positive and give a finite size, but one is {scale}")
    size = int(product)
    is_quotient = cells and np.float32(size / cells) == factor
    return _Target(size, Fraction(size, cells) if is_quotient else read_fraction("each of scales", factor))


def _by_sizes(cells: list[int], sizes: list[int], policy: str) -> list[_Target]:
    if not all(is_at_least(size, 0) for size in sizes):
        raise ValueError(f"sizes must not be negative, but is {sizes}")
    if policy == "stretch" and is_open(*cells, *sizes):
        return [_Target(size, None) for size in sizes]
    cells, sizes = list(map(fixed, cells)), list(map(fixed, sizes))
    scales = [Fraction(size, count) if count else Fraction(1) for size, count in zip(sizes, cells)]
    pick = choice("keep_aspect_ratio_policy", policy, {"stretch": None, "not_larger": min, "not_smaller": max})
    if pick is None:
        return list(map(_Target, sizes, scales))
    return [_Target(math.floor(count * pick(scales) + Fraction(1, 2)), pick(scales)) for count in cells]


def _on_axes(x: Value, targets: list[_Target], options: dict[str, Any]) -> Value:
    changed = [
        axis
        for axis, (size, scale, roi) in enumerate(targets)
        if scale not in (1, None) or roi != (0, 1) or not are_same(size, x.shape[axis])
    ]
    if not changed:
        return x
    if any(are_same(target.size, 0) for target in targets):
        return expanded(np.zeros((), x.dtype), tuple(target.size for target in targets))
    for data_format, spatial in (("channels_first", range(2, x.ndim)), ("channels_last", range(1, x.ndim - 1))):
        if len(spatial) <= 3 and all(axis in spatial for axis in changed):
            sizes, scales, rois = zip(*[targets[axis] for axis in spatial])
            roi = rois if options["coordinate_mode"] == "crop_and_resize" else None
            factors: Any = None if None in scales else scales
            return resample(x, sizes, factors, roi=roi, data_format=data_format, **options)
    for axis in changed:
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        x = x.reshape(math.prod(before), x.shape[axis], math.prod(after))
        x = _on_axes(x, [_Target(x.shape[0]), targets[axis], _Target(x.shape[2])], options)
        x = x.reshape(*before, x.shape[1], *after)
    return x


@operator("Resize")
def resize(
    x: Value,
    roi: Value = None,
    scales: Value = None,
    sizes: Value = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    antialias: int = 0,
    axes: list[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
    opset: int,
) -> Value:
    if opset < 11:
        return upsample(x, roi, mode=mode)  # the second input held the scales then
    coordinates = choice("coordinate_transformation_mode", coordinate_transformation_mode, _COORDINATES)
    options: dict[str, Any] = {"method": choice("mode", mode, _METHODS), "coordinate_mode": coordinates}
    is_shifted, crops = coordinate_transformation_mode == "tf_half_pixel_for_nn", coordinates == "crop_and_resize"
    if mode == "nearest":
        options["nearest_mode"] = choice("nearest_mode", nearest_mode, _SHIFTED_ROUNDINGS if is_shifted else _ROUNDINGS)
    elif is_shifted:
        raise ValueError(f"tf_half_pixel_for_nn is for mode 'nearest', not {mode!r}")
    else:
        options |= {"antialias": bool(antialias), "exclude_outside": bool(exclude_outside)}
    options |= {"cubic_coeff": cubic_coeff_a} if mode == "cubic" else {}
    options |= {"extrapolation_value": extrapolation_value} if crops else {}

    axes = known_axes(axes or None, x.ndim)
    sizes, scales, roi = known_sizes(sizes), known(scales), (known(roi) if crops else [])
    if len(sizes + scales) != len(axes) or (sizes and scales) or len(roi) not in (0, 2 * len(axes)):
        raise ValueError(f"either sizes or scales must hold a number, and roi two, for each of {len(axes)} axes")
    cells, targets = [x.shape[axis] for axis in axes], list(map(_Target, x.shape))
    found = _by_sizes(cells, sizes, keep_aspect_ratio_policy) if sizes else list(map(_by_scale, cells, scales))
    for axis, target, region in zip(axes, found, list(zip(roi, roi[len(axes) :])) or [(0, 1)] * len(axes)):
        targets[axis] = target._replace(roi=region)
    y = _on_axes(x, targets, options)
    # Truncating would turn a flat 255 into 254 wherever the weights sum to a hair less than 1.
    return in_dtype(np.rint(y) if is_float(y.dtype) and not is_float(x.dtype) else y, x.dtype)


@operator("Upsample")
def upsample(x: Value, scales: Value, *, mode: str = "nearest") -> Value:
    # These opsets name no rounding. Their runtimes round down when enlarging, and up when shrinking.
    for rounding, limit in (("ceil", min), ("floor", max)):
        part = [limit(scale, 1) for scale in known(scales)]
        x = resize(
            x, None, part, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode=rounding, opset=11
        )
    return x
