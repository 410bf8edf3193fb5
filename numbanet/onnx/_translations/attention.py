"""Attention."""

import numpy as np

import numbanet as nn

from ..._core.arrays import FLOAT32, is_half
from ..._ops.attention.functions import general_attention
from .._arguments import choice
from .._assumptions import align, fixed, is_at_least
from .._operators import operator
from .._values import Value, count_up, expanded, in_dtype, integer, lifted, reshaped


def _by_head(x: Value, heads: int | None) -> Value:
    if x.ndim == 4:
        return x
    if not heads:
        raise ValueError("inputs with three axes need q_num_heads and kv_num_heads")
    batch, length, width = x.shape
    return reshaped(x, (batch, length, heads, width // heads)).transpose(0, 2, 1, 3)


def _padded(mask: Value, keys: int) -> Value:
    """A mask that is too short hides the keys beyond it."""
    if is_at_least(mask.shape[-1], keys):
        return mask
    widths = [(0, 0)] * (mask.ndim - 1) + [(0, keys - mask.shape[-1])]
    return nn.pad(
        mask if isinstance(keys, int) else lifted(mask), widths, value=False if mask.dtype == bool else -np.inf
    )


def _restricted(mask: Value, visible: Value) -> Value:
    align(mask, visible)
    if mask is None or mask.dtype == bool:
        return visible if mask is None else mask & visible
    return np.where(visible, mask, np.array(-np.inf, mask.dtype))


def _stages(q: Value, k: Value, mask: Value, scale: float, cap: float) -> list[Value]:
    """The scores, then capped, then masked, and the weights."""
    (batch, heads, keys, depth), dtype = k.shape, FLOAT32 if is_half(q.dtype) else q.dtype
    shared = expanded(reshaped(k, (batch, heads, 1, keys, depth)), (batch, heads, q.shape[1] // heads, keys, depth))
    k = reshaped(shared, (batch, q.shape[1], keys, depth))
    scores = nn.matmul(in_dtype(q, dtype), in_dtype(k, dtype), transpose_b=True, scale=scale)
    masked = capped = nn.tanh(scores / cap) * cap if cap else scores
    if mask is not None:
        masked = np.where(mask, capped, -np.inf) if mask.dtype == bool else capped + in_dtype(mask, dtype)
    sees_none = masked.max(-1, keepdims=True) == -np.inf
    return [scores, capped, masked, np.where(sees_none, 0, nn.softmax(masked))]


@operator("Attention")
def attention(
    q: Value,
    k: Value,
    v: Value,
    mask: Value = None,
    past_key: Value = None,
    past_value: Value = None,
    lengths: Value = None,
    *,
    is_causal: int = 0,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    scale: float | None = None,
    softcap: float = 0,
    softmax_precision: int | None = None,  # it is never below float32 here
    qk_matmul_output_mode: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    outputs: list[bool],
) -> tuple[Value, ...]:
    if (past_key is None) != (past_value is None) or (past_key is not None and lengths is not None):
        raise ValueError("past_key and past_value come together, and never with nonpad_kv_seqlen")
    is_flat, past = q.ndim == 3, 0 if past_key is None else past_key.shape[2]
    q, k, v = _by_head(q, q_num_heads), _by_head(k, kv_num_heads), _by_head(v, kv_num_heads)
    if past_key is not None:
        k, v = np.concatenate([past_key, k], 2), np.concatenate([past_value, v], 2)
    (batch, heads, queries, depth), keys, wants_scores = q.shape, k.shape[2], any(outputs[3:])
    if mask is not None:
        mask = _padded(mask if mask.dtype == bool else in_dtype(mask, q.dtype), keys)

    # The kernel skips the blocks above one diagonal. Any other limit is a mask.
    right, diagonal = 0 if is_causal else right_window_size, None
    offset = integer(past) if lengths is None else reshaped(lengths, (lengths.size, 1, 1, 1)) - integer(queries)
    ahead = count_up((keys,)) - count_up((queries, 1)) - offset
    if right >= 0 and lengths is None and not wants_scores:
        diagonal = past + right
    elif right >= 0:
        mask = _restricted(mask, ahead <= right)
    if left_window_size >= 0:
        mask = _restricted(mask, ahead >= -left_window_size)
    if lengths is not None:
        mask = _restricted(mask, count_up((keys,)) < reshaped(lengths, (lengths.size, 1, 1, 1)))

    scale, cap = fixed(depth) ** -0.5 if scale is None else scale, max(softcap, 0)
    y = general_attention(
        q if isinstance(diagonal, int | None) else lifted(q), k, v, mask, scale=scale, diagonal=diagonal, cap=cap
    )
    y = reshaped(y.transpose(0, 2, 1, 3), (batch, queries, heads * v.shape[3])) if is_flat else y
    if not wants_scores:
        return y, k, v
    stages = dict(enumerate(_stages(q, k, mask, scale, cap)))
    return y, k, v, in_dtype(choice("qk_matmul_output_mode", qk_matmul_output_mode, stages), q.dtype)
