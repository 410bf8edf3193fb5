"""Sequences and optionals. They are lists and None while a graph is translated, and take no step."""

import numpy as np

from ..._core.options import read_axis
from .._arguments import known_number, known_sizes
from .._assumptions import fixed
from .._operators import OPERATORS, operator
from .._values import Value, reshaped, sliced
from .movement import split_up


def _place(items: list[Value], position: Value, default: int, *, may_follow: bool = False) -> int:
    place = known_number(position, default)
    if not -len(items) <= place < len(items) + may_follow:
        raise ValueError(f"position {place} is outside a sequence of {len(items)} tensors")
    return place + len(items) if place < 0 else place


@operator("SequenceInsert")
def insert(items: list[Value], x: Value, position: Value = None) -> list[Value]:
    place = _place(items, position, len(items), may_follow=True)
    return [*items[:place], x, *items[place:]]


@operator("SequenceErase")
def erase(items: list[Value], position: Value = None) -> list[Value]:
    place = _place(items, position, -1)
    return items[:place] + items[place + 1 :]


@operator("SplitToSequence")
def split_to_sequence(x: Value, split: Value = None, *, axis: int = 0, keepdims: int = 1) -> list[Value]:
    axis = read_axis("axis", axis, x.ndim)
    if split is not None and split.ndim:
        return list(split_up(x, split, axis=axis, outputs=[True] * len(known_sizes(split))))
    size, share = fixed(x.shape[axis]), known_number(split, 1)
    parts = [sliced(x, {axis: (first, min(share, size - first), 1)}) for first in range(0, size, share)]
    return (
        parts if keepdims or split is not None else [reshaped(y, x.shape[:axis] + x.shape[axis + 1 :]) for y in parts]
    )


@operator("OptionalGetElement")
def element_of(x: Value) -> Value:
    if x is None:
        raise ValueError("the optional is empty")
    return x


OPERATORS["SequenceEmpty"] = lambda dtype=1: []
OPERATORS["SequenceConstruct"] = lambda *items: list(items)
OPERATORS["SequenceAt"] = lambda items, position: items[_place(items, position, 0)]
OPERATORS["SequenceLength"] = lambda items: np.array(len(items), np.int64)
OPERATORS["ConcatFromSequence"] = lambda items, axis, new_axis=0: (np.stack if new_axis else np.concatenate)(
    items, axis
)
OPERATORS["Optional"] = lambda x=None, type=None: x
OPERATORS["OptionalHasElement"] = lambda x=None: np.array(x is not None)
