"""Paints the outputs of a crop that lie outside the input."""

import math
from typing import Any

import numpy as np

from ..._core.casts import CHUNK, fill_span
from ..._core.dispatch import offer_helpers
from ..._core.tensors import Tensor
from ..._core.windows import ceil_div
from ..._runtime.jit import In, Out, kernel

_CELLS_PER_CYCLE = 16  # of the whole result, roughly; it only decides whether the step is worth several threads


@kernel
def paint_margins(
    task: int, y: Out, rows: int, per_task: int, margins: In, per_plane: int, pitch: int, value: Any
) -> None:
    """`margins` says, for each row of a plane, where its part inside the input starts and ends."""
    for row in range(task * per_task, min((task + 1) * per_task, rows)):
        start, end = margins[2 * (row % per_plane)], margins[2 * (row % per_plane) + 1]
        fill_span(y + row * pitch, start, value)
        fill_span(y + row * pitch + end, pitch - end, value)


offer_helpers("copy", paint_margins)


def _bits(value: Any, dtype: np.dtype) -> Any:
    if dtype.kind in "biu":
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if not (math.isfinite(value) and value == int(value) and low <= int(value) <= high):
            raise ValueError(f"extrapolation_value must be a whole number from {low} to {high} for {dtype}: {value!r}")
    with np.errstate(over="ignore"):
        return np.array(int(value) if dtype.kind in "biu" else float(value), dtype).view(f"u{dtype.itemsize}")[()]


def extrapolate(y: Tensor, inside: list[np.ndarray], run: int, value: Any) -> None:
    """`y` is [planes, *axes, run], and `inside` marks the cells to keep along each axis."""
    if y.size == 0 or all(along.all() for along in inside):
        return
    kept_rows, columns = np.ones(1, bool), inside[-1]
    for along in inside[:-1]:
        kept_rows = np.outer(kept_rows, along).ravel()
    margins = np.outer(kept_rows, [columns.argmax(), columns.argmax() + columns.sum()]) * run
    pitch, bits = len(columns) * run, _bits(value, y.dtype)
    rows, per_task = y.size // pitch, ceil_div(CHUNK, pitch)
    arguments = y.view(bits.dtype), rows, per_task, y.program.constant(margins), len(margins), pitch, bits
    y.program.step(paint_margins, ceil_div(rows, per_task), *arguments, cycles=y.size / _CELLS_PER_CYCLE)
