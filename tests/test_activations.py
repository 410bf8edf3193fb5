import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import numbanet as nn
from numbanet import ActivationType as Kind
from numbanet import NonLinearityType as PopLibs
from numbanet._primitives.product.activation import read_fused_activation
from tests.activation_references import ACTIVATIONS, ELEMENTWISE, GATED, assert_close, normal, numerical_gradient

INF, NAN = np.inf, np.nan
DTYPES = [np.float32, np.float64]
CASES = [(kind, {}) for kind in ACTIVATIONS] + [
    (Kind.LINEAR, {"alpha": -2, "beta": 0.3}),
    (Kind.LEAKY_RELU, {"alpha": 1.5}),
    (Kind.HARD_TANH, {"alpha": -INF, "beta": 2}),
    (Kind.HARD_TANH, {"alpha": 2, "beta": -1}),
    (Kind.THRESHOLDRELU, {"alpha": -0.5}),
    (Kind.ELU, {"alpha": 0.3}),
    (Kind.SELU, {"alpha": 2, "beta": 3}),
    (Kind.HSIGMOID, {"alpha": -0.3, "beta": 0.1}),
    (Kind.SWISH, {"alpha": -0.7}),
    (Kind.SILU, {"alpha": 0}),
    (Kind.GLU, {"axis": 0}),
    (Kind.SWIGLU, {"axis": 1, "gate": "first"}),
    (PopLibs.SOFTMAX_SCALED, {"axis": 1}),
]


def test_every_usable_kind_is_tested_and_in_the_dispatch_table():
    usable = {*Kind, *PopLibs} - {Kind.UNKNOWN}
    assert set(ACTIVATIONS) == usable
    for operation in ("activation", "activation_backward"):
        assert {record.mode for record in nn.kernels() if record.operation == operation} == usable


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("kind", "options"), CASES, ids=str)
def test_values(kind, options, dtype):
    for shape in [(2, 2, 2), (2, 6, 94), (2, 2, 9002)]:
        x = normal(shape, dtype)
        assert_close(nn.activation(x, kind, **options), ACTIVATIONS[kind](x.astype(np.float64), **options), dtype)


@pytest.mark.parametrize(("kind", "options"), CASES, ids=str)
def test_gradients(kind, options):
    x = normal((2, 2, 38), np.float32).astype(np.float64)
    dy = normal(nn.activation(x, kind, **options).shape, np.float32, seed=1)
    scale = 62000 if kind is PopLibs.SOFTMAX_SCALED else 1
    dx = nn.activation_backward(x, dy, kind, **options)
    assert_allclose(dx, numerical_gradient(lambda x: nn.activation(x, kind, **options), x, dy), atol=1e-7 * scale)
    assert_close(nn.activation_backward(x.astype(np.float32), dy, kind, **options), dx, np.float32, scale)


@pytest.mark.parametrize("kind", ["sigmoid", "tanh", "softmax_stable", "softmax_scaled", "relu", "gelu", "glu"])
def test_the_saved_result_gives_the_same_gradient(kind):
    x = np.random.default_rng(0).standard_normal((3, 74))
    y = nn.activation(x, kind)
    dy = np.cos(y)
    assert_allclose(nn.activation_backward(x, dy, kind, y=y), nn.activation_backward(x, dy, kind), 1e-9, 1e-11)
    with pytest.raises(ValueError, match=r"y has shape \(3,\)"):
        nn.activation_backward(x, dy, kind, y=y[:, 0])


@pytest.mark.parametrize(("kind", "slopes"), [("sigmoid", [0.25, 0, np.nan]), ("tanh", [0.75, 0, np.nan])])
def test_the_saved_result_is_what_is_read(kind, slopes):
    assert_array_equal(nn.activation_backward(np.zeros(3), np.ones(3), kind, y=[0.5, 1, np.nan]), slopes)


