"""LSTM, GRU and RNN: one matrix product with the inputs of all times, and one step for the loop over them."""

import functools
from collections.abc import Sequence

import numpy as np

import numbanet as nn

from ..._core.arrays import FLOAT32, is_half
from ..._ops.recurrence import Cell, Gate, recur
from ..._primitives.map import curves
from ..._simd import Vector
from .._arguments import choice
from .._assumptions import fixed, have_same_shape
from .._operators import OPERATORS
from .._values import Value, expanded, in_dtype, integer, reshaped
from .indexing import sequence_lengths


def _scaled_tanh(x: Vector, alpha: Vector, beta: Vector) -> Vector:
    return alpha * curves.tanh(beta * x)


# Each with its defaults, and how many parameters it takes.
_ACTIVATIONS = {
    "relu": (Gate(curves.clamp, 0, np.inf), 0),
    "tanh": (Gate(curves.tanh), 0),
    "sigmoid": (Gate(curves.sigmoid), 0),
    "affine": (Gate(curves.linear, 1, 0), 2),
    "leakyrelu": (Gate(curves.leaky_relu, 0.01), 1),
    "thresholdedrelu": (Gate(curves.threshold, 1), 1),
    "scaledtanh": (Gate(_scaled_tanh, 1, 1), 2),
    "hardsigmoid": (Gate(curves.hard_sigmoid, 0.2, 0.5), 2),
    "elu": (Gate(curves.elu, 1, 1), 1),
    "softsign": (Gate(curves.softsign), 0),
    "softplus": (Gate(curves.softplus), 0),
}
_USUAL = {"LSTM": ["sigmoid", "tanh", "tanh"], "GRU": ["sigmoid", "tanh"], "RNN": ["tanh"]}


def _gates(names: Sequence[bytes | str], alphas: Sequence[float], betas: Sequence[float]) -> list[Gate]:
    gates, alphas_left, betas_left = [], iter(alphas), iter(betas)
    for name in names:
        name = (name.decode() if isinstance(name, bytes) else name).lower()
        gate, count = choice("each of activations", name, _ACTIVATIONS)
        alpha = next(alphas_left, gate.alpha) if count else gate.alpha
        beta = next(betas_left, gate.beta) if count > 1 else gate.beta
        gates.append(Gate(gate.curve, alpha, beta))
    return gates


def _checked(name: str, x: Value, shape: tuple[int, ...], dtype: np.dtype) -> Value:
    """Left out, it is all zeros."""
    if x is not None and not have_same_shape(x.shape, shape):
        raise ValueError(f"{name} has shape {x.shape}, but must have {shape}")
    return expanded(np.zeros((), dtype), shape) if x is None else in_dtype(x, dtype)


def _layer(
    kind: str,
    x: Value,
    w: Value,
    r: Value,
    bias: Value = None,
    lengths: Value = None,
    state: Value = None,
    memory: Value = None,
    peepholes: Value = None,
    *,
    activations: Sequence[bytes] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    input_forget: int = 0,
    linear_before_reset: int = 0,
    output_sequence: int = 0,
    node: str,
) -> tuple[Value, ...]:
    directions, backward = choice(
        "direction", direction, {"forward": (1, 1), "reverse": (1, 0), "bidirectional": (2, 1)}
    )
    gates, each = _gates(activations or _USUAL[kind] * directions, activation_alpha, activation_beta), len(_USUAL[kind])
    if len(gates) < each * directions:
        raise ValueError(f"activations must name {each} functions for each direction")
    traits = clip, kind == "GRU" and not linear_before_reset, peepholes is not None, bool(input_forget)
    cells = [Cell(kind, tuple(gates[first : first + each]), *traits) for first in range(0, each * directions, each)]

    def time_first(x: Value) -> Value:
        return x.swapaxes(0, 1) if layout and x is not None else x

    result_dtype, dtype = x.dtype, FLOAT32 if is_half(x.dtype) else x.dtype
    (steps, batch, depth), size = (x := time_first(x)).shape, hidden_size or fixed(r.shape[-1])
    width = cells[0].gates * size
    w, r = _checked("W", w, (directions, width, depth), dtype), _checked("R", r, (directions, width, size), dtype)
    bias = _checked("B", bias, (directions, 2 * width), dtype)
    zeros, outer, inner = np.zeros((directions, size), dtype), bias[:, :width], bias[:, width:]
    extras = np.zeros((directions, width), dtype)
    if kind == "GRU":  # the reset gate may apply to the last bias
        extras = np.concatenate([inner[:, -size:], zeros, zeros], 1)
        inner = np.concatenate([inner[:, :-size], zeros], 1)
    elif peepholes is not None:
        extras = np.concatenate([_checked("P", peepholes, (directions, 3 * size), dtype), zeros], 1)
    given = {"initial_h": state, "initial_c": memory}
    states = [_checked(name, time_first(given[name]), (directions, batch, size), dtype) for name in given]
    start = np.stack(states[: cells[0].states])
    if lengths is None:
        lengths = expanded(integer(steps), (batch,))
    else:
        lengths = sequence_lengths(_checked("sequence_lens", lengths, (batch,), np.dtype(np.int64)), steps, node)

    def run(own: slice) -> tuple[Value, Value]:
        weights, biases = w[own], (outer + inner)[own]
        columns = weights.shape[0] * width
        sums = nn.matmul(
            in_dtype(x, dtype), reshaped(weights, (columns, depth)), reshaped(biases, (columns,)), transpose_b=True
        )
        first = own.start or 0
        return recur(sums, r[own], extras[own], lengths, start[:, own], cells[first], backward - first)

    if len(set(cells)) == 1:
        y, last = run(slice(None))
    else:
        y, last = (np.concatenate(pair, axis) for pair, axis in zip(zip(run(slice(0, 1)), run(slice(1, 2))), (2, 1)))
    y = y.transpose((1, 0, 2, 3) if layout else (0, 2, 1, 3))
    return tuple(in_dtype(each, result_dtype) for each in (y, *map(time_first, last)))


for _kind in _USUAL:
    OPERATORS[_kind] = functools.partial(_layer, _kind)
