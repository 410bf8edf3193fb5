"""Moving and combining values across the lanes of vectors."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from .arithmetic import convert, lanes, reinterpret
from .numba_types import traced
from .target import has_feature
from .values import BOOL, Value, Vector, builder, call_intrinsic, constant, llvm_type

_INT32 = np.dtype(np.int32)
# By a vector's bytes. LLVM finds these by itself only while the lane numbers are loaded right beside their use.
_WORD_PERMUTES = {
    size: f"llvm.x86.{name}"
    for size, feature, name in (
        (16, "avx", "avx.vpermilvar.ps"),
        (32, "avx2", "avx2.permps"),
        (64, "avx512f", "avx512.permvar.sf.512"),
    )
    if has_feature(feature)
}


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


def regroup(vectors: Sequence[Vector], picks: Sequence[int]) -> Vector:
    """`shuffle` for any number of vectors, and as many picks as one has lanes."""
    width, result = vectors[0].lanes, vectors[0]
    result = shuffle(result, result, [pick % width for pick in picks])
    for number, vector in enumerate(vectors[1:], 1):
        keep_or_take = [width + pick % width if pick // width == number else lane for lane, pick in enumerate(picks)]
        result = shuffle(result, vector, keep_or_take)
    return result


def interleave(vectors: Sequence[Vector]) -> list[Vector]:
    """The first lane of each vector, then the second of each, and so on, in as many vectors."""
    width, count = vectors[0].lanes, len(vectors)
    picks = [cell % count * width + cell // count for cell in range(count * width)]
    return [regroup(vectors, picks[start : start + width]) for start in range(0, len(picks), width)]


def alternate_order(dtype: np.dtype, width: int) -> list[int]:
    """The order in which every other element of two vectors is picked with no shuffle across 128-bit blocks."""
    register, half = lanes(dtype), 8 // dtype.itemsize
    if dtype.itemsize < 4 or width < register:
        return list(range(width))
    return np.arange(width).reshape(-1, 2, register // (2 * half), half).swapaxes(1, 2).ravel().tolist()


@traced
def permute_lanes(vector: Vector, picks: Vector) -> Vector:
    """`shuffle` with run-time lane numbers, which must be in range."""
    size = vector.dtype.itemsize
    if size >= 4 and (name := _WORD_PERMUTES.get(size * vector.lanes)):
        words, picks = reinterpret(vector, np.float32), convert(picks, f"i{size}")
        picks = picks if size == 4 else reinterpret(picks << 1 | picks << 33 | 1 << 32, _INT32)
        return reinterpret(words.holding(call_intrinsic(name, words.llvm.type, words.llvm, picks.llvm)), vector)
    result = vector.llvm.type(ir.Undefined)
    for lane in range(vector.lanes):
        result = builder().insert_element(result, vector[picks[lane]].llvm, constant(lane, _INT32))
    return vector.holding(result)


def _fold_halves(combine: Callable[[Any, Any], Any], vector: Vector, width: int) -> Vector:
    while vector.lanes > width:
        half = vector.lanes // 2
        vector = combine(shuffle(vector, vector, range(half)), shuffle(vector, vector, range(half, 2 * half)))
    return vector


def fold_lanes(combine: Callable[[Any, Any], Any], vector: Vector) -> Any:
    """Reduce a vector to a scalar, by halves."""
    return _fold_halves(combine, vector, 1)[0]


def fold_each(combine: Callable[[Any, Any], Any], vectors: Sequence[Vector]) -> Vector:
    """`fold_lanes` of each vector, as the lanes of one. Their number is a power of two, and at most their width."""
    width = len(vectors)
    vectors = [_fold_halves(combine, vector, width) for vector in vectors]
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2])
        vectors = [combine(*[shuffle(*pair, range(odd, 2 * width, 2)) for odd in (0, 1)]) for pair in pairs]
    return vectors[0]


@traced
def sum_lanes(vector: Vector) -> Any:
    return fold_lanes(operator.add, vector)


@traced
def any_lane(mask: Vector) -> Any:
    bits = ir.IntType(mask.lanes)
    return Value(builder().icmp_unsigned("!=", builder().bitcast(mask.llvm, bits), bits(0)), BOOL)


def block_lanes(dtype: np.dtype) -> int:
    """The lanes in 128 bits, inside which shuffles are cheapest."""
    return 16 // dtype.itemsize


def transpose_in_blocks(rows: Sequence[Vector]) -> list[Vector]:
    """Transpose each square of 128-bit blocks."""
    rows, count = list(rows), rows[0].lanes
    block = min(count, block_lanes(rows[0].dtype))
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
    block = min(count, block_lanes(rows[0].dtype))
    while block < count:
        low = [lane + count - block if lane & block else lane for lane in range(count)]
        rows = [shuffle(rows[i & ~block], rows[i | block], [pick + (i & block) for pick in low]) for i in range(count)]
        block *= 2
    return rows
