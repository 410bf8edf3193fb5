"""Turns a call of attention into a problem. Views are read where they lie, if their depth is contiguous."""

import math

import numpy as np

from ..._core.casts import cast, fill, float_dtypes
from ..._core.dispatch import Key, offer, perform
from ..._core.enums import AttentionAlg
from ..._core.tensors import Operand, Tensor, dense
from ..._primitives.map.views import View, as_view, broadcast, transposed_view
from .backward import RECOMPUTING, STORING
from .few_queries import FEW_QUERIES
from .forward import BY_ROWS, BY_TILES
from .problems import (
    ADDED_MASK,
    BOOLEAN_MASK,
    NO_MASK,
    Attention,
    Backward,
    Forward,
    Gradients,
    Heads,
    Mask,
    Sizes,
    heads_of,
)
from .rules import Options, in_order

offer("attention", FEW_QUERIES, BY_TILES, modes=[AttentionAlg.TILED])
offer("attention", BY_ROWS, modes=[AttentionAlg.MATERIALIZED])
offer("attention_backward", RECOMPUTING, modes=[AttentionAlg.TILED])
offer("attention_backward", STORING, modes=[AttentionAlg.MATERIALIZED])

# Up to here, a thread's stored weights and slopes take at most 8 MiB in float32, and save two products of seven.
_MOST_STORED_KEYS = 16384
_BSHD = 0, 2, 1, 3


def _readable(x: Operand, dtype: np.dtype) -> View:
    """In this dtype, with a last axis that is contiguous or repeats one cell. What it repeats is not copied."""
    view = as_view(x)
    if view.dtype == dtype and view.strides[-1] in (0, 1):
        return view
    held = tuple(size if stride else min(size, 1) for size, stride in zip(view.shape, view.strides))
    return broadcast(cast(dense(View(view.start, held, view.strides)), dtype), view.shape)


def _rows(x: Operand, dtype: np.dtype, axes: tuple[int, ...]) -> View:
    view = _readable(x, dtype)
    return transposed_view(view if view.strides[-1] or view.shape[-1] < 2 else dense(view), axes)


def _mask(mask: Operand | None, like: Tensor, scores: tuple[int, ...], hidden_score: float) -> Mask[Tensor]:
    if mask is None:
        return Mask(NO_MASK, Heads(like, 0, 0, 0), Heads(like.at(0).view(np.uint8), 0, 0, 0), 0, -math.inf)
    is_boolean = mask.dtype == bool
    view = _readable(broadcast(mask, scores), mask.dtype if is_boolean else like.dtype)
    numbers, flags = (like, view.start) if is_boolean else (view.start, like.at(0).view(np.uint8))
    kind, score = (BOOLEAN_MASK, hidden_score) if is_boolean else (ADDED_MASK, -math.inf)
    return Mask(kind, Heads(numbers, *view.strides[:3]), Heads(flags, *view.strides[:3]), view.strides[3], score)


def _problem(q: Operand, k: Operand, v: Operand, mask: Operand | None, options: Options) -> Attention[Tensor]:
    dtype = float_dtypes("q", q.dtype)[0]
    views = [_rows(x, dtype, options.axes) for x in (q, k, v)]
    (batch, heads, queries, depth), (_, shared_heads, keys, value_depth) = views[0].shape, views[2].shape
    return Attention(
        heads_of(views[0]),
        heads_of(views[1]),
        heads_of(views[2]),
        _mask(mask, views[0].start, (batch, heads, queries, keys), options.fill),
        Sizes(batch, heads, heads // max(shared_heads, 1), queries, keys, depth, value_depth),
        max(depth, 1) ** -0.5 if options.scale is None else options.scale,
        options.cap,
        keys if options.diagonal is None else options.diagonal,
        options.is_plain,
        options.clears_nan,
    )


def _with_groups_as_queries(forward: Forward) -> Forward:
    """The heads that share keys become the queries of one head, if each has a single one. Keys are then read once."""
    problem, y = forward
    sizes, mask = problem.sizes, problem.mask
    if sizes.queries > 1 or sizes.group == 1 or problem.diagonal < 0:
        return forward

    def regrouped(x: Heads[Tensor]) -> Heads[Tensor]:
        return x._replace(head_step=x.head_step * sizes.group, row_step=x.head_step)

    keys = min(sizes.keys, problem.diagonal + 1)
    changed = problem._replace(
        q=regrouped(problem.q),
        mask=mask._replace(numbers=regrouped(mask.numbers), flags=regrouped(mask.flags)),
        sizes=sizes._replace(heads=sizes.heads // sizes.group, group=1, queries=sizes.group, keys=keys),
        diagonal=keys,
    )
    return Forward(changed, regrouped(y))


def _perform(name: str, algorithm: AttentionAlg, problem: Forward | Backward) -> None:
    label = problem.attention.q.data.program.label
    label.key = Key(name, algorithm)
    perform(label.key, problem)


def plan_attention(key: Key, q: Operand, k: Operand, v: Operand, mask: Operand | None, *, options: Options) -> Operand:
    problem, dtype = _problem(q, k, v, mask, options), float_dtypes("q", q.dtype)[1]
    sizes, like = problem.sizes, problem.q.data
    # Heads that were split from the rows of a projection are joined again for the next, so the result lies as they do.
    order = _BSHD if any(0 < x.head_step < x.row_step for x in (problem.q, problem.v)) else options.axes
    y = like.program.tensor(in_order((sizes.batch, sizes.heads, sizes.queries, sizes.value_depth), order), like.dtype)
    if y.size and sizes.keys:
        forward = _with_groups_as_queries(Forward(problem, heads_of(transposed_view(y, order))))
        _perform("attention", options.algorithm or AttentionAlg.TILED, forward)
    else:
        fill(y)
    return cast(y, dtype) if order == options.axes else transposed_view(cast(y, dtype), _BSHD)


def _gradients(
    q: Operand, k: Operand, v: Operand, dy: Operand, mask: Operand | None, options: Options, of_scores: bool
) -> list[Tensor]:
    problem = _problem(q, k, v, mask, options)
    sizes, like = problem.sizes, problem.q.data
    results = [like.program.tensor(x.shape, like.dtype) for x in (q, k, v)]
    heads = [heads_of(transposed_view(x, options.axes)) for x in results] + [Heads(results[0], 0, 0, 0)]
    if of_scores:  # hidden blocks are not written
        results = [fill(like.program.tensor((sizes.batch, sizes.heads, sizes.queries, sizes.keys), like.dtype))]
        heads[3] = heads_of(as_view(results[0]))._replace(batch_step=math.prod(results[0].shape[1:]))
    if dy.size and sizes.keys:
        usual = AttentionAlg.MATERIALIZED if sizes.keys <= _MOST_STORED_KEYS else AttentionAlg.TILED
        backward = Backward(problem, heads_of(_rows(dy, like.dtype, options.axes)), Gradients(*heads))
        _perform("attention_backward", options.algorithm or usual, backward)
    else:
        results = [fill(x) for x in results]
    return [cast(x, float_dtypes("q", q.dtype)[1]) for x in results]


def plan_backward(
    key: Key, q: Operand, k: Operand, v: Operand, dy: Operand, mask: Operand | None, *, options: Options
) -> tuple[Tensor, ...]:
    return tuple(_gradients(q, k, v, dy, mask, options, of_scores=False))


def plan_score_gradient(
    key: Key, q: Operand, k: Operand, v: Operand, dy: Operand, mask: Operand | None, *, options: Options
) -> Tensor:
    return _gradients(q, k, v, dy, mask, options, of_scores=True)[0]
