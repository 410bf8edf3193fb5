"""Formulas that a plan recognises, near misses that it must leave alone, and the steps around them."""

import itertools
import pickle

import numpy as np
import pytest

import numbanet as nn
from numbanet._core.graph import nodes_behind

RANDOM = np.random.default_rng(0)
LOWEST = np.finfo(np.float32).min


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def titles(plan):
    return [label.title for label in plan._programs.newest.operations]


def steps(plan):
    return [step.label.title for step in plan._programs.newest.steps]


def agrees(function, *arrays, open_axes=()):
    """Check a plan against the function on NumPy arrays, NaN included, and return it."""
    shapes = [[None if axis in open_axes else size for axis, size in enumerate(x.shape)] for x in arrays]
    plan = nn.plan(function, *[nn.Input(shape, x.dtype) for shape, x in zip(shapes, arrays)])
    with np.errstate(all="ignore"):
        expected, actual = function(*arrays), plan(*arrays)
    for got, wanted in zip(*[y if isinstance(y, tuple) else [y] for y in (actual, expected)], strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=2e-5, strict=True)
    return plan


def mean(x, axis=-1):
    return x.mean(axis, keepdims=True)


def variance(x, axis=-1):
    return mean((x - mean(x, axis)) ** 2, axis)


def standard(x, axis=-1):
    return (x - mean(x, axis)) / np.sqrt(variance(x, axis) + 0.25)


X, G, B = normal(3, 20, 20), normal(20), normal(20)


def as_in_tensorflow(x):
    gain = (variance(x) + 0.25) ** -0.5 * G
    return x * gain + (B - mean(x) * gain)


FORMULAS = {
    "layer_norm": [
        lambda x: standard(x) * G + B,
        lambda x: B + G * (x - mean(x)) / np.sqrt(0.25 + x.var(-1, keepdims=True)),
        lambda x: (x - x.mean(-1)[..., None]) / x.std(-1)[..., None],
        lambda x: 1 / np.sqrt(mean(x * x) - mean(x) * mean(x) + 1) * (x - x.sum(-1, keepdims=True) / x.shape[-1]),
        lambda x: standard(x, (1, 2)) * X[0],
        lambda x: G[:, None] * standard(x, 1) + B[:, None],
        lambda x: nn.layer_norm(x) * G + B,
        as_in_tensorflow,
    ],
    "rms_norm": [
        lambda x: G * (x * (1 / np.sqrt(mean(x**2) + 0.25))),
        lambda x: x * G / np.sqrt((x * x).sum(-1, keepdims=True) / x.shape[-1]),
    ],
    "activation": [
        lambda x: 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3))),
        lambda x: x * (nn.tanh(x * (1 + 0.044715 * x * x) * 0.7978845608) + 1) / 2,
    ],
    "softmax": [lambda x: (e := np.exp(x - x.max(-1, keepdims=True))) / e.sum(-1, keepdims=True)],
}


@pytest.mark.parametrize("open_axes", [(), (0,)])
@pytest.mark.parametrize(("name", "function"), [(name, each) for name in FORMULAS for each in FORMULAS[name]])
def test_a_formula_becomes_one_operation(name, function, open_axes):
    assert titles(agrees(function, X, open_axes=open_axes)) == [name]


def test_a_norm_over_an_open_size():
    plan = agrees(lambda x: (x - mean(x)) / np.sqrt(x.var(-1, keepdims=True) + 1), X, open_axes=(0, 1, 2))
    assert titles(plan) == ["layer_norm"]


def test_factors_in_any_order():
    def factors(x):
        return [0.5, x, 1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3)), G]

    for order in itertools.permutations(range(4)):
        plan = agrees(lambda x, order=order: (f := factors(x))[order[0]] * f[order[1]] * f[order[2]] * f[order[3]], X)
        assert "tanh" not in titles(plan), order


NEAR_MISSES = [
    lambda x: (x - mean(x)) / (x.std(-1, keepdims=True) + 0.25),
    lambda x: (x - mean(x)) / np.sqrt(x.var(-1, keepdims=True, ddof=1) + 0.25),
    lambda x: (x - mean(x, 1)) / np.sqrt(variance(x) + 0.25),
    lambda x: (x - mean(x)) / np.sqrt(variance(x) - 0.25),
    lambda x: (x - mean(x)) / np.sqrt(mean(x * x) + 0.25),
    lambda x: x / np.sqrt(variance(x) + 0.25),
    lambda x: x[0] / np.sqrt((x[0] * x[0]).mean(-1) + 0.25),
    lambda x: x / np.sqrt((x * x).mean(-1)[:, None] + 0.25),
    lambda x: 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.0447 * x**3))),
    lambda x: 0.5 * x * (1 - np.tanh(0.7978845608 * (x + 0.044715 * x**3))),
    lambda x: (e := np.exp(x - x.max(-1, keepdims=True))) / e.sum(1, keepdims=True),
]


