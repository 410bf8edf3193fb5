"""Public functions called from the user's njit code, with run-time shapes."""

from concurrent.futures import ThreadPoolExecutor
from enum import Enum

import numpy as np
import pytest
from numba import TypingError, njit, prange
from numpy.testing import assert_array_equal

import numbanet as nn
from numbanet._core.structures import as_tuple
from numbanet._njit import bridge, layout
from numbanet._njit.sites import Site

from .operations import FUNCTIONS, SMALL, assert_same_bits

AVERAGE = nn.PoolingMode.AVERAGE_COUNT_INCLUDE_PADDING

# Each takes an image x, a filter w, and the run-time numbers 2 and 0.25.
CALLS = {
    "conv": lambda x, w, n, f: nn.conv(x, w, w[:, 0, 0, 0], stride=n, padding="same", activation=("leaky_relu", f)),
    "conv_backward_data": lambda x, w, n, f: nn.conv_backward_data(x, w, x.shape, padding=((1, 1), (n, 0)), scale=f),
    "conv_backward_filter": lambda x, w, n, f: nn.conv_backward_filter(
        x, x, w.shape, padding=1, algorithm=nn.BwdFilterConvAlg.CUDNN_ALGO_1
    ),
    "pool": lambda x, w, n, f: nn.pool(x, (n, 3), mode=AVERAGE, padding=1, data_format=nn.DataFormat.NHWC),
    "max_pool": lambda x, w, n, f: nn.max_pool(x, n, return_indices=True)[1],
    "avg_pool": lambda x, w, n, f: nn.avg_pool(x[0], n, round_mode="ceil", data_format="CHW"),
    "pool_backward": lambda x, w, n, f: nn.pool_backward(x, x, 3, stride=1, padding=1),
    "softmax": lambda x, w, n, f: nn.softmax(x, n),
    "log_softmax": lambda x, w, n, f: nn.log_softmax(x, mode=nn.SoftmaxMode.CHANNEL),
    "activation": lambda x, w, n, f: nn.activation(x, nn.ActivationType.GLU, axis=1),
    "relu": lambda x, w, n, f: nn.relu(x.astype(np.int32)),
    "leaky_relu": lambda x, w, n, f: nn.leaky_relu(x, f),
    "sigmoid": lambda x, w, n, f: nn.sigmoid(x.T),
    "tanh": lambda x, w, n, f: nn.tanh(x.astype(np.int64)),
    "gelu": lambda x, w, n, f: nn.gelu(x, approximate=n > 1),
    "silu": lambda x, w, n, f: nn.silu(x, out=None),
    "exp": lambda x, w, n, f: nn.exp(x[:0]),
    "log": lambda x, w, n, f: nn.log(x, out=np.empty_like(x)),
    "matmul": lambda x, w, n, f: nn.matmul(x, x[0, 0, 0], scale=f),
    "reduce": lambda x, w, n, f: nn.reduce(x, nn.ReduceMode.ALL, (0, n)),
    "pad": lambda x, w, n, f: nn.pad(x, n, value=f),
}


def normal(*shape, dtype="float32"):
    return np.random.default_rng(0).standard_normal(shape).astype(dtype)


@pytest.mark.parametrize("sample", [sample for sample in FUNCTIONS if sample.name not in CALLS], ids=str)
def test_every_other_function_can_be_called(sample):
    """Strings are written into the caller, and all else is passed at run time."""
    arguments = {name: tuple(x) if type(x) is list else x for name, x in sample.arguments(SMALL).items()}
    passed = {name: value for name, value in arguments.items() if not isinstance(value, str | Enum)}
    members = {name: value for name, value in arguments.items() if isinstance(value, Enum)}
    texts = [f"{name}={value!r}" if isinstance(value, str) else f"{name}={name}" for name, value in arguments.items()]
    caller = eval(f"lambda {', '.join(passed)}: nn.{sample.name}({', '.join(texts)})", {"nn": nn, **members})
    assert_same_bits(as_tuple(njit(caller)(**passed)), as_tuple(caller(**passed)))


@pytest.mark.parametrize(
    ("name", "dtype"), [*[(name, "float32") for name in CALLS], ("conv", "float64"), ("softmax", "float64")]
)
def test_njit_gives_the_bits_that_python_gets(name, dtype):
    compiled = njit(CALLS[name])
    for shape in (2, 4, 7, 9), (1, 4, 12, 5):
        arguments = normal(*shape, dtype=dtype), normal(4, 4, 3, 3), 2, 0.25
        assert_array_equal(compiled(*arguments), CALLS[name](*arguments), strict=True)


def test_calls_that_differ_only_in_a_keyword_are_told_apart():
    def both(x, n):
        return nn.max_pool(x, 3, stride=n), nn.max_pool(x, 3, padding=n)

    x = normal(1, 2, 9, 9)
    for compiled, expected in zip(njit(both)(x, 1), both(x, 1)):
        assert_array_equal(compiled, expected)


def test_a_number_that_starts_as_a_constant_is_read_on_every_turn():
    @njit
    def lengths(x):
        width, found = 0, []
        while width < 3:
            found.append(len(nn.pad(x, width)))
            width += 1
        return found

    assert lengths(normal(2)) == [2, 4, 6]


