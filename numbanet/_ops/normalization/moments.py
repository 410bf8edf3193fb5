"""The mean and variance of each line of a block, in one pass wherever that is accurate."""

import math
from typing import Any, NamedTuple

from ..._primitives.lines.blocks import Block, Element, Term
from ..._simd import Variable, Vector, convert, sqrt, when, where

# The mean square less the squared mean is the variance, with as many times the rounding error as the squared mean
# exceeds it. This lets uniform data pass.
_MOST_CANCELLATION = 4


class Moments(NamedTuple):
    """Statistics of a block. A line's mean is centre + shift, which may have more digits than its dtype."""

    centre: Any
    shift: Any
    gain: Any  # 1/√(variance + eps)

    def standardised(self, at: Element, x: Vector) -> Vector:
        return (x if self.centre is None else x - at.of(self.centre) - at.of(self.shift)) * at.of(self.gain)


def _cancels(mean: Any, variance: Any) -> Any:
    return (mean * mean > _MOST_CANCELLATION * variance) | (variance == math.inf)


def _mean_and_variance(block: Block, x: Term) -> tuple[Any, Any]:
    total, squares = block.sums(x, lambda at: x(at) * x(at))
    count = convert(block.length, block.dtype)
    mean = block.derive(lambda total: total / count, total)

    def variance(squares: Any, mean: Any) -> Any:
        return where(squares == math.inf, squares, squares / count - mean * mean)

    return mean, block.derive(variance, squares, mean)


def about_mean(block: Block, x: Term, eps: Any) -> Moments:
    """A line that lies far from 0 is summed again, around its rounded mean."""
    mean, rough = _mean_and_variance(block, x)
    centre = block.derive(lambda mean, rough: where(_cancels(mean, rough), mean, 0), mean, rough)
    shift, variance = Variable(mean), Variable(rough)
    with when(block.any(_cancels, mean, rough)):
        shift.value, variance.value = _mean_and_variance(block, lambda at: x(at) - at.of(centre))
    gain = block.derive(lambda variance: 1 / sqrt(where(variance < 0, 0, variance) + eps), variance.value)
    return Moments(centre, shift.value, gain)


def about_zero(block: Block, x: Term, eps: Any) -> Moments:
    (squares,), count = block.sums(lambda at: x(at) * x(at)), convert(block.length, block.dtype)
    return Moments(None, None, block.derive(lambda squares: 1 / sqrt(squares / count + eps), squares))
