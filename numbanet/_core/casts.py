"""Steps that copy, fill and change dtype, and the rule for the dtype in which an operation computes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._runtime.jit import In, Out, kernel
from .._runtime.threads import CORES
from .._simd import (
    CACHE_LINE,
    Pointer,
    Vector,
    convert,
    isnan,
    lanes,
    load,
    minimum,
    reinterpret,
    spans,
    store,
    traced,
    where,
)
from .arrays import FLOAT32, is_half
from .dispatch import offer_helpers
from .tensors import Tensor
from .windows import ceil_div, round_up

# Elements in one task of a streaming kernel: long enough to hide its start, short enough to share out.
CHUNK = 16384
_TASKS_PER_CORE, _MOST_CHUNKS = 4, 16
# What work may read and write and still find in the last-level cache. One core has less to gain, since it cannot use
# up the memory's bandwidth, and on a shared machine less of that cache.
_CACHED_BYTES = (12 if CORES == 1 else 20) << 20


def outgrows_cache(*tensors: Tensor) -> bool:
    """Whether the result of work on these tensors had better go past the cache."""
    return sum(tensor.nbytes for tensor in tensors) >= _CACHED_BYTES


def task_cells(size: int) -> int:
    """`CHUNK`, or more where every core still gets several tasks. Not for sums, whose order must be fixed."""
    tasks = min(ceil_div(size, CHUNK), round_up(ceil_div(size, _MOST_CHUNKS * CHUNK), _TASKS_PER_CORE * CORES))
    return max(round_up(ceil_div(size, max(tasks, 1)), CACHE_LINE), CHUNK)


def _from_float16(bits: Vector) -> Vector:
    bits = convert(bits, np.uint32)
    shifted = (bits & 0x7FFF) << 13
    finite = reinterpret(reinterpret(shifted, np.float32) * 2.0**112, np.uint32)  # moves the exponent's bias
    magnitude = where(shifted >= 0x7C00 << 13, shifted | 0x7F800000, finite)
    return reinterpret(magnitude | (bits & 0x8000) << 16, np.float32)


def _to_float16(x: Vector) -> Vector:
    bits, magnitude = reinterpret(x, np.uint32), reinterpret(abs(x), np.uint32)
    normal = (magnitude - (112 << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13  # rounds to even
    subnormal = reinterpret(abs(x) + 0.5, np.uint32) - 0x3F000000  # floats near ½ are as far apart as subnormal halves
    half = where(isnan(x), 0x7E00, where(abs(x) < 2.0**-14, subnormal, minimum(normal, 0x7C00)))
    return half | bits >> 16 & 0x8000


def _from_bfloat16(bits: Vector) -> Vector:
    return reinterpret(convert(bits, np.uint32) << 16, np.float32)


def _to_bfloat16(x: Vector) -> Vector:
    bits = reinterpret(x, np.uint32)
    return where(isnan(x), 0x7FC0, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)


_DECODERS = {"float16": _from_float16, "bfloat16": _from_bfloat16, "bool": lambda byte: byte != 0}
_ENCODERS = {"float16": _to_float16, "bfloat16": _to_bfloat16}


@dataclass(frozen=True)
class Decode:
    """From a dtype's bits in memory to what formulas compute on: a mask for booleans, and float32 for halves."""

    dtype: str

    def __call__(self, bits: Vector) -> Vector:
        return _DECODERS[self.dtype](bits) if self.dtype in _DECODERS else bits


@dataclass(frozen=True)
class Encode:
    """From any numbers to a dtype's bits, or to a mask for booleans."""

    dtype: str

    def __call__(self, x: Vector) -> Vector:
        return _ENCODERS[self.dtype](convert(x, FLOAT32)) if self.dtype in _ENCODERS else convert(x, self.dtype)


@dataclass(frozen=True)
class Convert:
    """To the numbers that a dtype holds."""

    dtype: str

    def __call__(self, x: Vector) -> Vector:
        bits = Encode(self.dtype)(x)
        return Decode(self.dtype)(convert(bits, np.uint16)) if self.dtype in _ENCODERS else bits


@traced
def _cast_span(x: Pointer, y: Pointer, count: int, source: str, target: str) -> None:
    width = max(min(lanes(x), lanes(y)), 2)
    for i, live in spans(count, width):
        store(y + i, Encode(target)(Decode(source)(load(x + i, live, 0, width))), live)


@kernel
def cast_chunk(task: int, x: In, y: Out, size: int, source: str, target: str) -> None:
    start = task * CHUNK
    _cast_span(x + start, y + start, min(CHUNK, size - start), source, target)


@traced
def fill_span(y: Pointer, count: int, value: Any) -> None:
    for i, live in spans(count, lanes(y)):
        store(y + i, value, live)


@kernel
def fill_chunk(task: int, y: Out, size: int, value: Any) -> None:
    fill_span(y + task * CHUNK, min(CHUNK, size - task * CHUNK), value)


offer_helpers("copy", cast_chunk, fill_chunk)


def _words(x: Tensor) -> Tensor:
    return x.view(np.uint32 if x.dtype.itemsize % 4 == 0 else f"u{x.dtype.itemsize}")


def copy(x: Tensor, y: Tensor | None = None) -> Tensor:
    """Copy the elements of `x` into `y`, converting them, or into a new tensor."""
    y = x.program.tensor(x.shape, x.dtype) if y is None else y
    source, target = (_words(x), _words(y)) if x.dtype == y.dtype else (x, y)
    names = source.dtype.name, target.dtype.name
    x.program.step(cast_chunk, ceil_div(source.size, CHUNK), source, target, source.size, *names, cycles=x.nbytes / 16)
    return y


def require_castable(name: str, source: np.dtype, target: np.dtype) -> None:
    """The check of `cast`, which a rule can make too."""
    if source != target and (source.kind == "c" or np.dtype(target).kind == "c"):
        raise TypeError(f"{name} has dtype {source}, and cannot be cast to {target}")


def cast(x: Tensor, dtype: Any, name: str = "an array") -> Tensor:
    """`x` in a real dtype."""
    if x.dtype == dtype:
        return x
    require_castable(name, x.dtype, dtype)
    return copy(x, x.program.tensor(x.shape, dtype))


def fill(y: Tensor, value: Any = 0) -> Tensor:
    """Set every element of `y`; to 0, if they are wider than 8 bytes."""
    if y.dtype.itemsize > 8:
        assert value == 0
        fill(y.view(np.uint64))
        return y
    bits = np.array(value, y.dtype).view(f"u{y.dtype.itemsize}")[()]
    y.program.step(fill_chunk, ceil_div(y.size, CHUNK), y.view(bits.dtype), y.size, bits, cycles=y.nbytes / 32)
    return y


def float_dtypes(name: str, dtype: np.dtype) -> tuple[np.dtype, np.dtype]:
    """The dtype in which data of `dtype` is computed, and that of the result."""
    if dtype.kind == "c":
        raise TypeError(f"{name} has dtype {dtype}, but this operation needs real numbers")
    if is_half(dtype):
        return FLOAT32, dtype
    return np.result_type(dtype, FLOAT32), np.result_type(dtype, FLOAT32)


def as_float(name: str, x: Tensor) -> tuple[Tensor, np.dtype]:
    """`x` as float32 or float64, and the dtype that the result should be cast to."""
    computed, returned = float_dtypes(name, x.dtype)
    return cast(x, computed), returned
