"""`recur`: the loop over time of an LSTM, a GRU or a plain recurrent layer, as one step.

A task takes a few sequences in one direction from their start to their end, so the weights stay in its core's cache.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._core.calls import call
from .._core.dispatch import Key, offer, perform
from .._core.operation import Reading, declare
from .._core.program import Work, one_step
from .._core.sizes import differ
from .._core.tensors import Form, Tensor, dense
from .._core.windows import ceil_div, round_up
from .._primitives.map.curves import clamp
from .._primitives.map.views import permuted, sliced
from .._primitives.padding.steps import padded
from .._primitives.product.tile import TILE_ROWS, TILE_VECTORS, Left, Right, multiply_into, panel_width
from .._runtime.jit import Out, kernel, routine
from .._simd import Pointer, Vector, either, fma, lanes, load, loop, minimum, spans, splat, store, traced, where


@dataclass(frozen=True)
class Gate:
    """curve(x, alpha, beta)."""

    curve: Callable[..., Vector]
    alpha: float = 0
    beta: float = 0

    def __call__(self, x: Vector, limit: float | None = None) -> Vector:
        x = x if limit is None else clamp(x, splat(-limit, x), splat(limit, x))
        return self.curve(x, splat(self.alpha, x), splat(self.beta, x))


@dataclass(frozen=True)
class Cell:
    """As ONNX defines them, with the gates in its order."""

    kind: str  # "LSTM", "GRU" or "RNN"
    activations: tuple[Gate, ...]
    limit: float | None = None  # of the gates' sums
    resets_first: bool = False  # whether a GRU resets the state before its product, and not after
    has_peepholes: bool = False
    is_coupled: bool = False  # whether an LSTM forgets as much as it takes in

    @property
    def gates(self) -> int:
        return {"LSTM": 4, "GRU": 3, "RNN": 1}[self.kind]

    @property
    def states(self) -> int:
        return 2 if self.kind == "LSTM" else 1


class Layer(NamedTuple):
    steps: int
    batch: int
    directions: int
    size: int  # of the state
    first_backward: int  # the direction from which on time runs backwards
    task_rows: int
    pitch: int  # of a row of the scratch memory: the state, the memory or the reset state, and the sums


@traced
def _multiply_panels(
    state: Pointer, rows: int, layer: Layer, weights: Pointer, panels: int, sums: Pointer, turn: int
) -> None:
    """Every other time from the last panel, which the nearest cache still holds."""
    width, left = panel_width(state), Left(state, layer.pitch, rows, 0, 1, layer.size, None)
    for index in loop(panels):
        column = where(turn & 1 == 0, index, panels - 1 - index) * width
        multiply_into(left, Right(weights + column * layer.size, width, width, 0), sums + column, layer.pitch)


@routine
def multiply_panels(
    state: Pointer, rows: int, layer: Layer, weights: Pointer, panels: int, sums: Pointer, turn: int
) -> None:
    _multiply_panels(state, rows, layer, weights, panels, sums, turn)


class Given(NamedTuple):
    """Tensors to the planner, and pointers to the kernel."""

    inputs: Any
    weights: Any  # the panels of each product
    extras: Any  # an LSTM's peepholes, or the bias that a GRU resets
    lengths: Any
    start: Any


class _Lanes:
    """Some units of one sequence at one time. Each array holds its gates one after another."""

    def __init__(self, arrays: list[Pointer], size: Any, live: Any) -> None:
        self.inputs, self.extras, self.sums, self.state, self.memory = arrays
        self.size, self.live = size, live

    def part(self, array: Pointer, gate: int = 0) -> Vector:
        return load(array + gate * self.size, self.live)

    def total(self, gate: int) -> Vector:
        return self.part(self.inputs, gate) + self.part(self.sums, gate)


def _lstm(cell: Cell, at: _Lanes) -> Vector:
    (f, g, h), memory = cell.activations, at.part(at.memory)

    def gate(number: int, seen: Vector) -> Vector:
        return f(
            fma(at.part(at.extras, number), seen, at.total(number)) if cell.has_peepholes else at.total(number),
            cell.limit,
        )

    taken = gate(0, memory)
    memory = fma(1 - taken if cell.is_coupled else gate(2, memory), memory, taken * g(at.total(3), cell.limit))
    store(at.memory, memory)
    return gate(1, memory) * h(memory)


def _gru(cell: Cell, at: _Lanes) -> Vector:
    f, g = cell.activations
    recalled = at.part(at.sums, 2) + at.part(at.extras)
    recalled = recalled if cell.resets_first else recalled * f(at.total(1), cell.limit)
    kept = f(at.total(0), cell.limit)
    return fma(kept, at.part(at.state), (1 - kept) * g(at.part(at.inputs, 2) + recalled, cell.limit))


def _rnn(cell: Cell, at: _Lanes) -> Vector:
    return cell.activations[0](at.total(0), cell.limit)


def _copy(source: Pointer, target: Pointer, count: Any) -> None:
    for i, live in spans(count, lanes(source)):
        store(target + i, load(source + i, live), live)


class _Task:
    """Some sequences in one direction, whose states lie in the scratch memory."""

    def __init__(self, number: Any, layer: Layer, cell: Cell, scratch: Pointer) -> None:
        self.layer, self.cell, self.width = layer, cell, panel_width(scratch)
        self.direction, self.first = number % layer.directions, number // layer.directions * layer.task_rows
        self.rows, padded_size = minimum(layer.batch - self.first, layer.task_rows), self._panels(1) * self.width
        self.state, self.memory, self.sums = (scratch + part * padded_size for part in range(3))

    def _panels(self, gates: int) -> Any:
        return (gates * self.layer.size + self.width - 1) // self.width

    def multiply(self, state: Pointer, weights: Pointer, gates: range, step: Any) -> None:
        panels, size = self._panels(len(gates)), self.layer.size
        own = weights + self.direction * panels * self.width * size
        multiply_panels(state, self.rows, self.layer, own, panels, self.sums + gates.start * size, step)

    def states(self) -> Iterator[tuple[Any, Pointer]]:
        """Each with its place among the first or last states of all tasks."""
        layer = self.layer
        for row in loop(self.rows):
            for number, own in enumerate((self.state, self.memory)[: self.cell.states]):
                place = (number * layer.directions + self.direction) * layer.batch + self.first + row
                yield place * layer.size, own + row * layer.pitch

    def units(self, given: Given, step: Any) -> Iterator[tuple[_Lanes | None, Any, Any]]:
        """Each vector of them, with the place and the number of its results. It is None beyond a sequence's end."""
        layer, size, gates = self.layer, self.layer.size, self.cell.gates
        for row in loop(self.rows):
            length = given.lengths[self.first + row]
            time = where((self.direction >= layer.first_backward) & (step < length), length - 1 - step, step)
            place = ((time * layer.batch + self.first + row) * layer.directions + self.direction) * size
            arrays = [given.inputs + place * gates, given.extras + self.direction * gates * size]
            arrays += [own + row * layer.pitch for own in (self.sums, self.state, self.memory)]
            for is_running in either(step < length):
                for i in loop(0, size, lanes(self.state)):
                    yield (
                        _Lanes([each + i for each in arrays], size, size - i) if is_running else None,
                        place + i,
                        size - i,
                    )


