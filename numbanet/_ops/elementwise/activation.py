"""`activation`, `activation_backward` and the shortcuts."""

from collections.abc import Callable
from enum import Enum
from typing import Any

import numpy as np

from ..._core.calls import call
from ..._core.casts import as_float, cast, float_dtypes
from ..._core.dispatch import Candidate, Key, offer
from ..._core.operation import Arguments, Axes, Function, Reading, always, declare, shortcut
from ..._core.options import is_integer, read_axis, read_flag
from ..._core.samples import Arrays, Sample
from ..._core.sizes import Shape, differ
from ..._core.tensors import Form, Operand, dense
from ..._primitives.lines.blocks import Lines
from ..._primitives.lines.softmax import SOFTMAX, SOFTMAX_GRADIENT, softmax_of
from ..._primitives.lines.steps import lines_along
from ..._primitives.map import curves
from ..._primitives.map.activations import (
    ACTIVATIONS,
    Activation,
    Elementwise,
    Gated,
    Softmax,
    read_activation,
    read_kind,
)
from ..._primitives.map.cells import MAP
from ..._primitives.map.curves import Curve, Gradient
from ..._primitives.map.fusion import converted, mapped
from .gated import GATE, GATE_GRADIENT, Halves, gated, read_halves

_CANDIDATES: dict[type, tuple[Candidate[Any], Candidate[Any]]] = {
    Elementwise: (MAP, MAP),
    Gated: (GATE, GATE_GRADIENT),
    Softmax: (SOFTMAX, SOFTMAX_GRADIENT),
}
for _kind, _activation in ACTIVATIONS.items():
    for _name, _candidate in zip(("activation", "activation_backward"), _CANDIDATES[type(_activation)]):
        offer(_name, _candidate, modes=[_kind])

Parts = Halves | Lines | None  # how a kind that is not elementwise divides x


def _read_options(
    x: Form, *, kind: Any, alpha: Any, beta: Any, axis: Any, gate: Any
) -> tuple[Enum, Activation, Parts, Shape]:
    """The last is the shape of the activation's result."""
    kind = read_kind("kind", kind)
    found = read_activation(kind, alpha, beta)
    if isinstance(found, Gated):
        return kind, found, *read_halves(x.shape, axis, gate)
    if isinstance(found, Elementwise) and not (is_integer(axis) and axis == -1):
        raise ValueError(f"axis is {axis!r}, but {kind.name} works on each element and takes no axis: leave it out")
    if not (isinstance(gate, str) and gate.lower() == "second"):
        raise ValueError(f"gate is {gate!r}, but {kind.name} is no gated unit: leave it out")
    lines = lines_along(x.shape, read_axis("axis", axis, x.ndim)) if isinstance(found, Softmax) else None
    return kind, found, lines, x.shape


def _read_activation(x: Form, **options: Any) -> Reading:
    kind, found, parts, shape = _read_options(x, **options)
    computed, dtype = found.dtypes(x.dtype) if isinstance(found, Elementwise) else float_dtypes("x", x.dtype)
    if isinstance(found, Elementwise):
        found.parameters(computed)  # which integers may be unable to hold
    return Reading(Form(shape, dtype), kind, found=found, parts=parts, shape=shape)


def _plan_activation(key: Key, x: Operand, *, found: Activation, parts: Parts, shape: Shape) -> Operand:
    if isinstance(found, Elementwise):
        return found.of(x)
    x, dtype = as_float("x", dense(x))
    if isinstance(found, Gated):
        assert isinstance(parts, Halves)
        return cast(gated(key, found.gate, parts, x, x.program.tensor(shape, x.dtype)), dtype)
    assert isinstance(parts, Lines)
    return cast(softmax_of(key, found.algorithm, parts, x, scale=found.scale), dtype)


