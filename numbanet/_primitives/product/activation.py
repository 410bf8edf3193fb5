"""The `activation=` argument of convolutions and matrix products."""

import math
from typing import NamedTuple

import numpy as np

from ..._core.options import read_number
from ..._core.tensors import Operand
from ..map.activations import Elementwise, read_activation, read_kind
from ..map.curves import CLAMP
from ..map.fusion import converted


class FusedActivation(NamedTuple):
    """The product clamps its sums in their registers. Any other kind is a formula of what it stores."""

    kind: Elementwise | None = None

    @property
    def bounds(self) -> tuple[float, float]:
        if not self.kind or self.kind.curve is not CLAMP:
            return -math.inf, math.inf
        return read_number("alpha", self.kind.alpha), read_number("beta", self.kind.beta)

    def finish(self, y: Operand, dtype: np.dtype) -> Operand:
        """Apply what the clamp could not, and round to the result's dtype."""
        return converted(self.kind.of(y) if self.kind and self.kind.curve is not CLAMP else y, dtype)


def read_fused_activation(activation: object) -> FusedActivation:
    """Read None, an elementwise kind, (kind, alpha) or (kind, alpha, beta)."""
    if activation is None:
        return FusedActivation()
    parts = activation if isinstance(activation, tuple | list) else (activation,)
    if not 1 <= len(parts) <= 3:
        raise ValueError(f"activation must be a kind, (kind, alpha) or (kind, alpha, beta), not {activation!r}")
    kind = read_kind("activation", parts[0])
    if not isinstance(found := read_activation(kind, *parts[1:]), Elementwise):
        raise ValueError(f"activation must be an elementwise kind, not {kind.name}: call nn.activation on the result")
    return FusedActivation(found)
