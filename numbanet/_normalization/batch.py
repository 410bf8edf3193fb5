"""Batch normalisation: each channel's numbers are worked out in float64, and a sweep applies them."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._core.calls import call
from .._core.casts import CHUNK, as_float, cast, outgrows_cache
from .._core.dispatch import lookup, register
from .._core.enums import DataFormat
from .._core.layouts import Layout, read_layout
from .._core.options import read_number
from .._core.program import Program
from .._core.tensors import Tensor
from .._core.windows import ceil_div
from .._runtime.jit import In, Out, Written, kernel
from .._runtime.threads import CORES
from .._simd import TARGET, convert, fma, lanes, loop, minimum, result_of, sqrt, traced, where
from .sweeps import (
    PartialSums,
    Sweep,
    channel_sums,
    map_channels,
    map_span,
    new_sums,
    plan_sums,
    plan_sweep,
    spread,
    sum_channels,
    sum_pieces,
)

_CHANNELS_PER_TASK = 64
_LEAST_STRETCH = 2048  # elements in a row, for a task that skips from image to image
_GROUPS_PER_CORE = 4
_CACHE_WAY = 128 << 10  # bytes, after which the sets of a large L2 cache repeat

register("batch_norm", None, map_channels, data_formats=DataFormat)
register("batch_norm_training", None, sum_channels, data_formats=DataFormat)
register("batch_norm_backward", None, sum_channels, data_formats=DataFormat)


def _normalised(x: Any, mean: Any, gain: Any, bias: Any) -> Any:
    return fma(x - mean, gain, bias)  # a mean folded into the bias would cancel digits


def _input_gradient(x: Any, dy: Any, mean: Any, gain: Any, dy_mean: Any, slope: Any) -> Any:
    return fma(mean - x, slope, dy - dy_mean) * gain


def _centre(channel: Any, inputs: Any, outputs: Any, sweep: Sweep) -> tuple[Any, ...]:
    """Sums are taken around a value near the mean, so that the variance does not cancel."""
    values, stride = inputs
    value = values[channel * stride]
    return (where(abs(value) < math.inf, value, 0),)


def _inference_numbers(channel: Any, inputs: Any, outputs: Any, sweep: Sweep) -> tuple[Any, ...]:
    scale, bias, mean, var, eps = inputs
    return mean[channel], scale[channel] / sqrt(var[channel] + eps), bias[channel]


def _training_numbers(channel: Any, inputs: Any, outputs: Any, sweep: Sweep) -> tuple[Any, ...]:
    (partial, count, scale, bias, eps), (means, variances) = inputs, outputs
    centre, total, squares = channel_sums(partial, sweep, channel)
    shift = total / count
    variance = squares / count - shift * shift
    variance = where(variance < 0, 0, variance)
    means[channel], variances[channel] = centre + shift, variance
    mean, gain = means[channel], scale[channel] / sqrt(variance + eps)
    return mean, gain, bias[channel] - (centre - mean + shift) * gain  # the bias makes up for the mean's rounding


def _backward_numbers(channel: Any, inputs: Any, outputs: Any, sweep: Sweep) -> tuple[Any, ...]:
    (partial, count, scale, mean, var, eps), (dscale, dbias) = inputs, outputs
    centre, total, weighted = channel_sums(partial, sweep, channel)
    weighted += (centre - convert(mean[channel], float)) * total
    inverse = 1 / sqrt(var[channel] + eps)
    dscale[channel], dbias[channel] = where(count > 0, weighted * inverse, 0), total
    return mean[channel], scale[channel] * inverse, total / count, weighted / count * inverse * inverse


@traced
def _tabulate(task: Any, inputs: Any, outputs: Any, tables: In, sweep: Sweep, numbers: Any) -> None:
    first = task * _CHANNELS_PER_TASK
    for channel in loop(first, minimum(first + _CHANNELS_PER_TASK, sweep.channels)):
        spread(tables, sweep, channel, numbers(channel, inputs, outputs, sweep))


@kernel
def tabulate_channels(task: int, inputs: Any, outputs: Out, tables: Out, sweep: Sweep, numbers: Any) -> None:
    _tabulate(task, inputs, outputs, tables, sweep, numbers)


class Passes(NamedTuple):
    """Sum around `near_mean`, then find each channel's `numbers` from the sums and `inputs`, then apply `formula`."""

    near_mean: tuple[Any, int]  # an array, and its stride from channel to channel
    numbers: Callable[..., tuple[Any, ...]]
    inputs: tuple[Any, ...]
    formula: Callable[..., Any]


