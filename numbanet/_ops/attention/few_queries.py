"""A few queries against many keys, as in decoding with a cache. The lanes run along the depth, and memory is the limit.

Each task takes a chunk of one head's keys, and a second step merges the chunks' softmaxes.
"""

import math
import operator

from ..._core.dispatch import Candidate, offer_helpers, unrivalled
from ..._core.windows import ceil_div, round_up
from ..._primitives.product.copies import zero_matrix
from ..._primitives.product.tasks import block_at, parts, split_task
from ..._primitives.product.vectors import sum_each
from ..._runtime.jit import In, Kernel, Out, Written, kernel
from ..._simd import (
    Pointer,
    Variable,
    broadcast,
    either,
    fetch,
    fma,
    fold_lanes,
    isnan,
    lanes,
    leading_lanes,
    load,
    local_array,
    loop,
    maximum,
    minimum,
    spans,
    splat,
    store,
    traced,
    when,
    where,
)
from .problems import Attention, Forward, Heads, row_of
from .scores import HIDDEN, MASKED, Strip, capped, hides_values, keys_seen, mask_effect, masked, reciprocal, weight

_CHUNK = 256  # keys
_KEYS_AHEAD = 16
_DOTS = 8  # keys whose dot products are summed side by side
_SUMS = 4  # vectors of a result that are summed side by side
_PEAK, _TOTAL = -2, -1  # where these lie, before the next record


def _record_size(problem: Attention[Pointer], like: Pointer) -> int:
    """What a chunk leaves for a query: its weighted sum of values, and a vector that ends in the peak and total."""
    return (parts(problem.sizes.value_depth, lanes(like)) + 1) * lanes(like)


def _dot_keys(problem: Attention[Pointer], q: Pointer, k: Pointer, keys: int, scores: Pointer) -> None:
    step, size = problem.k.row_step, lanes(q)
    for first in loop(0, keys, _DOTS):
        rows = [k + minimum(first + index, keys - 1) * step for index in range(_DOTS)]
        dots = [Variable(splat(0, q)) for _ in rows]
        for column, live in spans(problem.sizes.depth, size):
            query, ahead = load(q + column, live) * problem.scale, column + _KEYS_AHEAD * step
            for row, dot in zip(rows, dots):
                fetch(row + ahead, size)
                dot.value = fma(load(row + column, live), query, dot.value)
        store(scores + first, sum_each([dot.value for dot in dots]))


def _weigh(problem: Attention[Pointer], scores: Pointer, keys: int, mask: Pointer, effect: int, end: Pointer) -> None:
    size = lanes(scores)
    peaks, totals = Variable(splat(-math.inf, scores)), Variable(splat(0, scores))
    for first in loop(0, keys, size):
        score = Variable(load(scores + first, keys - first))
        with when(problem.cap != 0):
            score.value = capped(problem, score.value)
        with when(effect == MASKED):
            score.value = masked(problem, score.value, load(mask + first))
        score.value = where(leading_lanes(keys - first, size), score.value, -math.inf)
        peaks.value = maximum(peaks.value, score.value)
        store(scores + first, score.value)
    end[_PEAK] = peak = fold_lanes(maximum, peaks.value)
    for first in loop(0, keys, size):
        store(scores + first, weights := weight(load(scores + first), splat(peak, scores)))
        totals.value += weights
    end[_TOTAL] = fold_lanes(operator.add, totals.value)


def _add_values(
    problem: Attention[Pointer], weights: Pointer, v: Pointer, keys: int, is_wary: bool, sums: Pointer
) -> None:
    step, width = problem.v.row_step, _SUMS * lanes(v)
    for column, live in spans(problem.sizes.value_depth, width):
        total = Variable(load(sums + column, 0, 0, width))
        for wary in either(is_wary):
            for key in loop(keys):
                with when(weights[key] != 0 if wary else True):
                    fetch(v + (key + _KEYS_AHEAD) * step + column, width)
                    total.value = fma(load(v + key * step + column, live, 0, width), weights[key], total.value)
        store(sums + column, total.value, live)


