"""From a task's number to its share of the work."""

from typing import Any

from ..._simd import minimum, traced


@traced
def split_task(task: int, *counts: int) -> tuple[Any, ...]:
    """A task's number as indices, the first unbounded and the others below `counts`."""
    indices: list[Any] = []
    for count in reversed(counts):
        indices.insert(0, task % count)
        task = task // count
    return task, *indices


@traced
def parts(total: int, size: int) -> Any:
    return (total + size - 1) // size


@traced
def block_at(index: int, size: int, total: int) -> tuple[Any, Any]:
    """The start and length of a block; the last may be short."""
    return index * size, minimum(total - index * size, size)
