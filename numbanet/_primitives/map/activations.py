"""What each kind of activation is made of, and how its name and parameters are read."""

import math
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from ..._core.casts import float_dtypes
from ..._core.enums import ActivationType, NonLinearityType, SoftmaxAlg
from ..._core.late import as_scalar
from ..._core.options import is_integer, read_enum, read_number
from ..._core.tensors import Operand
from . import curves
from .curves import Curve
from .fusion import converted, mapped


class Elementwise(NamedTuple):
    curve: Curve
    alpha: float = 0.0
    beta: float = 0.0
    settable: tuple[str, ...] = ()
    keeps_integers: bool = False

    def dtypes(self, given: np.dtype) -> tuple[np.dtype, np.dtype]:
        """That in which it computes, and that of its result."""
        return (given, given) if self.keeps_integers and given.kind in "biu" else float_dtypes("x", given)

    def parameters(self, dtype: np.dtype) -> tuple[np.generic, ...]:
        """What its curve takes after x."""
        if not self.curve.has_parameters:
            return ()
        numbers = (self.alpha, self.beta) if dtype.kind == "f" else _integer_bounds(self.alpha, self.beta, dtype)
        return tuple(as_scalar(number, dtype) for number in numbers)

    def of(self, x: Operand) -> Operand:
        computed, dtype = self.dtypes(x.dtype)
        operands = converted(x, computed), *map(x.program.constant, self.parameters(computed))
        return converted(mapped(self.curve.value, operands, computed, self.curve.cycles), dtype)


def _integer_bounds(low: float, high: float, dtype: np.dtype) -> tuple[int, int]:
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    bounds = max(min(low, high), least), min(high, most)
    if not all(least <= bound <= most and bound == math.floor(bound) for bound in bounds):
        raise ValueError(
            f"alpha and beta are {low} and {high}, and x's dtype {dtype} cannot hold the clipped values: "
            "give whole numbers in its range, or make x a float array"
        )
    return int(bounds[0]), int(bounds[1])


class Gated(NamedTuple):
    gate: Elementwise


class Softmax(NamedTuple):
    algorithm: SoftmaxAlg
    scale: float = 1.0


Activation = Elementwise | Gated | Softmax

_ALPHA, _BOTH = ("alpha",), ("alpha", "beta")
_RELU = Elementwise(curves.CLAMP, 0.0, math.inf, keeps_integers=True)
_SWISH = Elementwise(curves.SWISH, 1.0, settable=_ALPHA)

ACTIVATIONS: dict[Enum, Activation] = {
    ActivationType.NO_ACTIVATION: Elementwise(curves.CLAMP, -math.inf, math.inf),
    ActivationType.RELU: _RELU,
    ActivationType.SIGMOID: Elementwise(curves.SIGMOID),
    ActivationType.RELU6: Elementwise(curves.CLAMP, 0.0, 6.0),
    ActivationType.ELU: Elementwise(curves.ELU, 1.0, 1.0, _ALPHA),
    ActivationType.LEAKY_RELU: Elementwise(curves.LEAKY_RELU, 0.01, settable=_ALPHA),
    ActivationType.ABS: Elementwise(curves.ABSOLUTE),
    ActivationType.RELU1: Elementwise(curves.CLAMP, 0.0, 1.0),
    ActivationType.SOFTSIGN: Elementwise(curves.SOFTSIGN),
    ActivationType.SOFTPLUS: Elementwise(curves.SOFTPLUS),
    ActivationType.TANH: Elementwise(curves.TANH),
    ActivationType.SELU: Elementwise(curves.ELU, 1.6732632423543772, 1.0507009873554805, _BOTH),
    ActivationType.HSWISH: Elementwise(curves.HARD_SWISH),
    ActivationType.HSIGMOID: Elementwise(curves.HARD_SIGMOID, 1 / 6, 0.5, _BOTH),
    ActivationType.THRESHOLDRELU: Elementwise(curves.THRESHOLD, 1.0, settable=_ALPHA),
    ActivationType.LINEAR: Elementwise(curves.LINEAR, 1.0, 0.0, _BOTH),
    ActivationType.HARD_TANH: Elementwise(curves.CLAMP, -1.0, 1.0, _BOTH, keeps_integers=True),
    ActivationType.SIGN: Elementwise(curves.SIGN),
    ActivationType.SWISH: _SWISH,
    ActivationType.GELU: Elementwise(curves.GELU),
    ActivationType.GLU: Gated(Elementwise(curves.SIGMOID)),
    ActivationType.FASTGELU: Elementwise(curves.SWISH, 1.702),
    ActivationType.SILU: _SWISH,
    ActivationType.GEGLU: Gated(Elementwise(curves.GELU)),
    ActivationType.SWIGLU: Gated(Elementwise(curves.SILU)),
    ActivationType.REGLU: Gated(_RELU),
    NonLinearityType.SIGMOID: Elementwise(curves.SIGMOID),
    NonLinearityType.HARD_SIGMOID: Elementwise(curves.HARD_SIGMOID, 0.2, 0.5),
    NonLinearityType.RELU: _RELU,
    NonLinearityType.TANH: Elementwise(curves.TANH),
    NonLinearityType.GELU: Elementwise(curves.GELU_TANH),
    NonLinearityType.SWISH: _SWISH,
    NonLinearityType.SOFTMAX: Softmax(SoftmaxAlg.FAST),
    NonLinearityType.SOFTMAX_STABLE: Softmax(SoftmaxAlg.ACCURATE),
    NonLinearityType.SOFTMAX_SCALED: Softmax(SoftmaxAlg.ACCURATE, 62000.0),
}

_OTHER_NAMES = {
    "gelu_tanh": NonLinearityType.GELU,
    "hardsigmoid": ActivationType.HSIGMOID,
    "hardswish": ActivationType.HSWISH,
    "hard_swish": ActivationType.HSWISH,
}


def read_kind(name: str, value: Any) -> Enum:
    if isinstance(value, str) and value.lower() == "hard_sigmoid":
        raise ValueError(
            f"{name}={value!r} is ambiguous: say NonLinearityType.HARD_SIGMOID for a slope of 0.2, as in PopLibs, "
            "or 'hardsigmoid' (ActivationType.HSIGMOID) for a slope of 1/6, as in Keras and PyTorch"
        )
    return read_enum(name, value, ActivationType, NonLinearityType, also=_OTHER_NAMES, unlisted="hard_sigmoid")


def read_activation(kind: Enum, alpha: Any = None, beta: Any = None) -> Activation:
    """The activation of `kind`, with the parameters that are not None in place of its defaults."""
    activation = ACTIVATIONS[kind]
    for name, value in (("alpha", alpha), ("beta", beta)):
        if value is None:
            continue
        if not isinstance(activation, Elementwise) or name not in activation.settable:
            raise ValueError(f"{name} is {value!r}, but {kind.name} takes no {name}: leave it out")
        number: Any = read_number(name, value)
        if number != number:  # NaN, by a test that a late number can make
            raise ValueError(f"{name} must be a number, not NaN")
        number = int(value) if is_integer(value) else number  # int64 bounds stay exact
        activation = activation._replace(alpha=number) if name == "alpha" else activation._replace(beta=number)
    return Elementwise(curves.SILU) if activation == _SWISH else activation
