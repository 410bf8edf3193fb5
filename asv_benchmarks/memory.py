"""Resident memory as Linux counts it, which includes what compiled code and other libraries allocate."""

import ctypes
import gc
from collections.abc import Callable
from pathlib import Path


def resident() -> tuple[int, int]:
    """This process's resident bytes, now and at their highest."""
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    now, peak = (int(fields[name].split()[0]) * 1024 for name in ("VmRSS", "VmHWM"))
    return now, peak


def release_freed() -> None:
    """Returns freed memory to the system, so that only what is in use stays resident."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)


def added_by(run: Callable[[], object]) -> int:
    """How far a call raises the resident memory, at its highest."""
    release_freed()
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before, _ = resident()
    result = run()
    _, peak = resident()
    del result
    return peak - before
