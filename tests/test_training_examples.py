"""The examples that train a transformer and that serve PyTensor, and a training step called from njit code."""

import re
import sys

import numpy as np
import pytest
from numba import njit

import numbanet as nn

from .network_cases import example


def test_the_transformer_learns_a_short_text(tmp_path, monkeypatch, capsys):
    (tmp_path / "text").write_text("the quick brown fox jumps over the lazy dog. " * 4)
    arguments = "--text", tmp_path / "text", "--steps", 80, "--plot", tmp_path / "loss.png"
    monkeypatch.setattr(sys, "argv", ["", *map(str, arguments)])
    monkeypatch.setattr(example("train_characters"), "BATCH", 4)
    example("train_characters").main()
    output, progress = capsys.readouterr()
    first, last = map(float, re.findall(r"\d\.\d\d", output))
    assert last < first / 2 and "80/80" in progress
    assert (tmp_path / "loss.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.torch
def test_the_transformers_first_steps_are_pytorchs():
    import torch
    import torch.nn.functional as F

    characters, random = example("train_characters"), np.random.default_rng(0)
    first, tokens = characters.first_weights(20, random), np.tile(random.integers(20, size=50), 4)
    schedule = [(passages, 10 * rate) for passages, rate in characters.batches(tokens, 8, random)]
    w, expected = {name: torch.tensor(array, requires_grad=True) for name, array in first.items()}, []
    adam = torch.optim.Adam(w.values(), betas=characters.BETAS, eps=characters.EPS)

    def norm(x, name):
        return F.layer_norm(x, x.shape[-1:], w[name])

    for passages, adam.param_groups[0]["lr"] in schedule:
        x = w["letters"][torch.tensor(passages[:, :-1])] + w["places"]
        for n in range(characters.BLOCKS):
            qkv = (norm(x, f"{n}.first") @ w[f"{n}.qkv"]).unflatten(-1, (3, characters.HEADS, -1))
            mixed = F.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4), is_causal=True)
            x = x + mixed.transpose(1, 2).flatten(2) @ w[f"{n}.out"]
            x = x + F.gelu(norm(x, f"{n}.second") @ w[f"{n}.up"]) @ w[f"{n}.down"]
        loss = F.cross_entropy((norm(x, "last") @ w["letters"].T).mT, torch.tensor(passages[:, 1:]))
        adam.zero_grad()
        loss.backward()
        adam.step()
        expected.append(loss.item())
    assert expected[-1] < 0.95 * expected[0]
    assert characters.train(first, iter(schedule), len(schedule))[1] == pytest.approx(expected, rel=1e-4)


@pytest.mark.slow
def test_pytensor_gets_its_own_results():
    pytest.importorskip("pytensor")
    backend, random, modes = example("pytensor_backend"), np.random.default_rng(0), ("valid", "full")
    stock = list(map(backend.compile_loss, modes))
    backend.install()
    for ours, theirs in zip(map(backend.compile_loss, modes), stock):
        for shapes in [(20, 31), (3, 4)], [(2, 5), (9, 8)]:
            arrays = [random.standard_normal(shape, np.float32) for shape in shapes]
            for got, expected in zip(ours(*arrays), theirs(*arrays), strict=True):
                np.testing.assert_allclose(got, expected, 1e-4, 1e-5, strict=True)
    assert backend.convolve.signatures


def test_a_training_step_takes_and_returns_tuples_in_njit():
    def descend(params, x, y):
        loss, gradients = nn.value_and_grad(lambda p: ((x @ p[0] + p[1] - y) ** 2).mean())(params)
        return loss, [param - 0.2 * gradient for param, gradient in zip(params, gradients)]

    @njit
    def fit(step, params, x, y):
        for _ in range(100):
            _, params = step(params, x, y)
        return params

    x = np.random.default_rng(0).standard_normal((50, 3), np.float32)
    step = nn.plan(descend, [nn.Input(3), nn.Input(())], nn.Input(x.shape), nn.Input(50))
    w, bias = fit(step, (np.zeros(3, np.float32), np.zeros((), np.float32)), x, x @ np.float32([1, 2, 3]) + 4)
    assert [*w, bias] == pytest.approx([1, 2, 3, 4], abs=1e-4)
