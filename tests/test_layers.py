"""Layers: setup, forward, and gradients against finite differences."""

import ml_dtypes
import numpy as np
import pytest

import numbanet as nn
from numbanet.layers import (
    LRN,
    Activation,
    Attention,
    BatchNorm,
    Conv,
    ConvTranspose,
    Dense,
    Flatten,
    GlobalPooling,
    GroupNorm,
    Layer,
    LayerNorm,
    Parallel,
    Pooling,
    Resize,
    RMSNorm,
    Sequential,
    Softmax,
)

from .network_cases import Weights, assert_close, residual_network, u_net


class Gain(Layer):
    """A user's layer in NumPy, which makes its weights in `setup`."""

    setups = 0

    def setup(self, sample_shape):
        self.params, self.setups = [np.full(sample_shape, 2.0)], self.setups + 1
        return sample_shape

    def forward(self, x, training=False):
        self.x = x
        return x * self.params[0]

    def backward(self, dy):
        return dy * self.params[0], [(dy * self.x).sum(axis=0)]


class Difference(Layer):
    def forward(self, x, training=False):
        return x[0] - x[1]

    def backward(self, dy):
        return (dy, -dy), []


class Wrapper(Layer):
    """Gives the gradients of its part itself."""

    def __init__(self, inner):
        self.inner = inner

    def forward(self, x, training=False):
        return self.inner(x, training)

    def backward(self, dy):
        return self.inner.backward(dy)


