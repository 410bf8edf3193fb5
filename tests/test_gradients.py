"""`grad` and `value_and_grad`, on arrays and in plans, against finite differences and known values."""

import gc
import pickle
import weakref
from collections import OrderedDict

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import numbanet as nn
from numbanet._core.operation import OPERATIONS
from numbanet._core.structures import as_tuple, leaves, map_leaves
from numbanet._ops.attention.functions import general_attention
from numbanet._ops.elementwise.slopes import SLOPES

from .network_cases import Weights, operations, residual_network
from .operations import FUNCTIONS, SAMPLES, SMALL
from .random_functions import random_function

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def planned(function, *args, is_open=False):
    return nn.plan(function, *map_leaves(lambda x: nn.Input([None] * x.ndim if is_open else x.shape, x.dtype), args))


def in_a_plan(function):
    return lambda *args: planned(function, *args)(*args)


both_ways = pytest.mark.parametrize("run", [lambda function: function, in_a_plan], ids=["direct", "planned"])


def normal(*shape, dtype=np.float64, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def weighed(function):
    """A scalar that every cell of every floating-point result adds to."""

    def loss(*args):
        results = [y for y in as_tuple(function(*args)) if y.dtype.kind == "f"]
        return sum(((y * normal(*y.shape, seed=i)).sum() for i, y in enumerate(results)), np.float64(0))

    return loss


def assert_slopes(loss, arrays, gradients, note="", step=1e-6, tolerance=1e-5):
    """Along a random direction for each array."""
    for i, (x, gradient) in enumerate(zip(leaves(arrays), leaves(gradients), strict=True)):
        assert (gradient.shape, gradient.dtype) == (x.shape, x.dtype), note
        direction, start, values = normal(*x.shape, seed=100 + i), x.copy(), []
        for distance in step, -step, 0:
            x[...] = start + distance * direction
            values.append(loss(arrays))
        expected = pytest.approx((values[0] - values[1]) / (2 * step), tolerance, tolerance * (1 + abs(values[2]) / 10))
        assert np.vdot(gradient, direction) == expected, (i, note)


def check(function, arrays, run=lambda function: function):
    loss = weighed(function)
    value, gradients = run(nn.value_and_grad(loss))(arrays)
    assert value == pytest.approx(loss(arrays))
    assert_slopes(loss, arrays, gradients)


def check_sample(sample, run):
    arguments = sample.arguments(SMALL, "float64")
    if sample.name == "log" or "LOG_SUM" in str(sample):
        arguments["x"] = abs(arguments["x"]) + 0.1
    floats = {name: x for name, x in arguments.items() if any(getattr(a, "dtype", None) == "f8" for a in leaves(x))}
    check(lambda floats: sample.function(**arguments | floats), floats, run)


WITHOUT_GRADIENT = {"lsh_projection", "fft", "ifft", "rfft", "irfft"}  # hashes, and complex numbers
WITHOUT_GRADIENT |= {"quantize", "dequantize", "matmul_integer", "conv_integer"}  # integers
FORWARD = [s for s in SAMPLES if "backward" not in s.name and s.name not in WITHOUT_GRADIENT]
FORWARD = [s for s in FORWARD if not OPERATIONS[s.name].base and not (s.filter_format and s.mode)]


@pytest.mark.parametrize("sample", FORWARD, ids=str)
def test_a_gradient_rule_agrees_with_finite_differences(sample):
    check_sample(sample, lambda function: function)


@pytest.mark.parametrize("sample", [sample for sample in FUNCTIONS if sample in FORWARD], ids=str)
def test_a_gradient_rule_works_in_a_plan(sample):
    check_sample(sample, in_a_plan)


SYNTAX = [
    "x - row",
    "x / row",
    "np.where(x > 0.5, x, row)",
    "x[::-2, 1:, -1:0:-3]",
    "x[2:2, 3:0:-1, 1:9:2]",
    "x[2:2:-3], x[:, :0][:, ::-2]",
    "np.broadcast_to(x[:, :1], (2, 3, 4, 5))",
    "x[:, [[1, -1], [1, 0]]]",
    "tuple(np.split(x.reshape(5, -1), 3, 1))",
    "nn.matmul(row, x, transpose_b=True)",
    "nn.matmul(x[:, :, :2], row[:4], transpose_a=True, scale=2)",
    "nn.matmul(x[0], x, x[0, 0], transpose_a=True, activation='tanh')",
    "nn.matmul(x, x[0], transpose_b=True, activation=('leaky_relu', 0.2)), row @ row",
    "nn.batch_norm_training(x, row[:4], row[1:])[1:]",
    "nn.max_pool(x, 2, data_format='CHW', return_indices=True)",
]


@both_ways
@pytest.mark.parametrize("text", SYNTAX)
def test_what_numpys_syntax_records(text, run):
    random = np.random.default_rng(0)
    arrays = {"x": random.uniform(0.2, 0.8, (3, 4, 5)), "row": random.uniform(0.2, 0.8, 5)}
    check(lambda arrays: eval(text, {"np": np, "nn": nn, **arrays}), arrays, run)


@pytest.mark.parametrize("name", SLOPES)
@pytest.mark.parametrize("compiles", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_slopes_of_ufuncs(name, compiles):
    random, ufunc = np.random.default_rng(0), getattr(np, name)
    arrays = [random.uniform(0.2, 0.8, (4, 5)) + (name == "arccosh"), random.uniform(0.2, 0.8, 5)][: ufunc.nin]
    if compiles:
        return check(lambda arrays: ufunc(*arrays), arrays)
    found = OPERATIONS["ufunc"].gradient(normal(4, 5), ufunc(*arrays), arrays=arrays, name=name)
    assert_slopes(weighed(lambda arrays: ufunc(*arrays)), arrays, found["arrays"])


@pytest.mark.parametrize("seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= 8)) for seed in range(300)])
def test_random_functions(seed):
    random = np.random.default_rng(seed)
    shape = tuple(random.choice([1, 2, 3, 4, 6], random.integers(1, 5)))
    arrays = [random.standard_normal(shape), random.standard_normal([n if random.random() < 0.8 else 1 for n in shape])]
    function, text = random_function(random, arrays, 6, is_smooth=True)
    loss = weighed(lambda arrays: function(*arrays))
    gradients = nn.grad(loss)(arrays)
    assert_slopes(loss, arrays, gradients, text)
    for got, expected in zip(pickle.loads(pickle.dumps(planned(nn.grad(loss), arrays)))(arrays), gradients):
        assert_allclose(got, expected, 1e-9, 1e-9, err_msg=text)


@both_ways
def test_arguments_keep_their_structure_and_unused_ones_get_zeros(run):
    def loss(tree, count, unused):
        return (tree["a"][0] * tree["a"][1]).sum() * count, {"largest": tree["b"].max()}

    tree = {"a": (np.array([1.0, 2]), np.array([3.0, 4])), "b": np.array([5.0, 6])}
    (value, aux), (dunused, dtree) = run(nn.value_and_grad(loss, (-1, 0), True))(tree, np.array(2), np.ones(3, "f4"))
    assert (value.tolist(), aux["largest"].tolist()) == (22, 6)
    assert map_leaves(np.ndarray.tolist, dtree) == {"a": ([6, 8], [2, 4]), "b": [0, 0]}
    assert_array_equal(dunused, np.zeros(3, "f4"), strict=True)


def test_numbers_none_keywords_and_other_auxiliary_data():
    gradient, aux = nn.grad(lambda xs, *, gain: (xs[0] * xs[0] * gain, "note"), has_aux=True)([3.0, None], gain=2)
    assert (gradient, aux) == ([12, None], "note")
    assert nn.value_and_grad(lambda x: 4.0)(1.0) == (4, 0)


@both_ways
def test_an_array_that_is_passed_twice_or_captured_too_counts_once_in_each_place(run):
    x = np.array([1.0, 2])
    first, second = run(lambda x: nn.grad(lambda a, b: (a * b * b).sum(), (0, 1))(x, x))(x)
    assert (first.tolist(), second.tolist()) == ([1, 4], [2, 8])
    assert run(lambda x: nn.grad(lambda a: (a * x).sum())(x))(x).tolist() == [1, 2]
    assert run(lambda x: nn.grad(lambda a: (a * a * x).sum())(np.ones(2)))(x).tolist() == [2, 4]
    first, second = run(nn.grad(lambda a, b: a + b, (0, 1)))(x[0, ...], x[1, ...])
    assert not np.shares_memory(first, second)


def test_a_direct_call_sees_what_is_captured_as_it_is_then():
    w, buffer, state = np.array([1.0, 2]), np.zeros(2), {"gain": 1.0}

    def loss(x):
        buffer[:] = w
        y = x * buffer
        buffer[:] = 0
        return y.sum() * state["gain"]

    gradient = nn.grad(loss)
    assert gradient(np.ones(2)).tolist() == [1, 2]
    w += 1
    state["gain"] = 10.0
    assert gradient(np.ones(2)).tolist() == [20, 30]


@both_ways
def test_ties_share_a_gradient_and_cells_that_are_not_used_get_none(run):
    x = np.array([-1.0, 0, 4, 4])
    assert run(nn.grad(np.max))(x).tolist() == [0, 0, 0.5, 0.5]
    assert run(nn.grad(lambda x: np.maximum(x, x[::-1] * 0).sum()))(x).tolist() == [0, 0.5, 1, 1]
    assert run(nn.grad(lambda x: np.where(x > 0, nn.relu(np.sqrt(x)) / x, 0).sum()))(x).tolist() == [
        0,
        0,
        *[-1 / 16] * 2,
    ]
    data = np.array([np.nan, np.inf, 1, 2])
    assert run(nn.grad(lambda gain: (gain * data)[2:].sum()))(np.array(1.0)) == 3
    assert np.isnan(run(nn.grad(lambda gain: (gain * data).sum()))(np.array(1.0)))


@both_ways
@pytest.mark.parametrize("half", [np.float16, pytest.param(ml_dtypes.bfloat16, marks=pytest.mark.slow)])
def test_half_precision_gradients_are_worked_out_in_float32(half, run):
    x, tiny = np.ones(3000, half), np.array(2.0**-16, half)
    dx, dgain = run(nn.grad(lambda x, gain: (x * gain).sum(), (0, 1)))(x, np.array(2, half))
    assert (dx.dtype, dgain.dtype, dx[0], dgain) == (half, half, 2, half(3000))
    assert run(nn.grad(lambda x: np.log(x) * 2.0**-8))(tiny) == 256  # 1/x is beyond float16


def convolutional(p, x):
    h = nn.conv(x, p["first"], padding=1, activation="relu")
    normalised, mean, _ = nn.batch_norm_training(nn.conv(h, p["second"], padding=1), p["scale"], p["bias"])
    return (nn.global_pool(nn.max_pool(nn.relu(normalised + h), 2)) ** 2).sum(), mean


def test_a_planned_network_stays_channels_last_and_takes_open_sizes():
    p = {"first": normal(4, 3, 3, 3), "second": normal(4, 4, 3, 3), "scale": normal(4), "bias": normal(4, seed=1)}
    x, gradient = normal(2, 3, 6, 6), nn.grad(convolutional, has_aux=True)
    expected = gradient(p, x)
    assert_slopes(lambda p: convolutional(p, x)[0], p, expected[0])
    names = operations(plan := planned(gradient, p, x))
    assert [names.count(name) for name in ("permute", "conv", "conv_backward_data")] == [1, 2, 1]
    any_size = nn.plan(
        gradient, map_leaves(lambda w: nn.Input(w.shape, "f8"), p), nn.Input((None, 3, None, None), "f8")
    )
    for each in plan, any_size:
        for got, wanted in zip(leaves(each(p, x)), leaves(expected), strict=True):
            assert_allclose(got, wanted, 1e-9, 1e-9)


def test_a_plan_makes_each_weights_gradient_as_soon_as_it_can():
    def loss(weights, x):
        for w in weights:
            x = nn.relu(x @ w)
        return x.sum()

    x = np.zeros((4096, 32))
    assert planned(nn.grad(loss), [np.eye(32)] * 12, x).workspace_bytes < (12 + 4) * x.nbytes


@pytest.mark.parametrize("function", [np.multiply, np.matmul, lambda a, b: np.broadcast_to(b, a.shape) - a[:, :1]])
def test_an_open_size_may_turn_out_to_broadcast(function):
    gradient = nn.grad(lambda a, b: (function(a, b) ** 2).sum(), (0, 1))
    plan = planned(gradient, normal(3, 2, 2), normal(3, 2, 2), is_open=True)
    for first, second in (3, 3), (3, 1), (1, 1), (0, 1), (0, 0):
        a, b = normal(first, 2, 2), normal(second, 2, 2, seed=1)
        for actual, expected in zip(plan(a, b), gradient(a, b)):
            assert_allclose(actual, expected, strict=True)


@both_ways
def test_a_plan_of_a_gradient_has_no_gradient_either(run):
    slopes = planned(nn.grad(lambda x: np.sin(x) @ np.sin(x)), np.zeros(4))
    with pytest.raises(TypeError, match="has no gradient"):
        run(nn.grad(lambda x: slopes(x).sum()))(np.zeros(4))


@both_ways
def test_plans_and_layers_are_differentiated_through(run):
    network, x = residual_network(Weights(np.float64)), normal(2, 3, 8, 8)
    check(network, x, run)
    check(network.freeze(x.shape, x.dtype), x, run)
    residual = planned(lambda x: (lambda total: nn.layer_norm(total) * total)(x + x[::-1]), x)
    assert "add" not in operations(residual)  # the norm makes the sum too
    check(residual, x, run)


@pytest.mark.parametrize(
    "options", [{"diagonal": 0}, {"diagonal": -1, "cap": 1.5}, {"plain": True, "fill": -2.0, "scale": 0.3}], ids=str
)
def test_the_wider_attention_of_models(options):
    arrays, mask = [normal(1, 4, 3, 2), normal(1, 2, 5, 2, seed=1), normal(1, 2, 5, 3)], normal(3, 5) > -0.5
    check(lambda arrays: general_attention(*arrays, mask, **options), arrays)


@both_ways
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (nn.grad(lambda x: x * 2), r"scalar, not float64 of shape \(4,\)"),
        (nn.grad(lambda x: x[:1]), r"scalar, not float64 of shape \(1,\)"),
        (nn.grad(np.argmax), "scalar, not int64"),
        (nn.grad(lambda x: (x.sum(), x)), "has_aux=True"),
        (nn.grad(np.sum, has_aux=True), "must return a pair"),
        (nn.grad(np.sum, 1), "called with 1 positional"),
        (lambda x: nn.grad(np.sum)(x > 0), "argument 0 holds bool"),
        (lambda x: nn.grad(np.sum)(OrderedDict(x=x)), "OrderedDict"),
        (nn.grad(lambda x: nn.irfft(nn.rfft(x)).sum()), "irfft has no gradient"),
        (nn.grad(lambda x: nn.softmax_backward(x, x).sum()), "softmax_backward has no gradient"),
        (nn.grad(lambda x: float(x.sum())), "Python number"),
        (nn.grad(lambda x: nn.grad(lambda a: (a * a).sum())(x).sum()), "second derivatives"),
        (nn.grad(lambda x: nn.grad(lambda a: (a * x).sum())(np.ones(4)).sum()), "second derivatives"),
    ],
)
def test_mistakes_are_named(function, message, run):
    with pytest.raises(TypeError, match=message):
        run(function)(normal(4))


@both_ways
def test_what_the_result_does_not_depend_on_needs_no_gradient(run):
    def loss(x, data):
        value, _ = nn.value_and_grad(lambda a: (a * a).sum())(x)
        return value + (x * nn.grad(np.sum)(data)).sum() + np.zeros_like(x).sum(), nn.softmax_backward(x, x)

    assert run(nn.grad(loss, has_aux=True))(np.array([1.0, 2]), np.zeros(2))[0].tolist() == [3, 5]


def test_a_direct_call_frees_its_arrays_at_once_and_its_stand_ins_go_stale():
    kept = []

    def loss(x):
        kept.extend([x, weakref.ref((y := x * x).array)])
        return y.sum()

    gc.disable()
    try:
        nn.grad(loss)(np.ones(3))
    finally:
        gc.enable()
    assert kept[1]() is None
    with pytest.raises(TypeError, match="earlier differentiation"):
        nn.grad(lambda x: (x * kept[0]).sum())(np.ones(3))
