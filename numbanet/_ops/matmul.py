"""The matrix product: NumPy's rules for shapes and dtypes."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from .._core.calls import call
from .._core.casts import cast, fill, float_dtypes
from .._core.dispatch import Candidate, Key, offer, perform, unrivalled
from .._core.gradients import summed_to
from .._core.operation import Arguments, Reading, Weights, declare
from .._core.options import read_flag, read_number
from .._core.samples import Arrays, Sample
from .._core.sizes import Shape, broadcast_shapes, differ, may_broadcast_to
from .._core.tensors import Form, Operand, Role, dense
from .._primitives.map.fusion import converted
from .._primitives.map.promotion import common_dtype
from .._primitives.map.stores import Stored, TakeFinish
from .._primitives.map.views import View, as_view, broadcast, reshaped, transposed_view
from .._primitives.map.walks import Loop, merged
from .._primitives.product.activation import FusedActivation, read_fused_activation
from .._primitives.product.blocks import emit_blocks, multiply_blocks
from .._primitives.product.copies import Matrix, transposed
from .._primitives.product.epilogue import new_sink, write_flat
from .._primitives.product.few_rows import emit_few_rows, has_no_few_rows, multiply_few_rows
from .._primitives.product.problems import Multiplication, product_over
from .._primitives.product.sinks import Sink
from .._primitives.product.tiny import emit_tiny, is_not_tiny, multiply_tiny
from .._primitives.product.vectors import emit_vector, multiply_vector
from .._runtime.jit import Kernel


def _has_no_vector(problem: Multiplication) -> str | None:
    return None if problem.product.rows == 1 else "it takes one row or one column"


def _vector_steps(problem: Multiplication, kernel: Kernel) -> None:
    emit_vector(problem.a.data, problem.b, problem.sink, problem.product)


offer(
    "matmul",
    Candidate(multiply_tiny, unrivalled(emit_tiny), is_not_tiny),
    Candidate(multiply_few_rows, unrivalled(emit_few_rows), has_no_few_rows),
    Candidate(multiply_vector, unrivalled(_vector_steps), _has_no_vector),
    Candidate(multiply_blocks, unrivalled(emit_blocks)),
)


class _Sums(NamedTuple):
    """What a call comes to."""

    transposes: tuple[bool, bool]
    factors: tuple[float, float]
    fused: FusedActivation
    shape: Shape
    computed: np.dtype
    dtype: np.dtype  # before the activation


def _matrices_shape(name: str, x: Form, is_transposed: bool, vector_shape: Shape) -> Shape:
    if x.ndim == 0:
        raise ValueError(f"{name} is a scalar, but matmul needs at least one axis")
    *batch, rows, columns = vector_shape if x.ndim == 1 else x.shape
    return (*batch, columns, rows) if is_transposed else (*batch, rows, columns)


def _read_matmul(
    a: Form,
    b: Form,
    bias: Form | None,
    *,
    transpose_a: Any,
    transpose_b: Any,
    scale: Any,
    out_scale: Any,
    activation: Any,
) -> Reading:
    transposes = (
        read_flag("transpose_a", transpose_a) and a.ndim > 1,
        read_flag("transpose_b", transpose_b) and b.ndim > 1,
    )
    left, right = (
        _matrices_shape("a", a, transposes[0], (1, a.size)),
        _matrices_shape("b", b, transposes[1], (b.size, 1)),
    )
    batch, fused = broadcast_shapes(left[:-2], right[:-2]), read_fused_activation(activation)
    if batch is None or differ(left[-1], right[-2]):
        raise ValueError(
            f"a and b cannot be multiplied: as matrices, after any transposes, they have shapes {left} and {right}"
        )
    shape = (*batch, *left[-2:-1] * (a.ndim > 1), *right[-1:] * (b.ndim > 1))
    if bias is not None and not may_broadcast_to(bias.shape, shape):
        raise ValueError(f"bias has shape {bias.shape}, which does not broadcast to the result's shape {shape}")
    dtype = common_dtype([a.dtype, b.dtype])
    factors = read_number("scale", scale), read_number("out_scale", out_scale)
    is_whole = all(factor.is_integer() for factor in factors) and (bias is None or bias.dtype.kind in "biu")
    # Narrower integers wrap around just as the low bits of int64 do.
    computed, dtype = (np.dtype(np.int64), dtype) if dtype.kind in "biu" and is_whole else float_dtypes("a or b", dtype)
    y = Form(shape, fused.kind.dtypes(dtype)[1] if fused.kind else dtype)
    return Reading(y, flops=2 * y.size * left[-1], sums=_Sums(transposes, factors, fused, shape, computed, dtype))


def _as_matrices(x: Operand, dtype: np.dtype, is_transposed: bool, vector_shape: Shape) -> View:
    """A view is read where it lies, if the rows or the columns of its matrices are contiguous."""
    view = as_view(x)
    steps = [stride for size, stride in zip(view.shape[-2:], view.strides[-2:]) if size > 1]
    if x.dtype != dtype or min(steps, default=1) != 1 or view.start.buffer.role is Role.CONSTANT:
        view = as_view(cast(dense(x), dtype))
    if x.ndim == 1:
        return as_view(reshaped(view, vector_shape))
    return transposed_view(view, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2]) if is_transposed else view


def _matrix(view: View) -> Matrix:
    """The step along an axis of one cell is never taken, and is given as a contiguous matrix has it."""
    (rows, columns), (row_step, column_step) = view.shape[-2:], view.strides[-2:]
    return Matrix(view.start, row_step if rows > 1 else columns, column_step if columns > 1 else 1)


def _batch_loops(a: View, b: View) -> list[Loop]:
    axes = [zip(reversed(x.shape[:-2]), reversed(x.strides[:-2])) for x in (a, b)]
    pairs = itertools.zip_longest(*axes, fillvalue=(1, 0))
    return merged(reversed([Loop(max(m, n), (a_step, b_step)) for (m, a_step), (n, b_step) in pairs]))


def _multiplication(a: View, b: View, sink: Sink, take_finish: TakeFinish) -> Multiplication:
    batch, (rows, depth), columns = _batch_loops(a, b), a.shape[-2:], b.shape[-1]
    left, right = _matrix(a), _matrix(b)
    if batch and batch[-1].strides[1] == 0 and left.column_step == 1:  # matrices that share b may be one tall matrix
        size, (step, _) = batch[-1]
        if step > 0 and (rows == 1 or step == rows * left.row_step):
            batch, left, rows = batch[:-1], left._replace(row_step=step // rows), rows * size
    if columns == 1 and rows > 1:  # the transposed product has the same cells in the same order
        batch = [Loop(size, steps[::-1]) for size, steps in batch]
        left, right, rows, columns = transposed(right), transposed(left), 1, rows
    product = product_over(a.program, batch, rows, depth, columns)
    return Multiplication(left, right, sink, product, right.data.buffer.role is Role.CONSTANT, take_finish)


def _plan_matmul(key: Key, a: Operand, b: Operand, bias: Operand | None, *, sums: _Sums) -> Operand:
    program, computed, is_exact = a.program, sums.computed, sums.computed.kind == "i"
    left = _as_matrices(a, computed, sums.transposes[0], (1, a.size))
    right = _as_matrices(b, computed, sums.transposes[1], (b.size, 1))
    y, depth, columns = program.tensor(sums.shape, computed), left.shape[-1], right.shape[-1]
    by_column = addend = None
    if bias is not None and bias.shape == (columns,) and columns > 1 and depth:
        by_column = dense(bias)
    elif bias is not None:
        addend = dense(broadcast(cast(dense(bias), computed, "bias"), y.shape))
    sink = new_sink(y, sums.dtype, *sums.factors, by_column, addend, None if is_exact else sums.fused)

    def steps(take_finish: TakeFinish) -> None:
        if depth == 0:
            write_flat(fill(program.tensor(y.shape, computed)), sink)
        elif y.size:
            perform(key, _multiplication(left, right, sink, take_finish))

    if not is_exact:
        return sums.fused.finish(Stored(y, steps), sums.dtype)
    wrapped = converted(Stored(y, steps), sums.dtype)
    return sums.fused.kind.of(wrapped) if sums.fused.kind else wrapped


def _gradient(
    dy: Any, y: Any, *, a: Any, b: Any, bias: Any, transpose_a: Any, transpose_b: Any, scale: Any, **_: object
) -> Arguments:
    left = a[None] if a.ndim == 1 else a.swapaxes(-1, -2) if transpose_a else a
    right = b[:, None] if b.ndim == 1 else b.swapaxes(-1, -2) if transpose_b else b
    whole = dy.reshape(*dy.shape[: max(a.ndim, b.ndim, 2) - 2], left.shape[-2], right.shape[-1])

    def product(first: Any, second: Any, is_transposed: bool, like: Any) -> Any:
        """first.mT @ second, or its transpose. What a batch adds to one matrix is a single long product."""
        first, second = (second, first) if is_transposed and like.ndim > 1 else (first, second)
        if like.ndim <= 2:
            first, second = (x.reshape(math.prod(x.shape[:-1]), x.shape[-1]) for x in (first, second))
        total = matmul(first, second, transpose_a=True, scale=scale)
        return total.reshape(like.shape) if like.ndim == 1 else summed_to(total, like.shape)

    gradients = {
        "a": product(whole.swapaxes(-1, -2), right.swapaxes(-1, -2), transpose_a, a),
        "b": product(left, whole, transpose_b, b),
    }
    return gradients if bias is None else {**gradients, "bias": summed_to(dy, bias.shape)}


def _columns(arguments: Arguments, b: np.ndarray) -> np.ndarray | None:
    return np.indices(b.shape, sparse=True)[0 if arguments["transpose_b"] else 1] if b.ndim == 2 else None


def _sample(a: Arrays) -> dict[str, object]:
    batch, depth, columns, spatial = a.problem[:4]
    return {"a": a.any(batch, math.prod(spatial), depth), "b": a.any(depth, columns), "bias": a.any(columns)}


@declare(
    "a b bias",
    _read_matmul,
    _plan_matmul,
    sample=Sample(_sample),
    gradient=_gradient,
    takes_deferred=True,
    weights=Weights("b", "a", _columns),
)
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

    Shapes: `a` (…, M, K), `b` (…, K, N) and `bias` → (…, M, N). A vector is one row of `a` or one column of `b`, and
        the result lacks that axis.
    Raises: ValueError if an operand is a scalar, the two K differ, or the leading axes or the bias do not broadcast.
    """
    options = {"transpose_a": transpose_a, "transpose_b": transpose_b, "activation": activation}
    options.update(scale=scale, out_scale=out_scale)
    return call(matmul, (a, b, bias), options, out)