@traced
def _run_sequences(
    number: int, given: Given, y: Pointer, end: Pointer, layer: Layer, scratch: Pointer, cell: Cell
) -> None:
    task, formula = _Task(number, layer, cell, scratch), {"LSTM": _lstm, "GRU": _gru, "RNN": _rnn}[cell.kind]
    for place, state in task.states():
        _copy(given.start + place, state, layer.size)
    for step in loop(layer.steps):
        task.multiply(task.state, given.weights[0], range(cell.gates - cell.resets_first), step)
        if cell.resets_first:
            for at, _, _ in task.units(given, step):
                if at:
                    store(at.memory, cell.activations[0](at.total(1), cell.limit) * at.part(at.state))
            task.multiply(task.memory, given.weights[1], range(2, 3), step)
        for at, place, live in task.units(given, step):
            result = formula(cell, at) if at else 0
            store(y + place, result, live)
            if at:
                store(at.state, result)
    for place, state in task.states():
        _copy(state, end + place, layer.size)


@kernel
def run_sequences(task: int, given: Given, y: Out, end: Out, layer: Layer, scratch: Out, cell: Cell) -> None:
    _run_sequences(task, given, y, end, layer, scratch, cell)


offer("recur", one_step(run_sequences))


def _read_recur(
    inputs: Form, weights: Form, extras: Form, lengths: Form, start: Form, *, cell: Cell, first_backward: int
) -> Reading:
    (steps, batch, _), (directions, _, size) = inputs.shape, weights.shape
    for name, x, shape in [
        ("the input's sums", inputs, (steps, batch, directions * cell.gates * size)),
        ("the recurrent weights", weights, (directions, cell.gates * size, size)),
        ("the peepholes or biases", extras, (directions, cell.gates * size)),
        ("the lengths", lengths, (batch,)),
        ("the initial states", start, (cell.states, directions, batch, size)),
    ]:
        if differ(x.shape, shape):
            raise ValueError(f"{name} have shape {x.shape}, not {shape}")
    results = Form((steps, batch, directions, size), inputs.dtype), Form(start.shape, inputs.dtype)
    return Reading(
        results, flops=2 * inputs.size * size, title=cell.kind.lower(), cell=cell, first_backward=first_backward
    )


