"""`activation`, `activation_backward` and the shortcuts."""

from enum import Enum
from typing import Any

import numpy as np

from .._core.calls import call
from .._core.casts import as_float, cast
from .._core.dispatch import lookup, register
from .._core.options import is_integer, read_flag
from .._core.program import Program
from .._core.tensors import Tensor
from .._softmax.functions import add_softmax_step, read_lines, read_upstream
from .._softmax.kernels import softmax_block, softmax_gradient_block
from . import formulas
from .elementwise import activate, activate_chunk, add_step, gradient_chunk
from .gated import add_gated_step, gate_chunk, gate_gradient_chunk, read_halves
from .kinds import RECIPES, Elementwise, Gated, Recipe, Softmax, read_kind, read_recipe

_KERNELS = {
    Elementwise: (activate_chunk, gradient_chunk),
    Gated: (gate_chunk, gate_gradient_chunk),
    Softmax: (softmax_block, softmax_gradient_block),
}
for _kind, _recipe in RECIPES.items():
    register("activation", _kind, _KERNELS[type(_recipe)][0])
    register("activation_backward", _kind, _KERNELS[type(_recipe)][1])
register("exp", None, activate_chunk, Elementwise(formulas.EXP))
register("log", None, activate_chunk, Elementwise(formulas.LOG))


def _read_options(kind: Any, alpha: Any, beta: Any, axis: Any, gate: Any) -> tuple[Enum, Recipe]:
    kind = read_kind("kind", kind)
    recipe = read_recipe(kind, alpha, beta)
    if isinstance(recipe, Elementwise) and not (is_integer(axis) and axis == -1):
        raise ValueError(f"axis is {axis!r}, but {kind.name} works on each element and takes no axis: leave it out")
    if not isinstance(recipe, Gated) and not (isinstance(gate, str) and gate.lower() == "second"):
        raise ValueError(f"gate is {gate!r}, but {kind.name} is no gated unit: leave it out")
    return kind, recipe


def plan_activation(
    program: Program, x: Tensor, *, kind: Any, alpha: Any = None, beta: Any = None, axis: Any = -1, gate: Any = "second"
) -> Tensor:
    kind, recipe = _read_options(kind, alpha, beta, axis, gate)
    kernel = lookup("activation", kind).kernel
    program.describe("activation", kind)
    if isinstance(recipe, Elementwise):
        return activate(kernel, recipe, x)
    x, dtype = as_float("x", x)
    if isinstance(recipe, Gated):
        halves, shape = read_halves(x.shape, axis, gate)
        return cast(add_gated_step(kernel, recipe, halves, x, program.tensor(shape, x.dtype)), dtype)
    lines = read_lines("x", x.shape, axis)
    return cast(add_softmax_step("softmax", recipe.algorithm, lines, x, scale=recipe.scale), dtype)


def plan_activation_backward(
    program: Program, x: Tensor, dy: Tensor, y: Tensor | None, *, kind: Any, alpha: Any, beta: Any, axis: Any, gate: Any
) -> Tensor:
    kind, recipe = _read_options(kind, alpha, beta, axis, gate)
    kernel = lookup("activation_backward", kind).kernel
    program.describe("activation_backward", kind)
    x, dtype = as_float("x", x)
    halves: Any
    halves, shape = read_halves(x.shape, axis, gate) if isinstance(recipe, Gated) else (None, x.shape)
    dy = read_upstream(dy, shape, x.dtype)
    if y is not None and y.shape != shape:
        raise ValueError(f"y has shape {y.shape}, but the activation's result has shape {shape}")
    if isinstance(recipe, Gated):
        return cast(add_gated_step(kernel, recipe, halves, x, dy, program.tensor(x.shape, x.dtype)), dtype)
    if isinstance(recipe, Elementwise):
        if y is not None and recipe.formula.of_result:
            x, recipe = cast(y, x.dtype, "y"), recipe._replace(formula=recipe.formula.of_result)
        return cast(add_step(kernel, recipe, x, dy, program.tensor(x.shape, x.dtype)), dtype)
    lines = read_lines("x", x.shape, axis)
    if y is None:
        y = add_softmax_step("softmax", recipe.algorithm, lines, x, scale=recipe.scale)
    y = cast(y, x.dtype, "y")
    return cast(add_softmax_step("softmax_backward", recipe.algorithm, lines, y, dy, scale=recipe.scale), dtype)


def plan_elementary(program: Program, x: Tensor, *, name: str) -> Tensor:
    kernel, recipe = lookup(name)
    program.describe(name)
    return activate(kernel, recipe, x)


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
    """
    return call(plan_activation, (x,), {"kind": kind, "alpha": alpha, "beta": beta, "axis": axis, "gate": gate}, out)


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
    """
    options = {"kind": kind, "alpha": alpha, "beta": beta, "axis": axis, "gate": gate}
    return call(plan_activation_backward, (x, dy, y), options, out)


def relu(x: Any, *, out: np.ndarray | None = None) -> np.ndarray:
    """max(x, 0). NaN stays NaN, and integers keep their dtype."""
    return call(plan_activation, (x,), {"kind": "relu"}, out)


def leaky_relu(x: Any, alpha: float = 0.01, *, out: np.ndarray | None = None) -> np.ndarray:
    """x where it is positive, and alpha·x elsewhere."""
    return call(plan_activation, (x,), {"kind": "leaky_relu", "alpha": alpha}, out)


def sigmoid(x: Any, *, out: np.ndarray | None = None) -> np.ndarray:
    """1 / (1 + e^-x)."""
    return call(plan_activation, (x,), {"kind": "sigmoid"}, out)


def tanh(x: Any, *, out: np.ndarray | None = None) -> np.ndarray:
    """The hyperbolic tangent."""
    return call(plan_activation, (x,), {"kind": "tanh"}, out)


def gelu(x: Any, approximate: bool = False, *, out: np.ndarray | None = None) -> np.ndarray:
    """x·Φ(x), or with `approximate` its tanh form."""
    return call(plan_activation, (x,), {"kind": "gelu_tanh" if read_flag("approximate", approximate) else "gelu"}, out)


def silu(x: Any, *, out: np.ndarray | None = None) -> np.ndarray:
    """x·sigmoid(x)."""
    return call(plan_activation, (x,), {"kind": "silu"}, out)


def exp(x: Any, *, out: np.ndarray | None = None) -> np.ndarray:
    """e^x."""
    return call(plan_elementary, (x,), {"name": "exp"}, out)


def log(x: Any, *, out: np.ndarray | None = None) -> np.ndarray:
    """The natural logarithm: -inf at 0, and NaN below."""
    return call(plan_elementary, (x,), {"name": "log"}, out)
