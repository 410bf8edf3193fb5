"""`attention` and `attention_backward`, and the wider form that models are translated to."""

import math
from typing import Any

import numpy as np

from ..._core.calls import call
from ..._core.casts import float_dtypes
from ..._core.enums import AttentionAlg
from ..._core.gradients import summed_to
from ..._core.operation import Arguments, declare
from ..._core.samples import Arrays, Sample
from ..._core.sizes import are_equal
from .planners import plan_attention, plan_backward, plan_score_gradient
from .rules import read_attention, read_backward, read_general, read_score_gradient


def _sample(a: Arrays) -> dict[str, object]:
    batch, depth, value_depth, spatial, kernel, stride, _ = a.problem
    queries, keys, data_format = spatial[0], math.prod(spatial), "BHSD" if stride == 1 else "BSHD"

    def heads(count: int, length: int, depth: int) -> np.ndarray:
        return a.any(batch, count, length, depth) if stride == 1 else a.any(batch, length, count, depth)

    arrays = {"q": heads(4, queries, depth), "k": heads(2, keys, depth), "v": heads(2, keys, value_depth)}
    masks = {"mask": a.any(queries, keys)} if a.dtype.kind == "f" and kernel > 1 else {}
    return {**arrays, **masks, "causal": kernel % 2 and "bottom_right", "data_format": data_format}


def _gradient(dy: Any, y: Any, *, q: Any, k: Any, v: Any, mask: Any, **options: Any) -> Arguments:
    gradients = dict(zip("qkv", attention_backward(q, k, v, dy, mask=mask, **options)))
    if mask is not None and mask.dtype != bool:
        gradients["mask"] = summed_to(attention_score_gradient(q, k, v, dy, mask, **options), mask.shape)
    return gradients


@declare(
    "q k v mask",
    read_attention,
    plan_attention,
    sample=Sample(_sample, "algorithm"),
    gradient=_gradient,
    takes_deferred=True,
)
def attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    mask: Any = None,
    causal: bool | str = False,
    scale: float | None = None,
    data_format: str = "BHSD",
    algorithm: AttentionAlg | str | int = "auto",
    out: np.ndarray | None = None,
) -> np.ndarray:
    """softmax(scale·q·kᵀ + mask)·v for each head. `scale` defaults to 1/√depth.

    The axes are (batch, heads, sequence, depth), or with "BSHD" (batch, sequence, heads, depth). k and v may have fewer
    heads than q, and v another depth. `mask` broadcasts to (batch, heads, queries, keys): a boolean one keeps where it
    is True, and a float one is added. `causal` is False, True, "top_left" or "bottom_right". A query that sees no key
    gives zeros.

    Shapes: `q` (B, H, Q, D), `k` (B, G, K, D), `v` (B, G, K, E) and `mask` (B, H, Q, K) → (B, H, Q, E).
    Raises: ValueError if the shapes disagree, G does not divide H, or `causal` is True and Q ≠ K. TypeError for a mask
        of integers.
    """
    options = {"causal": causal, "scale": scale, "data_format": data_format, "algorithm": algorithm}
    return call(attention, (q, k, v, mask), options, out)


@declare(
    "q k v dy mask", read_backward, plan_backward, sample=Sample(_sample, "algorithm", attention), takes_deferred=True
)
def attention_backward(
    q: Any,
    k: Any,
    v: Any,
    dy: Any,
    *,
    mask: Any = None,
    causal: bool | str = False,
    scale: float | None = None,
    data_format: str = "BHSD",
    algorithm: AttentionAlg | str | int = "auto",
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The gradients (dq, dk, dv) of `attention` with these options, from the gradient `dy` of its result.

    With p the softmax, dp = dy·vᵀ and ds = p·(dp - Σp·dp):
    dq = scale·ds·k, dk = scale·dsᵀ·q and dv = pᵀ·dy.

    Shapes: `dy` has the shape of the forward result, and the gradients have those of `q`, `k` and `v`. `mask` is as in
        `attention`.
    Raises: ValueError and TypeError as `attention` does; ValueError if `dy` has another shape.
    """
    options = {"causal": causal, "scale": scale, "data_format": data_format, "algorithm": algorithm}
    return call(attention_backward, (q, k, v, dy, mask), options)


@declare("q k v dy mask", read_score_gradient, plan_score_gradient, takes_deferred=True)
def attention_score_gradient(
    q: Any, k: Any, v: Any, dy: Any, mask: Any, *, causal: Any, scale: Any, data_format: str, algorithm: Any
) -> Any:
    """The gradient of every masked score, which sums to that of a float mask."""
    options = {"causal": causal, "scale": scale, "data_format": data_format, "algorithm": algorithm}
    return call(attention_score_gradient, (q, k, v, dy, mask), options)


def _spelled_out(
    q: Any, k: Any, v: Any, mask: Any, scale: Any, diagonal: Any, cap: float, fill: float, plain: bool, clears_nan: bool
) -> Any:
    if not (cap or plain or clears_nan) and fill == -math.inf and (diagonal is None or are_equal(diagonal, 0)):
        return attention(q, k, v, mask=mask, causal=diagonal is not None and "top_left", scale=scale)
    (batch, heads, queries, depth), (shared, keys) = q.shape, k.shape[1:3]
    computed, dtype = float_dtypes("q", q.dtype)

    def times(a: Any, b: Any) -> Any:
        grouped = a.astype(computed).reshape(batch, shared, heads // shared * queries, a.shape[-1])
        return (grouped @ b.astype(computed)).reshape(batch, heads, queries, b.shape[-1])

    scores = times(q, k.swapaxes(2, 3)) * float(1 / math.sqrt(depth) if scale is None else scale)
    scores = cap * np.tanh(scores / cap) if cap else scores
    if mask is not None:
        scores = np.where(mask, scores, float(fill)) if mask.dtype == bool else scores + mask.astype(computed)
    if diagonal is not None:
        scores = np.where(np.tri(queries, keys, diagonal, bool), scores, -math.inf)
    peaks = scores.max(-1, keepdims=True)
    is_blind = ~np.isfinite(peaks) if clears_nan else (peaks == -math.inf) & (not plain)
    weights = np.exp(np.where(is_blind, 0, scores - peaks))
    return times(np.where(is_blind, 0, weights / weights.sum(-1, keepdims=True)), v).astype(dtype)


@declare("q k v mask", read_general, plan_attention, expansion=_spelled_out, takes_deferred=True)
def general_attention(
    q: Any,
    k: Any,
    v: Any,
    mask: Any = None,
    *,
    scale: float | None = None,
    diagonal: int | None = None,
    cap: float = 0.0,
    fill: float = -math.inf,
    plain: bool = False,
    clears_nan: bool = False,
) -> Any:
    """`attention` in BHSD, in which query i sees the keys up to i + `diagonal`.

    Unless `cap` is 0, a score becomes cap·tanh(score/cap) before the mask. Where a boolean mask is False, it becomes
    `fill`. If `plain`, a query that sees no key gives NaN and a masked NaN spreads, as in the bare formula.
    With `clears_nan`, a query whose softmax is NaN, for whatever reason, gives zeros.
    """
    options = {"scale": scale, "diagonal": diagonal, "cap": cap, "fill": fill, "plain": plain, "clears_nan": clears_nan}
    return call(general_attention, (q, k, v, mask), options)
