"""The mean and variance of each line of a block, in one pass wherever that is accurate."""

import math
import operator
from functools import partial
from typing import Any, NamedTuple

from ..._primitives.lines.blocks import Block, Element, Term
from ..._simd import Variable, Vector, convert, sqrt, when, where

# The mean square less the squared mean is the variance, with as many times the rounding error as the squared mean
# exceeds it. This lets uniform data pass.
_MOST_CANCELLATION = 4
_SHRINKING = {"float32": 2.0**-80, "float64": 2.0**-540}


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


def _unit(mean_square: Any) -> Any:
    """A power of two that brings a line whose squares overflow back into range; for any other line, 1."""
    return where(mean_square == math.inf, convert(_SHRINKING[mean_square.dtype.name], mean_square), 1)


def _gain(variance: Any, eps: Any) -> Any:
    return 1 / sqrt(where(variance < 0, 0, variance) + eps)


def _gain_of_scaled(variance: Any, unit: Any, eps: Any) -> Any:
    """From the variance of a line times `unit`."""
    whole = variance / unit / unit
    return where(whole == math.inf, unit / sqrt(variance), _gain(whole, eps))


def about_mean(block: Block, x: Term, eps: Any) -> Moments:
    """A line that lies far from 0, or whose squares overflow, is summed again, around its rounded mean."""
    mean, rough = _mean_and_variance(block, x)
    centre = block.derive(lambda mean, rough: where(_cancels(mean, rough), mean, 0), mean, rough)
    shift, gain = Variable(mean), Variable(block.derive(partial(_gain, eps=eps), rough))
    with when(block.any(_cancels, mean, rough)):
        unit = block.derive(_unit, rough)
        rest, variance = _mean_and_variance(block, lambda at: (x(at) - at.of(centre)) * at.of(unit))
        shift.value = block.derive(operator.truediv, rest, unit)
        gain.value = block.derive(partial(_gain_of_scaled, eps=eps), variance, unit)
    return Moments(centre, shift.value, gain.value)


def _mean_square(block: Block, x: Term) -> Any:
    (squares,), count = block.sums(lambda at: x(at) * x(at)), convert(block.length, block.dtype)
    return block.derive(lambda squares: squares / count, squares)


def about_zero(block: Block, x: Term, eps: Any) -> Moments:
    rough = _mean_square(block, x)
    gain = Variable(block.derive(partial(_gain, eps=eps), rough))
    with when(block.any(lambda rough: rough == math.inf, rough)):
        unit = block.derive(_unit, rough)
        scaled = _mean_square(block, lambda at: x(at) * at.of(unit))
        gain.value = block.derive(partial(_gain_of_scaled, eps=eps), scaled, unit)
    return Moments(None, None, gain.value)
