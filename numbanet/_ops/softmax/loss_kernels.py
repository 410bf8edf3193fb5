"""Cross-entropy and its gradient, for class labels and for probabilities."""

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from ..._primitives.lines.blocks import Block, Element, Lines, task_blocks
from ..._primitives.lines.softmax import map_block, peak_and_log_sum, store_exponentials
from ..._runtime.jit import In, Out, kernel
from ..._simd import (
    Pointer,
    Variable,
    any_lane,
    convert,
    either,
    fma,
    lanes,
    load,
    loop,
    maximum,
    spans,
    splat,
    sum_lanes,
    traced,
    when,
    where,
)
from ..._simd.runs import Place


class Targets(NamedTuple):
    values: Any  # int64 labels, or probabilities
    ignored: int  # the label that counts for nothing; -1 if there is none


class Upstream(NamedTuple):
    """The gradient of each line's loss is dy[line·stride] / divisor[0]."""

    dy: Any
    stride: int
    divisor: Any


@traced
def _count_labels(targets: Targets, size: int, classes: int, may_ignore: Any, divisor: Pointer) -> Any:
    counted, refused = Variable(splat(0, np.int64)), Variable(splat(0, np.int64))
    for i, live in spans(size, lanes(np.int64)):
        label = load(targets.values + i, live)
        counts = Place(i, label.lanes, live).mask & ~((label == targets.ignored) & may_ignore)
        counted.value += convert(counts, np.int64)
        refused.value |= convert(counts & ((label < 0) | (label >= classes)), np.int64)
    divisor[0] = maximum(sum_lanes(counted.value), 1)
    return any_lane(refused.value != 0)


@kernel
def check_labels(task: int, targets: Targets, size: int, classes: int, may_ignore: bool, divisor: Out) -> Any:
    """Whether some label is out of range. Also finds what a mean divides by."""
    return _count_labels(targets, size, classes, may_ignore, divisor)


def _counts(label: Any, targets: Targets, block: Block) -> Any:
    # The range is tested again, so that this is safe even if the labels have changed since their check.
    return (label != targets.ignored) & (label >= 0) & (label < block.length)


def label_losses(block: Block, logits: Pointer, targets: Targets, losses: Pointer) -> None:
    peak, log_sum = peak_and_log_sum(block, logits)
    for line in loop(block.count):
        label = targets.values[block.first_line + line]
        losses[block.first_line + line] = 0
        with when(_counts(label, targets, block)):
            losses[block.first_line + line] = log_sum[line] - (logits[block.index(line, label)] - peak[line])


def probability_losses(block: Block, logits: Pointer, targets: Targets, losses: Pointer) -> None:
    peak, log_sum = peak_and_log_sum(block, logits)
    probabilities = block.reading(targets.values)

    def term(at: Element) -> Any:
        probability, surprise = at.load(probabilities), at.of(log_sum) - (at.load(logits) - at.of(peak))
        return where((probability == 0) & (surprise == math.inf), 0, probability * surprise)  # a masked class

    total = block.sum(term)
    for line in loop(block.count):
        losses[block.first_line + line] = total[line]


@traced
def _reduce_block(formula: Any, block_type: Any, task: int, lines: Lines, logits: Pointer, *rest: Any) -> None:
    for block in task_blocks(block_type, task, lines, logits):
        formula(block, block.reading(logits), *rest)


@kernel
def loss_block(
    task: int, block_type: Any, lines: Lines, logits: In, targets: Targets, losses: Out, formula: Any
) -> None:
    _reduce_block(formula, block_type, task, lines, logits, targets, losses)


@traced
def _average(losses: Pointer, size: int, divisor: Pointer, result: Pointer) -> None:
    total = Variable(convert(splat(0, losses), np.float64))
    for i, live in spans(size, lanes(losses)):
        total.value += convert(load(losses + i, live), np.float64)
    result[0] = sum_lanes(total.value) / divisor[0]


@kernel
def average_losses(task: int, losses: In, size: int, divisor: In, result: Out) -> None:
    _average(losses, size, divisor, result)


def _weights(block: Block, upstream: Upstream) -> Pointer:
    weight = block.derive(lambda: 0.0)
    for line in loop(block.count):
        weight[line] = upstream.dy[(block.first_line + line) * upstream.stride] / upstream.divisor[0]
    return weight


def label_gradients(block: Block, logits: Pointer, dx: Pointer, targets: Targets, upstream: Upstream) -> None:
    weight = _weights(block, upstream)
    factor = block.derive(operator.truediv, weight, store_exponentials(block, logits, dx))
    block.map(dx, lambda at: at.load(dx) * at.of(factor))
    for line in loop(block.count):
        label = targets.values[block.first_line + line]
        for ignored in either(~_counts(label, targets, block)):
            if ignored:  # a factor of 0 would leave the NaN of a padded line
                for position in loop(block.length):
                    dx[block.index(line, position)] = 0
            else:
                dx[block.index(line, label)] -= weight[line]


def probability_gradients(block: Block, logits: Pointer, dx: Pointer, targets: Targets, upstream: Upstream) -> None:
    probabilities = block.reading(targets.values)
    weight, mass = _weights(block, upstream), block.sum(lambda at: at.load(probabilities))
    factor = block.derive(operator.truediv, mass, store_exponentials(block, logits, dx))
    block.map(dx, lambda at: fma(at.load(dx), at.of(factor), -at.load(probabilities)) * at.of(weight))


@kernel
def loss_gradient_block(
    task: int, block_type: Any, lines: Lines, logits: In, targets: Targets, upstream: Upstream, dx: Out, formula: Any
) -> None:
    map_block(formula, block_type, task, lines, (logits,), dx, targets, upstream)
