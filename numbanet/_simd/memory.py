"""Loads and stores of vectors. With `live`, only that many leading lanes touch memory; it may be out of range."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from .arithmetic import lanes, maximum, minimum, splat, where
from .control import either
from .numba_types import stack_slot, traced
from .shuffles import block_lanes, shuffle, transpose_in_blocks, vector_of
from .target import CACHE_LINE, TARGET
from .values import BOOL, INT64, Pointer, Value, Vector, Writing, as_value, builder, call_intrinsic, llvm_type

_I32 = ir.IntType(32)
_WRITE_AHEAD_BYTES = 2048


def leading_lanes(live: Any, width: int) -> Vector:
    """A mask of the first `live` of `width` lanes."""
    return vector_of(range(width), np.int32) < maximum(minimum(as_value(live, INT64), width), 0)


def lanes_inside(first: Any, size: Any, like: Pointer, width: int) -> Vector:
    """A mask of the lanes for which 0 <= first + lane < size. Both must fit 31 bits."""
    word = np.dtype(f"i{max(like.dtype.itemsize, 4)}")
    positions = vector_of(range(width), word) + as_value(first, word)
    return ~positions & positions - as_value(size, word) < 0  # a sign bit is what a masked load takes


def _as_vector_address(pointer: Pointer, width: int) -> ir.Value:
    return builder().bitcast(pointer.llvm, llvm_type(pointer.dtype, width).as_pointer())


@traced
def load(pointer: Pointer, live: Any = None, fill: Any = 0, width: int | None = None) -> Vector:
    """A register's worth of elements, or `width` of them; lanes that are not live hold `fill`."""
    width = width or lanes(pointer)
    if live is None:
        return Value(
            builder().load(_as_vector_address(pointer, width), align=pointer.dtype.itemsize), pointer.dtype, width
        )
    return load_where(pointer, leading_lanes(live, width), fill)


def load_where(pointer: Pointer, mask: Vector, fill: Any = 0) -> Vector:
    """The lanes outside the mask hold `fill`, and touch no memory."""
    rest = as_value(fill, pointer.dtype, mask.lanes)
    operands = _as_vector_address(pointer, mask.lanes), _I32(pointer.dtype.itemsize), mask.llvm, rest.llvm
    return rest.holding(call_intrinsic(f"llvm.masked.load.{rest.suffix}.p0", rest.llvm.type, *operands))


def load_transposed(rows: Sequence[Pointer], columns: int | None = None) -> Iterator[Vector]:
    """The columns of a square, or whole blocks of them. Loads, not shuffles, put the 128-bit blocks in place."""
    block = min(len(rows), block_lanes(rows[0].dtype))
    for column in range(0, columns or len(rows), block):
        pieces = [load(row + column, width=block) for row in rows]
        while len(pieces) > block:
            pairs = [(pieces[i], pieces[i + block]) for i in range(len(pieces)) if not i & block]
            pieces = [shuffle(low, high, range(2 * low.lanes)) for low, high in pairs]
        yield from transpose_in_blocks(pieces)


def store_transposed(rows: Sequence[Pointer], columns: Sequence[Vector]) -> None:
    """Write one block of columns to the rows, from the last row to the first."""
    block, pieces = len(columns), transpose_in_blocks(columns)
    for row in reversed(range(len(rows))):
        piece, first = pieces[row % block], row - row % block
        store(rows[row], shuffle(piece, piece, range(first, first + block)))


def result_of(pointer: Pointer, skips_cache: Any = False, in_registers: bool = False, fetches: bool = True) -> Pointer:
    """Marks a result that is written once, in order: a store prefetches for later ones, or else goes past the cache.

    It then need not read its line first. But such a line costs ten times as much if it takes an unaligned store
    too, or is written twice. `in_registers` promises that where `skips_cache` holds, every store lies a whole number
    of registers from `pointer`, so that one check of the alignment serves them all. Without `fetches`, nothing is
    prefetched.
    """

    def may_skip(place: Pointer) -> Any:
        return address_of(place) & where(as_value(skips_cache), TARGET.vector_bytes - 1, -1) == 0

    for_all = may_skip(pointer) if in_registers else None
    writing = Writing(may_skip if for_all is None else lambda _: for_all, fetches)
    return Pointer(pointer.llvm, pointer.dtype, writing)