def _read_backward(x: Form, dy: Form, y: Form | None, **options: Any) -> Reading:
    kind, found, parts, shape = _read_options(x, **options)
    dtype = float_dtypes("x", x.dtype)[1]
    if differ(dy.shape, shape):
        raise ValueError(f"dy has shape {dy.shape}, but it must have the forward result's shape, {shape}")
    if y is not None and differ(y.shape, shape):
        raise ValueError(f"y has shape {y.shape}, but the activation's result has shape {shape}")
    return Reading(Form(x.shape, dtype), kind, found=found, parts=parts)


def _plan_backward(key: Key, x: Operand, dy: Operand, y: Operand | None, *, found: Activation, parts: Parts) -> Operand:
    computed, dtype = float_dtypes("x", x.dtype)
    if isinstance(found, Elementwise):
        curve, name = found.curve, "x"
        if y is not None and curve.of_result:
            x, curve, name = y, curve.of_result, "y"
        operands = converted(x, computed, name), converted(dy, computed, "dy")
        parameters = map(x.program.constant, found.parameters(computed))
        return converted(mapped(Gradient(curve), [*operands, *parameters], computed, curve.cycles), dtype)
    dy = cast(dense(dy), computed, "dy")
    if isinstance(found, Gated):
        assert isinstance(parts, Halves)
        dx = x.program.tensor(x.shape, computed)
        return cast(gated(key, found.gate, parts, cast(dense(x), computed), dy, dx), dtype)
    assert isinstance(parts, Lines)
    if y is None:
        forward = key._replace(operation="activation")
        y = softmax_of(forward, found.algorithm, parts, cast(dense(x), computed), scale=found.scale)
    return cast(softmax_of(key, found.algorithm, parts, cast(dense(y), computed, "y"), dy, scale=found.scale), dtype)


def _gradient(dy: Any, y: Any, *, x: Any, **options: Any) -> Arguments:
    found = read_activation(read_kind("kind", options["kind"]), options["alpha"], options["beta"])
    # A clamp's result shows where it is flat, so its input need not be stored.
    is_clamp = isinstance(found, Elementwise) and found.curve is curves.CLAMP and y.dtype in (np.float32, np.float64)
    return {"x": activation_backward(y if is_clamp else x, dy, y=y, **options)}


def _is_elementwise(arguments: Arguments) -> bool:
    return isinstance(ACTIVATIONS[read_kind("kind", arguments["kind"])], Elementwise)


def _even(a: Arrays) -> dict[str, object]:
    """The gated activations halve the last axis."""
    return {"x": a.any(*a.x().shape[:-1], 2 * a.problem.spatial[-1])}


@declare(
    "x",
    _read_activation,
    _plan_activation,
    sample=Sample(_even, "kind"),
    gradient=_gradient,
    is_elementwise=_is_elementwise,
    takes_deferred=True,
    axes=Axes("axis"),
)
def activation(
    x: Any,
    kind: Any,
    *,
    alpha: float | None = None,
    beta: float | None = None,
    axis: int = -1,
    gate: str = "second",
    out: np.ndarray | None = None,
) -> np.ndarray:
    """Apply an `ActivationType` or a `NonLinearityType`. A name is looked up in that order.

    `alpha` and `beta` replace the kind's defaults. `axis` is the one that a softmax runs over or a gated unit halves,
    and `gate` says which half is activated. A parameter that the kind does not use is refused.

    Shapes: The result has the shape of `x`, with half of `axis` for a gated unit.
    Raises: ValueError for an unknown kind, a parameter that is NaN or unused, or a gated axis of odd size.
    """
    return call(activation, (x,), {"kind": kind, "alpha": alpha, "beta": beta, "axis": axis, "gate": gate}, out)