@pytest.mark.parametrize("function", NEAR_MISSES)
def test_a_near_miss_is_left_alone(function):
    assert not set(FORMULAS) & set(titles(agrees(function, X)))


def test_a_factor_that_cancels_keeps_its_nan_and_its_shape():
    agrees(lambda x: x * x / x / np.sqrt(mean(x * x) + 0.25), np.maximum(X, 0))
    agrees(lambda x, g: x * g / g / np.sqrt(mean(x * x) + 0.25), X[:1], X)


def test_what_is_read_elsewhere_keeps_its_value():
    def function(x):
        centred = x - mean(x)
        spread = np.sqrt(mean(centred * centred) + 0.25)
        plain = centred / spread
        return plain * G + B, plain, centred, spread

    assert "layer_norm" in titles(agrees(function, X))


@pytest.mark.parametrize("after", [lambda y: (y + B) * G, lambda y: y * X[0], lambda y: y * G.astype(float)])
def test_what_is_no_scale_stays_behind_the_norm(after):
    assert "layer_norm" in titles(agrees(lambda x: after(standard(x)), X))


IMAGES, GAINS = normal(2, 6, 4, 6), normal(6, 1, 1)
GROUP_NORMS = [
    lambda x: standard(x.reshape(x.shape[0], 3, -1)).reshape(x.shape) * GAINS + GAINS,
    lambda x: standard(x.reshape(-1, 48)).reshape(x.shape),
    lambda x: nn.silu(standard(x.reshape(-1, 2, 3, 4, 6), (2, 3, 4)).reshape(x.shape) * GAINS),
    lambda x: standard(x.reshape(-1, 24, 3, 2), (1, 3)).reshape(x.shape) * GAINS.ravel(),
    lambda x: nn.group_norm(x.reshape(x.shape[0], 3, -1), 3, G[:3], B[:3]).reshape(x.shape),
    lambda x: standard(x, (2, 3)) * GAINS + GAINS,
    lambda x: standard(x, (1, 2, 3)) * GAINS,
]


@pytest.mark.parametrize("function", GROUP_NORMS)
def test_group_norm(function):
    assert titles(agrees(function, IMAGES, open_axes=[0])) == ["group_norm"]


@pytest.mark.parametrize("shape", [(2, 4, -1), (3, -1), (2, 18, -1)])
def test_a_reshape_that_cuts_through_channels_or_samples_is_no_group_norm(shape):
    assert "group_norm" not in titles(agrees(lambda x: standard(x.reshape(shape)).reshape(x.shape), IMAGES))


def test_a_sum_joins_its_norm():
    def both(x, y):
        total = x + y
        return nn.relu(total), nn.layer_norm(total, G, B), total

    assert steps(agrees(lambda x, y: nn.rms_norm(x + y, G), X, X[::-1].copy())) == ["rms_norm"]
    plan = agrees(both, X, X[::-1].copy())
    assert steps(plan) == ["layer_norm", "activation"]
    assert all(map(np.array_equal, pickle.loads(pickle.dumps(plan))(X, X), plan(X, X)))
    agrees(lambda x, y: nn.layer_norm((total := x + y), total[0, 0]), X, X)


Q, K, V = normal(3, 2, 4, 9, 8)
SEEN = np.tri(9, dtype=bool)
PADDING = np.arange(9) < np.array([0, 6]).reshape(2, 1, 1, 1)  # the first sample sees no key


def without_nan(weights):
    return np.where(np.isnan(weights), 0, weights)


def float_mask(keep, value):
    return np.where(keep, np.float32(0), np.float32(value))


