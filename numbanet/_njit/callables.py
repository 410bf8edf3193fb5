"""The Python functions that njit code can call. Each is planned, with stand-ins for its arrays."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Plannable(NamedTuple):
    name: str  # within the package. Users' caches hold it.
    function: Callable[..., Any]
    arrays: tuple[str, ...]  # as in an operation
    out: str = "out"  # the parameter that takes an array for the result
    takes_dtype: bool = False  # whether the function is told that array's dtype there


PLANNABLES: dict[str, Plannable] = {}
