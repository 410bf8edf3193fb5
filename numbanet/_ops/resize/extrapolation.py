"""Paints the outputs of a crop that lie outside the input."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..._core.casts import CHUNK, fill_span
from ..._core.dispatch import offer_helpers
from ..._core.late import as_scalar
from ..._core.options import read_number
from ..._core.tensors import Tensor
from ..._core.windows import ceil_div
from ..._primitives.taps import Band
from ..._runtime.jit import Out, kernel

_CELLS_PER_CYCLE = 16  # of the whole result, roughly; it only decides whether the step is worth several threads


class Kept(NamedTuple):
    """The part of an axis that lies inside the input."""

    size: int = 1
    start: int = 0
    stop: int = 1


@kernel
def paint_margins(
    task: int, y: Out, rows: int, per_task: int, depth: Kept, height: Kept, width: Kept, value: Any
) -> None:
    for row in range(task * per_task, min((task + 1) * per_task, rows)):
        is_kept = (
            depth.start <= row // height.size % depth.size < depth.stop
            and height.start <= row % height.size < height.stop
        )
        start, stop = (width.start, width.stop) if is_kept else (0, 0)
        fill_span(y + row * width.size, start, value)
        fill_span(y + row * width.size + stop, width.size - stop, value)


offer_helpers("copy", paint_margins)


def _paint(value: Any, dtype: np.dtype) -> Any:
    """A float that kernels compute with, or else the bits of a cell."""
    if dtype in (np.float32, np.float64):
        return as_scalar(read_number("extrapolation_value", value), dtype)
    if dtype.kind in "biu":
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if not (math.isfinite(value) and value == int(value) and low <= int(value) <= high):
            raise ValueError(f"extrapolation_value must be a whole number from {low} to {high} for {dtype}: {value!r}")
    with np.errstate(over="ignore"):
        return np.array(int(value) if dtype.kind in "biu" else float(value), dtype).view(f"u{dtype.itemsize}")[()]


def extrapolate(y: Tensor, bands: list[Band], run: int, value: Any) -> None:
    """`y` is [planes, *axes, run]. The live outputs along every axis are kept."""
    if y.size == 0 or all(band.is_whole for band in bands):
        return
    kept = [Kept(band.outputs, band.live.start, band.live.start + len(band.live)) for band in bands]
    *outer, width = [Kept(), Kept(), *kept][-3:]
    width, paint = Kept(*[number * run for number in width]), _paint(value, y.dtype)
    rows, per_task = y.size // width.size, ceil_div(CHUNK, width.size)
    arguments = y.view(paint.dtype), rows, per_task, *outer, width, paint
    y.program.step(paint_margins, ceil_div(rows, per_task), *arguments, cycles=y.size / _CELLS_PER_CYCLE)
