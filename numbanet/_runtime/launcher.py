"""Python's way into the runner."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from . import runner
from .native import machine_code
from .threads import parallel_for_address

ONE_THREAD = np.array([1, 0, 0], np.int64)


def entry_of(kernel: Any) -> int:
    """The address of a kernel that takes nothing but its task, as a C function of one word."""
    return machine_code(kernel, (types.int64,), is_kernel=True).entry


@functools.cache
def tuple_runner() -> Callable[[tuple[np.ndarray, ...]], int]:
    """`runner.execute_tuple` as a Python function. It releases the GIL."""
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.py_object)(entry_of(runner.execute_tuple))


@functools.cache
def launch_settings(threads: int) -> np.ndarray:
    if threads == 1 or not parallel_for_address():
        return ONE_THREAD
    return np.array([threads, parallel_for_address(), entry_of(runner.worker)], np.int64)