def check_gradients(layer, shape):
    make = Weights(np.float64)
    x = make.normal(*shape)
    dy = make.normal(*layer.forward(x, training=True).shape)
    dx, gradients = layer.backward(dy)
    for array, gradient in zip([x, *layer.params], [dx, *gradients], strict=True):
        assert gradient.shape == array.shape
        direction, start, losses = make.normal(*array.shape), array.copy(), []
        for step in (1e-6, -1e-6, 0):
            array[...] = start + step * direction
            losses.append(np.sum(layer.forward(x, training=True) * dy))
        assert np.sum(gradient * direction) == pytest.approx((losses[0] - losses[1]) / 2e-6, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("build", [residual_network, u_net])
@pytest.mark.parametrize(("data_format", "shape"), [(None, (2, 3, 8, 8)), ("NHWC", (2, 8, 8, 3))])
def test_gradients_of_whole_networks(build, data_format, shape):
    check_gradients(build(Weights(np.float64), data_format), shape)


LAYERS = {
    "conv": lambda make: make.conv(2, 6, stride=2, groups=2, padding_mode="reflect", scale=0.5),
    "conv with activation": lambda make: make.conv(4, 3, activation=("leaky_relu", 0.3), algorithm="accurate"),
    "conv HWIO": lambda make: Conv(make.normal(2, 3, 4, 5), filter_format="HWIO", padding="same"),
    "transposed": lambda make: ConvTranspose(
        make.normal(4, 3, 3, 3), make.normal(6), stride=2, groups=2, padding="same"
    ),
    "output padding": lambda make: ConvTranspose(make.normal(4, 3, 3, 3), stride=2, padding=1, output_padding=1),
    "long output padding": lambda make: ConvTranspose(make.normal(4, 3, 3, 3), dilation=2, output_padding=1),
    "dense": lambda make: make.dense(6, 3, activation="tanh", scale=2),
    "pooling": lambda make: Pooling(3, stride=2, padding=1, round_mode="ceil"),
    "global maximum": lambda make: GlobalPooling(mode="max", keepdims=False),
    "gated": lambda make: Activation("glu", axis=1),
    "softmax": lambda make: Softmax(mode="channel"),
    "log softmax": lambda make: Softmax(2, algorithm="log"),
    "lrn": lambda make: LRN(3, alpha=0.5),
    "resize": lambda make: Resize((7, 4), method="cubic"),
    "norm of vectors": lambda make: Sequential(Flatten(), make.norm(120)),
    "excitation": lambda make: Parallel(
        Sequential(), Sequential(GlobalPooling(), make.conv(4, 4, 1)), merge="multiply"
    ),
    "three branches": lambda make: Parallel(Sequential(), make.conv(4, 1), Activation("tanh")),
    "layer norm": lambda make: Sequential(LayerNorm(make.normal(6), make.normal(6)), LayerNorm(bias=make.normal(6))),
    "rms norm": lambda make: RMSNorm(make.normal(5, 6), axis=(2, 3)),
    "group norm": lambda make: GroupNorm(2, make.normal(4), make.normal(4), activation="silu"),
    "concatenation": lambda make: Parallel(Sequential(), Activation("tanh"), merge="concat"),
    "user's layers": lambda make: Sequential(Parallel(Gain(), make.conv(4, 4), merge=None), Difference()),
}


@pytest.mark.parametrize("name", LAYERS)
def test_gradients_of_each_layer(name):
    check_gradients(LAYERS[name](Weights(np.float64)), (2, 4, 5, 6))


def test_attention_is_its_formula():
    make = Weights(np.float64)
    w_qkv, w_out, bias, x = make.normal(12, 5), make.normal(3, 4), make.normal(3), make.normal(2, 6, 5)
    layer = Attention(w_qkv, w_out, 2, bias_out=bias, causal=True)
    q, k, v = (x @ w_qkv.T).reshape(2, 6, 3, 2, 2).transpose(2, 0, 3, 1, 4)
    weights = np.tril(np.exp(q @ k.mT / 2**0.5))
    expected = (weights / weights.sum(-1, keepdims=True) @ v).swapaxes(1, 2).reshape(2, 6, 4) @ w_out.T + bias
    for run in layer, layer.freeze((None, None, 5), x.dtype):
        assert_close(run(x), expected)
    check_gradients(layer, x.shape)


def test_an_embedding_sums_the_gradients_of_repeated_rows():
    layer = nn.layers.Embedding([[1.0, 2], [3, 4], [5, 6]])
    assert layer.setup((4,)) == (4, 2)
    assert layer([[2, 0, 2]], training=True).tolist() == [[[5, 6], [1, 2], [5, 6]]]
    dx, (dtable,) = layer.backward([[[1, 2], [10, 20], [100, 200]]])
    assert (dx.tolist(), dtable.tolist()) == ([[0, 0, 0]], [[10, 20], [0, 0], [101, 202]])
    assert layer.freeze((None,), "int64")([1]).tolist() == [[3, 4]]


def test_dropout_draws_a_new_mask_in_each_training_forward():
    layer, x = nn.layers.Dropout(0.75, seed=1), np.ones((100, 100), np.float32)
    first, second = layer(x, training=True), layer(x, training=True)
    assert set(np.unique(first)) == {0, 4} and 0.23 < np.mean(first == 4) < 0.27 and (first != second).any()
    np.testing.assert_array_equal(layer.backward(x)[0], second, strict=True)
    np.testing.assert_array_equal(nn.layers.Dropout(0.75, seed=1)(x, training=True), first)
    for run in layer, layer.freeze(x.shape):
        np.testing.assert_array_equal(run(x), x)
    assert not nn.layers.Dropout(1)(x * np.inf, training=True).any()
    gradient = nn.grad(lambda x: layer(x, training=True).sum())
    assert (gradient(x) != gradient(x)).any()
    for function in gradient, lambda given: given * layer(x, training=True):
        with pytest.raises(TypeError, match="same cells"):
            nn.plan(function, nn.Input(x.shape))


def test_integer_data_has_the_gradient_that_floats_would():
    network = Sequential(Pooling(2), Flatten(), Dense([[3.0]]))
    network([[[[1, 5], [2, 3]]]], training=True)
    dx, (dw,) = network.backward([[2]])
    assert (dx.tolist(), dw.tolist()) == ([[[[0, 6], [0, 0]]]], [[10]])


def test_only_a_setup_of_the_users_own_ties_a_layer_to_a_shape():
    layer, x = Pooling(2), np.arange(96, dtype=np.float32).reshape(3, 2, 4, 4)
    assert layer.setup((2, 4, 4)) == (2, 2, 2)
    for batch in (3, 1, 0):
        np.testing.assert_array_equal(layer(x[:batch]), x[:batch, :, 1::2, 1::2])
    assert Dense(np.ones((2, 3)))(np.ones(3)).tolist() == [3, 3]
    network = Sequential(Wrapper(layer), Wrapper(Gain()))
    network(x)
    with pytest.raises(ValueError, match=r"setup\(\(2, 1, 2\)\)"):
        network(x[:, :, :2])
    assert network.setup((2, 2, 4)) == network(x[:, :, :2]).shape[1:] == (2, 1, 2)
    dx, gradients = layer.backward(np.ones_like(layer(x[:, :, :2], training=True)))
    assert gradients == []
    np.testing.assert_array_equal(dx, np.broadcast_to([[0, 0, 0, 0], [0, 1, 0, 1]], (3, 2, 2, 4)))


def test_a_failed_setup_names_the_layer_and_keeps_the_old_shape():
    network, x = residual_network(Weights()), Weights().normal(1, 3, 8, 8)
    before = network(x)
    with pytest.raises(ValueError, match="in layer 0 of a Sequential, a Conv"):
        network.setup((5, 8, 8))
    np.testing.assert_array_equal(network(x), before)


@pytest.mark.parametrize("layer", [Flatten(), Sequential(Activation("relu")), Gain()])
def test_backward_needs_a_training_forward_and_its_shape(layer):
    layer(np.ones((2, 3)))
    with pytest.raises(RuntimeError, match="training=True"):
        layer.backward(np.ones((2, 3)))
    layer(np.ones((2, 3)), training=True)
    with pytest.raises(ValueError, match="dy has shape"):
        layer.backward(np.ones((3, 2)))


def test_layers_own_their_weights_and_see_changes_to_them():
    w, x = np.ones((2, 3), np.float32), np.ones((1, 3), np.float32)
    layer = Dense(w, [0, 1])
    w[...] = 5
    assert layer(x).tolist() == [[3, 4]]
    layer.params[0] *= 2
    assert layer(x).tolist() == [[6, 7]]
    assert layer(x).dtype == np.float32


def test_the_caller_may_overwrite_arrays_between_forward_and_backward():
    make = Weights()
    network, x, dy = Sequential(make.dense(3, 4), Softmax()), make.normal(2, 3), make.normal(2, 4)
    y = network(x, training=True)
    _, (wanted, _) = network.backward(dy)
    network(x + 1)
    x[...], y[...] = 0, 0
    np.testing.assert_array_equal(network.backward(dy)[1][0], wanted)


@pytest.mark.parametrize("layer", [Sequential(), Flatten(), Parallel(Sequential())])
def test_results_are_new_arrays(layer):
    x = np.ones((2, 3), np.float32)
    assert not np.shares_memory(layer(x), x)
    layer(x, training=True)
    assert not np.shares_memory(layer.backward(x)[0], x)


def test_batch_norm_moves_its_statistics_in_place_with_the_unbiased_variance():
    layer = BatchNorm([1.0], [0.0], [0.0], [1.0], momentum=0.5, eps=0)
    mean, var = layer.state
    x = np.array([[1.0], [5.0]])
    assert_close(layer(x, training=True), [[-1], [1]])
    assert (mean.tolist(), var.tolist()) == ([1.5], [4.5])
    assert_close(layer(x), (x - 1.5) / 4.5**0.5)
    with pytest.raises(ValueError, match="no variance"):
        layer(x[:1], training=True)
    assert (mean.tolist(), var.tolist()) == ([1.5], [4.5])


def test_a_format_is_inherited_only_by_layers_that_name_none():
    inner = Sequential(Pooling(2), Sequential(Pooling(2), data_format="NCHW"), Pooling(2, data_format="NCHW"))
    assert Sequential(inner, data_format="NHWC").setup((8, 16, 12)) == (4, 2, 3)


def test_unmerged_branches_give_and_take_tuples():
    layer, x = Parallel(Sequential(), Flatten(), merge=None), np.ones((2, 3, 4))
    assert layer.setup((3, 4)) == ((3, 4), (12,))
    first, second = layer(x, training=True)
    assert not np.shares_memory(first, second)
    np.testing.assert_array_equal(layer.backward((first, 2 * second))[0], 3 * x)
    with pytest.raises(TypeError, match="merge them first"):
        Sequential(layer, Activation("relu"))(x)


def test_a_users_setup_runs_once():
    implicit, explicit = Gain(), Gain()
    explicit.setup((3,))
    for layer in (implicit, explicit, implicit):
        assert layer.forward(np.ones((1, 3))).tolist() == [[2, 2, 2]]
        assert layer.setups == 1
    Sequential(explicit)(np.ones((1, 3)))
    assert explicit.setups == 1


def test_a_subclass_may_call_its_base_on_another_shape():
    class PaddedPooling(Pooling):
        def forward(self, x, training=False):
            return super().forward(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), training)

    assert Sequential(PaddedPooling(2))(np.ones((1, 1, 2, 2))).tolist() == [[[[1, 1], [1, 1]]]]


