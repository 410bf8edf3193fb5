"""`lsh_projection`: TensorFlow Lite's locality-sensitive hash. Each lane of a vector works for one seed."""

import math
from typing import Any

import numpy as np

from .._core.arrays import FLOAT32, FLOAT64
from .._core.calls import call
from .._core.casts import cast, fill
from .._core.dispatch import lookup, register
from .._core.enums import LshProjectionType
from .._core.options import read_enum
from .._core.program import Program
from .._core.tensors import Tensor
from .._core.windows import ceil_div
from .._runtime.jit import In, Out, kernel
from .._simd import Pointer, Variable, convert, lanes, load, loop, reinterpret, splat, store, traced
from .farmhash import SEED_BYTES, Keys, fingerprints
from .padding import padded

_LANES = lanes(np.uint64)
_MOST_BITS = 32


@traced
def _signs(seeds: Pointer, live: Any, keys: Pointer, weights: Pointer, bits: Pointer, rows: Any, length: Any) -> None:
    seed_words, score = convert(load(seeds, live, 0, _LANES), np.uint64), Variable(splat(0, FLOAT64))
    for row in loop(rows):
        hashes = reinterpret(fingerprints(Keys(seed_words, keys + row * length, length)), np.int64)
        score.value += convert(hashes, FLOAT64) * weights[row]
    store(bits, score.value > 0, live)


@kernel
def hash_signs(task: int, seeds: In, count: int, keys: In, weights: In, bits: Out, rows: int, length: int) -> None:
    first = task * _LANES
    _signs(seeds + first, count - first, keys, weights, bits + first, rows, length)


@kernel
def pack_signatures(task: int, bits: In, y: Out, rows: int, width: int) -> None:
    for row in range(rows):
        signature = row
        for column in range(width):
            signature = signature << 1 | bits[row * width + column]
        y[row] = signature


register("lsh_projection", LshProjectionType.SPARSE, hash_signs)
register("lsh_projection", LshProjectionType.DENSE, hash_signs)


def _plan_lsh(program: Program, seeds: Tensor, data: Tensor, weights: Tensor | None, *, kind: Any) -> Tensor:
    kind = read_enum("kind", kind, LshProjectionType)
    if seeds.ndim != 2 or seeds.shape[1] > _MOST_BITS:
        raise ValueError(f"seeds has shape {seeds.shape}, but must be [hashes, bits] with at most {_MOST_BITS} bits")
    if data.ndim == 0:
        raise ValueError("data is a single number, but needs an axis of rows")
    (hashes, width), rows = seeds.shape, data.shape[0]
    if weights is not None and weights.shape != (rows,):
        raise ValueError(f"weights has shape {weights.shape}, but needs ({rows},): one for each row of data")
    if kind is LshProjectionType.SPARSE and hashes << width > 1 << 31:
        raise ValueError(f"seeds has shape {seeds.shape}, whose sparse signatures overflow int32: use the dense kind")
    program.describe("lsh_projection", kind)

    seeds = cast(seeds, FLOAT32, "seeds").view(np.uint32)
    weights = fill(program.tensor(rows, FLOAT64), 1) if weights is None else cast(weights, FLOAT64, "weights")
    row_bytes = math.prod(data.shape[1:]) * data.dtype.itemsize
    keys = padded(data.view(np.uint8).at(0, (rows, row_bytes)), [(0, 0), (SEED_BYTES, 0)])
    bits, tasks = program.tensor(seeds.size, np.int32), ceil_div(seeds.size, _LANES)
    arguments = seeds, seeds.size, keys, weights, bits, *keys.shape
    program.step(lookup("lsh_projection", kind).kernel, tasks, *arguments, cycles=tasks * (keys.size + 16 * rows))
    if kind is LshProjectionType.DENSE:
        return bits
    y = program.tensor(hashes, np.int32)
    program.step(pack_signatures, 1, bits, y, hashes, width, cycles=seeds.size)
    return y


def lsh_projection(
    seeds: Any, data: Any, kind: Any, weights: Any = None, *, out: np.ndarray | None = None
) -> np.ndarray:
    """One bit for each of the [H, B] seeds: whether the weighted sum of its hashes of the rows of `data` is positive.

    The "dense" kind gives the H·B bits. "sparse" gives i·2^B plus the bits of seed row i, first bit highest.
    """
    return call(_plan_lsh, (seeds, data, weights), {"kind": kind}, out)
