"""A plan works out only the part of a result that is read."""

import numpy as np
import pytest

import numbanet as nn

from .test_patterns import G, W, X, agrees, transformer_block


@pytest.mark.parametrize("open_axes", [(), (0, 1)])
@pytest.mark.parametrize("rows", [0, -1, slice(2, 5), slice(None, None, -3)])
def test_only_the_rows_that_are_read_pass_through_the_last_block(rows, open_axes):
    plan = agrees(lambda x: transformer_block(x)[:, rows], X, open_axes=open_axes)
    products = [record for record in plan.profile(X) if record.operation.startswith("matmul")]
    assert [np.prod(record.shapes[0]) for record in products[-3:]] == [X[:, rows].size] * 3


@pytest.mark.parametrize(
    "function",
    [
        lambda x: nn.matmul(x, x, x[0], transpose_a=True),
        lambda x: (x @ W[0] + X[0]) * x[:, :1] + x[..., :1],
        lambda x: nn.layer_norm(x @ W[0], axis=1),
        lambda x: nn.softmax(x @ W[0], axis=0),
        lambda x: (y := x @ W[0]) + y.mT,
        lambda x: (y := x @ W[0]) + y[::-1, ::-1],
        lambda x: (x @ W[0]).reshape(20, 3, 20),
        lambda x: (x @ W[0]).reshape(3, 20, 2, 10).transpose(1, 0, 3, 2),
        lambda x: W[0] @ x,
        lambda x: (x.reshape(-1, 20) @ W[0] + X.reshape(-1, 20)).reshape(x.shape),
        lambda x: (x.reshape(6, 10, 20) @ W[0]).reshape(2, 6, 5, 20),
        lambda x: x @ G,
        lambda x: (y := x @ W[0]) @ y,
        lambda x: nn.attention((x @ W[0])[None], x[None], x[None], mask=X[0] > 0)[0],
        lambda x: nn.attention((x @ W[0])[None], x[None], x[None], mask=X[0, :3, :3], data_format="BSHD"),
        lambda x: nn.attention((x @ W[0])[None], x[None], x[None], causal=True),
    ],
)
def test_a_part_of_a_result_is_the_same_however_early_it_is_cut(function):
    for axis in range(function(X).ndim):
        agrees(lambda x, axis=axis: function(x)[(slice(None),) * axis + (slice(-1, None),)], X)


def test_an_early_cut_keeps_the_errors_and_empty_results_of_open_sizes():
    def dense(x):
        return (x.reshape(-1, 20) @ W[0]).reshape(x.shape)

    for x in X[:, :3], X[:, :0], X[:0]:
        agrees(lambda x: dense(x)[:, 5:7], x, open_axes=(0, 1))
    agrees(lambda x, y: (np.concatenate([x, y], 1) @ W[0])[:, :1], X[:, :0], X[:, :0], open_axes=[1])
    with pytest.raises(ValueError, match="cannot reshape"):
        nn.plan(lambda x: dense(x)[:, 5], nn.Input((None, None, 20)))(X[:, :3])
