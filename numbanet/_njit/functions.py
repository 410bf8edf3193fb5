"""Types calls of the public functions in njit code, and lowers each to a frame."""

import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import lower_builtin

from .._core import enums
from .._core.late import real_options
from .._core.operation import OPERATIONS
from .._simd import address_of
from .._simd.values import INT64, builder, emitting_into, llvm_type
from . import layout
from .callables import PLANNABLES, Plannable
from .frames import Operand, as_cell, check_out, emit_call, is_missing, leaves_of, on_stack, sizes_of, word
from .members import MemberLiteral
from .results import result_types
from .sites import Form, Site


def _is_member(kind: types.Type) -> bool:
    return isinstance(kind, types.EnumMember) and kind.instance_class.__module__ in ("numbanet", enums.__name__)


def _array_form(name: str, kind: types.Type) -> Form:
    if not isinstance(kind, types.Array) or not isinstance(kind.dtype, types.Number | types.Boolean):
        raise TypingError(f"in njit code, {name} must be an array of numbers, not {kind}")
    return ["array", kind.dtype.name, kind.ndim]


def _is_cell(plannable: Plannable, name: str, kind: types.Type) -> bool:
    """Whether a number is passed as an array without axes, so that a new value needs no new plan."""
    return name in ("scale", "indices") and name in plannable.arrays and isinstance(kind, types.Integer | types.Float)


def _argument_form(plannable: Plannable, name: str, kind: types.Type) -> Form:
    if _is_cell(plannable, name, kind):
        return ["array", types.unliteral(kind).name, 0]
    if name.endswith("zero_point") and isinstance(kind, types.Integer):  # its value decides whether it fits the data
        return _form(name, kind)
    if name == plannable.out and isinstance(kind, types.Array):
        return ["dtype", _array_form(name, kind)[1]]
    if f"*{name}" in plannable.arrays:
        if not isinstance(kind, types.BaseTuple):
            raise TypingError(f"in njit code, {name} must be a tuple of arrays, not {kind}")
        return ["tuple", *[_array_form(f"each of {name}", item) for item in kind]]
    return _array_form(name, kind) if name in plannable.arrays and not is_missing(kind) else _form(name, kind)


def _form(name: str, kind: types.Type) -> Form:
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
        return ["bool" if isinstance(kind, types.Boolean) else "float32" if kind == types.float32 else "float"]
    if isinstance(kind, types.DTypeSpec):
        return ["dtype", kind.dtype.name]
    raise TypingError(
        f"in njit code, {name} must be a number, None, an enum member, a constant string or a tuple, not {kind}"
    )


def _key_words(context: Any, form: Form, operand: Operand) -> Iterator[Any]:
    """The run-time part of an argument, in the order in which `value_of` reads it back."""
    emit = builder()
    if form[0] == "array":
        yield from sizes_of(context, operand)
    elif form[0] == "tuple":
        for item, *parts in zip(form[1:], operand.kind, cgutils.unpack_tuple(emit, operand.llvm)):
            yield from _key_words(context, item, Operand(*parts))
    elif form[0] in ("float", "float32"):
        yield word(emit.bitcast(context.cast(emit, operand.llvm, operand.kind, types.float64), llvm_type(INT64)))
    elif form[0] == "enum":
        yield word(operand.llvm)
    elif form[0] in ("int", "uint", "bool"):
        yield word(context.cast(emit, operand.llvm, operand.kind, types.int64))


def _as_floats(form: Form) -> Form:
    """Beside floating-point data, an integer in a real-valued option means its float, which can be a late number."""
    if form[0] == "tuple":  # an activation, which begins with its kind
        return [*form[:2], *map(_as_floats, form[2:])]
    return ["float"] if form[0] in ("int", "uint") else form


def _site(plannable: Plannable, kinds: Mapping[str, types.Type]) -> Site:
    passed = {name: kind for name, kind in kinds.items() if name != plannable.out or plannable.takes_dtype}
    forms = {name: _argument_form(plannable, name, kind) for name, kind in passed.items()}
    data = kinds[plannable.arrays[0].lstrip("*")]
    if isinstance(data, types.Array) and isinstance(data.dtype, types.Float):
        forms |= {name: _as_floats(forms[name]) for name in real_options(plannable.function) & forms.keys()}
    return Site(plannable.name, forms, result_types(plannable.function, forms))


def _is_out(plannable: Plannable, kind: types.Type) -> bool:
    return isinstance(kind, types.Array) if plannable.takes_dtype else not is_missing(kind)


def _define(plannable: Plannable) -> None:
    function, PLANNABLES[plannable.name] = plannable.function, plannable

    class Template(AbstractTemplate):
        prefer_literal = True

        def generic(self, args: tuple[Any, ...], kws: dict[str, Any]) -> Any:
            public = inspect.signature(function)
            try:
                kinds = public.bind(*args, **kws).arguments
            except TypeError as error:
                raise TypingError(f"{function.__name__}: {error}") from None
            results = [types.Array(from_dtype(np.dtype(y[0])), y[1], "C") for y in _site(plannable, kinds).results]
            if _is_out(plannable, out := kinds.get(plannable.out, types.none)):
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
        site = _site(plannable, {name: operand.kind for name, operand in operands.items()})
        out = operands.get(plannable.out)
        with emitting_into(emit):
            operands |= {name: as_cell(context, x) for name, x in operands.items() if _is_cell(plannable, name, x.kind)}
            parts = [_key_words(context, form, operands[name]) for name, form in site.arguments.items()]
            key = [site.digest, *itertools.chain(*parts)]
            text = context.insert_const_string(emit.module, site.text.decode())
            target = {layout.SITE: word(text), layout.KEY: address_of(on_stack(key)), layout.KEY_WORDS: len(key)}
            inputs = leaves_of(operands[name] for name in site.arguments if name != plannable.out)
            inputs = [x for x in inputs if isinstance(x.kind, types.Array)]
            given = out if out and _is_out(plannable, out.kind) else None
            is_tuple = isinstance(result := sig.return_type, types.BaseTuple)
            results = [
                y.llvm for y in emit_call(context, target, inputs, given, list(result) if is_tuple else [result])
            ]
            return context.make_tuple(emit, result, results) if is_tuple else results[0]

    infer_global(function)(Template)
    lower_builtin(function, types.VarArg(types.Any))(lower)


def offer_in_njit(function: Callable[..., Any], arrays: Sequence[str], *, out: str) -> None:
    """For a function of a public module that is no operation, but can be planned with open sizes.

    `arrays` names the parameters that take them. Given an array as `out`, the function gets its dtype there instead.
    """
    name = f"{function.__module__.split('.')[1]}.{function.__name__}"
    _define(Plannable(name, function, tuple(arrays), out, takes_dtype=True))


for _operation in OPERATIONS.values():
    if _operation.sample:
        _define(Plannable(_operation.name, _operation.function, _operation.arrays))
