"""A batch of matrix products, as the kernels are asked to do it."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ..._core.program import Program
from ..._core.tensors import Tensor
from ..._simd import Variable, loop, traced
from ..map.stores import Finish, TakeFinish, no_finish
from ..map.walks import Loop, merged
from .copies import Matrix
from .sinks import Sink


class Product(NamedTuple):
    """For each of `batch` items, rows × depth times depth × columns."""

    batch: int
    # The `levels` loops that number the items, innermost first: for each its size, and its steps in a and in b.
    loops: Any
    levels: int
    rows: int
    depth: int
    columns: int


def product_over(program: Program, batch: Iterable[Loop], rows: int, depth: int, columns: int) -> Product:
    """`batch` has the outermost loop first."""
    loops = [(size, *steps) for size, steps in reversed(merged(batch))]
    table = program.constant(np.array(loops or [(1, 0, 0)], np.int64))
    return Product(math.prod(size for size, _, _ in loops), table, len(loops), rows, depth, columns)


@traced
def offsets_of(product: Product, item: int) -> tuple[int, int]:
    """Where an item's matrices lie in a and in b."""
    in_a, in_b, rest = Variable(0), Variable(0), Variable(item)
    for level in loop(product.levels):
        size, a_step, b_step = (product.loops[3 * level + field] for field in range(3))
        index, rest.value = rest.value % size, rest.value // size
        in_a.value += index * a_step
        in_b.value += index * b_step
    return in_a.value, in_b.value


class Multiplication(NamedTuple):
    a: Matrix
    b: Matrix
    sink: Sink
    product: Product
    b_is_constant: bool = False  # then it is contiguous too, and is packed in advance
    take_finish: TakeFinish | None = None

    def finish(self) -> Finish[Tensor]:
        return self.take_finish() if self.take_finish else no_finish(self.sink.data)
