"""`accumulate`: running sums and products along an axis."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._core.arrays import FLOAT32, FLOAT64, is_half
from .._core.calls import call
from .._core.casts import CHUNK, cast
from .._core.dispatch import Key, offer, perform
from .._core.expression import Formula
from .._core.operation import Arguments, Reading, declare
from .._core.options import read_axis
from .._core.program import Work, one_step
from .._core.tensors import Form, Tensor
from .._core.windows import ceil_div
from .._primitives.map.operators import product, total
from .._runtime.jit import In, Out, kernel
from .._simd import (
    Pointer,
    Variable,
    Vector,
    convert,
    lanes,
    load,
    local_array,
    loop,
    shuffle,
    spans,
    splat,
    store,
    traced,
)

_COLUMNS = 256  # whose running results a task keeps


def _carried(x: Pointer) -> np.dtype:
    """A float32 total would stall on a long axis."""
    return FLOAT64 if x.dtype == FLOAT32 else x.dtype


def _neutral(x: Pointer, combine: Formula) -> Vector:
    return splat(1 if combine is product else -0.0 if x.dtype.kind == "f" else 0, _carried(x))


def _reader(x: Pointer) -> Callable[[Any, Any], Vector]:
    return lambda i, live: convert(load(x + i, live, 0, lanes(_carried(x))), _carried(x))


@traced
def _along_row(x: Pointer, y: Pointer, count: int, combine: Formula) -> None:
    """Within a vector, each lane takes in the one 1, 2, 4 and so on before it."""
    neutral, read = _neutral(x, combine), _reader(x)
    width, before = neutral.lanes, Variable(neutral)
    for i, live in spans(count, width):
        cells = read(i, live)
        for shift in (1 << power for power in range(width.bit_length() - 1)):
            cells = combine(shuffle(neutral, cells, range(width - shift, 2 * width - shift)), cells)
        cells = combine(before.value, cells)
        store(y + i, cells, live)
        before.value = shuffle(cells, cells, [width - 1] * width)


@traced
def _down_columns(x: Pointer, y: Pointer, count: int, step: int, columns: int, combine: Formula) -> None:
    neutral, read, before = _neutral(x, combine), _reader(x), local_array(_carried(x), _COLUMNS)
    for i in loop(0, columns, neutral.lanes):
        store(before + i, neutral)
    for row in loop(count):
        for i, live in spans(columns, neutral.lanes):
            cells = combine(load(before + i), read(row * step + i, live))
            store(before + i, cells)
            store(y + (row * step + i), cells, live)


@kernel
def accumulate_lines(task: int, x: In, y: Out, shape: tuple[int, int, int], per_task: int, combine: Formula) -> None:
    planes, count, width = shape
    strips = (width + _COLUMNS - 1) // _COLUMNS
    first, column = task // strips * per_task, task % strips * _COLUMNS
    for plane in range(first, min(first + per_task, planes)):
        start = plane * count * width + column
        if width == 1:
            _along_row(x + start, y + start, count, combine)
        else:
            _down_columns(x + start, y + start, count, width, min(_COLUMNS, width - column), combine)


offer("accumulate", one_step(accumulate_lines))


def _read_accumulate(x: Form, *, mode: str, axis: int) -> Reading:
    if x.dtype.kind in "bc":
        raise TypeError(f"a running {mode} needs real numbers, not {x.dtype}")
    combine = {"sum": total, "prod": product}[mode]
    return Reading(Form(x.shape, x.dtype), title=f"cum{mode}", axis=read_axis("axis", axis, x.ndim), combine=combine)


def _plan_accumulate(key: Key, x: Tensor, *, axis: int, combine: Formula) -> Tensor:
    if not x.size:
        return x
    computed = FLOAT32 if is_half(x.dtype) else x.dtype
    planes, count, width = shape = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    y, per_task = x.program.tensor(x.shape, computed), ceil_div(CHUNK, count * min(width, _COLUMNS))
    tasks = ceil_div(planes, per_task) * ceil_div(width, _COLUMNS)
    perform(key, Work(x.program, tasks, (cast(x, computed), y, shape, per_task, combine), x.size))
    return cast(y, x.dtype)


def _gradient(dy: Any, y: Any, *, x: Any, mode: str, axis: int) -> Arguments:
    if mode != "sum":
        raise TypeError("a running product has no gradient rule")
    return {"x": np.flip(accumulate(np.flip(dy, axis), mode, axis), axis)}


@declare("x", _read_accumulate, _plan_accumulate, gradient=_gradient)
def accumulate(x: Any, mode: str, axis: int) -> Any:
    """`numpy.cumsum` or `numpy.cumprod` in x's own dtype. `mode` is "sum" or "prod"."""
    return call(accumulate, (x,), {"mode": mode, "axis": axis})