def _store_whole(pointer: Pointer, value: Vector) -> None:
    address, size = _as_vector_address(pointer, value.lanes), pointer.dtype.itemsize
    writing = pointer.writing if value.lanes >= lanes(pointer) else None
    for past_cache in either(writing and writing.skips_cache(pointer)):
        written = builder().store(value.llvm, address, TARGET.vector_bytes if past_cache else size)
        if past_cache:
            written.set_metadata("nontemporal", builder().module.add_metadata([_I32(1)]))
        elif writing and writing.fetches_ahead:
            fetch(pointer + _WRITE_AHEAD_BYTES // size, value.lanes, 1)


@traced
def store(pointer: Pointer, value: Any, live: Any = None) -> None:
    """Write a vector, converted to the pointer's dtype; a scalar fills a register's worth."""
    value = as_value(value, pointer.dtype, getattr(value, "lanes", None) or lanes(pointer))
    address, size = _as_vector_address(pointer, value.lanes), pointer.dtype.itemsize
    for whole in either(live is None or live >= value.lanes):  # a masked store is ten times slower on AMD
        if whole:
            _store_whole(pointer, value)
        else:
            operands = value.llvm, address, _I32(size), leading_lanes(live, value.lanes).llvm
            call_intrinsic(f"llvm.masked.store.{value.suffix}.p0", ir.VoidType(), *operands)


@traced
def broadcast(pointer: Pointer) -> Vector:
    """One element in every lane."""
    return splat(pointer[0], pointer)


@traced
def gather(pointer: Pointer, offsets: Vector, live: Any = None) -> Vector:
    """pointer[offsets[lane]] in each lane; 0 in those that are not live."""
    zeros, width = as_value(0, pointer.dtype, offsets.lanes), offsets.lanes
    numbers = as_value(offsets, INT64) * pointer.dtype.itemsize + address_of(pointer)
    addresses = builder().inttoptr(numbers.llvm, ir.VectorType(pointer.llvm.type, width))
    mask = as_value(True, BOOL, width) if live is None else leading_lanes(live, width)
    operands = addresses, _I32(pointer.dtype.itemsize), mask.llvm, zeros.llvm
    return zeros.holding(call_intrinsic(f"llvm.masked.gather.{zeros.suffix}.v{width}p0", zeros.llvm.type, *operands))


@traced
def prefetch(pointer: Pointer, level: int = 2) -> None:
    """Start fetching a cache line into L1 or L2. Any address is allowed."""
    address = builder().bitcast(pointer.llvm, ir.IntType(8).as_pointer())
    call_intrinsic("llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(4 - level), _I32(1))


def fetch(pointer: Pointer, width: int, level: int = 2) -> None:
    """Prefetch `width` elements."""
    for offset in range(0, width, CACHE_LINE // pointer.dtype.itemsize):
        prefetch(pointer + offset, level)


def local_array(dtype: Any, count: int) -> Pointer:
    """A small aligned array on the stack, not initialised."""
    slot = stack_slot(llvm_type(np.dtype(dtype)), count)
    slot.align = CACHE_LINE
    return Pointer(slot, np.dtype(dtype))


@traced
def address_of(pointer: Pointer) -> Any:
    return Value(builder().ptrtoint(pointer.llvm, llvm_type(INT64)), INT64)


@traced
def pointer_at(address: Any, dtype: Any = INT64) -> Pointer:
    dtype = np.dtype(dtype)
    return Pointer(builder().inttoptr(as_value(address, INT64).llvm, llvm_type(dtype).as_pointer()), dtype)
