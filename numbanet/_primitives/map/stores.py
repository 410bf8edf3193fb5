"""Lets a formula finish sums as they are stored. A product is compiled once, and calls the formula by its address."""

from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple

import numpy as np

from ..._core.dispatch import offer_helpers
from ..._core.expression import Formula
from ..._core.late import Number
from ..._core.steps import entry_for
from ..._core.tensors import Array, Deferred, Operand, Tensor
from ..._runtime.jit import kernel
from ..._simd import Pointer, address_of, local_array, loop, pointer_at, traced, when, where
from ..._simd.calls import call_address
from ..._simd.runs import filled, stream

# What a finish can read beside the sums: arrays that are laid out like them, and single numbers.
MOST_ARRAYS = 2


class Finish(NamedTuple, Generic[Array]):
    """With an entry of 0, there is nothing to do."""

    entry: int
    y: Array
    arrays: tuple[Array, ...]
    numbers: Array


def no_finish(y: Tensor) -> Finish[Tensor]:
    return Finish(0, y, (y,) * MOST_ARRAYS, y)


class _Region(NamedTuple):
    """Rows of cells. All but the counts are addresses."""

    y: int = 0
    arrays: tuple[int, ...] = (0,) * MOST_ARRAYS
    numbers: int = 0
    rows: int = 0
    row_step: int = 0
    columns: int = 0


@traced
def _finish_region(region: _Region, formula: Formula, sources: str, dtype: np.dtype) -> None:
    y, numbers = pointer_at(region.y, dtype), [pointer_at(region.numbers, dtype)[i] for i in range(sources.count("n"))]
    is_one_run = region.row_step == region.columns
    for row in loop(where(is_one_run, 1, region.rows)):
        start = row * region.row_step
        for at in stream(where(is_one_run, region.rows, 1) * region.columns, y):
            values = {
                "y": iter([at.load(y + start)]),
                "a": (at.load(pointer_at(address, dtype) + start) for address in region.arrays),
                "n": (filled(number, y, at.width) for number in numbers),
            }
            at.store(y + start, formula(*[next(values[source]) for source in sources]))


@kernel
def finish_cells(task: int, region: _Region, formula: Formula, sources: str, dtype: np.dtype) -> None:
    """`sources` has a letter for each input of the formula: y for the sums, a for an array and n for a number."""
    _finish_region(region, formula, sources, dtype)


offer_helpers("finish", finish_cells)


def finish_entry(formula: Formula, sources: str, dtype: np.dtype) -> int:
    return entry_for(finish_cells, _Region(), formula, sources, dtype)


@traced
def finish_rows(finish: Finish[Pointer], start: Pointer, rows: int, row_step: int, columns: int) -> None:
    """Apply the finish, once, to rows of whole sums that have just been stored in its y from `start` on."""
    with when(finish.entry != 0):
        offset = address_of(start) - address_of(finish.y)
        arrays = [address_of(array) + offset for array in finish.arrays]
        region = [address_of(start), *arrays, address_of(finish.numbers), rows, row_step, columns]
        words = local_array(np.int64, len(region))
        for index, word in enumerate(region):
            words[index] = word
        call_address(finish.entry, 0, address_of(words), 0)


# A recipe calls this if its kernel will pass every cell of the result to `finish_rows`, and otherwise leaves it alone.
TakeFinish = Callable[[], Finish[Tensor]]


class Stored(Deferred):
    """The sums of a product, which `steps` puts in `y`."""

    def __init__(self, y: Tensor, steps: Callable[[TakeFinish], object]) -> None:
        super().__init__(y.program, y.shape, y.dtype)
        self.y, self._steps = y, steps

    def emit(self) -> Tensor:
        self._steps(lambda: no_finish(self.y))
        return self.y

    def emit_as(self, formula: Formula, inputs: Sequence[Operand], dtype: np.dtype) -> Tensor | None:
        """A formula of these sums and others, if the product can store that in place of the sums."""
        return None

    def can_read(self, others: Sequence[Tensor]) -> bool:
        arrays = [x for x in others if not _is_number(x)]
        is_alike = all(x.dtype == self.dtype for x in others) and all(x.size == self.size for x in arrays)
        return self.dtype.kind == "f" and is_alike and len(arrays) <= MOST_ARRAYS

    def emit_through(self, formula: Formula, inputs: Sequence[Tensor]) -> bool:
        """Put the sums in `y`, one of the formula's inputs. Returns whether the recipe has applied the formula too."""
        taken = []

        def take() -> Finish[Tensor]:
            taken.append(True)
            sources = "".join("y" if x is self.y else "n" if _is_number(x) else "a" for x in inputs)
            arrays = [x for x, source in zip(inputs, sources) if source == "a"] + [self.y] * MOST_ARRAYS
            numbers = self.program.constant(
                [_number(x) for x, source in zip(inputs, sources) if source == "n"], self.dtype
            )
            return Finish(finish_entry(formula, sources, self.dtype), self.y, tuple(arrays[:MOST_ARRAYS]), numbers)

        with self.program.labelled(self.label):
            self._steps(take)
        return bool(taken)


def _is_number(x: Tensor) -> bool:
    is_known = x.buffer.contents is not None or x.buffer in x.program.late_numbers
    return x.size == 1 and is_known and x.buffer.size == x.nbytes


def _number(x: Tensor) -> np.generic | Number:
    if x.buffer.contents is None:
        return x.program.late_numbers[x.buffer]
    return x.buffer.contents.reshape(-1).view(x.dtype)[0]
