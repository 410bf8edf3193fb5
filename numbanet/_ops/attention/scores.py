"""From products to weights, for a block of keys: the cap, the mask, causality, and the steps of a softmax."""

import math
from collections.abc import Callable
from functools import partial
from typing import Generic, NamedTuple

from ..._core.tensors import Array, Tensor
from ..._core.windows import ceil_div, round_up
from ..._primitives.product.copies import Matrix, copy_matrix
from ..._primitives.product.costs import balanced
from ..._primitives.product.tile import TILE_ROWS, Lines
from ..._runtime.jit import routine
from ..._simd import (
    Pointer,
    Variable,
    Vector,
    any_lane,
    broadcast,
    cases,
    convert,
    either,
    fma,
    lane_numbers,
    lanes,
    load,
    loop,
    maximum,
    minimum,
    prefetch,
    spans,
    splat,
    store,
    traced,
    when,
    where,
)
from ..._simd.elementary import exp_or_zero, tanh
from .problems import ADDED_MASK, BOOLEAN_MASK, NO_MASK, Attention, Mask, row_of
from .strips import STRIP, left_rows, lines_of, multiply_strip, new_strip, panels, pitch_of

# What a mask and causality do to a block: change no score, change some, or hide every key from every query.
OPEN, MASKED, HIDDEN = range(3)
# A mask that lowers every score of a block by this much, as exporters' masks do, may leave it no weight.
_FAINT, _FAINT_SCORE = 3, -1e30

_BLOCK_BYTES = 24 << 10  # of a block's weights, which the product with v reads many times from the nearest cache


class Strip(NamedTuple):
    """Which queries a strip holds."""

    item: int
    head: int
    first: int
    queries: int


class Blocks(NamedTuple, Generic[Array]):
    """How the keys are cut, where a block's rows lie, and scratch memory for its part of the mask."""

    keys: int
    k_lines: Lines
    v_lines: Lines
    mask_rows: Array
    mask_strip: Array


