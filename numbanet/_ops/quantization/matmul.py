"""`matmul_integer`."""

import math
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from ..._core.calls import call
from ..._core.casts import fill
from ..._core.dispatch import Candidate, Key, offer, perform, unrivalled
from ..._core.graph import Value, as_operand
from ..._core.operation import Reading, declare
from ..._core.samples import Arrays, Sample
from ..._core.sizes import Shape, broadcast_shapes, differ, may_broadcast_to
from ..._core.tensors import Form, Operand, Tensor, dense
from ..._primitives.map.cells import broadcast_strides
from ..._primitives.map.fusion import mapped
from ..._primitives.map.views import broadcast, reshaped
from ..._primitives.map.walks import loops_over, strides_of
from ..._primitives.product.blocks import emit_blocks, multiply_blocks
from ..._primitives.product.copies import Matrix
from ..._primitives.product.integers.reading import (
    as_zero_point,
    is_single,
    require_bytes,
    require_short_sums,
)
from ..._primitives.product.integers.stores import IntegerSums
from ..._primitives.product.integers.tile import multiply_words
from ..._primitives.product.integers.words import WORD, Weights, panels_of, words_of_rows
from ..._primitives.product.problems import Multiplication, product_over
from ..._primitives.product.sinks import IntegerSink, Sink
from ..._primitives.product.tile import panel_width
from ..._runtime.jit import Kernel
from ..._simd import Vector, convert
from ..._simd.dots import INT32


def _steps(problem: Multiplication, kernel: Kernel) -> None:
    emit_blocks(problem, kernel, panel_step=problem.b.data.shape[1])


offer("matmul_integer", Candidate(multiply_blocks, unrivalled(_steps)))


def _spread(name: str, zero_point: Form, lines: Shape, kind: str) -> Shape:
    """The shape in which a zero point broadcasts to `lines`: that of its matrices, with a depth of 1."""
    shape = (*zero_point.shape, 1) if zero_point.ndim == 1 and kind == "row" else zero_point.shape
    if len(shape) > len(lines) and is_single(zero_point):
        return ()
    if not may_broadcast_to(shape, lines):
        raise ValueError(
            f"{name} has shape {zero_point.shape}, but must be one number, a vector with one for each {kind}, or "
            f"broadcast to {lines}"
        )
    return shape


def _read_matmul(a: Form, b: Form, a_zero_point: Form, b_zero_point: Form) -> Reading:
    require_bytes("a", a, a_zero_point)
    require_bytes("b", b, b_zero_point)
    if not (a.ndim and b.ndim):
        raise ValueError(f"{'b' if a.ndim else 'a'} is a scalar, but matmul_integer needs at least one axis")
    left, right = a.shape if a.ndim > 1 else (1, *a.shape), b.shape if b.ndim > 1 else (*b.shape, 1)
    if (batch := broadcast_shapes(left[:-2], right[:-2])) is None or differ(left[-1], right[-2]):
        raise ValueError(f"a and b cannot be multiplied: as matrices, they have shapes {left} and {right}")
    require_short_sums(left[-1])
    by_row = _spread("a_zero_point", a_zero_point, (*left[:-1], 1), "row")
    by_column = _spread("b_zero_point", b_zero_point, (*right[:-2], 1, right[-1]), "column")
    y = Form((*batch, *left[-2:-1] * (a.ndim > 1), *right[-1:] * (b.ndim > 1)), INT32)
    return Reading(y, flops=2 * y.size * left[-1], shapes=(left, right, by_row, by_column), shape=y.shape)


