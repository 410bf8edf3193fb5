"""The scale and the zero point that spread an array's own range over uint8, for dynamic quantisation."""

import numpy as np

from ..._core.arrays import FLOAT32
from ..._core.calls import call
from ..._core.casts import cast, float_dtypes, task_cells
from ..._core.dispatch import Key, offer, offer_helpers, perform
from ..._core.graph import Value
from ..._core.operation import Reading, declare
from ..._core.program import Work, one_step
from ..._core.tensors import Form, Tensor
from ..._core.windows import ceil_div
from ..._runtime.jit import In, Out, kernel
from ..._simd import Pointer, Variable, Vector, fold_lanes, lanes, load, maximum, minimum, spans, traced, where
from ..._simd.dots import UINT8
from ..._simd.runs import REGISTERS_AT_ONCE, filled
from .scaling import saturated


def _range_with_zero(x: Pointer, count: int) -> tuple[Vector, Vector]:
    """NaN is passed over."""
    width = REGISTERS_AT_ONCE * lanes(x)
    low, high = Variable(filled(0, x, width)), Variable(filled(0, x, width))
    for start, live in spans(count, width):
        cells = load(x + start, live, 0, width)
        low.value, high.value = minimum(low.value, cells), maximum(high.value, cells)
    return fold_lanes(minimum, low.value), fold_lanes(maximum, high.value)


@traced
def _find_range(x: Pointer, count: int, bounds: Pointer) -> None:
    bounds[0], bounds[1] = _range_with_zero(x, count)


@kernel
def find_ranges(task: int, x: In, size: int, chunk: int, bounds: Out) -> None:
    _find_range(x + task * chunk, min(chunk, size - task * chunk), bounds + 2 * task)


@traced
def _spread_range(bounds: Pointer, count: int, scale: Pointer, zero_point: Pointer) -> None:
    low, high = _range_with_zero(bounds, count)
    step = (high - low) / 255
    scale[0] = where(step == 0, 1, step)
    zero_point[0] = saturated(-low / scale[0], filled(0, zero_point, 1)[0])


@kernel
def spread_range(task: int, bounds: In, count: int, scale: Out, zero_point: Out) -> None:
    _spread_range(bounds, count, scale, zero_point)


offer("quantization_of", one_step(find_ranges))
offer_helpers("statistics", spread_range)


def _read(x: Form) -> Reading:
    float_dtypes("x", x.dtype)
    return Reading((Form((), FLOAT32), Form((), UINT8)))


def _plan(key: Key, x: Tensor) -> tuple[Tensor, Tensor]:
    program, x, chunk = x.program, cast(x, FLOAT32), task_cells(x.size)
    tasks = max(ceil_div(x.size, chunk), 1)
    bounds, scale, zero_point = (
        program.tensor(2 * tasks, FLOAT32),
        program.tensor((), FLOAT32),
        program.tensor((), UINT8),
    )
    perform(key, Work(program, tasks, (x, x.size, chunk, bounds), cycles=x.size / 8))
    program.step(spread_range, 1, bounds, bounds.size, scale, zero_point, cycles=tasks)
    return scale, zero_point


@declare("x", _read, _plan)
def quantization_of(x: np.ndarray | Value) -> tuple[np.ndarray, np.ndarray]:
    """The range is widened to hold 0. If that is all of it, the scale is 1."""
    return call(quantization_of, (x,), {})
