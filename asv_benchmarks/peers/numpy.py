"""NumPy, for the operations that it has, and convolution as a patch matrix followed by BLAS."""

from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..benchmarks.measure import Case
from ..benchmarks.problem import operands
from ..benchmarks.reference import NATIVE
from ..benchmarks.workloads import Workload

VERSION = np.__version__


def _patches(x: np.ndarray, kernel: tuple[int, ...], groups: int) -> np.ndarray:
    """im2col for stride 1 and same-size padding, as `[batch, group, channel and tap, pixel]`."""
    padded = np.pad(x, [(0, 0), (0, 0), *((k // 2, k // 2) for k in kernel)])
    windows = sliding_window_view(padded, kernel, axis=(2, 3)).transpose(0, 1, 4, 5, 2, 3)
    return windows.reshape(len(x), groups, -1, x[0, 0].size)


def conv(x, w, groups=1):
    y = w.reshape(groups, len(w) // groups, -1) @ _patches(x, w.shape[2:], groups)
    return y.reshape(len(x), len(w), *x.shape[2:])


def conv_backward_data(dy, w, x_shape, groups=1):
    swapped = w.reshape(groups, -1, *w.shape[1:]).swapaxes(1, 2).reshape(x_shape[1], -1, *w.shape[2:])
    return conv(dy, swapped[:, :, ::-1, ::-1], groups)


def conv_backward_filter(x, dy, w_shape, groups=1):
    products = dy.reshape(len(dy), groups, w_shape[0] // groups, -1) @ _patches(x, w_shape[2:], groups).mT
    return products.sum(0).reshape(w_shape)


_FUNCTIONS = NATIVE | {function.__name__: function for function in (conv, conv_backward_data, conv_backward_filter)}


def cases(workload: Workload, threads: int) -> dict[str, Case]:
    if workload.problem.operation not in _FUNCTIONS:
        return {}
    arrays, options = operands(workload.problem)
    if "dilation" in options:
        return {}
    options.pop("padding", None)
    return {"": Case(partial(_FUNCTIONS[workload.problem.operation], *arrays, **options))}
