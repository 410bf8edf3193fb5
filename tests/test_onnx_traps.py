"""Inputs on which other runtimes, or the onnx package's own implementation, went wrong."""

import math

import numpy as np
import pytest

from .network_cases import assert_close
from .onnx_cases import run_node, run_on_inputs

FLOAT, INF, NAN = np.float32, np.inf, np.nan
ROWS = FLOAT([[1, 2], [3, 4], [5, 6]])
INDEX_SHAPES = {
    "Gather": (1,),
    "GatherElements": (1, 1),
    "GatherND": (1, 1),
    "ScatterElements": (1, 1),
    "ScatterND": (1, 1),
}


def indexed(operator, index, run):
    updates = {"ScatterElements": [FLOAT([[9]])], "ScatterND": [FLOAT([[9, 9]])]}.get(operator, [])
    return run(operator, ROWS, np.full(INDEX_SHAPES[operator], index), *updates)


@pytest.mark.parametrize("run", [run_node, run_on_inputs])
@pytest.mark.parametrize("operator", INDEX_SHAPES)
def test_indices_count_from_the_end_and_a_wrong_one_names_its_node(operator, run):
    for index, row in ((-1, 2), (-3, 0)):
        y = indexed(operator, index, run)
        assert y[row, 0] == 9 if "Scatter" in operator else y[0, 0] == ROWS[row, 0]
    for index in (3, -4, 2**32, -(2**63)):
        with pytest.raises(
            ValueError, match=f"in the {operator} node '{operator}0_0': an index is outside its axis of 3"
        ):
            indexed(operator, index, run)


def test_each_index_of_a_tuple_is_checked_on_its_own():
    with pytest.raises(ValueError, match="GatherND node"):
        run_on_inputs("GatherND", ROWS, [[0, 2]])


def test_a_wrong_index_in_a_function_body_names_the_node_of_the_model():
    with pytest.raises(ValueError, match="of the NegativeLogLikelihoodLoss node"):
        run_on_inputs("NegativeLogLikelihoodLoss", ROWS, [0, 1, 2])


@pytest.mark.parametrize(
    ("operator", "arrays", "options"),
    [
        ("TensorScatter", [ROWS[None], ROWS[None, :2], [2]], {"opset": 24}),
        ("TensorScatter", [ROWS[None], ROWS[None, :2], [-1]], {"opset": 24}),
        ("ReverseSequence", [ROWS, [1, 4]], {}),
        ("ReverseSequence", [ROWS, [-1, 1]], {}),
    ],
)
def test_positions_and_lengths_beyond_the_data(operator, arrays, options):
    with pytest.raises(ValueError, match=f"in the {operator} node"):
        run_on_inputs(operator, *arrays, **options)


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize(
    ("operator", "arrays", "options", "expected"),
    [
        ("Mod", [[-9, 9], [4, -4]], {}, [3, -3]),
        ("Mod", [[-9], [4]], {"fmod": 1}, [-1]),
        ("Mod", [FLOAT([-9, 1e10]), FLOAT([4, 7])], {"fmod": 1}, [-1, 4]),
        ("Pow", [FLOAT([-2, -2, 0, 1]), FLOAT([3, 0.5, 0, NAN])], {}, [-8, NAN, 1, 1]),
        ("Pow", [FLOAT([-2, 4]), FLOAT(0.5)], {}, [NAN, 2]),
        ("Pow", [[3, -1, 2], [39, -3, -1]], {}, [3**39, -1, 0]),
        ("Range", [7, -2, -4], {}, [7, 3, -1]),
        ("Range", [7, 9, -4], {}, []),
        ("Where", [[True, False], FLOAT([-0.0, NAN]), FLOAT([INF, 2])], {}, [-0.0, 2]),
        ("OneHot", [FLOAT([1.5, -1, 3]), FLOAT(3), [0, 1]], {}, [[0, 1, 0], [0, 0, 1], [0, 0, 0]]),
        ("QuantizeLinear", [FLOAT([1, 3, 5, -1, -3, 1.5]), FLOAT(2), np.uint8(3)], {}, [3, 5, 5, 3, 1, 4]),
        ("QuantizeLinear", [FLOAT([1e10, -1e10, INF, -INF]), FLOAT(1), np.int8(0)], {}, [127, -128, 127, -128]),
        ("MatMulInteger", [np.full((5, 64), 250, np.uint8), np.full((64, 1), 120, np.int8)], {}, [[1_920_000]] * 5),
        ("MatMulInteger", [np.full((1, 301), 255, np.uint8), np.full((301, 1), 255, np.uint8)], {}, [[19_572_525]]),
        ("MatMulInteger", [np.uint8([[5, 5], [5, 5]]), np.uint8([[1], [0]]), np.uint8([1, 2])], {}, [[4], [3]]),
    ],
)
def test_exact_values(operator, arrays, options, expected, constant):
    y = (run_node if constant and np.ndim(arrays[0]) else run_on_inputs)(operator, *map(np.asarray, arrays), **options)
    assert y.tobytes() == np.array(expected, y.dtype).tobytes() or np.isnan(expected).any()
    np.testing.assert_array_equal(y, np.array(expected, y.dtype), strict=True)


