"""The machine code that runs a program's table of steps, each on the calling thread or on a team of the pool's.

A table is int64 words: a header, the byte size of each array, then each step followed by its kernel's arguments.
"""

from typing import Any

import numpy as np

from .._simd import (
    CACHE_LINE,
    Pointer,
    Variable,
    address_of,
    either,
    local_array,
    loop,
    maximum,
    minimum,
    pointer_at,
    repeat,
    traced,
    when,
)
from .._simd.calls import allocate, call_address, deallocate
from .._simd.values import Value
from .native import Plumbing
from .teams import count_callers, share_tasks
from .threads import allowed_threads

# The header. The arrays are the inputs, then the results.
TABLE_WORDS, INPUTS, ARRAYS, FLAGS, SHARED_BYTES, THREAD_BYTES, MOST_THREADS, HEADER_WORDS = range(8)
# A step. It is skipped unless flag CONDITION is raised; a task that returns True sets flag FLAG to FLAG_VALUE.
STEP_WORDS, ENTRY, TASKS, CONDITION, FLAG, FLAG_VALUE, ARGUMENTS = range(7)
# The bases that pointers are relative to.
ABSOLUTE, SHARED, PRIVATE, FIRST_ARRAY = range(4)
# The workspace is a shared block, which begins with the flags, then a block per thread, which begins with its bases.
ERROR_FLAG, ALWAYS_FLAG, FIRST_FREE_FLAG = range(3)
# Returned, with nothing run, if a result overlaps an input. A positive status is the value of ERROR_FLAG.
OVERLAP = -1
# Returned on reaching a step whose ENTRY is still 0. No step writes an input, so the table can then run again.
UNCOMPILED = -100

_STACK_BYTES = 16 << 10


@traced
def threads_for(table: Pointer) -> Value:
    """The most threads that a run may use, if the calling thread begins it now."""
    return allowed_threads(table[MOST_THREADS])


@traced
def workspace_bytes(table: Pointer, threads: Value) -> Value:
    return CACHE_LINE + table[SHARED_BYTES] + threads * table[THREAD_BYTES]


def _overlaps(table: Pointer, arrays: Pointer) -> Value:
    sizes, found = table + HEADER_WORDS, Variable(False)
    for result in loop(table[INPUTS], table[ARRAYS]):
        for source in loop(table[INPUTS]):
            end = minimum(arrays[result] + sizes[result], arrays[source] + sizes[source])
            found.value |= maximum(arrays[result], arrays[source]) < end
    return found.value


def _set_up(table: Pointer, arrays: Pointer, shared: Value, threads: Value) -> None:
    for flag in loop(table[FLAGS]):
        pointer_at(shared)[flag] = flag == ALWAYS_FLAG
    for thread in loop(threads):
        bases = pointer_at(shared + table[SHARED_BYTES] + thread * table[THREAD_BYTES])
        bases[ABSOLUTE], bases[SHARED], bases[PRIVATE] = 0, shared, address_of(bases)
        for array in loop(table[ARRAYS]):
            bases[FIRST_ARRAY + array] = arrays[array]


def _run_step(table: Pointer, step: Pointer, shared: Value, threads: Value) -> Value:
    """Whether some task returned True."""
    entry, tasks, words, bases = step[ENTRY], step[TASKS], address_of(step + ARGUMENTS), shared + table[SHARED_BYTES]
    raised = Variable(0)
    for is_shared in either((threads > 1) & (tasks > 1)):
        if is_shared:
            raised.value = share_tasks(entry, tasks, words, bases, table[THREAD_BYTES], threads)
        else:
            for task in loop(tasks):
                raised.value |= call_address(entry, task, words, bases)
    return raised.value != 0


@Plumbing
def execute(table_address: Value, arrays: Value, workspace: Value, threads: Value) -> Value:
    """Run a table on the arrays at these addresses, and return 0, OVERLAP, UNCOMPILED or the number of an error."""
    table, shared, status = pointer_at(table_address), (workspace + CACHE_LINE - 1) & -CACHE_LINE, Variable(OVERLAP)
    with when(~_overlaps(table, pointer_at(arrays))):
        _set_up(table, pointer_at(arrays), shared, threads)
        flags, position = pointer_at(shared), Variable(HEADER_WORDS + table[ARRAYS])
        with when(threads > 1):
            count_callers(1)
        for stop_if in repeat():
            stop_if((position.value == table[TABLE_WORDS]) | (flags[ERROR_FLAG] != 0))
            step = table + position.value
            with when(flags[step[CONDITION]] != 0):
                for is_compiled in either(step[ENTRY] != 0):
                    if is_compiled:
                        with when(_run_step(table, step, shared, threads)):
                            flags[step[FLAG]] = step[FLAG_VALUE]
                    else:
                        flags[ERROR_FLAG] = UNCOMPILED
            position.value += step[STEP_WORDS]
        with when(threads > 1):
            count_callers(-1)
        status.value = flags[ERROR_FLAG]
    return status.value


@traced
def borrow_memory(size: Any) -> Any:
    """The address of `size` bytes, on the caller's stack if they are few; 0 if there are none to be had."""
    address = Variable(address_of(local_array(np.uint8, _STACK_BYTES)))
    with when(size > _STACK_BYTES):
        address.value = allocate(size)
    return address.value


@traced
def return_memory(address: Any, size: Any) -> None:
    with when(size > _STACK_BYTES):
        deallocate(address)
