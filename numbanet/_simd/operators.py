"""Makes the operators of vectors and pointers work in njit code as they do in traced code."""

import operator
from collections.abc import Callable
from typing import Any

from numba import types
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import lower_builtin

from .numba_types import VectorType, lower_traced, result_type

_ARITHMETIC = ["add", "sub", "mul", "truediv", "and_", "or_", "xor", "lshift", "rshift"]
_COMPARISONS = ["lt", "le", "gt", "ge", "eq", "ne"]


def _define(function: Callable[..., Any], *forms: tuple[type, ...]) -> None:
    class Template(AbstractTemplate):
        def generic(self, args: tuple[Any, ...], kws: Any) -> Any:
            kinds = tuple(map(types.unliteral, args))
            if any(len(form) == len(kinds) and all(map(isinstance, kinds, form)) for form in forms):
                return signature(result_type(function, kinds), *kinds)
            return None

    infer_global(function)(Template)
    for form in forms:
        lower_builtin(function, *form)(
            lambda context, emit, sig, values: lower_traced(function, context, emit, sig.args, values)
        )


def define_operators() -> None:
    binary: list[tuple[type, ...]] = [(VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)]
    for name in _ARITHMETIC:
        forms = [*binary, (types.CPointer, types.Integer)] if name in ("add", "sub") else binary
        _define(getattr(operator, name), *forms)
        _define(getattr(operator, "i" + name.rstrip("_")), *forms)
    for name in _COMPARISONS:
        _define(getattr(operator, name), *binary)
    for function in (operator.neg, operator.invert, abs):
        _define(function, (VectorType,))
