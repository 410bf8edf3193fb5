"""A dense stage: a product whose pixels are listed by their addresses, and whose terms by their offsets from those.

So one loop reads strided, padded, concatenated and upsampled images where they lie, and writes into padded ones.
"""

from collections.abc import Callable
from typing import Generic, NamedTuple

from ...._core.tensors import Array
from ...._primitives.map.curves import clamp
from ...._primitives.product.tasks import parts
from ...._primitives.product.tile import TILE_ROWS, TILE_VECTORS
from ...._runtime.jit import routine
from ...._simd import (
    CACHE_LINE,
    Pointer,
    Variable,
    Vector,
    address_of,
    broadcast,
    cases,
    either,
    fetch,
    fma,
    lane_numbers,
    lanes,
    load,
    loop,
    maximum,
    minimum,
    opaque,
    pointer_at,
    prefetch,
    splat,
    store,
    traced,
    when,
    where,
)
from .links import HEADER, HIGH, LOW
from .records import NO_IMAGE, Image, Region, Span, Stage

TALLEST_TILE = 8  # pixels; each takes a register for its address
_LEAD, _FETCHED_TERMS = 32, 256  # how many pixels ahead those of an array are fetched, and how much of each
_UNROLL = 4
_FETCHED_LINES = 2  # of the next panel, in each turn of the loop


class Lists(NamedTuple, Generic[Array]):
    """Scratch memory, of 64-bit words."""

    offsets: Array
    depths: Array  # of each source
    addresses: Array  # of the targets, then of the addends, then of each source
    pitch: int  # from one list of addresses to the next


class Panel(NamedTuple):
    weights: Pointer
    depth: int
    filter: int
    filters: int
    channel: int  # the group's first
    remaining: int  # of the chain's weights, from here on
    is_first: bool  # to read the pixels, which may then be far from the core


