"""Layers of the user's that have no `backward`, and the names of a network's arrays."""

import copy
import gc
import io
import pickle
import weakref
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import numbanet as nn
from numbanet.layers import Activation, Dense, Embedding, Layer, LayerNorm, Parallel, Sequential

from .network_cases import Weights, assert_close
from .test_layer_parts import ids
from .test_layers import Gain, check_gradients


class Cell(Layer):
    """Reaches its params in every way, and uses a part twice."""

    def __init__(self, make):
        self.params = w, log_gain, shift, _ = [make.normal(3, 3), make.normal(3), make.normal(3), make.normal(2)]
        self.w, self.held, self.shifted = w, {"gains": (SimpleNamespace(log=log_gain),)}, lambda x: x + shift
        self.dense, self.norm, self.passes = make.dense(3, 3, activation="tanh"), make.norm(3), 0

    def forward(self, x, training=False):
        self.passes += 1
        self.hidden = self.dense(self.dense(x @ self.w.T), training) * np.exp(self.held["gains"][0].log)
        return self.shifted(self.norm(self.hidden, training)) @ self.dense.params[0]


def test_a_forward_that_can_be_planned_needs_no_backward():
    layer = Cell(Weights(np.float64))
    params, mean, size = ids(layer.params), layer.state[0].copy(), len(pickle.dumps(layer.params + layer.state))
    layer(Weights(np.float64).normal(500, 3), training=True)
    assert ids(layer.params) == params and layer.w is layer.params[0] and layer.passes == 1
    assert_close(layer.state[0], 0.9 * mean + 0.1 * layer.hidden.mean(0))
    check_gradients(Sequential(layer, Activation("tanh")), (5, 3))
    layer.shifted = None
    assert len(pickle.dumps(layer)) < size + 2000


class Rounded(Layer):
    """Needs real arrays, and passes gradients straight through."""

    def forward(self, x, training=False):
        return np.round(x, 1)

    def backward(self, dy):
        return dy, []


class Around(Layer):
    def __init__(self, function, *parts):
        self.function, self.parts = function, parts

    def forward(self, x, training=False):
        return self.function(x, training, *self.parts)


def test_a_part_keeps_a_backward_of_its_own():
    x = np.array([[0.12, 0.26]])
    layer = Around(lambda x, training, part: part(x, training) * part(2 * x, training), Rounded())
    assert_close(layer.backward(np.ones_like(layer(x, training=True)))[0], [[0.2 + 0.2, 0.5 + 0.6]])
    assert_close(nn.grad(lambda x: layer(x, training=True).sum())(x), [[0.4, 1.1]])
    check_gradients(Around(lambda x, training, part: part(x, training) * np.exp(part.params[0]), Gain()), (5, 3))
    check_gradients(Around(lambda x, training, part: x * part(x), Gain()), (5, 3))
    twice = Around(lambda x, training, part: part(part(x, training), training), Gain())
    with pytest.raises(RuntimeError, match="two places"):
        twice.backward(twice(x, training=True))


def test_subclasses_may_override_either_method():
    class Residual(Sequential):
        def forward(self, x, training=False):
            return x + super().forward(x, training)

    class Doubled(Dense):
        def backward(self, dy):
            return super().backward(2 * dy)

    make = Weights(np.float64)
    check_gradients(Residual(make.dense(3, 3), Parallel(Gain(), Sequential(), merge="multiply")), (5, 3))
    layer = Doubled([[3.0]])
    dx, (dw,) = layer.backward(layer([[1.0]], training=True))
    assert (dx.item(), dw.item()) == (18, 6)


def test_integers_may_index_params_and_the_arrays_of_parts():
    layer = Around(lambda x, _, rows: (rows.params[0][x] + rows(np.arange(2))) @ rows.params[0].T, Embedding(np.eye(2)))
    assert layer([[1, 1]], training=True).tolist() == [[[1, 1], [0, 2]]]
    assert layer.backward([[[1, 0], [0, 0]]])[1][0].tolist() == [[2, 1], [1, 0]]


class Stale(Layer):
    def __init__(self):
        self.params = [np.ones((3, 3))]
        self.transposed = self.params[0].T

    def forward(self, x, training=False):
        return x @ self.transposed


class Late(Layer):
    def forward(self, x, training=False):
        self.params = self.params or [np.ones(3)]
        return x * self.params[0]


def test_a_forward_that_cannot_be_recorded_still_runs_and_backward_says_why():
    x, norm, twin = Weights(np.float64).normal(4, 3), Weights().norm(3), Weights().norm(3)
    sorting = Around(lambda x, training, part: np.sort(part(x, training)), norm)
    assert_close(sorting(x, training=True), np.sort(twin(x, training=True)))
    assert_close(norm.state[0], twin.state[0])
    for layer, reason in (sorting, "np.sort"), (Stale(), "view of a param"), (Late(), "makes params in forward"):
        with pytest.raises(NotImplementedError, match=reason):
            layer.backward(layer(x, training=True))


