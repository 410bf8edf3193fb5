"""The checks that the normalisations share."""

from collections.abc import Mapping

from ..._core.casts import float_dtypes, require_castable
from ..._core.options import read_number
from ..._core.sizes import Shape, differ
from ..._core.tensors import Form


def require_like_x(dy: Form, x: Form) -> None:
    if differ(dy.shape, x.shape):
        raise ValueError(f"dy has shape {dy.shape}, but x has shape {x.shape}")
    require_castable("dy", dy.dtype, float_dtypes("x", x.dtype)[0])


def require_shape(arrays: Mapping[str, Form | None], shape: Shape, x: Form, condition: str) -> None:
    """Of a scale, a bias or statistics. `condition` says what else decides their shape."""
    for name, array in arrays.items():
        if array is None:
            continue
        if differ(array.shape, shape):
            raise ValueError(
                f"{name} has shape {array.shape}, but x has shape {x.shape}, which {condition} needs {shape}"
            )
        require_castable(name, array.dtype, float_dtypes("x", x.dtype)[0])


def read_eps(eps: object) -> float:
    if not (number := read_number("eps", eps)) >= 0:
        raise ValueError(f"eps must be at least 0, not {eps!r}")
    return number
