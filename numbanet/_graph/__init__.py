"""Networks as graphs of recorded calls, and the passes that frozen layers and ONNX models share.

symbols ─▶ fusion (with folding) ─▶ channels_last ─▶ description ─▶ one program
"""

from collections.abc import Sequence
from typing import Any

from .channels_last import keep_channels_last
from .description import describe, run_frozen
from .fusion import fuse
from .symbols import Symbol


def optimised(inputs: Sequence[Symbol], outputs: Sequence[Symbol]) -> dict[str, Any]:
    """The description, for `run_frozen`, of a fast way to compute `outputs`. The graph is used up."""
    fuse(outputs)
    return describe(inputs, keep_channels_last(outputs))
