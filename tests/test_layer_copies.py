"""Pickles and copies of layers hold parameters, state and options, and nothing of the last batch."""

import copy
import pickle
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import numbanet as nn
from numbanet.layers import LRN, Layer, Sequential, Softmax

from .network_cases import Weights, assert_close, residual_network, u_net

every_way = pytest.mark.parametrize(
    "duplicate",
    [copy.copy, copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer))],
    ids=["copy", "deepcopy", "pickle"],
)


class Hoarder(Layer):
    """Keeps what passes give it in every kind of place, beside what it must not lose."""

    __slots__ = ("name",)

    def __init__(self):
        self.name, self.table, self.mean, self.steps = "hoarder", np.arange(3.0), 0.0, 0
        self.x, self.mask, self.gradient = None, 1, np.zeros(3)
        self.stack, self.cache = [], {"plans": {}, "fixed": self.table}

    def forward(self, x, training=False):
        if not self.params:
            self.params = [np.random.default_rng().random(3)]
        self.x, self.mask, self.saved, self.undo = x, x > 0, SimpleNamespace(x=x), lambda dy: dy
        self.mean, self.steps = 0.5 * self.mean + 0.5 * x.mean(axis=0), self.steps + 1
        self.stack.append((x, x.shape))
        if x.shape not in self.cache["plans"]:
            self.cache["plans"][x.shape] = nn.plan(nn.add, nn.Input(x.shape, x.dtype), self.table)
        return self.cache["plans"][x.shape](x) + self.params[0]

    def backward(self, dy):
        self.dy, self.gradient = dy, dy.sum(axis=0)
        return self.undo(dy), [self.gradient]


def train(network, x):
    return network.backward(network(x, training=True))


@every_way
@pytest.mark.parametrize("build", [residual_network, u_net])
def test_a_trained_network_is_stored_in_no_more_bytes_than_a_new_one(build, duplicate):
    network, x = Sequential(LRN(3), build(Weights()), Softmax()), Weights().normal(2, 3, 8, 8)
    network(x)
    size = len(pickle.dumps(network))
    dx, _ = train(network, x)
    twin = duplicate(network)
    assert len(pickle.dumps(network)) < size + 100
    assert "_pass" not in vars(twin.layers[0])
    np.testing.assert_array_equal(twin(x), network(x))
    with pytest.raises(RuntimeError, match="training=True"):
        twin.backward(twin(x))
    np.testing.assert_array_equal(train(twin, x)[0], dx)
    assert network.backward(twin(x))[0].shape == x.shape


@every_way
def test_a_users_layer_is_stored_without_what_its_passes_left(duplicate):
    layer, x = Hoarder(), Weights(np.float64).normal(2000, 3)
    network = Sequential(Sequential(layer))
    for _ in range(2):
        train(network, x)
    twin = duplicate(network).layers[0].layers[0]
    assert len(pickle.dumps(network)) < 2000
    assert (twin.name, twin.steps, twin.x, twin.mask, twin.stack) == ("hoarder", 2, None, 1, [])
    assert twin.cache["plans"] == {} and twin.cache["fixed"] is twin.table
    assert not twin.gradient.any() and not {"saved", "undo", "dy"} & set(vars(twin))
    assert_close(twin.mean, 0.75 * x.mean(axis=0))
    assert np.shares_memory(twin.params[0], layer.params[0]) == (duplicate is copy.copy)
    assert len(layer.stack) == 2 and layer.gradient.any()
    np.testing.assert_array_equal(twin(x), layer(x))


def test_passes_that_overlap_leave_nothing_in_a_copy():
    class Waiting(Layer):
        def forward(self, x, training=False):
            self.saved = [x]
            stored.set()
            if len(x) == 1:
                finished.wait(10)
            return x

    layer, stored, finished = Waiting(), threading.Event(), threading.Event()
    first = threading.Thread(target=layer, args=[np.ones((1, 3))])
    first.start()
    stored.wait(10)
    layer(np.ones((2, 3)))
    finished.set()
    first.join()
    assert not hasattr(copy.deepcopy(layer), "saved")


def test_what_is_assigned_between_passes_is_stored():
    layer = Hoarder()
    train(layer, np.ones((2, 3)))
    layer.table, layer.saved = np.ones(3), np.full(3, 7)
    twin = copy.deepcopy(layer)
    assert (twin.table.tolist(), twin.saved.tolist()) == ([1, 1, 1], [7, 7, 7])


def test_layers_that_were_pickled_with_their_activations_still_open():
    stored = (Path(__file__).parent / "data" / "layers.pickle").read_bytes()
    network, x, y = pickle.loads(stored)
    assert_close(network(x), y)
    assert x.tobytes() in stored and x.tobytes() not in pickle.dumps(network)
    assert [gradient.shape for gradient in train(network, x)[1]] == [(2, 2), (2,), (2,), (2,)]
