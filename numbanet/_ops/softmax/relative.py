"""A log-softmax with a small relative error even where a probability is nearly 1, as ONNX asks for.

`log_softmax` rounds Σe^(x - max) to 1 there. Leaving the maxima out of that sum avoids it, for one more pass.
"""

from typing import Any

from ..._core.calls import call
from ..._core.casts import as_float, cast, float_dtypes
from ..._core.dispatch import Key, offer, perform
from ..._core.operation import Axes, Reading, declare
from ..._core.tensors import Form, Tensor
from ..._primitives.lines.blocks import Block, Element, Lines
from ..._primitives.lines.softmax import EXPONENTIAL_CYCLES, SOFTMAX
from ..._primitives.lines.steps import LineWork
from ..._simd import Pointer, Vector, convert, where
from ..._simd.elementary import exp_nonpositive, log, log1p_unit
from .functions import read_lines, softmax_backward

_VECTOR_CYCLES = EXPONENTIAL_CYCLES + 2  # with the pass that counts the maxima

offer("relative_log_softmax", SOFTMAX)


def _log_of_sum(maxima: Vector, others: Vector) -> Vector:
    excess = maxima - 1 + others
    return where(excess <= 1, log1p_unit(excess), log(1 + excess))


def _formula(block: Block, x: Pointer, y: Pointer, scale: Any) -> None:
    peak = block.maximum(lambda at: at.load(x))

    def below_peak(at: Element) -> Vector:
        return at.load(x) - at.of(peak)

    maxima = block.sum(lambda at: convert(below_peak(at) == 0, x))
    others = block.sum(lambda at: where(below_peak(at) == 0, 0, exp_nonpositive(below_peak(at))), slow=True)
    log_sum = block.derive(_log_of_sum, maxima, others)
    block.map(y, lambda at: below_peak(at) - at.of(log_sum))


def _read(x: Form, *, axis: int) -> Reading:
    lines = read_lines("x", x.shape, axis)
    return Reading(Form(x.shape, float_dtypes("x", x.dtype)[1]), title="log_softmax", lines=lines)


def _plan(key: Key, x: Tensor, *, lines: Lines) -> Tensor:
    x, dtype = as_float("x", x)
    y = x.program.tensor(x.shape, x.dtype)
    if y.size:
        perform(key, LineWork(lines, x, (y, _formula, x.dtype.type(1)), _VECTOR_CYCLES))
    return cast(y, dtype)


@declare(
    "x",
    _read,
    _plan,
    gradient=lambda dy, y, x, axis: {"x": softmax_backward(y, dy, axis, algorithm="log")},
    axes=Axes("axis"),
)
def relative_log_softmax(x: Any, axis: int = -1) -> Any:
    return call(relative_log_softmax, (x,), {"axis": axis})
