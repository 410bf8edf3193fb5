"""How the filter gradient is shared out: by blocks of dw and, where those are too few, by runs of boxes of dy.

Each run gives a partial dw, and the partials are added in order. The split never follows the number of threads.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ...._core.dispatch import Recipe, offer_helpers
from ...._core.program import Program
from ...._core.tensors import Tensor
from ...._core.windows import ceil_div
from ...._primitives.product.copies import Matrix, write_matrix
from ...._primitives.product.costs import MOST_ADDITIONS, best_split, halvings
from ...._primitives.product.sinks import Sink, plain_sink, sink_at
from ...._primitives.product.tasks import block_at, parts, split_task
from ...._runtime.jit import In, Kernel, Out, Written, inline, kernel, routine
from ...._simd import Pointer, lanes, load, loop, spans, store, traced, where
from ..marks import Marks, or_everything
from ..problems import FilterGradient, Filters, Strides
from ..staging import write_box
from ..windows import Boxes

_PLANNED_CORES = 16  # never the machine's: the split decides the order of a sum
_MOST_PARTIAL_BYTES = 16 << 20
_MOST_RUNS = 64  # partial sums of one weight
_SUM_CHUNK = 2048  # weights whose partials one task adds
_PARTIAL_CYCLES = 4  # of a weight that is written, read again and added; one that is only written takes 1


class Shares(NamedTuple):
    boxes: Boxes
    box_count: int
    runs: int
    groups: int
    channels: int
    filters: int
    channel_block: int
    filter_block: int
    w: Filters  # the layout of dw
    size: int

    @property
    def tasks(self) -> int:
        return (
            self.runs
            * self.groups
            * ceil_div(self.channels, self.channel_block)
            * ceil_div(self.filters, self.filter_block)
        )


class Share(NamedTuple):
    first_box: int
    stop_box: int
    group: int
    channel: int
    channels: int
    filter: int
    filters: int
    offset: int  # of the block in the partials


@inline
def share_at(shares: Shares, task: int) -> Share:
    blocks = parts(shares.channels, shares.channel_block), parts(shares.filters, shares.filter_block)
    run, group, channel_block, filter_block = split_task(task, shares.groups, blocks[0], blocks[1])
    channel, channels = block_at(channel_block, shares.channel_block, shares.channels)
    filter, filters = block_at(filter_block, shares.filter_block, shares.filters)
    offset = (
        run * shares.size
        + group * shares.w.group_step
        + filter * shares.w.filter_step
        + channel * shares.w.channel_step
    )
    first, stop = shares.box_count * run // shares.runs, shares.box_count * (run + 1) // shares.runs
    return Share(first, stop, group, channel, channels, filter, filters, offset)


@routine
def write_share(sums: Pointer, pitch: int, share: Share, sink: Sink, w: Filters) -> None:
    """Write sums[channel, tap, filter] in dw's own format."""
    size, source, target = (share.channels, w.taps), (w.taps * pitch, pitch), (w.channel_step, w.tap_step)
    if w.channel_step == 1:
        size, source, target = (size[1], size[0]), (source[1], source[0]), (target[1], target[0])
    canvas, strides = Strides((0, 0, source[0], source[1]), 1), Strides((0, 0, target[0], target[1]), w.filter_step)
    write_box(sums, canvas, (1, 1, size[0], size[1]), share.filters, sink_at(sink, share.offset, 0), strides)


@traced
def _add_runs(partials: Pointer, size: int, runs: int, count: int, total: Pointer) -> None:
    for run in loop(runs):
        for i, live in spans(count, lanes(total)):
            store(total + i, load(partials + run * size + i, live) + where(run > 0, load(total + i), 0))


@kernel
def add_partials(task: int, partials: In, size: int, runs: int, sink: Written[Sink], total: Out) -> None:
    first, count = block_at(task, _SUM_CHUNK, size)
    _add_runs(partials + first, size, runs, count, total)
    write_matrix(Matrix(total, 0, 1), 1, count, sink_at(sink, first, 0), (0, 1))


offer_helpers("store", add_partials)


def _emit_partials_sum(partials: Tensor, sink: Sink) -> None:
    (runs, size), total = partials.shape, partials.program.scratch(_SUM_CHUNK, partials.dtype)
    tasks = ceil_div(size, _SUM_CHUNK)
    partials.program.step(add_partials, tasks, partials, size, runs, sink, total, cycles=partials.size / 4)


def marks_for(shares: Shares, marks: Marks[Tensor] | None, program: Program) -> Marks[Tensor]:
    """Partial sums are added for all of dw, so every channel needs them."""
    return or_everything(marks if shares.runs == 1 else None, program)


def whole_shares(problem: FilterGradient, boxes: Boxes, channel_block: int, filter_block: int) -> Shares:
    counts = problem.groups, problem.channels, problem.filters
    blocks = min(channel_block, problem.channels), min(filter_block, problem.filters)
    return Shares(boxes, boxes.total, 1, *counts, *blocks, problem.w._replace(data=None), problem.w.data.size)


def shared_recipe(
    problem: FilterGradient,
    kernel: Kernel,
    choices: Iterable[Shares],
    box_cycles: Callable[[Shares], float],
    arguments: Callable[[Shares], tuple[Any, ...]],
    *,
    in_runs: bool,
    share_cycles: Callable[[Shares], float] = lambda shares: 0,
) -> Recipe:
    """Choose shares for `kernel(task, x, dy, sink, shares, *arguments)`, from the cycles that one box takes."""
    program, dw = problem.program, problem.w.data
    most_runs = min(max(_MOST_PARTIAL_BYTES // dw.nbytes, 1), _MOST_RUNS) if in_runs else 1
    per_box = {shares: box_cycles(shares) for shares in choices}

    def cost(shares: Shares) -> tuple[int, float]:
        writing = (
            shares.channel_block * shares.filter_block * problem.taps * (_PARTIAL_CYCLES if shares.runs > 1 else 1)
        )
        cycles = per_box[shares._replace(runs=1)] * ceil_div(shares.box_count, shares.runs)
        return shares.tasks, cycles + writing + share_cycles(shares)

    def counts_of_runs(boxes: int) -> list[int]:
        return sorted(
            {max(runs, ceil_div(boxes, MOST_ADDITIONS)) for runs in halvings(min(most_runs, boxes), 1)}, reverse=True
        )

    splits = [shares._replace(runs=runs) for shares in per_box for runs in counts_of_runs(shares.box_count)]
    shares, cycles = best_split(splits, cost, _PLANNED_CORES)

    def emit() -> None:
        partials = program.tensor((shares.runs, dw.size), dw.dtype) if shares.runs > 1 else None
        sink = problem.sink if partials is None else plain_sink(partials)
        program.step(kernel, shares.tasks, problem.x, problem.dy, sink, shares, *arguments(shares), cycles=cycles)
        if partials is not None:
            _emit_partials_sum(partials, problem.sink)

    return Recipe(cycles, emit)
