"""A model is translated once, and that translation is used only for the shapes for which it is right."""

import numpy as np
import pytest

import numbanet as nn

from .network_cases import assert_close
from .onnx_cases import Graph, latest_program, onnx_runtime, operations_of, parsed_model, stages_of

FLOAT = np.float32


def counted(*shape):
    return np.arange(np.prod(shape), dtype=FLOAT).reshape(shape)


def random_size(g, random, y, depth=2):
    """A formula of y's sizes, as an exporter would write it. It has one axis."""
    if not depth or random.random() < 0.2:
        return (
            g.Gather(g.Shape(y), [int(random.integers(-2, 2))])
            if random.random() < 0.7
            else g.Identity([int(random.integers(-3, 6))])
        )
    a, b, divisor = (
        random_size(g, random, y, depth - 1),
        random_size(g, random, y, depth - 1),
        [int(random.choice([-3, 2, 3]))],
    )
    return random.choice(
        [
            *[lambda name=name: getattr(g, name)(a, b) for name in ("Add", "Sub", "Mul", "Min", "Max")],
            *[lambda name=name: getattr(g, name)(a, divisor) for name in ("Div", "Mod")],
            *[
                lambda name=name: g.Where(getattr(g, name)(a, b), a, divisor)
                for name in ("Less", "Equal", "GreaterOrEqual")
            ],
            *[
                lambda name=name: g.Cast(getattr(g, name)(g.Div(g.Cast(a, to=1), FLOAT(divisor))), to=7)
                for name in ("Floor", "Ceil", "Identity")
            ],
            lambda: g.Cast(g.Mul(g.Cast(a, to=1), FLOAT(random.choice([0.5, 0.7]))), to=7),
        ]
    )()


def random_step(g, random, y):
    """From a matrix to a matrix."""
    a, b = (random_size(g, random, y) for _ in range(2))
    small, axis = g.Mod(a, [4]), [int(random.integers(2))]
    return random.choice(
        [
            lambda: g.Slice(y, a, b, axis, [int(random.choice([-2, -1, 1, 1, 3]))]),
            lambda: g.Slice(y, a, [2**63 - 1], axis),
            lambda: g.Pad(y, g.Concat(small, [0, 1], g.Mod(b, [3]), axis=0)),
            lambda: g.Reshape(g.Transpose(y), g.Shape(y), allowzero=1),
            lambda: g.Tile(y, g.Concat(small, [1], axis=0)),
            lambda: g.Add(y, g.Cast(g.Range(np.int64(0), g.Gather(g.Shape(y), 1), np.int64(1)), to=1)),
            lambda: g.Concat(y, g.Expand(g.Cast(b, to=1), g.Concat(small, g.Shape(y, start=1), axis=0)), axis=0),
        ]
    )()


@pytest.mark.parametrize("seed", [*range(12), *[pytest.param(seed, marks=pytest.mark.slow) for seed in range(12, 400)]])
def test_random_shape_arithmetic_at_many_shapes(seed):
    graph, random, y = Graph(x=["rows", "columns"]), np.random.default_rng(seed), "x"
    for _ in range(3):
        y = random_step(graph, random, y)
    proto = graph.model(y, random_size(graph, random, y))
    model, session = nn.onnx.load(proto), onnx_runtime(proto)
    for shape in random.integers(1, 9, (12, 2)):
        for found, expected in zip(model(x := counted(*shape)), session.run(None, {"x": x})):
            np.testing.assert_array_equal(found, expected, strict=True)


HEADS = """(float[batch, length, 4] x, float[batch, length] mask) => (y)
    <int64[2] heads = {2, -1}, int64[1] zero = {0}, int64[1] last = {-1}, float[6, 1] places = {1, 2, 3, 4, 5, 6}> {
    front = Shape<end = 2>(x)  length = Slice(front, last, heads_end)  heads_end = Constant<value_ints = [2]>()
    used = Slice(places, zero, length, zero)  placed = Add(x, used)
    column = Unsqueeze(mask, last)  masked = Mul(placed, column)
    shape = Concat<axis = 0>(front, heads)  y = Reshape(masked, shape)
}"""


def test_one_translation_serves_every_length_and_shape_arithmetic_takes_no_step():
    model = nn.onnx.load(parsed_model(HEADS))
    for batch, length in [(1, 1), (2, 6), (3, 2), (1, 5)]:
        x, mask = counted(batch, length, 4), counted(batch, length)
        expected = (x + 1 + counted(length, 1)) * mask[..., None]
        assert_close(model(x, mask)[0], expected.reshape(batch, length, 2, 2))
        assert len(latest_program(model).steps) == 1
    assert stages_of(model) == [1]


