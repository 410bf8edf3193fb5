"""Stores a formula of integer sums, such as their scaling, activation and requantisation, in place of the sums.

The micro-kernel is compiled once. It puts each tile on its stack, and calls the formula's kernel by its address.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ...._core.dispatch import offer_helpers
from ...._core.expression import Formula
from ...._core.sizes import Shape
from ...._core.steps import entry_for
from ...._core.tensors import Operand, Tensor, dense
from ...._runtime.jit import kernel
from ...._simd import Pointer, Vector, address_of, either, lanes, load, local_array, loop, pointer_at, store, traced
from ...._simd.calls import call_address
from ...._simd.dots import INT32, UINT8
from ...._simd.runs import filled
from ...map.cells import same
from ...map.stores import Stored
from ..sinks import IntegerSink
from ..tile import TILE_ROWS, offset_at, panel_width
from .words import WORD, flip_for

_MOST_INPUTS = 24
_WIDTH = panel_width(INT32)
# The words by which the micro-kernel describes a tile: sizes, each row's first cell in the result, and addresses.
_OWN_ADDRESS, _ROWS, _COLUMN, _COLUMNS, _RESULT, _CELLS = range(6)
_INPUTS = _CELLS + TILE_ROWS


@dataclass(frozen=True)
class _Store:
    formula: Formula
    # For each input, whether it has a value for each "cell", each "column" or "all", or is the "sums"; and its dtype.
    reads: tuple[tuple[str, np.dtype], ...]
    dtype: np.dtype


@traced
def _store_tile(address: int, how: _Store) -> None:
    tile = pointer_at(address)
    y, (rows, first, columns) = pointer_at(tile[_RESULT], how.dtype), (tile[i] for i in (_ROWS, _COLUMN, _COLUMNS))
    inputs = [(way, pointer_at(tile[_INPUTS + index], dtype)) for index, (way, dtype) in enumerate(how.reads)]
    for is_whole in either(columns == _WIDTH):
        width = _WIDTH if is_whole else lanes(INT32)
        for column in [0] if is_whole else loop(0, columns, width):
            live = None if is_whole else columns - column
            shared: dict[Pointer, Vector] = {
                x: filled(x[0], x, width) if way == "all" else load(x + first + column, live, 0, width)
                for way, x in inputs
                if way in ("all", "column")
            }
            for row in loop(rows):
                starts = {"cell": tile[_CELLS + row] + column, "sums": row * _WIDTH + column}
                values = [shared[x] if x in shared else load(x + starts[way], live, 0, width) for way, x in inputs]
                store(y + starts["cell"], how.formula(*values), live)


@kernel
def store_tile(task: int, address: int, how: _Store) -> None:
    _store_tile(address, how)


offer_helpers("store", store_tile)


class TileStore:
    """For a micro-kernel, which fills `sums` with rows of a panel's width and then calls `write`."""

    def __init__(self, sink: IntegerSink, sink_rows: Pointer | int, columns: int) -> None:
        self.sums, self._tile = (
            local_array(INT32, TILE_ROWS * _WIDTH),
            local_array(np.int64, _INPUTS + 1 + _MOST_INPUTS),
        )
        self._sink, self._sink_rows, tile = sink, sink_rows, self._tile
        tile[_OWN_ADDRESS], tile[_RESULT] = address_of(tile), address_of(sink.data)
        tile[_COLUMN], tile[_COLUMNS] = sink.column, columns
        for index, x in enumerate([self.sums, *sink.inputs]):
            tile[_INPUTS + index] = address_of(x)

    def write(self, first: int, rows: int) -> None:
        self._tile[_ROWS] = rows
        for row in loop(rows):
            self._tile[_CELLS + row] = self._sink.cell + offset_at(self._sink_rows, first + row)
        call_address(self._sink.entry, 0, address_of(self._tile), 0)


@dataclass(frozen=True)
class _SumsFirst:
    formula: Formula
    place: int

    def __call__(self, sums: Vector, *others: Vector) -> Vector:
        return self.formula(*others[: self.place], sums, *others[self.place :])


def _in_memory(dtype: np.dtype) -> np.dtype:
    """Formulas get booleans and half-precision numbers as their bits."""
    return dtype if dtype.kind in "iu" or dtype.itemsize > 2 else np.dtype(f"u{dtype.itemsize}")


class IntegerSums(Stored):
    """Of a product whose columns are the last axis, if `has_columns`. `steps` sends them to a sink."""

    def __init__(
        self,
        shape: Shape,
        zero_point: Tensor,
        micro_kernel: Callable[..., None],
        steps: Callable[[IntegerSink], object],
        has_columns: bool = True,
    ) -> None:
        super().__init__(zero_point.program.tensor(shape, INT32), lambda _: self._store(same, [], self.y))
        self._zero_point, self._micro_kernel, self._multiply = zero_point, micro_kernel, steps
        self._columns = shape[-1] if has_columns else 1

    def _way(self, x: Operand) -> str | None:
        if x.size in (1, self.size):
            return "all" if x.size == 1 else "cell"
        return "column" if x.size == x.shape[-1] == self._columns else None

    def _store(self, formula: Formula, others: Sequence[Tensor], y: Tensor) -> Tensor:
        reads = ("sums", INT32), *[(str(self._way(x)), _in_memory(x.dtype)) for x in others]
        entry = entry_for(store_tile, 0, _Store(formula, reads, _in_memory(y.dtype)))
        inputs = tuple([x.view(WORD) for x in [*others, *[y] * _MOST_INPUTS][:_MOST_INPUTS]])
        zero_point = self._zero_point.view(UINT8), flip_for(self._zero_point.dtype)
        with self.program.labelled(self.label):
            self._multiply(IntegerSink(self._micro_kernel, *zero_point, entry, y.view(WORD), inputs))
        return y

    def emit_as(self, formula: Formula, inputs: Sequence[Operand], dtype: np.dtype) -> Tensor | None:
        others = [x for x in inputs if x is not self]
        if len(others) > _MOST_INPUTS or not all(map(self._way, others)):
            return None
        y = self.program.tensor(self.shape, dtype)
        return self._store(_SumsFirst(formula, inputs.index(self)), list(map(dense, others)), y)
