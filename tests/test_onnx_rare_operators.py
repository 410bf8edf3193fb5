"""Operators beyond ONNX's own few cases of each, on random data, beside NumPy or ONNX Runtime."""

import itertools

import numpy as np
import pytest

import numbanet as nn

from .network_cases import assert_close
from .onnx_cases import Graph, agrees_with_onnx_runtime, one_node, run_node, run_on_inputs, stages_of

FLOAT, RANDOM = np.float32, np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, FLOAT)


def few(*shape, most=3):
    return RANDOM.integers(0, most, shape)


def boxes(*shape):
    return RANDOM.uniform(0, 8, (*shape, 4)).astype(FLOAT)


def cases():
    for mode, padding, aligned in itertools.product(
        ("nearest", "linear", "cubic"), ("zeros", "border", "reflection"), (0, 1)
    ):
        options = {"mode": mode, "padding_mode": padding, "align_corners": aligned}
        yield "GridSample", [normal(2, 3, 4, 5), 1.5 * normal(2, 6, 7, 2)], options
    yield "GridSample", [normal(2, 3, 4, 1, 5), normal(2, 2, 3, 4, 3)], {}
    for largest, k, axis in itertools.product((0, 1), (1, 3, 40), (0, -1)):
        yield "TopK", [few(40, 2, 50, most=9).astype(FLOAT), [k]], {"largest": largest, "axis": axis, "outputs": 2}
    for centred in (0, 1):
        limits = [[4], FLOAT([0.2]), FLOAT([-0.5])]
        yield "NonMaxSuppression", [boxes(2, 60), normal(2, 3, 60), *limits], {"center_point_box": centred}
    yield "NonMaxSuppression", [boxes(1, 30), few(1, 1, 30).astype(FLOAT), [2**40]], {}
    yield "NonZero", [few(3, 4, 5).astype(FLOAT)], {}
    yield "Unique", [few(9, 2)], {"axis": 0, "sorted": 0, "outputs": 4}
    yield "Unique", [few(4, 5, most=9)], {"outputs": 4}
    yield "Compress", [normal(3, 4), few(3) > 0], {"axis": -1}
    yield (
        "MaxRoiPool",
        [normal(2, 3, 9, 9), FLOAT([[1, 1, 3, 13, 20], [0, 5, 5, 5, 5]])],
        {"pooled_shape": [2, 3], "spatial_scale": 0.5},
    )
    for mode, coordinates in itertools.product(("avg", "max"), ("half_pixel", "output_half_pixel")):
        options = {"mode": mode, "coordinate_transformation_mode": coordinates, "output_height": 2, "output_width": 3}
        yield "RoiAlign", [normal(2, 2, 6, 7), np.sort(boxes(4)), few(4, most=2)], options
    yield (
        "DeformConv",
        [normal(2, 4, 5, 6), normal(2, 2, 2, 2), normal(2, 16, 4, 5), normal(2)],
        {"group": 2, "offset_group": 2},
    )
    yield "Col2Im", [normal(2, 12, 12), [5, 6], [2, 3]], {"strides": [2, 1], "pads": [1, 0, 0, 0]}
    yield "STFT", [normal(2, 40, 1), 7, normal(16)], {}
    yield "STFT", [normal(2, 40, 2), 7, None, 12], {"onesided": 0}
    yield "DFT", [normal(2, 6, 3, 1), 9, -3], {"onesided": 1}
    yield "DFT", [normal(2, 6, 3, 2), 4, 1], {"inverse": 1}
    yield "Det", [normal(2, 3, 3)], {}
    yield "MelWeightMatrix", [20, 128, 8000, FLOAT(50), FLOAT(3800)], {}
    yield (
        "LpPool",
        [normal(2, 3, 7, 8)],
        {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 0, 0, 1], "ceil_mode": 1, "p": 3},
    )
    yield "LpNormalization", [normal(3, 4) * few(3, 1, most=2).astype(FLOAT)], {"p": 1}
    yield "Hardmax", [few(2, 3, 4).astype(FLOAT)], {"opset": 11}
    yield "ReverseSequence", [normal(3, 5, 2), [5, 1, 3]], {"batch_axis": 0, "time_axis": 1}
    yield "GatherElements", [normal(4, 30, 21), few(3, 35, 20, most=60) - 30], {"axis": 1}
    yield "GatherElements", [normal(4, 30), few(3, 35, most=30).astype(np.int32)], {"axis": -1}
    yield "GatherND", [normal(3, 4, 5, 2), few(3, 19, 2) - 1], {"batch_dims": 1}
    for reduction in ("add", "mul", "max"):
        yield "ScatterND", [normal(3, 4, 5), few(2, 9, 2) - 1, normal(2, 9, 5)], {"reduction": reduction}
    for axis, exclusive, reverse in itertools.product((0, 2), (0, 1), (0, 1)):
        yield "CumSum", [normal(3, 9, 37), axis], {"exclusive": exclusive, "reverse": reverse}
    yield "Trilu", [normal(2, 3, 5), -1], {"upper": 0}
    yield "Tile", [normal(2, 3), [2, 3]], {}
    yield "DepthToSpace", [normal(2, 8, 3, 5)], {"blocksize": 2, "mode": "CRD", "opset": 11}
    yield "InstanceNormalization", [normal(2, 3, 2, 2, 2, 2), normal(3), normal(3)], {}
    yield "GroupNormalization", [normal(2, 4, 3), normal(4), normal(4)], {"num_groups": 2, "opset": 21}
    yield "LayerNormalization", [normal(2, 3, 4), normal(4), normal(3, 1)], {"axis": 1, "outputs": 3}


