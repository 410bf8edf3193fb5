"""Marks say which parts of a result a guard does not trust. A direct kernel that is given them sums only those."""

from typing import Generic, NamedTuple

import numpy as np

from ..._core.casts import fill
from ..._core.dispatch import Recipe
from ..._core.program import Program
from ..._core.tensors import Array, Tensor
from ..._simd import Pointer, traced
from .problems import FilterGradient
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


def as_redo(boxes: Boxes, marks: Marks[Tensor], recipe: Recipe) -> list[Recipe]:
    """The scan needs the boxes and the marks before the steps are added, so performing this only hands them over."""
    return [Recipe(recipe.cycles, lambda: Redo(boxes, marks, recipe))]


class MarkedChannels(NamedTuple):
    """A filter gradient, of which a part is an input channel."""

    gradient: FilterGradient
    marks: Marks[Tensor]


def new_marks(program: Program, parts: int) -> Marks[Tensor]:
    return Marks(program.tensor(parts, np.uint8))


def clear(marks: Marks[Tensor]) -> None:
    fill(marks.data)


def or_everything(marks: Marks[Tensor] | None, program: Program) -> Marks[Tensor]:
    return marks or Marks(program.constant([1], np.uint8), 0)


@traced
def is_marked(marks: Marks[Pointer], part: int) -> bool:
    return marks.data[part * marks.step] != 0
