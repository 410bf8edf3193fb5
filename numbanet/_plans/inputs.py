"""A plan's inputs, and the rule for what may be cast to them: no value changes unless the user asked for that."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._core.arrays import FLOAT32, clean, is_float, read_dtype
from .._core.options import is_sequence, read_integer, read_shape


class Refusal(NamedTuple):
    error: type[Exception]
    message: str
    unless_exact: bool  # whether the cast is allowed after all, if it changes no value


@dataclass(frozen=True, init=False)
class Input:
    """Stands, in `plan`, for an array that is passed when the plan is called.

    A size of None is left open.
    Without `dtype` it is float32, and refuses float64. Wider floats are rounded only to a dtype that is named.
    """

    shape: tuple[int | None, ...]
    dtype: np.dtype
    _is_named: bool

    def __init__(self, shape: Any, dtype: Any = None) -> None:
        sizes = shape if is_sequence(shape) else [shape] if shape is None else read_shape("shape", shape)
        read = (None if size is None else read_integer("each size in shape", size, 0) for size in sizes)
        object.__setattr__(self, "shape", tuple(read))
        object.__setattr__(self, "dtype", FLOAT32 if dtype is None else read_dtype("dtype", dtype))
        object.__setattr__(self, "_is_named", dtype is not None)

    def __repr__(self) -> str:
        return f"Input({self.shape}, {self.dtype.name!r})" if self._is_named else f"Input({self.shape})"

    def __array__(self, *args: Any, **options: Any) -> np.ndarray:
        raise TypeError("an Input has no values: it stands for an array in nn.plan(function, Input(...), ...)")

    def __reduce__(self) -> tuple[Any, ...]:
        return Input, (self.shape, self.dtype if self._is_named else None)


def refusal(index: int, given: np.dtype, planned: np.dtype, is_named: bool) -> Refusal | None:
    """Why an array of dtype `given` may not be cast for a plan; None if it may."""
    if given.kind == "c" and planned.kind != "c":
        return Refusal(TypeError, f"input {index} is complex, and cannot be cast to {planned}", False)
    if (is_named and planned.kind not in "biu") or np.can_cast(given, planned):
        return None
    if is_named:
        return Refusal(ValueError, f"input {index} has values that the planned dtype, {planned}, cannot hold", True)
    message = (
        f"input {index} is {given.name}, and would lose precision in a plan that is float32 by default: name the dtype "
        "in nn.Input or freeze, 'float64' to keep the precision or 'float32' to round"
    )
    return Refusal(TypeError, message, not is_float(given))


def _is_exact(name: str, array: np.ndarray, dtype: np.dtype) -> bool:
    with np.errstate(invalid="ignore", over="ignore"):
        cast = clean(name, array, dtype)
        # The first test misses rounding beyond 2**53, and the second a sign that wraps there and back.
        return np.array_equal(cast, array, equal_nan=True) and np.array_equal(cast.astype(array.dtype), array, True)


def check_cast(index: int, expected: Input, given: object, array: np.ndarray) -> None:
    """Raise unless `array`, which is `given` as an array, may be cast for `expected`."""
    if reason := refusal(index, array.dtype, expected.dtype, expected._is_named):
        # Python's own numbers come with no dtype, so their values decide.
        by_value = reason.unless_exact or (type(given) in (list, tuple, float) and array.dtype.kind == "f")
        if not (by_value and _is_exact(f"input {index}", array, expected.dtype)):
            raise reason.error(reason.message)