def tile_height(vectors: int) -> int:
    return min(TILE_ROWS * TILE_VECTORS // vectors, TALLEST_TILE)


def _sum_tile(
    lists: Lists[Pointer], sources: int, first: int, height: int, panel: Panel, vectors: int, ahead: Callable[[], None]
) -> list[list[Vector]]:
    width, row = lanes(panel.weights), Variable(panel.weights)
    sums = [[Variable(splat(0, panel.weights)) for _ in range(vectors)] for _ in range(height)]
    for source in loop(sources):
        addresses, depth = lists.addresses + (2 + source) * lists.pitch + first, lists.depths[source]
        pixels = [opaque(pointer_at(addresses[i], panel.weights.dtype) + panel.channel) for i in range(height)]
        offset = Variable(lists.offsets)
        for terms, turns in (_UNROLL, depth // _UNROLL), (1, depth % _UNROLL):
            for _ in loop(turns):
                if terms == _UNROLL:
                    ahead()
                for term in range(terms):
                    weights = [load(row.value + (term * vectors + vector) * width) for vector in range(vectors)]
                    for pixel, totals in zip(pixels, sums):
                        value = broadcast(pixel + offset.value[term])
                        for weight, total in zip(weights, totals):
                            total.value = fma(value, weight, total.value)
                row.value, offset.value = row.value + terms * vectors * width, offset.value + terms
    biases = [load(row.value + vector * width) for vector in range(vectors)]
    return [[total.value + bias for total, bias in zip(totals, biases)] for totals in sums]


def _write_tile(
    tile: list[list[Vector]], lists: Lists[Pointer], first: int, panel: Panel, adds: bool, header: Pointer
) -> None:
    width, low, high = lanes(header), broadcast(header + LOW), broadcast(header + HIGH)
    starts = range(0, len(tile[0]) * width, width)
    lives = [None] * (len(starts) - 1) + [panel.filters - starts[-1]]
    for has_addend in either(adds):
        for row, sums in enumerate(tile):
            target, addend = (
                pointer_at(lists.addresses[list_start + first + row], header.dtype) + panel.filter
                for list_start in (0, lists.pitch)
            )
            for start, live, total in zip(starts, lives, sums):
                y = total + load(addend + start, live) if has_addend else total
                store(target + start, clamp(y, low, high), live)


def _fetch_pixels(lists: Lists[Pointer], sources: int, first: int, height: int, panel: Panel) -> None:
    """The CPU runs ahead in a long pixel by itself, but not in the many short streams of a tile."""
    dtype = panel.weights.dtype
    line = CACHE_LINE // dtype.itemsize
    for source in loop(where(panel.is_first, sources, 0)):
        addresses = lists.addresses + (2 + source) * lists.pitch + first
        for term in loop(0, minimum(lists.depths[source], _FETCHED_TERMS), line):
            for pixel in range(height):
                prefetch(pointer_at(addresses[pixel], dtype) + panel.channel + lists.offsets[term])


@traced
def _multiply_pixels(
    lists: Lists[Pointer], sources: int, pixels: int, panel: Panel, adds: bool, header: Pointer
) -> None:
    width, line = lanes(header), CACHE_LINE // header.dtype.itemsize
    for vectors in cases(parts(panel.filters, width), range(1, TILE_VECTORS + 1)):
        tallest, size = tile_height(vectors), (panel.depth + 1) * vectors * width
        # Nothing is fetched beyond the weights: where no page is, each try costs a walk through the page tables.
        tiles, first = parts(pixels, tallest), Variable(0)
        wanted = minimum(panel.remaining - size - _FETCHED_LINES * line, size)
        upcoming, turns = Variable(panel.weights + where(wanted > 0, size, 0)), tiles * parts(panel.depth, _UNROLL)
        step = minimum(maximum(wanted, 0) // turns, _FETCHED_LINES * line)

        def ahead(upcoming: Variable = upcoming, step: int = step) -> None:
            fetch(upcoming.value, _FETCHED_LINES * line)
            upcoming.value += step

        for index in loop(tiles):
            _fetch_pixels(lists, sources, minimum(first.value + _LEAD, pixels - 1), tallest, panel)
            for is_tall in either(index < pixels - tiles * (tallest - 1)):
                height = tallest - (not is_tall)
                tile = _sum_tile(lists, sources, first.value, height, panel, vectors, ahead)
                _write_tile(tile, lists, first.value, panel, adds, header)
                first.value += height


@routine
def multiply_pixels(
    lists: Lists[Pointer], sources: int, pixels: int, panel: Panel, adds: bool, header: Pointer
) -> None:
    """The lists go on beyond `pixels` with the last one again, so that every tile is whole."""
    _multiply_pixels(lists, sources, pixels, panel, adds, header)


def _list_pixels(addresses: Pointer, image: Image, region: Region, strides: tuple[int, int], before: Span) -> None:
    cursor, width, size = Variable(addresses), lanes(addresses), image.data.dtype.itemsize
    for sample, row in region.lines():
        start = address_of(image.at(sample, (row * strides[0] - before[0]) >> image.shift, 0))
        for index in loop(0, region.columns.size, width):
            columns = (lane_numbers(addresses) + (region.columns.first + index)) * strides[1] - before[1]
            store(cursor.value + index, (columns >> image.shift) * (image.pixel_step * size) + start)
        cursor.value += region.columns.size
    for index in range(0, TALLEST_TILE, width):
        store(cursor.value + index, cursor.value[-1])


def _list_terms(offsets: Pointer, stage: Stage, image: Image, channels: int) -> None:
    cursor = Variable(offsets)
    for row in loop(stage.row_taps):
        for column in loop(stage.column_taps):
            tap = row * stage.row_dilation * image.row_step + column * stage.column_dilation * image.pixel_step
            for channel in loop(0, channels, lanes(offsets)):
                store(cursor.value + channel, lane_numbers(offsets) + (tap + channel))
            cursor.value += channels


def run_dense(
    stage: Stage,
    image: Callable[[int], Image],
    region: Region,
    panels: Span,
    header: Pointer,
    stored: int,
    lists: Lists[Pointer],
) -> None:
    """Only a pointwise stage has several sources, whose terms are then the first of one list."""
    taps, width = stage.row_taps * stage.column_taps, lanes(header)
    channels, adds = stage.depth // taps, stage.extra != NO_IMAGE
    _list_terms(lists.offsets, stage, image(stage.source), channels)
    for index in loop(2 + stage.sources):
        is_source = index >= 2
        number = where(is_source, stage.source + index - 2, where(index == 0, stage.target, stage.extra))
        strides = where(is_source, stage.row_stride, 1), where(is_source, stage.column_stride, 1)
        before = Span(where(is_source, stage.top_padding, 0), where(is_source, stage.left_padding, 0))
        with when(number != NO_IMAGE):
            _list_pixels(lists.addresses + index * lists.pitch, image(number), region, strides, before)
    for source in loop(stage.sources):
        lists.depths[source] = image(stage.source + source).channels // stage.groups * taps
    pixels = region.samples.size * region.rows.size * region.columns.size
    for panel in loop(*panels):
        group, first = panel // stage.panels, stage.first_filter(panel, header)
        column = group * parts(stage.filters, width) * width + first - group * stage.filters
        start, filters = HEADER + column * (stage.depth + 1), stage.first_filter(panel + 1, header) - first
        place = Panel(
            header + start,
            stage.depth,
            first,
            filters,
            group * channels,
            stored - start,
            (panel == panels.first) & (stage.source == 0),
        )
        multiply_pixels(lists, stage.sources, pixels, place, adds, header)
