"""The three ways in which a function becomes machine code, and the one set of JIT flags that they share.

None of them sees an array: they take pointers, numbers, named tuples of those, and compile-time constants.
So they count no references, and never compile again for another shape, stride or write flag.
"""

import functools
from collections.abc import Callable
from typing import Annotated, Any, Protocol, TypeVar

from numba import njit

from .._simd import Pointer, traced
from .._simd.calls import call_compiled
from .._simd.numba_types import type_of
from .native import jit_enabled, machine_code

_FLAGS = {"nogil": True, "error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}

# A kernel marks the parameters that it writes through. A program reads these marks to tell what depends on what.
WRITTEN = "written"
_Argument = TypeVar("_Argument")
Written = Annotated[_Argument, WRITTEN]
In = Pointer
Out = Written[Pointer]


class Kernel(Protocol):
    """An njit function whose first parameter is the number of a task."""

    __name__: str
    py_func: Callable[..., object]

    def __hash__(self) -> int: ...


def kernel(function: Callable[..., Any]) -> Kernel:
    """`function(task, ...)` does one task of a program's step. If it returns True, it raises the step's flag."""
    with jit_enabled():
        return njit(**_FLAGS)(function)


def inline(function: Callable[..., Any]) -> Any:
    """A small njit helper, copied into each of its callers."""
    with jit_enabled():
        return njit(**_FLAGS, forceinline=True)(function)


def routine(function: Callable[..., Any]) -> Any:
    """A large njit helper, compiled and cached once for all its callers. It returns an integer, or nothing."""
    dispatcher = kernel(function)

    def call(*arguments: Any) -> Any:
        return call_compiled(machine_code(dispatcher, tuple(map(type_of, arguments))).name, *arguments)

    functools.update_wrapper(call, function, assigned=("__module__", "__name__", "__qualname__", "__doc__"))
    call.dispatcher = dispatcher  # type: ignore[attr-defined]
    return traced(call)
