"""The gradients of attention, from its inputs alone.

A strip of queries passes over the keys twice. The first pass finds each query's peak, its total, and the mean of
dP = dy·vᵀ under its weights P. The second forms dS = P·(dP - mean), and adds dS·k to dq, dSᵀ·q to dk and Pᵀ·dy to dv.
Between the two, P and dP are either stored, which makes five products in all, or worked out again, which makes seven.

A task owns a head of k and v, and takes all of its strips or, where heads are few, a share of them.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import Generic, NamedTuple

from ..._core.dispatch import Candidate, offer_helpers, unrivalled
from ..._core.tensors import Array, Tensor
from ..._core.windows import ceil_div
from ..._primitives.map.walks import strides_of
from ..._primitives.product.copies import Matrix, copy_matrix, zero_matrix
from ..._primitives.product.tasks import block_at, parts, split_task
from ..._primitives.product.tile import Lines
from ..._runtime.jit import In, Kernel, Written, kernel
from ..._simd import (
    Pointer,
    Variable,
    fma,
    lanes,
    load,
    loop,
    minimum,
    spans,
    splat,
    store,
    traced,
    when,
    where,
)
from .problems import Attention, Backward, Gradients, Heads, Sizes, row_of
from .scores import (
    HIDDEN,
    MASKED,
    Blocks,
    Softmax,
    Strip,
    cycles_of,
    keys_seen,
    plan_key_blocks,
    raise_peaks,
    reciprocal,
    score_block,
    weigh,
    weight,
)
from .strips import (
    STRIP,
    has_nonfinite,
    left_columns,
    left_rows,
    lines_at,
    lines_of,
    multiply_strip,
    multiply_weights,
    new_strip,
    pack_strip,
    panels,
    per_query,
    pitch_of,
    unpack_strip,
)

_ENOUGH_TASKS = 16
_LEAST_STRIPS = 2  # of a share, whose sums have to be cleared and merged


class Room(NamedTuple, Generic[Array]):
    """A task's strips. The sums for dk and dv, and the rows that make them, have one for every 64 cells of depth."""

    queries: Array
    dys: Array
    dq: Array
    q_rows: Array
    dy_rows: Array
    dk: Array
    dv: Array
    # For each block that is stored, or else for one: P, dP, the peaks that P was taken from, and the mask's effect.
    weights: Array
    slopes: Array
    peaks: Array
    effects: Array
    stores: bool
    block_lines: Lines


