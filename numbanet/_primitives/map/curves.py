"""Each activation and its gradient, once. All take vectors, and the kind's two parameters if they use them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..._simd import Vector, convert, copysign, elementary, fma, isnan, maximum, minimum, settled, where
from ..._simd.elementary import exp_nonpositive, expm1_nonpositive, log1p_unit, normal_tail, tail_moment_factors

# The tanh form of GELU is x·σ(x·(linear + cubic·x²)).
_GELU_LINEAR = math.sqrt(8 / math.pi)
_GELU_CUBIC = 0.044715 * _GELU_LINEAR


@dataclass(frozen=True)
class Curve:
    value: Callable[..., Vector]  # of x, alpha, beta
    gradient: Callable[..., Vector] | None  # of x, dy, alpha, beta
    cycles: float  # for one vector, roughly
    of_result: "Curve | None" = None  # a cheaper gradient, which takes the result in place of x

    @property
    def has_parameters(self) -> bool:
        return self.value.__code__.co_argcount > 1


@dataclass(frozen=True)
class Gradient:
    """A curve's gradient, as a formula. A NaN in x always shows, even where the slope is a constant."""

    curve: Curve

    def __call__(self, x: Vector, dy: Vector, *parameters: Vector | float) -> Vector:
        assert self.curve.gradient is not None
        dy = settled(dy)  # or its load takes a mask, and waits for x
        return where(isnan(x), x, self.curve.gradient(x, dy, *parameters))


def _damped(factor: Vector, x: Vector) -> Vector:
    """factor·x, where a factor that has decayed to 0 beats an infinite x."""
    return where(factor == 0, 0, factor * x)


def _scaled(alpha: Any, x: Vector) -> Vector:
    """alpha·x, with its limit of 0 at infinity if alpha is 0."""
    return where(isnan(x), x, _damped(alpha, x))


def clamp(x: Vector, low: Any, high: Any) -> Vector:
    return minimum(maximum(x, low), high)


def clamp_gradient(x: Vector, dy: Vector, low: Any, high: Any) -> Vector:
    # An infinite bound is no kink: as NaN, it compares false even with infinity.
    low, high = where(low == -math.inf, math.nan, low), where(high == math.inf, math.nan, high)
    return where(x >= high, 0, settled(where(x <= low, 0, dy)))  # joining two wide masks is slow


def linear(x: Vector, alpha: Any, beta: Any) -> Vector:
    return _scaled(alpha, x) + beta


def linear_gradient(x: Vector, dy: Vector, alpha: Any, beta: Any) -> Vector:
    return alpha * dy


def leaky_relu(x: Vector, alpha: Any, beta: Any) -> Vector:
    return where(x < 0, _damped(alpha, x), x)


def leaky_relu_gradient(x: Vector, dy: Vector, alpha: Any, beta: Any) -> Vector:
    return where(x > 0, dy, alpha * dy)


def threshold(x: Vector, alpha: Any, beta: Any) -> Vector:
    return where(x <= alpha, 0, x)


def threshold_gradient(x: Vector, dy: Vector, alpha: Any, beta: Any) -> Vector:
    return where(x <= alpha, 0, dy)


def elu(x: Vector, alpha: Any, beta: Any) -> Vector:
    return beta * where(x > 0, x, alpha * expm1_nonpositive(x))


def elu_gradient(x: Vector, dy: Vector, alpha: Any, beta: Any) -> Vector:
    return beta * where(x > 0, 1, alpha * exp_nonpositive(x)) * dy


def sign(x: Vector, *_: Any) -> Vector:
    return where(abs(x) > 0, copysign(1, x), abs(x))


def sign_gradient(x: Vector, dy: Vector, *_: Any) -> Vector:
    return convert(0, x)


def absolute(x: Vector, *_: Any) -> Vector:
    return abs(x)


def absolute_gradient(x: Vector, dy: Vector, *_: Any) -> Vector:
    return sign(x) * dy


def sigmoid(x: Vector, *_: Any) -> Vector:
    return elementary.sigmoid(x)


def sigmoid_gradient(x: Vector, dy: Vector, *_: Any) -> Vector:
    smaller = sigmoid(-abs(x))  # of σ and 1 - σ; subtracting the larger from 1 would cancel
    return fma(-smaller, smaller, smaller) * dy


def sigmoid_gradient_of_result(y: Vector, dy: Vector, *_: Any) -> Vector:
    return fma(-y, y, y) * dy


def tanh(x: Vector, *_: Any) -> Vector:
    return elementary.tanh(x)


def tanh_gradient(x: Vector, dy: Vector, *_: Any) -> Vector:
    return 4 * sigmoid_gradient(x + x, dy)


def tanh_gradient_of_result(y: Vector, dy: Vector, *_: Any) -> Vector:
    return fma(-y, y, 1) * dy


