"""Batch normalisation: a small step works out each channel's numbers in float64, and a sweep applies them."""

import math
from typing import Any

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
from .._runtime.jit import In, Out, kernel
from .._simd import convert, fma, lanes, loop, minimum, sqrt, traced, where
from .sweeps import PartialSums, Sweep, channel_sums, map_channels, plan_sums, plan_sweep, spread, sum_channels

_CHANNELS_PER_TASK = 64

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

    def new_statistics(self) -> tuple[Tensor, ...]:
        return tuple(self.program.tensor(self.layout.channels, self.x.dtype) for _ in range(2))

    def tables(self, numbers: Any, count: int, inputs: tuple[Any, ...], outputs: Any = None) -> Tensor:
        tables = self.program.tensor((count, self.sweep.period), self.x.dtype)
        tasks = ceil_div(self.layout.channels, _CHANNELS_PER_TASK)
        self.program.step(
            tabulate_channels, tasks, inputs, outputs, tables, self.sweep, numbers, cycles=4 * tables.size
        )
        return tables

    def sums(self, dy: Tensor | None, near_mean: Tensor, stride: int) -> PartialSums:
        if self.x.size == 0:
            return PartialSums(self.program.constant([0.0]), 0, self.program.constant(np.zeros(self.sweep.period)))
        centres = self.tables(_centre, 1, (near_mean, stride))
        return plan_sums(lookup(self.operation, None, self.layout.format).kernel, self.x, dy, centres, self.sweep)

    def apply(self, formula: Any, tables: Tensor, *further: Tensor) -> Tensor:
        y = self.program.tensor(self.x.shape, self.x.dtype)
        kernel, arrays = lookup("batch_norm", None, self.layout.format).kernel, (self.x, *further)
        sweep = self.sweep._replace(skips_cache=self.sweep.run % lanes(y.dtype) == 0 and outgrows_cache(*arrays, y))
        self.program.step(kernel, ceil_div(y.size, CHUNK), arrays, y, tables, sweep, formula, cycles=y.size / 3)
        return cast(y, self.dtype)


def plan_batch_norm(
    program: Program, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, var: Tensor, *, eps: Any, data_format: Any
) -> Tensor:
    problem = _Problem("batch_norm", x, eps, data_format)
    inputs = *problem.per_channel(scale=scale, bias=bias, mean=mean, var=var), problem.eps
    return problem.apply(_normalised, problem.tables(_inference_numbers, 3, inputs))


def plan_batch_norm_training(
    program: Program, x: Tensor, scale: Tensor, bias: Tensor, *, eps: Any, data_format: Any
) -> tuple[Tensor, ...]:
    problem = _Problem("batch_norm_training", x, eps, data_format)
    parameters, statistics = problem.per_channel(scale=scale, bias=bias), problem.new_statistics()
    sums = problem.sums(None, problem.x, 1 if problem.layout.channels_last else problem.layout.pixels)
    tables = problem.tables(_training_numbers, 3, (sums, problem.count, *parameters, problem.eps), statistics)
    return problem.apply(_normalised, tables), *[cast(array, problem.dtype) for array in statistics]


def plan_batch_norm_backward(
    program: Program, x: Tensor, dy: Tensor, scale: Tensor, mean: Tensor, var: Tensor, *, eps: Any, data_format: Any
) -> tuple[Tensor, ...]:
    problem = _Problem("batch_norm_backward", x, eps, data_format)
    if dy.shape != x.shape:
        raise ValueError(f"dy has shape {dy.shape}, but x has shape {x.shape}")
    scale, mean, var = problem.per_channel(scale=scale, mean=mean, var=var)
    dy, gradients = cast(dy, problem.x.dtype, "dy"), problem.new_statistics()
    inputs = problem.sums(dy, mean, 1), problem.count, scale, mean, var, problem.eps
    tables = problem.tables(_backward_numbers, 4, inputs, gradients)
    return problem.apply(_input_gradient, tables, dy), *[cast(array, problem.dtype) for array in gradients]


def batch_norm(
    x: Any, scale: Any, bias: Any, mean: Any, var: Any, *, eps: float = 1e-5, data_format: Any = "NCHW", out: Any = None
) -> Any:
    """scale·(x - mean)/√(var + eps) + bias, with one value of each for every channel. `x` may also be (N, C)."""
    return call(plan_batch_norm, (x, scale, bias, mean, var), {"eps": eps, "data_format": data_format}, out)


def batch_norm_training(x: Any, scale: Any, bias: Any, *, eps: float = 1e-5, data_format: Any = "NCHW") -> Any:
    """`batch_norm` with the batch's own statistics. Returns `(y, mean, var)`; the variance is the biased one."""
    return call(plan_batch_norm_training, (x, scale, bias), {"eps": eps, "data_format": data_format})


def batch_norm_backward(
    x: Any, dy: Any, scale: Any, mean: Any, var: Any, *, eps: float = 1e-5, data_format: Any = "NCHW"
) -> Any:
    """The gradients `(dx, dscale, dbias)` of `batch_norm_training`, given the statistics that it returned."""
    return call(plan_batch_norm_backward, (x, dy, scale, mean, var), {"eps": eps, "data_format": data_format})
