"""The machine code that answers a frame: it finds the record, checks shapes, and runs it."""

from typing import Any

import numpy as np

from .._core.late import MOST_VALUES
from .._runtime.jit import inline, kernel, routine
from .._runtime.runner import (
    ARRAYS,
    HEADER_WORDS,
    INPUTS,
    OVERLAP,
    UNCOMPILED,
    borrow_memory,
    execute,
    return_memory,
    threads_for,
    workspace_bytes,
)
from .._simd import CACHE_LINE, Pointer, address_of, cases, load, local_array, loop, pointer_at, store, traced
from .._simd.calls import call_address
from .layout import (
    ADDRESS,
    BRIDGE,
    EXPECTED,
    EXPLAIN,
    FRAME_VERSION,
    HAS_OUT,
    HELD,
    ITEMSIZE,
    KEY,
    NDIM,
    NEEDS_OUT,
    NO_MEMORY,
    OWN_KEY,
    READS_OUT,
    RECORD,
    RESULT_AXES,
    RESULT_SIZES,
    SHAPES,
    SIZES,
    SUCCEEDED,
    TABLE,
    TAPE,
    VERSION,
    VIEWS,
    WRONG_SHAPE,
    WRONG_VERSION,
)
from .slots import acquire, release, same_words


@inline
def _is_clean(view: Pointer) -> bool:
    """Whether kernels can work on the array where it is: C-contiguous and aligned."""
    sizes, strides, stride = view + SIZES, view + SIZES + view[NDIM], view[ITEMSIZE]
    for axis in range(view[NDIM] - 1, -1, -1):
        if sizes[axis] != 1 and strides[axis] != stride:
            return False
        stride *= sizes[axis]
    return view[ADDRESS] & (view[ITEMSIZE] - 1) & 7 == 0


@traced
def _copy_elements(source: Any, source_stride: Any, target: Any, target_stride: Any, count: Any, itemsize: Any) -> None:
    for size in cases(itemsize, (1, 2, 4, 8, 16)):
        for index in loop(count):
            element = load(pointer_at(source + index * source_stride, np.uint8), None, 0, size)
            store(pointer_at(target + index * target_stride, np.uint8), element)


@routine
def _copy_view(view: Pointer, packed: int, size: int, outwards: bool) -> None:
    """Copy an array of any strides to `size` contiguous bytes, or back."""
    sizes, strides, last, itemsize = view + SIZES, view + SIZES + view[NDIM], view[NDIM] - 1, view[ITEMSIZE]
    length, stride = (sizes[last], strides[last]) if last >= 0 else (1, 0)
    for row in range(size // max(length * itemsize, 1)):
        scattered, rest = view[ADDRESS], row
        for axis in range(last - 1, -1, -1):
            scattered += rest % sizes[axis] * strides[axis]
            rest //= sizes[axis]
        if outwards:
            _copy_elements(packed, itemsize, scattered, stride, length, itemsize)
        else:
            _copy_elements(scattered, stride, packed, itemsize, length, itemsize)
        packed += length * itemsize


@inline
def _first_array(record: Pointer) -> int:
    """Before it come the values of a tape."""
    return 1 if record[TAPE] else 0


@inline
def _view_of(record: Pointer, views: Pointer, array: int) -> Pointer:
    """A program that reads `out` has it twice: as its last input and as its first result."""
    views -= _first_array(record)
    return pointer_at(views[array if array < pointer_at(record[TABLE])[INPUTS] else array - record[READS_OUT]])


@routine
def _run(record: Pointer, views: Pointer, values: Pointer, results_aside: bool) -> int:
    """Run on the arrays where they are, or on copies of those that are not clean; on request, of the results too."""
    table = pointer_at(record[TABLE])
    sizes, threads = table + HEADER_WORDS, threads_for(table)
    needed = 8 * table[ARRAYS] + workspace_bytes(table, threads)
    first_aside = table[INPUTS] if results_aside else table[ARRAYS]
    for array in range(_first_array(record), table[ARRAYS]):
        if array >= first_aside or not _is_clean(_view_of(record, views, array)):
            needed += sizes[array] + CACHE_LINE
    memory = borrow_memory(needed)
    if not memory:
        return NO_MEMORY
    arrays, free = pointer_at(memory), memory + 8 * table[ARRAYS]
    arrays[0] = address_of(values)
    for array in range(_first_array(record), table[ARRAYS]):
        view = _view_of(record, views, array)
        arrays[array] = view[ADDRESS]
        if array >= first_aside or not _is_clean(view):
            arrays[array] = free + -free % CACHE_LINE
            free = arrays[array] + sizes[array]
            if array < table[INPUTS]:
                _copy_view(view, arrays[array], sizes[array], False)
    status: int = execute(table, arrays, free, threads)  # type: ignore[assignment]  # compiled code sees an integer
    for array in range(table[INPUTS], table[ARRAYS]):
        view = _view_of(record, views, array)
        if not status and arrays[array] != view[ADDRESS]:
            _copy_view(view, arrays[array], sizes[array], True)
    return_memory(memory, needed)
    return status


@inline
def _answer(frame: Pointer, record: Pointer, values: Pointer) -> int:
    if record[READS_OUT] and not frame[HAS_OUT]:
        return NEEDS_OUT
    if frame[SHAPES]:
        for axis in range(record[RESULT_AXES]):
            pointer_at(frame[SHAPES])[axis] = pointer_at(record[RESULT_SIZES])[axis]
        return 0
    views, expected = pointer_at(frame[VIEWS]), pointer_at(record[EXPECTED])
    for index in range(pointer_at(record[TABLE])[ARRAYS] - record[READS_OUT] - _first_array(record)):
        if not same_words(pointer_at(views[index]) + NDIM, expected, 1 + expected[0]):
            return WRONG_SHAPE
        expected += 1 + expected[0]
    status = OVERLAP if record[READS_OUT] else _run(record, views, values, False)
    return _run(record, views, values, True) if status == OVERLAP else status


@traced
def _new_values() -> Pointer:
    return local_array(np.int64, MOST_VALUES)


@kernel
def serve(frame_address: int) -> None:
    frame = pointer_at(frame_address)
    explain = pointer_at(frame[BRIDGE])[EXPLAIN]
    if frame[VERSION] != FRAME_VERSION:
        call_address(explain, frame_address, 0, WRONG_VERSION)
        return
    record, slot, values = frame[RECORD], pointer_at(0), _new_values()
    is_open = record != 0 and frame[KEY] != 0 and pointer_at(record)[TABLE] == 0
    if is_open:
        pointer_at(frame[KEY])[0] = pointer_at(pointer_at(record)[OWN_KEY])[0]
    if is_open or not record:
        slot = acquire(frame, values)
        record = slot[HELD] if address_of(slot) else 0
    while record:
        status = _answer(frame, pointer_at(record), values)
        frame[SUCCEEDED] = status == 0
        if status:
            call_address(explain, frame_address, record, status)
        if status != UNCOMPILED or not frame[SUCCEEDED]:
            break
    if address_of(slot):
        release(slot)
