"""The few rates from which every cost is estimated, in cycles of one core, and the choice among ways to split work."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from .._core.windows import ceil_div, round_up
from .._simd import TARGET, lanes
from .tile import TILE_DEPTH, TILE_ROWS, TILE_VECTORS, panel_width

Split = TypeVar("Split")

# Algorithms are compared as if on this many cores, whatever the machine: the choice must not follow the thread count.
NOMINAL_CORES = 2
TASK_CYCLES = 300
# Equal terms all round to one side, so a sum of n can be off by n/4 roundoffs. `auto` promises 1,677.
MOST_ADDITIONS = 4096
_SHARED_CACHE_BYTES = 4 << 20  # what one operation can expect to find in the last-level cache


class Recipe(NamedTuple):
    """A way to do a problem: its estimated cycles, and a function that adds its steps to the program."""

    cycles: float
    emit: Callable[[], None]
    workspace_bytes: int = 0  # where that grows with the problem


def product_cycles(rows: int, depth: int, columns: int, dtype: Any) -> float:
    """The tile's time for a product whose operands are in cache: two multiply-adds a cycle, four cycles' latency."""
    tiles, vectors = ceil_div(rows, TILE_ROWS), ceil_div(columns, lanes(dtype))
    whole, rest = divmod(vectors, TILE_VECTORS)
    per_step = whole * max(rows * TILE_VECTORS / 2, 4 * tiles) + (rest and max(rows * rest * 0.6, 4 * tiles))
    return per_step * depth + ceil_div(depth, TILE_DEPTH) * (rows * vectors * 1.5 + 25 * tiles * (whole + bool(rest)))


def stream_cycles(size: int, footprint: int) -> float:
    """The time to read `size` bytes of an array of `footprint` bytes from wherever that fits."""
    return size / (32 if footprint <= TARGET.cache_bytes else 14 if footprint <= _SHARED_CACHE_BYTES else 7)


def overlapped(computing: float, streaming: float) -> float:
    """Prefetching hides most of the shorter of the two."""
    return math.hypot(computing, streaming)


def copy_cycles(rows: int, columns: int, dtype: Any, *, transposing: bool = False) -> float:
    width = lanes(dtype)
    if transposing:
        return 20 + round_up(rows, width) * ceil_div(columns, width) * 3.5
    return 20 + rows * (2 + ceil_div(columns, width) * 1.5)


def cache_penalty(size: float) -> float:
    """How much slower a task is whose working set outgrows its core's cache."""
    return 1 + 0.12 * max(math.log2(max(size, 1) / TARGET.cache_bytes), 0)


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


def panel_blocks(columns: int, dtype: Any) -> Iterator[int]:
    return halvings(columns, panel_width(dtype))


def best_split(splits: Iterable[Split], cost: Callable[[Split], tuple[int, float]], cores: int) -> tuple[Split, float]:
    """The split that ends soonest, and its core-cycles. `cost` gives its number of tasks and the cycles of one."""

    def duration(split: Split) -> float:
        tasks, cycles = cost(split)
        # Cores never run evenly, so the last task is partly waited for.
        return (ceil_div(tasks, cores) + (0.2 if cores > 1 else 0)) * (cycles + TASK_CYCLES)

    chosen = min(splits, key=duration)
    return chosen, duration(chosen) * cores
