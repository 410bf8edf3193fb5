"""What a call comes to, however its options are spelled."""

from typing import Any

from .._core.enums import CoordinateTransformMode, NearestMode, ReduceMode, ResizeMethod
from .._core.graph import Node, Value
from .._core.sizes import are_equal, is_open
from .._ops.pooling.folds import Fold
from .._ops.resize.sampling import Scaling

_SHIFTS = 1, 2, 3
_HALVES = NearestMode.ROUND_HALF_DOWN, NearestMode.ROUND_HALF_UP
# The roundings with which a whole factor repeats every cell equally often.
_REPEATING = {
    CoordinateTransformMode.ASYMMETRIC: (NearestMode.NORMAL, NearestMode.FLOOR),
    CoordinateTransformMode.HALF_PIXEL: (NearestMode.NORMAL, *_HALVES),
    "pytorch_half_pixel": _HALVES,
}


def details_of(node: Node) -> dict[str, Any]:
    return node.operation.read(*node.operation.split(node.arguments)).details


def _grows(axis: Scaling, times: int) -> bool:
    return are_equal(axis.outputs, axis.size * times) and not is_open(axis.factor) and axis.factor in (None, times)


def upsampling(y: Value) -> tuple[Value, int] | None:
    """If y repeats each pixel of an image with its channels last, 1 << shift times both ways: that, and the shift."""
    if y.node is None or y.node.name not in ("resize", "resample") or y.ndim != 4:
        return None
    details = details_of(y.node)
    sampling, layout = details["sampling"], details["layout"]
    repeats = sampling.nearest_mode in _REPEATING.get(sampling.coordinate_mode, ())
    if sampling.method is ResizeMethod.NEAREST and repeats and layout.channels_last and layout.has_batch:
        for shift in _SHIFTS:
            if all(_grows(axis, 1 << shift) for axis in details["scalings"]):
                return y.node.arguments["x"], shift
    return None


def is_mean_of_pixels(node: Node) -> bool:
    """Of each sample and channel of an image with its channels last."""
    if node.name == "reduce":
        details = details_of(node)
        return (details["mode"], details["axes"], details["factor"]) == (ReduceMode.MEAN, (1, 2), 1)
    if node.name == "global_pool":
        details = details_of(node)
        return details["fold"] is Fold.SUM and details["layout"].channels_last
    return False
