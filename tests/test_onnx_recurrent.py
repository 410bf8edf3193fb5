"""LSTM, GRU and RNN, beside the standard's formulas in a float64 loop."""

import numpy as np
import pytest

from .network_cases import Weights, assert_close
from .onnx_cases import agrees_with_onnx_runtime, one_node, run_node, run_on_inputs

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def advanced(kind, x, w, r, bias, h, c, peepholes, linear_before_reset):
    outer, inner = np.split(bias, 2)
    seen, recalled = np.split(w @ x + outer, GATES[kind]), np.split(r @ h + inner, GATES[kind])
    sums = np.add(seen, recalled)
    if kind == "RNN":
        return np.tanh(sums[0]), c
    if kind == "LSTM":
        into, out_of, forgetting = np.split(peepholes, 3)
        c = sigmoid(sums[2] + forgetting * c) * c + sigmoid(sums[0] + into * c) * np.tanh(sums[3])
        return sigmoid(sums[1] + out_of * c) * np.tanh(c), c
    update, reset, last = sigmoid(sums[0]), sigmoid(sums[1]), slice(2 * len(h), None)
    recalled = reset * recalled[2] if linear_before_reset else r[last] @ (reset * h) + inner[last]
    return (1 - update) * np.tanh(seen[2] + recalled) + update * h, c


def reference(kind, x, w, r, bias, lengths, h, c, peepholes, *, direction, linear_before_reset=0):
    y, h, c = np.zeros((len(x), *h.shape)), h.astype(float), c.astype(float)
    for way, entry in np.ndindex(h.shape[:2]):
        for time in range(lengths[entry])[:: -1 if way or direction == "reverse" else 1]:
            given = (
                x[time, entry].astype(float),
                w[way],
                r[way],
                bias[way],
                h[way, entry],
                c[way, entry],
                peepholes[way],
            )
            h[way, entry], c[way, entry] = advanced(kind, *given, linear_before_reset)
            y[time, way, entry] = h[way, entry]
    return [y, h, c][: 2 + (kind == "LSTM")]


def arguments(kind, steps, batch, size, direction, dtype=np.float32):
    make, ways, width = Weights(), 1 + (direction == "bidirectional"), GATES[kind] * size
    shapes = [(steps, batch, 5), (ways, width, 5), (ways, width, size), (ways, 2 * width), *[(ways, batch, size)] * 2]
    x, w, r, bias, h, c, peepholes = ((make.normal(*shape) / 3).astype(dtype) for shape in [*shapes, (ways, 3 * size)])
    return [x, w, r, bias, np.arange(batch, dtype=np.int32) * 3 % (steps + 1), h, c, peepholes]


VARIANTS = [("LSTM", {}), ("GRU", {}), ("GRU", {"linear_before_reset": 1}), ("RNN", {})]


@pytest.mark.parametrize(("kind", "options"), VARIANTS)
def test_random_layers(kind, options):
    random, count = np.random.default_rng(0), 8 if kind == "LSTM" else 6
    for direction in ("forward", "reverse", "bidirectional") * 4:
        given = arguments(kind, *[int(random.integers(1, most)) for most in (6, 15, 70)], direction)
        expected = reference(kind, *given, direction=direction, **options)
        found = run_on_inputs(kind, *given[:count], direction=direction, outputs=len(expected), **options)
        for y, wanted in zip(found, expected, strict=True):
            assert_close(y, wanted, 2e-5)


@pytest.mark.parametrize(("kind", "options"), VARIANTS[1:3])
def test_what_is_left_out_is_zero_and_layout_puts_the_batch_first(kind, options):
    x, w, r, bias, _, h, c, peepholes = arguments(kind, 4, 3, 17, "reverse")
    y, _ = reference(kind, x, w, r, 0 * bias, [4] * 3, 0 * h, c, peepholes, direction="reverse", **options)
    found = run_node(kind, x.swapaxes(0, 1), w, r, direction="reverse", layout=1, hidden_size=17, **options)
    assert_close(found, y.transpose(2, 0, 1, 3), 2e-5)


@pytest.mark.slow
def test_float64():
    given = arguments("LSTM", 3, 2, 9, "forward", np.float64)
    assert_close(run_on_inputs("LSTM", *given), reference("LSTM", *given, direction="forward")[0], 1e-13)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("LSTM", {"clip": 0.25, "input_forget": 1}),
        (
            "GRU",
            {
                "activations": ["HardSigmoid", "ScaledTanh", "Sigmoid", "Relu"],
                "activation_alpha": [0.3, 2.0],
                "activation_beta": [0.4, 0.5],
            },
        ),
    ],
)
def test_rare_options_mean_what_they_do_in_onnx_runtime(kind, options):
    given = arguments(kind, 4, 3, 6, "bidirectional")[:4]
    agrees_with_onnx_runtime(*one_node(kind, *given, direction="bidirectional", hidden_size=6, outputs=2, **options))


def test_no_steps_and_no_batch():
    x, w, r, bias, _, h, _, _ = arguments("GRU", 0, 2, 3, "forward")
    y, last = run_on_inputs("GRU", x, w, r, bias, None, h, outputs=2)
    assert y.shape == (0, 1, 2, 3) and np.array_equal(last, h)
    assert run_on_inputs("GRU", np.zeros((2, 0, 5), np.float32), w, r).shape == (2, 1, 0, 3)


@pytest.mark.parametrize(
    ("position", "wrong"),
    [(4, np.int32([1, 5])), (4, np.int32([-1, 1])), (4, np.int32([1])), (2, np.ones((1, 9, 4), np.float32))],
)
def test_lengths_and_weights_that_do_not_fit(position, wrong):
    given = arguments("GRU", 4, 2, 3, "forward")[:6]
    given[position] = wrong
    with pytest.raises(ValueError, match="in the GRU node"):
        run_on_inputs("GRU", *given)
