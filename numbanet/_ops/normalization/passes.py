"""The passes of a batch normalisation, each a step of its own: sum, work out each channel's numbers, apply them."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._core.casts import CHUNK, outgrows_cache
from ..._core.dispatch import Candidate, Key, offer_helpers, perform, unrivalled
from ..._core.layouts import Layout
from ..._core.program import Work
from ..._core.tensors import Tensor
from ..._core.windows import ceil_div
from ..._runtime.jit import In, Kernel, Out, kernel
from ..._simd import Vector, lanes, loop, minimum, traced, where
from .sweeps import PartialSums, Sweep, plan_sums, spread, sum_channels

_CHANNELS_PER_TASK = 64
_SLOT_CYCLES = 4  # to fill one slot of a table
_APPLIED_PER_CYCLE = 3  # elements

Numbers = Callable[..., tuple[Any, ...]]  # (channel, inputs, outputs, sweep) -> the channel's entry in each table


def centre(channel: Any, inputs: Any, outputs: Any, sweep: Sweep) -> tuple[Any, ...]:
    """Sums are taken around a value near the mean, so that the variance does not cancel."""
    values, stride = inputs
    value = values[channel * stride]
    return (where(abs(value) < math.inf, value, 0),)


@traced
def _tabulate(task: Any, inputs: Any, outputs: Any, tables: In, sweep: Sweep, numbers: Numbers) -> None:
    first = task * _CHANNELS_PER_TASK
    for channel in loop(first, minimum(first + _CHANNELS_PER_TASK, sweep.channels)):
        spread(tables, sweep, channel, numbers(channel, inputs, outputs, sweep))


@kernel
def tabulate_channels(task: int, inputs: Any, outputs: Out, tables: Out, sweep: Sweep, numbers: Numbers) -> None:
    _tabulate(task, inputs, outputs, tables, sweep, numbers)


offer_helpers("pack", tabulate_channels)


class Passes(NamedTuple):
    """Sum around `near_mean`, then find each channel's `numbers` from the sums and `inputs`, then apply `formula`."""

    near_mean: tuple[Any, int]  # an array, and its stride from channel to channel
    numbers: Numbers
    inputs: tuple[Any, ...]
    formula: Callable[..., Vector]


class Normalisation(NamedTuple):
    """A problem whose result depends on sums over each channel."""

    layout: Layout
    sweep: Sweep
    arrays: tuple[Tensor, ...]  # x, and dy for a gradient
    statistics: tuple[Tensor, ...]  # what `passes.numbers` writes for each channel
    passes: Passes

    @property
    def tables(self) -> int:
        return self.passes.formula.__code__.co_argcount - len(self.arrays)


def tabulated(
    x: Tensor,
    sweep: Sweep,
    numbers: Numbers,
    count: int,
    inputs: tuple[object, ...],
    outputs: tuple[Tensor, ...] | None = None,
) -> Tensor:
    tables, tasks = x.program.tensor((count, sweep.period), x.dtype), ceil_div(sweep.channels, _CHANNELS_PER_TASK)
    x.program.step(tabulate_channels, tasks, inputs, outputs, tables, sweep, numbers, cycles=_SLOT_CYCLES * tables.size)
    return tables


def _new_result(arrays: tuple[Tensor, ...], sweep: Sweep) -> tuple[Tensor, Sweep]:
    x = arrays[0]
    y = x.program.tensor(x.shape, x.dtype)
    return y, sweep._replace(skips_cache=sweep.run % lanes(y.dtype) == 0 and outgrows_cache(*arrays, y))


def applied(
    key: Key, formula: Callable[..., Vector], arrays: tuple[Tensor, ...], tables: Tensor, sweep: Sweep
) -> Tensor:
    y, sweep = _new_result(arrays, sweep)
    arguments = arrays, y, tables, sweep, formula
    perform(key, Work(y.program, ceil_div(y.size, CHUNK), arguments, y.size / _APPLIED_PER_CYCLE))
    return y


def _separate_steps(problem: Normalisation, summing: Kernel) -> Tensor:
    layout, sweep, arrays, statistics, passes = problem
    x, dy = arrays[0], arrays[1] if len(arrays) > 1 else None
    if x.size:
        sums = plan_sums(summing, x, dy, tabulated(x, sweep, centre, 1, passes.near_mean), sweep)
    else:
        sums = PartialSums(x.program.constant([0.0]), 0, x.program.constant(np.zeros(sweep.period)))
    tables = tabulated(x, sweep, passes.numbers, problem.tables, (sums, *passes.inputs), statistics)
    return applied(Key("batch_norm", None, layout.format), passes.formula, arrays, tables, sweep)


SEPARATE_PASSES = Candidate(sum_channels, unrivalled(_separate_steps))
