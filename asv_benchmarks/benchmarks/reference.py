"""What each workload should give, in plain NumPy. Only the options that the workloads use are understood."""

import importlib
import math
from collections.abc import Callable, Iterator
from functools import partial, reduce

import numpy as np

from . import filter_reference, resnet, transformer_reference, zoo
from .functions import FUNCTIONS
from .problem import NETWORKS, TRAINED, Problem, Shape, conv_output_shape, operands, window_count
from .training import as_case


def _padded(x: np.ndarray, padding: int | Shape, value: float = 0) -> np.ndarray:
    borders = (0, 0, *np.broadcast_to(padding, x.ndim - 2))
    return np.pad(x, [(border, border) for border in borders], constant_values=value)


def _cropped(x: np.ndarray, padding: int) -> np.ndarray:
    return x[(..., *(slice(padding, size - padding) for size in x.shape[2:]))]


def _taps(kernel: Shape, y_shape: Shape, stride: int, dilation: int = 1) -> Iterator[tuple[tuple, tuple]]:
    """For each cell of a filter, its index and the index of the padded input's cells that it meets."""
    for tap in np.ndindex(kernel):
        cells = (slice(t * dilation, t * dilation + (n - 1) * stride + 1, stride) for t, n in zip(tap, y_shape[2:]))
        yield (..., *tap), (..., *cells)


