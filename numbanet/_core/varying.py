"""Calls from Python whose real-valued options keep changing share a program, which takes those as late numbers."""

import collections
import contextlib
import ctypes
import functools
import struct
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from .executable import Executable
from .late import MOST_VALUES, NEEDS_CONSTANTS, Tape, map_numbers, real_options, replay

_KEPT_FAMILIES, _KEPT_NUMBERS = 512, 8


@functools.cache
def _replay() -> Callable[[bytes, bytes, int], int]:
    return ctypes.PYFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 3)(replay.code.entry)


def values_for(tape: bytes, given: bytes) -> np.ndarray | None:
    """The first input of a tape's program; None if that is not right for these numbers."""
    values = np.empty(MOST_VALUES)
    return values if _replay()(tape, given, values.ctypes.data) else None


class Varying(NamedTuple):
    """The options of a call, taken apart."""

    function: Callable[..., Any]
    options: dict[str, Any]
    has_floats: bool  # as its data

    def mapped(self, change: Callable[[float], object]) -> dict[str, Any]:
        names, options = real_options(self.function), self.options.items()
        return {name: map_numbers(change, x, self.has_floats) if name in names else x for name, x in options}

    def split(self) -> tuple[dict[str, Any], bytes]:
        """The options with a mark in place of each real number, and those numbers as float64."""
        numbers: list[float] = []
        rest = self.mapped(lambda number: numbers.append(number) or ...)  # type: ignore[func-returns-value]
        return rest, struct.pack(f"{len(numbers)}d", *numbers)

    def build(self, build: Callable[[dict[str, Any]], Executable]) -> tuple[Executable, bytes] | None:
        """A program and its tape. None if the call fails, or a planner cannot do with late numbers."""
        tape = Tape()
        with contextlib.suppress(*NEEDS_CONSTANTS):
            executable = build(self.mapped(lambda number: tape.number(len(tape.given), number)))
            return executable, np.array(tape.words, np.int64).tobytes()
        return None


@functools.lru_cache(_KEPT_FAMILIES)
def _newest_numbers(family: Hashable) -> collections.deque[bytes]:
    return collections.deque(maxlen=_KEPT_NUMBERS)


def has_changed(family: Hashable, numbers: bytes) -> bool:
    """Whether calls that differ only in their numbers came before, and none lately with these."""
    newest = _newest_numbers(family)
    earlier = tuple(newest)
    newest.append(numbers)
    return bool(earlier) and numbers not in earlier
