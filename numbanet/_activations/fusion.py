"""The `activation=` argument of convolutions and matrix products."""

import math
from typing import Any, NamedTuple

from .._core.arrays import FLOAT32, FLOAT64
from .._core.tensors import Tensor
from .elementwise import activate, activate_chunk, add_step
from .formulas import CLAMP
from .kinds import Elementwise, read_kind, read_recipe


class FusedActivation(NamedTuple):
    """The producer stores minimum(maximum(y, low), high), and then hands its result to `finish`."""

    low: float = -math.inf
    high: float = math.inf
    rest: Elementwise | None = None  # a kind that is no clamp

    @property
    def is_identity(self) -> bool:
        return self == FusedActivation()

    def finish(self, y: Tensor) -> Tensor:
        """Apply what the clamp could not: in place, if `y` is float32 or float64."""
        if self.rest is None:
            return y
        if y.dtype in (FLOAT32, FLOAT64):
            return add_step(activate_chunk, self.rest, y, y)
        return activate(activate_chunk, self.rest, y)


def read_fused_activation(activation: Any) -> FusedActivation:
    """Read None, an elementwise kind, (kind, alpha) or (kind, alpha, beta)."""
    if activation is None:
        return FusedActivation()
    parts = activation if isinstance(activation, tuple | list) else (activation,)
    if not 1 <= len(parts) <= 3:
        raise ValueError(f"activation must be a kind, (kind, alpha) or (kind, alpha, beta), not {activation!r}")
    kind = read_kind("activation", parts[0])
    recipe = read_recipe(kind, *parts[1:])
    if not isinstance(recipe, Elementwise):
        raise ValueError(f"activation must be an elementwise kind, not {kind.name}: call nn.activation on the result")
    if recipe.formula is CLAMP:
        return FusedActivation(float(recipe.alpha), float(recipe.beta))
    return FusedActivation(rest=recipe)
