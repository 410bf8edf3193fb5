"""Plans: for every operation, pickled, and from njit code."""

import pickle
import pickletools
from pathlib import Path

import numpy as np
import pytest
from numba import njit

import numbanet as nn
from numbanet import layers

from .operations import FUNCTIONS, SAMPLES, SMALL, arrays_of, assert_near, assert_same_bits, map_arrays, takes_out

STORED = Path(__file__).parent / "data" / "plans.pickle"


def one_result(sample):
    arguments = sample.arguments(SMALL)
    arguments.pop("return_indices", None)
    return arguments, sample.function(**arguments)


def plan_of(sample, arguments, inputs):
    def declare(x):
        return nn.Input(x.shape, x.dtype) if any(x is given for given in inputs) else x

    return nn.plan(sample.function, **map_arrays(declare, arguments))


def modules_in(pickled):
    """Every text in a pickle that could name one of the package's modules."""
    texts = [argument for _, argument, _ in pickletools.genops(pickled) if isinstance(argument, str)]
    return {text for text in texts if text.startswith("numbanet")}


@pytest.mark.parametrize("sample", list(filter(takes_out, SAMPLES)), ids=str)
def test_a_plan_gives_the_result_of_its_function(sample):
    arguments, expected = one_result(sample)
    arrays = arrays_of(arguments)
    for inputs in arrays, arrays[:1], arrays[-1:]:
        plan = plan_of(sample, arguments, inputs)
        assert (plan.out_shape, plan.dtype) == (expected.shape, expected.dtype)
        assert_near([plan(*inputs)], [expected], 5e-5)  # with packed weights, another algorithm may be the fastest
        assert_same_bits([plan(*inputs, out=np.full_like(expected, 77))], [plan(*inputs)])


@pytest.mark.parametrize("sample", list(filter(takes_out, FUNCTIONS)), ids=str)
def test_a_plan_keeps_its_own_arrays_pickles_by_public_names_and_runs_in_njit(sample):
    arguments, _ = one_result(sample)
    x, *others = arrays_of(arguments)
    plan = plan_of(sample, arguments, [x])
    expected = plan(x)
    for other in others:
        other.fill(0)
    pickled = pickle.dumps(plan)
    assert modules_in(pickled) == {"numbanet"}
    assert_same_bits([plan(x), pickle.loads(pickled)(x), apply(plan, x)], [expected] * 3)


@njit
def apply(plan, x):
    return plan(x)


def test_a_frozen_network_pickles_by_public_names():
    network = layers.Sequential(
        layers.Conv(np.ones((2, 1, 3, 3)), padding=1), layers.Activation("relu"), layers.Flatten()
    )
    plan, x = network.freeze((1, 1, 4, 4)), np.ones((1, 1, 4, 4), "float32")
    assert modules_in(pickle.dumps(plan)) <= {"numbanet", "numbanet.layers"}
    assert_same_bits([pickle.loads(pickle.dumps(plan))(x), apply(plan, x)], [plan(x)] * 2)


def test_plans_stored_by_the_first_release_still_load():
    """Never write this file again: users hold pickles like it."""
    convolution, network = pickle.loads(STORED.read_bytes())
    x = np.float32([[[1, 2, 3, -4]]])
    assert convolution.algorithm is nn.FwdConvAlg.GEMM
    assert convolution(x).tolist() == [[[21.5, 32.5, 0, 0]]]
    assert network(x).tolist() == [[32.5]]


def test_a_plan_checks_and_casts_what_it_is_given():
    plan = nn.plan(nn.relu, nn.Input((2,), "float64"))
    assert_same_bits([plan([1, -1]), plan(np.float32([1, -1]), np.empty(2))], [np.float64([1, 0])] * 2)
    with pytest.raises(ValueError, match=r"input 0 has shape \(3,\), but the plan was made for \(2,\)"):
        plan(np.ones(3))
    with pytest.raises(TypeError, match="complex"):
        plan(np.ones(2, complex))
    for arrays, out in ([], None), ([], np.ones(2)), ([np.ones(2)] * 2, np.ones(2)), ([np.ones(2)] * 3, None):
        with pytest.raises(TypeError, match="takes 1 array"):
            plan(*arrays, out=out)


SECOND_DIFFERENCE = {"w": [1.0, -2, 1], "data_format": "W"}
LARGE = [1e8, 1e8 + 1, 1e8 + 3]
in_python_and_njit = pytest.mark.parametrize("run", [apply.py_func, apply], ids=["python", "njit"])