@pytest.mark.parametrize(("operator", "arrays", "options"), [pytest.param(*case, id=case[0]) for case in cases()])
def test_beside_onnx_runtime(operator, arrays, options):
    agrees_with_onnx_runtime(*one_node(operator, *arrays, **options))


def test_group_norm_of_opset_18_has_parameters_for_each_group():
    x = normal(2, 4, 3)
    y = run_node("GroupNormalization", x, FLOAT([2, 3]), FLOAT([0, 1]), num_groups=2, opset=18)
    assert_close(y, nn.group_norm(x, 2, FLOAT([2, 2, 3, 3]), FLOAT([0, 0, 1, 1])))


def test_top_k_of_none_and_of_nan():
    assert run_on_inputs("TopK", normal(2, 3), [0], outputs=2)[1].shape == (2, 0)
    assert run_on_inputs("TopK", FLOAT([1, np.nan, *[2] * 30]), [2], outputs=2)[1].tolist() == [1, 2]


@pytest.mark.parametrize("k", [-1, 4])
def test_top_k_of_a_count_that_the_axis_does_not_have(k):
    with pytest.raises(ValueError, match=f"in the TopK node .* k is {k}, but the axis has 3 cells"):
        run_on_inputs("TopK", normal(2, 3), [k], outputs=2)


def test_einsum_on_random_equations():
    random = np.random.default_rng(1)
    for _ in range(40):
        sizes = dict(zip("aBcd", random.integers(1, 4, 4)))
        terms = ["".join(random.choice(list(sizes), random.integers(0, 4))) for _ in range(random.integers(1, 4))]
        batches = [[(), (2,), (3, 1)][random.integers(3)] for _ in terms]
        arrays = [normal(*batch, *map(sizes.get, term)) for batch, term in zip(batches, terms)]
        result = "".join(random.permutation(sorted(set("".join(terms))))[: random.integers(0, 4)])
        equation = ",".join(f"...{term}" for term in terms) + f"->{result}..." * random.integers(2)
        assert_close(run_on_inputs("Einsum", *arrays, equation=equation), np.einsum(equation, *arrays))


@pytest.mark.parametrize("equation", ["ij,jk", "i->i", "ii", "ij->k", "ij->ii", "i.j"])
def test_equations_that_do_not_fit(equation):
    with pytest.raises(ValueError, match="in the Einsum node"):
        run_node("Einsum", normal(2, 3), equation=equation)


def test_a_profile_shows_what_runs_between_programs():
    graph = Graph(x=[3, 3])
    graph.Relu(graph.Mul(graph.Det(graph.Relu("x")), graph.Cast(graph.NonZero("x"), to=1)))
    steps = [(step.operation, step.kernel) for step in nn.onnx.load(graph.model()).profile(normal(3, 3))]
    assert steps[0][1] == steps[-1][1] == "map_cells"
    assert sorted(steps[1:3]) == [("Det", "onnx.reference"), ("NonZero", "NumPy")]


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding_is_one_program_at_any_length(interleaved):
    arrays = normal(2, 3, 5, 8), normal(9, 4), normal(9, 4), few(2, 5, most=9)
    proto, x, *tables, places = one_node("RotaryEmbedding", *arrays, opset=23, interleaved=interleaved)
    model = agrees_with_onnx_runtime(proto, x, *tables, places)
    assert_close(model(x[:, :, :2], *tables, places[:, :2])[0], model(x, *tables, places)[0][:, :, :2])
    assert stages_of(model) == [1]


def noise(operator, **options):
    graph = Graph(x=["length"])
    graph.Add("x", getattr(graph, operator)("x", **options))
    return nn.onnx.load(graph.model())


@pytest.mark.parametrize(
    ("operator", "options", "mean", "deviation"),
    [
        ("RandomNormalLike", {"mean": 2.0, "scale": 3.0}, 2, 3),
        ("RandomUniformLike", {"low": 1.0, "high": 13.0}, 7, 12**0.5),
    ],
)
def test_noise_is_new_at_each_call_and_a_seed_repeats_it(operator, options, mean, deviation):
    model, zeros = noise(operator, **options), np.zeros(40_000, FLOAT)
    (first,), (second,) = model(zeros), model(zeros)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.05
    assert (first.mean(), first.std()) == pytest.approx((mean, deviation), abs=0.15)
    assert stages_of(model) == [1]
    seeded, twin = (noise(operator, seed=5.0) for _ in range(2))
    (first,), (second,) = seeded(zeros), seeded(zeros)
    assert np.array_equal(first, twin(zeros)[0]) and not np.array_equal(first, second)


def test_noise_from_constants_and_twin_nodes_is_noise_too():
    graph = Graph(x=[1])
    twins = [graph.RandomNormal(shape=[9]) for _ in range(2)]
    coins, dice = (
        graph.Bernoulli(np.full(9000, 0.2, FLOAT)),
        graph.Multinomial(np.log(FLOAT([[1, 3]])), sample_size=9000),
    )
    model = nn.onnx.load(graph.model(*twins, coins, dice))
    first, second = model([0]), model([0])
    assert not any(map(np.array_equal, [*first, first[0]], [*second, first[1]]))
    assert (first[2].mean(), first[3].mean()) == pytest.approx((0.2, 0.75), abs=0.04)
