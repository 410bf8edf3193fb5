"""Attention for a strip of queries in each task, a block of keys at a time."""

import math
from collections.abc import Iterator
from typing import Generic, NamedTuple

from ..._core.dispatch import Candidate, unrivalled
from ..._core.tensors import Array
from ..._core.windows import ceil_div
from ..._primitives.product.copies import zero_matrix
from ..._primitives.product.tasks import block_at, parts, split_task
from ..._primitives.product.tile import Lines
from ..._runtime.jit import Kernel, Written, kernel
from ..._simd import Pointer, any_lane, isnan, lanes, load, loop, minimum, store, traced, when, where
from .problems import Attention, Forward, Heads, row_of
from .scores import (
    HIDDEN,
    Blocks,
    Softmax,
    Strip,
    cycles_of,
    hides_values,
    keys_seen,
    plan_key_blocks,
    raise_peaks,
    reciprocal,
    score_block,
    weigh,
)
from .strips import (
    STRIP,
    has_nonfinite,
    left_columns,
    lines_at,
    lines_of,
    multiply_weights,
    new_strip,
    pack_strip,
    per_query,
    pitch_of,
    unpack_strip,
)


class Room(NamedTuple, Generic[Array]):
    """A task's strips, and where the rows of its queries and results lie."""

    queries: Array
    scores: Array
    sums: Array
    effects: Array  # of the mask on each block whose scores are kept
    q_lines: Lines
    y_lines: Lines


def _strip_at(task: int, problem: Attention[Pointer]) -> Strip:
    """A head's last queries come first, since causality leaves them the most work."""
    sizes = problem.sizes
    count = parts(sizes.queries, STRIP)
    item, head, index = split_task(task, sizes.heads, count)
    return Strip(item, head, *block_at(count - 1 - index, STRIP, sizes.queries))