def test_each_filter_has_its_own_scale_and_zero_point_and_ties_go_to_even_first():
    x, w, one = np.uint8([[[1, 3]]]), np.uint8([[[3]], [[3]]]), FLOAT(1)
    y = run_node("QLinearConv", x, one, np.uint8(0), w, FLOAT([0.5, 2]), np.uint8([2, 1]), one, np.uint8(3))
    assert y.tolist() == [[[3, 5], [7, 15]]]


@pytest.mark.parametrize(
    ("sizes", "shape"), [([1, 3], (2, 3)), ([3], (2, 3)), ([1, 2, 1], (1, 2, 1)), ([1, 0], (2, 0))]
)
def test_expand_broadcasts_both_ways(sizes, shape):
    for run in (run_node, run_on_inputs):
        np.testing.assert_array_equal(
            run("Expand", ROWS[:2, :1], sizes), np.broadcast_to(ROWS[:2, :1], shape), strict=True
        )


def test_argmax_of_ties_and_nan():
    x = np.zeros((2, 40), FLOAT)
    x[:, [7, 16, 33]], x[1, 20] = 1, NAN
    assert run_node("ArgMax", x, axis=1, keepdims=0).tolist() == [7, 20]
    assert run_node("ArgMax", x, axis=1, keepdims=0, select_last_index=1).tolist() == [33, 20]
    x[1, 30] = NAN
    assert run_node("ArgMax", x, axis=1, keepdims=0).tolist() == [7, 20]


def attended(values, queries, *rest, **options):
    """With queries of 0, each result is the mean of the values that its query sees."""
    v = FLOAT(values).reshape(1, 1, -1, 1)
    return (
        run_on_inputs("Attention", np.zeros((1, 1, queries, 1), FLOAT), v, v, *rest, opset=23, **options)
        .ravel()
        .tolist()
    )


def test_attention():
    past = FLOAT([10, 20]).reshape(1, 1, 2, 1)
    assert attended([10, 30], 2, [[True, True], [False, False]]) == [20, 0]
    assert attended([10, 30], 2, FLOAT([[0, 0], [-INF, -INF]])) == [20, 0]
    assert attended([10, 30], 2, [[False, True], [True, True]], is_causal=1) == [0, 20]
    assert attended([10, 20, 60, 110], 2, is_causal=1) == [10, 15]
    assert attended([60, 110], 2, None, past, past, is_causal=1) == pytest.approx([30, 50])
    assert attended([7, 900], 1, FLOAT([[0, -INF]]), softcap=1.0) == [7]


def test_normalisation():
    y = run_node("LayerNormalization", 100000 + FLOAT([[0, 1, 2, 3]]), np.ones(4, FLOAT))
    assert_close(y, [[-1.341635, -0.447212, 0.447212, 1.341635]], 1e-6)
    assert_close(run_node("LayerNormalization", FLOAT([[-3, 3]]), FLOAT([1, 1]), epsilon=16.0), [[-0.6, 0.6]], 1e-6)
    assert_close(
        run_node("RMSNormalization", FLOAT([[3, 3]]), FLOAT([1, 1]), epsilon=16.0, opset=23), [[0.6, 0.6]], 1e-6
    )
    assert run_node("LayerNormalization", np.float16([[-400, 400]]), np.float16([1, 1])).tolist() == [[-1, 1]]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_erf_is_within_a_few_ulp_also_near_zero(dtype):
    x = np.concatenate([np.linspace(-7, 7, 4001), np.geomspace(1e-30, 1, 500), [INF, -INF]]).astype(dtype)
    np.testing.assert_allclose(run_node("Erf", x), list(map(math.erf, x)), rtol=4 * np.finfo(dtype).eps)
    assert np.isnan(run_node("Erf", np.array([NAN], dtype)))


def test_a_long_running_sum_does_not_stall():
    x = FLOAT([2**24, *[1] * 1000])
    assert run_node("CumSum", x, 0)[-1] == run_node("CumSum", x[:, None].repeat(2, 1), 0)[-1, 1] == 2**24 + 1000
