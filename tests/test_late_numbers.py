"""A real-valued option that changes at every call plans once, and gives what a constant gives."""

import inspect

import numpy as np
import pytest
from numba import get_num_threads, njit, prange

import numbanet as nn
from numbanet._core import calls
from numbanet._core.executable import Executable
from numbanet._core.late import real_options
from numbanet._core.operation import OPERATIONS
from numbanet._core.structures import as_tuple

from .operations import FUNCTIONS, SMALL, assert_same_bits

X = np.random.default_rng(0).standard_normal((2, 4, 9, 21)).astype(np.float32)
W = X[0, :, :4, :9].reshape(4, 4, 3, 3).copy()
NUMBERS = [0.3 + 0.0123 * step for step in range(12)]

# What a call needs beside an option, for that to have an effect.
CROP = {"coordinate_mode": "crop_and_resize", "roi": ((-0.5, 1.5), (0.0, 1.0))}
CONTEXT = {"cubic_coeff": {"method": "cubic"}, "extrapolation_value": CROP}
SELU = {"kind": nn.ActivationType.SELU}

OPTIONS = [
    pytest.param(sample, name, id=f"{sample.name}-{name}")
    for sample in FUNCTIONS
    for name in sorted(real_options(sample.function))
]


@pytest.fixture
def built(monkeypatch):
    """The programs that are made from now on."""
    programs, initialise = [], Executable.__init__
    monkeypatch.setattr(calls, "_recent", {})
    monkeypatch.setattr(
        Executable, "__init__", lambda self, *a, **k: programs.append(self) or initialise(self, *a, **k)
    )
    return programs


def with_constants(function, **arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(calls, "_find_with_late_numbers", lambda *_: None)
        patch.setattr(calls, "_recent", {})
        return as_tuple(function(**arguments))


def test_every_option_that_defaults_to_a_float_is_known_as_real():
    for sample in FUNCTIONS:
        floats = {name for name, default in OPERATIONS[sample.name].defaults.items() if isinstance(default, float)}
        assert floats <= real_options(sample.function), sample.name


@pytest.mark.parametrize(("sample", "name"), OPTIONS)
def test_every_real_option_can_change_without_a_new_program(sample, name, built):
    arguments = sample.arguments(SMALL) | CONTEXT.get(name, {})
    arguments |= SELU if "kind" in inspect.signature(sample.function).parameters else {}
    old = np.ones_like(sample.function(**arguments)) if name == "out_scale" else None

    def given(number):
        value = ("leaky_relu", number) if name == "activation" else number
        return arguments | {name: value} | ({} if old is None else {"out": old.copy()})

    built.clear()
    results = [as_tuple(sample.function(**given(number))) for number in NUMBERS]
    assert len(built) <= 2
    for index in 2, -1:
        assert_same_bits(results[index], with_constants(sample.function, **given(NUMBERS[index])))


SPECIAL = [0.5, 0.7, 1.0, 0.0, -0.0, 2.0, 0.75, np.inf, -np.inf, np.nan, -1.5, 1e300, 1e-310, 0.25, 3.0, 0.6]
CALLS = {
    "scale": lambda x, w, f: nn.conv(x, w, scale=f, algorithm="implicit_gemm"),
    "out_scale": lambda x, w, f: nn.matmul(x, x[0, 0].T, out_scale=f, out=np.ones((2, 4, 9, 9), np.float32)),
    "bounds": lambda x, w, f: nn.matmul(x, x[0, 0].T, activation=("hard_tanh", -f, f)),
    "swish": lambda x, w, f: nn.activation(x, "swish", alpha=f),
    "eps": lambda x, w, f: nn.layer_norm(x, eps=f),
    "lrn": lambda x, w, f: nn.lrn(x, alpha=f, beta=0.75),
    "coeff": lambda x, w, f: nn.reduce_backward(x, x[0], "mean", 0, coeff=f),
    "pad": lambda x, w, f: nn.pad(x, 1, value=f),
    "integer bounds": lambda x, w, f: nn.activation((4 * x).astype(np.int32), "hard_tanh", alpha=f, beta=4.0),
    "integer pad": lambda x, w, f: nn.pad(x.astype(np.int16), 1, value=f),
}


def outcome(call, number):
    try:
        return as_tuple(call(X, W, number))[0]
    except ValueError as error:
        return str(error)


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("compiles", [False, True], ids=["python", "njit"])
def test_special_values_get_the_results_and_errors_of_constants(name, compiles):
    call = njit(CALLS[name]) if compiles else CALLS[name]
    for number in SPECIAL:
        (expected,), actual = with_constants(outcome, call=CALLS[name], number=number), outcome(call, number)
        if isinstance(expected, str):
            assert actual == expected, number
        else:
            assert_same_bits([actual], [expected], number)
            assert (np.signbit(actual) == np.signbit(expected))[expected == 0].all(), number


def test_a_number_decides_the_dtype_of_an_integer_product_at_each_call():
    a = np.int32([[1, 2], [3, 4]])
    for scale in 0.5, 2.0, 1.5, 3.0, 4, 2.5:
        assert_same_bits([nn.matmul(a, a, scale=scale)], with_constants(nn.matmul, a=a, b=a, scale=scale))


def test_a_transform_is_guarded_by_the_scale_of_each_call():
    x, w = np.tile(X, (1, 16, 3, 1)), np.tile(W, (16, 16, 1, 1))
    x[0, 0, 0, 0] = 1e20
    for scale in 0.5, 0.25, -1e-3, 1e15:
        assert_same_bits([nn.conv(x, w, scale=scale)], with_constants(nn.conv, x=x, w=w, scale=scale))


def test_a_number_that_comes_again_gets_a_program_of_its_own(built):
    for number in [0.1, 0.2, 0.3] * 3:
        nn.leaky_relu(X, number)
    assert [len(program.inputs) for program in built] == [1, 2, 1, 1]


@njit(parallel=True)
def decayed(x, steps, dt):
    ys = np.empty((steps, *x.shape[:-1], 9), x.dtype)
    for i in prange(steps):
        nn.matmul(x, x[0, 0], transpose_b=True, scale=dt / (1 + i), activation=("hard_tanh", -3, 1 + i), out=ys[i])
    return ys


def test_a_loop_in_njit_plans_once(built):
    ys = decayed(X, 600, 0.37)
    assert len(built) <= 2 * get_num_threads()  # threads that start together may each plan
    assert_same_bits(ys[::100], decayed.py_func(X, 600, 0.37)[::100])


def test_numbers_that_decide_shapes_are_each_remembered_in_njit(built):
    @njit
    def lengths(x):
        return [len(nn.resize(x, scale=1.0 + i % 20, method="nearest", data_format="W")) for i in range(100)]

    assert lengths(X[0, 0, 0]) == [21 * (1 + i % 20) for i in range(100)]
    assert len(built) == 20
