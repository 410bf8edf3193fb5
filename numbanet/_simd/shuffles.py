"""Moving and combining values across the lanes of vectors."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from .arithmetic import lanes
from .numba_types import traced
from .values import BOOL, Value, Vector, builder, constant, llvm_type

_INT32 = np.dtype(np.int32)


def vector_of(numbers: Sequence[Any], dtype: Any) -> Vector:
    """A constant vector."""
    dtype, count = np.dtype(dtype), len(numbers)
    return Value(llvm_type(dtype, count)([constant(number, dtype) for number in numbers]), dtype, count)


@traced
def lane_numbers(like: Any) -> Vector:
    """0, 1, 2, ... as integers of the width of `like`'s elements."""
    return vector_of(range(lanes(like)), f"i{like.dtype.itemsize}")


def shuffle(first: Vector, second: Vector, picks: Iterable[int]) -> Vector:
    """The lanes numbered `picks` of the two vectors laid end to end."""
    mask = vector_of(list(picks), _INT32)
    return Value(builder().shuffle_vector(first.llvm, second.llvm, mask.llvm), first.dtype, mask.lanes)


def alternate_order(dtype: np.dtype, width: int) -> list[int]:
    """The order in which every other element of two vectors is picked with no shuffle across 128-bit blocks."""
    register, half = lanes(dtype), 8 // dtype.itemsize
    if dtype.itemsize < 4 or width < register:
        return list(range(width))
    return np.arange(width).reshape(-1, 2, register // (2 * half), half).swapaxes(1, 2).ravel().tolist()


@traced
def permute_lanes(vector: Vector, picks: Vector) -> Vector:
    """`shuffle` with run-time lane numbers, which must be in range."""
    result = vector.llvm.type(ir.Undefined)
    for lane in range(vector.lanes):
        result = builder().insert_element(result, vector[picks[lane]].llvm, constant(lane, _INT32))
    return vector.holding(result)


def fold_lanes(combine: Callable[[Any, Any], Any], vector: Vector) -> Any:
    """Reduce a vector to a scalar, by halves."""
    while vector.lanes > 1:
        half = vector.lanes // 2
        vector = combine(shuffle(vector, vector, range(half)), shuffle(vector, vector, range(half, 2 * half)))
    return vector[0]


@traced
def sum_lanes(vector: Vector) -> Any:
    return fold_lanes(operator.add, vector)


@traced
def any_lane(mask: Vector) -> Any:
    bits = ir.IntType(mask.lanes)
    return Value(builder().icmp_unsigned("!=", builder().bitcast(mask.llvm, bits), bits(0)), BOOL)


def transpose_in_blocks(rows: Sequence[Vector]) -> list[Vector]:
    """Transpose each square of 128-bit blocks, inside which shuffles are cheapest."""
    rows, count = list(rows), rows[0].lanes
    block = min(count, 16 // rows[0].dtype.itemsize)
    half = block // 2
    zipped = [lane - lane % block + lane % block // 2 + lane % 2 * count for lane in range(count)]
    for _ in range(block.bit_length() - 1):
        rows = [
            shuffle(rows[first + i], rows[first + i + half], [pick + shift for pick in zipped])
            for first in range(0, len(rows), block)
            for i in range(half)
            for shift in (0, half)
        ]
    return rows


def transpose(rows: Sequence[Vector]) -> list[Vector]:
    """Transpose a square of vectors."""
    rows, count = transpose_in_blocks(rows), len(rows)
    block = min(count, 16 // rows[0].dtype.itemsize)
    while block < count:
        low = [lane + count - block if lane & block else lane for lane in range(count)]
        rows = [shuffle(rows[i & ~block], rows[i | block], [pick + (i & block) for pick in low]) for i in range(count)]
        block *= 2
    return rows