class _Task:
    def __init__(
        self, task: int, problem: Attention[Pointer], blocks: Blocks[Pointer], room: Room[Pointer], y: Heads[Pointer]
    ) -> None:
        self.problem, self.blocks, self.room, self.y = problem, blocks, room, y
        self.strip, self.following = _strip_at(task, problem), _strip_at(task + 1, problem)
        self.seen, strip, q = keys_seen(problem, self.strip), self.strip, problem.q
        self.softmax = Softmax(*[per_query(q.data, value) for value in (-math.inf, 0, 1)])
        pack_strip(row_of(q, *strip[:3]), q.row_step, strip.queries, problem.sizes.depth, room.queries, problem.scale)
        zero_matrix(problem.sizes.value_depth, strip.queries, room.sums, pitch_of(room.sums))

    def key_blocks(self) -> Iterator[tuple[int, int]]:
        for start in loop(0, self.seen, self.blocks.keys):
            yield start, minimum(self.seen - start, self.blocks.keys)

    def _key_row(self, x: Heads[Pointer], strip: Strip, key: int) -> Pointer:
        return row_of(x, strip.item, strip.head // self.problem.sizes.group, key)

    def score(self, start: int, keys: int, scores: Pointer) -> int:
        problem, strip, room = self.problem, self.strip, self.room
        upcoming = (
            lines_at(self._key_row(problem.v, strip, start), self.blocks.v_lines),
            lines_at(row_of(self.y, *strip[:3]), room.y_lines, start == 0),
        )
        effect = score_block(
            problem, self.blocks, strip, start, keys, room.queries, scores, self.softmax.peaks, upcoming
        )
        with when(effect != HIDDEN):
            raise_peaks(scores, keys, strip.queries, self.softmax)
        return effect

    def add_values(self, start: int, keys: int, scores: Pointer, effect: int) -> None:
        problem, strip, room, is_last = self.problem, self.strip, self.room, start + keys == self.seen
        values = self._key_row(problem.v, strip, start), problem.v.row_step, keys, problem.sizes.value_depth
        next_keys = self._key_row(problem.k, self.following, 0), self._key_row(problem.k, strip, start + keys)
        upcoming = (
            lines_at(where(is_last, *next_keys), self.blocks.k_lines),
            lines_at(row_of(problem.q, *self.following[:3]), room.q_lines, is_last),
        )
        with when(effect != HIDDEN):
            weigh(scores, keys, strip.queries, self.softmax)
            is_wary = has_nonfinite(*values, hides_values(problem, effect))
            multiply_weights(
                left_columns(*values), scores, strip.queries, room.sums, self.softmax.kept, upcoming, is_wary
            )

    def finish(self) -> None:
        strip, totals, depth = self.strip, self.softmax.totals, self.problem.sizes.value_depth
        for column in loop(0, strip.queries, lanes(totals)):
            is_cleared = isnan(load(totals + column)) & self.problem.clears_nan
            with when(any_lane(is_cleared)):
                for row in loop(depth):
                    sums = self.room.sums + row * pitch_of(totals) + column
                    store(sums, where(is_cleared, 0, load(sums)))
            store(totals + column, where(is_cleared, 0, reciprocal(self.problem, load(totals + column))))
        unpack_strip(self.room.sums, totals, strip.queries, depth, row_of(self.y, *strip[:3]), self.y.row_step)


@traced
def _attend_by_tiles(
    number: int, problem: Attention[Pointer], blocks: Blocks[Pointer], room: Room[Pointer], y: Heads[Pointer]
) -> None:
    task = _Task(number, problem, blocks, room, y)
    for start, keys in task.key_blocks():
        task.add_values(start, keys, room.scores, task.score(start, keys, room.scores))
    task.finish()


@kernel
def attend_by_tiles(
    task: int,
    problem: Attention[Pointer],
    blocks: Blocks[Pointer],
    room: Written[Room[Pointer]],
    y: Written[Heads[Pointer]],
) -> None:
    """Only one block's scores exist at a time. When a later one has a higher peak, the sums so far shrink."""
    _attend_by_tiles(task, problem, blocks, room, y)


@traced
def _attend_by_rows(
    number: int, problem: Attention[Pointer], blocks: Blocks[Pointer], room: Room[Pointer], y: Heads[Pointer]
) -> None:
    task, pitch = _Task(number, problem, blocks, room, y), pitch_of(room.scores)
    for start, keys in task.key_blocks():
        room.effects[start // blocks.keys] = task.score(start, keys, room.scores + start * pitch)
    task.softmax = task.softmax._replace(kept=per_query(room.scores, 1))
    for start, keys in task.key_blocks():
        task.add_values(start, keys, room.scores + start * pitch, room.effects[start // blocks.keys])
    task.finish()


@kernel
def attend_by_rows(
    task: int,
    problem: Attention[Pointer],
    blocks: Blocks[Pointer],
    room: Written[Room[Pointer]],
    y: Written[Heads[Pointer]],
) -> None:
    """All scores of the task's queries are stored, so every weight is taken from the true peak."""
    _attend_by_rows(task, problem, blocks, room, y)


def _steps(forward: Forward, kernel: Kernel) -> None:
    problem, y = forward
    q, sizes, blocks = problem.q.data, problem.sizes, plan_key_blocks(problem)
    stored, queries = sizes.keys if kernel is attend_by_rows else blocks.keys, min(sizes.queries, STRIP)
    room = Room(
        new_strip(q, sizes.depth),
        new_strip(q, stored),
        new_strip(q, sizes.value_depth),
        q.program.scratch(ceil_div(stored, blocks.keys), "int64"),
        lines_of(q, queries, problem.q.row_step, sizes.depth),
        lines_of(q, queries, y.row_step, sizes.value_depth),
    )
    tasks = sizes.batch * sizes.heads * ceil_div(sizes.queries, STRIP)
    q.program.step(kernel, tasks, problem, blocks, room, y, cycles=cycles_of(problem, 2))


BY_TILES = Candidate(attend_by_tiles, unrivalled(_steps))
BY_ROWS = Candidate(attend_by_rows, unrivalled(_steps))
