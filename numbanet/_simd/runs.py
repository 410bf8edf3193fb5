"""Covers a run of elements with whole vectors and no masks: the last vector overlaps the one before it.

That suits any kernel whose result does not depend on what it wrote before. Its body is traced once, and a vector that
is wider than a register unrolls it.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from .arithmetic import lanes, minimum
from .control import either, loop
from .memory import prefetch
from .target import CACHE_LINE
from .values import INT64, Pointer, Vector, as_value

_PREFETCH_BYTES = 4096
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


def fetch_ahead(pointer: Pointer, width: int) -> None:
    """Prefetch what a stream will reach a page after these elements. The CPU loses track of streams that pause."""
    for offset in range(0, width, CACHE_LINE // pointer.dtype.itemsize):
        prefetch(pointer + (offset + _PREFETCH_BYTES // pointer.dtype.itemsize), 1)


def filled(value: Any, like: Pointer | Vector, width: int) -> Vector:
    """`width` lanes of `value`, in the dtype of `like`."""
    return as_value(value, like.dtype, width)


def specialised(count: Any, likely: tuple[int, ...]) -> Iterator[Any]:
    """Trace the body with `count` as each likely Python integer, and once more for any other value."""
    if not likely:
        yield count
        return
    for equal in either(count == likely[0]):
        yield from likely[:1] if equal else specialised(count, likely[1:])


def times(count: Any) -> Iterable[Any]:
    """0 to `count`: unrolled if that is a Python integer, and otherwise a run-time loop."""
    return range(count) if isinstance(count, int) else loop(count)
