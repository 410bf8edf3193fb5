"""Cuts a convolution into tasks: a box of outputs by a block of filters or groups."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ..._primitives.product.costs import LAST_TASK_SHARE, NOMINAL_CORES, TASK_CYCLES
from ..._runtime.threads import CORES
from .windows import Boxes

_WORTH_LOOKING = 1.02  # the estimates cannot tell closer splits apart

# For boxes of some size, a function from a block's size to the number of tasks and the cycles of one.
TaskCosts = Callable[[Boxes], Callable[[int], tuple[int, float]]]


class Split(NamedTuple):
    boxes: Boxes
    block: int
    tasks: int
    cycles: float  # of all the cores, waiting included


def best_split(choices: Iterable[Boxes], blocks: Sequence[int], costs: TaskCosts, cores: int) -> Split:
    """The split that ends soonest. Boxes and blocks come large first, and shrink while that could still pay.

    Finer splits share the work more evenly, and once they fit the cache they add to it.
    """
    best, soonest, coarser_work, waiting = None, math.inf, math.inf, LAST_TASK_SHARE * (cores > 1)
    for boxes in choices:
        cost, works = costs(boxes), []
        for block in blocks:
            tasks, cycles = cost(block)
            works.append(tasks * (cycles + TASK_CYCLES) * _WORTH_LOOKING)
            if (duration := (-(-tasks // cores) + waiting) * (cycles + TASK_CYCLES) * cores) < soonest:
                best, soonest = (boxes, block, tasks), duration
            if works[-1] > soonest:
                break
        if works[0] > soonest and works[0] > coarser_work * _WORTH_LOOKING:
            break
        coarser_work = works[0]
    assert best
    return Split(*best, soonest)


def split_work(choices: Iterable[Boxes], blocks: Sequence[int], costs: TaskCosts) -> tuple[float, Callable[[], Split]]:
    """The cycles by which a recipe is compared, whatever the machine, and a function for this machine's split."""
    choices, again = itertools.tee(choices)
    nominal = best_split(choices, blocks, costs, NOMINAL_CORES)
    return nominal.cycles, lambda: nominal if CORES == NOMINAL_CORES else best_split(again, blocks, costs, CORES)
