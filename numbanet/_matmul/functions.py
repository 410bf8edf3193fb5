"""The public matrix product: NumPy's rules for shapes and dtypes."""

import math
from typing import Any

import numpy as np

from .._activations.functions import activation as activate
from .._activations.fusion import read_fused_activation
from .._core.calls import call
from .._core.casts import cast, fill, float_dtypes
from .._core.dispatch import lookup, register
from .._core.options import read_flag, read_number
from .._core.program import Program
from .._core.tensors import Role, Tensor
from .._tensor.maps import map_broadcast, same
from .._tensor.promotion import common_dtype
from .blocks import Product, multiply_blocks, plan_blocks
from .copies import Matrix, transposed
from .epilogue import new_sink, write_flat
from .sinks import Sink
from .vectors import emit_vector

register("matmul", None, multiply_blocks)


def _as_matrices(name: str, x: Tensor, transpose: Any, vector_shape: tuple[int, int]) -> tuple[Matrix, tuple[int, ...]]:
    """The view of one matrix of `x`, and the shape of all of them."""
    if x.ndim == 0:
        raise ValueError(f"{name} is a scalar, but matmul needs at least one axis")
    is_transposed = read_flag(f"transpose_{name}", transpose) and x.ndim > 1
    *batch, rows, columns = vector_shape if x.ndim == 1 else x.shape
    matrix = Matrix(x, columns, 1)
    return (transposed(matrix), (*batch, columns, rows)) if is_transposed else (matrix, (*batch, rows, columns))


def _broadcast(*shapes: tuple[int, ...]) -> tuple[int, ...] | None:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        return None


def _emit(a: Matrix, b: Matrix, sink: Sink, shapes: Any, batch: tuple[int, ...], b_is_constant: bool) -> None:
    (*a_batch, rows, depth), (*b_batch, _, columns) = shapes
    if math.prod(b_batch) == 1 and a.row_step == depth and a.column_step == 1:  # one tall matrix
        rows, a_batch, b_batch, batch = rows * math.prod(a_batch), [], [], ()
    numbers = [np.broadcast_to(np.arange(math.prod(shape)).reshape(shape), batch) for shape in (a_batch, b_batch)]
    program, pairs = a.data.program, np.stack(numbers, -1).astype(np.int64)
    if rows == 1:
        emit_vector(a.data, b, sink, Product(math.prod(batch), program.constant(pairs), 1, depth, columns))
    elif columns == 1:  # the transposed product has the same cells in the same order
        emit_vector(
            b.data, transposed(a), sink, Product(math.prod(batch), program.constant(pairs[..., ::-1]), 1, depth, rows)
        )
    else:
        product = Product(math.prod(batch), program.constant(pairs), rows, depth, columns)
        plan_blocks(lookup("matmul").kernel, a, b, sink, product, b_is_constant).emit()


def _plan_matmul(
    program: Program,
    a: Tensor,
    b: Tensor,
    bias: Tensor | None,
    *,
    transposes: Any,
    scale: Any,
    out_scale: Any,
    activation: Any,
) -> Any:
    (left, a_shape), (right, b_shape) = (
        _as_matrices("a", a, transposes[0], (1, a.size)),
        _as_matrices("b", b, transposes[1], (b.size, 1)),
    )
    batch, fused = _broadcast(a_shape[:-2], b_shape[:-2]), read_fused_activation(activation)
    if batch is None or a_shape[-1] != b_shape[-2]:
        raise ValueError(
            f"a and b cannot be multiplied: as matrices, after any transposes, they have shapes {a_shape} and {b_shape}"
        )
    shape = (*batch, *a_shape[-2:-1] * (a.ndim > 1), *b_shape[-1:] * (b.ndim > 1))
    if bias is not None and _broadcast(bias.shape, shape) != shape:
        raise ValueError(f"bias has shape {bias.shape}, which does not broadcast to the result's shape {shape}")

    dtype = common_dtype([a.dtype, b.dtype])
    factors = read_number("scale", scale), read_number("out_scale", out_scale)
    is_whole = all(factor.is_integer() for factor in factors) and (bias is None or bias.dtype.kind in "biu")
    is_exact = dtype.kind in "biu" and is_whole
    # Narrower integers wrap around just as the low bits of int64 do.
    computed, dtype = (np.dtype(np.int64), dtype) if is_exact else float_dtypes("a or b", dtype)
    y, addend = program.tensor(shape, computed), None
    if bias is not None and not (bias.shape == b_shape[-1:] and b_shape[-1] > 1 and a_shape[-1]):
        addend = map_broadcast(same, [cast(bias, computed, "bias")], computed, shape)
        bias = None
    sink = new_sink(y, dtype, *factors, bias, addend, None if is_exact else fused)
    program.describe("matmul")
    if a_shape[-1] == 0:
        write_flat(fill(program.tensor(shape, computed)), sink)
    elif y.size:
        operands = left._replace(data=cast(a, computed)), right._replace(data=cast(b, computed))
        _emit(*operands, sink, (a_shape, b_shape), batch, b.buffer.role is Role.CONSTANT)
    if not is_exact:
        return cast(fused.finish(y), dtype)
    if activation is None:
        return cast(y, dtype)
    kind, *parameters = activation if isinstance(activation, tuple | list) else [activation]
    return activate(cast(y, dtype), kind, **dict(zip(("alpha", "beta"), parameters)))


def matmul(
    a: Any,
    b: Any,
    bias: Any = None,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    scale: float = 1,
    out_scale: float = 0,
    activation: Any = None,
    out: np.ndarray | None = None,
) -> np.ndarray:
    """activation(scale·(a @ b) + bias + out_scale·out), with NumPy's broadcasting and dtypes.

    `transpose_a` and `transpose_b` swap the last two axes, without a copy. `bias` broadcasts to the result.
    """
    options = {
        "transposes": (transpose_a, transpose_b),
        "scale": scale,
        "out_scale": out_scale,
        "activation": activation,
    }
    return call(_plan_matmul, (a, b, bias), options, out)