both_halves = pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])


@both_halves
@pytest.mark.parametrize("given_in_half", [False, True])
def test_batch_norm_trains_on_half_precision_with_float32_statistics(half, given_in_half):
    layer = BatchNorm(*np.array([[1], [0], [0], [1]], half if given_in_half else np.float32))
    y = layer(np.array([[-300], [300]], half), training=True)
    assert y.dtype == half and y.tolist() == [[-1], [1]]
    assert layer.state[1] == pytest.approx([18000.9], rel=1e-6)
    np.testing.assert_array_equal(layer.backward([[0], [1]])[1], np.float32([[1], [1]]), strict=True)


@both_halves
@pytest.mark.parametrize("given_in_half", [False, True])
def test_dense_gives_float32_gradients_for_half_precision(half, given_in_half):
    layer = Dense(*[np.ones(shape, half if given_in_half else np.float32) for shape in ((1, 1), 1)])
    y = layer(np.full((1001, 1), 3, half), training=True)
    dx, (dw, dbias) = layer.backward(np.full(y.shape, 127))
    assert y.dtype == dx.dtype == half
    assert dw.dtype == dbias.dtype == layer.params[0].dtype == np.float32
    assert (dw.item(), dbias.item()) == (3 * 127127, 127127)


def test_dense_does_not_round_its_weights_to_half_precision():
    layer, x = Dense(np.float32([[2**17, 1 - 2**17]])), np.float16([[0.25, 0.25]])
    for y in layer(x), layer(x, training=True), layer.freeze(x.shape, x.dtype)(x):
        np.testing.assert_array_equal(y, np.float16([[0.25]]), strict=True)
    assert layer.backward([[2**-10]])[0].tolist() == [[128, -128]]


