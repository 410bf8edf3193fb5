"""What the filters should give, in plain NumPy, with the conventions of `scipy.ndimage` for kernels of odd length."""

from functools import reduce

import numpy as np

_PADDING = {"constant": "constant", "reflect": "symmetric"}


def _extended(x: np.ndarray, kernel: tuple[int, ...], mode: str) -> np.ndarray:
    return np.pad(x, [(size // 2, size // 2) for size in kernel], _PADDING[mode])


def correlate_inside(x: np.ndarray, w: np.ndarray) -> np.ndarray:
    """Wherever the kernel fits whole. By FFT, since the largest kernels would take a direct sum hours."""
    lengths, axes = [-(-size // 256) * 256 for size in x.shape], range(x.ndim)  # with small prime factors only
    y = np.fft.irfftn(np.fft.rfftn(x, lengths, axes) * np.fft.rfftn(w, lengths, axes).conj(), lengths, axes)
    return y[tuple(slice(size - taps + 1) for size, taps in zip(x.shape, w.shape))]


def correlate(x, w, mode="reflect", output=None):
    return correlate_inside(_extended(x, w.shape, mode), w)


def _shifts(x: np.ndarray, taps: int, axis: int) -> list[np.ndarray]:
    """What each tap of a kernel along one axis meets."""
    extended = _extended(x, tuple(taps if each == axis else 1 for each in range(x.ndim)), "reflect")
    return [extended[(slice(None),) * axis + (slice(tap, tap + x.shape[axis]),)] for tap in range(taps)]


def _along(x: np.ndarray, weights, axis: int) -> np.ndarray:
    return sum(weight * cells for weight, cells in zip(weights, _shifts(x, len(weights), axis)))


def gaussian_filter(x, sigma, axes=(0, 1)):
    radius = int(4 * sigma + 0.5)
    bell = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return reduce(lambda y, axis: _along(y, bell / bell.sum(), axis), axes, x)


def uniform_filter(x, size):
    return correlate(x, np.full((size, size), size**-2))


def maximum_filter(x, size):
    return reduce(lambda y, axis: reduce(np.maximum, _shifts(y, size, axis)), range(x.ndim), x)


def sobel(x):
    return _along(_along(x, [-1, 0, 1], 1), [1, 2, 1], 0)


def laplace(x):
    return sum(_along(x, [1, -2, 1], axis) for axis in range(x.ndim))


FUNCTIONS = {"correlate1d": correlate} | {
    function.__name__: function
    for function in (correlate, gaussian_filter, uniform_filter, maximum_filter, sobel, laplace)
}
