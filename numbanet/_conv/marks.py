"""Marks say which parts of a result a guard does not trust. A direct method that is given them sums only those."""

from typing import Generic, NamedTuple

import numpy as np

from .._core.casts import fill
from .._core.program import Program
from .._core.tensors import Array, Tensor
from .._matmul.costs import Recipe
from .._simd import Pointer, traced
from .windows import Boxes


class Marks(NamedTuple, Generic[Array]):
    """Part i is marked if data[i·step] is not 0."""

    data: Array
    step: int = 1


class Redo(NamedTuple):
    """A recipe for the marked parts of a correlation. A part is a box and a group."""

    boxes: Boxes
    marks: Marks[Tensor]
    recipe: Recipe


def new_marks(program: Program, parts: int) -> Marks[Tensor]:
    return Marks(program.tensor(parts, np.uint8))


def clear(marks: Marks[Tensor]) -> None:
    fill(marks.data)


def or_everything(marks: Marks[Tensor] | None, program: Program) -> Marks[Tensor]:
    return marks or Marks(program.constant([1], np.uint8), 0)


@traced
def is_marked(marks: Marks[Pointer], part: int) -> bool:
    return marks.data[part * marks.step] != 0