def test_gradients_of_many_chunks():
    x, dy = normal((6, 9002)), normal((6, 4501), seed=1)
    a, b = np.split(x, 2, 1)
    assert_array_equal(nn.activation_backward(x, dy, "reglu"), np.hstack([dy * np.maximum(b, 0), dy * a * (b > 0)]))
    assert_array_equal(nn.activation_backward(a, dy, "relu"), dy * (a > 0))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("kind", "options"),
    [case for case in CASES if case[0] in ELEMENTWISE]
    + [(kind, {"alpha": 0}) for kind in (Kind.LINEAR, Kind.LEAKY_RELU, Kind.HSIGMOID)],
    ids=str,
)
def test_nan_stays_and_infinity_gives_the_limit(kind, options, dtype):
    far = np.array([-1e30, 1e30])
    limits = ELEMENTWISE[kind](far, **options)
    slopes = (ELEMENTWISE[kind](2 * far, **options) - limits) / far
    x = np.array([NAN, -INF, INF] * 23, dtype)
    assert_close(
        nn.activation(x, kind, **options),
        [NAN, *np.where(abs(limits) > 1e20, np.copysign(INF, limits), limits)] * 23,
        dtype,
    )
    assert_close(nn.activation_backward(x, np.ones_like(x), kind, **options), [NAN, *slopes] * 23, dtype)


@pytest.mark.parametrize("repeats", [1, 11, 50])
@pytest.mark.parametrize(
    ("kind", "x", "y"),
    [
        *[(kind, [-INF, INF, 3e38], [0, INF, 3e38]) for kind in ("gelu", "gelu_tanh", "silu", "hswish", "fastgelu")],
        ("gelu", [-8], [-4.9767685e-15]),
        ("softplus", [95, -30, -3e7], [95, 9.357623e-14, 0]),
        ("sigmoid", [95, -200], [1, 0]),
        ("relu", [NAN, -2, 3], [NAN, 0, 3]),
    ],
)
def test_values_that_naive_formulas_get_wrong(kind, x, y, repeats):
    assert_allclose(nn.activation(np.float32(x * repeats), kind), y * repeats, rtol=1e-5 if x == [-8] else 5e-7)


KINKS = [
    ("relu", [0], [0]),
    ("relu6", [0, 6], [0, 0]),
    ("hard_tanh", [-1, 1], [0, 0]),
    ("leaky_relu", [0], [0.01]),
    ("thresholdrelu", [1], [0]),
    ("selu", [0], [1.7580993408473766]),
    ("abs", [0], [0]),
    ("hardsigmoid", [-3, 3], [0, 0]),
    ("hardswish", [-3, 3], [0, 1]),
]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("kind", "x", "slopes"), KINKS)
def test_slope_at_a_kink(kind, x, slopes, dtype):
    assert_close(nn.activation_backward(np.array(x, dtype), np.ones(len(x)), kind), slopes, dtype)


@pytest.mark.torch
@pytest.mark.parametrize(("kind", "x", "slopes"), KINKS)
def test_those_slopes_are_pytorchs(kind, x, slopes):
    import torch
    from torch.nn import functional

    renamed = {"hard_tanh": functional.hardtanh, "abs": abs, "thresholdrelu": lambda x: functional.threshold(x, 1, 0)}
    x = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    (renamed.get(kind) or getattr(functional, kind))(x).sum().backward()
    assert_allclose(x.grad, slopes)


def test_shortcuts_and_names():
    x = normal(40, np.float32)
    for y, kind in [
        (nn.relu(x), 1),
        (nn.leaky_relu(x), "Leaky_ReLU"),
        (nn.sigmoid(x), Kind.SIGMOID),
        (nn.tanh(x), Kind.TANH),
        (nn.silu(x), Kind.SWISH),
        (nn.gelu(x), Kind.GELU),
        (nn.gelu(x, approximate=True), PopLibs.GELU),
        (nn.activation(x, "hard_swish"), Kind.HSWISH),
        (nn.activation(x, "hardsigmoid"), Kind.HSIGMOID),
    ]:
        assert_array_equal(y, nn.activation(x, kind))


def test_printing_and_parsing():
    assert [PopLibs.parse(str(member)) for member in PopLibs] == list(PopLibs)
    assert str(PopLibs.SOFTMAX_SCALED) == "softmax (scaled, stable)"
    with pytest.raises(ValueError, match=r"^Unsupported non-linearity type 'ReLU'"):
        PopLibs.parse("ReLU")


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint8, np.int32, np.int64, np.uint64])
def test_clamps_keep_integers_exact(dtype):
    x = np.random.default_rng(0).integers(-(2**63), 2**63, 301).astype(dtype)
    x[::3] = 0
    for low, high in [(-1, 1), (-INF, INF), (1, 2**62 + 1), (-(2**70), 0), (1, 0)]:
        y = nn.activation(x, "hard_tanh", alpha=low, beta=high)
        assert (y.dtype, y.tolist()) == (dtype, [min(max(value, low), high) for value in x.tolist()])
    assert_array_equal(nn.relu(x), np.maximum(x, dtype(0)), strict=True)
    assert nn.sigmoid(x).dtype == np.result_type(x, np.float32)


