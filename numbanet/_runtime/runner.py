"""The machine code that runs a program's table of steps, on one thread or on many.

A table is int64 words: a header, the byte size of each array, then each step followed by its kernel's arguments.
Threads are launched once for a whole program. In each step a thread does its own share of the tasks, so that it finds
its data in its cache, then takes over what others have not begun. It waits only for tasks that are under way, so a
thread that starts late, or never, delays nobody.
"""

from typing import Any

import numpy as np

from .._simd import CACHE_LINE, Pointer, Variable, address_of, either, local_array, pointer_at, traced, when
from .._simd.calls import (
    C_INT,
    allocate,
    atomic_add,
    atomic_read,
    atomic_replace,
    call_address,
    deallocate,
    spin_hint,
    yield_core,
)
from .jit import inline, kernel, routine

# The header. The arrays are the inputs, then the results.
TABLE_WORDS, INPUTS, ARRAYS, FLAGS, SHARED_BYTES, THREAD_BYTES, HEADER_WORDS = range(7)
# A step. It is skipped unless flag CONDITION is raised; a task that returns True sets flag FLAG to FLAG_VALUE.
STEP_WORDS, ENTRY, TASKS, CONDITION, FLAG, FLAG_VALUE, ARGUMENTS = range(7)
# The bases that pointers are relative to.
ABSOLUTE, SHARED, PRIVATE, FIRST_ARRAY = range(4)
# The workspace is a shared block, then a block per thread. The first begins with a count of finished tasks and the
# flags; the others with their thread's claim on its share and its bases. Each has a cache line of its own.
LINE_WORDS = CACHE_LINE // 8
ERROR_FLAG, ALWAYS_FLAG, FIRST_FREE_FLAG = range(3)
# How to launch: the threads that get work, the threading layer's launcher, the entry of `worker`, and the number of
# threads that Numba is set to use. A launch overwrites that setting with the size of its team, so the two must agree.
# OpenMP's own launcher comes with a function that numbers its threads.
THREADS, LAUNCHER, WORKER, TEAM, NUMBERING = range(5)
# Returned, with nothing run, if a result overlaps an input. A positive status is the value of ERROR_FLAG.
OVERLAP = -1

_STEP_SHIFT = 40  # a claim holds the step's position above the number of tasks taken
_SPINS = 2000
_STACK_BYTES = 16 << 10


@inline
def _thread_block(table: Pointer, shared: Pointer, thread: int) -> Pointer:
    return shared + (table[SHARED_BYTES] + thread * table[THREAD_BYTES]) // 8


@inline
def _run_task(step: Pointer, task: int, bases: Pointer, flags: Pointer) -> None:
    if call_address(step[ENTRY], task, address_of(step + ARGUMENTS), address_of(bases)):
        flags[step[FLAG]] = step[FLAG_VALUE]


@inline
def _claim(claim: Pointer, position: int, share: int) -> int:
    """The index of the next free task in a thread's share of a step, or -1."""
    while True:
        seen = atomic_read(claim)
        taken = max(seen - (position << _STEP_SHIFT), 0)
        if taken >= share:
            return -1
        if atomic_replace(claim, seen, (position << _STEP_SHIFT) + taken + 1):
            return taken


@kernel
def worker(arguments_address: int) -> None:
    arguments = pointer_at(arguments_address)
    table, shared, threads = pointer_at(arguments[0]), pointer_at(arguments[1]), arguments[2]
    me = call_address(arguments[3]) & C_INT if arguments[3] else arguments[4]
    if me >= threads:
        return
    flags, bases = shared + LINE_WORDS, _thread_block(table, shared, me) + LINE_WORDS
    position, expected = HEADER_WORDS + table[ARRAYS], 0
    while position < table[TABLE_WORDS] and not flags[ERROR_FLAG]:
        step = table + position
        if flags[step[CONDITION]]:
            tasks, finished = step[TASKS], 0
            for distance in range(threads):
                owner = (me + distance) % threads
                first, stop = -(-tasks * owner // threads), -(-tasks * (owner + 1) // threads)
                while True:
                    index = _claim(_thread_block(table, shared, owner), position, stop - first)
                    if index < 0:
                        break
                    _run_task(step, first + index, bases, flags)
                    finished += 1
            if position + step[STEP_WORDS] == table[TABLE_WORDS]:
                return  # the launcher waits for the others
            atomic_add(shared, finished)
            expected += tasks
            spins = 0
            while atomic_read(shared) < expected:
                spin_hint()
                spins += 1
                if spins > _SPINS:
                    yield_core()
        position += step[STEP_WORDS]


@traced
def _launch(launch: Pointer, table: Pointer, shared: Pointer) -> None:
    """Numba's launcher gives iteration i the words `starts + i·steps`, and OpenMP's gives every thread `starts`."""
    first = [address_of(table), address_of(shared), launch[THREADS], launch[NUMBERING], 0]
    words = local_array(np.int64, 2 * len(first) + 1)
    for index, word in enumerate([*first, 0, 0, 0, 0, 1, launch[THREADS]]):
        words[index] = word
    starts, steps, iterations = (address_of(words + part * len(first)) for part in range(3))
    for is_openmp in either(launch[NUMBERING] != 0):
        rest = (launch[TEAM], 0) if is_openmp else (iterations, steps, 0, 0, len(first), launch[TEAM])
        call_address(launch[LAUNCHER], launch[WORKER], starts, *rest)


@routine
def execute(table: Pointer, arrays: Pointer, workspace: int, launch: Pointer) -> int:
    """Run a table on the arrays at these addresses, and return 0, OVERLAP or the number of an error."""
    sizes = table + HEADER_WORDS
    for result in range(table[INPUTS], table[ARRAYS]):
        for source in range(table[INPUTS]):
            if max(arrays[result], arrays[source]) < min(
                arrays[result] + sizes[result], arrays[source] + sizes[source]
            ):
                return OVERLAP
    shared = pointer_at(workspace + -workspace % CACHE_LINE)
    shared[0], flags = 0, shared + LINE_WORDS
    for flag in range(table[FLAGS]):
        flags[flag] = flag == ALWAYS_FLAG
    for thread in range(launch[THREADS]):
        block = _thread_block(table, shared, thread)
        block[0], bases = 0, block + LINE_WORDS
        bases[ABSOLUTE], bases[SHARED], bases[PRIVATE] = 0, address_of(shared), address_of(block)
        for array in range(table[ARRAYS]):
            bases[FIRST_ARRAY + array] = arrays[array]
    if launch[THREADS] > 1:
        _launch(launch, table, shared)
        return flags[ERROR_FLAG]
    step, bases = sizes + table[ARRAYS], _thread_block(table, shared, 0) + LINE_WORDS
    while address_of(step) < address_of(table + table[TABLE_WORDS]) and not flags[ERROR_FLAG]:
        if flags[step[CONDITION]]:
            for task in range(step[TASKS]):
                _run_task(step, task, bases, flags)
        step += step[STEP_WORDS]
    return flags[ERROR_FLAG]


@traced
def execute_alone(table: Pointer, arrays: Pointer, workspace: Any) -> Any:
    """`execute` on the calling thread."""
    launch = local_array(np.int64, 1)
    launch[THREADS] = 1
    return execute(table, arrays, workspace, launch)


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
