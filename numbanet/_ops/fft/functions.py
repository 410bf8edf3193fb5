"""`fft`, `ifft`, `rfft` and `irfft`."""

import math
from functools import partial
from typing import Any

import numpy as np

from ..._core.arrays import FLOAT32, is_half
from ..._core.calls import call
from ..._core.dispatch import Key, offer, perform
from ..._core.enums import NormMode
from ..._core.operation import Function, Reading, declare
from ..._core.options import read_axis, read_enum, read_integer
from ..._core.program import Program, Work, one_step
from ..._core.samples import Sample
from ..._core.sizes import is_below
from ..._core.tensors import Form, Tensor
from ..._core.windows import ceil_div
from ..._primitives.map.promotion import promoted, real_parts
from ..._primitives.map.views import permuted
from ..._primitives.stockham import complex_table, factors, roots_of_unity
from ..._runtime.memory import require_memory
from ..._simd import lanes
from .kernels import RADICES, Rows, Transform, Variant, transform_rows

# Signals share a vector only while a buffer of them stays this small.
_MOST_BUFFER_BYTES = 8 << 20
_BYTES_PER_SAMPLE = 256  # a bound on what the tables take while they are made
_FLOAT_CYCLES = 2  # for each vector of a buffer, in each pass
_COPYING_PASSES = 2  # into the buffer and out of it


def _plan_transform(program: Program, size: int, dtype: np.dtype) -> Transform:
    length = size
    chirp_tables: list[Tensor | None] = [None, None]
    require_memory(_BYTES_PER_SAMPLE * size, f"a transform of length {size}")
    if factors(size, RADICES) is None:  # Bluestein: jk = (j² + k² - (k-j)²)/2 turns the transform into a convolution
        length = min(factor << (ceil_div(2 * size - 1, factor) - 1).bit_length() for factor in (1, 3, 5))
        chirp = roots_of_unity(np.arange(size) ** 2 % (2 * size), 2 * size)
        wrapped = np.concatenate([chirp, np.zeros(length - 2 * size + 1), chirp[:0:-1]]).conj()
        chirp_tables = [complex_table(program, values, dtype) for values in (chirp, np.fft.fft(wrapped) / length)]
    radices = factors(length, RADICES) or []
    roots = complex_table(program, roots_of_unity(np.arange(length), length), dtype)
    return Transform(size, length, len(radices), program.constant(radices, np.int64), roots, *chirp_tables)


def _transform_last_axis(key: Key, x: Tensor, y: Tensor, n: int) -> None:
    """`x` and `y` are floats, of shape (signals, floats in a signal)."""
    operation, norm = key.operation, key.mode
    program, inverse, count = x.program, operation.startswith("i"), x.shape[0]
    signal = "complex" if "r" not in operation else "real" if n % 2 else "paired"
    transform = _plan_transform(program, n // 2 if signal == "paired" else n, x.dtype)
    scale = n**-0.5 if norm is NormMode.ORTHO else 1 / n if inverse == (norm is NormMode.BACKWARD) else 1.0
    turns = None
    if signal == "paired":
        turns = complex_table(program, -1j * roots_of_unity(np.arange(n // 4 + 1), n), x.dtype)
        scale *= 1 if inverse else 0.5
    floats = 2 * transform.length + 2
    side_by_side = count > 1 and floats * lanes(x.dtype) * x.dtype.itemsize <= _MOST_BUFFER_BYTES
    width = lanes(x.dtype) if side_by_side else 1
    buffers = tuple(program.scratch(floats * width, x.dtype) for _ in range(2))
    used = {"rfft": n, "irfft": 2 * (n // 2 + 1)}.get(operation, 2 * n)
    rows, tasks = (
        Rows(count, x.shape[1], min(used, x.shape[1]), y.shape[1], x.dtype.type(scale)),
        ceil_div(count, width),
    )
    arguments = x, y, buffers, rows, transform, turns, Variant(width, inverse, signal)
    cycles = tasks * floats * _FLOAT_CYCLES * (transform.passes + _COPYING_PASSES)
    perform(key, Work(program, tasks, arguments, cycles))


def _as_floats(x: Tensor) -> Tensor:
    floats = real_parts(x) if x.dtype.kind == "c" else x
    return floats.at(0, (math.prod(x.shape[:-1]), math.prod(floats.shape[x.ndim - 1 :])))


def _read_fourier(operation: str, x: Form, *, n: Any, axis: Any, norm: Any) -> Reading:
    axis, norm = read_axis("axis", axis, x.ndim), read_enum("norm", "backward" if norm is None else norm, NormMode)
    if n is None:
        n = 2 * (x.shape[axis] - 1) if operation == "irfft" else x.shape[axis]
        if is_below(n, 1):
            raise ValueError(f"x has shape {x.shape}, which is too short on axis {axis} for {operation} without n")
    n = read_integer("n", n, 1)
    if operation == "rfft" and x.dtype.kind == "c":
        raise TypeError(f"x has dtype {x.dtype}, but rfft needs real numbers: use fft")
    single = is_half(x.dtype) or x.dtype in (FLOAT32, np.complex64)
    real, complex_ = map(np.dtype, ("f4", "c8") if single else ("f8", "c16"))
    shape = (*x.shape[:axis], n // 2 + 1 if operation == "rfft" else n, *x.shape[axis + 1 :])
    y = Form(shape, real if operation == "irfft" else complex_)
    return Reading(y, norm, n=n, axis=axis, read_as=real if operation == "rfft" else complex_, result=y)


def _plan_fourier(key: Key, x: Tensor, *, n: int, axis: int, read_as: np.dtype, result: Form) -> Tensor:
    order = list(range(x.ndim))
    order[axis], order[-1] = order[-1], order[axis]
    x = promoted(permuted(x, order), read_as)
    y = x.program.tensor((*x.shape[:-1], result.shape[axis]), result.dtype)
    if y.size:
        _transform_last_axis(key, _as_floats(x), _as_floats(y), n)
    return permuted(y, order)


def _fourier(function: Function) -> Function:
    offer(function.__name__, one_step(transform_rows), modes=NormMode)
    sample = Sample(lambda a: {"x": a.x(), "n": 12}, "norm")
    return declare("x", partial(_read_fourier, function.__name__), _plan_fourier, sample=sample)(function)


@_fourier
def fft(x: Any, n: int | None = None, axis: int = -1, norm: Any = "backward", *, out: Any = None) -> np.ndarray:
    """The discrete Fourier transform of `x`, cropped or zero-padded to `n` samples. `norm` is a `NormMode`."""
    return call(fft, (x,), {"n": n, "axis": axis, "norm": norm}, out)


@_fourier
def ifft(x: Any, n: int | None = None, axis: int = -1, norm: Any = "backward", *, out: Any = None) -> np.ndarray:
    """The inverse of `fft`."""
    return call(ifft, (x,), {"n": n, "axis": axis, "norm": norm}, out)


@_fourier
def rfft(x: Any, n: int | None = None, axis: int = -1, norm: Any = "backward", *, out: Any = None) -> np.ndarray:
    """The first n // 2 + 1 terms of the `fft` of a real signal."""
    return call(rfft, (x,), {"n": n, "axis": axis, "norm": norm}, out)


@_fourier
def irfft(x: Any, n: int | None = None, axis: int = -1, norm: Any = "backward", *, out: Any = None) -> np.ndarray:
    """The inverse of `rfft`: a real signal of `n` samples, by default 2(m - 1) for m terms."""
    return call(irfft, (x,), {"n": n, "axis": axis, "norm": norm}, out)
