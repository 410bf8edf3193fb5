"""Turns whatever users pass as an array into one that kernels can read: contiguous, aligned and in native order."""

import functools
from typing import Any

import numpy as np

from .._runtime.memory import require_memory

_MOST_AXES = 64  # NumPy's limit, which also ends the search in a list that holds itself

# Not told by `kind`: other packages' dtypes, such as float8_e5m2, also call themselves floats.
_NUMBERS = {np.dtype(code).type for code in "?bBhHiIlLqQefdgFDG"}

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


@functools.lru_cache(64)
def canonical(dtype: np.dtype) -> np.dtype:
    """The one object that NumPy gives new arrays of this dtype, in native order."""
    return np.dtype(dtype.name)


def is_half(dtype: np.dtype) -> bool:
    return dtype.itemsize == 2 and dtype.name in ("float16", "bfloat16")


def is_float(dtype: np.dtype) -> bool:
    return dtype.kind == "f" or is_half(dtype)


def require_numeric(name: str, dtype: np.dtype) -> None:
    largest = 16 if dtype.kind == "c" else 8
    if not ((dtype.type in _NUMBERS and dtype.itemsize <= largest) or is_half(dtype)):
        raise TypeError(
            f"{name} has dtype {dtype}; it must hold bfloat16, or NumPy's own booleans, integers or floats of at most "
            "64 bits"
        )


def read_dtype(name: str, value: Any) -> np.dtype:
    try:
        dtype = np.dtype(value)
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be a NumPy dtype or the name of one, not {value!r}") from None
    require_numeric(name, dtype)
    return canonical(dtype)


def _is_masked(value: Any, depth: int = _MOST_AXES) -> bool:
    if isinstance(value, list | tuple):
        has_rows = depth > 0 and not set(map(type, value)) <= {int, float}
        return has_rows and any(_is_masked(item, depth - 1) for item in value)
    return isinstance(value, np.ndarray) and type(value) is not np.ndarray and isinstance(value, np.ma.MaskedArray)


def as_array(name: str, value: Any) -> np.ndarray:
    """A plain ndarray of numbers, with no copy where none is needed."""
    if type(value) is not np.ndarray:
        if _is_masked(value):
            raise TypeError(f"{name} is a masked array, whose mask would be dropped: pass {name}.filled(value)")
        try:
            value = _from_foreign(value)
        except (TypeError, ValueError, RuntimeError, BufferError, OverflowError) as error:
            kind = ValueError if isinstance(error, ValueError) else TypeError
            raise kind(f"{name} cannot be read as an array on the CPU: {error}") from None
    require_numeric(name, value.dtype)
    return value


def _from_foreign(value: Any) -> np.ndarray:
    if getattr(value, "requires_grad", False):  # PyTorch exports no tensor that is part of a graph
        value = value.detach()
    if hasattr(value, "resolve_conj"):  # nor one whose conjugation or sign is only a flag
        value = value.resolve_conj().resolve_neg()
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        return np.from_dlpack(value)
    return np.asarray(value)


def clean(name: str, value: Any, dtype: np.dtype | None = None) -> np.ndarray:
    """`value` as kernels need it, in its own dtype or cast to `dtype`."""
    array = as_array(name, value)
    dtype = canonical(array.dtype if dtype is None else dtype)
    if array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned:
        return array if array.dtype is dtype else array.view(dtype)
    if array.dtype.kind == "c" and dtype.kind != "c":
        raise TypeError(f"{name} is complex, and cannot be cast to {dtype}")
    require_memory(array.size * dtype.itemsize, f"a contiguous copy of {name}")
    return array.astype(dtype, order="C")


def check_out(out: Any, shape: tuple[int, ...], dtype: np.dtype) -> None:
    if not isinstance(out, np.ndarray) or (type(out) is not np.ndarray and isinstance(out, np.ma.MaskedArray)):
        raise TypeError(f"out must be a NumPy array without a mask, not a {type(out).__name__}")
    if out.shape != shape:
        raise ValueError(f"out has shape {out.shape}, but the result has shape {shape}")
    if out.dtype != dtype and out.dtype != dtype.newbyteorder():
        raise TypeError(f"out has dtype {out.dtype}, but the result has dtype {dtype}")
    if not out.flags.writeable:
        raise ValueError("out is read-only")