SCORES = {
    "scaled": lambda s, keep: s / 3,
    "lowest": lambda s, keep: float_mask(keep, LOWEST) + s * 0.3,
    "finite": lambda s, keep: (s - float_mask(keep, 8)) * 0.5 + SEEN,
    "infinite": lambda s, keep: s + float_mask(keep, -np.inf),
    "chosen": lambda s, keep: np.where(keep, s, -np.inf),
    "filled": lambda s, keep: np.where(~keep, -3, s) / 2,
    "chosen twice": lambda s, keep: np.where(keep, np.where(SEEN.T, s, -1e9), -1e9),
    "capped": lambda s, keep: np.where(keep, 2 * np.tanh(s / 2), -1e4),
    "causal and padded": lambda s, keep: np.where(SEEN, s, -np.inf) + float_mask(keep, LOWEST),
    "finitely causal and padded": lambda s, keep: s + float_mask(SEEN, LOWEST) + float_mask(keep[..., ::-1], LOWEST),
    "regrouped": lambda s, keep: (s.reshape(-1, 2, 2, 9, 9) + X[:2, None, :9, :9]).reshape(s.shape),
}


@pytest.mark.parametrize("guard", [lambda weights: weights, without_nan])
@pytest.mark.parametrize("change", SCORES.values(), ids=SCORES)
def test_attention_is_the_formula_even_for_masked_rows_and_nan(change, guard):
    def function(q, k, v, keep):
        return guard(nn.softmax(change(q @ k.mT, keep))) @ v

    q, k = Q.copy(), K.copy()
    q[1, 0, 2] = np.nan
    if "causal" not in next(name for name in SCORES if SCORES[name] is change):
        k[1, 1, 8] = np.nan
    for open_axes in (), [0]:
        found = titles(agrees(function, q, k, V, PADDING, open_axes=open_axes))
        assert "attention" in found and "matmul" not in found


def attention_of(plan):
    (node,) = (node for node in nodes_behind(plan._trace.outputs) if node.name == "general_attention")
    return node.arguments


@pytest.mark.parametrize(
    ("change", "diagonal"),
    [
        (lambda s: s + float_mask(SEEN, LOWEST), 0),
        (lambda s: np.where(np.tri(9, k=2) == 0, -np.inf, s), 2),
        (lambda s: s + float_mask(SEEN, -5), None),
        (lambda s: s + float_mask(np.tri(9, k=-1), LOWEST), None),
        (lambda s: s + float_mask(SEEN.T, -np.inf), None),
        (lambda s: -np.where(SEEN, s, -1e35), None),
    ],
)
def test_a_constant_mask_becomes_causality_only_where_that_is_the_same(change, diagonal):
    plan = agrees(lambda q, k, v: nn.softmax(change(q @ k.mT)) @ v, Q, K, V)
    if "attention" in titles(plan):
        assert (attention_of(plan)["diagonal"], attention_of(plan)["mask"] is None) == (diagonal, diagonal is not None)
    else:
        assert diagonal is None


@pytest.mark.parametrize(
    "arrays",
    [
        (Q[0, 0], K[0, 0], V[0, 0]),
        (Q[0], K[0], V[0, 0]),
        (Q[:1], K[:, :1], V),
        (Q.reshape(2, 2, 2, 9, 8), *V[:, None, :2, None]),
    ],
)
def test_attention_of_any_rank_and_broadcast(arrays):
    for open_axes in (), (0, 1):
        assert "attention" in titles(agrees(lambda q, k, v: nn.softmax(q @ k.mT) @ v, *arrays, open_axes=open_axes))


@pytest.mark.parametrize(
    "function",
    [
        lambda q, k, v: nn.softmax(q @ k.mT, axis=-2) @ v,
        lambda q, k, v: nn.log_softmax(q @ k.mT) @ v,
        lambda q, k, v: nn.activation(q @ k.mT, "softmax", axis=2) @ v,
        lambda q, k, v: nn.softmax(q @ k.mT).mT @ v,
        lambda q, k, v: nn.softmax((q @ k.mT) * SEEN) @ v,
        lambda q, k, v: nn.softmax(1 - q @ k.mT) @ v,
        lambda q, k, v: nn.softmax(np.tanh(q @ k.mT + SEEN)) @ v,
        lambda q, k, v: ((weights := nn.softmax(q @ k.mT)) @ v, weights),
    ],
)
def test_what_is_not_attention(function):
    assert "attention" not in titles(agrees(function, Q, K, V))


def test_factors_whose_product_underflows_stay_apart():
    huge = np.float32(1e25)
    agrees(lambda q, k, v: nn.softmax((q / huge) @ (k / huge).mT) @ v, Q * huge, K * huge, V)


