"""Train a small convolutional network with batch norm on scikit-learn's 8×8 digits."""

import argparse
import math
import sys

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

import numbanet as nn
from numbanet.layers import Activation, BatchNorm, Conv, Dense, Flatten, Pooling, Sequential

BATCH, RATE, MOMENTUM = 64, 0.05, 0.9


def load_data() -> list[np.ndarray]:
    """The training and held-out images, in NHWC, and then their labels."""
    digits = load_digits()
    images = (digits.images[..., None] / 16).astype(np.float32)
    return train_test_split(images, digits.target, test_size=0.25, stratify=digits.target, random_state=0)


def build_network(random: np.random.Generator) -> Sequential:
    def weights(*shape):
        return random.standard_normal(shape, np.float32) * math.sqrt(2 / math.prod(shape[1:]))

    def block(inputs, outputs):
        ones, zeros = np.ones(outputs, np.float32), np.zeros(outputs, np.float32)
        return Conv(weights(outputs, inputs, 3, 3), padding=1), BatchNorm(ones, zeros, zeros, ones), Activation("relu")

    classifier = Dense(weights(10, 4 * 4 * 32), np.zeros(10, np.float32))
    return Sequential(*block(1, 16), *block(16, 32), Pooling(2), Flatten(), classifier, data_format="NHWC")


def step(network: Sequential, velocities: list[np.ndarray], images, labels, rate: float) -> float:
    """One step of gradient descent with momentum. Returns the loss before it."""
    logits = network(images, training=True)
    _, gradients = network.backward(nn.cross_entropy_backward(logits, labels))
    for param, velocity, gradient in zip(network.params, velocities, gradients):
        velocity *= MOMENTUM
        velocity += gradient
        param -= rate * velocity
    return float(nn.cross_entropy(logits, labels))


def train(network: Sequential, images, labels, epochs: int, random: np.random.Generator) -> list[float]:
    velocities, losses = [np.zeros_like(param) for param in network.params], []
    for epoch in (progress := trange(epochs, unit="epoch")):
        rate = RATE * (1 + math.cos(math.pi * epoch / epochs)) / 2
        batches = random.permutation(len(images))[: len(images) // BATCH * BATCH].reshape(-1, BATCH)
        losses += [step(network, velocities, images[batch], labels[batch], rate) for batch in batches]
        progress.set_postfix(loss=f"{np.mean(losses[-len(batches) :]):.4f}")
    return losses


def save_plot(losses: list[float], path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(layout="constrained")
    figure.add_subplot(xlabel="step", ylabel="cross-entropy", yscale="log", title="Training loss").plot(losses)
    try:
        figure.savefig(path)
    except (OSError, ValueError) as error:
        sys.exit(f"error: cannot save {path}: {error}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=20, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="of the first weights and the shuffling")
    parser.add_argument("--plot", metavar="FILE", help="save a plot of the loss, for example as loss.png")
    options = parser.parse_args()
    if options.epochs < 1 or options.seed < 0:
        parser.error("--epochs must be at least 1, and --seed at least 0")
    random = np.random.default_rng(options.seed)
    images, test_images, labels, test_labels = load_data()
    network = build_network(random)
    print("Training; the first run on a machine compiles its kernels ...", file=sys.stderr)
    losses = train(network, images, labels, options.epochs, random)
    guesses = network.freeze(test_images.shape)(test_images).argmax(axis=1)
    print(f"Accuracy on {len(test_labels)} held-out images: {np.mean(guesses == test_labels):.1%}")
    if options.plot:
        save_plot(losses, options.plot)


if __name__ == "__main__":
    main()
