"""Covers a run of elements with whole vectors and no masks: the last vector overlaps the one before it.

That suits any kernel whose result does not depend on what it wrote before. Its body is traced once, and a vector that
is wider than a register unrolls it.
"""

from collections.abc import Iterator
from typing import Any

from .arithmetic import lanes, minimum
from .control import loop
from .values import INT64, Pointer, Vector, as_value

_ITERATION_COST = 1  # in registers' worth of work


def run_width(count: int, dtype: Any, registers: int = 4) -> int:
    """The vector width, a power of two and at most `count`, that covers `count` elements most cheaply."""
    register = min(lanes(dtype), lanes("float32"))
    widths = [1 << power for power in range(min(count, registers * register).bit_length())]
    return min(reversed(widths), key=lambda width: -(-count // width) * (-(-width // register) + _ITERATION_COST))


def cover(count: Any, width: int) -> Iterator[Any]:
    """The start of each vector of a run of at least `width` elements."""
    last = as_value(count, INT64) - width
    for start in loop(0, count, width):
        yield minimum(start, last)


def filled(value: Any, like: Pointer | Vector, width: int) -> Vector:
    """`width` lanes of `value`, in the dtype of `like`."""
    return as_value(value, like.dtype, width)
