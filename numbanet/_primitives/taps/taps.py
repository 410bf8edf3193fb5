"""A banded matrix: the cells along one axis that each output reads, and their weights."""

from typing import Any, NamedTuple

import numpy as np


class Taps(NamedTuple):
    """Output o is the sum over t < count[o] of weights[weight_first[o] + t·step] · x[first[o] + t·step].

    With no weights it is a copy of x[first[o]], in any dtype. `first` is a valid cell even where `count` is 0.
    The fields are arrays while planning, and pointers in a kernel.
    """

    size: Any
    first: Any
    count: Any
    step: Any
    weights: Any
    weight_first: Any

    @property
    def outputs(self) -> int:
        return len(self.first)

    @property
    def ends(self) -> np.ndarray:
        """One past each output's last cell."""
        return self.first + np.maximum(self.count - 1, 0) * self.step + 1

    @property
    def is_identity(self) -> bool:
        return bool(
            np.array_equal(self.first, np.arange(self.outputs))
            and self.outputs == self.size
            and (self.count == 1).all()
            and (self.weights is None or (self.weights[self.weight_first] == 1).all())
        )


def taps_from_entries(
    shape: tuple[int, int], outputs: np.ndarray, cells: np.ndarray, weights: np.ndarray | None
) -> Taps:
    """The matrix of this shape with these entries. Entries in one place add up."""
    first, end = np.full(shape[0], shape[1]), np.zeros(shape[0], np.int64)
    np.minimum.at(first, outputs, cells)
    np.maximum.at(end, outputs, cells + 1)
    count = np.maximum(end - first, 0)
    # An output that reads nothing points at a neighbour's cell, which keeps the cells under a tile close together.
    neighbour = np.maximum.accumulate(np.where(count > 0, np.arange(shape[0]), (count > 0).argmax()))
    first = np.minimum(first[neighbour], shape[1] - 1)
    if weights is None:
        return Taps(shape[1], first, count, 1, None, None)
    starts = np.cumsum(count) - count
    summed = np.bincount(starts[outputs] + cells - first[outputs], weights, count.sum() + 1)
    return Taps(shape[1], first, count, 1, summed, starts)