def test_other_arrays():
    assert nn.relu(np.array([1, -2, 3], ">f4")).tolist() == [1, 0, 3]
    assert_array_equal(nn.relu(np.float16([-1, 2])), np.float16([0, 2]), strict=True)
    assert nn.tanh(0.0).shape == ()
    assert nn.activation(np.ones((0, 4)), "glu").shape == (0, 2)
    assert nn.activation_backward(np.ones((3, 0)), np.ones((3, 0)), "glu").shape == (3, 0)
    x = normal(101)
    expected = nn.gelu(x[:-1])
    assert_array_equal(nn.gelu(x[:-1], out=x[1:]), expected)


@pytest.mark.parametrize("kind", ["tanh", "softmax", *GATED])
def test_nothing_beyond_out_is_written(kind):
    for length in range(2, 140, 6):
        x = normal((3, length), np.float32)
        expected = nn.activation(x, kind)
        buffer = np.full(expected.size + 64, 7, np.float32)
        assert_array_equal(nn.activation(x, kind, out=buffer[:-64].reshape(expected.shape)), expected)
        assert (buffer[-64:] == 7).all()


@pytest.mark.parametrize(
    ("kind", "options", "error", "message"),
    [
        ("hard_sigmoid", {}, ValueError, "0.2.*1/6"),
        ("mish", {}, ValueError, "must be one of .*softplus"),
        (Kind.UNKNOWN, {}, ValueError, "must be one of"),
        (nn.PoolMode.MEAN_POOLING, {}, TypeError, "ActivationType"),
        ("relu", {"alpha": 1}, ValueError, "RELU takes no alpha"),
        ("elu", {"beta": 1}, ValueError, "ELU takes no beta"),
        ("glu", {"alpha": 1}, ValueError, "GLU takes no alpha"),
        ("tanh", {"axis": 0}, ValueError, "takes no axis"),
        ("softmax", {"gate": "first"}, ValueError, "no gated unit"),
        ("elu", {"alpha": "1"}, TypeError, "alpha must be a real number"),
        ("hard_tanh", {"alpha": NAN}, ValueError, "not NaN"),
        ("hard_tanh", {"alpha": 0.5}, ValueError, "cannot hold"),
        ("hard_tanh", {"alpha": 200, "beta": 300}, ValueError, "cannot hold"),
        ("glu", {"axis": 0}, ValueError, "must be even"),
        ("glu", {"axis": 2}, ValueError, "2 axes"),
        ("glu", {"gate": "third"}, ValueError, "'first' or 'second'"),
    ],
)
def test_refusals(kind, options, error, message):
    with pytest.raises(error, match=message):
        nn.activation(np.ones((3, 4), np.int8), kind, **options)


def test_refused_arrays():
    with pytest.raises(TypeError, match="real numbers"):
        nn.relu([1j])
    with pytest.raises(ValueError, match=r"dy has shape \(4,\).*\(2,\)"):
        nn.activation_backward(np.ones(4), np.ones(4), "glu")


@pytest.mark.parametrize(("kind", "options"), [case for case in CASES if case[0] in ELEMENTWISE], ids=str)
def test_the_fused_form_gives_the_same_bits(kind, options):
    x = normal(99, np.float32).reshape(11, 9)
    fused = nn.matmul(x, np.eye(9, dtype=np.float32), activation=(kind, *options.values()))
    assert_array_equal(fused, nn.activation(x, kind, **options))


@pytest.mark.parametrize("activation", ["glu", "softmax", (), ("relu", 1), ("linear", 1, 2, 3)])
def test_what_cannot_be_fused(activation):
    with pytest.raises(ValueError, match=r"activation must be|takes no alpha"):
        read_fused_activation(activation)


def test_an_unknown_kind_is_offered_only_names_that_work():
    with pytest.raises(ValueError, match="must be one of") as refusal:
        nn.activation([1.0], "foo")
    for name in str(refusal.value).partition("one of ")[2].split(", "):
        assert nn.activation(np.empty((0, 2)), name).size == 0
