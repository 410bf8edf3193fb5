"""Language models with a cache of keys and values, as PyTorch's two exporters write them."""

import numpy as np
import pytest

import numbanet as nn

from .network_cases import assert_close
from .onnx_cases import stages_of

pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore")]  # the exporters'

LAYERS, DEPTH, WORDS = 2, 8, 100
KEY_HEADS = {"gpt2": 4, "llama": 2}


def decoder(kind):
    import torch

    import asv_benchmarks.export  # noqa: F401 - it makes transformers importable beside a CPU-only PyTorch

    # isort: split
    from transformers import AutoConfig, AutoModelForCausalLM, DynamicCache

    class Decoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            sizes = {"hidden_size": 4 * DEPTH, "num_hidden_layers": LAYERS, "num_attention_heads": 4}
            config = AutoConfig.for_model(kind, **sizes, vocab_size=WORDS, intermediate_size=48, num_key_value_heads=2)
            self.model = AutoModelForCausalLM.from_config(config)

        def forward(self, tokens, mask, positions, *past):
            cache = DynamicCache()
            for layer in range(LAYERS):
                cache.update(*past[2 * layer : 2 * layer + 2], layer)
            logits = self.model(tokens, attention_mask=mask, position_ids=positions, past_key_values=cache).logits
            return logits, *[x for layer in cache.layers for x in (layer.keys, layer.values)]

    torch.manual_seed(0)
    return Decoder().eval().requires_grad_(False)


def feed(tokens, past):
    """The second sentence begins with a token of padding."""
    seen, length = past[0].shape[2], tokens.shape[1]
    mask = np.ones((2, seen + length), np.int64)
    mask[1, 0] = 0
    return tokens, mask, np.tile(np.arange(seen, seen + length), (2, 1)), *past


def export(network, example, path, is_dynamo):
    import torch

    inputs, names = tuple(map(torch.from_numpy, example)), [f"x{number}" for number in range(len(example))]
    axes = [(0, 1)] * 3 + [(0, 2)] * 2 * LAYERS
    if is_dynamo:
        shapes = [dict.fromkeys(each, torch.export.Dim.DYNAMIC) for each in axes]
        options = {"opset_version": 23, "dynamic_shapes": (*shapes[:3], tuple(shapes[3:]))}
    else:
        options = {"opset_version": 17, "dynamic_axes": dict(zip(names, map(list, axes)))}
    torch.onnx.export(network, inputs, path, input_names=names, dynamo=is_dynamo, verbose=False, **options)


@pytest.mark.parametrize("is_dynamo", [False, True])
@pytest.mark.parametrize("kind", KEY_HEADS)
def test_a_prompt_and_then_token_by_token_with_one_translation(kind, is_dynamo, tmp_path):
    import torch

    network, tokens = decoder(kind), np.random.default_rng(0).integers(0, WORDS, (2, 5))
    past = [np.zeros((2, KEY_HEADS[kind], 3, DEPTH), np.float32) for _ in range(2 * LAYERS)]
    export(network, feed(tokens, past), tmp_path / "decoder.onnx", is_dynamo)
    model, past = nn.onnx.load(tmp_path / "decoder.onnx"), [x[:, :, :0] for x in past]
    for _ in range(4):
        inputs = feed(tokens, past)
        (logits, *past), expected = model(*inputs), network(*map(torch.from_numpy, inputs))[0].numpy()
        assert_close(logits[0], expected[0])
        assert_close(logits[1, -1], expected[1, -1])
        tokens = logits[:, -1:].argmax(-1)
    assert stages_of(model) == [1]
