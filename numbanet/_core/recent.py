"""Keeps the programs that were made last, within a bounded memory: for calls, plans with open sizes and models."""

from collections.abc import Hashable
from typing import TypeVar

import numpy as np

from .executable import Executable

_KEPT_BYTES = 256 << 20  # of constants that the newest program does not share, such as the roots of a long FFT

Note = TypeVar("Note")
Recent = dict[Hashable, tuple[Executable, Note]]


def _bytes_held(programs: list[Executable], beside: Executable) -> int:
    constants: dict[int, np.ndarray] = {}
    for program in programs:
        constants |= program.table.large_constants
    return sum([constants[each].nbytes for each in constants.keys() - beside.table.large_constants.keys()])


def remember(recent: Recent[Note], key: Hashable, executable: Executable, note: Note, most: int) -> None:
    """Add a program, and forget the oldest until the rest are few and small enough."""
    entries = recent.copy()
    programs = [old for old, _ in entries.values()]
    forgotten = max(len(entries) + 1 - most, 0)
    while _bytes_held(programs[forgotten:], executable) > _KEPT_BYTES:
        forgotten += 1
    for old_key in list(entries)[:forgotten]:
        recent.pop(old_key, None)
    recent[key] = executable, note