GLOBAL = np.ones(3)


class Doubler:
    def __init__(self, w):
        self.w = w

    def doubled(self):
        return self.w * 2


@pytest.mark.parametrize("way", ["closure", "global", "object", "method", "view"])
def test_what_numpy_makes_of_a_param_never_loses_its_gradient_silently(way):
    w, helper = GLOBAL, Doubler(GLOBAL)
    ways = {"closure": lambda: w * 2, "global": lambda: GLOBAL * 2, "object": lambda: helper.doubled()}
    ways |= {"method": helper.doubled, "view": lambda view=w[::-1]: view * 2}
    doubled = ways[way]
    layer = Around(lambda x, training: x * doubled() + x * layer.params[0])
    layer.params = [w]
    assert layer(np.ones((1, 3)), training=True).tolist() == [[3, 3, 3]]
    with pytest.raises(NotImplementedError, match="read the param from an attribute"):
        layer.backward(np.ones((1, 3)))


def test_an_object_that_forward_does_not_use_may_hold_params():
    layer = Around(lambda x, training: x * layer.params[0] * 2.0)
    layer.params, layer.optimiser = [GLOBAL], Doubler(GLOBAL)
    assert layer.backward(layer(np.ones((1, 3)), training=True))[1][0].tolist() == [4, 4, 4]


def test_a_training_forward_frees_what_the_last_one_kept_at_once():
    layer, x = Cell(Weights(np.float64)), np.eye(3)
    gc.disable()
    try:
        layer(x, training=True)
        hidden = weakref.ref(layer.hidden)
        layer(x, training=True)
        assert hidden() is None
    finally:
        gc.enable()


def network_of(make):
    shared = make.dense(3, 3)
    inner = Around(None, {"tied": copy.copy(shared)}, LayerNorm(bias=make.normal(3)))
    inner.params, inner.state = [make.normal(2, 3).T], [np.zeros((), np.int64)]
    return Sequential(shared, Activation("relu"), Parallel(Sequential(), make.norm(3)), inner)


def test_arrays_are_stored_and_loaded_by_name():
    make, file = Weights(), io.BytesIO()
    network, other = network_of(make), network_of(make)
    named, before = network.named_arrays(), ids(other.params)
    norm = [f"2.1.{name}" for name in ("scale", "bias", "mean", "var")]
    assert list(named) == ["0.w", "0.bias", *norm, "3.params.0", "3.state.0", "3.parts.1.bias"]
    assert named["0.w"] is network.params[0] and all(array.flags.c_contiguous for array in named.values())
    np.savez(file, **named)
    other.load_arrays(np.load(io.BytesIO(file.getvalue())))
    assert ids(other.params) == before
    for got, expected in zip(other.params + other.state, network.params + network.state, strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)
    scale, bias = named["2.1.scale"].copy(), named["2.1.bias"].copy()
    network.load_arrays(named | {"2.1.scale": named["2.1.bias"], "2.1.bias": named["2.1.scale"]})
    assert (named["2.1.scale"] == bias).all() and (named["2.1.bias"] == scale).all()


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"2.1.var": None}, ValueError, "missing: '2.1.var'"),
        ({"4.w": 1}, ValueError, "unknown: '4.w'"),
        ({"3.parts.1.bias": np.ones(1)}, ValueError, r"'3.parts.1.bias' has shape \(1,\)"),
        ({"3.state.0": 0.5}, TypeError, "dtype float64"),
        ({"2.1.var": np.ones(3, complex)}, TypeError, "complex"),
    ],
)
def test_bad_arrays_are_refused_before_any_is_loaded(change, error, message):
    network = network_of(Weights())
    arrays = {name: array + 1 for name, array in network.named_arrays().items()} | change
    with pytest.raises(error, match=message):
        network.load_arrays({name: array for name, array in arrays.items() if array is not None})
    assert (network.params[0] != arrays["0.w"]).all()


def test_layers_in_a_set_have_no_names_and_those_of_an_old_pickle_have():
    with pytest.raises(TypeError, match="a set has no order"):
        Around(None, {Dense([[1]]), Dense([[2]])}).named_arrays()
    network = pickle.loads((Path(__file__).parent / "data" / "layers.pickle").read_bytes())[0]
    assert [name.split(".")[-1] for name in network.named_arrays()] == ["w", "bias", "scale", "bias", "mean", "var"]
