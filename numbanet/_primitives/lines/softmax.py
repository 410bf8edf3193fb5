"""The three softmax algorithms and their gradients."""

from typing import Any

from ..._core.dispatch import Key, perform
from ..._core.enums import SoftmaxAlg
from ..._core.tensors import Tensor
from ..._runtime.jit import In, Out, kernel
from ..._simd import Pointer, fma, traced
from ..._simd.elementary import exp, exp_nonpositive, log
from .blocks import Block, Lines, task_blocks
from .steps import LineWork, line_candidate


def store_exponentials(block: Block, x: Pointer, y: Pointer) -> Pointer:
    """Write e^(x - max) to y, and return each line's sum."""
    peak = block.maximum(lambda at: at.load(x))
    return block.sum(lambda at: at.store(y, exp_nonpositive(at.load(x) - at.of(peak), rough=True)), slow=True)


def peak_and_log_sum(block: Block, x: Pointer) -> tuple[Pointer, Pointer]:
    """Each line's maximum, and ln Σe^(x - max). They stay apart, since a large maximum would absorb the other."""
    peak = block.maximum(lambda at: at.load(x))
    total = block.sum(lambda at: exp_nonpositive(at.load(x) - at.of(peak), rough=True), slow=True)
    return peak, block.derive(log, total)


def _fast(block: Block, x: Pointer, y: Pointer, scale: Any) -> None:
    total = block.sum(lambda at: at.store(y, exp(at.load(x))), slow=True)
    block.map(y, lambda at: at.load(y) / at.of(total))  # the reciprocal of an unshifted sum could overflow


def _accurate(block: Block, x: Pointer, y: Pointer, scale: Any) -> None:
    factor = block.derive(lambda total: scale / total, store_exponentials(block, x, y))
    block.map(y, lambda at: at.load(y) * at.of(factor))


def _log(block: Block, x: Pointer, y: Pointer, scale: Any) -> None:
    peak, log_sum = peak_and_log_sum(block, x)
    block.map(y, lambda at: at.load(x) - at.of(peak) - at.of(log_sum))


def _gradient(block: Block, y: Pointer, dy: Pointer, dx: Pointer, scale: Any) -> None:
    share = -1 / scale
    block.map_with_sum(
        dx, lambda at: at.load(y) * at.load(dy), lambda at, total: at.load(y) * (at.load(dy) + total * share)
    )


def _log_gradient(block: Block, y: Pointer, dy: Pointer, dx: Pointer, scale: Any) -> None:
    block.map_with_sum(dx, lambda at: at.load(dy), lambda at, total: fma(exp(at.load(y)), -total, at.load(dy)))


@traced
def map_block(formula: Any, block_type: Any, task: int, lines: Lines, inputs: Any, result: Pointer, *rest: Any) -> None:
    """Run a formula whose result has the shape of its inputs."""
    for block in task_blocks(block_type, task, lines, result):
        with block.writing(result) as written:
            formula(block, *map(block.reading, inputs), written, *rest)


@kernel
def softmax_block(task: int, block_type: Any, lines: Lines, x: In, y: Out, formula: Any, scale: Any) -> None:
    map_block(formula, block_type, task, lines, (x,), y, scale)


@kernel
def softmax_gradient_block(
    task: int, block_type: Any, lines: Lines, y: In, dy: In, dx: Out, formula: Any, scale: Any
) -> None:
    map_block(formula, block_type, task, lines, (y, dy), dx, scale)


_FORMULAS = {
    SoftmaxAlg.FAST: (_fast, _gradient),
    SoftmaxAlg.ACCURATE: (_accurate, _gradient),
    SoftmaxAlg.LOG: (_log, _log_gradient),
}
EXPONENTIAL_CYCLES, _GRADIENT_CYCLES = 10, 4  # for one vector, with an exponential and without

SOFTMAX, SOFTMAX_GRADIENT = line_candidate(softmax_block), line_candidate(softmax_gradient_block)


def softmax_of(key: Key, algorithm: SoftmaxAlg, lines: Lines, *inputs: Tensor, scale: float = 1) -> Tensor:
    """The softmax of x, or its gradient from y and dy, for floats. `scale` multiplies an ACCURATE softmax."""
    x, is_gradient = inputs[0], len(inputs) > 1
    result, formula = x.program.tensor(x.shape, x.dtype), _FORMULAS[algorithm][is_gradient]
    if result.size:
        cycles = _GRADIENT_CYCLES if formula is _gradient else EXPONENTIAL_CYCLES
        perform(key, LineWork(lines, x, (*inputs[1:], result, formula, x.dtype.type(scale)), cycles))
    return result
