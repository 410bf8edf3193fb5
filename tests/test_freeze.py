"""Frozen networks: what is fused, that the result stays the same, and how they are stored."""

import gc
import io
import pickle
import tracemalloc

import numpy as np
import pytest

import numbanet as nn
from numbanet.layers import (
    LRN,
    Activation,
    BatchNorm,
    Conv,
    ConvTranspose,
    Dense,
    Flatten,
    GlobalPooling,
    Layer,
    Parallel,
    Sequential,
    Softmax,
)

from .network_cases import Weights, assert_close, example, operations, residual_network, resnet18_weights, u_net


class Calls(Layer):
    """A user's layer."""

    def __init__(self, function):
        self.function = function

    def forward(self, x, training=False):
        return self.function(x)


def frozen_operations(network, shape, dtype=np.float32):
    """Freeze the network, and check that the plan computes what the layers do."""
    x, plan = Weights(dtype).normal(*shape), network.freeze(shape, dtype)
    assert isinstance(plan, nn.Plan)
    assert plan.dtype == dtype
    assert_close(plan(x), network(x), {2: 1e-2, 4: 1e-4, 8: 1e-11}[x.itemsize])
    return operations(plan)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_residual_network_needs_one_call_for_each_convolution(dtype):
    fused = ["conv", "pool", "conv", "conv", "global_pool", "matmul"]
    assert frozen_operations(residual_network(Weights()), (2, 3, 8, 8), dtype) == ["permute", *fused]
    assert frozen_operations(residual_network(Weights(), "NHWC", "silu"), (2, 8, 8, 3), dtype) == fused


def test_half_precision():
    assert "conv" in frozen_operations(residual_network(Weights()), (2, 3, 8, 8), np.float16)


def test_a_u_net_is_permuted_only_at_its_ends():
    first, *middle, last = frozen_operations(u_net(Weights()), (2, 3, 8, 8))
    assert first == last == "permute"
    assert not {"permute", "batch_norm", "activation"} & set(middle)


def test_resnet18_is_twenty_convolutions():
    network = example("resnet").build_resnet(resnet18_weights(Weights()))
    expected = ["permute", "conv", "pool", *["conv"] * 19, "global_pool", "matmul"]
    assert frozen_operations(network, (1, 3, 64, 64)) == expected


@pytest.mark.parametrize("layer", [Conv, ConvTranspose])
@pytest.mark.parametrize(("filter_format", "axes"), [("OIHW", (0, 1, 2)), ("OHWI", (0, 2, 1)), ("HWIO", (2, 1, 0))])
def test_batch_norm_folds_into_every_filter_format(layer, filter_format, axes):
    make = Weights()
    w = make.normal(*((6, 2, 3) if layer is Conv else (4, 3, 3))).transpose(axes)
    network = Sequential(layer(w, groups=2, filter_format=filter_format), make.norm(6), make.norm(6))
    assert len(frozen_operations(network, (2, 4, 9))) == 1


def test_batch_norm_folds_into_dense_only_along_its_outputs():
    make = Weights()
    layers = make.dense(4, 4, scale=3), make.norm(4), Activation("hard_tanh", beta=0.5)
    assert frozen_operations(Sequential(*layers), (3, 4)) == ["matmul"]
    assert "batch_norm" in frozen_operations(Sequential(make.dense(4, 4), make.norm(4)), (3, 4, 4))


UNFUSABLE = {
    "norm after activation": lambda make: [make.conv(4, 4, activation="relu"), make.norm(4)],
    "two activations": lambda make: [make.conv(4, 4), Activation("relu"), Activation("tanh")],
    "sum after activation": lambda make: [Parallel(make.conv(4, 4, activation="relu"), Sequential())],
    "norm after sum": lambda make: [Parallel(make.conv(4, 4), Sequential()), make.norm(4)],
    "broadcast sum": lambda make: [Parallel(make.conv(4, 4), GlobalPooling())],
    "result used twice": lambda make: [make.conv(4, 4), Parallel(Activation("relu"), make.norm(4))],
    "doubled": lambda make: [make.conv(4, 4), Parallel(Sequential(), Sequential())],
    "gated": lambda make: [make.conv(4, 8), Activation("glu", axis=1)],
    "softmax kind": lambda make: [make.conv(4, 4), Activation("softmax_stable")],
    "other format": lambda make: [make.conv(4, 4), BatchNorm(*make.statistics(4), data_format="NHWC")],
    "softmax": lambda make: [Softmax(), Softmax(1), Softmax(mode="channel"), LRN(3), Softmax(mode="instance")],
    "flattened": lambda make: [Flatten(), make.dense(64, 3)],
    "reduced": lambda make: [Calls(lambda x: nn.reduce(x, "max", 2)), Calls(lambda x: nn.reduce(x, "sum", 1))],
    "rows": lambda make: [Calls(lambda x: nn.multiply(nn.add(x, np.arange(4, dtype=np.float32)), 2))],
    "lower rank": lambda make: [Calls(lambda x: nn.add(x, nn.reduce(x, "mean", (0, 1))))],
    "moved": lambda make: [Calls(lambda x: nn.permute(nn.pad(x, [(0, 0), (1, 0), (0, 2), (3, 0)]), (0, 3, 1, 2)))],
    "padded all round": lambda make: [Calls(lambda x: nn.pad(x, (1, 2), "reflect"))],
}


@pytest.mark.parametrize("name", UNFUSABLE)
def test_what_must_not_be_fused_or_moved_keeps_its_meaning(name):
    make = Weights()
    frozen_operations(Sequential(make.conv(4, 4), make.conv(4, 4), *UNFUSABLE[name](make)), (2, 4, 4, 4))


