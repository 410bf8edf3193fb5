"""What is compiled into the user's function: fill a frame, call the server, and allocate the results."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.core.typing import signature

from .._simd import Pointer, address_of, local_array, when
from .._simd.calls import atomic_read, call_address
from .._simd.values import INT64, Value, builder, llvm_type
from . import layout
from .bridge import PendingError


class Operand(NamedTuple):
    """A value in the user's function, and its Numba type."""

    kind: Any
    llvm: Any


def is_missing(kind: types.Type) -> bool:
    return isinstance(kind, types.NoneType | types.Omitted)


def check_out(out: types.Type, result: types.Array) -> None:
    if not isinstance(out, types.Array) or (out.dtype, out.ndim) != (result.dtype, result.ndim):
        raise TypingError(f"out is {out}, but the result is an array of {result.dtype} with {result.ndim} axes")
    if not out.mutable:
        raise TypingError("out is read-only")


def word(llvm: ir.Value) -> Value:
    is_pointer = isinstance(llvm.type, ir.PointerType)
    return Value(builder().ptrtoint(llvm, llvm_type(INT64)) if is_pointer else llvm, INT64)


def on_stack(words: Sequence[Any]) -> Pointer:
    memory = local_array(INT64, len(words) or 1)
    memory.llvm.align = None
    for index, value in enumerate(words):
        memory[index] = value
    return memory


def _fields(context: Any, array: Operand) -> Any:
    return context.make_array(array.kind)(context, builder(), array.llvm)


def sizes_of(context: Any, array: Operand) -> list[Value]:
    return [word(size) for size in cgutils.unpack_tuple(builder(), _fields(context, array).shape)]


def _view(context: Any, array: Operand) -> Value:
    fields = _fields(context, array)
    strides = map(word, cgutils.unpack_tuple(builder(), fields.strides))
    header = word(fields.data), word(fields.itemsize), array.kind.ndim
    return address_of(on_stack([*header, *sizes_of(context, array), *strides]))


def bridge_words() -> Pointer:
    module = builder().module
    symbol = module.globals.get(layout.BRIDGE_SYMBOL)
    return Pointer(symbol or ir.GlobalVariable(module, llvm_type(INT64), layout.BRIDGE_SYMBOL), INT64)


def _allocator(dtype: types.Type) -> Callable[..., np.ndarray]:
    scalar = np.dtype(dtype.name).type
    return lambda shape: np.empty(shape, scalar)


def emit_raise(context: Any, owned: Sequence[Operand], error: type[BaseException], *arguments: str) -> None:
    for operand in owned:
        context.nrt.decref(builder(), *operand)
    context.call_conv.return_user_exc(builder(), error, arguments or None)


def emit_call(
    context: Any,
    target: dict[int, Any],
    inputs: Sequence[Operand],
    out: Operand | None,
    result: types.Type,
    temporaries: Sequence[Operand] = (),
) -> ir.Value:
    """Run `target`, the frame's words that say what is called, and return a new reference to the result.

    The references to `temporaries` are dropped, whether or not the call succeeds.
    """
    emit, owned = builder(), list(temporaries)

    def ask(question: dict[int, Any]) -> None:
        bridge = bridge_words()
        fixed = {layout.VERSION: layout.FRAME_VERSION, layout.BRIDGE: address_of(bridge), layout.HAS_OUT: bool(out)}
        fields = fixed | target | question
        frame = on_stack([fields.get(field, 0) for field in range(layout.FRAME_WORDS)])
        call_address(atomic_read(bridge + layout.ENTRY), address_of(frame))
        with when(frame[layout.SUCCEEDED] == 0):
            emit_raise(context, owned, PendingError)

    kinds = list(result) if isinstance(result, types.BaseTuple) else [result]
    results = [out] if out else []
    if len(results) < len(kinds):
        sizes = on_stack([0] * sum(kind.ndim for kind in kinds))
        ask({layout.SHAPES: address_of(sizes)})
        for index, kind in list(enumerate(kinds))[len(results) :]:
            start, shape_kind = sum(earlier.ndim for earlier in kinds[:index]), types.UniTuple(types.intp, kind.ndim)
            shape = context.make_tuple(emit, shape_kind, [sizes[start + axis].llvm for axis in range(kind.ndim)])
            results.append(
                Operand(
                    kind, context.compile_internal(emit, _allocator(kind.dtype), signature(kind, shape_kind), [shape])
                )
            )
            owned.append(results[-1])
    ask({layout.VIEWS: address_of(on_stack([_view(context, array) for array in (*inputs, *results)]))})
    for operand in temporaries:
        context.nrt.decref(emit, *operand)
    if out:
        context.nrt.incref(emit, *out)
    values = [operand.llvm for operand in results]
    return context.make_tuple(emit, result, values) if isinstance(result, types.BaseTuple) else values[0]
