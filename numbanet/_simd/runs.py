"""Loops over a run of elements, with vectors that may be wider than a register, which unrolls them.

`cover` needs no masks and traces its body once: its last vector overlaps the one before, which suits any kernel whose
result does not depend on what it wrote earlier. `stream` touches each element once, and masks the end.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from .arithmetic import lanes, minimum
from .control import either, loop
from .memory import address_of, fetch, leading_lanes, load, store
from .values import INT64, Pointer, Vector, as_value

REGISTERS_AT_ONCE = 4  # so that the chains of instructions of a long formula overlap
_PREFETCH_BYTES = 4096
_ITERATION_COST = 1  # in registers' worth of work


def run_width(count: int, dtype: Any, registers: int = REGISTERS_AT_ONCE) -> int:
    """The vector width, a power of two and at most `count`, that covers `count` elements most cheaply."""
    register = min(lanes(dtype), lanes("float32"))
    widths = [1 << power for power in range(min(count, registers * register).bit_length())]
    return min(reversed(widths), key=lambda width: -(-count // width) * (-(-width // register) + _ITERATION_COST))


def cover(count: Any, width: int) -> Iterator[Any]:
    """The start of each vector of a run of at least `width` elements."""
    last = as_value(count, INT64) - width
    for start in loop(0, count, width):
        yield minimum(start, last)


def aligned_cover(target: Pointer, count: Any, width: int) -> Iterator[tuple[Any, int]]:
    """`cover` in which only the first and the last store can straddle two cache lines. It yields widths too."""
    register = min(width, lanes(target))
    yield 0, register
    start = register - address_of(target) // target.dtype.itemsize % register
    for i in loop(start, count - width + 1, width):
        yield i, width
    yield count - width, width


class Place(NamedTuple):
    """Where a loop stands: `width` elements from `start`, of which only `live` exist, unless that is None."""

    start: Any
    width: int
    live: Any = None

    def load(self, array: Pointer, fill: Any = 0) -> Vector:
        return load(array + self.start, self.live, fill, self.width)

    def store(self, array: Pointer, value: Any) -> None:
        store(array + self.start, as_value(value, None, self.width), self.live)

    @property
    def mask(self) -> Any:
        return True if self.live is None else leading_lanes(self.live, self.width)


def stream(count: Any, like: Any) -> Iterator[Place]:
    """Cover `count` elements. The body is traced twice: for wide vectors, then for the rest, a register at a time."""
    count, wide = as_value(count, INT64), REGISTERS_AT_ONCE * lanes(like)
    whole = count - count % wide
    for start in loop(0, whole, wide):
        yield Place(start, wide)
    for start in loop(whole, count, lanes(like)):
        yield Place(start, lanes(like), count - start)


def fetch_ahead(pointer: Pointer, width: int, streams: int = 1) -> None:
    """Prefetch a page ahead, shared among `streams` that go side by side. The CPU loses track of streams that pause."""
    fetch(pointer + _PREFETCH_BYTES // streams // pointer.dtype.itemsize, width, 1)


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