def test_sizes_that_do_not_fit_name_the_node_and_sizes_of_one_name_may_differ():
    model = nn.onnx.load(parsed_model(HEADS))
    model(counted(2, 3, 4), counted(2, 3))
    with pytest.raises(ValueError, match=r"in the Add node 'placed'.*\(1, 7, 4\)"):
        model(counted(1, 7, 4), counted(1, 7))
    with pytest.raises(ValueError, match="in the Mul node 'masked'"):
        model(counted(2, 3, 4), counted(2, 2))
    assert model(counted(2, 3, 4), counted(1, 1))[0].shape == (2, 3, 2, 2)
    assert model(counted(2, 4, 4), counted(2, 4))[0].any()


def test_a_window_that_does_not_fit_a_later_call_names_its_node():
    graph = Graph(x=[1, 1, "length"])
    graph.MaxPool("x", kernel_shape=[3])
    model = nn.onnx.load(graph.model())
    model(counted(1, 1, 5))
    with pytest.raises(ValueError, match=r"in the MaxPool node .* spans 3"):
        model(counted(1, 1, 2))


def test_a_length_that_follows_the_values_is_one_more_open_size():
    model = nn.onnx.load(
        parsed_model("""(float[n] x) => (y, count) <int64 zero = {0}, int64 one = {1}> {
        total = ReduceSum<keepdims = 0>(x)  count = Cast<to = 7>(total)  times = Range(zero, count, one)
        ramp = Cast<to = 1>(times)  y = Mul(ramp, total)
    }""")
    )
    for x in ([1, 2], [5], [1, 1, 2]):
        y, count = model(x)
        assert count == sum(x) and y.tolist() == [sum(x) * time for time in range(sum(x))]
    assert stages_of(model) == [1, 1]
    assert model([-3])[0].shape == (0,)
    with pytest.raises(ValueError, match=r"in the Range node .* bytes"):
        model([1e14])


@pytest.mark.parametrize("by_sizes", [False, True])
def test_resize_keeps_sizes_open(by_sizes):
    graph = Graph(x=["batch", 2, "height", "width"])
    sizes = graph.Concat(graph.Shape("x", end=2), graph.Add(graph.Shape("x", start=2), [3, -1]), axis=0)
    graph.Resize("x", "", *(["", sizes] if by_sizes else [FLOAT([1, 1, 0.5, 3])]), mode="linear")
    model, session = nn.onnx.load(graph.model()), onnx_runtime(graph.model())
    for shape in [(1, 2, 4, 4), (2, 2, 7, 5), (1, 2, 9, 3)]:
        assert_close(model(x := counted(*shape))[0], session.run(None, {"x": x})[0])
    assert stages_of(model) == [1]


@pytest.mark.parametrize(
    ("scale", "is_open"), [(300, True), (1 / 300, True), (1 / 3, True), (0.7, True), (1 / 41, False)]
)
def test_a_scale_gives_onnx_runtimes_size_at_every_length(scale, is_open):
    graph = Graph(x=["length"])
    graph.Shape(graph.Resize("x", "", FLOAT([scale])))
    model, session = nn.onnx.load(graph.model()), onnx_runtime(graph.model())
    for length in [300, 600, 410, 451, 820, 6000, *np.random.default_rng(0).integers(300, 9000, 20)]:
        assert model(x := np.ones(length, FLOAT))[0] == session.run(None, {"x": x})[0]
    assert (stages_of(model) == [1]) == is_open


def test_a_repeated_search_runs_once():
    graph = Graph(x=["n"])
    first, second, other = graph.NonZero("x"), graph.NonZero("x"), graph.NonZero(graph.Relu("x"))
    model = nn.onnx.load(graph.model(graph.Add(first, second), second, other))
    assert [y.tolist() for y in model([0, -5, 7])] == [[[2, 4]], [[1, 2]], [[2]]]
    assert [step.operation for step in model.profile([0, -5, 7])].count("NonZero") == 2


def test_a_formula_that_is_repeated_runs_once():
    graph = Graph(x=["n"])
    graph.Mul(graph.Sub("x", FLOAT(1)), graph.Sub("x", FLOAT(1)))
    model = nn.onnx.load(graph.model())
    assert model([4])[0] == 9 and operations_of(model) == ["subtract", "multiply"]
