"""Resize, which in ONNX may work on any axes, and its forerunner Upsample."""

import math
from fractions import Fraction
from typing import Any, NamedTuple

import numbanet as nn

from .._core.options import read_axis
from ._glue import sliced
from ._operators import choice, in_dtype, known, operator

_METHODS = {"nearest": "nearest", "linear": "linear", "cubic": "cubic"}
_ROUNDINGS = {
    "round_prefer_floor": "round_half_down",
    "round_prefer_ceil": "round_half_up",
    "floor": "floor",
    "ceil": "ceil",
}
_FROM_THE_START = ("half_pixel", "pytorch_half_pixel", "asymmetric")  # positions do not depend on where the data ends
_COORDINATES = {
    **{name: name for name in (*_FROM_THE_START, "half_pixel_symmetric", "align_corners")},
    "tf_crop_and_resize": "crop_and_resize",
    "tf_half_pixel_for_nn": "half_pixel",
}
# tf_half_pixel_for_nn lies half a cell beyond half_pixel, which another rounding makes up for.
_SHIFTED_ROUNDINGS = {"floor": "round_half_up", "round_prefer_floor": "ceil"}


class _Target(NamedTuple):
    """What becomes of one axis."""

    size: int | None = None
    scale: float | None = None
    roi: tuple[float, float] = (0, 1)


def _on_axes(x: Any, targets: dict[int, _Target], options: dict[str, Any]) -> Any:
    changed = [
        axis
        for axis, (size, scale, roi) in targets.items()
        if size not in (None, x.shape[axis]) or scale not in (None, 1) or roi != (0, 1)
    ]
    if not changed:
        return x
    for data_format, spatial in (("channels_first", range(2, x.ndim)), ("channels_last", range(1, x.ndim - 1))):
        if len(spatial) <= 3 and all(axis in spatial for axis in changed):
            by_size = targets[changed[0]].size is not None
            rows = [targets.get(axis, _Target(x.shape[axis], 1)) for axis in spatial]
            sizes, scales, rois = map(list, zip(*rows))
            sampling: dict[str, Any] = {"size": sizes} if by_size else {"scale": scales}
            region: dict[str, Any] = {"roi": rois} if options["coordinate_mode"] == "crop_and_resize" else {}
            return nn.resize(x, data_format=data_format, **sampling, **region, **options)
    for axis in changed:
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        y = _on_axes(x.reshape(math.prod(before), x.shape[axis], math.prod(after)), {1: targets[axis]}, options)
        x = y.reshape(*before, y.shape[1], *after)
    return x


def _in_proportion(x: Any, sizes: dict[int, int], pick: Any, options: dict[str, Any]) -> Any:
    """Resize by one scale, the least or the greatest of those that `sizes` imply, to sizes that are rounded."""
    scale = pick(Fraction(size, x.shape[axis]) for axis, size in sizes.items())
    sizes = {axis: math.floor(x.shape[axis] * scale + Fraction(1, 2)) for axis in sizes}
    if options["coordinate_mode"] not in _FROM_THE_START or options.get("exclude_outside"):
        return _on_axes(x, {axis: _Target(size) for axis, size in sizes.items()}, options)
    # `nn.resize` rounds sizes down, so it gets more of the edge to read where ONNX rounds up.
    more = [max(math.ceil(sizes[axis] / scale) - size, 0) if axis in sizes else 0 for axis, size in enumerate(x.shape)]
    x = nn.pad(x, [(0, cells) for cells in more], "edge") if any(more) else x
    y = _on_axes(x, dict.fromkeys(sizes, _Target(scale=float(scale))), options)
    return sliced(y, {axis: slice(size) for axis, size in sizes.items()}) if any(more) else y


@operator("Resize")
def resize(
    x: Any,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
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
) -> Any:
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

    axes = [read_axis("each of axes", axis, x.ndim) for axis in axes or range(x.ndim)]
    sizes, scales, roi = known(sizes), known(scales), (known(roi) if crops else [])
    if len(sizes + scales) != len(axes) or (sizes and scales) or len(roi) not in (0, 2 * len(axes)):
        raise ValueError(f"either sizes or scales must hold a number, and roi two, for each of {len(axes)} axes")
    policies = {"stretch": None, "not_larger": min, "not_smaller": max}
    if sizes and (pick := choice("keep_aspect_ratio_policy", keep_aspect_ratio_policy, policies)):
        if roi:
            raise ValueError("keep_aspect_ratio_policy cannot be combined with a region of interest")
        return in_dtype(_in_proportion(x, dict(zip(axes, sizes)), pick, options), x.dtype)
    regions = list(zip(roi, roi[len(axes) :])) or [(0, 1)] * len(axes)
    targets = map(_Target, sizes or [None] * len(axes), scales or [None] * len(axes), regions)
    return in_dtype(_on_axes(x, dict(zip(axes, targets)), options), x.dtype)


@operator("Upsample")
def upsample(x: Any, scales: Any, *, mode: str = "nearest") -> Any:
    # These opsets name no rounding. Their runtimes round down when enlarging, and up when shrinking.
    for rounding, limit in (("ceil", min), ("floor", max)):
        part = [limit(scale, 1) for scale in known(scales)]
        x = resize(
            x, None, part, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode=rounding, opset=11
        )
    return x
