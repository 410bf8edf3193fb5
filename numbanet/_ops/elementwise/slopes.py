"""The derivative of each smooth ufunc with respect to each operand, from its result y and its operands."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np


def _of_extreme(y: Any, a: Any, b: Any) -> tuple[Any, Any]:
    """A tie is shared equally."""
    share = ((a == y).astype(y.dtype) + (b != y)) / 2
    return share, 1 - share


SLOPES: dict[str, Callable[..., tuple[Any, ...]]] = {
    "add": lambda y, a, b: (1, 1),
    "subtract": lambda y, a, b: (1, -1),
    "multiply": lambda y, a, b: (b, a),
    "divide": lambda y, a, b: (1 / b, -y / b),
    "remainder": lambda y, a, b: (1, -(a // b)),
    "fmod": lambda y, a, b: (1, -np.rint((a - y) / b)),
    "power": lambda y, a, b: (b * a ** np.where(b == 0, 1, b - 1), y * np.log(np.where(a == 0, 1, a))),
    "hypot": lambda y, a, b: (a / y, b / y),
    "arctan2": lambda y, a, b: (b / (a * a + b * b), -a / (a * a + b * b)),
    "logaddexp": lambda y, a, b: (np.exp(a - y), np.exp(b - y)),
    "heaviside": lambda y, a, b: (0, a == 0),
    "copysign": lambda y, a, b: (np.sign(a) * np.sign(y), 0),
    **dict.fromkeys(["maximum", "minimum", "fmax", "fmin"], _of_extreme),
    **dict.fromkeys(["absolute", "fabs"], lambda y, x: (np.sign(x),)),
    **dict.fromkeys(["deg2rad", "radians"], lambda y, x: (math.pi / 180,)),
    **dict.fromkeys(["rad2deg", "degrees"], lambda y, x: (180 / math.pi,)),
    "positive": lambda y, x: (1,),
    "negative": lambda y, x: (-1,),
    "square": lambda y, x: (2 * x,),
    "reciprocal": lambda y, x: (-y * y,),
    "sqrt": lambda y, x: (0.5 / y,),
    "cbrt": lambda y, x: (1 / (3 * y * y),),
    "exp": lambda y, x: (y,),
    "exp2": lambda y, x: (y * math.log(2),),
    "expm1": lambda y, x: (np.exp(x),),
    "log": lambda y, x: (1 / x,),
    "log2": lambda y, x: (1 / (x * math.log(2)),),
    "log10": lambda y, x: (1 / (x * math.log(10)),),
    "log1p": lambda y, x: (1 / (1 + x),),
    "sin": lambda y, x: (np.cos(x),),
    "cos": lambda y, x: (-np.sin(x),),
    "tan": lambda y, x: (1 + y * y,),
    "sinh": lambda y, x: (np.cosh(x),),
    "cosh": lambda y, x: (np.sinh(x),),
    "tanh": lambda y, x: (1 - y * y,),
    "arcsin": lambda y, x: (1 / np.sqrt((1 - x) * (1 + x)),),
    "arccos": lambda y, x: (-1 / np.sqrt((1 - x) * (1 + x)),),
    "arctan": lambda y, x: (1 / (1 + x * x),),
    "arcsinh": lambda y, x: (1 / np.hypot(x, 1),),
    "arccosh": lambda y, x: (1 / np.sqrt((x - 1) * (x + 1)),),
    "arctanh": lambda y, x: (1 / ((1 - x) * (1 + x)),),
}