@traced
def _attend_to_chunk(task: int, problem: Attention[Pointer], records: Pointer) -> None:
    sizes, record_size = problem.sizes, _record_size(problem, records)
    item, head, chunk = split_task(task, sizes.heads, parts(sizes.keys, _CHUNK))
    start, scores, mask = chunk * _CHUNK, local_array(records.dtype, _CHUNK), local_array(records.dtype, _CHUNK)
    k, v = (row_of(x, item, head // sizes.group, start) for x in (problem.k, problem.v))
    for query in loop(sizes.queries):
        strip, record = Strip(item, head, query, 1), records + (task * sizes.queries + query) * record_size
        _, keys = block_at(chunk, _CHUNK, keys_seen(problem, strip))
        zero_matrix(1, record_size, record, 0)
        record[record_size + _PEAK] = -math.inf
        with when(keys > 0):
            effect = mask_effect(problem, strip, start, keys, mask, 0)
            with when(effect != HIDDEN):
                _dot_keys(problem, row_of(problem.q, item, head, query), k, keys, scores)
                _weigh(problem, scores, keys, mask, effect, record + record_size)
                _add_values(problem, scores, v, keys, hides_values(problem, effect), record)


@kernel
def attend_to_chunk(task: int, problem: Attention[Pointer], records: Out) -> None:
    _attend_to_chunk(task, problem, records)


@traced
def _merge_chunks(task: int, problem: Attention[Pointer], records: Pointer, y: Heads[Pointer]) -> None:
    sizes, record_size = problem.sizes, _record_size(problem, records)
    chunks, step = parts(sizes.keys, _CHUNK), sizes.queries * record_size
    for query in loop(sizes.queries):
        first = records + task * chunks * step + query * record_size
        end, peak = first + record_size, Variable(splat(-math.inf, records))
        for chunk in loop(chunks):
            peak.value = maximum(peak.value, broadcast(end + chunk * step + _PEAK))
        for column, live in spans(sizes.value_depth, lanes(records)):
            sums, total = Variable(splat(0, records)), Variable(splat(0, records))
            for chunk in loop(chunks):
                kept = weight(broadcast(end + chunk * step + _PEAK), peak.value)
                sums.value = fma(load(first + chunk * step + column), kept, sums.value)
                total.value = fma(broadcast(end + chunk * step + _TOTAL), kept, total.value)
            row = row_of(y, task // sizes.heads, task % sizes.heads, query)
            is_cleared = isnan(total.value) & problem.clears_nan
            store(row + column, where(is_cleared, 0, sums.value * reciprocal(problem, total.value)), live)


@kernel
def merge_chunks(task: int, problem: Attention[Pointer], records: In, y: Written[Heads[Pointer]]) -> None:
    _merge_chunks(task, problem, records, y)


def _steps(forward: Forward, kernel: Kernel) -> None:
    problem, y = forward
    program, dtype, sizes = y.data.program, y.data.dtype, problem.sizes
    heads, chunks = sizes.batch * sizes.heads, ceil_div(sizes.keys, _CHUNK)
    record_size = round_up(sizes.value_depth, lanes(dtype)) + lanes(dtype)
    records = program.tensor((heads, chunks, sizes.queries, record_size), dtype)
    cycles = heads * sizes.queries * sizes.keys * (sizes.depth + sizes.value_depth) / 4
    program.step(kernel, heads * chunks, problem, records, cycles=cycles)
    program.step(merge_chunks, heads, problem, records, y, cycles=records.size)


def _has_many_queries(forward: Forward) -> str | None:
    is_few = forward.attention.sizes.queries <= max(lanes(forward.y.data.dtype) // 4, 2)
    return None if is_few else "it takes too few queries to fill a vector"


offer_helpers("merge", merge_chunks)
FEW_QUERIES = Candidate(attend_to_chunk, unrivalled(_steps), _has_many_queries)
