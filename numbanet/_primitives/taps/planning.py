"""Orders the axes of a separable map, and gives each pass to a kernel."""

import math
from collections.abc import Sequence

from ..._core.casts import cast
from ..._core.dispatch import Key, offer, perform
from ..._core.layouts import Layout
from ..._core.tensors import Tensor
from ..map.promotion import summable
from .passes import Pass
from .phase_lines import PHASE_LINES
from .taps import Taps
from .tiling import TILES

MIXERS = PHASE_LINES, TILES
offer("taps", *MIXERS)


def _mixed(x: Tensor, planes: int, rows: Taps | None, columns: Taps, run: int) -> Tensor:
    y = x.program.tensor(planes * (1 if rows is None else rows.outputs) * columns.outputs * run, x.dtype)
    if y.size:
        perform(Key("taps"), Pass(x, y, planes, rows, columns, run))
    return y


def apply_taps(x: Tensor, layout: Layout, axes: Sequence[Taps]) -> Tensor:
    """Map `x`, which has the batch and channels of `layout`, along each spatial axis. The result is flat.

    A diagonal band is taken for the identity.
    """
    planes, run, dtype = layout.planes, layout.run, x.dtype
    x = summable(x, sum(taps.most for taps in axes))
    passes = [[number] for number, taps in enumerate(axes) if not taps.band.is_diagonal]
    if len(passes) > 1 and passes[-2][0] + 1 == passes[-1][0]:
        passes[-2:] = [passes[-2] + passes[-1]]
    sizes = [taps.size for taps in axes]
    # What shrinks the data most goes first.
    for numbers in sorted(passes, key=lambda numbers: math.prod(axes[i].outputs / axes[i].size for i in numbers)):
        outer, inner = planes * math.prod(sizes[: numbers[0]]), math.prod(sizes[numbers[-1] + 1 :]) * run
        x = _mixed(x, outer, axes[numbers[0]] if len(numbers) == 2 else None, axes[numbers[-1]], inner)
        sizes = [axes[number].outputs if number in numbers else size for number, size in enumerate(sizes)]
    return cast(x, dtype)