def _panels(weights: Tensor, rows: range, width: int) -> Tensor:
    directions, _, size = weights.shape
    whole = padded(
        dense(sliced(weights, [range(directions), rows, range(size)])), [(0, 0), (0, -len(rows) % width), (0, 0)]
    )
    return permuted(whole.at(0, (whole.size // (width * size), width, size)), (0, 2, 1))


def _plan_recur(
    key: Key,
    inputs: Tensor,
    weights: Tensor,
    extras: Tensor,
    lengths: Tensor,
    start: Tensor,
    *,
    cell: Cell,
    first_backward: int,
) -> tuple[Tensor, Tensor]:
    program, (steps, batch, _), (directions, columns, size) = inputs.program, inputs.shape, weights.shape
    y, width = program.tensor((steps, batch, directions, size), inputs.dtype), TILE_VECTORS * lanes(inputs.dtype)
    if not y.size:
        return y, start
    parts = [range(2 * size), range(2 * size, columns)] if cell.resets_first else [range(columns)]
    blocks, end = ceil_div(batch, TILE_ROWS), program.tensor(start.shape, start.dtype)
    pitch = (2 + cell.gates) * round_up(size, width) + lanes(inputs.dtype)
    layer = Layer(steps, batch, directions, size, first_backward, ceil_div(batch, blocks), pitch)
    packed, scratch = (
        tuple(_panels(weights, rows, width) for rows in parts),
        program.scratch((layer.task_rows, pitch), y.dtype),
    )
    arguments = Given(inputs, packed, extras, lengths, start), y, end, layer, scratch, cell
    perform(key, Work(program, directions * ceil_div(batch, layer.task_rows), arguments, inputs.size * size / 8))
    return y, end


@declare("inputs weights extras lengths start", _read_recur, _plan_recur)
def recur(inputs: Any, weights: Any, extras: Any, lengths: Any, start: Any, cell: Cell, first_backward: int) -> Any:
    """The state at each time, as (time, batch, direction, unit), and the last states.

    `inputs` holds each gate's product with the input, and its bias. The floats are all float32 or all float64, and
    `lengths`, of int64, lie between 0 and the number of steps.
    """
    return call(recur, (inputs, weights, extras, lengths, start), {"cell": cell, "first_backward": first_backward})
