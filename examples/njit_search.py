"""Search for the picture that a small frozen network takes most surely for each digit, in a compiled loop.

The network is made in a second: random filters, and a last layer fitted to scikit-learn's digits by least squares.
Simulated annealing then calls it once for every move, in one chain for each digit, on all cores and without the GIL.
"""

import argparse
import time

import numpy as np
from numba import njit, prange
from sklearn.datasets import load_digits

import numbanet as nn
from numbanet.layers import Activation, Conv, Dense, Flatten, Pooling, Sequential

SHAPE = (1, 1, 8, 8)
SHADES = " .:+#@"


def fit_network(images: np.ndarray, labels: np.ndarray) -> Sequential:
    filters = np.random.default_rng(0).standard_normal((16, 1, 3, 3), np.float32)
    body = [Conv(filters, padding=1), Activation("relu"), Pooling(2), Flatten()]
    features = Sequential(*body)(images).astype(np.float64)
    ridge = 10 * np.eye(features.shape[1])
    weights = np.linalg.solve(features.T @ features + ridge, features.T @ np.eye(10)[labels])
    return Sequential(*body, Dense(10 * weights.T.astype(np.float32)))


@njit(cache=True)
def score(network, picture, digit, logits):
    """The digit's log-probability, less a price on ink."""
    network(picture, logits)
    return nn.log_softmax(logits, out=logits)[0, digit] - 0.01 * picture.sum()


@njit(cache=True)
def anneal(network, picture, digit, moves):
    """Change one pixel of `picture` at a time, and return the digit's final probability."""
    np.random.seed(digit)
    logits, pixels = np.empty((1, 10), np.float32), picture.reshape(-1)
    current = score(network, picture, digit, logits)
    for move in range(moves):
        pixel = np.random.randint(len(pixels))
        old, pixels[pixel] = pixels[pixel], np.random.randint(len(SHADES)) / (len(SHADES) - 1)
        proposed = score(network, picture, digit, logits)
        if proposed - current > 0.01 * (1 - move / moves) * np.log(np.random.random()):
            current = proposed
        else:
            pixels[pixel] = old
    return nn.softmax(network(picture))[0, digit]


@njit(parallel=True, cache=True)
def search(network, pictures, moves):
    probabilities = np.empty(len(pictures))
    for digit in prange(len(pictures)):
        probabilities[digit] = anneal(network, pictures[digit], np.int64(digit), moves)
    return probabilities


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--moves", type=int, default=50_000, help="moves in each chain (default: %(default)s)")
    moves = parser.parse_args().moves
    if moves < 1:
        parser.error("--moves must be at least 1")

    digits = load_digits()
    print("Fitting and compiling...", flush=True)
    network = fit_network((digits.images[:, None] / 16).astype(np.float32), digits.target).freeze(SHAPE)
    pictures = np.zeros((10, *SHAPE), np.float32)
    search(network, pictures, 0)

    start = time.perf_counter()
    probabilities = search(network, pictures, moves)
    seconds = time.perf_counter() - start

    shades = np.array(list(SHADES))[np.rint(pictures[:, 0, 0] * (len(SHADES) - 1)).astype(int)]
    for row in shades.transpose(1, 0, 2):
        print("|" + "|".join(map("".join, row)) + "|")
    print("".join(f" {digit}: {probability:.2f} " for digit, probability in enumerate(probabilities)))
    print(f"{10 * moves:,} evaluations in {seconds:.2f} s: {10 * moves / seconds:,.0f} a second")


if __name__ == "__main__":
    main()