@declare(
    "x dy y",
    _read_backward,
    _plan_backward,
    sample=Sample(_even, "kind", activation),
    is_elementwise=_is_elementwise,
    takes_deferred=True,
)
def activation_backward(
    x: Any,
    dy: Any,
    kind: Any,
    *,
    alpha: float | None = None,
    beta: float | None = None,
    axis: int = -1,
    gate: str = "second",
    y: Any = None,
    out: np.ndarray | None = None,
) -> np.ndarray:
    """The gradient of `activation` with these options, from its input `x` and the gradient `dy` of its result.

    Given that result as `y`, sigmoid, tanh and the softmax kinds do not compute it again. Other kinds need only `x`.

    For an elementwise kind f, it is dy·f′(x).

    Shapes: `dy` and `y` have the shape of the forward result, and the gradient has that of `x`.
    Raises: ValueError as `activation` does, or if `dy` or `y` has another shape.
    """
    options = {"kind": kind, "alpha": alpha, "beta": beta, "axis": axis, "gate": gate}
    return call(activation_backward, (x, dy, y), options, out)


@shortcut(activation, Sample())
def relu(x: Any, *, out: np.ndarray | None = None) -> np.ndarray:
    """max(x, 0). NaN stays NaN, and integers keep their dtype.

    Shapes: The result has the shape of `x`.
    Raises: TypeError if `x` is complex.
    """
    return call(activation, (x,), {"kind": "relu"}, out)


@shortcut(activation, Sample())
def leaky_relu(x: Any, alpha: float = 0.01, *, out: np.ndarray | None = None) -> np.ndarray:
    """x where it is positive, and alpha·x elsewhere.

    Shapes: The result has the shape of `x`.
    Raises: ValueError if `alpha` is NaN. TypeError if `x` is complex.
    """
    return call(activation, (x,), {"kind": "leaky_relu", "alpha": alpha}, out)


@shortcut(activation, Sample())
def sigmoid(x: Any, *, out: np.ndarray | None = None) -> np.ndarray:
    """1 / (1 + e^-x).

    Shapes: The result has the shape of `x`.
    Raises: TypeError if `x` is complex.
    """
    return call(activation, (x,), {"kind": "sigmoid"}, out)


@shortcut(activation, Sample())
def tanh(x: Any, *, out: np.ndarray | None = None) -> np.ndarray:
    """The hyperbolic tangent.

    Shapes: The result has the shape of `x`.
    Raises: TypeError if `x` is complex.
    """
    return call(activation, (x,), {"kind": "tanh"}, out)


@shortcut(activation, Sample())
def gelu(x: Any, approximate: bool = False, *, out: np.ndarray | None = None) -> np.ndarray:
    """x·Φ(x), or with `approximate` its tanh form.

    Shapes: The result has the shape of `x`.
    Raises: TypeError if `x` is complex.
    """
    return call(activation, (x,), {"kind": "gelu_tanh" if read_flag("approximate", approximate) else "gelu"}, out)


@shortcut(activation, Sample())
def silu(x: Any, *, out: np.ndarray | None = None) -> np.ndarray:
    """x·sigmoid(x).

    Shapes: The result has the shape of `x`.
    Raises: TypeError if `x` is complex.
    """
    return call(activation, (x,), {"kind": "silu"}, out)


def _elementary(curve: Curve, gradient: Callable[..., Arguments]) -> Callable[[Function], Function]:
    def rule(x: Form) -> Reading:
        return Reading(Form(x.shape, float_dtypes("x", x.dtype)[1]))

    def planner(key: Key, x: Operand) -> Operand:
        return Elementwise(curve).of(x)

    return declare("x", rule, planner, sample=Sample(), gradient=gradient, is_elementwise=always, takes_deferred=True)


offer("exp", MAP)
offer("log", MAP)


@_elementary(curves.EXP, lambda dy, y, x: {"x": dy * y})
def exp(x: Any, *, out: np.ndarray | None = None) -> np.ndarray:
    """e^x.

    Shapes: The result has the shape of `x`.
    Raises: TypeError if `x` is complex.
    """
    return call(exp, (x,), {}, out)


@_elementary(curves.LOG, lambda dy, y, x: {"x": dy / x})
def log(x: Any, *, out: np.ndarray | None = None) -> np.ndarray:
    """The natural logarithm: -inf at 0, and NaN below.

    Shapes: The result has the shape of `x`.
    Raises: TypeError if `x` is complex.
    """
    return call(log, (x,), {}, out)
