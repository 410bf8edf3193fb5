"""Calls to machine code outside the function being compiled, and the atomics that threads meet on."""

import platform
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from llvmlite import ir

from .emitter import Emitter
from .memory import local_array
from .numba_types import traced
from .target import IS_ARM, IS_X86
from .values import BOOL, INT64, Pointer, Value, as_value, builder, call_intrinsic, emitting_into, llvm_type

C_INT = 0xFFFFFFFF  # the bits of a word that hold what a C function returns as an `int`

_WORD = llvm_type(INT64)
_NOTHING = ir.IntType(8).as_pointer()(None)


def _flattened(argument: Any) -> Iterator[ir.Value]:
    """An argument as Numba's calling convention passes it."""
    if isinstance(argument, tuple | list):
        for item in argument:
            yield from _flattened(item)
    elif isinstance(argument, Pointer):
        yield argument.llvm
    elif isinstance(argument, Value | int | float | np.number):
        value = as_value(argument)
        yield (as_value(value, np.dtype(np.uint8)) if value.dtype == BOOL else value).llvm
    else:
        yield _NOTHING


def call_compiled(symbol: str, *arguments: Any) -> Value:
    """Call an njit function that cannot raise, by its symbol. It returns an integer, a boolean or None (read as 0)."""
    result, exception = local_array(INT64, 1), local_array(INT64, 1)
    result.llvm.align = exception.llvm.align = None
    result[0] = 0
    call_intrinsic(symbol, ir.IntType(32), result.llvm, exception.llvm, *_flattened(arguments))
    return result[0]


@traced
def call_address(address: Any, *words: Any) -> Any:
    """Call the C function at `address`, whose arguments and result are each one machine word."""
    kind = ir.FunctionType(_WORD, [_WORD] * len(words))
    function = builder().inttoptr(as_value(address, INT64).llvm, kind.as_pointer())
    return Value(builder().call(function, [as_value(word, INT64).llvm for word in words]), INT64)


def call_symbol(symbol: str, *words: Any) -> Value:
    """`call_address` for a function that the linker knows by name."""
    return Value(call_intrinsic(symbol, _WORD, *[as_value(word, INT64).llvm for word in words]), INT64)


def words_named(symbol: str) -> Pointer:
    """Memory that the linker knows by name."""
    module = builder().module
    return Pointer(module.globals.get(symbol) or ir.GlobalVariable(module, _WORD, symbol), INT64)


def c_function(name: str, words: int, body: Callable[..., Value | None]) -> str:
    """The LLVM source of a C function of machine words, made by tracing `body`."""
    module = ir.Module(name)
    function = ir.Function(module, ir.FunctionType(_WORD, [_WORD] * words), name)
    with emitting_into(Emitter(function.append_basic_block())):
        result = body(*[Value(argument, INT64) for argument in function.args])
        builder().ret(as_value(0 if result is None else result, INT64).llvm)
    return str(module)


@traced
def atomic_read(word: Pointer) -> Any:
    return Value(builder().load_atomic(word.llvm, "acquire", 8), INT64)


def atomic_write(word: Pointer, value: Any) -> None:
    builder().store_atomic(as_value(value, INT64).llvm, word.llvm, "release", 8)


@traced
def atomic_add(word: Pointer, amount: Any) -> Any:
    """Add, and return the old value."""
    return Value(builder().atomic_rmw("add", word.llvm, as_value(amount, INT64).llvm, "acq_rel"), INT64)


@traced
def atomic_replace(word: Pointer, expected: Any, new: Any) -> Any:
    """Write `new` if the word holds `expected`, and say whether it did."""
    outcome = builder().cmpxchg(word.llvm, as_value(expected, INT64).llvm, as_value(new, INT64).llvm, "seq_cst")
    return Value(builder().extract_value(outcome, 1), BOOL)


def allocate(size: Any) -> Value:
    """C's malloc, with the address as a number."""
    address = call_intrinsic("malloc", _NOTHING.type, as_value(size, INT64).llvm)
    return Value(builder().ptrtoint(address, _WORD), INT64)


def deallocate(address: Value) -> None:
    call_intrinsic("free", ir.VoidType(), builder().inttoptr(address.llvm, _NOTHING.type))


@traced
def spin_hint() -> None:
    if IS_X86:
        call_intrinsic("llvm.x86.sse2.pause", ir.VoidType())
    elif IS_ARM:  # Arm's `yield` does nothing on a core with one thread, so wait for the pipeline to drain
        call_intrinsic("llvm.aarch64.isb", ir.VoidType(), ir.IntType(32)(15))


@traced
def yield_core() -> None:
    call_intrinsic("SwitchToThread" if platform.system() == "Windows" else "sched_yield", ir.IntType(32))


@traced
def nanoseconds() -> Any:
    """The time of day, by C11's clock."""
    time = local_array(INT64, 2)
    time[1] = 0  # Windows writes only half of this word
    name = "_timespec64_get" if platform.system() == "Windows" else "timespec_get"
    call_intrinsic(name, ir.IntType(32), time.llvm, ir.IntType(32)(1))
    return time[0] * 1_000_000_000 + time[1]
