"""Compiling and planning make many objects that stay alive. Searching them for cycles takes a tenth of the time."""

import contextlib
import gc
import os
from collections.abc import Iterator

_pauses: list[None] = []


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    if not gc.isenabled():  # by the user, or by another pause
        yield
        return
    try:
        _pauses.append(None)
        gc.disable()
        yield
    finally:
        gc.enable()
        del _pauses[-1:]


def _end_pauses() -> None:
    """The thread that would end a pause is not in a forked child."""
    if _pauses:
        gc.enable()
        _pauses.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_end_pauses)
