"""Plans a sink from an operation's `scale`, `out_scale`, bias, residual and activation."""

import numpy as np

from ..._core.casts import CHUNK, cast
from ..._core.dispatch import offer_helpers
from ..._core.tensors import Tensor
from ..._core.windows import ceil_div
from ..._runtime.jit import In, Written, kernel
from .activation import FusedActivation
from .copies import Matrix, write_matrix
from .sinks import BIAS_BY_LANE, NO_BIAS, Sink, sink_at
from .tasks import block_at


@kernel
def write_chunk(task: int, sums: In, size: int, sink: Written[Sink]) -> None:
    first, count = block_at(task, CHUNK, size)
    write_matrix(Matrix(sums + first, 0, 1), 1, count, sink_at(sink, first, 0), (0, 1))


offer_helpers("store", write_chunk)


def write_flat(sums: Tensor, sink: Sink) -> None:
    """Pass a whole tensor through a sink that has no bias."""
    sums.program.step(write_chunk, ceil_div(sums.size, CHUNK), sums, sums.size, sink, cycles=sums.size / 2)


def new_sink(
    y: Tensor,
    out_dtype: np.dtype,
    scale: float,
    out_scale: float,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    activation: FusedActivation | None = None,
) -> Sink:
    """y = clamp(scale·sums + bias + residual + out_scale·out)."""
    addend, addend_scale = (y, 0.0) if residual is None else (cast(residual, y.dtype, "residual"), 1.0)
    if out_scale != 0:
        old = cast(y.program.old_out(y.shape, out_dtype), y.dtype)
        if residual is None:
            addend, addend_scale = old, out_scale
        else:  # a sink has one addend, so the two are summed first
            both = y.program.tensor(y.shape, y.dtype)
            write_flat(old, Sink(both, addend, both, scale=out_scale, addend_scale=1.0))
            addend = both
    bias_kind = NO_BIAS if bias is None else BIAS_BY_LANE
    return Sink(
        y,
        addend,
        y if bias is None else cast(bias, y.dtype, "bias"),
        bias_kind,
        scale,
        addend_scale,
        *(activation or FusedActivation()).bounds,
    )
