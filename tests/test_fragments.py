"""Layers of one kind share their planning, and shapes share their packed weights. Nothing else may be shared."""

import gc

import numpy as np
import pytest

import numbanet as nn
from numbanet._core import fragments
from numbanet._passes import lowering

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape, np.float32)


def spy_on(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *arguments: calls.append(arguments) or function(*arguments))
    return calls


def test_twin_layers_are_planned_once_and_keep_their_own_weights(monkeypatch):
    weights = [(normal(24, 24) / 5, normal(24)) for _ in range(3)]

    def stack(x):
        for w, bias in weights:
            x = x @ w + bias
        return x

    planned = spy_on(monkeypatch, lowering, "_plan")
    plan, x = nn.plan(stack, nn.Input((None, 24))), normal(7, 24)
    np.testing.assert_allclose(plan(x), stack(x), atol=1e-5)
    assert len(planned) == 1


def test_twins_keep_their_own_numbers():
    def function(x):
        return x[1:] * 2, x[2:] * 2, x[1:] * 3, x[1:] * 0.0, x[1:] * -0.0

    x = np.arange(5, dtype=np.float32)
    for got, expected in zip(nn.plan(function, nn.Input((None,)))(x), function(x), strict=True):
        assert got.tobytes() == expected.tobytes()


@pytest.mark.parametrize("other", [np.s_[1:7:3], np.s_[2:7:2], np.s_[1:5:2]], ids=["step", "start", "stop"])
def test_parts_whose_slices_differ_are_no_twins(other):
    def both(x):
        return x[1:7:2] + 1, x[other] + 1

    x = np.arange(9, dtype=np.float32)
    np.testing.assert_equal(nn.plan(both, nn.Input(9))(x), both(x))


def test_weights_are_packed_once_for_like_shapes(monkeypatch):
    w = normal(64, 96)
    packings = spy_on(monkeypatch, fragments, "run_early")
    plan = nn.plan(lambda x: x @ w, nn.Input((None, 64)))
    for rows in range(100, 110):
        x = normal(rows, 64)
        np.testing.assert_allclose(plan(x), x @ w, atol=1e-4)
    assert len(packings) == 1


@pytest.mark.parametrize("bad", [0, 1])
def test_each_twin_checks_its_own_indices(bad):
    tables = normal(5, 3), normal(5, 3)
    plan = nn.plan(lambda *both: tuple(map(nn.take, tables, both)), *[nn.Input((None,), "int64")] * 2)
    indices = [np.array([4, 0]), np.array([1, -1])]
    np.testing.assert_array_equal(plan(*indices), [table[at] for table, at in zip(tables, indices)])
    indices[bad][1] = 5
    with pytest.raises(ValueError, match="ind"):
        plan(*indices)


def test_an_error_belongs_to_its_own_part():
    small, large = normal(5, 3), normal(9, 3)
    plan = nn.plan(lambda i, j: (nn.take(small, i), nn.take(large, j)), *[nn.Input((None,), "int64")] * 2)
    for arguments, table in [(([5], [0]), small), (([0], [9]), large)]:
        with pytest.raises(ValueError) as eager:
            nn.take(table, [9])
        with pytest.raises(ValueError) as planned:
            plan(*arguments)
        assert str(planned.value) == str(eager.value)


@pytest.mark.parametrize("is_enabled", [True, False])
def test_planning_leaves_the_garbage_collector_as_it_was(is_enabled):
    plan = nn.plan(lambda x: x.reshape(-1, 2) * 2, nn.Input((None,)))
    try:
        gc.enable() if is_enabled else gc.disable()
        plan(normal(4))
        with pytest.raises(ValueError, match="reshape"):
            plan(normal(3))
        assert gc.isenabled() == is_enabled
    finally:
        gc.enable()