def _sums(key: Key, a: Tensor, zero_point: Tensor, b_shape: Shape, panels: Tensor, shape: Shape) -> IntegerSums:
    if math.prod(b_shape[:-2]) == 1:  # then the matrices of a are one tall matrix
        a, b_shape = a.reshape(-1, a.shape[-1]), b_shape[-2:]
    batch, rows, columns = np.broadcast_shapes(a.shape[:-2], b_shape[:-2]), a.shape[-2], b_shape[-1]

    def steps(sink: IntegerSink) -> None:
        words = words_of_rows(a, a.shape[-1])
        depth = words.shape[1]
        shapes = (*a.shape[:-1], depth), (*b_shape[:-2], depth, columns)
        strides = [broadcast_strides(each, strides_of(each), len(batch) + 2)[:-2] for each in shapes]
        product = product_over(a.program, loops_over(batch, *strides), rows, depth, columns)
        matrices = Matrix(words, depth, 1), Matrix(panels, panel_width(WORD), 1)
        perform(key, Multiplication(*matrices, cast(Sink, sink), product, b_is_constant=True))

    return IntegerSums(shape, zero_point, multiply_words, steps, columns > 1)


def _less_product(sums: Vector, zero_point: Vector, column_sums: Vector) -> Vector:
    return sums - convert(zero_point, sums) * column_sums


def _plan_matmul(
    key: Key, a: Tensor, b: Tensor, a_zero: Tensor, b_zero: Tensor, *, shapes: tuple[Shape, ...], shape: Shape
) -> Operand:
    a, b, a_zero, b_zero = (x.at(0, each) for x, each in zip((a, b, a_zero, b_zero), shapes))
    program, (*batch, depth, columns) = a.program, b.shape
    if not (a.size and b.size):
        return fill(program.tensor(shape, INT32))
    b_zero = b_zero if b_zero.size == 1 else dense(broadcast(b_zero, (*batch, 1, columns)))
    panels = panels_of(Weights(b, b_zero, math.prod(batch), depth * columns, 1, depth, columns, columns))
    if a_zero.size == 1:
        return _sums(key, a, a_zero, b.shape, panels, shape)
    none, ones = program.constant(0, a.dtype), program.constant(np.ones((1, depth), a.dtype))
    whole = *np.broadcast_shapes(a.shape[:-2], tuple(batch)), a.shape[-2], columns
    sums = _sums(key, a, none, b.shape, panels, whole)
    column_sums = _sums(key, ones, none, b.shape, panels, (*batch, 1, columns))
    return reshaped(mapped(_less_product, [dense(sums), a_zero, dense(column_sums)], INT32), shape)


def _sample(a: Arrays) -> dict[str, object]:
    batch, depth, columns, spatial = a.problem[:4]
    left, right = a.bytes(a.any(batch, math.prod(spatial), depth), "uint8"), a.bytes(a.any(depth, columns), "int8")
    return {
        "a": left,
        "b": right,
        "a_zero_point": np.array(7, np.uint8),
        "b_zero_point": a.bytes(a.any(columns), "int8"),
    }


@declare("a b a_zero_point b_zero_point", _read_matmul, _plan_matmul, sample=Sample(_sample))
def matmul_integer(
    a: ArrayLike | Value,
    b: ArrayLike | Value,
    a_zero_point: ArrayLike | Value = 0,
    b_zero_point: ArrayLike | Value = 0,
    *,
    out: np.ndarray | None = None,
) -> np.ndarray:
    """(a - a_zero_point) @ (b - b_zero_point), exactly, in int32. `a` and `b` are int8 or uint8, in any mixture.

    Shapes: `a` (…, M, K) and `b` (…, K, N) → (…, M, N), as in `matmul`. `a_zero_point` is one number, (M,) or
        (…, M, 1), and `b_zero_point` one number, (N,) or (…, 1, N).
    Raises: ValueError for other shapes, if a zero point does not fit its array's dtype, or if K is above 33,025.
    """
    a, b = as_operand("a", a), as_operand("b", b)
    a_zero, b_zero = (
        as_zero_point("a_zero_point", a_zero_point, a.dtype),
        as_zero_point("b_zero_point", b_zero_point, b.dtype),
    )
    return call(matmul_integer, (a, b, a_zero, b_zero), {}, out)
