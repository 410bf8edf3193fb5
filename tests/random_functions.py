"""Random functions of two arrays, written with NumPy's syntax and numbanet's functions."""

import numpy as np

import numbanet as nn

# Each is an expression of earlier arrays a and b, an axis i of a, a permutation p of its axes and an index k into it.
# None jumps or divides where its operand may have been rounded, so a plan's roundings stay small.
EXPRESSIONS = [
    *["a + b", "a - b", "a * b", "a / (abs(b) + 1)", "-a", "abs(a)", "a ** 2", "abs(a) ** 1.5", "2.5 * a - 1", "3 - a"],
    *["a * np.float64(0.5)", "a + row", "np.maximum(a, b)", "np.minimum(a, 0.5)", "a.clip(-1, 2)", "np.sin(a)"],
    *["np.sqrt(abs(a) + 1)", "np.exp(-abs(a))", "np.log1p(abs(a))", "np.tanh(a)", "np.where(a > b, a, b)"],
    *["a.astype(np.float64)", "a.astype(np.float32)", "np.where(a < 0, 0, a)"],
    *["a[k]", "a[k]", "a[k]", "a.T", "a.transpose(p)", "a.swapaxes(i, -1)", "a.mT", "a.reshape(-1)", "np.flip(a, i)"],
    *["a.reshape(a.shape[0], -1)", "a.reshape(*a.shape[:i], 1, *a.shape[i:]).squeeze(i)", "np.expand_dims(a, i)"],
    *["np.broadcast_to(a, (2, *a.shape))", "np.concatenate([a, b], i)", "np.stack([a, b], i)", "np.split(a, 2, i)[1]"],
    *["np.take(a, [0, -1, 0], i)", "np.moveaxis(a, i, 0)", "np.split(a, [1], i)[1]"],
    *[
        "a.sum(i)",
        "a.sum()",
        "a.mean(i, keepdims=True)",
        "a.var(i)",
        "np.max(a, i)",
        "a.min(p[:2])",
        "np.std(a, i) ** 2",
    ],
    *["a @ b", "a @ b.mT", "a.mT @ a", "a @ matrix + 1", "a @ row", "nn.gelu(a @ matrix) * 2 + a @ matrix"],
    *[
        "nn.relu(a)",
        "nn.sigmoid(a)",
        "nn.softmax(a, i)",
        "nn.add(a, b)",
        "nn.reduce(a, 'l1', i)",
        "nn.pad(a, 1, 'edge')",
    ],
    *["nn.permute(a, p)", "nn.concat([a, b], i)", "nn.avg_pool(a, 2, data_format='HW')", "nn.silu(a) * b"],
    *["nn.conv(a, matrix[:2, :2], padding=1, data_format='HW')"],
]
# These jump, so they take only arrays that hold no roundings.
EXACT_EXPRESSIONS = [
    *["a > b", "a <= 0", "a == b", "a != 1", "(a > 0) & (b < 2)", "(a < 0) | (b > 1)", "(a > 0) ^ (b > 0)", "~(a > 1)"],
    *["a // 2", "a % 3", "a.astype(np.int32)", "a.argmax(i)", "np.argmax(a)", "np.floor(a)", "np.sign(a)", "a.any(i)"],
    *["a & b", "~a", "a << 1", "a.astype(bool)"],
]
ROUNDING = [
    "/",
    "1.5",
    "sin",
    "sqrt",
    "exp",
    "log",
    "tanh",
    "mean",
    "var",
    "std",
    "gelu",
    "sigmoid",
    "softmax",
    "avg_pool",
    "silu",
]


def _index(random, shape):
    def entry(size):
        bound = lambda: None if random.random() < 0.5 else int(random.integers(-size - 1, size + 2))  # noqa: E731
        return int(random.integers(-size, size)) if size and random.random() < 0.3 else slice(bound(), bound(), step())

    def step():
        return [None, None, None, 2, -1, -2][random.integers(6)]

    entries = [entry(size) if random.random() < 0.6 else slice(None) for size in shape]
    if shape and random.random() < 0.3 and shape[axis := random.integers(len(shape))]:
        entries[axis] = random.integers(-shape[axis], shape[axis], [(3,), (2, 2)][random.integers(2)])
    if random.random() < 0.3:
        entries.insert(random.integers(len(entries) + 1), None)
    if random.random() < 0.3:
        at = random.integers(len(entries) + 1)
        entries[at : at + random.integers(2)] = [...]
    return tuple(entries)


def random_function(random, inputs, length, is_smooth=False):
    """A function that NumPy can evaluate on `inputs`, and its text. It returns its last two arrays.

    One that `is_smooth` has no rounding to float32, and no root that is steep at 0, so it suits finite differences.
    """
    steps, arrays, are_exact = [], list(inputs), [True] * len(inputs)

    def evaluate(step, arrays):
        text, first, second, names = step
        return eval(text, {"np": np, "nn": nn, "a": arrays[first], "b": arrays[second], **names})

    while len(steps) < length:
        first, second = len(arrays) - 1 - random.integers(2), random.integers(len(arrays))
        a, is_exact = arrays[first], are_exact[first] and are_exact[second]
        text = random.choice(EXPRESSIONS + EXACT_EXPRESSIONS * is_exact)
        if is_smooth and any(word in text for word in ("float32", "std", "1.5")):
            continue
        width = (a.shape or [1])[-1]
        names = {
            "i": int(random.integers(-a.ndim, max(a.ndim, 1))),
            "p": tuple(random.permutation(a.ndim).tolist()),
            "k": _index(random, a.shape),
            "row": random.integers(-2, 3, width).astype(np.float32),
            "matrix": random.integers(-1, 2, (width, 5)).astype(np.float32),
        }
        try:
            with np.errstate(all="raise"):
                y = np.asarray(evaluate((text, first, second, names), arrays))
        except (TypeError, ValueError, IndexError, FloatingPointError, OverflowError, RuntimeWarning):
            continue
        is_modest = y.size <= 20_000 and y.ndim <= 5 and y.dtype != np.float16 and (abs(y.astype(float)) < 1e3).all()
        if is_modest and (y.size or random.random() < 0.1):
            steps.append((text, first, second, names))
            arrays.append(y)
            are_exact.append(is_exact and not any(word in text for word in ROUNDING))

    def function(*inputs):
        arrays = list(inputs)
        for step in steps:
            arrays.append(evaluate(step, arrays))
        return arrays[-2], arrays[-1]

    return function, "; ".join(f"{text} of {a}, {b} with {[names[n] for n in 'ipk']}" for text, a, b, names in steps)
