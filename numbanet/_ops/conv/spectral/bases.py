"""What Winograd and the FFT have in common: a tile goes to a *spectrum*, where correlation is a product per point.

A transform is a named tuple whose `apply` is a routine, vectorised across `width` channels:

    analysis:   apply(transform, tile, cell_steps(steps, analyser.tile), width, spectrum)
    synthesis:  apply(transform, spectrum, width, sink, steps, extent)

A complex spectrum has its real and imaginary parts in separate rows, so its products are real matrix products too.
That of x has a third part: (re, im) and (im, -re) are then the two rows of multiplying by a conjugate.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ...._core.windows import ceil_div, round_up
from ...._primitives.product.copies import spread_out
from ...._primitives.product.costs import balanced
from ...._primitives.product.tasks import parts, split_task
from ...._runtime.jit import routine
from ...._simd import Pointer, minimum, traced
from ..problems import Four, Problem
from ..staging import Box, dot, output_steps, stage, volume
from ..windows import Boxes, Window, WindowPlan, box_choices

_WINDOW_BYTES = 48 << 10  # of the channels that are staged together, for the nearest cache


class Transforms(NamedTuple):
    of_x: Any
    of_w: Any
    of_dy: Any
    to_y: Any
    to_dw: Any


class Tile(NamedTuple):
    """Under dilation, a tile's outputs are as far apart as the taps, and the tiles interleave."""

    size: Four
    spacing: Four


@functools.lru_cache(1024)
def _count_tiles(size: Four, tile: Tile) -> int:
    """The product of `tile_counts`, of plain numbers."""
    return math.prod(
        [n // (outputs * gap) * gap + min(n % (outputs * gap), gap) for n, outputs, gap in zip(size, *tile)]
    )


class Basis(NamedTuple):
    tile: Tile
    points: int
    parts: int  # 1 if real, 2 if complex
    cycles: float  # of transforming one tile, a vector wide
    gain: float  # how much it amplifies roundings: see `noise`
    transforms: Callable[[], Transforms]
    flat_gain: float = 8

    @property
    def x_parts(self) -> int:
        return 2 * self.parts - 1

    def tiles(self, size: Four) -> int:
        return _count_tiles(size, self.tile)

    def boxes(self, outputs: Four, most: int, least: int = 1) -> Iterator[Boxes]:
        """Boxes of whole tiles, from `most` of them down to about `least`."""
        interleaved, reach = math.prod(self.tile.spacing), tuple(map(operator.mul, *self.tile))
        return box_choices(outputs, ceil_div(most, interleaved), reach, ceil_div(least, interleaved))


class Spectrum(NamedTuple):
    """data[point·point_step + part·part_step + row·pitch + channel]; a row is a tile, or a filter's input channel."""

    data: Any
    point_step: int
    part_step: int
    pitch: int


def new_spectrum(problem: Problem, allocate: Any, points: int, parts: int, rows: int, channels: int) -> Spectrum:
    pitch = round_up(channels, problem.lanes)
    point_step = spread_out(parts * rows * pitch, problem.dtype)
    return Spectrum(allocate(points * point_step, problem.dtype), point_step, rows * pitch, pitch)


@traced
def spectrum_at(spectrum: Spectrum, row: int, channel: int) -> Spectrum:
    return spectrum._replace(data=spectrum.data + row * spectrum.pitch + channel)


@traced
def with_rows(spectrum: Spectrum, rows: int) -> Spectrum:
    """Bring the parts together, so that their rows are evenly spaced."""
    return spectrum._replace(part_step=rows * spectrum.pitch)


@traced
def tile_counts(size: Four, tile: Tile) -> Four:
    return tuple(
        extent // (outputs * gap) * gap + minimum(extent % (outputs * gap), gap)
        for extent, outputs, gap in zip(size, *tile)
    )


@traced
def tile_at(index: int, box: Box, tile: Tile) -> Box:
    """A tile's first output within its box, and how many of its outputs lie in the box."""
    indices = split_task(index, *tile_counts(box.size, tile)[1:])
    first = tuple(i // gap * gap * outputs + i % gap for i, outputs, gap in zip(indices, *tile))
    return Box(
        first, tuple(minimum(parts(end - at, gap), outputs) for end, at, outputs, gap in zip(box.size, first, *tile))
    )


@traced
def cell_steps(steps: Four, tile: Tile) -> Four:
    return tuple(step * gap for step, gap in zip(steps, tile.spacing))


@traced
def tiles_before(box: Box, outputs: Four, tile: Tile) -> Any:
    """How many tiles the earlier boxes have."""
    before, own, whole = (tile_counts(size, tile) for size in (box.first, box.size, outputs))
    return sum(math.prod((*own[:axis], before[axis], *whole[axis + 1 :])) for axis in range(4))


class Analyser(NamedTuple):
    transform: Any
    tile: Tile
    window: Window
    chunk: int  # channels that are staged together
    scratch: Any


@routine
def analyse_box(analyser: Analyser, source: Pointer, channel: int, channels: int, box: Box, spectrum: Spectrum) -> None:
    """Transform every tile of a box, for `channels` channels from `channel` on."""
    window, transform, steps = analyser.window, analyser.transform, output_steps(analyser.window)
    for first in range(0, channels, analyser.chunk):
        width = min(analyser.chunk, channels - first)
        stage(window, source + (channel + first) * window.source_channel_step, box.first, width, analyser.scratch)
        for index in range(volume(tile_counts(box.size, analyser.tile))):
            tile = analyser.scratch + dot(tile_at(index, box, analyser.tile).first, steps)
            transform.apply(
                transform, tile, cell_steps(steps, analyser.tile), width, spectrum_at(spectrum, index, first)
            )


def _window(problem: Problem, boxes: Boxes, channels: int, of_x: bool) -> tuple[WindowPlan, int]:
    window = (WindowPlan.of_x if of_x else WindowPlan.of_y)(problem, boxes.size, 1)
    fitting = _WINDOW_BYTES // (window.pixels * problem.dtype.itemsize)
    chunk = balanced(
        channels, max(fitting, 2 * problem.lanes), 2 * problem.lanes if channels > problem.lanes else problem.lanes
    )
    return window.with_pitch(chunk), chunk


def new_analyser(problem: Problem, basis: Basis, transform: Any, boxes: Boxes, channels: int, of_x: bool) -> Analyser:
    window, chunk = _window(problem, boxes, channels, of_x)
    return Analyser(transform, basis.tile, window.window, chunk, window.scratch(problem, chunk))


def analysis_cycles(problem: Problem, basis: Basis, boxes: Boxes, channels: int, of_x: bool = True) -> float:
    window, chunk = _window(problem, boxes, channels, of_x)
    tiles = basis.tiles(problem.outputs) / boxes.total
    return (
        ceil_div(channels, chunk) * window.cycles(min(chunk, channels))
        + tiles * ceil_div(channels, problem.lanes) * basis.cycles
    )
