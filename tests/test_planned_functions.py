"""`nn.plan` of any function: it gives what NumPy gives, in as few passes as it can."""

import inspect
import pickle
import time

import ml_dtypes
import numpy as np
import pytest
from numba import TypingError, njit
from numpy.testing import assert_allclose, assert_array_equal

import numbanet as nn
from numbanet import layers

from .random_functions import random_function
from .test_plans import apply, modules_in


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def planned(function, *arrays, is_open=False):
    return nn.plan(function, *[nn.Input((None,) * x.ndim if is_open else x.shape, x.dtype) for x in arrays])


def names(plan):
    return [kernel.__name__ for kernel in plan.kernels]


def check(function, *arrays, tolerance=1e-5):
    plan, expected = planned(function, *arrays), np.asarray(function(*arrays))
    result = plan(*arrays)
    assert (result.shape, result.dtype) == (plan.out_shape, plan.dtype) == (expected.shape, expected.dtype)
    assert_allclose(result.astype(float), expected.astype(float), tolerance, tolerance)
    return plan


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= 40)) for seed in range(600)])
def test_random_functions(seed):
    random = np.random.default_rng(seed)
    shape = tuple(random.choice([1, 2, 3, 4, 6, 9, 37], random.integers(1, 5), p=[0.1, 0.2, 0.2, 0.2, 0.1, 0.1, 0.1]))
    shapes = shape, tuple(size if random.random() < 0.8 else 1 for size in shape[random.integers(2) :])
    dtypes = random.choice(["float32"] * 6 + ["float64", "int64", "int16", "uint8"], 2)
    inputs = [
        (random.integers(-8, 9, shape) // (1 + (dtype[0] != "f")) / (1 + (dtype[0] == "f")))
        for shape, dtype in zip(shapes, dtypes)
    ]
    inputs = [np.asarray(abs(x) if dtype == "uint8" else x, dtype) for x, dtype in zip(inputs, dtypes)]
    function, text = random_function(random, inputs, 6)
    expected = [np.asarray(y) for y in function(*inputs)]
    for is_open in False, True:
        for result, wanted in zip(
            pickle.loads(pickle.dumps(planned(function, *inputs, is_open=is_open)))(*inputs), expected
        ):
            assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype), text
            tolerance = 2e-5 * (1 + abs(wanted.astype(float)).max(initial=0)) if wanted.dtype.kind == "f" else 0
            assert_allclose(result.astype(float), wanted, rtol=0, atol=tolerance, err_msg=text)


def block(x, w1, b1, w2):
    h = nn.gelu(x @ w1 + b1)
    return x + h @ w2, h.mean(axis=-1)


WEIGHTS = normal(24, 40) / 5, normal(40), normal(40, 24) / 5


def test_formulas_after_a_product_are_part_of_its_store():
    x, plan = normal(4, 30, 24), nn.plan(block, nn.Input((4, 30, 24)), *WEIGHTS)
    assert names(plan) == ["multiply_blocks", "multiply_blocks", "fold_short_rows"]
    for result, expected in zip(plan(x), block(x, *WEIGHTS), strict=True):
        assert_allclose(result, expected, atol=1e-5, strict=True)
    a, b, c, d = normal(150, 700), normal(700, 90) / 30, normal(150, 90), normal(90)
    assert names(check(lambda a, b, c, d: np.tanh(a @ b + d) * c - 2 * c / 3, a, b, c, d)) == ["multiply_blocks"]


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: np.tanh(a @ b) * a[:, :1],  # an operand that the store cannot read
        lambda a, b: np.tanh(a[0] @ b) + 1,  # a kernel that takes no formula
        lambda a, b: np.tanh(a @ b) * (a @ (b + 1)),
        lambda a, b: (h := a @ b) * np.tanh(h) + h.sum(),
        lambda a, b: (a @ b > 0.25) * 2.0,
        lambda a, b: sum(np.tanh(h * i) for h in [a @ b] for i in range(14)),  # too long for one pass
    ],
)
def test_sums_are_finished_once_wherever_they_are_read(function):
    check(function, np.rint(normal(20, 9) * 4) / 8, np.rint(normal(9, 21, seed=1) * 4) / 8)  # whose product is exact


def test_a_chain_is_one_pass_and_a_broadcast_part_is_worked_out_once():
    x, y = normal(50, 70), normal(50, 70, seed=1)
    assert names(check(lambda x, y: np.maximum(x * 2 + y, 0) * 0.5 - abs(x), x, y)) == ["map_cells"]
    assert names(check(lambda x, row: x * np.exp(row), x, y[0])) == ["map_cells"] * 2


