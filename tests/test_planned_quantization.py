"""Plans that hold `quantize` and `dequantize` give what the calls do."""

import numpy as np
import pytest

import numbanet as nn

from .test_patterns import G, W, X, agrees


@pytest.mark.parametrize(
    "function",
    [
        lambda y: nn.quantize(y, np.float32([0.5]), axis=2),
        lambda y: nn.quantize(y, abs(G).reshape(1, 1, 20)),
    ],
)
def test_the_parameters_of_a_quantisation_follow_their_axes_past_a_reshape(function):
    agrees(lambda x: function((x.reshape(-1, 20) @ W[0].round()).reshape(x.shape)), X.round())


def test_a_scale_that_is_made_of_a_product_leaves_the_product_as_it_is():
    agrees(lambda x: nn.quantize(y := x @ W[0, :, :1], abs(y) / 4), G)


BYTES = (X * 20).astype(np.int8)


def dequantized_product(q, step, **options):
    return nn.matmul(nn.dequantize(q, step), nn.dequantize(q[0], step), **options)


@pytest.mark.parametrize(
    "function",
    [
        lambda q: nn.quantize(dequantized_product(q * 0, 1e6, scale=1e10), 1e-24, 3),
        lambda q: nn.quantize(dequantized_product(q, 1e6, bias=np.float32(-1.0005e15)), 1e-24),
        lambda q: (dequantized_product(q, 2.0**-76) != 0).any(),
        lambda q: 1 / nn.pad(nn.dequantize(q, 0.5), 1, value=-0.0),
        lambda q: nn.global_pool(nn.dequantize(q[..., :0], 0.5), mode="max", data_format="CHW"),
    ],
)
def test_what_bytes_cannot_do_is_left_to_floats(function):
    agrees(function, BYTES)


def test_scales_are_checked_against_an_open_size():
    plan = nn.plan(lambda q: nn.dequantize(q.T, 0.5) @ nn.dequantize(q, abs(G), axis=1), nn.Input((20, None), "int8"))
    with pytest.raises(ValueError, match="scale has shape"):
        plan(BYTES[0, :, :1])
