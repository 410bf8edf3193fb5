"""Pooling and its gradient, one window at a time."""

import itertools
import math

import numpy as np


def _windows(size, kernel, stride, padding, dilation, ceil):
    """For each window along an axis: its cells of data, and its number of cells with the padding."""
    before, after = padding
    last_start = size + after - (kernel - 1) * dilation - 1
    starts = list(range(-before, last_start + 1, stride))
    following = -before + len(starts) * stride
    if ceil and following - stride < last_start and following < size:
        starts.append(following)
    taps = [range(start, start + kernel * dilation, dilation) for start in starts]
    return [([i for i in cells if 0 <= i < size], sum(i < size + after for i in cells)) for cells in taps]


def pool(x, kernel, stride, padding, dilation, round_mode="floor", mode="max", propagate_nan=True, dy=None):
    """y, indices and dx for channels-first data, with one entry per axis in each option."""
    spatial, planes = x.shape[2:], x.reshape(x.shape[0] * x.shape[1], -1)
    axes = [_windows(*axis, round_mode == "ceil") for axis in zip(spatial, kernel, stride, padding, dilation)]
    shape = (*x.shape[:2], *map(len, axes))
    dy = np.zeros(shape) if dy is None else dy
    dx, every, y, indices = np.zeros(planes.shape), np.arange(len(planes)), [], []
    for window, gradient in zip(itertools.product(*axes), dy.reshape(len(planes), -1).T.astype(float)):
        cells = np.ravel_multi_index(np.ix_(*[along for along, _ in window]), spatial).ravel()
        values = planes[:, cells]
        if mode == "max":
            best = values.argmax(1) if propagate_nan else (values == np.fmax.reduce(values, 1)[:, None]).argmax(1)
            y.append(values[every, best])
            indices.append(cells[best])
            dx[every, cells[best]] += gradient
        else:
            divisor = len(cells) if mode == "average" else math.prod(padded for _, padded in window)
            y.append(values.sum(1, dtype=float) / divisor)
            dx[:, cells] += gradient[:, None] / divisor
    return np.stack(y, 1).reshape(shape), np.stack(indices, 1).reshape(shape) if indices else None, dx.reshape(x.shape)
