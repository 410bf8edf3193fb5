"""A conditional step's kernel is compiled by the first call that reaches it, and that call is right."""

import numba
import numpy as np
import pytest

import numbanet as nn
from numbanet._core import steps

from .conv_reference import Case

random = np.random.default_rng(0)
PLAIN, W = (random.standard_normal(shape, np.float32) for shape in [(1, 64, 24, 24), (64, 64, 3, 3)])
SPIKED = PLAIN.copy()
SPIKED[0, 3, 9, 9] = np.inf  # which a transform spreads over its whole tile
CASE = Case(PLAIN.shape, W.shape, (1, 1), ((1, 1), (1, 1)), (1, 1))

CALLERS = {
    "python": lambda plan, x, out: plan(x, out),
    "njit": numba.njit(lambda plan, x, out: plan(x, out)),
}


@pytest.fixture
def new_plan(monkeypatch):
    """Plans as a process does that has compiled nothing. The result accumulates, so a second run would show."""
    monkeypatch.setattr(steps, "_variants", {})
    return lambda: nn.plan(nn.conv, nn.Input(PLAIN.shape), W, padding=1, out_scale=1)


def put_off():
    return [variant.kernel for variant in steps._variants.values() if not variant.entry]


def check(call, plan, x):
    with np.errstate(invalid="ignore"):
        expected = CASE.forward(x, W) + 1
    np.testing.assert_allclose(call(plan, x, np.ones_like(x)), expected, atol=2e-3)


@pytest.mark.parametrize("caller", CALLERS)
def test_only_data_that_needs_the_fallback_compiles_it(new_plan, caller):
    plan = new_plan()
    check(CALLERS[caller], plan, PLAIN)
    assert put_off()
    check(CALLERS[caller], plan, SPIKED)
    assert not put_off()


@pytest.mark.parametrize("caller", CALLERS)
def test_a_call_whose_compilation_is_interrupted_can_be_repeated(new_plan, caller, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    plan, out = new_plan(), np.ones_like(SPIKED)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(steps, "machine_code", interrupt)
        CALLERS[caller](plan, SPIKED, out)
    assert (out == 1).all()
    check(CALLERS[caller], plan, SPIKED)


def test_a_warm_up_compiles_what_was_put_off(new_plan):
    new_plan()
    assert put_off()
    steps.compile_fallbacks()
    assert not put_off()
