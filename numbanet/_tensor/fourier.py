"""`fft`, `ifft`, `rfft` and `irfft`."""

import math
from typing import Any

import numpy as np

from .._core.arrays import FLOAT32, is_half
from .._core.calls import call
from .._core.dispatch import lookup, register
from .._core.enums import NormMode
from .._core.options import read_axis, read_enum, read_integer
from .._core.program import Program
from .._core.tensors import Tensor
from .._core.windows import ceil_div
from .._runtime.memory import require_memory
from .._simd import lanes
from .._stockham import complex_table, factors, roots_of_unity
from .fft_kernels import RADICES, Rows, Transform, Variant, transform_rows
from .permutation import permuted
from .promotion import promoted, real_parts

# Signals share a vector only while a buffer of them stays this small.
_MOST_BUFFER_BYTES = 8 << 20

for _operation in ("fft", "ifft", "rfft", "irfft"):
    for _norm in NormMode:
        register(_operation, _norm, transform_rows)


def _plan_transform(program: Program, size: int, dtype: np.dtype) -> Transform:
    length = size
    chirp_tables: list[Any] = [None, None]
    require_memory(256 * size, f"a transform of length {size}")
    if factors(size, RADICES) is None:  # Bluestein: jk = (j² + k² - (k-j)²)/2 turns the transform into a convolution
        length = min(factor << (ceil_div(2 * size - 1, factor) - 1).bit_length() for factor in (1, 3, 5))
        chirp = roots_of_unity(np.arange(size) ** 2 % (2 * size), 2 * size)
        wrapped = np.concatenate([chirp, np.zeros(length - 2 * size + 1), chirp[:0:-1]]).conj()
        chirp_tables = [complex_table(program, values, dtype) for values in (chirp, np.fft.fft(wrapped) / length)]
    radices = factors(length, RADICES) or []
    roots = complex_table(program, roots_of_unity(np.arange(length), length), dtype)
    return Transform(size, length, len(radices), program.constant(radices, np.int64), roots, *chirp_tables)


def _transform_last_axis(x: Tensor, y: Tensor, n: int, operation: str, norm: NormMode) -> None:
    """`x` and `y` are floats, of shape (signals, floats in a signal)."""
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
    program.step(lookup(operation, norm).kernel, tasks, *arguments, cycles=tasks * floats * 2 * (transform.passes + 2))


def _as_floats(x: Tensor) -> Tensor:
    floats = real_parts(x) if x.dtype.kind == "c" else x
    return floats.at(0, (math.prod(x.shape[:-1]), math.prod(floats.shape[x.ndim - 1 :])))


def _plan_fourier(program: Program, x: Tensor, *, operation: str, n: Any, axis: Any, norm: Any) -> Tensor:
    axis, norm = read_axis("axis", axis, x.ndim), read_enum("norm", "backward" if norm is None else norm, NormMode)
    if n is None:
        n = 2 * (x.shape[axis] - 1) if operation == "irfft" else x.shape[axis]
        if n < 1:
            raise ValueError(f"x has shape {x.shape}, which is too short on axis {axis} for {operation} without n")
    n = read_integer("n", n, 1)
    if operation == "rfft" and x.dtype.kind == "c":
        raise TypeError(f"x has dtype {x.dtype}, but rfft needs real numbers: use fft")
    program.describe(operation, norm)
    single = is_half(x.dtype) or x.dtype in (FLOAT32, np.complex64)
    real, complex_ = map(np.dtype, ("f4", "c8") if single else ("f8", "c16"))
    order = list(range(x.ndim))
    order[axis], order[-1] = order[-1], order[axis]
    x = promoted(permuted(x, order), real if operation == "rfft" else complex_)
    y = program.tensor(
        (*x.shape[:-1], n // 2 + 1 if operation == "rfft" else n), real if operation == "irfft" else complex_
    )
    if y.size:
        _transform_last_axis(_as_floats(x), _as_floats(y), n, operation, norm)
    return permuted(y, order)


def fft(x: Any, n: int | None = None, axis: int = -1, norm: Any = "backward", *, out: Any = None) -> np.ndarray:
    """The discrete Fourier transform of `x`, cropped or zero-padded to `n` samples. `norm` is a `NormMode`."""
    return call(_plan_fourier, (x,), {"operation": "fft", "n": n, "axis": axis, "norm": norm}, out)


def ifft(x: Any, n: int | None = None, axis: int = -1, norm: Any = "backward", *, out: Any = None) -> np.ndarray:
    """The inverse of `fft`."""
    return call(_plan_fourier, (x,), {"operation": "ifft", "n": n, "axis": axis, "norm": norm}, out)


def rfft(x: Any, n: int | None = None, axis: int = -1, norm: Any = "backward", *, out: Any = None) -> np.ndarray:
    """The first n // 2 + 1 terms of the `fft` of a real signal."""
    return call(_plan_fourier, (x,), {"operation": "rfft", "n": n, "axis": axis, "norm": norm}, out)


def irfft(x: Any, n: int | None = None, axis: int = -1, norm: Any = "backward", *, out: Any = None) -> np.ndarray:
    """The inverse of `rfft`: a real signal of `n` samples, by default 2(m - 1) for m terms."""
    return call(_plan_fourier, (x,), {"operation": "irfft", "n": n, "axis": axis, "norm": norm}, out)
