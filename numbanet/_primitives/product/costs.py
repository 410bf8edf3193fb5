"""The rates from which costs are estimated, in cycles of one core, and the choice among ways to split work.

These numbers, and those in the recipes of convolution, are estimates that came with their kernels: none has a
measurement of its own on record. They only rank recipes, so check a change by what is chosen.
`python -m asv_benchmarks.algorithms --only auto` times the choice beside every named algorithm.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import numpy as np

from ..._core.windows import ceil_div, round_up
from ..._simd import TARGET, lanes
from .tile import TILE_DEPTH, TILE_ROWS, TILE_VECTORS, panel_width

Split = TypeVar("Split")

# Algorithms are compared as if on this many cores, whatever the machine: the choice must not follow the thread count.
NOMINAL_CORES = 2
TASK_CYCLES = 300  # to claim a task and read its arguments
# Equal terms all round to one side, so a sum of n can be off by n/4 roundoffs. `auto` promises 1,677.
MOST_ADDITIONS = 4096
_SHARED_CACHE_BYTES = 4 << 20  # what one operation can expect to find in the last-level cache

FMA_LATENCY = 4  # cycles, and so the least that a step of a sum takes
LOAD_CYCLES = 0.6  # of a vector that lies in one cache line
RUN_START_STEPS = 1.5  # restarting the tile's loop for a run of the depth takes as long as so many of its steps

_NARROW_FMA_CYCLES = 0.6  # in a tile of fewer vectors, whose loads serve fewer multiply-adds
_TILE_CYCLES = 25  # to start and end a tile
_MOVE_CYCLES, _TRANSPOSE_CYCLES = 1.5, 3.5  # of a vector that is stored, as it is or transposed
_COPY_CYCLES, _ROW_CYCLES = 20, 2  # to start a copy, and each of its rows
_CORE_CACHE_RATE, _SHARED_CACHE_RATE, _MEMORY_RATE = 32, 14, 7  # bytes a cycle
_JUMP_BYTES = 128  # what could have been read in the time that a jump to the next pixel loses
_SLOWDOWN_PER_DOUBLING = 0.12  # of a working set beyond the core's cache
_WRITING_BACK = 4.5  # a transposing write through a sink, over a transposing copy
LAST_TASK_SHARE = 0.2  # cores never run evenly, so this much of a task is waited for


def product_cycles(rows: int, depth: int, columns: int, dtype: np.dtype) -> float:
    """The tile's time for a product whose operands are in cache, at two multiply-adds a cycle."""
    tiles, vectors = ceil_div(rows, TILE_ROWS), ceil_div(columns, lanes(dtype))
    (whole, rest), least = divmod(vectors, TILE_VECTORS), FMA_LATENCY * tiles
    per_step = whole * max(rows * TILE_VECTORS / 2, least) + (rest and max(rows * rest * _NARROW_FMA_CYCLES, least))
    per_pass = rows * vectors * _MOVE_CYCLES + _TILE_CYCLES * tiles * (whole + bool(rest))
    return per_step * depth + ceil_div(depth, TILE_DEPTH) * per_pass


def stream_cycles(size: int, footprint: int) -> float:
    """The time to read `size` bytes of an array of `footprint` bytes from wherever that fits."""
    if footprint <= TARGET.cache_bytes:
        return size / _CORE_CACHE_RATE
    return size / (_SHARED_CACHE_RATE if footprint <= _SHARED_CACHE_BYTES else _MEMORY_RATE)


def waiting_cycles(size: int, footprint: int, piece: float = math.inf) -> float:
    """What such a read adds to work that hides half of it; more if only `piece` bytes of each pixel are wanted."""
    return stream_cycles(size, footprint) * (0.5 + _JUMP_BYTES / piece)


def prefetched_cycles(size: int, footprint: int) -> float:
    """The same for a kernel that fetches ahead, and so hides three quarters."""
    return stream_cycles(size, footprint) / 4


def overlapped(computing: float, streaming: float) -> float:
    """Prefetching hides most of the shorter of the two."""
    return math.hypot(computing, streaming)


def copy_cycles(rows: int, columns: int, dtype: np.dtype, *, transposing: bool = False) -> float:
    width = lanes(dtype)
    if transposing:
        return _COPY_CYCLES + round_up(rows, width) * ceil_div(columns, width) * _TRANSPOSE_CYCLES
    return _COPY_CYCLES + rows * (_ROW_CYCLES + ceil_div(columns, width) * _MOVE_CYCLES)


def planar_write_cycles(channels: int, pixels: int, dtype: np.dtype) -> float:
    """Of sums that have their channels last, into a result that has them first."""
    return _WRITING_BACK * copy_cycles(channels, pixels, dtype, transposing=True)


def cache_penalty(size: float) -> float:
    """How much slower a task is whose working set outgrows its core's cache. Twice the size allows it half of that."""
    return 1 + _SLOWDOWN_PER_DOUBLING * max(math.log2(max(size, 1) / TARGET.cache_bytes), 0)


def balanced(total: int, limit: int, multiple: int = 1) -> int:
    """The size, near `limit`, that cuts `total` into the most even parts."""
    return round_up(ceil_div(total, ceil_div(total, max(limit, 1))), multiple)


def halvings(total: int, multiple: int) -> Iterator[int]:
    """Sizes of parts that cut `total` in 1, 2, 4, ..., down to `multiple`."""
    parts, size = 1, 0
    while size != multiple:
        size, previous = round_up(ceil_div(total, parts), multiple), size
        if size != previous:
            yield size
        parts *= 2


def panel_blocks(columns: int, dtype: np.dtype) -> Iterator[int]:
    return halvings(columns, panel_width(dtype))


def best_split(splits: Iterable[Split], cost: Callable[[Split], tuple[int, float]], cores: int) -> tuple[Split, float]:
    """The split that ends soonest, and its core-cycles. `cost` gives its number of tasks and the cycles of one."""

    def duration(split: Split) -> float:
        tasks, cycles = cost(split)
        return (ceil_div(tasks, cores) + (LAST_TASK_SHARE if cores > 1 else 0)) * (cycles + TASK_CYCLES)

    chosen = min(splits, key=duration)
    return chosen, duration(chosen) * cores