def plan_key_blocks(problem: Attention[Tensor]) -> Blocks[Tensor]:
    q, sizes = problem.q.data, problem.sizes
    keys = balanced(sizes.keys, _BLOCK_BYTES // (STRIP * 4), TILE_ROWS)
    rows = keys * (problem.mask.kind != NO_MASK)
    return Blocks(
        keys,
        lines_of(q, keys, problem.k.row_step, sizes.depth),
        lines_of(q, keys, problem.v.row_step, sizes.value_depth),
        q.program.scratch((STRIP, round_up(rows, lanes(q.dtype))), q.dtype),
        new_strip(q, rows),
    )


def cycles_of(problem: Attention[Tensor], products: int) -> float:
    batch, heads, _, queries, keys, depth, value_depth = problem.sizes
    vectors = batch * heads * ceil_div(queries, lanes(problem.q.data.dtype)) * keys
    return vectors * (products * (depth + value_depth) / 4 + 10)


def keys_seen(problem: Attention[Pointer], strip: Strip) -> int:
    """Causality hides all later ones from the whole strip."""
    return maximum(minimum(strip.first + strip.queries + problem.diagonal, problem.sizes.keys), 0)


@traced
def _read_mask(mask: Mask[Pointer], strip: Strip, start: int, keys: int, target: Pointer, pitch: int) -> int:
    size, place = lanes(target), (strip.item, strip.head)
    is_changed, is_seen, is_clear = (Variable(splat(0, target) != 0) for _ in range(3))
    for kind in cases(mask.kind, [ADDED_MASK, BOOLEAN_MASK]):
        for is_repeated in either(mask.key_step == 0):
            for row in loop(strip.queries):
                cells = row_of(mask.numbers if kind == ADDED_MASK else mask.flags, *place, strip.first + row)
                for column, live in spans(keys, size):
                    # Spare lanes repeat a key, and so do not change the verdict.
                    repeated = cells[0 if is_repeated else start]
                    x = splat(repeated, target) if is_repeated else load(cells + start + column, live, repeated, size)
                    if not is_repeated:  # the next block's: the rows are too many for the CPU to follow
                        prefetch(cells + start + keys + column)
                    x = x if kind == ADDED_MASK else where(x != 0, splat(0, target), -math.inf)
                    is_changed.value |= x != 0
                    is_seen.value |= x != -math.inf
                    is_clear.value |= ~(x <= _FAINT_SCORE)
                    store(target + row * pitch + column, x)
    if_clear, if_not = where(any_lane(is_changed.value), MASKED, OPEN), where(any_lane(is_seen.value), _FAINT, HIDDEN)
    return where(any_lane(is_clear.value), if_clear, if_not)


@routine
def read_mask(mask: Mask[Pointer], strip: Strip, start: int, keys: int, target: Pointer, pitch: int) -> int:
    """Copy a row of the mask for each query, with 0 for True and -inf for False, and say what it does."""
    return _read_mask(mask, strip, start, keys, target, pitch)


def mask_effect(
    problem: Attention[Pointer],
    strip: Strip,
    start: int,
    keys: int,
    target: Pointer,
    pitch: int,
    is_outweighed: Callable[[], bool] = lambda: False,
) -> int:
    effect, fill = Variable(OPEN), problem.mask.fill
    with when(problem.mask.kind != NO_MASK):
        effect.value = read_mask(problem.mask, strip, start, keys, target, pitch)
    with when((effect.value == _FAINT) | ((effect.value == HIDDEN) & (problem.is_plain | (fill != -math.inf)))):
        effect.value = MASKED
        with when(problem.is_plain & (fill <= _FAINT_SCORE)):
            effect.value = where(is_outweighed(), HIDDEN, MASKED)
    return effect.value


def _is_outweighed(problem: Attention[Pointer], strip: Strip, start: int, keys: int, peaks: Pointer) -> bool:
    """Whether a faint block adds exactly 0 to the bare formula: each query has a higher peak, and nothing is huge."""
    head, sizes, squares = strip.head // problem.sizes.group, problem.sizes, Variable(splat(0, peaks))
    for x, rows, count, depth, scale in (
        (problem.q, row_of(problem.q, *strip[:3]), strip.queries, sizes.depth, problem.scale),
        (problem.k, row_of(problem.k, strip.item, head, start), keys, sizes.depth, 1),
        (problem.v, row_of(problem.v, strip.item, head, start), keys, sizes.value_depth, 1),
    ):
        for row in loop(count):
            own = Variable(splat(0, peaks))
            for column, live in spans(depth, lanes(peaks)):
                cells = load(rows + row * x.row_step + column, live) * scale
                own.value = fma(cells, cells, own.value)
            squares.value += own.value
    is_safe = Variable(squares.value < -_FAINT_SCORE / 1000)
    for column, live in spans(strip.queries, lanes(peaks)):
        is_safe.value &= load(peaks + column, live) > _FAINT_SCORE / 10
    return ~any_lane(~is_safe.value)


def hides_values(problem: Attention[Pointer], effect: int) -> bool:
    """Whether a NaN in a block's values must not reach the queries that it is hidden from."""
    return where(problem.is_plain, False, effect == MASKED)


def capped(problem: Attention[Pointer], score: Vector) -> Vector:
    return tanh(score / problem.cap) * problem.cap


def masked(problem: Attention[Pointer], score: Vector, mask: Vector) -> Vector:
    only_adds = problem.is_plain & (problem.mask.kind == ADDED_MASK)
    marker = where(only_adds, math.nan, -math.inf)  # NaN equals nothing
    return where(mask == marker, problem.mask.fill, score + mask)


@traced
def _score_block(
    problem: Attention[Pointer],
    blocks: Blocks[Pointer],
    strip: Strip,
    start: int,
    keys: int,
    queries: Pointer,
    scores: Pointer,
    peaks: Pointer,
    upcoming: tuple[Lines, Lines],
) -> int:
    size, pitch, is_shared = lanes(scores), pitch_of(scores), problem.mask.numbers.row_step == 0
    mask_pitch, mask_queries = (keys + size - 1) // size * size, where(is_shared, 1, strip.queries)
    of_mask, is_outweighed = (
        strip._replace(queries=mask_queries),
        partial(_is_outweighed, problem, strip, start, keys, peaks),
    )
    effect = Variable(mask_effect(problem, of_mask, start, keys, blocks.mask_rows, mask_pitch, is_outweighed))

    def change(formula: Callable[[Vector, int, int], Vector], first_key: int = 0) -> None:
        for key in loop(first_key, keys):
            for column in loop(0, strip.queries, size):
                cells = scores + key * pitch + column
                store(cells, formula(load(cells), key, column))

    with when(effect.value != HIDDEN):
        k = row_of(problem.k, strip.item, strip.head // problem.sizes.group, start)
        left = left_rows(k, problem.k.row_step, keys, problem.sizes.depth)
        multiply_strip(left, queries, strip.queries, scores, None, upcoming)
        with when(problem.cap != 0):
            change(lambda score, key, column: capped(problem, score))
        with when(effect.value == MASKED):
            for shared in either(is_shared):
                if shared:
                    change(lambda score, key, column: masked(problem, score, broadcast(blocks.mask_rows + key)))
                    continue
                copy_matrix(Matrix(blocks.mask_rows, 1, mask_pitch), keys, strip.queries, blocks.mask_strip, pitch)
                change(
                    lambda score, key, column: masked(problem, score, load(blocks.mask_strip + key * pitch + column))
                )
        last = strip.first + problem.diagonal - start  # the last key that the strip's first query sees
        with when(last + 1 < keys):
            effect.value, numbers = MASKED, lane_numbers(scores)
            change(
                lambda score, key, column: where(numbers < convert(key - last - column, numbers), -math.inf, score),
                maximum(last + 1, 0),
            )
    return effect.value


@routine
def score_block(
    problem: Attention[Pointer],
    blocks: Blocks[Pointer],
    strip: Strip,
    start: int,
    keys: int,
    queries: Pointer,
    scores: Pointer,
    peaks: Pointer,
    upcoming: tuple[Lines, Lines],
) -> int:
    """The scores of a strip of scaled queries, a row for each key. Nothing is written if it returns HIDDEN."""
    return _score_block(problem, blocks, strip, start, keys, queries, scores, peaks, upcoming)


class Softmax(NamedTuple):
    """For each query: its highest score so far, the sum of its weights, and how much older weights have shrunk."""

    peaks: Pointer
    totals: Pointer
    kept: Pointer


def weight(score: Vector, peak: Vector) -> Vector:
    return exp_or_zero(score - where(peak == -math.inf, 0, peak))


def reciprocal(problem: Attention[Pointer], total: Vector) -> Vector:
    """What normalises weights with this sum. It is 0 only if the query sees no key."""
    return where(total == 0, where(problem.is_plain & ~problem.clears_nan, math.nan, 0.0), 1 / total)


@traced
def _raise_peaks(scores: Pointer, keys: int, queries: int, softmax: Softmax) -> None:
    for columns in panels(queries, scores):
        peaks = [Variable(load(softmax.peaks + column)) for column in columns]
        for key in loop(keys):
            for column, peak in zip(columns, peaks):
                peak.value = maximum(peak.value, load(scores + key * pitch_of(scores) + column))
        for column, peak in zip(columns, peaks):
            store(softmax.kept + column, weight(load(softmax.peaks + column), peak.value))
            store(softmax.peaks + column, peak.value)


@routine
def raise_peaks(scores: Pointer, keys: int, queries: int, softmax: Softmax) -> None:
    _raise_peaks(scores, keys, queries, softmax)


@traced
def _weigh(scores: Pointer, keys: int, queries: int, softmax: Softmax) -> None:
    for columns in panels(queries, scores):
        peaks = [load(softmax.peaks + column) for column in columns]
        totals = [Variable(splat(0, scores)) for _ in columns]
        for key in loop(keys):
            for column, peak, total in zip(columns, peaks, totals):
                cells = scores + key * pitch_of(scores) + column
                store(cells, weights := weight(load(cells), peak))
                total.value += weights
        for column, total in zip(columns, totals):
            store(softmax.totals + column, fma(load(softmax.totals + column), load(softmax.kept + column), total.value))


@routine
def weigh(scores: Pointer, keys: int, queries: int, softmax: Softmax) -> None:
    """Replace scores by e^(score - peak), and add those to the totals."""
    _weigh(scores, keys, queries, softmax)
