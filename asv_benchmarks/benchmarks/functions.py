"""Whole functions, which numbanet plans and its peers run eagerly. `gelu` is each library's own."""


def chain(x, *, gelu):
    """Six elementwise operations."""
    return (x * 2 + 1).clip(0) * 0.5 - abs(x)


def dense(x, w, *, gelu):
    return x @ w


def dense_gelu(x, w, bias, *, gelu):
    return gelu(x @ w + bias)


def gated_unit(x, w_gate, w_up, w_down, *, gelu):
    """A transformer's feed-forward block, with its residual."""
    return x + (gelu(x @ w_gate) * (x @ w_up)) @ w_down


FUNCTIONS = {function.__name__: function for function in (chain, dense, dense_gelu, gated_unit)}