def test_repeated_heads_are_read_once():
    def repeated(x):
        return np.broadcast_to(x[:, :, None], (2, 2, 2, 9, 8)).reshape(2, 4, 9, 8)

    def tiled(x):
        return np.broadcast_to(x[:, None], (2, 2, 2, 9, 8)).reshape(2, 4, 9, 8)

    for spread, heads in (repeated, 2), (tiled, 4):
        plan = agrees(lambda q, k, v, f=spread: nn.softmax(q @ f(k).mT) @ f(v), Q, K[:, :2].copy(), V[:, :2].copy())
        assert attention_of(plan)["k"].shape[1] == heads


W = normal(6, 20, 20) / 4


def transformer_block(x):
    def heads(y):
        return y.reshape(*x.shape[:2], 2, 10).transpose(0, 2, 1, 3)

    def dense(y, w):
        return (y.reshape(-1, 20) @ w + B).reshape(x.shape)

    h = standard(x) * G + B
    q, k, v = heads((h @ W[0] + B) * 0.3), heads(h @ W[1]), heads(nn.matmul(h, W[2], G, transpose_b=True))
    x = x + dense((nn.softmax(q @ k.mT) @ v).transpose(0, 2, 1, 3).reshape(x.shape), W[3])
    return dense(FORMULAS["activation"][0](dense(standard(x), W[4])), W[5]) + x


@pytest.mark.parametrize("open_axes", [(), (0, 1)])
def test_a_transformer_block_is_seven_steps(open_axes):
    plan = agrees(transformer_block, X, open_axes=open_axes)
    assert steps(plan) == ["layer_norm", "matmul", "attention", "matmul", "layer_norm", "matmul", "matmul"]


def test_products_that_finish_a_formula_stay_apart():
    assert steps(agrees(lambda x: nn.relu(x @ W[0]) * (x @ W[1]), X)) == ["matmul", "matmul"]


def test_convnext_blocks_stay_channels_last():
    taps = normal(20, 1, 3, 3)

    def network(x):
        x = nn.conv(x, taps, groups=20, padding=1)
        for _ in range(2):
            y = nn.layer_norm(nn.conv(x, taps, groups=20, padding=1).transpose(0, 2, 3, 1), G, B)
            x = x + (nn.relu(y @ W[0] + B) @ W[1] + B).transpose(0, 3, 1, 2) * G[:, None, None]
        return nn.conv(standard(x, 1), taps, groups=20)

    found = [title for title in steps(agrees(network, normal(1, 20, 6, 5))) if title != "conv"]
    between = found[found.index("layer_norm") :][:7]  # only the input and the result may be permuted
    assert between == [*["layer_norm", "matmul", "matmul"] * 2, "layer_norm"]


def test_a_reshape_that_checks_an_open_size_stays():
    plan = nn.plan(lambda x: x.reshape(-1, 4).reshape(-1) * 2, nn.Input((None,)))
    with pytest.raises(ValueError, match="cannot reshape"):
        plan(np.ones(6, np.float32))


def test_chains_of_reshapes_and_transposes():
    random, x = np.random.default_rng(0), np.arange(24, dtype=np.float32)
    shapes = [(24,), (4, 6), (6, 4), (2, 12), (2, 3, 4), (2, 2, 6), (1, 6, 4), (2, 1, 3, 2, 2), (4, 3, 2, 1)]
    for _ in range(150):
        moves = [(shapes[i], random.permutation(len(shapes[i])).tolist()) for i in random.integers(0, len(shapes), 3)]

        def chain(x, moves=moves):
            for shape, order in moves:
                x = x.reshape(shape).transpose(order)
            return x

        agrees(chain, x)


@pytest.mark.parametrize("summed", [2, 1])
def test_log_softmax_is_recognised_only_along_one_axis(summed):
    def spelled(x):
        shifted = x - x.max(2, keepdims=True)
        return shifted - np.log(np.exp(shifted).sum(summed, keepdims=True))

    x = X.copy()
    x[0, 0], x[0, 1, 0], x[1, 0, 0], x[2, 0, 0] = -np.inf, np.inf, -np.inf, np.nan
    assert (titles(agrees(spelled, x, open_axes=[2])) == ["log_softmax"]) == (summed == 2)


def test_unsigned_integers_wrap_around_below_their_peak():
    def spelled(x):
        shifted = x - x.max(keepdims=True)
        return shifted - np.log(np.exp(shifted).sum(keepdims=True))

    agrees(spelled, np.uint32([1, 2, 3]))
