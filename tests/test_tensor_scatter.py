import numpy as np
import pytest

import numbanet as nn
from numbanet._core.operation import OPERATIONS

from .formats import check_gradient
from .tensor_cases import assert_same, sample


def reference(x, indices, updates, axis, reduction):
    y = x.astype(np.result_type(x, float) if x.dtype.kind in "fc" else x.dtype)
    counts = np.ones(x.shape, np.int8 if x.dtype.kind == "i" else np.float32)
    for position in np.ndindex(indices.shape):
        cell = list(position)
        cell[axis] = indices[position]
        y[tuple(cell)] = updates[position] if reduction in ("update", "none") else y[tuple(cell)] + updates[position]
        counts[tuple(cell)] += 1
    return (y / counts if reduction == "mean" else y).astype(x.dtype)


def problem(shape, index_shape, axis, dtype):
    indices = np.random.default_rng(3).integers(-shape[axis], shape[axis], index_shape)
    return sample(shape, dtype), indices, sample(index_shape, dtype, 1), axis


@pytest.mark.parametrize("reduction", ["update", "none", "sum", "mean"])
@pytest.mark.parametrize(
    "shapes",
    [
        ((7,), (30,), 0),
        ((4, 5, 6), (9, 3, 6), 0),
        ((4, 5, 6), (3, 9, 4), 1),
        ((4, 5, 6), (4, 4, 9), -1),
        ((40, 150), (300, 150), 0),
        ((4, 5), (0, 5), 0),
        ((9, 3, 70), (2, 2, 30), 0),
        ((9, 3, 70), (4, 2, 20), -1),
    ],
)
def test_agrees_with_a_loop(shapes, reduction):
    arguments = problem(*shapes, "f4")
    assert_same(nn.scatter(*arguments, reduction=reduction), reference(*arguments, reduction))


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("reduction", ["update", "sum"])
@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "c8", "c16"])
def test_dtypes_stay_exact(dtype, reduction):
    for axis in (0, 1):
        arguments = problem((5, 6), (4, 6), axis, dtype)
        assert_same(nn.scatter(*arguments, reduction=reduction), reference(*arguments, reduction))


@pytest.mark.parametrize("size", [1, 20000])
@pytest.mark.parametrize("dtype", ["f4", "c8"])
def test_many_small_updates_are_not_lost_beside_a_large_value(dtype, size):
    x, indices, ones = np.full(size, 2**24, dtype), np.full(1000, -1), np.ones(1000, dtype)
    assert_same(nn.scatter(x, indices, ones, reduction="sum"), np.array([*x[1:], 16778216], dtype))
    assert_same(nn.scatter(x, indices, ones, reduction="mean"), np.array([*x[1:], 16778216 / 1001], dtype))
    plan = nn.plan(nn.scatter, x, indices, nn.Input(1000, dtype), reduction="sum")
    assert [plan(ones * k)[-1] for k in (1, 2)] == [16778216, 16779216]


def test_updates_are_not_rounded_to_half_precision_before_their_sum():
    assert_same(nn.scatter(np.float16([1]), [0, 0], np.float32([1e5, -99999]), reduction="sum"), np.float16([2]))


def test_the_mean_of_integers_rounds_down_without_overflow():
    assert_same(nn.scatter(np.int8([127, -3, 9]), [0, 1], [126, -4], reduction="mean"), np.int8([126, -4, 9]))


@pytest.mark.parametrize("bad", [np.int32(3), np.int64(-4), np.int64(-(2**63)), np.uint64(2**64 - 1)])
def test_an_index_out_of_range_writes_nothing(bad):
    indices, out = np.zeros(20001, bad.dtype), np.full(3, 7.0)
    indices[-1] = bad
    with pytest.raises(ValueError, match=r"outside \[-3, 3\)"):
        nn.scatter(np.ones(3), indices, np.ones(20001), out=out)
    assert out.tolist() == [7, 7, 7]


def test_plan_checks_its_indices():
    plan = nn.plan(nn.scatter, np.zeros(3), nn.Input(2, "int64"), [1, 2])
    assert plan([2, 0]).tolist() == [2, 0, 1]
    with pytest.raises(ValueError, match="outside"):
        plan([0, 3])


@pytest.mark.parametrize(
    ("indices", "updates"), [([[0.0]], [[1]]), ([0], [1]), ([[0, 0, 0]], [[1, 1, 1]]), ([[0]], [[1, 2]])]
)
def test_bad_indices(indices, updates):
    with pytest.raises((TypeError, ValueError), match="indices"):
        nn.scatter(np.ones((2, 2)), indices, updates)


@pytest.mark.parametrize("reduction", ["update", "sum", "mean"])
def test_the_gradient_rule_with_repeated_and_negative_indices_on_part_of_x(reduction):
    random, operation = np.random.default_rng(0), OPERATIONS["scatter"]
    x, updates = random.random((3, 200, 4)), random.random((2, 7, 3))
    options = {"indices": random.choice(np.int8([0, 1, -1, -128, 72]), updates.shape), "axis": -2}
    options["reduction"] = reduction
    check_gradient(nn.scatter, {"x": x, "updates": updates}, **options)

    def gradients(x, updates):
        y = nn.scatter(x, updates=updates, **options)
        return list(operation.gradient(y, y, x=x, updates=updates, **options).values())

    plan = nn.plan(gradients, *[nn.Input((None,) * 3, np.float64)] * 2)
    for planned, called in zip(plan(x, updates), gradients(x, updates), strict=True):
        np.testing.assert_array_equal(planned, called, strict=True)