def test_views_cost_no_copy_where_the_reader_can_stride():
    x = normal(3, 20, 24)
    assert names(check(lambda x: x[:, ::-2, 1:] - x[0, 10:, :-1], x)) == ["map_cells"]
    assert names(check(lambda x: x[1].sum(0), x)) == ["fold_columns"]

    def scores(x):
        q, k = (part.reshape(3, 20, 2, 6).transpose(0, 2, 1, 3) for part in np.split(x, 2, -1))
        return q @ k.mT

    assert names(check(scores, x)) == ["multiply_blocks"]


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_each_step_of_a_half_precision_chain_is_rounded(half):
    x = (normal(100) * 200).astype(half)
    with np.errstate(over="ignore", invalid="ignore"):
        check(lambda x: (x * x + x) - x * x, x, tolerance=0)


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: (x < 300) & (x > -1) & (x != 2**70), np.uint8([0, 255])),
        (lambda x: x.clip(-5, 300) + 200, np.uint8([0, 255])),
        (lambda x: x / 2 + x // -2 + x % -3, np.int8([-128, 7])),
        (lambda x: x**2 + x, np.array([True, False])),
        (lambda x: np.where(x > 0, x, np.nan).argmax(), np.float32([1, -1, 5, -1])),
        (lambda x: x.mean() + x.var(ddof=1), np.int16([1, 2, 4])),
        (lambda x: x**0.5 + x**-1 + x**3, np.float32([4, 0.25])),
        (lambda x: np.ones_like(x) + np.full_like(x, 2.5) + np.zeros_like(x, bool), np.int32([7])),
    ],
)
def test_numpys_rules_for_dtypes_and_pythons_numbers(function, x):
    check(function, x)


def test_inputs_and_results_may_be_nested():
    def function(pair, named, weight):
        y = pair[0] * named["gain"] + pair[1]
        return {"y": y, "more": [y, (pair[0], weight)], "size": y.size}

    a, b, gain, weight = normal(3), normal(3, seed=1), np.float32(2), normal(2)
    plan = nn.plan(function, [nn.Input(3), nn.Input(3)], {"gain": nn.Input(())}, weight)
    expected, weight[:] = pickle.loads(pickle.dumps(function([a, b], {"gain": gain}, weight))), 0
    out = {"y": np.empty(6, np.float32)[::2], "more": [None, (b, np.empty(2, np.float32))], "size": np.array(0)}
    assert plan.out_shape == {"y": (3,), "more": [(3,), ((3,), (2,))], "size": ()}
    for result in plan(a, b, gain), pickle.loads(pickle.dumps(plan))([a, b], {"gain": gain}), plan(a, b, gain, out=out):
        np.testing.assert_equal(result, expected)
        assert not np.shares_memory(result["y"], result["more"][0]) and not np.shares_memory(result["more"][1][0], a)
    assert result["y"] is out["y"] and result["more"][1][0] is b
    with pytest.raises(TypeError, match="out must be a dict with the keys"):
        plan(a, b, gain, out=a)
    with pytest.raises(ValueError, match="share memory"):
        plan(a, b, gain, out=out | {"y": b})


def test_a_bad_index_is_refused_before_any_result_is_written():
    plan = nn.plan(lambda x, i: (x + 1, x[i]), nn.Input(3), nn.Input(2, "int64"))
    out = np.zeros(3, np.float32), np.zeros(2, np.float32)
    with pytest.raises(ValueError, match="outside its axis of 3"):
        plan(normal(3), [0, 3], out=out)
    assert not out[0].any() and not out[1].any()


def test_it_pickles_without_its_function_and_runs_in_njit():
    x, plan = normal(2, 24), nn.plan(lambda x: block(x, *WEIGHTS), nn.Input((2, 24)))
    assert modules_in(pickle.dumps(plan)) == {"numbanet", "numbanet.layers"}
    for results in pickle.loads(pickle.dumps(plan))(x), apply(plan, x):
        np.testing.assert_equal(results, plan(x))
    with pytest.raises(TypingError, match="njit code"):
        njit(lambda plan, x: plan(x))(nn.plan(lambda x: {"x": x}, nn.Input((2, 24))), x)