class Embedding(Layer):
    def __init__(self):
        self.params, self.batches = [np.arange(8, dtype=np.float32).reshape(4, 2)], 0

    def forward(self, x, training=False):
        self.batches += 1
        return self.params[0][x]


def test_a_users_forward_sees_only_real_batches():
    alone, inner, x = Embedding(), Embedding(), [[3, 0, 1]]
    network = Sequential(Parallel(Sequential(inner)), Flatten(), Dense(np.ones((1, 6))))
    assert alone(x).tolist() == [[[6, 7], [0, 1], [2, 3]]]
    assert network(x).tolist() == [[19]]
    assert alone.batches == inner.batches == 1
    assert alone([[1, 2]]).shape == (1, 2, 2)


def test_a_first_batch_that_fails_names_the_layer_and_fixes_no_shape():
    network = Sequential(Embedding(), Flatten(), Dense(np.ones((1, 6))))
    with pytest.raises(ValueError, match="in layer 2 of a Sequential, a Dense"):
        network([[1, 2]])
    assert network([[0, 0, 0]]).tolist() == [[3]]


def test_an_explicit_setup_finds_data_that_forward_takes():
    class Inverse(Layer):
        def forward(self, x, training=False):
            return np.linalg.inv(x[:, :, None] * np.eye(x.shape[1]))

    assert Sequential(Embedding(), Flatten()).setup((3,)) == (6,)
    assert Inverse().setup((3,)) == (3, 3)
    with pytest.raises(IndexError, match="made-up batches"):
        Inverse().setup(())
    with pytest.raises(TypeError, match="Embedding cannot be frozen"):
        Embedding().freeze((1, 3), "int64")


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: Pooling(2, strides=2), TypeError, "no option 'strides'.*stride"),
        (lambda: Conv(np.ones((1, 1, 1)), out=None), TypeError, "no option 'out'"),
        (lambda: Dense(np.ones(3)), ValueError, r"\[out, in\]"),
        (lambda: Dense(np.ones((2, 3)))(np.ones((1, 4))), ValueError, "last axis of 3"),
        (lambda: Sequential([Flatten()]), TypeError, "argument of its own"),
        (lambda: Sequential(*[Flatten()] * 2), ValueError, "appears twice"),
        (lambda: Parallel(Flatten(), merge="sum"), ValueError, "'concat'"),
        (lambda: Parallel(Flatten(), Sequential()).setup((2, 2)), ValueError, "same number of axes"),
        (lambda: Pooling(2, data_format="HWC").setup((4, 4)), ValueError, "no batch axis"),
        (lambda: BatchNorm([1], [0], [0], [1], momentum=2), ValueError, "momentum"),
        (lambda: nn.layers.Dropout(1.5), ValueError, "rate"),
        (lambda: Attention(np.ones((9, 4)), np.ones((4, 3)), 2), ValueError, "2 heads"),
        (lambda: Attention(np.ones((6, 4)), np.ones((4, 2)), 2, np.ones(2)), ValueError, "bias_qkv"),
        (lambda: nn.plan(Weights().norm(2), nn.Input((3, 2)), True), TypeError, "running statistics"),
        (lambda: nn.plan(Difference(), nn.Input((3, 2)), True), TypeError, "backward of its own"),
        (lambda: Flatten()(3.0), ValueError, "batch"),
        (lambda: nn.layers.Layer()(np.ones((1, 1))), NotImplementedError, "forward"),
    ],
)
def test_mistakes_are_named(build, error, message):
    with pytest.raises(error, match=message):
        build()