def _grouped(x: np.ndarray, groups: int) -> np.ndarray:
    return x.reshape(len(x), groups, x.shape[1] // groups, -1)


def _product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a * b if a.shape[-1] == 1 else np.ascontiguousarray(a) @ b  # BLAS is slow over a single term


def conv(x, w, stride=1, padding=0, dilation=1, groups=1):
    y_shape = conv_output_shape(x.shape, w.shape, stride, padding, dilation)
    if y_shape[:2] == w.shape[:2] == (1, 1) and stride == dilation == 1:
        return filter_reference.correlate_inside(_padded(x, padding)[0, 0], w[0, 0])[None, None]
    x, y = _padded(x, padding), _grouped(np.zeros(y_shape), groups)
    for tap, cells in _taps(w.shape[2:], y_shape, stride, dilation):
        y += _product(w[tap].reshape(groups, -1, w.shape[1]), _grouped(x[cells], groups))
    return y.reshape(y_shape)


def conv_backward_data(dy, w, x_shape, stride=1, padding=0, dilation=1, groups=1):
    dx = _padded(np.zeros(x_shape), padding)
    for tap, cells in _taps(w.shape[2:], dy.shape, stride, dilation):
        dx[cells] += _product(w[tap].reshape(groups, -1, w.shape[1]).mT, _grouped(dy, groups)).reshape(dx[cells].shape)
    return _cropped(dx, padding)


def conv_backward_filter(x, dy, w_shape, stride=1, padding=0, dilation=1, groups=1):
    x, dw = _padded(x, padding), np.zeros(w_shape)
    for tap, cells in _taps(w_shape[2:], dy.shape, stride, dilation):
        dw[tap] = (_grouped(dy, groups) @ _grouped(x[cells], groups).mT).sum(0).reshape(w_shape[:2])
    return dw


def conv_transpose(x, w, stride, padding=0):
    sizes = ((size - 1) * stride + k - 2 * padding for size, k in zip(x.shape[2:], w.shape[2:]))
    return conv_backward_data(x, w, (len(x), w.shape[1], *sizes), stride, padding)


def _windows(x: np.ndarray, kernel: int, stride: int | None, padding: int) -> list[tuple]:
    y_shape = x.shape[:2] + tuple(window_count(size, kernel, stride or kernel, padding) for size in x.shape[2:])
    return [cells for _, cells in _taps((kernel, kernel), y_shape, stride or kernel)]


def _window_sums(x: np.ndarray, windows: list[tuple], padding: int) -> np.ndarray:
    x = _padded(x, padding)
    return sum(x[cells] for cells in windows)


def pool(x, kernel, mode="max", stride=None, padding=0):
    windows = _windows(x, kernel, stride, padding)
    if mode == "max":
        x = _padded(x, padding, -np.inf)
        return reduce(np.maximum, (x[cells] for cells in windows))
    return _window_sums(x, windows, padding) / _window_sums(np.ones_like(x[:1, :1]), windows, padding)


def pool_backward(x, dy, kernel, mode="max", stride=None, padding=0, indices=False):
    windows, dx = _windows(x, kernel, stride, padding), _padded(np.zeros_like(x), padding)
    if mode == "max":
        y, x = pool(x, kernel, mode, stride, padding), _padded(x, padding, -np.inf)
        for cells in windows:
            wins = x[cells] == y
            dx[cells] += dy * wins
            y[wins] = np.nan  # a tie goes to the first cell
    else:
        share = dy / _window_sums(np.ones_like(x[:1, :1]), windows, padding)
        for cells in windows:
            dx[cells] += share
    return _cropped(dx, padding)


def _neighbour_sums(x: np.ndarray, size: int) -> np.ndarray:
    padded = np.pad(x, [(0, 0), (size // 2, size // 2), (0, 0), (0, 0)])
    return sum(padded[:, first : first + x.shape[1]] for first in range(size))


def lrn(x, size, alpha):
    return x * (1 + alpha / size * _neighbour_sums(x * x, size)) ** -0.75


def lrn_backward(x, dy, size, alpha):
    base = 1 + alpha / size * _neighbour_sums(x * x, size)
    return dy * base**-0.75 - 1.5 * alpha / size * x * _neighbour_sums(dy * x * base**-1.75, size)


def batch_norm(x, *per_channel):
    scale, bias, mean, var = (np.reshape(array, (-1, 1, 1)) for array in per_channel)
    return (x - mean) / np.sqrt(var + 1e-5) * scale + bias


def batch_norm_training(x, scale, bias):
    mean, var = x.mean((0, 2, 3)), x.var((0, 2, 3))
    return batch_norm(x, scale, bias, mean, var), mean, var


def batch_norm_backward(x, dy, scale, mean, var):
    standard, count = batch_norm(x, 1, 0, mean, var), x.size / x.shape[1]
    dscale, dbias = (dy * standard).sum((0, 2, 3)), dy.sum((0, 2, 3))
    dx = batch_norm(dy - standard * dscale[:, None, None] / count, scale, 0, dbias / count, var)
    return dx, dscale, dbias


def log_softmax(x, mode=None):
    return x - np.log(np.exp(x).sum(1 if mode else -1, keepdims=True))


def softmax_backward(y, dy, mode=None, algorithm=None):
    total = partial(np.sum, axis=1 if mode else -1, keepdims=True)
    return dy - np.exp(y) * total(dy) if algorithm == "log" else y * (dy - total(y * dy))


def _sigmoid(x):
    return 1 / (1 + np.exp(-x))


ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "leaky_relu": lambda x: np.maximum(x, 0.01 * x),
    "sigmoid": _sigmoid,
    "tanh": np.tanh,
    "gelu": lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
    "silu": lambda x: x * _sigmoid(x),
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "softplus": lambda x: np.logaddexp(x, 0),
    "hardswish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "glu": lambda x: np.split(x, 2, -1)[0] * _sigmoid(np.split(x, 2, -1)[1]),
}


def activation_backward(x, dy, kind, y=False):
    if kind == "relu":
        return dy * (x > 0)
    step = 1e-5
    return dy * (ACTIVATIONS[kind](x + step) - ACTIVATIONS[kind](x - step)) / (2 * step)


def _along_axes(matrices: list[np.ndarray], x: np.ndarray) -> np.ndarray:
    rows, columns = matrices
    return rows @ x @ columns.T


def _sampling(size: int, scale: int, method: str) -> np.ndarray:
    """The matrix that resizes one axis, with half-pixel coordinates and the edge cell repeated."""
    cells = np.arange(-2, size + 2)
    distance = np.abs((np.arange(size * scale)[:, None] + 0.5) / scale - 0.5 - cells)
    near, far = np.polyval([1.25, -2.25, 0, 1], distance), -0.75 * np.polyval([1, -5, 8, -4], distance)
    weights = {
        "nearest": distance < 0.5,
        "linear": np.maximum(1 - distance, 0),
        "cubic": np.select([distance < 1, distance < 2], [near, far]),
    }
    return weights[method] @ np.eye(size)[cells.clip(0, size - 1)]


def resize(x, method, scale=None, size=None):
    if scale:
        return _along_axes([_sampling(length, scale, method) for length in x.shape[2:]], x)
    return np.interp((np.arange(size) + 0.5) * x.size / size - 0.5, np.arange(x.size), x[0, 0])[None, None]


def pad_backward(dy, widths, mode):
    axes = zip(dy.shape[2:], widths[2:])
    sizes = [(size - sum(width), width) for size, width in axes]
    return _along_axes([np.eye(size)[np.pad(np.arange(size), width, mode)].T for size, width in sizes], dy)


def scatter(x, indices, updates):
    y = x.copy()
    np.put_along_axis(y, indices, updates, axis=0)
    return y


def lsh_projection(seeds, data, kind):
    from farmhash import fingerprint64

    keys = [seed.tobytes() + row.tobytes() for seed in seeds.astype("<f4").flat for row in data.astype("<f4")]
    hashes = np.array([fingerprint64(key) for key in keys], np.uint64).view(np.int64)
    return hashes.reshape(seeds.size, -1).sum(1, np.float64) > 0


def network(name: str, x: np.ndarray) -> np.ndarray:
    weights, values = resnet.state_dict(name), {"x": x, None: 0}
    for step in resnet.steps(name):
        w, bias = resnet.folded(weights, step)
        y = conv(values[step.source], w.astype(x.dtype), step.stride, step.padding)
        y += bias[:, None, None] + values[step.residual]
        values[step.name] = np.maximum(y, 0, out=y) if step.relu else y
        if step.source == "x":
            values["pool"] = pool(y, **resnet.STEM_POOL)
    return y.mean((2, 3)) @ weights["fc.weight"].T + weights["fc.bias"]


# NumPy has these operations itself, so here it is a peer as well as the reference.
NATIVE: dict[str, Callable] = {
    **{name: getattr(np, name) for name in ("matmul", "add", "multiply", "exp", "log", "tanh")},
    **{name: getattr(np.fft, name) for name in ("fft", "ifft", "rfft", "irfft")},
    "relu": ACTIVATIONS["relu"],
    "conv_backward_bias": lambda dy: dy.sum((0, 2, 3)),
    "eltwise": lambda *arrays, mode: reduce(getattr(np, mode), arrays),
    "reduce": lambda x, mode, axis: getattr(np, mode)(x, axis),
    "concat": lambda *arrays, axis: np.concatenate(arrays, axis),
    "permute": lambda x, axes: np.ascontiguousarray(x.transpose(axes)),
    "pad": lambda x, widths, mode="constant": np.pad(x, widths, mode),
    "scatter": scatter,
    "take": partial(np.take, axis=0),
    **{name: partial(FUNCTIONS[name], gelu=None) for name in ("chain", "dense")},
}
_WRITTEN_OUT = [
    *(conv, conv_backward_data, conv_backward_filter, conv_transpose, pool, pool_backward, lrn, lrn_backward),
    *(batch_norm, batch_norm_training, batch_norm_backward, log_softmax, softmax_backward, activation_backward),
    *(resize, pad_backward, lsh_projection),
]
_FUNCTIONS: dict[str, Callable] = {
    **ACTIVATIONS,
    **NATIVE,
    **filter_reference.FUNCTIONS,
    **transformer_reference.FUNCTIONS,
    **{name: partial(function, gelu=ACTIVATIONS["gelu"]) for name, function in FUNCTIONS.items()},
    **{function.__name__: function for function in _WRITTEN_OUT},
    **{name: partial(network, name) for name in NETWORKS},
    "max_pool": pool,
    "avg_pool": partial(pool, mode="average"),
    "global_pool": lambda x: x.mean((2, 3), keepdims=True),
    "softmax": lambda x, mode=None: np.exp(log_softmax(x, mode)),
    "quantize": lambda x, scale: np.rint(x / scale).clip(-128, 127),
    "dequantize": lambda q, scale: q * scale,
    "matmul_integer": lambda a, b: a.astype(float) @ b.astype(float),
    "conv_integer": lambda x, w, **geometry: conv(x.astype(float), w.astype(float), **geometry),
    "activation": lambda x, kind: ACTIVATIONS[kind](x),
    "cross_entropy": lambda x, labels: -log_softmax(x)[np.arange(len(x)), labels].mean(),
    "cross_entropy_backward": lambda x, labels: (np.exp(log_softmax(x)) - np.eye(x.shape[1])[labels]) / len(x),
    "reduce_backward": lambda x, dy, mode, axis: np.broadcast_to(np.expand_dims(dy, axis), x.shape) / x.shape[axis],
    "resize_backward": lambda dy, x_shape, **how: _along_axes([_sampling(size, **how).T for size in x_shape[2:]], dy),
}


def by_onnx_runtime(name: str, shape: Shape) -> tuple[np.ndarray, ...]:
    """Node by node, with none of its rewritings of the graph."""
    import onnxruntime as ort

    ort.disable_telemetry_events()
    settings = ort.SessionOptions()
    settings.graph_optimization_level, settings.log_severity_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL, 3
    session = ort.InferenceSession(zoo.path(name), settings, providers=["CPUExecutionProvider"])
    return tuple(session.run(None, zoo.MODELS[name].feed(shape)))


def expected(problem: Problem):
    """The problem's result in float64, channels first. A model of the zoo has only ONNX Runtime's, in float32."""
    if problem.operation in zoo.MODELS:
        return by_onnx_runtime(problem.operation, *problem.shapes)
    if problem.operation in TRAINED:  # only PyTorch's losses, in float32
        peer = importlib.import_module("..peers.pytorch_training", __package__)
        return as_case(partial(peer.eager_steps, problem)).read(None)
    if problem.dtype.kind == "f":
        arrays, options = operands(problem.using(dtype="float64"))
    else:
        pixels, options = operands(problem)
        arrays = [array.astype(np.float64) for array in pixels]
    if problem.operation.startswith("conv"):
        options.pop("algorithm", None)
    return _FUNCTIONS[problem.operation](*arrays, **options)
