"""The Python side of the server: it plans what the cache lacks, and turns failures into exceptions."""

import ctypes
import threading
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from .._core.executable import OUT_IS_NEEDED
from .._runtime.memory import aligned_empty
from .._runtime.native import c_address, entry_of
from .._runtime.runner import UNCOMPILED
from . import layout
from .records import Record, open_records, records
from .server import serve
from .sites import Site

_held: dict[int, Record] = {}  # by the address of the slot
_pending: dict[int, BaseException] = {}  # by thread
_planned: dict[int, Record] = {}  # by thread, on the way to a slot
_aside: dict[int, BaseException] = {}  # by parallel loop, on the way from a worker to the thread that launched it


class PendingError(Exception):
    """What compiled code raises. When Numba goes to make the instance, the call's own exception comes instead."""

    def __new__(cls) -> Any:
        # Only a signal that arrives as a callback starts can keep it from leaving its exception.
        raise _pending.pop(threading.get_ident(), None) or KeyboardInterrupt()


def _words_at(address: int) -> Any:
    return ctypes.cast(address, ctypes.POINTER(ctypes.c_int64))


def _callback(function: Callable[..., None]) -> Any:
    """A C function of machine words. It takes the GIL, and leaves any exception for `PendingError`."""

    def guarded(*words: int) -> None:
        try:
            function(*words)
        except BaseException as error:
            _pending[threading.get_ident()] = error

    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * function.__code__.co_argcount)(guarded)


@_callback
def _start(frame_address: int) -> None:
    """Stands in for the server until the first call, so that an import loads no code."""
    _bridge[layout.ENTRY] = entry = entry_of(serve)
    ctypes.CFUNCTYPE(None, ctypes.c_int64)(entry)(frame_address)


@_callback
def _plan(frame_address: int, answer_address: int) -> None:
    frame = _words_at(frame_address)
    key = _words_at(frame[layout.KEY])[: frame[layout.KEY_WORDS]]
    if frame[layout.RECORD]:
        record = open_records[frame[layout.RECORD]].for_key(key)
    else:
        record = Record(*Site.parse(ctypes.string_at(frame[layout.SITE])).build(key), key=key)
    _planned[threading.get_ident()] = record
    _words_at(answer_address)[0] = record.address


@_callback
def _hold(slot_address: int) -> None:
    _held[slot_address] = record = _planned.pop(threading.get_ident())
    _words_at(slot_address)[layout.HELD] = record.address


@_callback
def _explain(frame_address: int, record_address: int, status: int) -> None:
    if status == layout.WRONG_VERSION:
        raise RuntimeError("this function was cached with another release of numbanet: delete its .nbi and .nbc files")
    record = records[record_address]
    if status == UNCOMPILED:  # once this has succeeded, the server tries again
        record.executable.table.complete()
        _words_at(frame_address)[layout.SUCCEEDED] = True
        return
    if status == layout.NO_MEMORY:
        raise MemoryError("the workspace cannot be allocated")
    if status == layout.NEEDS_OUT:
        raise ValueError(OUT_IS_NEEDED)
    if status != layout.WRONG_SHAPE:
        raise ValueError(record.executable.errors[status - 1])
    views = _words_at(_words_at(frame_address)[layout.VIEWS])
    for index, expected in enumerate(record.shapes):
        view = _words_at(views[index])
        if (shape := tuple(view[layout.SIZES : layout.SIZES + view[layout.NDIM]])) != expected:
            if index < record.inputs:
                raise ValueError(f"input {index} has shape {shape}, but the plan was made for {expected}")
            raise ValueError(f"out has shape {shape}, but the result has shape {expected}")


@_callback
def _set_aside(loop: int) -> None:
    if (error := _pending.pop(threading.get_ident(), None)) is not None:
        _aside[loop] = error


@_callback
def _take_over(loop: int) -> None:
    if loop in _aside:
        _pending[threading.get_ident()] = _aside.pop(loop)


_slots = aligned_empty((layout.SLOT_COUNT, layout.SLOT_WORDS), np.dtype(np.int64))
_slots.fill(0)
_bridge = np.zeros(layout.BRIDGE_WORDS, np.int64)
_bridge[layout.SLOTS] = _slots.ctypes.data
_bridge[[layout.ENTRY, layout.PLAN, layout.EXPLAIN]] = c_address(_start), c_address(_plan), c_address(_explain)
_bridge[[layout.SET_ASIDE, layout.TAKE_OVER, layout.HOLD]] = list(map(c_address, (_set_aside, _take_over, _hold)))
llvm.add_symbol(layout.BRIDGE_SYMBOL, _bridge.ctypes.data)
