"""Blur a picture as a lens out of focus does, sharpen it again by Richardson and Lucy's method, and draw all three."""

import argparse
import sys
import time

import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageOps
from skimage.data import astronaut

import numbanet as nn
from numbanet import ndimage

PHOTONS = 100_000  # that a white pixel catches; fewer make more noise
BLACK = 0.02  # the least light in a pixel, since the method cannot brighten an estimate of 0
PLANE = 1, 2  # the axes of an array of colours, rows and columns


def read_light(path: str | None) -> np.ndarray:
    try:
        pixels = np.asarray(ImageOps.exif_transpose(Image.open(path)).convert("RGB")) if path else astronaut()
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        sys.exit(f"error: cannot read {path}: {error}")
    return np.float32(BLACK + (1 - BLACK) / 255 * np.moveaxis(pixels, -1, 0))


def disc(radius: int) -> np.ndarray:
    """What the lens makes of a point, with a rim that is one pixel soft."""
    distance = np.hypot(*np.ogrid[-radius : radius + 1, -radius : radius + 1])
    weights = np.clip(radius + 0.5 - distance, 0, 1)
    return np.float32(weights / weights.sum())


def richardson_lucy(seen: np.ndarray, spread: np.ndarray, iterations: int) -> np.ndarray:
    def improved(estimate):
        expected = ndimage.convolve(estimate, spread, axes=PLANE)
        return estimate * ndimage.correlate(seen / expected, spread, axes=PLANE)

    step, estimate = nn.plan(improved, nn.Input(seen.shape)), seen  # the plan transforms `spread` once
    for _ in range(iterations):
        estimate = step(estimate)
    return estimate


def decibels(light: np.ndarray, truth: np.ndarray) -> float:
    """The peak signal-to-noise ratio."""
    return -10 * np.log10(np.mean((light - truth) ** 2))


def draw(pictures: dict[str, np.ndarray], path: str) -> None:
    figure = Figure((4.5 * len(pictures), 4.9), layout="constrained")
    for axes, (title, light) in zip(figure.subplots(1, len(pictures)), pictures.items()):
        axes.imshow(np.moveaxis(light, 0, -1).clip(0, 1))
        axes.set_title(title)
        axes.set_axis_off()
    try:
        figure.savefig(path)
    except (OSError, ValueError) as error:
        sys.exit(f"error: cannot save {path}: {error}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", nargs="?", help="default: scikit-image's astronaut")
    parser.add_argument("--radius", type=int, default=10, help="of the blur, in pixels (default: %(default)s)")
    parser.add_argument("--iterations", type=int, default=200, help="default: %(default)s")
    parser.add_argument("--plot", metavar="FILE", default="deconvolved.png", help="default: %(default)s")
    options = parser.parse_args()
    if min(options.radius, options.iterations) < 1:
        parser.error("--radius and --iterations must be at least 1")

    truth, spread = read_light(options.picture), disc(options.radius)
    blurred = ndimage.convolve(truth, spread, axes=PLANE)
    seen = np.float32(np.random.default_rng(0).poisson(PHOTONS * blurred) / PHOTONS)
    start = time.perf_counter()
    restored = richardson_lucy(seen, spread, options.iterations)
    print(f"{options.iterations} iterations in {time.perf_counter() - start:.1f} s")
    before, after = f"Before: {decibels(seen, truth):.1f} dB", f"After: {decibels(restored, truth):.1f} dB"
    draw({before: seen, after: restored, "Original": truth}, options.plot)
    print(f"{before}. {after}. Drawn in {options.plot}")


if __name__ == "__main__":
    main()
