"""Gated linear units: one half of an axis, times an activation of the other half."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from ..._core.casts import CHUNK
from ..._core.dispatch import Key, perform
from ..._core.options import read_axis
from ..._core.program import Work, one_step
from ..._core.sizes import Shape, differ
from ..._core.tensors import Tensor
from ..._core.windows import ceil_div
from ..._primitives.map.activations import Elementwise
from ..._primitives.map.curves import Curve, Gradient
from ..._runtime.jit import In, Out, kernel
from ..._simd import Pointer, lanes, loop, maximum, minimum, traced
from ..._simd.runs import Place, stream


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
def _gate(task: int, x: Pointer, y: Pointer, halves: Halves, curve: Curve, parameters: tuple[float, ...]) -> None:
    for result, plain, gate in _places(task, halves, x):
        result.store(y, plain.load(x) * curve.value(gate.load(x), *parameters))


@kernel
def gate_chunk(task: int, x: In, y: Out, halves: Halves, curve: Curve, parameters: tuple[float, ...]) -> None:
    _gate(task, x, y, halves, curve, parameters)


@traced
def _gate_gradient(
    task: int, x: Pointer, dy: Pointer, dx: Pointer, halves: Halves, curve: Curve, parameters: tuple[float, ...]
) -> None:
    for result, plain, gate in _places(task, halves, x):
        a, b, upstream = plain.load(x), gate.load(x), result.load(dy)
        plain.store(dx, upstream * curve.value(b, *parameters))
        gate.store(dx, Gradient(curve)(b, upstream * a, *parameters))


@kernel
def gate_gradient_chunk(
    task: int, x: In, dy: In, dx: Out, halves: Halves, curve: Curve, parameters: tuple[float, ...]
) -> None:
    _gate_gradient(task, x, dy, dx, halves, curve, parameters)


def read_halves(shape: Shape, axis: object, gate: object) -> tuple[Halves, Shape]:
    """How x is split, and the shape of the result."""
    axis = read_axis("axis", axis, len(shape))
    if not isinstance(gate, str) or gate.lower() not in ("first", "second"):
        raise ValueError(f"gate must be 'first' or 'second', not {gate!r}")
    if differ(shape[axis] % 2, 0):
        raise ValueError(f"x has shape {shape}, but a gated unit halves axis {axis}, whose size must be even")
    halved = (*shape[:axis], shape[axis] // 2, *shape[axis + 1 :])
    length = math.prod(halved[axis:])
    return Halves(math.prod(halved), length, 0 if gate.lower() == "first" else length), halved


GATE, GATE_GRADIENT = one_step(gate_chunk), one_step(gate_gradient_chunk)


def gated(key: Key, gate: Elementwise, halves: Halves, x: Tensor, *others: Tensor) -> Tensor:
    """Run one of this module's kernels, and return the last tensor, which it writes."""
    arguments = x, *others, halves, gate.curve, gate.parameters(x.dtype)
    cycles = gate.curve.cycles * x.size / lanes(x.dtype)
    perform(key, Work(x.program, ceil_div(halves.result_size, CHUNK), arguments, cycles))
    return others[-1]
