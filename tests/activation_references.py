"""Activations, softmax and a numerical gradient, in plain float64 NumPy."""

import math

import numpy as np

from numbanet import ActivationType as Kind
from numbanet import NonLinearityType as PopLibs


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def gelu(x):
    return x * np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2


def swish(x, alpha=1):
    return x * sigmoid(alpha * x)


def relu(x):
    return np.maximum(x, 0)


def elu(x, alpha=1):
    return np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0)))


def log_softmax(x, axis=-1):
    shifted = x - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def softmax(x, axis=-1):
    return np.exp(log_softmax(x, axis))


def _gated(function):
    def unit(x, axis=-1, gate="second"):
        a, b = np.split(x, 2, axis)
        return a * function(b) if gate == "second" else function(a) * b

    return unit


ELEMENTWISE = {
    Kind.NO_ACTIVATION: lambda x: x,
    Kind.LINEAR: lambda x, alpha=1, beta=0: alpha * x + beta,
    Kind.RELU: relu,
    Kind.LEAKY_RELU: lambda x, alpha=0.01: np.where(x > 0, x, alpha * x),
    Kind.RELU6: lambda x: np.clip(x, 0, 6),
    Kind.RELU1: lambda x: np.clip(x, 0, 1),
    Kind.HARD_TANH: lambda x, alpha=-1, beta=1: np.minimum(np.maximum(x, alpha), beta),
    Kind.THRESHOLDRELU: lambda x, alpha=1: np.where(x > alpha, x, 0),
    Kind.ELU: elu,
    Kind.SELU: lambda x, alpha=1.6732632423543772, beta=1.0507009873554805: beta * elu(x, alpha),
    Kind.SIGMOID: sigmoid,
    Kind.TANH: np.tanh,
    Kind.ABS: np.abs,
    Kind.SIGN: np.sign,
    Kind.SOFTSIGN: lambda x: x / (1 + abs(x)),
    Kind.SOFTPLUS: lambda x: np.logaddexp(0, x),
    Kind.HSIGMOID: lambda x, alpha=1 / 6, beta=0.5: np.clip(alpha * x + beta, 0, 1),
    Kind.HSWISH: lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    Kind.SWISH: swish,
    Kind.SILU: swish,
    Kind.FASTGELU: lambda x: swish(x, 1.702),
    Kind.GELU: gelu,
    PopLibs.SIGMOID: sigmoid,
    PopLibs.HARD_SIGMOID: lambda x: np.clip(0.2 * x + 0.5, 0, 1),
    PopLibs.RELU: relu,
    PopLibs.TANH: np.tanh,
    PopLibs.GELU: lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    PopLibs.SWISH: swish,
}
GATED = {Kind.GLU: _gated(sigmoid), Kind.GEGLU: _gated(gelu), Kind.SWIGLU: _gated(swish), Kind.REGLU: _gated(relu)}
SOFTMAXES = {
    PopLibs.SOFTMAX: softmax,
    PopLibs.SOFTMAX_STABLE: softmax,
    PopLibs.SOFTMAX_SCALED: lambda x, axis=-1: 62000 * softmax(x, axis),
}
ACTIVATIONS = ELEMENTWISE | GATED | SOFTMAXES


def numerical_gradient(function, x, dy, step=1e-6):
    """Central differences of Σ dy·function(x)."""
    gradient = np.empty(x.shape)
    for index in np.ndindex(x.shape):
        nudge = np.zeros(x.shape)
        nudge[index] = step
        gradient[index] = np.sum(dy * (function(x + nudge) - function(x - nudge))) / (2 * step)
    return gradient


def assert_close(actual, expected, dtype, scale=1):
    """Within 30 units of rounding of `expected`, or of `scale` where that is larger."""
    assert actual.dtype == dtype
    assert actual.shape == np.shape(expected)
    tolerance = 30 * np.finfo(dtype).eps
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * scale)


def normal(shape, dtype=np.float64, seed=0):
    return (3 * np.random.default_rng(seed).standard_normal(shape)).astype(dtype)
