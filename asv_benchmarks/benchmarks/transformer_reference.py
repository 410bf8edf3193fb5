"""What attention, the normalisations and embeddings should give, in plain NumPy."""

import numpy as np

from .problem import EPS


def _weights(q: np.ndarray, k: np.ndarray, causal: bool) -> np.ndarray:
    """Of one head."""
    weights = np.exp(q @ k.T / np.sqrt(q.shape[-1]))
    weights = np.tril(weights) if causal else weights
    return weights / weights.sum(-1, keepdims=True)


def attention(q, k, v, causal=False):
    y, sharing = np.empty_like(q), q.shape[1] // k.shape[1]
    for entry, head in np.ndindex(q.shape[:2]):
        y[entry, head] = _weights(q[entry, head], k[entry, head // sharing], causal) @ v[entry, head // sharing]
    return y


def attention_backward(q, k, v, dy, causal=False):
    dq, dk, dv = map(np.empty_like, (q, k, v))
    for head in np.ndindex(q.shape[:2]):
        weights = _weights(q[head], k[head], causal)
        dweights = dy[head] @ v[head].T
        dscores = weights * (dweights - (weights * dweights).sum(-1, keepdims=True)) / np.sqrt(q.shape[-1])
        dq[head], dk[head], dv[head] = dscores @ k[head], dscores.T @ q[head], weights.T @ dy[head]
    return dq, dk, dv


def _mean(x: np.ndarray) -> np.ndarray:
    return x.mean(-1, keepdims=True)


def _deviation(x: np.ndarray) -> np.ndarray:
    return np.sqrt(_mean(x * x) + EPS)


def rms_norm(x, scale=1):
    return x / _deviation(x) * scale


def rms_norm_backward(x, dy, scale=1):
    unit = rms_norm(x)
    return (dy * scale - unit * _mean(dy * scale * unit)) / _deviation(x), (dy * unit).sum(0)


def layer_norm(x, scale=1, bias=0):
    return rms_norm(x - _mean(x), scale) + bias


def layer_norm_backward(x, dy, scale=1):
    dx, dscale = rms_norm_backward(x - _mean(x), dy, scale)
    return dx - _mean(dx), dscale, dy.sum(0)


def group_norm(x, scale, bias, groups):
    return layer_norm(x.reshape(len(x) * groups, -1)).reshape(x.shape) * scale[:, None, None] + bias[:, None, None]


def group_norm_backward(x, dy, scale, groups):
    rows, scaled = (array.reshape(len(x) * groups, -1) for array in (x, dy * scale[:, None, None]))
    dx, unit = layer_norm_backward(rows, scaled)[0].reshape(x.shape), layer_norm(rows).reshape(x.shape)
    return dx, (dy * unit).sum((0, 2, 3)), dy.sum((0, 2, 3))


def take_backward(dy, indices, x_shape):
    dx = np.zeros(x_shape, dy.dtype)
    np.add.at(dx, indices, dy)
    return dx


FUNCTIONS = {
    function.__name__: function
    for function in (
        *(attention, attention_backward, rms_norm, rms_norm_backward, layer_norm, layer_norm_backward),
        *(group_norm, group_norm_backward, take_backward),
    )
}
