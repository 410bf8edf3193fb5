"""From a recorded graph to a program. Rewrites keep the results, up to rounding, and save time.

graph ─▶ fusion (with folding) ─▶ channels_last ─▶ lowering, for each set of sizes
"""

from collections.abc import Sequence
from typing import Any

from .channels_last import keep_channels_last
from .fusion import fuse


def optimised(outputs: Sequence[Any]) -> list[Any]:
    """The outputs of a faster graph with the same inputs. The old graph is used up."""
    fuse(outputs)
    return keep_channels_last(outputs)