def softsign(x: Vector, *_: Any) -> Vector:
    x = clamp(x, -(2.0**60), 2.0**60)
    return x / (1 + abs(x))


def softsign_gradient(x: Vector, dy: Vector, *_: Any) -> Vector:
    reciprocal = 1 / (1 + abs(x))
    return dy * reciprocal * reciprocal


def softplus(x: Vector, *_: Any) -> Vector:
    return maximum(x, 0) + log1p_unit(exp_nonpositive(-abs(x)))


def softplus_gradient(x: Vector, dy: Vector, *_: Any) -> Vector:
    return sigmoid(x) * dy


def hard_sigmoid(x: Vector, alpha: Any, beta: Any) -> Vector:
    return clamp(linear(x, alpha, beta), 0, 1)


def hard_sigmoid_gradient(x: Vector, dy: Vector, alpha: Any, beta: Any) -> Vector:
    return clamp_gradient(linear(x, alpha, beta), alpha * dy, 0, 1)


def hard_swish(x: Vector, *_: Any) -> Vector:
    return _damped(clamp((x + 3) * (1 / 6), 0, 1), x)


def hard_swish_gradient(x: Vector, dy: Vector, *_: Any) -> Vector:
    return where(x <= -3, 0, where(x < 3, fma(x, 1 / 3, 0.5) * dy, dy))


def _swish_slope(z: Vector, x_times_dz: Vector) -> Vector:
    """The derivative of x·σ(z), where z depends on x."""
    smaller = sigmoid(-abs(z))
    larger = 1 - smaller
    return where(z > 0, larger, smaller) + _damped(smaller * larger, x_times_dz)


def silu(x: Vector, *_: Any) -> Vector:
    return _damped(sigmoid(x), x)


def silu_gradient(x: Vector, dy: Vector, *_: Any) -> Vector:
    return _swish_slope(x, x) * dy


def swish(x: Vector, alpha: Any, beta: Any) -> Vector:
    return _damped(sigmoid(_scaled(alpha, x)), x)


def swish_gradient(x: Vector, dy: Vector, alpha: Any, beta: Any) -> Vector:
    return silu_gradient(_scaled(alpha, x), dy)


def gelu(x: Vector, *_: Any) -> Vector:
    """x·Φ(x), as ReLU less |x|·Φ(-|x|)."""
    large, small = tail_moment_factors(x)
    return fma(-large, small, maximum(x, 0))


def gelu_gradient(x: Vector, dy: Vector, *_: Any) -> Vector:
    tail, density = normal_tail(x)
    return (where(x > 0, 1 - tail, tail) + _damped(density, x)) * dy


def gelu_tanh(x: Vector, *_: Any) -> Vector:
    return _damped(sigmoid(x * fma(x * x, _GELU_CUBIC, _GELU_LINEAR)), x)


def gelu_tanh_gradient(x: Vector, dy: Vector, *_: Any) -> Vector:
    return _swish_slope(x * fma(x * x, _GELU_CUBIC, _GELU_LINEAR), x * fma(x * x, 3 * _GELU_CUBIC, _GELU_LINEAR)) * dy


def exp(x: Vector, *_: Any) -> Vector:
    return elementary.exp(x)


def log(x: Vector, *_: Any) -> Vector:
    return elementary.log(x)


CLAMP = Curve(clamp, clamp_gradient, 2)
LINEAR = Curve(linear, linear_gradient, 2)
LEAKY_RELU = Curve(leaky_relu, leaky_relu_gradient, 2)
THRESHOLD = Curve(threshold, threshold_gradient, 2)
ELU = Curve(elu, elu_gradient, 8)
SIGN = Curve(sign, sign_gradient, 2)
ABSOLUTE = Curve(absolute, absolute_gradient, 2)
SIGMOID = Curve(sigmoid, sigmoid_gradient, 8, Curve(sigmoid, sigmoid_gradient_of_result, 2))
TANH = Curve(tanh, tanh_gradient, 8, Curve(tanh, tanh_gradient_of_result, 2))
SOFTSIGN = Curve(softsign, softsign_gradient, 4)
SOFTPLUS = Curve(softplus, softplus_gradient, 14)
HARD_SIGMOID = Curve(hard_sigmoid, hard_sigmoid_gradient, 3)
HARD_SWISH = Curve(hard_swish, hard_swish_gradient, 3)
SILU = Curve(silu, silu_gradient, 9)
SWISH = Curve(swish, swish_gradient, 10)
GELU = Curve(gelu, gelu_gradient, 14)
GELU_TANH = Curve(gelu_tanh, gelu_tanh_gradient, 11)
EXP = Curve(exp, None, 8)
LOG = Curve(log, None, 10)
