"""A log-softmax with a small relative error even where a probability is nearly 1, as ONNX asks for.

`log_softmax` rounds Σe^(x - max) to 1 there. Leaving the maxima out of that sum avoids it, for one more pass.
"""

from typing import Any

from .._core.calls import call
from .._core.casts import as_float, cast
from .._core.program import Program
from .._core.tensors import Tensor
from .._simd import Pointer, convert, where
from .._simd.elementary import exp_nonpositive, log, log1p_unit
from .blocks import Block
from .functions import read_lines
from .kernels import softmax_block
from .lines import add_line_step


def _log_of_sum(maxima: Any, others: Any) -> Any:
    excess = maxima - 1 + others
    return where(excess <= 1, log1p_unit(excess), log(1 + excess))


def _formula(block: Block, x: Pointer, y: Pointer, scale: Any) -> None:
    peak = block.maximum(lambda at: at.load(x))

    def below_peak(at: Any) -> Any:
        return at.load(x) - at.of(peak)

    maxima = block.sum(lambda at: convert(below_peak(at) == 0, x))
    others = block.sum(lambda at: where(below_peak(at) == 0, 0, exp_nonpositive(below_peak(at))), slow=True)
    log_sum = block.derive(_log_of_sum, maxima, others)
    block.map(y, lambda at: below_peak(at) - at.of(log_sum))


def _plan(program: Program, x: Tensor, *, axis: int) -> Tensor:
    lines = read_lines("x", x.shape, axis)
    x, dtype = as_float("x", x)
    program.describe("log_softmax")
    y = program.tensor(x.shape, x.dtype)
    if y.size:
        add_line_step(softmax_block, lines, x, y, _formula, x.dtype.type(1), vector_cycles=12)
    return cast(y, dtype)


def relative_log_softmax(x: Any, axis: int = -1) -> Any:
    return call(_plan, (x,), {"axis": axis})
