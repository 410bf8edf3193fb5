"""`fft`, `ifft`, `rfft` and `irfft`."""

import math
from functools import partial
from typing import Any

import numpy as np

from ..._core.arrays import FLOAT32, is_half
from ..._core.calls import call
from ..._core.dispatch import Key, offer
from ..._core.enums import NormMode
from ..._core.operation import Function, Reading, declare
from ..._core.options import read_axis, read_enum, read_integer
from ..._core.program import one_step
from ..._core.samples import Sample
from ..._core.sizes import is_below
from ..._core.tensors import Form, Tensor
from ..._primitives.map.promotion import promoted, real_parts
from ..._primitives.map.views import permuted
from .kernels import transform_rows
from .planning import transform_last_axis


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
        transform_last_axis(key, _as_floats(x), _as_floats(y), n)
    return permuted(y, order)


def _fourier(function: Function) -> Function:
    offer(function.__name__, one_step(transform_rows), modes=NormMode)
    sample = Sample(lambda a: {"x": a.x(), "n": 12}, "norm")
    return declare("x", partial(_read_fourier, function.__name__), _plan_fourier, sample=sample)(function)


@_fourier
def fft(x: Any, n: int | None = None, axis: int = -1, norm: Any = "backward", *, out: Any = None) -> np.ndarray:
    """The discrete Fourier transform of `x`, cropped or zero-padded to `n` samples. `norm` is a `NormMode`.

    y[k] = Σx[j]·e^(-2πi·jk/n), with the default `norm`.

    Shapes: `x` (…, m, …) → (…, n, …), where n is m by default.
    Raises: ValueError if the length of the transform is below 1, or `axis` is out of range.
    """
    return call(fft, (x,), {"n": n, "axis": axis, "norm": norm}, out)


@_fourier
def ifft(x: Any, n: int | None = None, axis: int = -1, norm: Any = "backward", *, out: Any = None) -> np.ndarray:
    """The inverse of `fft`.

    y[j] = Σx[k]·e^(2πi·jk/n)/n, with the default `norm`.

    Shapes: `x` (…, m, …) → (…, n, …), where n is m by default.
    Raises: ValueError if the length of the transform is below 1, or `axis` is out of range.
    """
    return call(ifft, (x,), {"n": n, "axis": axis, "norm": norm}, out)


@_fourier
def rfft(x: Any, n: int | None = None, axis: int = -1, norm: Any = "backward", *, out: Any = None) -> np.ndarray:
    """The first n // 2 + 1 terms of the `fft` of a real signal.

    Shapes: `x` (…, m, …) → (…, n // 2 + 1, …), where n is m by default.
    Raises: ValueError as `fft` does. TypeError if `x` is complex.
    """
    return call(rfft, (x,), {"n": n, "axis": axis, "norm": norm}, out)


@_fourier
def irfft(x: Any, n: int | None = None, axis: int = -1, norm: Any = "backward", *, out: Any = None) -> np.ndarray:
    """The inverse of `rfft`: a real signal of `n` samples, by default 2(m - 1) for m terms.

    Shapes: `x` (…, m, …) → (…, n, …).
    Raises: ValueError if the length of the transform is below 1, or `axis` is out of range.
    """
    return call(irfft, (x,), {"n": n, "axis": axis, "norm": norm}, out)
