"""Types calls of the public functions in njit code, and lowers each to a frame."""

import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import lower_builtin

from .._core import enums
from .._core.program import Program
from .._simd import address_of
from .._simd.values import INT64, builder, emitting_into, llvm_type
from . import layout
from .frames import Operand, check_out, emit_call, is_missing, on_stack, sizes_of, word
from .members import MemberLiteral
from .sites import Site, value_of

_OPERANDS = ("x", "w", "dy", "a", "b")
_ARRAYS = (*_OPERANDS, "bias", "residual", "indices")

# A result's type is found by planning a tiny problem, which keeps the options that can decide that type.
_DECIDING = ("kind", "mode", "keepdims", "return_indices")
_TINY_OPTIONS: dict[str, Any] = {"kernel": 1, "widths": 0, "x_shape": (2, 2, 2, 2), "w_shape": (2, 2, 1, 1)}
_SHORTCUTS = ("relu", "leaky_relu", "sigmoid", "tanh", "gelu", "silu", "exp", "log")
_WINDOWED = ("conv", "conv_backward_data", "conv_backward_filter", "pool", "max_pool", "avg_pool", "pool_backward")
SUPPORTED = (*_WINDOWED, "softmax", "log_softmax", "activation", *_SHORTCUTS, "matmul", "reduce", "pad")


def _is_member(kind: types.Type) -> bool:
    return isinstance(kind, types.EnumMember) and kind.instance_class.__module__ in ("numbanet", enums.__name__)


def _form(name: str, kind: types.Type) -> list[Any]:
    if name in _ARRAYS and not is_missing(kind):
        if not isinstance(kind, types.Array) or not isinstance(kind.dtype, types.Number | types.Boolean):
            raise TypingError(f"in njit code, {name} must be an array of numbers, not {kind}")
        return ["array", kind.dtype.name, kind.ndim]
    if isinstance(kind, types.BaseTuple):
        return ["tuple", *[_form(name, item) for item in kind]]
    if is_missing(kind):
        return ["constant", None]
    if isinstance(kind, MemberLiteral):
        return ["member", kind.instance_class.__name__, kind.literal_value.value]
    if isinstance(kind, types.Literal) and isinstance(kind.literal_value, str | int):
        return ["constant", kind.literal_value]
    if _is_member(kind):
        return ["enum", kind.instance_class.__name__]
    if isinstance(kind, types.Integer):
        return ["int" if kind.signed else "uint"]
    if isinstance(kind, types.Float | types.Boolean):
        return ["float" if isinstance(kind, types.Float) else "bool"]
    raise TypingError(
        f"in njit code, {name} must be a number, None, an enum member, a constant string or a tuple, not {kind}"
    )


def _key_words(context: Any, form: list[Any], operand: Operand) -> Iterator[Any]:
    """The run-time part of an argument, in the order in which `value_of` reads it back."""
    emit = builder()
    if form[0] == "array":
        yield from sizes_of(context, operand)
    elif form[0] == "tuple":
        for item, *parts in zip(form[1:], operand.kind, cgutils.unpack_tuple(emit, operand.llvm)):
            yield from _key_words(context, item, Operand(*parts))
    elif form[0] == "float":
        yield word(emit.bitcast(context.cast(emit, operand.llvm, operand.kind, types.float64), llvm_type(INT64)))
    elif form[0] == "enum":
        yield word(operand.llvm)
    elif form[0] in ("int", "uint", "bool"):
        yield word(context.cast(emit, operand.llvm, operand.kind, types.int64))


