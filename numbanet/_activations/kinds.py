"""What each kind of activation is made of, and how its name and parameters are read."""

import math
from enum import Enum
from typing import Any, NamedTuple

from .._core.enums import ActivationType, NonLinearityType, SoftmaxAlg
from .._core.options import is_integer, read_enum, read_number
from . import formulas
from .formulas import Formula


class Elementwise(NamedTuple):
    formula: Formula
    alpha: float = 0.0
    beta: float = 0.0
    settable: tuple[str, ...] = ()
    keeps_integers: bool = False


class Gated(NamedTuple):
    gate: Elementwise


class Softmax(NamedTuple):
    algorithm: SoftmaxAlg
    scale: float = 1.0


Recipe = Elementwise | Gated | Softmax

_ALPHA, _BOTH = ("alpha",), ("alpha", "beta")
_RELU = Elementwise(formulas.CLAMP, 0.0, math.inf, keeps_integers=True)
_SWISH = Elementwise(formulas.SWISH, 1.0, settable=_ALPHA)

RECIPES: dict[Enum, Recipe] = {
    ActivationType.NO_ACTIVATION: Elementwise(formulas.CLAMP, -math.inf, math.inf),
    ActivationType.RELU: _RELU,
    ActivationType.SIGMOID: Elementwise(formulas.SIGMOID),
    ActivationType.RELU6: Elementwise(formulas.CLAMP, 0.0, 6.0),
    ActivationType.ELU: Elementwise(formulas.ELU, 1.0, 1.0, _ALPHA),
    ActivationType.LEAKY_RELU: Elementwise(formulas.LEAKY_RELU, 0.01, settable=_ALPHA),
    ActivationType.ABS: Elementwise(formulas.ABSOLUTE),
    ActivationType.RELU1: Elementwise(formulas.CLAMP, 0.0, 1.0),
    ActivationType.SOFTSIGN: Elementwise(formulas.SOFTSIGN),
    ActivationType.SOFTPLUS: Elementwise(formulas.SOFTPLUS),
    ActivationType.TANH: Elementwise(formulas.TANH),
    ActivationType.SELU: Elementwise(formulas.ELU, 1.6732632423543772, 1.0507009873554805, _BOTH),
    ActivationType.HSWISH: Elementwise(formulas.HARD_SWISH),
    ActivationType.HSIGMOID: Elementwise(formulas.HARD_SIGMOID, 1 / 6, 0.5, _BOTH),
    ActivationType.THRESHOLDRELU: Elementwise(formulas.THRESHOLD, 1.0, settable=_ALPHA),
    ActivationType.LINEAR: Elementwise(formulas.LINEAR, 1.0, 0.0, _BOTH),
    ActivationType.HARD_TANH: Elementwise(formulas.CLAMP, -1.0, 1.0, _BOTH, keeps_integers=True),
    ActivationType.SIGN: Elementwise(formulas.SIGN),
    ActivationType.SWISH: _SWISH,
    ActivationType.GELU: Elementwise(formulas.GELU),
    ActivationType.GLU: Gated(Elementwise(formulas.SIGMOID)),
    ActivationType.FASTGELU: Elementwise(formulas.SWISH, 1.702),
    ActivationType.SILU: _SWISH,
    ActivationType.GEGLU: Gated(Elementwise(formulas.GELU)),
    ActivationType.SWIGLU: Gated(Elementwise(formulas.SILU)),
    ActivationType.REGLU: Gated(_RELU),
    NonLinearityType.SIGMOID: Elementwise(formulas.SIGMOID),
    NonLinearityType.HARD_SIGMOID: Elementwise(formulas.HARD_SIGMOID, 0.2, 0.5),
    NonLinearityType.RELU: _RELU,
    NonLinearityType.TANH: Elementwise(formulas.TANH),
    NonLinearityType.GELU: Elementwise(formulas.GELU_TANH),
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


def read_recipe(kind: Enum, alpha: Any = None, beta: Any = None) -> Recipe:
    """The recipe of `kind`, with the parameters that are not None in place of its defaults."""
    recipe = RECIPES[kind]
    for name, value in (("alpha", alpha), ("beta", beta)):
        if value is None:
            continue
        if not isinstance(recipe, Elementwise) or name not in recipe.settable:
            raise ValueError(f"{name} is {value!r}, but {kind.name} takes no {name}: leave it out")
        number: Any = read_number(name, value)
        if math.isnan(number):
            raise ValueError(f"{name} must be a number, not NaN")
        number = int(value) if is_integer(value) else number  # int64 bounds stay exact
        recipe = recipe._replace(alpha=number) if name == "alpha" else recipe._replace(beta=number)
    return Elementwise(formulas.SILU) if recipe == _SWISH else recipe
