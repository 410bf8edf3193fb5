"""softmax(scores)·v, where the scores are q·kᵀ after any scaling, soft cap, masks and regrouping of the batch."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._core.arrays import FLOAT32, FLOAT64
from ..._core.enums import SoftmaxAlg
from ..._core.graph import Node, Value
from ..._core.options import read_enum
from ..._core.sizes import Shape, are_equal
from ..._graph.symbols import Symbol
from ..._ops.attention.functions import general_attention
from ..rewriting import Array, Uses, made_by, name_of, number_in, operands, scaling
from ..views import before_reshape, reshaped
from .heads import broadcast, rebatched, swapped, unrepeated, unscaled

_MOST_STEPS = 10  # from the product to the softmax
_ABSORBING = -1e30  # a score that is added to less than this leaves no trace


class _Scores(NamedTuple):
    """where(all(kept), cap·tanh(scale·q·kᵀ/cap), fill) + sum(added)"""

    q: Symbol
    k: Symbol
    scale: float
    cap: float = 0
    kept: tuple[Array, ...] = ()
    fill: float = -math.inf
    added: tuple[Array, ...] = ()

    @property
    def has_ordinary_factors(self) -> bool:
        """The formula applies its factors one by one, so their product may be one that the dtype cannot hold."""
        most = math.sqrt(np.finfo(self.q.dtype).max)
        return all(1 / most < abs(factor) < most for factor in (self.scale, self.cap or 1))

    def times(self, number: float) -> "_Scores":
        dtype = self.q.dtype.type
        return self._replace(
            scale=self.scale * number,
            cap=self.cap * number,
            fill=float(dtype(self.fill * number)) if self.kept else self.fill,
            added=tuple(mask * dtype(number) for mask in self.added),
        )

    def plus(self, mask: Array) -> "_Scores":
        return self._replace(added=(*self.added, mask))

    def where(self, keep: Array, fill: float | None) -> "_Scores | None":
        if fill is None or not fill < math.inf or (self.kept and fill != self.fill):
            return None
        added = tuple(np.where(keep, mask, 0) for mask in self.added)
        return self._replace(kept=(*self.kept, keep), fill=fill, added=added)

    def mapped(self, change: Callable[[Any], Any]) -> "_Scores":
        kept, added = (tuple(map(change, masks)) for masks in (self.kept, self.added))
        return self._replace(q=change(self.q), k=change(self.k), kept=kept, added=added)


def _factors(product: Node) -> tuple[Symbol, Symbol] | None:
    """Of a product of stand-ins of its dtype, without an activation."""
    (a, b, _), options = product.operation.split(product.arguments)
    if not all(isinstance(x, Value) and x.ndim > 1 and x.dtype == product.results[0].dtype for x in (a, b)):
        return None
    if options["activation"] is not None or options["out_scale"] != 0:
        return None
    return swapped(a) if options["transpose_a"] else a, swapped(b) if options["transpose_b"] else b


def _before_regrouping(x: Symbol) -> Symbol | None:
    source = before_reshape(x)
    return source if source is not None and are_equal(source.shape[-2:], x.shape[-2:]) else None


def _scores(y: Any, uses: Uses, steps: int = _MOST_STEPS) -> _Scores | None:
    """Scores that others read have to be stored anyway."""
    if not (isinstance(y, Symbol) and y.node and uses[y] <= 1 and steps):
        return None
    name, arrays = name_of(y.node), operands(y.node)

    def before(x: Any) -> _Scores | None:
        return _scores(x, uses, steps - 1) if (x.dtype, x.ndim) == (y.dtype, y.ndim) else None

    if name == "matmul" and (factors := _factors(y.node)):
        (q, q_scale), (k, k_scale) = map(unscaled, factors)
        scores = _Scores(q, swapped(k), q_scale * k_scale * float(y.node.arguments["scale"]))
        return scores if arrays[2] is None else scores.plus(arrays[2].astype(y.dtype))
    if (scaled := scaling(y)) and (found := before(scaled[0])):
        return found.times(scaled[1])
    if name == "add":
        return next((found.plus(b.astype(y.dtype)) for a, b in (arrays, arrays[::-1]) if (found := before(a))), None)
    if name == "subtract" and (found := before(arrays[0])):
        return found.plus(-arrays[1].astype(y.dtype))
    if name == "where" and (found := before(arrays[1])):
        return found.where(arrays[0].astype(bool), number_in(arrays[2]))
    if name == "where" and (found := before(arrays[2])):
        return found.where(~arrays[0].astype(bool), number_in(arrays[1]))
    if name == "tanh" and (found := before(arrays[0])) and not (found.cap or found.kept or found.added):
        return found._replace(cap=1)
    if (source := _before_regrouping(y)) is not None and (found := _scores(source, uses, steps - 1)):
        return found.mapped(lambda x: rebatched(x, source.shape[:-2], y.shape[:-2], found.q))
    return None


def _softmax_input(y: Symbol, uses: Uses) -> tuple[Symbol, bool] | None:
    """And whether the NaNs of the softmax are then replaced by 0."""
    choice = made_by(y, "where")
    clears_nan = choice is not None
    if choice:
        test, zero, weights = operands(choice)
        is_nan = made_by(test, "isnan")
        if not (is_nan and operands(is_nan)[0] is weights and number_in(zero) == 0 and max(uses[y], uses[test]) <= 1):
            return None
        y = weights
    if not (node := made_by(y, "softmax")) or uses[y] > 1 + clears_nan:
        return None
    x, options = node.arguments["x"], node.arguments
    is_last = options["mode"] is None and options["axis"] in (None, -1, y.ndim - 1)
    is_accurate = read_enum("algorithm", options["algorithm"], SoftmaxAlg) is SoftmaxAlg.ACCURATE
    return (x, clears_nan) if is_last and is_accurate else None


def _diagonal(visible: Array, queries: int, keys: int) -> int | None:
    """If a constant shows query i just the keys up to i + diagonal, and the first query some."""
    if isinstance(visible, Value) or not visible.size or not are_equal(visible.shape[-2:], (queries, keys)):
        return None
    diagonal = int(visible.reshape(-1, keys)[0].sum()) - 1
    return diagonal if diagonal >= 0 and (visible == np.tri(queries, keys, diagonal, bool)).all() else None


def _without_causal_masks(scores: _Scores, queries: int, keys: int) -> tuple[_Scores, int | None]:
    """A finite number hides a key only while no other mask can lower the rest of its row as far."""
    hidden = _ABSORBING if len(scores.kept + scores.added) == 1 else -math.inf
    diagonals: list[int] = []

    def is_causal(visible: Array) -> bool:
        if (diagonal := _diagonal(visible, queries, keys)) is not None:
            diagonals.append(diagonal)
        return diagonal is not None

    def adds_causality(mask: Array) -> bool:
        return not isinstance(mask, Value) and bool(((mask == 0) | (mask <= hidden)).all()) and is_causal(mask == 0)

    kept = tuple(mask for mask in scores.kept if not (scores.fill <= hidden and is_causal(mask)))
    added = tuple(mask for mask in scores.added if not adds_causality(mask))
    return scores._replace(kept=kept, added=added), min(diagonals, default=None)


def _batch_and_heads(batch: Shape, q: Symbol) -> Shape:
    """Where the two were joined for the product, they are parted again, which spares a copy."""
    source = _before_regrouping(q)
    if len(batch) == 1 and source is not None and source.ndim == 4 and are_equal(q.shape[:-2], batch):
        return source.shape[:2]
    return math.prod(batch[:-1]), math.prod(batch[-1:])


def as_attention(node: Node, uses: Uses) -> Symbol | None:
    y = node.results[0]
    if node.name != "matmul" or y.dtype not in (FLOAT32, FLOAT64) or not (factors := _factors(node)):
        return None
    (weights, v), batch = factors, y.shape[:-2]
    if node.arguments["bias"] is not None or node.arguments["scale"] != 1:
        return None
    if not (softmax := _softmax_input(weights, uses)) or softmax[0].dtype != y.dtype:
        return None
    with np.errstate(all="ignore"):
        if not (scores := _scores(softmax[0], uses)) or not scores.has_ordinary_factors:
            return None
        (queries, keys), heads = weights.shape[-2:], _batch_and_heads(batch, scores.q)
        scores, diagonal = _without_causal_masks(scores, queries, keys)
        if scores.kept and scores.added:
            return None
        scores = scores.mapped(lambda x: rebatched(x, batch, heads, v))
        masks = scores.kept or scores.added
        mask = functools.reduce(operator.and_ if scores.kept else operator.add, masks) if masks else None
    q = broadcast(scores.q, (*heads, queries, scores.q.shape[-1]))
    k = broadcast(scores.k, (*heads, keys, scores.k.shape[-1]))
    k, v = unrepeated(k, broadcast(rebatched(v, batch, heads, v), (*heads, *v.shape[-2:])))
    attend = functools.partial(general_attention, scale=scores.scale, cap=scores.cap, fill=scores.fill, plain=True)
    return reshaped(attend(q, k, v, mask, diagonal=diagonal, clears_nan=softmax[1]), y.shape)
