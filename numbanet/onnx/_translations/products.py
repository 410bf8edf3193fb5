"""Matrix products."""

import numbanet as nn

from ..._core.sizes import broadcast_shapes
from .._assumptions import align, have_same_shape
from .._operators import operator
from .._values import Value, in_dtype, widened
from .arithmetic import multiply


@operator("MatMul")
def matmul(a: Value, b: Value) -> Value:
    align(a, b, skipped=2)
    return nn.matmul(a, b)


@operator("Gemm")
def gemm(
    a: Value, b: Value, c: Value = None, *, alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0
) -> Value:
    if b.ndim != 2:
        raise ValueError(f"B must be a matrix, not of shape {b.shape}")
    alpha, beta = (int(factor) if float(factor).is_integer() else factor for factor in (alpha, beta))
    dtype = a.dtype
    a, b, c = (x if x is None else widened(x) for x in (a, b, c))  # the product may overflow where the sum does not
    y = nn.matmul(a, b, transpose_a=bool(transA) and a.ndim > 1, transpose_b=bool(transB), scale=alpha)
    if c is not None and beta != 0:
        align(c, y)
        if not have_same_shape(broadcast_shapes(c.shape, y.shape) or (), y.shape):
            raise ValueError(f"C has shape {c.shape}, which does not broadcast to the product's {y.shape}")
        y = nn.add(y, c if beta == 1 else multiply(c, beta))
    return in_dtype(y, dtype)
