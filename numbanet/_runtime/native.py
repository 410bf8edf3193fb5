"""Turns an njit function into machine code with a C entry point, through the disk cache.

The cache holds object files, which load without waking Numba's compiler: that is most of a warm start's time.
"""

import contextlib
import ctypes
import functools
import hashlib
import itertools
import logging
import os
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import llvmlite.binding as llvm
from numba import config, types
from numba.core.compiler_lock import global_compiler_lock

from .._simd import Pointer, address_of, pointer_at, reinterpret
from .._simd.calls import c_function, call_compiled, call_symbol
from .._simd.numba_types import StaticType, assemble, dtype_of, stable_name
from .._simd.target import IS_X86
from .._simd.values import Value, as_value
from . import cache
from .cache import ObjectCode
from .collector import collector_paused
from .compiler import compile_function, compile_plumbing

_PREFIX = "numbanet_"

_log = logging.getLogger("numbanet")

_Entry = Callable[[str, tuple[types.Type, ...]], str]  # writes the C function through which a symbol is called


class MachineCode(NamedTuple):
    name: str  # the symbol by which other compiled code calls the function
    entry: int  # the address of its C function; for a kernel, that is `int64 entry(task, words, bases)`
    engine: Any  # owns the memory


_loaded: dict[str, MachineCode] = {}


# A child must not inherit the compiler half-way through another thread's work, with its lock held for ever.
if hasattr(os, "register_at_fork"):
    _unlock = global_compiler_lock.release
    os.register_at_fork(before=global_compiler_lock.acquire, after_in_parent=_unlock, after_in_child=_unlock)


@contextlib.contextmanager
def jit_enabled() -> Iterator[None]:
    """NUMBA_DISABLE_JIT is for debugging the user's code. Kernels work on raw pointers, and cannot run as Python."""
    disabled, config.DISABLE_JIT = config.DISABLE_JIT, 0
    try:
        yield
    finally:
        config.DISABLE_JIT = disabled


def c_address(function: Any) -> int:
    """The address of a ctypes function."""
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def python_function(name: str) -> Callable[..., Value]:
    """A function of CPython's stable ABI, for traced code to call with machine words."""
    llvm.add_symbol(f"cpython.{name}", c_address(ctypes.pythonapi[name]))
    return functools.partial(call_symbol, f"cpython.{name}")


class Plumbing:
    """Decorates a C function of machine words. It is traced as a whole, which spares it Numba's compiler."""

    def __init__(self, function: Callable[..., Value | None]) -> None:
        self.py_func, self.__name__ = function, function.__name__
        self.__module__, self.__qualname__ = function.__module__, function.__qualname__
        self._numba_type_ = StaticType(self)
        self._code: MachineCode | None = None

    @property
    def code(self) -> MachineCode:
        self._code = self._code or _obtain(self, (), None)  # `cached_property` has a lock, which a fork may find held
        return self._code

    def __call__(self, *words: object) -> Value:
        """Emit a call, from traced or njit code."""
        return call_symbol(self.code.name, *[address_of(w) if isinstance(w, Pointer) else w for w in words])


def entry_of(dispatcher: Any) -> int:
    """The address of a kernel that takes only machine words, as a C function."""
    return _obtain(dispatcher, (types.int64,) * dispatcher.py_func.__code__.co_argcount, _c_entry).entry


def machine_code(dispatcher: Any, kinds: tuple[types.Type, ...], *, is_kernel: bool = False) -> MachineCode:
    """The code of `dispatcher` for arguments of these Numba types: from memory, from disk, or compiled now."""
    return _obtain(dispatcher, kinds, _task_entry if is_kernel else None)


def _obtain(dispatcher: Any, kinds: tuple[types.Type, ...], entry: _Entry | None) -> MachineCode:
    signature = f"{stable_name(dispatcher.py_func)}{kinds}{stable_name(entry)}"
    name = f"{_PREFIX}{dispatcher.__name__}_{hashlib.sha256(signature.encode()).hexdigest()[:20]}"
    with global_compiler_lock:
        code = _find(name)
        if code is None:
            start = time.perf_counter()
            with collector_paused():
                compiled = _compile(dispatcher, kinds, entry)
            _log.info("compiled %s in %.2f s", dispatcher.__name__, time.perf_counter() - start)
            _log.debug("%s is %s", name, signature)
            cache.write(name, compiled)
            code = _link(name, compiled)
        return code


def _find(name: str) -> MachineCode | None:
    if name in _loaded:
        return _loaded[name]
    stored = cache.read(name)
    return _link(name, stored) if stored and all(map(_find, stored.needs)) else None


def _compile(dispatcher: Any, kinds: tuple[types.Type, ...], entry: _Entry | None) -> ObjectCode:
    if isinstance(dispatcher, Plumbing):
        symbol, module, machine = compile_plumbing(dispatcher.py_func, _target_machine())
    else:
        with jit_enabled():
            symbol, module, machine = compile_function(dispatcher, kinds)
    external = [function.name for function in module.functions if function.is_declaration]
    # A warm start never registers Numba's own run-time symbols, and LLVM aborts on a missing one.
    assert not [name for name in external if name.startswith(("numba_", "NRT_", "Py"))], external
    objects = [machine.emit_object(module)]
    if entry:
        module = llvm.parse_assembly(entry(symbol, kinds))
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        objects.append(machine.emit_object(module))
    return ObjectCode(symbol, [name for name in external if name.startswith(_PREFIX)], objects)


def _c_entry(symbol: str, kinds: tuple[types.Type, ...]) -> str:
    return c_function("entry", len(kinds), lambda *words: call_compiled(symbol, *words))


def _task_entry(symbol: str, kinds: tuple[types.Type, ...]) -> str:
    """Unpack a kernel's arguments: a number is one word, and a pointer two, an index into `bases` and a byte offset."""

    def entry(task: Any, words_address: Any, bases_address: Any) -> Any:
        words, bases, position = pointer_at(words_address), pointer_at(bases_address), itertools.count()

        def leaf(kind: types.Type, path: Any) -> Any:
            word = words + next(position)
            if isinstance(kind, types.CPointer):
                return pointer_at(bases[word[0]] + words[next(position)], dtype_of(kind.dtype)).llvm
            number = reinterpret(word, "float64") if isinstance(kind, types.Float) else word
            return as_value(number[0], dtype_of(kind)).llvm

        return call_compiled(symbol, task, *[assemble(kind, leaf) for kind in kinds[1:]])

    return c_function("entry", 3, entry)


def _target_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    relocation = "static" if IS_X86 else "default"
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(reloc=relocation, codemodel="jitdefault", jit=True)


def _link(name: str, code: ObjectCode) -> MachineCode:
    # An engine each, since Numba's symbols are unique only within the process that made them.
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine())
    for content in code.objects:
        engine.add_object_file(llvm.ObjectFileRef.from_data(content))
    engine.finalize_object()
    llvm.add_symbol(name, engine.get_function_address(code.symbol))
    _loaded[name] = MachineCode(name, engine.get_function_address("entry" if code.objects[1:] else code.symbol), engine)
    return _loaded[name]
