"""One test for each thing that numbanet relies on and that Numba, NumPy or CPython do not promise in Python.

When an upgrade breaks the package, the failure here names the cause.
"""

import ctypes
import sys
import threading

import llvmlite.binding as llvm
import numba
import numpy as np
import pytest
from numba import types
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic

from numbanet._runtime import cpython, launcher, native, threads
from numbanet._runtime.jit import kernel


@kernel
def difference(a, b):
    return a - b


def test_layout_of_an_array_object():
    array = np.zeros((3, 5), np.float32)
    words = ctypes.cast(id(array), ctypes.POINTER(ctypes.c_int64))
    assert words[cpython.TYPE] == id(np.ndarray)
    assert words[cpython.DATA] == array.ctypes.data
    assert words[cpython.NDIM] & 0xFFFFFFFF == 2
    assert ctypes.cast(words[cpython.SHAPE], ctypes.POINTER(ctypes.c_int64))[:2] == [3, 5]
    assert words[cpython.DTYPE] == id(np.dtype("float32"))
    assert words[cpython.FLAGS] & launcher.WRITABLE == launcher.WRITABLE


def test_layout_of_a_float_and_of_a_dtype():
    number, dtype = 2.5, np.dtype(">i2")
    assert ctypes.cast(id(number), ctypes.POINTER(ctypes.c_double))[cpython.FLOAT_VALUE] == 2.5
    codes = ctypes.string_at(id(dtype) + 8 * cpython.DTYPE_CODES, 8)
    assert (codes[:3], int.from_bytes(codes[4:], sys.byteorder)) == (b"ih>", dtype.num)


@pytest.mark.skipif(not cpython.HAS_GIL, reason="references are then counted elsewhere")
def test_the_first_word_of_an_object_counts_its_references():
    holders = [np.zeros(3)] * 5
    word = ctypes.c_int64.from_address(id(holders[0]))
    assert word.value & cpython.C_INT == 5


def test_meaning_of_array_flags():
    memory = np.zeros(64, np.uint8)
    for unfit in memory[::2], memory[1:-3].view(np.float32):
        assert unfit.flags.num & launcher.READABLE != launcher.READABLE
    memory.flags.writeable = False
    assert memory.flags.num & launcher.WRITABLE == launcher.READABLE


def test_a_builtin_function_can_be_made_from_machine_code():
    run = launcher.builtin_runner(table := np.zeros(8, np.int64), [], 1024, keeps_gil=True)
    assert run.__name__ == "run_table"
    assert run(table) == launcher.UNFIT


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


@pytest.mark.skipif(threads.CORES == 1, reason="one thread needs no launcher")
def test_the_threading_layers_launcher_gives_each_iteration_its_words():
    assert threads.start_threads()
    parallel_for, get_num_threads = (
        llvm.address_of_symbol("numba_parallel_for"),
        int(threads.LAYER[threads.GET_NUM_THREADS]),
    )
    team, seen = ctypes.CFUNCTYPE(ctypes.c_int)(get_num_threads)(), []
    word, words = ctypes.c_int64, ctypes.POINTER(ctypes.c_int64)
    body = ctypes.CFUNCTYPE(None, words, words, words, word)(lambda args, count, *_: seen.append((*args[:2], count[0])))
    launch = ctypes.CFUNCTYPE(None, type(body), words, words, words, word, word, word, word)(parallel_for)
    launch(body, (word * 2)(42, 0), (word * 1)(team), (word * 2)(0, 1), 0, 0, 2, team)
    assert sorted(seen) == [(42, index, 1) for index in range(numba.get_num_threads())]


def test_openmps_launcher_gives_each_thread_a_number_of_its_own():
    threads.start_threads()
    parallel, _, thread_number = threads.LAYER.tolist()
    if not thread_number:
        pytest.skip("OpenMP is not launched directly here")
    number, seen, word = ctypes.CFUNCTYPE(ctypes.c_int)(thread_number), [], ctypes.c_int64
    body = ctypes.CFUNCTYPE(None, word)(lambda data: seen.append((data, number())))
    ctypes.CFUNCTYPE(None, type(body), word, word, word)(parallel)(body, 42, threads.CORES, 0)
    assert sorted(seen) == [(42, index) for index in range(threads.CORES)]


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
