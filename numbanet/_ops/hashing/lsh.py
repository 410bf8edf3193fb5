"""`lsh_projection`: TensorFlow Lite's locality-sensitive hash. Each lane of a vector works for one seed."""

import math
from typing import Any

import numpy as np

from ..._core.arrays import FLOAT32, FLOAT64
from ..._core.calls import call
from ..._core.casts import cast, fill, require_castable
from ..._core.dispatch import Key, offer, offer_helpers, perform
from ..._core.enums import LshProjectionType
from ..._core.operation import Reading, declare
from ..._core.options import read_enum
from ..._core.program import Work, one_step
from ..._core.samples import Arrays, Sample
from ..._core.sizes import differ, is_below, is_open
from ..._core.tensors import Form, Tensor
from ..._core.windows import ceil_div
from ..._primitives.padding.steps import padded
from ..._runtime.jit import In, Out, kernel
from ..._simd import Pointer, Variable, convert, lanes, load, loop, reinterpret, splat, store, traced
from .farmhash import SEED_BYTES, Keys, fingerprints

_LANES = lanes(np.uint64)
_MOST_BITS = 32  # in a signature
_ROW_CYCLES = 16  # to finish a row's hash, beside one for each of its bytes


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


offer("lsh_projection", one_step(hash_signs), modes=[LshProjectionType.SPARSE, LshProjectionType.DENSE])
offer_helpers("pack", pack_signatures)


def _read_lsh(seeds: Form, data: Form, weights: Form | None, *, kind: Any) -> Reading:
    kind = read_enum("kind", kind, LshProjectionType)
    if seeds.ndim != 2 or is_below(_MOST_BITS, seeds.shape[1]):
        raise ValueError(f"seeds has shape {seeds.shape}, but must be [hashes, bits] with at most {_MOST_BITS} bits")
    if data.ndim == 0:
        raise ValueError("data is a single number, but needs an axis of rows")
    (hashes, width), rows = seeds.shape, data.shape[0]
    if weights is not None and differ(weights.shape, (rows,)):
        raise ValueError(f"weights has shape {weights.shape}, but needs ({rows},): one for each row of data")
    if kind is LshProjectionType.SPARSE and not is_open(hashes, width) and hashes << width > 1 << 31:
        raise ValueError(f"seeds has shape {seeds.shape}, whose sparse signatures overflow int32: use the dense kind")
    require_castable("seeds", seeds.dtype, FLOAT32)
    if weights is not None:
        require_castable("weights", weights.dtype, FLOAT64)
    return Reading(Form((seeds.size if kind is LshProjectionType.DENSE else hashes,), np.dtype(np.int32)), kind)


def _plan_lsh(key: Key, seeds: Tensor, data: Tensor, weights: Tensor | None) -> Tensor:
    program, (hashes, width), rows = seeds.program, seeds.shape, data.shape[0]
    seeds = cast(seeds, FLOAT32).view(np.uint32)
    weights = fill(program.tensor(rows, FLOAT64), 1) if weights is None else cast(weights, FLOAT64)
    row_bytes = math.prod(data.shape[1:]) * data.dtype.itemsize
    keys = padded(data.view(np.uint8).at(0, (rows, row_bytes)), [(0, 0), (SEED_BYTES, 0)])
    bits, tasks = program.tensor(seeds.size, np.int32), ceil_div(seeds.size, _LANES)
    arguments = seeds, seeds.size, keys, weights, bits, *keys.shape
    perform(key, Work(program, tasks, arguments, tasks * (keys.size + _ROW_CYCLES * rows)))
    if key.mode is LshProjectionType.DENSE:
        return bits
    y = program.tensor(hashes, np.int32)
    program.step(pack_signatures, 1, bits, y, hashes, width, cycles=seeds.size)
    return y


def _sample(a: Arrays) -> dict[str, object]:
    rows, seeds = a.problem.channels, a.random.standard_normal((3, 4), np.float32)
    return {"seeds": seeds, "data": a.any(rows, *a.problem.spatial), "weights": a.any(rows)}


@declare("seeds data weights", _read_lsh, _plan_lsh, sample=Sample(_sample, "kind"))
def lsh_projection(
    seeds: Any, data: Any, kind: Any, weights: Any = None, *, out: np.ndarray | None = None
) -> np.ndarray:
    """One bit for each of the [H, B] seeds: whether the weighted sum of its hashes of the rows of `data` is positive.

    The "dense" kind gives the H·B bits. "sparse" gives i·2^B plus the bits of seed row i, first bit highest.

    Shapes: `seeds` (H, B), `data` (R, …) and `weights` (R,) → (H·B,), or (H,) if sparse.
    Raises: ValueError for other shapes, if B is above 32, or if a sparse result would overflow int32.
    """
    return call(lsh_projection, (seeds, data, weights), {"kind": kind}, out)