def test_a_scale_a_zero_point_and_an_index_may_be_numbers():
    def rounded_row(x, scale, zero_point, row):
        return nn.take(nn.dequantize(nn.quantize(x, scale, zero_point), 0.5, 3), row)

    x, compiled = normal(3, 20), njit(rounded_row)
    for numbers in (0.1, 0, 1), (0.03, -128, -1):
        np.testing.assert_array_equal(compiled(x, *numbers), rounded_row(x, *numbers), strict=True)
    with pytest.raises(ValueError, match="zero_point holds 128"):
        compiled(x, 0.1, 128, 0)


def test_enum_members_still_work_as_ordinary_values():
    @njit
    def pick(x, given, fast):
        algorithm = nn.SoftmaxAlg.FAST if fast else nn.SoftmaxAlg.LOG
        facts = given == nn.SoftmaxAlg.LOG, given is nn.SoftmaxAlg.LOG, nn.SoftmaxAlg.LOG.value, nn.PadMode.SAME
        return nn.softmax(x, algorithm=algorithm), facts

    y, facts = pick(normal(5), nn.SoftmaxAlg.LOG, False)
    assert_array_equal(y, nn.log_softmax(normal(5)))
    assert facts == (True, True, 2, nn.PadMode.SAME)


@njit
def convolve(x, w, out, stride, groups, dilation):
    return nn.conv(x, w, stride=stride, groups=groups, dilation=dilation, out=out)


@pytest.mark.parametrize(
    ("size", "numbers"), [(3, (0, 1, 1)), (3, (1, 0, 1)), (3, (1, 1, 2**62)), (3, (1, 3, 1)), (2, (1, 1, 1))]
)
def test_a_bad_call_raises_what_python_raises_and_writes_nothing(size, numbers):
    arguments = normal(1, 2, 5), normal(2, 2, 3), np.zeros((1, 2, size), "float32"), *numbers
    with pytest.raises(ValueError) as expected:
        convolve.py_func(*arguments)
    with pytest.raises(ValueError) as raised:
        convolve(*arguments)
    assert str(raised.value) == str(expected.value)
    assert not arguments[2].any()


def test_sizes_that_wrap_are_refused():
    with pytest.raises(ValueError, match="spans"):
        njit(lambda x, k: nn.max_pool(x, k, dilation=k))(normal(1, 1, 4, 4), 2**33)


def test_an_algorithm_that_refuses_raises_its_own_error():
    with pytest.raises(nn.UnsupportedError):
        njit(lambda x, w: nn.conv(x, w, stride=2, algorithm="winograd"))(normal(1, 1, 8, 8), normal(1, 1, 3, 3))


def test_a_bad_call_in_prange_writes_nothing():
    @njit(parallel=True)
    def rows(x, y, axis):
        for i in prange(len(x)):
            nn.softmax(x[i], axis, out=y[i])

    y = np.zeros((8, 3), "float32")
    with pytest.raises(ValueError, match="axis is 1"):
        rows(normal(8, 3), y, 1)
    assert not y.any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, text: nn.concat([x, x]), "arrays must be a tuple of arrays"),
        (lambda x, text: nn.pad(x, 1, text), "a constant string"),
        (lambda x, text: nn.pad(x, x), "widths must be a number"),
        (lambda x, text: nn.relu([1.0]), "x must be an array"),
        (lambda x, text: nn.activation(x, "nonsense"), "must be one of"),
        (lambda x, text: nn.reduce(x, "sum", keepdims=len(x) > 1), "keepdims must be a constant"),
        (lambda x, text: nn.relu(x, slope=1), "unexpected keyword argument 'slope'"),
        (lambda x, text: nn.relu(x, out=np.empty(3)), "the result is an array of float32"),
    ],
)
def test_an_unsupported_call_says_what_is_supported(call, message):
    with pytest.raises(TypingError, match=message):
        njit(call)(normal(3), "edge")


@njit(nogil=True)
def rectify_prefixes(x, lengths):
    for length in lengths:
        y = nn.relu(x[:length])
        if len(y) != length or y[-1] != length - 1:
            return False
    return True


def test_python_is_asked_once_for_each_shape(monkeypatch):
    built, build = [], Site.build
    monkeypatch.setattr(Site, "build", lambda site, key: built.append(key[1:]) or build(site, key))
    assert rectify_prefixes(np.arange(9000, dtype="float32"), np.tile([8001, 8002], 100))
    assert built == [[8001], [8002]]


def test_threads_that_overflow_the_cache_get_right_answers():
    x = np.arange(2 * layout.SLOT_COUNT, dtype="float32")
    lengths = np.random.default_rng(0).integers(1, len(x), (8, 1500))
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(lambda row: rectify_prefixes(x, row), lengths))
    assert len(bridge._held) <= layout.SLOT_COUNT
    assert not bridge._slots[:, layout.USERS].any()


def test_code_cached_for_another_frame_layout_is_refused(monkeypatch):
    nn_relu = njit(lambda x: nn.relu(x))
    rectify_prefixes(normal(1), np.array([1]))
    monkeypatch.setattr(layout, "FRAME_VERSION", 0)
    with pytest.raises(RuntimeError, match="another release"):
        nn_relu(normal(1))
