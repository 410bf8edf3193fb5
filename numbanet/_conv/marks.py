"""Marks say which parts of a result a guard does not trust. A direct method that is given them sums only those."""

from typing import NamedTuple

import numpy as np

from .._core.casts import fill
from .._core.program import Program
from .._core.tensors import Tensor
from .._matmul.costs import Recipe
from .._simd import Pointer, traced
from .._simd.values import Value
from .windows import Boxes


class Marks(NamedTuple):
    """Part i is marked if data[i·step] is not 0."""

    data: Tensor
    step: int = 1


class Redo(NamedTuple):
    """A recipe for the marked parts of a correlation. A part is a box and a group."""

    boxes: Boxes
    marks: Marks
    recipe: Recipe


def new_marks(program: Program, parts: int) -> Marks:
    return Marks(program.tensor(parts, np.uint8))


def clear(marks: Marks) -> None:
    fill(marks.data)


def or_everything(marks: Marks | None, program: Program) -> Marks:
    return marks or Marks(program.constant([1], np.uint8), 0)


@traced
def is_marked(marks: tuple[Pointer, Value], part: Value) -> Value:
    data, step = marks
    return data[part * step] != 0
