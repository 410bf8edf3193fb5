"""Train a small character-level transformer. A whole step, with its gradients and Adam's update, is one plan."""

import argparse
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from tqdm import tqdm
from train_digits import save_plot

import numbanet as nn

BATCH, CONTEXT, WIDTH, HEADS, BLOCKS = 32, 64, 128, 4, 2
RATE, WARM_UP, BETAS, EPS = 4e-3, 50, (0.9, 0.99), 1e-8

Weights = dict[str, np.ndarray]


def first_weights(letters: int, random: np.random.Generator) -> Weights:
    shapes = {"letters": (letters, WIDTH), "places": (CONTEXT, WIDTH)}
    for block in range(BLOCKS):
        widths = {"qkv": (1, 3), "out": (1, 1), "up": (1, 4), "down": (4, 1)}
        shapes |= {f"{block}.{name}": (rows * WIDTH, columns * WIDTH) for name, (rows, columns) in widths.items()}
    weights = {name: 0.02 * random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    norms = [f"{block}.{name}" for block in range(BLOCKS) for name in ("first", "second")]
    return weights | {name: np.ones(WIDTH, np.float32) for name in [*norms, "last"]}


def logits_of(w: Weights, tokens):
    x = nn.take(w["letters"], tokens) + w["places"]
    for block in range(BLOCKS):
        qkv = (nn.layer_norm(x, w[f"{block}.first"]) @ w[f"{block}.qkv"]).reshape(*tokens.shape, 3, HEADS, -1)
        mixed = nn.attention(qkv[:, :, 0], qkv[:, :, 1], qkv[:, :, 2], causal=True, data_format="BSHD")
        x = x + mixed.reshape(x.shape) @ w[f"{block}.out"]
        x = x + nn.gelu(nn.layer_norm(x, w[f"{block}.second"]) @ w[f"{block}.up"]) @ w[f"{block}.down"]
    return nn.layer_norm(x, w["last"]) @ w["letters"].T


def loss_of(w: Weights, passages):
    return nn.cross_entropy(logits_of(w, passages[:, :-1]), passages[:, 1:])


def adam_step(w: Weights, means: Weights, squares: Weights, passages, count, rate):
    (loss, gradients), (a, b) = nn.value_and_grad(loss_of)(w, passages), BETAS
    means = {name: a * means[name] + (1 - a) * gradients[name] for name in w}
    squares = {name: b * squares[name] + (1 - b) * gradients[name] ** 2 for name in w}
    size, bias = rate / (1 - a**count), 1 - b**count
    w = {name: w[name] - size * means[name] / (np.sqrt(squares[name] / bias) + EPS) for name in w}
    return loss, w, means, squares


def batches(tokens: np.ndarray, steps: int, random: np.random.Generator) -> Iterator[tuple[np.ndarray, float]]:
    """Each step's passages, and its learning rate."""
    for step in range(steps):
        starts = random.integers(len(tokens) - CONTEXT, size=(BATCH, 1))
        rate = RATE * min((step + 1) / WARM_UP, 1) * (1 + math.cos(math.pi * step / steps)) / 2
        yield tokens[starts + np.arange(CONTEXT + 1)], rate


def train(w: Weights, schedule: Iterator[tuple[np.ndarray, float]], steps: int) -> tuple[Weights, list[float]]:
    like, number = {name: nn.Input(array.shape) for name, array in w.items()}, nn.Input((), "float32")
    step = nn.plan(adam_step, like, like, like, nn.Input((BATCH, CONTEXT + 1), "int64"), number, number)
    means = squares = {name: np.zeros_like(array) for name, array in w.items()}
    losses = []
    for count, (passages, rate) in enumerate(progress := tqdm(schedule, total=steps, unit="step"), 1):
        loss, w, means, squares = step(w, means, squares, passages, count, rate)
        losses.append(float(loss))
        progress.set_postfix(loss=f"{np.mean(losses[-50:]):.3f}", refresh=False)
    return w, losses


def continuation(w: Weights, start: np.ndarray, length: int, random: np.random.Generator) -> list[int]:
    predict = nn.plan(lambda tokens: logits_of(w, tokens)[0, -1], nn.Input((1, CONTEXT), "int64"))
    tokens = list(start)
    for _ in range(length):
        logits = predict([tokens[-CONTEXT:]])
        tokens.append(np.argmax(logits + 0.7 * random.gumbel(size=len(logits))))  # a sample at temperature 0.7
    return tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", type=Path, metavar="FILE", help="default: the language reference in Python's help")
    parser.add_argument("--steps", type=int, default=1500, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="of the first weights, the batches and the sample")
    parser.add_argument("--plot", default="loss.png", metavar="FILE", help="of the loss (default: %(default)s)")
    options = parser.parse_args()
    if options.steps < 1 or options.seed < 0:
        parser.error("--steps must be at least 1, and --seed at least 0")
    try:
        text = options.text.read_text("utf-8") if options.text else " ".join(" ".join(topics.values()).split())
    except (OSError, UnicodeError) as error:
        sys.exit(f"error: cannot read {options.text}: {error}")
    if len(text) <= CONTEXT:
        sys.exit(f"error: the text needs more than {CONTEXT} characters")
    (letters, tokens), random = np.unique(list(text), return_inverse=True), np.random.default_rng(options.seed)
    print("Training; the first run on a machine compiles its kernels ...", file=sys.stderr)
    w, losses = train(first_weights(len(letters), random), batches(tokens, options.steps, random), options.steps)
    print(f"Loss: {losses[0]:.2f} at first, {np.mean(losses[-50:]):.2f} at the end")
    print("".join(letters[continuation(w, tokens[:CONTEXT], 400, random)]))
    save_plot(losses, options.plot)


if __name__ == "__main__":
    main()
