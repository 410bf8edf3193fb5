"""Seeded random shapes and options end in the right answer, or in a ValueError or TypeError that wrote nothing."""

import inspect

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import numbanet as nn
from numbanet._core.samples import Problem
from numbanet._runtime import memory

from .operations import (
    SAMPLES,
    SMALL,
    arrays_of,
    assert_near,
    assert_refusal,
    assert_same_bits,
    every_function,
    map_arrays,
    quick_and_full,
    results,
    takes_out,
)

seeded = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))

integers = st.integers(-3, 8) | st.sampled_from([2**31, 2**33, 2**48, 2**62, 2**63, -(2**63), 10**30])
scalars = st.one_of(
    integers,
    st.sampled_from(
        [None, True, 0.5, 2.0, -1.5, 1e300, float("nan"), float("inf"), 1j, b"same", np.float32(2), object]
    ),
    st.sampled_from(["", "same", "full", "causal", "max", "sum", "none", "HW", "NHWC", "HWIO", "edge", "nonsense"]),
    st.sampled_from([*nn.PadMode, *nn.RoundMode, nn.SoftmaxMode.INVALID, nn.ActivationType.UNKNOWN]),
)
values = st.one_of(
    scalars,
    st.lists(scalars, max_size=3),
    st.lists(integers, max_size=5).map(tuple),
    st.lists(st.tuples(integers, integers), max_size=4),
    st.lists(st.integers(0, 3), max_size=5).map(lambda shape: np.ones(shape, np.float32)),
)


@st.composite
def problems(draw):
    groups, sizes = draw(st.integers(1, 3)), st.integers(1, 19)
    spatial = tuple(draw(st.lists(sizes, min_size=1, max_size=3)))
    window = draw(st.integers(1, 5)), draw(st.integers(1, 3))
    return Problem(draw(st.integers(1, 2)), groups * draw(sizes), groups * draw(sizes), spatial, *window, groups)


def outcome(sample, arguments, **out):
    """The results, or None for a refusal."""
    try:
        return results(sample, arguments, **out)
    except (ValueError, TypeError) as error:
        assert_refusal(error)
        return None


def check_call(sample, arguments, usual):
    """The call is refused and writes nothing, or fills its whole result with values that depend on the arguments."""
    expected = outcome(sample, arguments)
    if takes_out(sample):
        out = np.full_like(expected[0] if expected else usual, 77)
        filled = outcome(sample, arguments, out=out)
        if expected:
            assert_same_bits(filled, expected)
        elif filled:
            assert "out_scale" in arguments, "only that makes a call need `out`"
        else:
            assert_same_bits([out], [np.full_like(usual, 77)])


def examples(count):
    """Calls a function with Hypothesis' `data`, that many times."""
    return lambda check: settings(seeded, max_examples=count)(given(data=st.data())(check))()


@quick_and_full
@every_function
def test_any_value_for_any_argument(sample, monkeypatch, is_full):
    monkeypatch.setattr(memory, "memory_limit", lambda: 1 << 26)
    arguments = sample.arguments(SMALL)
    usual = results(sample, arguments)[0]
    names = [name for name in inspect.signature(sample.function).parameters if name != "out"]
    changes = st.dictionaries(st.sampled_from(names), values, min_size=1, max_size=2)

    @examples(150 if is_full else 40)
    def check(data):
        check_call(sample, arguments | data.draw(changes), usual)


@every_function
def test_one_array_of_a_slightly_wrong_shape(sample):
    arguments = sample.arguments(SMALL)
    usual, arrays = results(sample, arguments)[0], arrays_of(arguments)

    @examples(30)
    def check(data):
        victim = arrays[data.draw(st.integers(0, len(arrays) - 1))]
        shape = [data.draw(st.sampled_from([size, size, size, size - 1, size + 1, 1, 0])) for size in victim.shape]
        changed = np.resize(victim, data.draw(st.sampled_from([shape, shape, shape[1:], [1, *shape]])))
        check_call(sample, map_arrays(lambda x: changed if x is victim else x, arguments), usual)


def check_against_float64(key, problem):
    arguments = key.arguments(problem)
    try:
        singles = results(key, arguments)
    except nn.UnsupportedError:
        return
    doubles = map_arrays(lambda x: x.astype(float) if x.dtype == "f4" and "seeds" not in arguments else x, arguments)
    if key.name.startswith("conv") and key.mode:
        doubles["algorithm"] = "accurate"
    assert_near(singles, results(key, doubles), 1e-4, problem)


@quick_and_full
@every_function
def test_any_key_on_any_problem_agrees_with_float64(sample, is_full):
    """The two dtypes have tiles of different widths, so their tails fall in different places."""
    keys = st.sampled_from([key for key in SAMPLES if key.name == sample.name])

    @examples(15 if is_full else 4)
    def check(data):
        check_against_float64(data.draw(keys), data.draw(problems()))
