"""Python's way into the runner: a built-in function that checks its NumPy arrays in machine code."""

from collections.abc import Callable, Sequence

import numpy as np

from .._simd import Pointer, address_of, local_array, minimum, pointer_at, traced, when
from .._simd.calls import call_address
from . import cpython as py
from . import runner
from .cpython import bound_words, builtin, data_of
from .jit import inline, kernel
from .native import entry_of
from .runner import ARRAYS, INPUTS, LAUNCHER, NUMBERING, TEAM, THREADS, WORKER, borrow_memory, execute, return_memory
from .threads import GET_NUM_THREADS, GET_THREAD_NUMBER, LAYER, PARALLEL_FOR

Form = tuple[tuple[int, ...], np.dtype]  # an array's shape and dtype

# Returned, with nothing run, unless each array is a plain, clean ndarray of the planned shape and the very same dtype.
UNFIT = -2

# Bits of an array's flags.
READABLE = 0x101  # C-contiguous and aligned
WRITABLE = READABLE | 0x400

# What the function is bound to: these words, then each array's dtype, number of axes and sizes.
_TABLE, _OWN_BYTES, _KEEPS_GIL, _MOST_THREADS, _WORKER, _LAYER, _FORMS = range(7)


@inline
def _all_fit(bound: Pointer, objects: Pointer) -> bool:
    table, form = pointer_at(bound[_TABLE]), bound + _FORMS
    for index in range(table[ARRAYS]):
        array, flags = pointer_at(objects[index]), READABLE if index < table[INPUTS] else WRITABLE
        if array[py.TYPE] != bound[py.NDARRAY] or array[py.DTYPE] != form[0] or array[py.FLAGS] & flags != flags:
            return False
        if array[py.NDIM] & py.C_INT != form[1]:
            return False
        for axis in range(form[1]):
            if pointer_at(array[py.SHAPE])[axis] != form[2 + axis]:
                return False
        form += 2 + form[1]
    return True


@traced
def _launch_settings(bound: Pointer) -> Pointer:
    launch, layer = local_array(np.int64, NUMBERING + 1), pointer_at(bound[_LAYER])
    launch[THREADS] = 1
    with when((bound[_MOST_THREADS] > 1) & (layer[PARALLEL_FOR] != 0)):
        launch[TEAM] = call_address(layer[GET_NUM_THREADS]) & py.C_INT
        launch[THREADS] = minimum(launch[TEAM], bound[_MOST_THREADS])
        launch[LAUNCHER], launch[WORKER] = layer[PARALLEL_FOR], bound[_WORKER]
        launch[NUMBERING] = layer[GET_THREAD_NUMBER]
    return launch


@kernel
def run_table(self: int, arguments: int, count: int) -> int:
    """Takes the arrays; before them, unless it finds its own, a workspace."""
    bound = bound_words(self)
    table, own_bytes = pointer_at(bound[_TABLE]), bound[_OWN_BYTES]
    lent, first = pointer_at(arguments), 0 if own_bytes else 1
    if count != first + table[ARRAYS] or not _all_fit(bound, lent + first):
        return call_address(bound[py.NEW_INT], UNFIT)
    memory = borrow_memory(own_bytes) if own_bytes else address_of(data_of(lent[0]))
    if not memory:
        return call_address(bound[py.NEW_INT], UNFIT)
    arrays, workspace = pointer_at(memory), memory + 8 * table[ARRAYS]
    for index in range(table[ARRAYS]):
        arrays[index] = address_of(data_of(lent[first + index]))
    thread_state = 0 if bound[_KEEPS_GIL] else call_address(bound[py.RELEASE_GIL])
    status = execute(table, arrays, workspace, _launch_settings(bound))
    if thread_state:
        call_address(bound[py.TAKE_GIL], thread_state)
    return_memory(memory, own_bytes)
    return call_address(bound[py.NEW_INT], status)


def builtin_runner(
    table: np.ndarray, forms: Sequence[Form], own_bytes: int, keeps_gil: bool, most_threads: int = 1
) -> Callable[..., int]:
    """`run_table` for one table. The caller keeps the table and the dtypes alive."""
    threads = most_threads, entry_of(runner.worker) if most_threads > 1 else 0, LAYER.ctypes.data
    expected = [word for shape, dtype in forms for word in (id(dtype), len(shape), *shape)]
    return builtin(run_table, [table.ctypes.data, own_bytes, keeps_gil, *threads, *expected])
