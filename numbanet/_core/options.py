"""Reads options: enums, integers, sizes and axes. Each error names the argument, what came and what fits."""

import functools
import numbers
import operator
from collections.abc import Mapping
from enum import Enum
from typing import Any, cast

import numpy as np

from .enums import SENTINELS
from .late import Number
from .sizes import is_open

# Sizes stay below this, so that a kernel can add a few of them without overflow.
LARGEST_SIZE = 1 << 48


def is_integer(value: Any) -> bool:
    return isinstance(value, (int, np.integer)) and not isinstance(value, bool)


def is_sequence(value: Any) -> bool:
    return isinstance(value, (tuple, list, range)) or (isinstance(value, np.ndarray) and value.ndim > 0)


@functools.cache
def _by_name(enums: tuple[type[Enum], ...]) -> dict[str, Enum]:
    return {name.lower(): member for enum in reversed(enums) for name, member in enum.__members__.items()}


def read_enum(
    name: str, value: Any, *enums: type[Enum], also: Mapping[str, Any] | None = None, unlisted: str = ""
) -> Any:
    """A member, from itself, its name in any case or its number in the first enum. `also` maps further names."""
    if isinstance(value, enums):
        member: Any = value
    elif isinstance(value, str) and also and value.lower() in also:
        return also[value.lower()]
    elif isinstance(value, str):
        member = _by_name(enums).get(value.lower())
    elif is_integer(value) and not isinstance(value, Enum):
        member = next((member for member in enums[0] if member.value == value), None)
    else:
        expected = " or ".join(enum.__name__ for enum in enums)
        raise TypeError(f"{name} must be a {expected}, or the name or number of one, not {value!r}")
    if member is None or member._name_ in SENTINELS:
        valid = [member.name.lower() for enum in enums for member in enum if member.name not in SENTINELS]
        valid = [text for text in valid if text != unlisted]
        raise ValueError(
            f"{name} cannot be {value!r}; it must be one of {', '.join(dict.fromkeys([*valid, *(also or ())]))}"
        )
    return member


def read_integer(name: str, value: Any, least: int = -LARGEST_SIZE) -> int:
    """An open size is passed on, to be checked when it is known."""
    if (type(value) is int and least <= value <= LARGEST_SIZE) or is_open(value):
        return value
    if not is_integer(value):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if not least <= value <= LARGEST_SIZE:
        raise ValueError(f"{name} must be {f'at least {least}' if value < least else 'at most 2**48'}, not {value}")
    return operator.index(value)


def read_number(name: str, value: Any) -> float:
    """A late number is passed on. It stays late under + - * / and comparisons, in a step and in a constant."""
    if isinstance(value, Number):
        return cast(float, value)
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if type(value) is not float and not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a real number, not {value!r}")
    try:
        return float(value)
    except OverflowError:
        raise ValueError(f"{name} must fit in a float64") from None


def read_flag(name: str, value: Any) -> bool:
    if not isinstance(value, int | np.integer | np.bool_) or value not in (0, 1):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def read_sizes(name: str, value: Any, rank: int, least: int = 1) -> tuple[int, ...]:
    """One integer for every spatial axis, from one for all or one for each."""
    if not is_sequence(value):
        return (read_integer(name, value, least),) * rank
    if len(value) != rank:
        raise ValueError(f"{name} must be one integer or {rank}, one per spatial axis, not {value!r}")
    return tuple([read_integer(name, size, least) for size in value])


def read_shape(name: str, value: Any) -> tuple[int, ...]:
    if getattr(value, "ndim", 0) > 1:
        raise TypeError(f"{name} must be a tuple of integers, not an array of shape {value.shape}: pass its `.shape`")
    if not (is_sequence(value) or is_integer(value) or is_open(value)):
        raise TypeError(f"{name} must be a tuple of integers, not {value!r}")
    return tuple(read_integer(f"each size in {name}", size, 0) for size in (value if is_sequence(value) else [value]))


def read_axis(name: str, value: Any, ndim: int) -> int:
    axis = read_integer(name, value)
    if not -ndim <= axis < ndim:
        raise ValueError(f"{name} is {axis}, but the array has {ndim} {'axis' if ndim == 1 else 'axes'}")
    return axis % ndim
