"""One test for each thing that numbanet relies on and that Numba, NumPy or CPython do not promise in Python.

When an upgrade breaks the package, the failure here names the cause.
"""

import ctypes
import threading

import llvmlite.binding as llvm
import numba
import numpy as np
import pytest
from numba import types
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic

from numbanet._njit import parallel
from numbanet._runtime import launcher, native, results
from numbanet._runtime.jit import kernel


@kernel
def difference(a, b):
    return a - b


def test_the_buffer_protocol_fills_the_words_that_the_launcher_reads():
    array, words = np.zeros((3, 5), np.float32), (ctypes.c_int64 * (launcher._BUFFER_WORDS + 1))()
    words[-1] = 42
    assert ctypes.pythonapi.PyObject_GetBuffer(ctypes.py_object(array), words, launcher._WRITABLE) == 0
    assert (words[launcher._MEMORY], words[launcher._LENGTH], words[-1]) == (array.ctypes.data, 60, 42)
    ctypes.pythonapi.PyBuffer_Release(words)


def test_numpys_own_allocator_is_found_by_its_c_api():
    assert (results._default.name, results._default.version) == (b"default_allocator", 1)


def test_numba_compiles_each_parallel_loops_launch_with_one_function(monkeypatch):
    launches = []
    monkeypatch.setattr(parallel, "_calls_numbanet", lambda body: launches.append(body) is None)
    assert numba.njit(parallel=True)(lambda x: x.sum())(np.ones(5)) == 5
    assert len(launches) == 1


def test_a_compiled_library_gives_its_object_code_and_its_declarations():
    code = native._compile(difference, (types.int64, types.int64), None)
    assert code.symbol.encode() in code.objects[0]
    assert code.needs == []


def test_numbas_calling_convention():
    code = native._compile(difference, (types.int64, types.int64), native._c_entry)
    entry = native._link("numbanet_test_difference", code).entry
    assert ctypes.CFUNCTYPE(*[ctypes.c_int64] * 3)(entry)(7, 9) == -2


def test_the_compiler_lock_is_reentrant_and_holds_up_compilation():
    function = numba.njit(lambda: 1)
    with global_compiler_lock, global_compiler_lock:
        other = threading.Thread(target=function)
        other.start()
        other.join(0.2)
        assert not function.signatures
    other.join()
    assert function.signatures


def test_numbas_number_of_threads_can_be_read_from_machine_code():
    usual = numba.get_num_threads()
    get_num_threads = ctypes.CFUNCTYPE(ctypes.c_int)(llvm.address_of_symbol("get_num_threads"))
    numba.set_num_threads(1)
    fewer = get_num_threads()
    numba.set_num_threads(usual)
    assert (fewer, get_num_threads()) == (1, usual)


def test_numba_instantiates_a_raised_class_on_the_calling_thread():
    with pytest.raises(KeyError, match=str(threading.get_ident())):
        numba.njit(lambda: raise_disguised())()


class Disguised(Exception):
    def __new__(cls):
        raise KeyError(threading.get_ident())


@intrinsic
def raise_disguised(typing_context):
    def emit(context, builder, signature, arguments):
        with builder.if_then(context.get_constant(types.boolean, True)):
            context.call_conv.return_user_exc(builder, Disguised)
        return context.get_dummy_value()

    return types.none(), emit


def test_numba_reads_a_values_own_type():
    class Typed:
        _numba_type_ = types.int8

    assert numba.typeof(Typed()) == types.int8
