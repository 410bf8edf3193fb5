"""Random numbers. They depend on no value, so NumPy draws them before a program runs, as one more of its inputs."""

import functools
from collections.abc import Callable

import numpy as np

from ..._core.arrays import FLOAT32, FLOAT64
from ..._core.sizes import Shape
from .._arguments import known_number
from .._operators import OPERATORS, Between, Draw, operator
from .._reading.files import dtype_of
from .._values import Value, expanded

Generators = Callable[[], np.random.Generator]


def _generators(seed: float | None) -> Generators:
    """A seed begins a stream that goes on from call to call. Without one, not even forked processes share a stream."""
    if seed is None:
        return np.random.default_rng
    stream = np.random.default_rng(int(np.float64(seed).view(np.uint64)))
    return lambda: stream


def _normal(
    random: np.random.Generator, shape: Shape, dtype: np.dtype, mean: float = 0, scale: float = 1
) -> np.ndarray:
    numbers: np.ndarray = np.asarray(random.standard_normal(shape, FLOAT64 if dtype == FLOAT64 else FLOAT32))
    return (numbers if (mean, scale) == (0, 1) else numbers * scale + mean).astype(dtype, copy=False)


def _uniform(random: np.random.Generator, shape: Shape, dtype: np.dtype, low: float = 0, high: float = 1) -> np.ndarray:
    numbers = np.asarray(random.uniform(low, high, shape)).astype(dtype)
    return np.where(numbers == dtype.type(high), dtype.type(low), numbers)  # rounding may reach the excluded end


def _draw(
    distribution: Callable[..., np.ndarray],
    like: Value = None,
    *,
    shape: Shape = (),
    dtype: int | None = None,
    seed: float | None = None,
    **parameters: float,
) -> Draw:
    kind, generators = dtype_of("the result", dtype) if dtype else getattr(like, "dtype", FLOAT32), _generators(seed)
    sizes = tuple(shape) if like is None else like.shape
    return Draw(lambda shape: np.asarray(distribution(generators(), shape, kind, **parameters)), sizes, kind)


for _name, _distribution in {"RandomNormal": _normal, "RandomUniform": _uniform}.items():
    OPERATORS[_name] = OPERATORS[f"{_name}Like"] = functools.partial(_draw, _distribution)


@operator("Bernoulli")
def bernoulli(chances: Value, *, dtype: int | None = None, seed: float | None = None) -> Between:
    """The standard's function body gives 1 where its description gives 0."""
    kind, generators = dtype_of("the result", dtype) if dtype else chances.dtype, _generators(seed)
    return Between(lambda p: np.asarray(generators().random(p.shape) < p).astype(kind), [chances], is_pure=False)


@operator("Multinomial")
def multinomial(logits: Value, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None) -> Between:
    kind, generators = dtype_of("the result", dtype), _generators(seed)

    def sample(logits: np.ndarray) -> np.ndarray:
        batch, classes = logits.shape
        return (logits[:, None] + generators().gumbel(size=(batch, sample_size, classes))).argmax(-1).astype(kind)

    return Between(sample, [logits], is_pure=False)


@operator("Dropout")
def dropout(
    x: Value, ratio: Value = None, training_mode: Value = None, *, seed: int | None = None, opset: int
) -> tuple[Value, Value] | Between:
    mask_dtype = np.dtype(bool) if opset >= 10 else x.dtype
    if not (known_number(training_mode, False) and (rate := float(known_number(ratio, 0.5)))):
        return x, expanded(np.ones((), mask_dtype), x.shape)
    if not 0 < rate < 1:
        raise ValueError(f"ratio is {rate}, but must be at least 0 and below 1")
    # A seed means the stream that it does in the onnx package.
    stream = None if seed is None else np.random.RandomState(seed % (1 << 32))

    def drop(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        kept = np.asarray((stream or np.random.default_rng()).random(x.shape) >= rate)
        return (x * kept / (1 - rate)).astype(x.dtype), kept.astype(mask_dtype)

    return Between(drop, [x], is_pure=False)
