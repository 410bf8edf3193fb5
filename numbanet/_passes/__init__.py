"""From a recorded graph to a program. Rewrites keep the results, up to rounding, and save time.

graph ─▶ views ─▶ patterns ─▶ quantization ─▶ narrowing ─▶ channels_last ─▶ fusion (with folding) ─▶ joins
      ─▶ lowering, for each size
"""

from collections.abc import Sequence
from typing import Any

from .._core.graph import nodes_behind
from .channels_last import keep_channels_last
from .fusion import fuse, respell
from .joins import join_projections, join_sums_to_norms
from .narrowing import narrowed
from .patterns import recognised
from .quantization import in_eight_bits
from .rewriting import rewritten
from .views import ahead_of_reshapes, simplified


def optimised(outputs: Sequence[Any]) -> list[Any]:
    """The outputs of a faster graph with the same inputs. The old graph is used up."""
    if len(nodes_behind(outputs)) < 2:
        return list(outputs)
    respell(outputs)
    outputs = keep_channels_last(narrowed(in_eight_bits(recognised(rewritten(outputs, simplified)))))
    outputs = rewritten(outputs, simplified, ahead_of_reshapes())
    fuse(outputs)
    outputs = join_projections(outputs)
    join_sums_to_norms(outputs)
    return outputs