def test_a_variance_of_zero_is_not_folded():
    network = Sequential(Dense([[1.0, -1.0]]), BatchNorm([1], [0], [0], [0], eps=0))
    assert network.freeze((1, 2))([[2, 1]]).tolist() == [[np.inf]]


def test_freezing_copies_the_weights_and_leaves_the_layers_alone():
    network, x = Sequential(Weights().dense(64, 64)), Weights().normal(2, 64)
    wanted = network(x, training=True)
    plan = network.freeze(x.shape)
    assert network.freeze((1, 5, 64)).out_shape == (1, 5, 64)
    network.params[0] += 1
    assert_close(plan(x), wanted)
    assert_close(pickle.loads(pickle.dumps(plan))(x), wanted)
    assert network.backward(wanted)[0].shape == x.shape


def test_float64_is_narrowed_only_if_the_dtype_was_named():
    network, x = Dense([[1.0, -1.0]]), np.array([[1e8 + 1, 1e8]])
    plan = network.freeze(x.shape)
    for unnamed in plan, pickle.loads(pickle.dumps(plan)):
        assert unnamed(x.astype(np.float32)).dtype == np.float32
        with pytest.raises(TypeError, match="dtype"):
            unnamed(x)
    assert network.freeze(x.shape, "float32")(x).tolist() == [[0]]
    assert network.freeze(x.shape, "float64")(x).tolist() == [[1]]


def test_the_identity_freezes():
    assert Sequential().freeze((1, 2))([[1, 2]]).tolist() == [[1, 2]]


def test_a_users_block_is_fused_like_any_other():
    class Block(Layer):
        def __init__(self, make):
            self.conv, self.w = make.conv(4, 4), make.filters(4, 4, 3, 3)

        def forward(self, x, training=False):
            y = nn.conv(nn.relu(self.conv(x)), self.w, padding=1)
            return nn.gelu(nn.add(x, y), approximate=True).reshape(len(x), -1)

    block = Block(Weights())
    assert frozen_operations(block, (2, 4, 5, 5)) == ["permute", "conv", "conv", "permute"]
    assert block.setup((4, 6, 6)) == (144,)
    assert block(np.ones((1, 4, 6, 6), np.float32)).shape == (1, 144)


@pytest.mark.parametrize(
    "function",
    [np.tanh, lambda x: x * 2, lambda x: x[:, 0], lambda x: x.mean(), lambda x: nn.multiply(x, x == 0), np.zeros_like],
)
def test_a_layer_in_numpys_syntax_freezes(function):
    x = Weights().normal(2, 3)
    np.testing.assert_allclose(Sequential(Calls(function)).freeze(x.shape)(x), function(x), rtol=1e-6, strict=True)


@pytest.mark.parametrize("function", [np.sort, np.asarray, lambda x: x if x.sum() > 0 else -x])
def test_a_layer_that_needs_values_cannot_be_frozen(function):
    with pytest.raises(TypeError, match="Calls cannot be frozen"):
        Sequential(Calls(function)).freeze((2, 3))


def test_branches_that_are_not_merged_give_a_tuple():
    x = Weights().normal(2, 3, 4)
    flat, same = Parallel(Flatten(), Sequential(), merge=None).freeze(x.shape)(x)
    np.testing.assert_array_equal(flat, x.reshape(2, 12))
    np.testing.assert_array_equal(same, x)


def test_the_pickle_names_nothing_private():
    names = set()

    class Listing(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(f"{module}.{name}")
            return super().find_class(module, name)

    network = Sequential(u_net(Weights(), nn.DataFormat.NCHW, nn.ActivationType.ELU), Calls(lambda x: nn.exp(x)))
    plan, x = network.freeze((1, 3, 8, 8)), Weights().normal(1, 3, 8, 8)
    np.testing.assert_array_equal(Listing(io.BytesIO(pickle.dumps(plan))).load()(x), plan(x))
    ours = {name for name in names if not name.startswith("numpy.")}
    assert ours == {"numbanet.Plan", "numbanet.Input", "numbanet.layers.run_frozen"}


def test_format_1_stays_readable():
    relu = {"enum": "ActivationType", "member": "RELU"}
    calls = [
        ("reshape", {"x": {"array": 0}, "shape": (1, 2)}),
        ("matmul", {"a": {"array": 1}, "b": np.float32([[1, -1], [2, -2]]), "activation": (relu, None, None)}),
        ("concat", {"arrays": [{"array": 2}, {"array": 1}], "axis": 1}),
    ]
    stored = {"format": 1, "calls": calls, "outputs": [3]}
    assert nn.Plan(nn.layers.run_frozen, (stored, nn.Input(2)), {})([1, 2]).tolist() == [[5, 0, 1, 2]]
    with pytest.raises(ValueError, match="later release"):
        nn.Plan(nn.layers.run_frozen, (stored | {"format": 1000}, nn.Input(2)), {})


def test_plans_hold_the_plain_and_the_packed_weights_once():
    make = Weights()
    network = Sequential(make.conv(512, 512, 1), make.norm(512), make.conv(512, 512, 1))
    network.freeze((1, 512, 8, 8))  # compiles
    weights = sum(array.nbytes for array in network.params)
    gc.collect()
    tracemalloc.start()
    try:
        plans = [network.freeze((1, 512, 8, 8)) for _ in range(3)]
        gc.collect()
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert weights < held < 2.5 * weights, plans