def test_plans_and_layers_can_be_part_of_a_planned_function():
    inner, dense = nn.plan(lambda x: x[: x.shape[0] // 2] * 2, nn.Input((None, 24))), layers.Dense(WEIGHTS[2])
    assert names(check(lambda x: dense(inner(x[1:])) + 1, normal(9, 24)))[-1] == "multiply_blocks"
    fixed = nn.plan(nn.relu, nn.Input(3))
    check(lambda x: fixed(x) - 1, normal(3))


def test_open_sizes():
    def function(x):
        rows = x.shape[0]
        return x.reshape(rows * 2, -1)[rows - 1 :].sum(0) / rows + x[rows // 2 - 1, :3]

    plan = nn.plan(function, nn.Input((None, 6)))
    assert plan.out_shape == (3,)
    for rows in 1, 5, 2, 5, *range(6, 70):
        assert_allclose(plan(normal(rows, 6)), function(normal(rows, 6)), atol=1e-5)
    assert len(plan._programs._recent) == 64
    with pytest.raises(ValueError, match=r"made for \(None, 6\)"):
        plan(normal(2, 5))
    with pytest.raises(ValueError, match="cannot be multiplied"):
        nn.plan(lambda x: x @ WEIGHTS[0], nn.Input((2, None)))(normal(2, 5))


def test_a_frozen_network_with_open_sizes():
    convs = [layers.Conv(normal(4, channels, 3, 3), padding=1, stride=stride) for channels, stride in [(3, 2), (4, 1)]]
    body = layers.Parallel(layers.Sequential(convs[1], layers.Activation("relu")), layers.Sequential())
    network = layers.Sequential(convs[0], body, layers.Pooling(2), layers.GlobalPooling(), layers.Flatten())
    frozen = network.freeze((None, 3, None, None))
    assert frozen.out_shape == (None, 4)
    for x in normal(1, 3, 9, 14), normal(3, 3, 20, 5):
        network.setup(x.shape[1:])
        assert_allclose(frozen(x), network(x), atol=1e-4)


def branches(x):
    return x if x.sum() > 0 else -x


def assigns(x):
    x[0] = 1


def adds_in_place(x):
    x += 1


def branches_on_a_size(x):
    return x if x.shape[0] == 3 else -x


@pytest.mark.parametrize(
    ("function", "construct"),
    [
        (branches, "an if"),
        (assigns, "assignment"),
        (adds_in_place, "in-place operator"),
        (branches_on_a_size, "open size"),
        (lambda x: np.spacing(x), "ufunc spacing"),
        (lambda x: np.add.accumulate(x), "np.add.accumulate"),
        (lambda x: np.linalg.norm(x), "np.linalg.norm"),
        (lambda x: x.cumsum(), "cumsum"),
        (lambda x: x[x > 0], "boolean mask"),
        (lambda x: x[None][[0], [1]], "several arrays"),
        (lambda x: x.sum(where=True), "np.sum"),
        (lambda x: float(x[0]), "Python number"),
        (lambda x: np.array(x), "NumPy array"),
    ],
)
def test_what_a_stand_in_lacks_is_named_with_the_users_line(function, construct):
    with pytest.raises(TypeError, match=construct) as raised:
        nn.plan(function, nn.Input((None,)))
    assert f"{__file__}, line " in str(raised.value)
    assert str(raised.value).rpartition(".py, line ")[2].partition(": ")[2] in inspect.getsource(function)


def test_a_profile_is_in_seconds():
    """The bounds are the time that the whole profile took, and a speed that no memory has."""
    x, plan = normal(1024, 1024), nn.plan(nn.relu, nn.Input((1024, 1024)))
    plan.profile(x)  # compiles
    start, [record] = time.perf_counter(), plan.profile(x)
    assert x.nbytes / 1e13 < record.seconds < time.perf_counter() - start


def test_a_profile_has_a_record_for_each_step():
    x, plan = normal(4, 30, 24), nn.plan(block, nn.Input((4, 30, 24)), *WEIGHTS)
    profile = plan.profile(x)
    assert [record.kernel for record in profile] == names(plan)
    assert [(record.operation, record.algorithm) for record in profile[1:]] == [
        ("matmul+add", None),
        ("reduce", nn.ReduceMode.MEAN),
    ]
    first, _, last = profile
    assert first.shapes[:2] == (x.shape, (24, 40)) and all(record.seconds > 0 for record in profile)
    assert first.gflops == pytest.approx(2 * x.size * 40 / first.seconds / 1e9) and first.gigabytes is None
    assert last.gigabytes == pytest.approx(4 * 120 * 41 / last.seconds / 1e9)
    table = str(profile).splitlines()
    assert len(table) == 5 and "GFLOP/s" in table[1] and "GB/s" in table[3]
    assert_array_equal(x, normal(4, 30, 24))
