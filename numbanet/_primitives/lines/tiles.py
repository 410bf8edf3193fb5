"""Blocks of short lines that fill no vector either way. They are copied side by side, and worked on as columns."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..._simd import (
    Pointer,
    Variable,
    block_lanes,
    load,
    load_transposed,
    local_array,
    loop,
    minimum,
    reinterpret,
    store,
    store_transposed,
    where,
)
from ..._simd.runs import Place, cover
from .blocks import MOST_LINES, Block, Element, Lines, Term
from .columns import Columns

TILE_BYTES = 16384  # on the stack


class Tile(Columns):
    """Spare lanes repeat the last line. They are written back first, so that the line itself comes after them."""

    def __init__(self, number: Any, lines: Lines, like: Pointer) -> None:
        Block.__init__(self, number, lines, like)
        self.start, self.line_stride, self.element_stride = 0, 1, lines.per_block

    def _copy_in(self, array: Pointer, tile: Pointer) -> None:
        raise NotImplementedError

    def _copy_out(self, array: Pointer, tile: Pointer) -> None:
        raise NotImplementedError

    def _lane_lines(self, at: Place) -> list[Any]:
        return [minimum(at.start + lane, self.count - 1) for lane in range(at.width)]

    def reading(self, array: Pointer) -> Pointer:
        tile = local_array(self.dtype, TILE_BYTES // self.dtype.itemsize)
        self._copy_in(super().reading(array), tile)
        return tile

    @contextmanager
    def writing(self, array: Pointer) -> Iterator[Pointer]:
        tile = local_array(self.dtype, TILE_BYTES // self.dtype.itemsize)
        with super().writing(array):
            yield tile
        self._copy_out(array, tile)

    def _across(self, first: Any, stop: Any) -> Iterator[tuple[Element, Place]]:
        for position in loop(first, stop):
            for lines in self._statistic_places():
                yield (
                    Element(lines._replace(start=self.index(lines.start, position)), lines.load, None, position),
                    lines,
                )


class RowTile(Tile):
    """Lines along the last axis, each at least 128 bits long. They are transposed in registers."""

    def _blocks(self, array: Pointer, tile: Pointer) -> Iterator[tuple[list[Pointer], list[Pointer]]]:
        """The rows of each narrow block in the array, and its columns in the tile."""
        block = block_lanes(self.dtype)
        for at in self._statistic_places():
            rows = [array + (self.first_line + line) * self.length for line in self._lane_lines(at)]
            for position in cover(self.length, block):
                columns = [tile + self.index(at.start, position + i) for i in range(block)]
                yield [row + position for row in rows], columns

    def _copy_in(self, array: Pointer, tile: Pointer) -> None:
        for rows, columns in self._blocks(array, tile):
            for column, values in zip(columns, load_transposed(rows, len(columns))):
                store(column, values)

    def _copy_out(self, array: Pointer, tile: Pointer) -> None:
        for rows, columns in self._blocks(array, tile):
            store_transposed(rows, list(map(load, columns)))

    def sum(self, term: Term, slow: bool = False) -> Pointer:
        next_block = (self.first_line + self.lines.per_block) * self.length
        return super().sum(self._prefetching(term, next_block) if slow else term)


class ScatteredTile(Tile):
    """Any lines, moved element by element."""

    def __init__(self, number: Any, lines: Lines, like: Pointer) -> None:
        super().__init__(number, lines, like)
        self._line_starts = local_array(np.int64, MOST_LINES)
        column = Variable(self.first_line % lines.inner)
        start = Variable((self.first_line - column.value) * lines.length + column.value)
        for line in loop(self.count):
            self._line_starts[line] = start.value
            wraps = column.value + 1 == lines.inner
            start.value += where(wraps, 1 + (lines.length - 1) * lines.inner, 1)
            column.value = where(wraps, 0, column.value + 1)

    def _pairs(self, array: Pointer, tile: Pointer) -> Iterator[tuple[Pointer, Pointer]]:
        """Each element's address in the array and in the tile."""
        array, tile = (reinterpret(p, f"u{self.dtype.itemsize}") for p in (array, tile))  # integers move faster
        for at in self._statistic_places():
            starts = [self._line_starts[line] for line in self._lane_lines(at)]
            for position in loop(self.length):
                source, row = array + position * self.lines.inner, tile + self.index(at.start, position)
                for lane in reversed(range(at.width)):
                    yield source + starts[lane], row + lane

    def _copy_in(self, array: Pointer, tile: Pointer) -> None:
        for in_array, in_tile in self._pairs(array, tile):
            in_tile[0] = in_array[0]

    def _copy_out(self, array: Pointer, tile: Pointer) -> None:
        for in_array, in_tile in self._pairs(array, tile):
            in_array[0] = in_tile[0]
