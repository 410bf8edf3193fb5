"""A loop for long formulas, which works on several registers at once so that their chains of instructions overlap."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from .arithmetic import lanes
from .control import loop
from .memory import leading_lanes, load, store
from .values import INT64, Pointer, Vector, as_value

REGISTERS_AT_ONCE = 4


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
