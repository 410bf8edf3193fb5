"""How a batch of matrix products is cut into blocks, and what that costs."""

import functools
import math
from typing import NamedTuple

import numpy as np

from ..._core.windows import ceil_div, round_up
from ..._simd import TARGET
from .costs import (
    LAST_TASK_SHARE,
    TASK_CYCLES,
    balanced,
    best_split,
    copy_cycles,
    overlapped,
    product_cycles,
    stream_cycles,
)
from .tile import TILE_ROWS, panel_width

_PRODUCT_CYCLES = 120  # to start that of a band and a panel
_BAND_BYTES = TARGET.cache_bytes // 3  # the next band, and the panels, need room too
# Panels that several bands share may outgrow the core's cache, since a is then read fewer times.
_PANELS_BYTES = 2 * TARGET.cache_bytes


class Work(NamedTuple):
    batch: int
    rows: int
    depth: int
    columns: int
    dtype: np.dtype
    a_bytes: int
    b_bytes: int
    copies_a: bool
    b_is_packed: bool
    b_is_transposed: bool
    longest_pass: int


class Split(NamedTuple):
    """A task's block, how much of its depth and how many of its rows are taken at a time, and the cycles of all."""

    rows: int
    depth: int
    columns: int
    band: int
    tasks: int
    cycles: float


def _reading(work: Work, rows: int, columns: int) -> tuple[float, float]:
    size = work.depth * work.dtype.itemsize
    return stream_cycles(rows * size, work.a_bytes), stream_cycles(columns * size, work.b_bytes)


def _copying(work: Work, rows: int, columns: int) -> tuple[float, float]:
    return (
        work.copies_a and copy_cycles(rows, work.depth, work.dtype, transposing=True),
        not work.b_is_packed and copy_cycles(work.depth, columns, work.dtype, transposing=work.b_is_transposed),
    )


def _counts(work: Work, cores: int, least_across: int) -> list[tuple[int, int]]:
    """A few numbers of blocks, down and across, around those that waste least.

    Each further block across reads a again, and each further block down reads b again, but larger blocks leave more
    to wait for at the end: across·a + down·b + wait/(across·down) is least where its three terms are equal.
    """
    if cores == 1:
        return [(1, least_across)]
    whole = work.rows, work.columns
    # Prefetching does not hide all that is read again, least of all weights, which are seldom in a cache.
    unhidden = (1 / 8, 1 / 2) if work.b_is_packed else (1 / 2, 1)
    a, b = (
        TASK_CYCLES + share * reading + copying
        for share, reading, copying in zip(unhidden, _reading(work, *whole), _copying(work, *whole))
    )
    wait = LAST_TASK_SHARE * cores * product_cycles(work.rows, work.depth, work.columns, work.dtype) / work.batch
    panels, tiles = ceil_div(work.columns, panel_width(work.dtype)), ceil_div(work.rows, TILE_ROWS)
    ideal = min((wait * b / a**2) ** (1 / 3), math.sqrt(wait / a), panels)
    counts = []
    for wanted in {max(ideal * factor, least_across) for factor in (0.7, 1.4)}:
        across = ceil_div(panels, max(int(panels / wanted + 0.5 * (wanted > least_across)), 1))
        down = max(round(math.sqrt(wait / (across * (b + across * TASK_CYCLES)))), 1)
        even = round_up(down, cores // math.gcd(cores, work.batch * across))  # which gives every core as many tasks
        enough = max(down, cores // (work.batch * across))
        counts += [(min(count, tiles), across) for count in {even, enough}]
    return counts


@functools.lru_cache(256)  # a network's layers repeat their shapes
def split_of(work: Work, cores: int) -> Split:
    depth, width = balanced(work.depth, work.longest_pass, 4), panel_width(work.dtype)
    longest_band = max(_BAND_BYTES // (depth * work.dtype.itemsize), TILE_ROWS)
    widest = max(_PANELS_BYTES // (depth * work.dtype.itemsize * width), 1) * width

    def cost(block: tuple[int, int]) -> tuple[int, float]:
        rows, columns = min(block[0], work.rows), min(block[1], work.columns)
        cycles = overlapped(product_cycles(rows, work.depth, columns, work.dtype), sum(_reading(work, rows, columns)))
        products = ceil_div(rows, longest_band) * ceil_div(columns, width) * ceil_div(work.depth, depth)
        tasks = work.batch * ceil_div(work.rows, rows) * ceil_div(work.columns, columns)
        return tasks, cycles + products * _PRODUCT_CYCLES + sum(_copying(work, rows, columns))

    blocks = [
        (round_up(ceil_div(work.rows, down), TILE_ROWS), round_up(ceil_div(work.columns, across), width))
        for down, across in _counts(work, cores, ceil_div(work.columns, widest) if work.rows > longest_band else 1)
    ]
    (rows, columns), cycles = best_split(dict.fromkeys(blocks), cost, cores)
    tasks = work.batch * ceil_div(work.rows, rows) * ceil_div(work.columns, columns)
    return Split(rows, depth, columns, balanced(rows, longest_band, TILE_ROWS), tasks, cycles)
