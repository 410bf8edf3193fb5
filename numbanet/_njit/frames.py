"""What is compiled into the user's function: fill a frame, call the server, and allocate the results."""

import itertools
from collections.abc import Callable, Iterable, Sequence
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


def leaves_of(operands: Iterable[Operand]) -> list[Operand]:
    """With the items of each tuple in its place."""
    found = []
    for operand in operands:
        if isinstance(operand.kind, types.BaseTuple):
            found += leaves_of(map(Operand, operand.kind, cgutils.unpack_tuple(builder(), operand.llvm)))
        else:
            found.append(operand)
    return found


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


def as_cell(context: Any, number: Operand) -> Operand:
    """An array without axes, on the stack."""
    emit, kind = builder(), types.Array(types.unliteral(number.kind), 0, "C")
    array = context.make_array(kind)(context, emit)
    array.data = cgutils.alloca_once_value(emit, number.llvm)
    array.itemsize = context.get_constant(types.intp, kind.dtype.bitwidth // 8)
    return Operand(kind, array._getvalue())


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


def _ask(context: Any, fields: dict[int, Any], owned: Sequence[Operand]) -> None:
    bridge = bridge_words()
    fields = fields | {layout.VERSION: layout.FRAME_VERSION, layout.BRIDGE: address_of(bridge)}
    frame = on_stack([fields.get(field, 0) for field in range(layout.FRAME_WORDS)])
    call_address(atomic_read(bridge + layout.ENTRY), address_of(frame))
    with when(frame[layout.SUCCEEDED] == 0):
        emit_raise(context, owned, PendingError)


def result_shapes(
    context: Any, target: dict[int, Any], ranks: Sequence[int], owned: Sequence[Operand]
) -> list[Operand]:
    sizes, shapes = on_stack([0] * sum(ranks)), []
    _ask(context, target | {layout.SHAPES: address_of(sizes)}, owned)
    for rank, start in zip(ranks, itertools.accumulate(ranks, initial=0)):
        kind = types.BaseTuple.from_types([types.intp] * rank)
        shapes.append(Operand(kind, context.make_tuple(builder(), kind, [sizes[start + i].llvm for i in range(rank)])))
    return shapes


def emit_call(
    context: Any,
    target: dict[int, Any],
    inputs: Sequence[Operand],
    out: Operand | None,
    kinds: Sequence[types.Array],
    temporaries: Sequence[Operand] = (),
) -> list[Operand]:
    """Run `target`, the frame's words that say what is called, and return new references to its results.

    The references to `temporaries` are dropped, whether or not the call succeeds.
    """
    emit, owned, results = builder(), list(temporaries), [out] if out else []
    target = target | {layout.HAS_OUT: bool(out)}
    if len(results) < len(kinds):
        shapes = result_shapes(context, target, [kind.ndim for kind in kinds], owned)
        for kind, shape in list(zip(kinds, shapes))[len(results) :]:
            array = context.compile_internal(emit, _allocator(kind.dtype), signature(kind, shape.kind), [shape.llvm])
            results.append(Operand(kind, array))
            owned.append(results[-1])
    views = on_stack([_view(context, array) for array in (*inputs, *results)])
    _ask(context, target | {layout.VIEWS: address_of(views)}, owned)
    for operand in temporaries:
        context.nrt.decref(emit, *operand)
    if out:
        context.nrt.incref(emit, *out)
    return results
