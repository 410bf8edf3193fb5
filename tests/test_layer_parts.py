"""Layers of the user's that hold other layers."""

import copy

import numpy as np
import pytest

import numbanet as nn
from numbanet.layers import Activation, Dense, Layer, Sequential

from .network_cases import Weights, assert_close
from .test_layers import Gain, Wrapper, check_gradients


class Chain(Layer):
    """Holds its layers in every kind of place, some of them twice, and leaves their gradients to be gathered."""

    def __init__(self, make):
        self.first = make.dense(3, 3)
        self.params.append(make.normal(3))
        self.more = [{"norm": (make.norm(3),)}, [[make.dense(3, 3, activation="tanh")]], self.first]
        self.more.append(self.more)
        self.unused = {make.dense(3, 3)}

    def _used(self):
        return self.first, self.more[0]["norm"][0], self.more[1][0][0]

    def forward(self, x, training=False):
        x = nn.add(x, self.params[0])
        for layer in self._used():
            x = layer(x, training)
        return x

    def backward(self, dy):
        for layer in reversed(self._used()):
            dy, _ = layer.backward(dy)
        return dy, [dy.sum(axis=0)]


def ids(arrays):
    return list(map(id, arrays))


def test_the_arrays_of_parts_are_listed_once_and_trained():
    chain = Chain(Weights(np.float64))
    network, parts = Sequential(Wrapper(chain), Activation("tanh")), [*chain._used(), *chain.unused]
    assert ids(network.params[1:]) == ids(array for part in parts for array in part.params)
    assert ids(network.state) == ids(parts[1].state)
    check_gradients(network, (5, 3))
    x = Weights(np.float64).normal(5, 3)
    assert_close(network.freeze(x.shape, x.dtype)(x), network(x))


def test_a_part_may_refer_to_its_holders():
    make = Weights(np.float64)
    inner, outer = Chain(make), Wrapper(Sequential(make.dense(3, 3)))
    network = Sequential(make.dense(3, 3), Sequential(inner, outer))
    listed = ids(network.params)
    inner.network = network
    network = Sequential(network, data_format="NHWC")
    assert ids(network.params) == listed and inner.first.data_format == "NHWC"
    check_gradients(network, (5, 3))
    assert len(copy.copy(network).params) == len(copy.deepcopy(network).params) == len(listed)


def test_a_list_of_params_that_the_user_has_made_keeps_its_order():
    make = Weights()
    layer = Wrapper([make.dense(1, 1), make.dense(1, 1)])
    first, second = layer.inner
    layer.params += second.params
    layer.params.extend(first.params)
    assert ids(layer.params) == ids(second.params + first.params)
    layer.params = [make.normal(1)]
    layer.params[0] = own = make.normal(1)
    layer.params[1] += 1
    assert ids(layer.params) == ids([own, *first.params, *second.params])
    with pytest.raises(TypeError, match="in place"):
        layer.params[1] = own


def test_subclasses_of_layers_may_hold_more():
    class Adapted(Dense):
        def forward(self, x, training=False):
            return self.adapter(super().forward(x, training), training)

        def backward(self, dy):
            return super().backward(self.adapter.backward(dy)[0])

    class Shifted(Sequential):
        def forward(self, x, training=False):
            return super().forward(x, training) + self.params[0]

        def backward(self, dy):
            dx, gradients = super().backward(dy)
            return dx, [dy.sum(axis=0), *gradients]

    make = Weights(np.float64)
    network = Shifted(Adapted(make.normal(3, 3)))
    network.params, network.layers[0].adapter = [make.normal(3)], make.dense(3, 3)
    assert len(network.params) == 4
    check_gradients(network, (5, 3))


def test_a_copy_ties_weights_and_a_layer_at_two_places_is_refused():
    dense = Weights(np.float64).dense(3, 3, activation="tanh")
    tied = Sequential(dense, Wrapper(copy.copy(dense)))
    assert ids(tied.params) == ids(dense.params)
    check_gradients(tied, (5, 3))
    for shared in dense, Gain():
        network = Sequential(Wrapper(shared), Wrapper(shared))
        y = network(np.ones((2, 3)), training=True)
        with pytest.raises(RuntimeError, match=r"two places.*copy\.copy"):
            network.backward(y)
