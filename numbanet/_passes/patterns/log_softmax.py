"""d - log(Σ exp(d)), where d = x - max(x). Spelled out, it rounds the logarithm of a probability near 1 to 0."""

from ..._core.arrays import is_float
from ..._core.enums import ReduceMode
from ..._core.graph import Node
from ..._core.options import read_enum
from ..._core.sizes import are_equal
from ..._graph.symbols import Symbol
from ..._ops.softmax.relative import relative_log_softmax
from ..rewriting import Uses, made_by, operands
from .polynomials import axes_of


def _along_one_axis(y: object, mode: ReduceMode) -> tuple[Symbol, int] | None:
    """If y is that reduction, and keeps its axis: of what, and along which."""
    if not (node := made_by(y, "reduce")) or read_enum("mode", node.arguments["mode"], ReduceMode) is not mode:
        return None
    x, axes = node.arguments["x"], axes_of(node)
    is_plain = node.arguments["coeff"] == 1 and node.arguments["keepdims"] and len(axes) == 1
    return (x, axes[0]) if is_plain and not are_equal(x.shape[axes[0]], 0) else None


def below_peak(y: object) -> tuple[Symbol, int] | None:
    """If y is x - max(x), for floats: x, and the axis."""
    if not (difference := made_by(y, "subtract")):
        return None
    x, peak = operands(difference)
    found = _along_one_axis(peak, ReduceMode.MAX)
    return found if found and found[0] is x and is_float(x.dtype) else None


def as_log_softmax(node: Node, uses: Uses) -> Symbol | None:
    if node.name != "subtract":
        return None
    shifted, subtrahend = operands(node)
    if not (line := below_peak(shifted)) or not (logarithm := made_by(subtrahend, "log")):
        return None
    total = _along_one_axis(operands(logarithm)[0], ReduceMode.SUM)
    if not total or total[1] != line[1] or not (power := made_by(total[0], "exp")) or operands(power)[0] is not shifted:
        return None
    return relative_log_softmax(*line)
