"""Checks a call of attention, and reads its options."""

import math
from typing import NamedTuple

import numpy as np

from ..._core.arrays import is_float
from ..._core.casts import float_dtypes, require_castable
from ..._core.enums import AttentionAlg
from ..._core.operation import Reading
from ..._core.options import read_enum, read_flag, read_integer, read_number
from ..._core.sizes import Shape, differ, is_open, may_broadcast_to
from ..._core.tensors import Form

# Both are their own inverses.
_AXES = {"BHSD": (0, 1, 2, 3), "BSHD": (0, 2, 1, 3)}


class Options(NamedTuple):
    axes: tuple[int, ...]  # that make an array BHSD
    algorithm: AttentionAlg | None
    scale: float | None
    diagonal: int | None  # query i sees the keys up to i + diagonal
    cap: float = 0.0
    fill: float = -math.inf
    is_plain: bool = False
    clears_nan: bool = False


def in_order(shape: Shape, axes: tuple[int, ...]) -> Shape:
    return tuple(shape[axis] for axis in axes)


def _read_format(data_format: object) -> str:
    if not isinstance(data_format, str):
        raise TypeError(f'data_format must be "BHSD" or "BSHD", not {data_format!r}')
    if data_format.upper() not in _AXES:
        raise ValueError(f'data_format must be "BHSD" or "BSHD", not {data_format!r}')
    return data_format.upper()


def _read_diagonal(causal: object, queries: int, keys: int) -> int | None:
    corners = {"top_left": 0, "bottom_right": keys - queries}
    if isinstance(causal, str) and causal.lower() in corners:
        return corners[causal.lower()]
    if not isinstance(causal, int | np.integer | np.bool_) or causal not in (0, 1):
        error = ValueError if isinstance(causal, str) else TypeError
        raise error(f'causal must be False, True, "top_left" or "bottom_right", not {causal!r}')
    if causal and differ(queries, keys):
        raise ValueError(
            f'causal=True is ambiguous for {queries} queries and {keys} keys: say "top_left" if the first query sees '
            'only the first key, or "bottom_right" if the last query sees every key, as with a cache'
        )
    return 0 if causal else None


def _read_arrays(q: Form, k: Form, v: Form, mask: Form | None, data_format: str) -> tuple[Shape, Form, int]:
    """The shape of the scores, the result, and the sum of both depths."""
    computed, dtype = float_dtypes("q", q.dtype)
    for name, x in ("q", q), ("k", k), ("v", v):
        require_castable(name, x.dtype, computed)
        if x.ndim != 4:
            raise ValueError(f"{name} has shape {x.shape}, but data_format={data_format!r} needs 4 axes")
    axes = _AXES[data_format]
    (batch, heads, queries, depth), of_k, of_v = (in_order(x.shape, axes) for x in (q, k, v))
    if differ((batch, depth), of_k[::3]):
        raise ValueError(f"q has shape {q.shape} and k {k.shape}, but their batch and depth must be the same")
    if differ(of_k[:3], of_v[:3]):
        raise ValueError(f"k has shape {k.shape} and v {v.shape}, but only their depth may differ")
    if not is_open(heads, of_k[1]) and (heads % of_k[1] if of_k[1] else heads):
        raise ValueError(f"under {data_format}, q has {heads} heads and k {of_k[1]}, which must divide q's")
    scores = batch, heads, queries, of_k[2]
    if mask is not None:
        if mask.dtype != bool and not is_float(mask.dtype):
            raise TypeError(
                f"mask has dtype {mask.dtype}, but it must be boolean, which keeps where it is True, or float, which "
                "is added"
            )
        if not may_broadcast_to(mask.shape, scores):
            raise ValueError(
                f"mask has shape {mask.shape}, which does not broadcast to (batch, heads, queries, keys), {scores}"
            )
    return scores, Form(in_order((batch, heads, queries, of_v[3]), axes), dtype), depth + of_v[3]


def _read_scale(scale: object) -> float | None:
    return None if scale is None else read_number("scale", scale)


def read_attention(
    q: Form,
    k: Form,
    v: Form,
    mask: Form | None,
    *,
    causal: object,
    scale: object,
    data_format: object,
    algorithm: object,
) -> Reading:
    layout = _read_format(data_format)
    scores, y, depths = _read_arrays(q, k, v, mask, layout)
    chosen = read_enum("algorithm", algorithm, AttentionAlg, also={"auto": None, "accurate": None})
    options = Options(_AXES[layout], chosen, _read_scale(scale), _read_diagonal(causal, *scores[2:]))
    return Reading(y, chosen, flops=2 * math.prod(scores) * depths, options=options)


def read_general(
    q: Form,
    k: Form,
    v: Form,
    mask: Form | None,
    *,
    scale: object,
    diagonal: object,
    cap: object,
    fill: object,
    plain: object,
    clears_nan: object,
) -> Reading:
    scores, y, depths = _read_arrays(q, k, v, mask, "BHSD")
    last = None if diagonal is None else read_integer("diagonal", diagonal)
    numbers = read_number("cap", cap), read_number("fill", fill)
    flags = read_flag("plain", plain), read_flag("clears_nan", clears_nan)
    options = Options(_AXES["BHSD"], None, _read_scale(scale), last, *numbers, *flags)
    return Reading(y, flops=2 * math.prod(scores) * depths, title="attention", options=options)


def read_backward(q: Form, k: Form, v: Form, dy: Form, mask: Form | None, **options: object) -> Reading:
    forward = read_attention(q, k, v, mask, **options)
    y = forward.results
    assert isinstance(y, Form)
    if differ(dy.shape, y.shape):
        raise ValueError(f"dy has shape {dy.shape}, but it must have the forward result's shape, {y.shape}")
    require_castable("dy", dy.dtype, y.dtype)
    results = tuple(Form(x.shape, y.dtype) for x in (q, k, v))
    return Reading(results, forward.key[0], flops=forward.flops * 5 // 2, options=forward.details["options"])


def read_score_gradient(q: Form, k: Form, v: Form, dy: Form, mask: Form | None, **options: object) -> Reading:
    reading = read_backward(q, k, v, dy, mask, **options)
    scores, y, _ = _read_arrays(q, k, v, mask, _read_format(options["data_format"]))
    read = reading.details["options"]
    return Reading(Form(scores, y.dtype), flops=reading.flops, title="attention_backward", options=read)
