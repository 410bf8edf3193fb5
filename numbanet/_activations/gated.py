"""Gated linear units: one half of an axis, times an activation of the other half."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from .._core.casts import CHUNK
from .._core.options import read_axis
from .._core.tensors import Tensor
from .._core.windows import ceil_div
from .._runtime.jit import In, Out, kernel
from .._simd import Pointer, loop, maximum, minimum, traced
from .._simd.runs import Place, stream
from .elementwise import formula_arguments, formula_cycles, gradient
from .formulas import Formula
from .kinds import Gated


class Halves(NamedTuple):
    """The input as rows of two halves. The result has one half's length in each row."""

    result_size: int
    length: int
    gate_start: int  # 0 or `length`


def _places(task: int, halves: Halves, like: Pointer) -> Iterator[tuple[Place, Place, Place]]:
    """Cover a chunk of the result: yields the places in it, in the plain half and in the gate."""
    start, stop = task * CHUNK, minimum(task * CHUNK + CHUNK, halves.result_size)
    for row_start in loop(start - start % halves.length, stop, halves.length):
        first = maximum(row_start, start)
        for at in stream(minimum(row_start + halves.length, stop) - first, like):
            shifts = 0, row_start + halves.length - halves.gate_start, row_start + halves.gate_start
            result, plain, gate = (at._replace(start=at.start + first + shift) for shift in shifts)
            yield result, plain, gate


@traced
def _gate(task: int, x: Pointer, y: Pointer, halves: Halves, formula: Formula, *parameters: Any) -> None:
    for result, plain, gate in _places(task, halves, x):
        result.store(y, plain.load(x) * formula.value(gate.load(x), *parameters))


@kernel
def gate_chunk(task: int, x: In, y: Out, halves: Halves, formula: Formula, alpha: Any, beta: Any) -> None:
    _gate(task, x, y, halves, formula, alpha, beta)


@traced
def _gate_gradient(
    task: int, x: Pointer, dy: Pointer, dx: Pointer, halves: Halves, formula: Formula, *parameters: Any
) -> None:
    for result, plain, gate in _places(task, halves, x):
        a, b, upstream = plain.load(x), gate.load(x), result.load(dy)
        plain.store(dx, upstream * formula.value(b, *parameters))
        gate.store(dx, gradient(formula, b, upstream * a, *parameters))


@kernel
def gate_gradient_chunk(
    task: int, x: In, dy: In, dx: Out, halves: Halves, formula: Formula, alpha: Any, beta: Any
) -> None:
    _gate_gradient(task, x, dy, dx, halves, formula, alpha, beta)


def read_halves(shape: tuple[int, ...], axis: Any, gate: Any) -> tuple[Halves, tuple[int, ...]]:
    """How x is split, and the shape of the result."""
    axis = read_axis("axis", axis, len(shape))
    if not isinstance(gate, str) or gate.lower() not in ("first", "second"):
        raise ValueError(f"gate must be 'first' or 'second', not {gate!r}")
    if shape[axis] % 2:
        raise ValueError(f"x has shape {shape}, but a gated unit halves axis {axis}, whose size must be even")
    halved = (*shape[:axis], shape[axis] // 2, *shape[axis + 1 :])
    length = math.prod(halved[axis:])
    return Halves(math.prod(halved), length, 0 if gate.lower() == "first" else length), halved


def add_gated_step(chunk_kernel: Any, recipe: Gated, halves: Halves, x: Tensor, *others: Tensor) -> Tensor:
    """Run one of this module's kernels, and return the last tensor, which it writes."""
    arguments = x, *others, halves, *formula_arguments(recipe.gate, x.dtype)
    x.program.step(chunk_kernel, ceil_div(halves.result_size, CHUNK), *arguments, cycles=formula_cycles(recipe.gate, x))
    return others[-1]