@traced
def _normalise_group(
    task: Any, arrays: Any, results: Any, partial: PartialSums, tables: In, sweep: Sweep, passes: Passes, group: Any
) -> None:
    (y, *statistics), dy = results, arrays[1] if len(arrays) > 1 else None
    first, end = task * group, minimum((task + 1) * group, sweep.channels)
    for channel in loop(first, end):
        spread(partial.centres, sweep, channel, _centre(channel, passes.near_mean, None, sweep))
    for row in loop(0, sweep.size // sweep.run, sweep.channels):
        pieces = (row + first) * sweep.pieces, (row + end) * sweep.pieces
        sum_pieces(*pieces, arrays[0], dy, partial.centres, partial.sums, sweep)
    for channel in loop(first, end):
        spread(tables, sweep, channel, passes.numbers(channel, (partial, *passes.inputs), statistics, sweep))
    y = result_of(y, sweep.skips_cache)
    for row in loop(0, sweep.size // sweep.run, sweep.channels):
        map_span((row + first) * sweep.run, (row + end) * sweep.run, arrays, y, tables, sweep, passes.formula)


@kernel
def normalise_groups(
    task: int,
    arrays: Any,
    results: Out,
    sums: Written[PartialSums],
    tables: Out,
    sweep: Sweep,
    passes: Passes,
    group: int,
) -> None:
    """All the passes over a `group` of whole channels, so that the last finds them in the cache."""
    _normalise_group(task, arrays, results, sums, tables, sweep, passes, group)


class _Problem:
    def __init__(self, operation: str, x: Tensor, eps: Any, data_format: Any) -> None:
        self.layout: Layout = read_layout("x", x.shape, data_format, least_rank=0)
        self.eps = read_number("eps", eps)
        if not self.eps >= 0:
            raise ValueError(f"eps must be at least 0, not {eps!r}")
        (self.x, self.dtype), self.program, self.operation = as_float("x", x), x.program, operation
        self.sweep, self.count = plan_sweep(self.layout), float(self.layout.batch * self.layout.pixels)
        self.program.describe(operation)

    def per_channel(self, **arrays: Tensor) -> list[Tensor]:
        for name, array in arrays.items():
            if array.shape != (self.layout.channels,):
                raise ValueError(
                    f"{name} has shape {array.shape}, but x has shape {self.x.shape}, "
                    f"which under {self.layout.format.name} needs ({self.layout.channels},)"
                )
        return [cast(array, self.x.dtype, name) for name, array in arrays.items()]

    def tables(self, numbers: Any, count: int, inputs: tuple[Any, ...], outputs: Any = None) -> Tensor:
        tables = self.program.tensor((count, self.sweep.period), self.x.dtype)
        tasks = ceil_div(self.layout.channels, _CHANNELS_PER_TASK)
        self.program.step(
            tabulate_channels, tasks, inputs, outputs, tables, self.sweep, numbers, cycles=4 * tables.size
        )
        return tables

    def _sums(self, near_mean: tuple[Tensor, int], dy: Tensor | None = None) -> PartialSums:
        if self.x.size == 0:
            return PartialSums(self.program.constant([0.0]), 0, self.program.constant(np.zeros(self.sweep.period)))
        centres = self.tables(_centre, 1, near_mean)
        return plan_sums(lookup(self.operation, None, self.layout.format).kernel, self.x, dy, centres, self.sweep)

    def _new_result(self, arrays: tuple[Tensor, ...]) -> tuple[Tensor, Sweep]:
        y = self.program.tensor(self.x.shape, self.x.dtype)
        return y, self.sweep._replace(skips_cache=self.sweep.run % lanes(y.dtype) == 0 and outgrows_cache(*arrays, y))

    def apply(self, formula: Any, tables: Tensor, *further: Tensor) -> Tensor:
        kernel, arrays = lookup("batch_norm", None, self.layout.format).kernel, (self.x, *further)
        y, sweep = self._new_result(arrays)
        self.program.step(kernel, ceil_div(y.size, CHUNK), arrays, y, tables, sweep, formula, cycles=y.size / 3)
        return y

    def _channel_group(self, arrays: int) -> int:
        """How many channels a task takes through all the passes; 0 if they would not stay in its cache."""
        if self.sweep.order.is_periodic or self.x.size == 0:
            return 0
        batch, run = self.layout.batch, self.sweep.run
        group = ceil_div(max(_LEAST_STRETCH, CHUNK // batch), run)
        # Images that lie a power of two apart compete for the same sets.
        room = max(group * run * self.x.dtype.itemsize, math.gcd(self.x.nbytes // batch, _CACHE_WAY))
        fits = arrays * batch * room <= 2 * TARGET.cache_bytes
        return group if fits and self.layout.channels >= group * _GROUPS_PER_CORE * CORES else 0

    def run(self, passes: Passes, *further: Tensor) -> tuple[Tensor, ...]:
        """The result and two statistics. Both ways sum in the same order, so the choice may follow the cores."""
        program, arrays, group = self.program, (self.x, *further), self._channel_group(1 + len(further))
        statistics = tuple(program.tensor(self.layout.channels, self.x.dtype) for _ in range(2))
        count = passes.formula.__code__.co_argcount - len(arrays)
        if group:
            centres, tables = (program.tensor((rows, self.sweep.period), self.x.dtype) for rows in (1, count))
            y, sweep = self._new_result(arrays)
            arguments = arrays, (y, *statistics), new_sums(centres, sweep), tables, sweep, passes, group
            program.step(normalise_groups, ceil_div(sweep.channels, group), *arguments, cycles=y.size)
        else:
            inputs = self._sums(passes.near_mean, *further), *passes.inputs
            y = self.apply(passes.formula, self.tables(passes.numbers, count, inputs, statistics), *further)
        return cast(y, self.dtype), *statistics  # which would overflow half precision


def plan_batch_norm(
    program: Program, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, var: Tensor, *, eps: Any, data_format: Any
) -> Tensor:
    problem = _Problem("batch_norm", x, eps, data_format)
    inputs = *problem.per_channel(scale=scale, bias=bias, mean=mean, var=var), problem.eps
    return cast(problem.apply(_normalised, problem.tables(_inference_numbers, 3, inputs)), problem.dtype)


def plan_batch_norm_training(
    program: Program, x: Tensor, scale: Tensor, bias: Tensor, *, eps: Any, data_format: Any
) -> tuple[Tensor, ...]:
    problem = _Problem("batch_norm_training", x, eps, data_format)
    inputs = problem.count, *problem.per_channel(scale=scale, bias=bias), problem.eps
    first_cells = problem.x, 1 if problem.layout.channels_last else problem.layout.pixels
    return problem.run(Passes(first_cells, _training_numbers, inputs, _normalised))


def plan_batch_norm_backward(
    program: Program, x: Tensor, dy: Tensor, scale: Tensor, mean: Tensor, var: Tensor, *, eps: Any, data_format: Any
) -> tuple[Tensor, ...]:
    problem = _Problem("batch_norm_backward", x, eps, data_format)
    if dy.shape != x.shape:
        raise ValueError(f"dy has shape {dy.shape}, but x has shape {x.shape}")
    scale, mean, var = problem.per_channel(scale=scale, mean=mean, var=var)
    passes = Passes((mean, 1), _backward_numbers, (problem.count, scale, mean, var, problem.eps), _input_gradient)
    return problem.run(passes, cast(dy, problem.x.dtype, "dy"))


def batch_norm(
    x: Any, scale: Any, bias: Any, mean: Any, var: Any, *, eps: float = 1e-5, data_format: Any = "NCHW", out: Any = None
) -> Any:
    """scale·(x - mean)/√(var + eps) + bias, with one value of each for every channel. `x` may also be (N, C)."""
    return call(plan_batch_norm, (x, scale, bias, mean, var), {"eps": eps, "data_format": data_format}, out)


def batch_norm_training(x: Any, scale: Any, bias: Any, *, eps: float = 1e-5, data_format: Any = "NCHW") -> Any:
    """`batch_norm` with the batch's own statistics. Returns `(y, mean, var)`; the variance is the biased one.

    The statistics of half-precision data are float32.
    """
    return call(plan_batch_norm_training, (x, scale, bias), {"eps": eps, "data_format": data_format})


def batch_norm_backward(
    x: Any, dy: Any, scale: Any, mean: Any, var: Any, *, eps: float = 1e-5, data_format: Any = "NCHW"
) -> Any:
    """The gradients `(dx, dscale, dbias)` of `batch_norm_training`, given the statistics that it returned.

    For half-precision data, `dscale` and `dbias` are float32.
    """
    return call(plan_batch_norm_backward, (x, dy, scale, mean, var), {"eps": eps, "data_format": data_format})