@in_python_and_njit
@pytest.mark.parametrize("expected", [nn.Input(3), nn.Input(3, None)], ids=["omitted", "None"])
def test_floats_are_not_narrowed_to_a_dtype_that_nobody_named(run, expected):
    made = nn.plan(nn.conv, expected, **SECOND_DIFFERENCE)
    for plan in made, pickle.loads(pickle.dumps(made)):
        for x in np.float64(LARGE), np.ones(3), np.int64(LARGE):
            with pytest.raises(TypeError, match="name the dtype"):
                run(plan, x)
        assert_same_bits([run(plan, np.float32([1, 2, 4])), run(plan, np.int64([1, 2, 4]))], [np.float32([1])] * 2)


@in_python_and_njit
@pytest.mark.parametrize(("dtype", "result"), [("float64", 1), ("float32", 0)])
def test_a_named_dtype_takes_wider_floats(run, dtype, result):
    plan = pickle.loads(pickle.dumps(nn.plan(nn.conv, nn.Input(3, dtype), **SECOND_DIFFERENCE)))
    assert run(plan, np.float64(LARGE)).tolist() == [result]


def test_the_first_releases_pickles_have_named_their_dtype():
    convolution, network = pickle.loads(STORED.read_bytes())
    x = np.float64([[[1, 2, 3, -4]]])
    assert (convolution(x)[0, 0, 1], network(x)[0, 0]) == (32.5, 32.5)


def test_pythons_numbers_are_taken_if_float32_holds_them():
    plan = nn.plan(nn.relu, nn.Input(3))
    np.testing.assert_array_equal(plan([0.5, -1, np.nan]), np.float32([0.5, 0, np.nan]), strict=True)
    assert plan(np.float16([1, -1, 2])).tolist() == [1, 0, 2]
    for values in LARGE, [0.1, 0, 0], [1e300, 0, 0], [2**53 + 1, 0, 0]:
        with pytest.raises(TypeError, match="name the dtype"):
            plan(values)


@in_python_and_njit
@pytest.mark.parametrize(
    ("dtype", "bad"),
    [
        ("int32", np.float64([1.5, np.nan, np.inf, 2**31])),
        ("int32", np.int64([2**32, -(2**31) - 1])),
        ("uint64", np.int64([-1])),
        ("bool", np.int64([2])),
    ],
)
def test_nothing_is_truncated_or_wrapped_into_integers(run, dtype, bad):
    plan = nn.plan(nn.permute, nn.Input(2, dtype))
    assert_same_bits([run(plan, np.array([1, 0], bad.dtype))], [np.array([1, 0], dtype)])
    for value in bad:
        with pytest.raises(ValueError, match=f"input 0 has values that the planned dtype, {dtype}, cannot hold"):
            run(plan, np.array([1, value], bad.dtype))


def test_a_plan_says_what_will_run():
    plan = nn.plan(nn.conv, nn.Input((1, 8, 9, 9)), np.ones((4, 8, 3, 3)), algorithm="winograd")
    assert repr(plan) == "<Plan float32[1, 8, 9, 9] -> float32[1, 4, 7, 7]: conv by WINOGRAD>"
    assert plan.algorithm is nn.FwdConvAlg.WINOGRAD
    assert plan.workspace_bytes > 0


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: nn.plan("relu", nn.Input(1)), TypeError, "must be a function"),
        (lambda: nn.plan(nn.relu, np.ones(1)), ValueError, "at least one nn.Input"),
        (lambda: nn.plan(np.sort, nn.Input(1)), TypeError, "np.sort cannot be planned"),
        (lambda: nn.plan(nn.relu, nn.Input(1), out=np.ones(1)), TypeError, "out cannot be planned"),
        (lambda: nn.plan(lambda x: None, nn.Input(1)), TypeError, "returns arrays"),
        (lambda: nn.Input((2, -1)), ValueError, "at least 0"),
        (lambda: nn.Input(2, "U3"), TypeError, "dtype"),
        (lambda: nn.relu(nn.Input(2)), TypeError, "nn.plan"),
    ],
)
def test_what_cannot_be_planned(make, error, message):
    with pytest.raises(error, match=message):
        make()


@pytest.mark.parametrize(("first", "second"), [(1, True), (1, 1.0), ((1,), (1.0,)), (np.int64(0), np.float64(0))])
def test_a_remembered_call_does_not_answer_for_an_equal_option_of_another_type(first, second):
    x = np.ones((2, 2))
    nn.reduce(x, "sum", first)
    with pytest.raises(TypeError):
        nn.reduce(x, "sum", second)


def test_a_remembered_call_sees_signs_of_zero_and_changes_to_a_list():
    x, widths = np.ones(1), [0, 1]
    assert [np.signbit(nn.pad(x, 1, value=zero)[0]) for zero in (0.0, -0.0)] == [False, True]
    assert nn.pad(x, widths).tolist() == [1, 0]
    widths.reverse()
    assert nn.pad(x, widths).tolist() == [0, 1]