def _tiny_arguments(function: str, forms: dict[str, list[Any]]) -> dict[str, Any]:
    program = Program()
    arguments: dict[str, Any] = {}
    for name, form in forms.items():
        if name in _OPERANDS and form[0] == "array":
            shape = (2,) * form[2] if function not in _WINDOWED else (2, 2, 1, 1) if name == "w" else (2, 2, 2, 2)
            arguments[name] = program.input(shape, form[1])
        elif name in _TINY_OPTIONS:
            arguments[name] = _TINY_OPTIONS[name]
        elif name == "axis" and function == "reduce" and form != ["constant", None]:
            arguments[name] = tuple(range(len(form) - 1)) if form[0] == "tuple" else 0
        elif name in _DECIDING or name in _OPERANDS:
            if form[0] not in ("constant", "member"):
                raise TypingError(f"in njit code, {name} must be a constant, since it can decide the result's type")
            arguments[name] = value_of(form, iter(()), program)
    return arguments


def _site(function: Callable[..., Any], kinds: Mapping[str, types.Type]) -> Site:
    forms = {name: _form(name, kind) for name, kind in kinds.items() if name != "out"}
    try:
        results = function(**_tiny_arguments(function.__name__, forms))
    except (TypeError, ValueError) as error:
        raise TypingError(str(error)) from None
    first = next(form for form in forms.values() if form[0] == "array")
    windowed = function.__name__ in _WINDOWED
    tensors = results if isinstance(results, tuple) else [results]
    return Site(function.__name__, forms, [[y.dtype.name, first[2] if windowed else y.ndim] for y in tensors])


def _define(function: Callable[..., Any]) -> None:
    class Template(AbstractTemplate):
        prefer_literal = True

        def generic(self, args: tuple[Any, ...], kws: dict[str, Any]) -> Any:
            public = inspect.signature(function)
            try:
                kinds = public.bind(*args, **kws).arguments
            except TypeError as error:
                raise TypingError(f"{function.__name__}: {error}") from None
            results = [types.Array(from_dtype(np.dtype(y[0])), y[1], "C") for y in _site(function, kinds).results]
            if not is_missing(out := kinds.get("out", types.none)):
                check_out(out, results[0])
                results[0] = out
            plain = inspect.Parameter.POSITIONAL_OR_KEYWORD
            parameters = [inspect.Parameter(name, plain, default=None) for name in public.parameters]
            result = types.BaseTuple.from_types(results) if results[1:] else results[0]
            call = signature(result, *[kinds.get(name, types.Omitted(None)) for name in public.parameters])
            return call.replace(pysig=inspect.Signature(parameters))

    def lower(context: Any, emit: Any, sig: Any, values: Any) -> Any:
        named = zip(inspect.signature(function).parameters, map(Operand, sig.args, values))
        operands = {name: operand for name, operand in named if not isinstance(operand.kind, types.Omitted)}
        site, out = _site(function, {name: operand.kind for name, operand in operands.items()}), operands.get("out")
        with emitting_into(emit):
            parts = [_key_words(context, form, operands[name]) for name, form in site.arguments.items()]
            key = [site.digest, *itertools.chain(*parts)]
            text = context.insert_const_string(emit.module, site.text.decode())
            target = {layout.SITE: word(text), layout.KEY: address_of(on_stack(key)), layout.KEY_WORDS: len(key)}
            inputs = [operands[name] for name, form in site.arguments.items() if form[0] == "array"]
            return emit_call(
                context, target, inputs, out if out and not is_missing(out.kind) else None, sig.return_type
            )

    infer_global(function)(Template)
    lower_builtin(function, types.VarArg(types.Any))(lower)


def _refuse(function: Callable[..., Any]) -> None:
    class Template(AbstractTemplate):
        def generic(self, args: tuple[Any, ...], kws: dict[str, Any]) -> Any:
            raise TypingError(
                f"{function.__name__} cannot be called in njit code. Make a plan in Python, with nn.plan, and pass "
                f"that; or call one of {', '.join(SUPPORTED)}"
            )

    infer_global(function)(Template)


def define_functions(namespace: Mapping[str, Any]) -> None:
    """Tell Numba about each public function: how to call it, or that it cannot."""
    for name, function in namespace.items():
        if inspect.isfunction(function) and not name.startswith("_"):
            (_define if name in SUPPORTED else _refuse)(function)
