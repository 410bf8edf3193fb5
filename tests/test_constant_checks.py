"""Indices and labels that are constants of a plan are checked while planning, before anything uses them."""

import numpy as np
import pytest

import numbanet as nn

X = np.float32([[[1, 4, 3, 2]]])
DY = np.float32([[[5, 7]]])

# For each function that indexes: the index's name, and a call with the given array as `x`.
CALLS = {
    "scatter": ("indices", lambda x, i: nn.scatter(x, np.int64([[[1, i]]]), DY, 2)),
    "pool_backward": (
        "indices",
        lambda x, i: nn.pool_backward(x, DY, 2, indices=np.int32([[[1, i]]]), data_format="NCW"),
    ),
    "cross_entropy": ("labels", lambda x, i: nn.cross_entropy(x, [[i]])),
    "cross_entropy_backward": ("labels", lambda x, i: nn.cross_entropy_backward(x, [[i]])),
}


@pytest.mark.parametrize("index", [4, -5, 2**30])
@pytest.mark.parametrize("function", CALLS)
def test_a_bad_constant_is_refused_while_planning(function, index):
    name, call = CALLS[function]
    with pytest.raises(ValueError, match=name):
        nn.plan(call, nn.Input(X.shape), index)


@pytest.mark.parametrize("function", CALLS)
def test_good_constants_give_the_result_of_a_call(function):
    call = CALLS[function][1]
    np.testing.assert_array_equal(nn.plan(call, nn.Input(X.shape), 2)(X), call(X, 2), strict=True)


def test_steps_that_no_input_reaches_do_not_run_on_bad_indices():
    """The mean's counts depend on the indices alone, so they are worked out in advance."""
    with pytest.raises(ValueError, match="indices"):
        nn.plan(nn.scatter, nn.Input(X.shape), np.int64([[[1, 2**40]]]), DY, 2, reduction="mean")


def test_an_empty_array_of_labels_passes_the_check():
    assert nn.cross_entropy(np.ones((0, 4), np.float32), np.int32([])) == 0
