"""Numba's view of traced code: the vector type, compile-time constants, and moving values across."""

import dataclasses
import enum
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.core.typing.templates import AttributeTemplate, Signature, infer_getattr, signature
from numba.extending import lower_builtin, lower_getattr_generic, models, register_model

from .emitter import Emitter
from .values import Pointer, Value, as_value, builder, emitting_into, llvm_type

Function = TypeVar("Function", bound=Callable[..., Any])


class VectorType(types.Type):
    def __init__(self, dtype: np.dtype, lanes: int) -> None:
        self.element, self.lanes = dtype, lanes
        super().__init__(f"{dtype}x{lanes}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VectorType) -> None:
        super().__init__(manager, kind, llvm_type(kind.element, kind.lanes))


def stable_name(value: Any) -> str:
    """A name for a compile-time constant that is the same in every process, and so can key the disk cache."""
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    if dataclasses.is_dataclass(value):
        fields = tuple(getattr(value, field.name) for field in dataclasses.fields(value))
        return f"{type(value).__module__}.{type(value).__name__}{stable_name(fields)}"
    if isinstance(value, tuple):
        return f"({', '.join(map(stable_name, value))})"
    if value is None or isinstance(value, str | int | float | np.dtype):
        return repr(value)
    if "<" in getattr(value, "__qualname__", "<"):
        raise TypeError(f"{value!r} has no stable name: use a module-level function or a frozen dataclass")
    return f"{value.__module__}.{value.__qualname__}"


class StaticType(types.Callable, types.Dummy):
    """A Python object known at compile time. njit code can read its attributes, and call it, which traces it."""

    def __init__(self, value: Any) -> None:
        self.value = value
        super().__init__(f"static({stable_name(value)})")

    @property
    def key(self) -> tuple[str, Any]:
        return self.name, self.value

    def get_call_type(self, context: Any, args: tuple[Any, ...], kws: dict[str, Any]) -> Signature:
        if kws:
            raise TypingError(f"{self.name} takes no keyword arguments in njit code")
        kinds = tuple(map(types.unliteral, args))
        return signature(result_type(self.value, kinds), *kinds, recvr=self)

    def get_call_signatures(self) -> tuple[list[Any], bool]:
        return [], True

    def get_impl_key(self, sig: Signature) -> type:
        return StaticType


register_model(StaticType)(models.OpaqueModel)


def traced(function: Function) -> Function:
    """Let njit code call `function`. It runs as plain Python at compile time, on values whose operators emit code.

    So its Python loops unroll, its lists live in registers and its `if`s cost nothing at run time.
    """
    function._numba_type_ = StaticType(function)  # type: ignore[attr-defined]
    return function


def type_of(value: Any) -> types.Type:
    if isinstance(value, Pointer):
        return types.CPointer(from_dtype(value.dtype))
    if isinstance(value, Value):
        return VectorType(value.dtype, value.lanes) if value.lanes else from_dtype(value.dtype)
    if isinstance(value, tuple | list):
        named = type(value) if hasattr(value, "_fields") else None
        return types.BaseTuple.from_types([type_of(item) for item in value], named)
    if isinstance(value, int | float | np.number):
        return from_dtype(np.asarray(value).dtype)
    return types.none if value is None else StaticType(value)


def dtype_of(kind: types.Type) -> np.dtype:
    return np.dtype(kind.name)


def assemble(kind: types.Type, leaf: Callable[[types.Type, tuple[int, ...]], Any], path: tuple[int, ...] = ()) -> Any:
    """Build a traced argument of a Numba type; `leaf` gives the LLVM value found along a path of tuple indices."""
    if isinstance(kind, types.BaseTuple):
        items = [assemble(item, leaf, (*path, index)) for index, item in enumerate(kind)]
        return kind.instance_class(*items) if isinstance(kind, types.BaseNamedTuple) else tuple(items)
    if isinstance(kind, StaticType):
        return kind.value
    if kind == types.none:
        return None
    if isinstance(kind, VectorType):
        return Value(leaf(kind, path), kind.element, kind.lanes)
    if isinstance(kind, types.CPointer):
        return Pointer(leaf(kind, path), dtype_of(kind.dtype))
    if isinstance(kind, types.Integer | types.Float | types.Boolean):
        return Value(leaf(kind, path), dtype_of(kind))
    raise TypingError(f"traced code cannot take a {kind}")


def _placeholder(kind: types.Type, path: tuple[int, ...]) -> ir.Value:
    if isinstance(kind, VectorType):
        return llvm_type(kind.element, kind.lanes)(ir.Undefined)
    if isinstance(kind, types.CPointer):
        return llvm_type(dtype_of(kind.dtype)).as_pointer()(ir.Undefined)
    return llvm_type(dtype_of(kind))(ir.Undefined)


@functools.cache
def result_type(function: Callable[..., Any], kinds: tuple[types.Type, ...]) -> types.Type:
    """Find what a traced function returns, by a rehearsal whose code is thrown away."""
    if getattr(function, "__annotations__", {}).get("return", "") in (None, "None"):
        return types.none
    rehearsal = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), []), "rehearsal")
    with emitting_into(Emitter(rehearsal.append_basic_block())):
        return type_of(function(*[assemble(kind, _placeholder) for kind in kinds]))


def _to_numba(context: Any, value: Any) -> ir.Value:
    if isinstance(value, tuple | list):
        return context.make_tuple(builder(), type_of(value), [_to_numba(context, item) for item in value])
    if isinstance(value, int | float | np.number):
        value = as_value(value)
    return value.llvm if isinstance(value, Value | Pointer) else context.get_dummy_value()


def lower_traced(function: Callable[..., Any], context: Any, emit: Any, kinds: Any, values: Any) -> ir.Value:
    def leaf(kind: types.Type, path: tuple[int, ...]) -> ir.Value:
        return emit.extract_value(values[path[0]], list(path[1:])) if path[1:] else values[path[0]]

    arguments = [assemble(kind, leaf, (index,)) for index, kind in enumerate(kinds)]
    emitter = Emitter(emit.block)
    with emitting_into(emitter):
        result = _to_numba(context, function(*arguments))
    emit.position_at_end(emitter.block)
    return result


@lower_builtin(StaticType, StaticType, types.VarArg(types.Any))
def _lower_call(context: Any, emit: Any, sig: Signature, values: Any) -> ir.Value:
    return lower_traced(sig.args[0].value, context, emit, sig.args[1:], values[1:])


@infer_getattr
class _StaticAttributes(AttributeTemplate):
    key = StaticType

    def generic_resolve(self, kind: StaticType, name: str) -> types.Type:
        return type_of(getattr(kind.value, name)) if hasattr(kind.value, name) and name[0] != "_" else None


@lower_getattr_generic(StaticType)
def _lower_attribute(context: Any, emit: Any, kind: StaticType, value: Any, name: str) -> ir.Value:
    with emitting_into(emit):
        return _to_numba(context, getattr(kind.value, name))


def stack_slot(kind: ir.Type, count: int | None = None) -> ir.Value:
    """Memory in the function's frame, which LLVM turns into registers where it can."""
    return cgutils.alloca_once(builder(), kind, size=count)
