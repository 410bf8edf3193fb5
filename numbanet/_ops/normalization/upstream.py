"""The check that the gradients of the normalisations share."""

from ..._core.casts import float_dtypes, require_castable
from ..._core.sizes import differ
from ..._core.tensors import Form


def require_like_x(dy: Form, x: Form) -> None:
    if differ(dy.shape, x.shape):
        raise ValueError(f"dy has shape {dy.shape}, but x has shape {x.shape}")
    require_castable("dy", dy.dtype, float_dtypes("x", x.dtype)[0])
