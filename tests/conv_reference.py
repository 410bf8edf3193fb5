"""Convolution and its gradients in float64 NumPy, on NCHW data and OIHW filters, and random problems to try."""

import itertools
from dataclasses import dataclass

import numpy as np

FILTER_ORDERS = {
    "OIHW": lambda w: w,
    "OHWI": lambda w: np.moveaxis(w, 1, -1),
    "HWIO": lambda w: np.moveaxis(w, (0, 1), (-1, -2)),
}


@dataclass
class Case:
    x_shape: tuple
    w_shape: tuple
    stride: tuple
    padding: tuple
    dilation: tuple
    groups: int = 1
    padding_mode: str = "constant"

    @property
    def options(self):
        return {name: getattr(self, name) for name in ("stride", "padding", "dilation", "groups", "padding_mode")}

    @property
    def y_shape(self):
        axes = zip(self.x_shape[2:], self.w_shape[2:], self.stride, self.padding, self.dilation)
        return self.x_shape[0], self.w_shape[0], *[(n + sum(p) - (k - 1) * d - 1) // s + 1 for n, k, s, p, d in axes]

    def _padded(self, x):
        return np.pad(x, [(0, 0), (0, 0), *self.padding], self.padding_mode)

    def _taps(self):
        for tap in itertools.product(*map(range, self.w_shape[2:])):
            axes = zip(tap, self.dilation, self.stride, self.y_shape[2:])
            yield (..., *tap), (..., *[slice(t * d, t * d + (o - 1) * s + 1, s) for t, d, s, o in axes])

    def _by_group(self, array):
        return array.reshape(len(array), self.groups, array.shape[1] // self.groups, -1).astype(np.float64)

    def _matrices(self, w):
        return w.reshape(self.groups, -1, self.w_shape[1]).astype(np.float64)

    def forward(self, x, w):
        x = self._padded(x)
        return sum(self._matrices(w[tap]) @ self._by_group(x[cells]) for tap, cells in self._taps()).reshape(
            self.y_shape
        )

    def backward_data(self, dy, w):
        numbers = self._padded(1 + np.arange(np.prod(self.x_shape)).reshape(self.x_shape))  # 0 marks the constant
        padded = np.zeros(numbers.shape)
        for tap, cells in self._taps():
            padded[cells] += (self._matrices(w[tap]).swapaxes(1, 2) @ self._by_group(dy)).reshape(padded[cells].shape)
        return np.bincount(numbers.ravel(), padded.ravel())[1:].reshape(self.x_shape)

    def backward_filter(self, x, dy):
        x, dw = self._padded(x), np.zeros(self.w_shape)
        for tap, cells in self._taps():
            dw[tap] = (self._by_group(dy) @ self._by_group(x[cells]).swapaxes(2, 3)).sum(0).reshape(self.w_shape[:2])
        return dw


def in_format(array, data_format):
    return np.moveaxis(array, 1, -1) if data_format == "NHWC" else array


def random_case(random, algorithm=""):
    """A problem that the named algorithm can do. Its sizes fall on every remainder of the tiles."""

    def pick(*choices):
        return choices[random.integers(len(choices))]

    rank, transforms = pick(1, 2, 2, 2, 3), "FFT" in algorithm or "WINOGRAD" in algorithm
    kernel = tuple(pick(1, 1, 2, 3, 3, 4, 5, *[7, 11] * (rank < 3), *[37] * (rank == 1)) for _ in range(rank))
    if "WINOGRAD" in algorithm:
        kernel = (pick(3, 3, 5 if rank < 3 else 3),) * rank
    elif random.random() < 0.15:
        kernel = (1,) * rank
    stride, dilation = (tuple(1 if transforms else pick(1, 1, 1, 2, 2, 3) for _ in kernel) for _ in range(2))
    if "WINOGRAD" in algorithm:
        dilation = tuple(pick(1, 1, 1, 2, 3) for _ in kernel)
    widest = pick(1, 3, 3, 8 if rank < 3 else 2)
    padding = tuple((int(random.integers(widest)), int(random.integers(widest))) for _ in kernel)
    if set(kernel) == {1} and random.random() < 0.7:
        stride, padding = (1,) * rank, ((0, 0),) * rank
    extra = pick(3, (300, 30, 8)[rank - 1], (70, 12, 5)[rank - 1])
    spatial = [
        max((k - 1) * d + 1 - sum(p), 1) + int(random.integers(extra)) for k, d, p in zip(kernel, dilation, padding)
    ]
    some = [int(n) for n in random.integers(1, pick(5, 20, 20, 72 if rank < 3 else 9), 3)]
    groups, channels, filters = pick(
        (1, *some[1:]), (1, *some[1:]), (pick(2, 3), *some[1:]), (some[0], 1, pick(1, 1, 1, 2)), (pick(16, 48), 1, 1)
    )
    mode = pick(*["constant"] * 6, "reflect", "symmetric", "edge", "wrap")
    return Case(
        (pick(1, 1, 2, 3), groups * channels, *spatial),
        (groups * filters, channels, *kernel),
        stride,
        padding,
        dilation,
        groups,
        mode,
    )
