"""The package's own exceptions."""

import os
import traceback
from pathlib import Path

import numpy as np


class UnsupportedError(ValueError):
    """The chosen algorithm cannot do this problem. The message gives the reason, and the algorithms that can."""


def untraceable(construct: str, advice: str) -> TypeError:
    """The error for what a planned function cannot do with a stand-in. It quotes the user's line."""
    libraries = tuple(f"{Path(file).parents[depth]}{os.sep}" for file, depth in ((__file__, 1), (np.__file__, 0)))
    frames = [frame for frame in traceback.extract_stack() if not frame.filename.startswith(libraries)]
    place = "".join(f"\n  at {frame.filename}, line {frame.lineno}: {frame.line}" for frame in frames[-1:])
    return TypeError(f"{construct} cannot be planned: {advice}{place}")
