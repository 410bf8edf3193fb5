"""Keeps the programs that were made last, within a bounded memory: for calls, plans with open sizes and models."""

from collections.abc import Hashable
from typing import TypeVar

from .executable import Executable

_KEPT_BYTES = 256 << 20  # of constants that the newest program does not share, such as the roots of a long FFT

Note = TypeVar("Note")
Recent = dict[Hashable, tuple[Executable, Note]]


def _count_that_fits(newest_first: list[Executable], beside: Executable) -> int:
    counted, held = set(beside.table.constants), 0
    for count, old in enumerate(newest_first):
        others = old.table.constants.keys() - counted
        counted |= others
        held += sum([old.table.constants[each].nbytes for each in others])
        if held > _KEPT_BYTES:
            return count
    return len(newest_first)


def remember(recent: Recent[Note], key: Hashable, executable: Executable, note: Note, most: int) -> None:
    """Add a program, and forget the oldest until the rest are few and small enough."""
    entries = recent.copy()
    kept = most - 1
    if sum([old.table.constant_bytes for old, _ in entries.values()]) > _KEPT_BYTES:  # spares the exact count, mostly
        kept = min(kept, _count_that_fits([old for old, _ in reversed(entries.values())], executable))
    for old_key in list(entries)[: max(len(entries) - kept, 0)]:
        recent.pop(old_key, None)
    recent[key] = executable, note