class _Strip:
    def __init__(
        self,
        strip: Strip,
        problem: Attention[Pointer],
        dy: Heads[Pointer],
        blocks: Blocks[Pointer],
        room: Room[Pointer],
    ) -> None:
        self.strip, self.problem, self.blocks, self.room = strip, problem, blocks, room
        self.pitch, sizes, like = pitch_of(room.dq), problem.sizes, room.dq
        self.softmax = Softmax(*[per_query(like, value) for value in (-math.inf, 0, 1)])
        self.means, self.ones, self.is_odd = per_query(like, 0), per_query(like, 1), Variable(False)
        for x, depth, columns, rows, scale in (
            (problem.q, sizes.depth, room.queries, room.q_rows, problem.scale),
            (dy, sizes.value_depth, room.dys, room.dy_rows, None),
        ):
            first = row_of(x, *strip[:3])
            pack_strip(first, x.row_step, strip.queries, depth, columns, scale)
            for column in loop(0, depth, STRIP):
                part, cells = Matrix(first + column, x.row_step, 1), minimum(depth - column, STRIP)
                copy_matrix(part, strip.queries, cells, rows + column * self.pitch, self.pitch)
            self.is_odd.value |= has_nonfinite(first, x.row_step, strip.queries, depth, True)
        zero_matrix(sizes.depth, strip.queries, room.dq, self.pitch)

    def key_blocks(self) -> Iterator[tuple[int, int, int]]:
        """Each block's first key, its number of keys, and its place among those that are stored."""
        seen = keys_seen(self.problem, self.strip)
        for start in loop(0, seen, self.blocks.keys):
            yield start, minimum(seen - start, self.blocks.keys), where(self.room.stores, start // self.blocks.keys, 0)

    def _key_row(self, x: Heads[Pointer], key: int) -> Pointer:
        return row_of(x, self.strip.item, self.strip.head // self.problem.sizes.group, key)

    def _stored(self, place: int) -> tuple[Pointer, Pointer]:
        offset = place * self.blocks.keys * self.pitch
        return self.room.weights + offset, self.room.slopes + offset

    def weigh(self, start: int, keys: int, place: int, softmax: Softmax) -> None:
        """P, from the peaks so far, and dP."""
        problem, blocks, room, queries = self.problem, self.blocks, self.room, self.strip.queries
        (weights, slopes), v = self._stored(place), self._key_row(problem.v, start)
        upcoming = lines_at(v, blocks.v_lines), lines_at(slopes, room.block_lines, room.stores)
        room.effects[place] = score_block(
            problem, blocks, self.strip, start, keys, room.queries, weights, softmax.peaks, upcoming
        )
        with when(room.effects[place] != HIDDEN):
            raise_peaks(weights, keys, queries, softmax)
            weigh(weights, keys, queries, softmax)
            copy_matrix(Matrix(softmax.peaks, 0, 1), 1, queries, room.peaks + place * self.pitch, 0)
            upcoming = (
                lines_at(self._key_row(problem.k, start + keys), blocks.k_lines),
                lines_at(self._stored(place + 1)[0], room.block_lines, room.stores),
            )
            left = left_rows(v, problem.v.row_step, keys, problem.sizes.value_depth)
            multiply_strip(left, room.dys, queries, slopes, None, upcoming)

    def add_to_means(self, keys: int, place: int) -> None:
        weights, slopes = self._stored(place)
        for columns in panels(self.strip.queries, weights):
            sums = [Variable(splat(0, weights)) for _ in columns]
            for key in loop(keys):
                for column, total in zip(columns, sums):
                    p, dp = (load(x + key * self.pitch + column) for x in (weights, slopes))
                    total.value = where(p == 0, total.value, fma(p, dp, total.value))
            for column, total in zip(columns, sums):
                store(
                    self.means + column, fma(load(self.means + column), load(self.softmax.kept + column), total.value)
                )

    def normalise(self, keys: int, place: int) -> None:
        """Make P final, and put dS in the place of dP."""
        (weights, slopes), softmax = self._stored(place), self.softmax
        for column in loop(0, self.strip.queries, lanes(weights)):
            share = reciprocal(self.problem, load(softmax.totals + column))
            mean = load(self.means + column) * share
            factor = weight(load(self.room.peaks + place * self.pitch + column), load(softmax.peaks + column)) * share
            for key in loop(keys):
                cell = key * self.pitch + column
                is_hidden, p = load(weights + cell) == 0, load(weights + cell) * factor
                store(weights + cell, where(is_hidden, 0, p))
                store(slopes + cell, where(is_hidden, 0, p * (load(slopes + cell) - mean)))

    def add_gradients(self, start: int, keys: int, place: int) -> None:
        problem, room, sizes, queries = self.problem, self.room, self.problem.sizes, self.strip.queries
        (weights, slopes), is_masked = self._stored(place), room.effects[place] == MASKED
        k = self._key_row(problem.k, start), problem.k.row_step, keys, sizes.depth
        dk, dv = (lines_at(sums + start * self.pitch, room.block_lines) for sums in (room.dk, room.dv))
        multiply_weights(left_columns(*k), slopes, queries, room.dq, self.ones, (dk, dv), has_nonfinite(*k, is_masked))
        next_keys = lines_at(self._key_row(problem.k, start + keys), self.blocks.k_lines)
        next_weights, next_slopes = (lines_at(x, room.block_lines, room.stores) for x in self._stored(place + 1))
        for left, rows, sums, depth, upcoming in (
            (slopes, room.q_rows, room.dk, sizes.depth, (next_slopes, next_keys)),
            (weights, room.dy_rows, room.dv, sizes.value_depth, (next_weights, lines_at(k[0], next_keys, False))),
        ):
            for column in loop(0, depth, STRIP):
                multiply_weights(
                    left_rows(left, self.pitch, keys, queries),
                    rows + column * self.pitch,
                    minimum(depth - column, STRIP),
                    sums + (column // STRIP * sizes.keys + start) * self.pitch,
                    self.ones,
                    upcoming,
                    is_masked & self.is_odd.value,
                )

    def run(self, dq: Heads[Pointer], dscores: Heads[Pointer]) -> None:
        room, strip = self.room, self.strip
        for start, keys, place in self.key_blocks():
            self.weigh(start, keys, place, self.softmax)
            with when(room.effects[place] != HIDDEN):
                self.add_to_means(keys, place)
        for start, keys, place in self.key_blocks():
            with when(~room.stores):
                self.weigh(start, keys, place, self.softmax._replace(totals=per_query(room.dq, 0)))
            with when(room.effects[place] != HIDDEN):
                self.normalise(keys, place)
                self.add_gradients(start, keys, place)
                with when(dscores.batch_step != 0):
                    rows = row_of(dscores, *strip[:3]) + start
                    unpack_strip(self._stored(place)[1], self.ones, strip.queries, keys, rows, dscores.row_step)
        scales = per_query(room.dq, self.problem.scale)
        unpack_strip(room.dq, scales, strip.queries, self.problem.sizes.depth, row_of(dq, *strip[:3]), dq.row_step)


@traced
def _differentiate_heads(
    task: int,
    problem: Attention[Pointer],
    dy: Heads[Pointer],
    blocks: Blocks[Pointer],
    room: Room[Pointer],
    shares: int,
    gradients: Gradients[Pointer],
) -> None:
    sizes, pitch = problem.sizes, pitch_of(room.dq)
    item, head, share = split_task(task, sizes.heads // sizes.group, shares)
    results = (room.dk, sizes.depth, gradients.dk, problem.scale), (room.dv, sizes.value_depth, gradients.dv, 1)
    for sums, depth, _, _ in results:
        zero_matrix(parts(depth, STRIP) * sizes.keys, minimum(depth, STRIP), sums, pitch)
    for number in loop(share, sizes.group * parts(sizes.queries, STRIP), shares):
        index, member = split_task(number, sizes.group)
        strip = Strip(item, head * sizes.group + member, *block_at(index, STRIP, sizes.queries))
        _Strip(strip, problem, dy, blocks, room).run(gradients.dq, gradients.dscores)
    for sums, depth, result, scale in results:
        for key in loop(sizes.keys):
            row = row_of(result, item * shares + share, head, key)
            for column, live in spans(depth, lanes(sums)):
                cells = sums + (column // STRIP * sizes.keys + key) * pitch + column % STRIP
                store(row + column, load(cells) * scale, live)


@kernel
def differentiate_heads(
    task: int,
    problem: Attention[Pointer],
    dy: Heads[Pointer],
    blocks: Blocks[Pointer],
    room: Written[Room[Pointer]],
    shares: int,
    gradients: Written[Gradients[Pointer]],
) -> None:
    """Each share has a sample of its own in dk and dv."""
    _differentiate_heads(task, problem, dy, blocks, room, shares, gradients)


@traced
def _add_shares(task: int, shared: Pointer, shares: int, shape: tuple[int, int, int], y: Heads[Pointer]) -> None:
    heads, keys, depth = shape
    item, head, index = split_task(task, heads, parts(keys, STRIP))
    first, count = block_at(index, STRIP, keys)
    for key in loop(first, first + count):
        for column, live in spans(depth, lanes(shared)):
            total = Variable(splat(0, shared))
            for share in loop(item * shares, (item + 1) * shares):
                total.value += load(shared + ((share * heads + head) * keys + key) * depth + column, live)
            store(row_of(y, item, head, key) + column, total.value, live)


@kernel
def add_shares(task: int, shared: In, shares: int, shape: tuple[int, int, int], y: Written[Heads[Pointer]]) -> None:
    _add_shares(task, shared, shares, shape, y)


def _count_shares(sizes: Sizes) -> int:
    """It decides the order of sums, so it follows from the shapes alone."""
    strips, heads = sizes.group * ceil_div(sizes.queries, STRIP), sizes.batch * sizes.heads // sizes.group
    return max(min(_ENOUGH_TASKS // heads, strips // _LEAST_STRIPS), 1)


def _new_room(like: Tensor, sizes: Sizes, block: int, stores: bool) -> Room[Tensor]:
    strip, blocks = partial(new_strip, like), ceil_div(sizes.keys, block) if stores else 1
    key_parts, value_parts = ceil_div(sizes.depth, STRIP), ceil_div(sizes.value_depth, STRIP)
    return Room(
        queries=strip(sizes.depth),
        dys=strip(sizes.value_depth),
        dq=strip(sizes.depth),
        q_rows=strip(STRIP * key_parts),
        dy_rows=strip(STRIP * value_parts),
        dk=strip(sizes.keys * key_parts),
        dv=strip(sizes.keys * value_parts),
        weights=strip(blocks * block + lanes(like.dtype)),
        slopes=strip(blocks * block + lanes(like.dtype)),
        peaks=strip(blocks),
        effects=like.program.scratch(blocks, "int64"),
        stores=stores,
        block_lines=lines_of(like, block, pitch_of(like.dtype), STRIP),
    )


def _steps(stores: bool, backward: Backward, kernel: Kernel) -> None:
    problem, dy, gradients = backward
    like, sizes, blocks = problem.q.data, problem.sizes, plan_key_blocks(problem)
    program, heads, shares = like.program, sizes.heads // sizes.group, _count_shares(sizes)
    results = (
        {"dk": (heads, sizes.keys, sizes.depth), "dv": (heads, sizes.keys, sizes.value_depth)} if shares > 1 else {}
    )
    parts = {
        name: Heads(program.tensor((sizes.batch * shares, *shape), like.dtype), *strides_of((1, *shape))[:3])
        for name, shape in results.items()
    }
    arguments = problem, dy, blocks, _new_room(like, sizes, blocks.keys, stores), shares, gradients._replace(**parts)
    program.step(kernel, sizes.batch * heads * shares, *arguments, cycles=cycles_of(problem, 5 if stores else 7))
    for name, (part, *_) in parts.items():
        tasks = sizes.batch * heads * ceil_div(sizes.keys, STRIP)
        program.step(add_shares, tasks, part, shares, results[name], getattr(gradients, name), cycles=part.size / 4)


offer_helpers("merge", add_shares)
STORING = Candidate(differentiate_heads, unrivalled(partial(_steps, True)))
RECOMPUTING = Candidate(differentiate_heads, unrivalled(partial(_steps, False)))
