"""The stages in which a channel of the result needs only its own, or a few beside it, of the source."""

from collections.abc import Callable, Iterator

from ...._primitives.map.curves import clamp
from ...._primitives.product.copies import Matrix, copy_matrix
from ...._primitives.product.tasks import parts
from ...._runtime.jit import routine
from ...._simd import (
    TARGET,
    Pointer,
    Variable,
    Vector,
    broadcast,
    cases,
    either,
    fma,
    interleave,
    lane_numbers,
    lanes,
    load,
    loop,
    maximum,
    minimum,
    opaque,
    permute_lanes,
    spans,
    splat,
    store,
    traced,
    when,
    where,
)
from ...._simd.runs import fetch_ahead, filled, stream, times
from .links import CHANNELWISE_STRIDES, CHANNELWISE_WIDTHS, HEADER, HIGH, LOW, MIXES_LANES
from .records import Image, Region, Span, Stage

_COLOURS = 3  # the planes of most networks' input, too few to transpose in squares
_TILE_ROWS = TARGET.registers // 16  # of a wide kernel
_SHORT_TILE, LONG_TILE = 7, 8  # outputs in a row: enough sums to hide the latency of a multiply-add
OVERREACH = LONG_TILE * max(CHANNELWISE_STRIDES)


def _weave(x: Pointer, plane_step: int, pixels: int, y: Pointer) -> None:
    for i, live in spans(pixels, lanes(y)):
        for index, vector in enumerate(
            interleave([load(x + plane * plane_step + i, live) for plane in range(_COLOURS)])
        ):
            store(y + i * _COLOURS + index * lanes(y), vector)


def run_copy(source: Image, target: Image, region: Region) -> None:
    """A row's last vectors are filled with zeros, which later rows overwrite or which fall in the padding."""
    pixels, (first, _), channels = region.columns.size, region.channels, region.channels.size
    is_one_run = (source.channel_step == 1) & (source.pixel_step == channels) & (target.pixel_step == channels)
    is_planar_colour = (source.pixel_step == 1) & (channels == _COLOURS) & (target.pixel_step == _COLOURS)
    shape = where(is_one_run, 1, pixels), where(is_one_run, pixels, 1) * channels
    for sample, row in region.lines():
        x, y = (image.at(sample, row, region.columns.first) + first * image.channel_step for image in (source, target))
        for is_woven in either(is_planar_colour):
            if is_woven:
                _weave(x, source.channel_step, pixels, y)
            else:
                copy_matrix(Matrix(x, source.pixel_step, source.channel_step), *shape, y, target.pixel_step)


def run_gate(source: Image, gate: Image, target: Image, region: Region) -> None:
    for sample, row in region.lines():
        for column in loop(*region.columns):
            x, factors, y = (image.at(sample, row, column) + region.channels.first for image in (source, gate, target))
            for i, live in spans(region.channels.size, lanes(y)):
                fetch_ahead(x + i, lanes(y))
                store(y + i, load(x + i, live) * load(factors + i, live))


def run_norm(stage: Stage, image: Callable[[int], Image], region: Region, header: Pointer) -> None:
    width, target, low, high = lanes(header), image(stage.target), broadcast(header + LOW), broadcast(header + HIGH)
    first, pitch = Variable(0), parts(stage.filters, width) * width
    for number in loop(stage.source, stage.source + stage.sources):
        source, numbers = image(number), header + HEADER + first.value
        for sample, row in region.lines():
            for column in loop(*region.columns):
                x, y = source.at(sample, row, column), target.at(sample, row, column) + first.value
                for i, live in spans(source.channels, width):
                    fetch_ahead(x + i, width)
                    centre, gain, bias = (load(numbers + index * pitch + i, live) for index in range(3))
                    store(y + i, clamp(fma(load(x + i, live) - centre, gain, bias), low, high), live)
        first.value += source.channels


def _row_kinds(stage: Stage, height: int) -> Iterator[tuple[int, int, bool]]:
    """Trace the body for each number of taps and each stride along a row, and for groups if they can be mixed."""
    for mixes in either(MIXES_LANES and stage.mixed > 1):
        for taps in CHANNELWISE_WIDTHS[:1] if mixes else cases(stage.column_taps, CHANNELWISE_WIDTHS[height > 1 :]):
            for stride in cases(stage.column_stride, CHANNELWISE_STRIDES):
                yield taps, stride, mixes


def _sum_tile(source: Image, top: int, w: Pointer, stage: Stage, height: int, length: int) -> list[list[Vector]]:
    """Each input is loaded once for a row of outputs, and serves all of them that see it.

    In groups, each of a group's channels in turn is spread over all that group's lanes.
    """
    width, tile = lanes(w), [[Variable(splat(0, w)) for _ in range(length)] for _ in range(height)]
    for taps, stride, mixes in _row_kinds(stage, height):
        mixed = stage.mixed if mixes else 1
        for row in loop(stage.row_taps):
            for channel in times(mixed):
                weights = [load(w + ((row * taps + tap) * mixed + channel) * width) for tap in range(taps)]
                pixels = [source.at(0, top + row * stage.row_dilation + i * stage.row_stride, 0) for i in range(height)]
                picks = (lane_numbers(w) & -mixed) + channel
                for column in range((length - 1) * stride + taps):
                    for pixel, sums in zip(pixels, tile):
                        value = permute_lanes(load(pixel), picks) if mixes else load(pixel)
                        for output, total in enumerate(sums):
                            if 0 <= (tap := column - output * stride) < taps:
                                total.value = fma(value, weights[tap], total.value)
                    pixels = [opaque(pixel + source.pixel_step) for pixel in pixels]
    bias = load(w + stage.depth * width)
    return [[total.value + bias for total in sums] for sums in tile]


def _write_row(tile: list[Vector], y: Pointer, step: int, pixels: int, live: int) -> None:
    for is_whole in either((pixels >= len(tile)) & (live >= lanes(y))):
        place = y
        for index, vector in enumerate(tile):
            with when(is_whole or index < pixels):
                store(place, vector, None if is_whole else live)
            place = opaque(place + step)


def _sweep_down(
    x: Image, y: Image, w: Pointer, stage: Stage, rows: Span, length: int
) -> Iterator[tuple[Pointer, list[Vector]]]:
    """Where each row of a column of tiles goes, and its sums. Narrow kernels wait for the cache, not for their sums."""
    is_busy = (stage.column_taps > CHANNELWISE_WIDTHS[0]) | (stage.mixed > 1)
    paired = rows.first + where(is_busy & (_TILE_ROWS > 1), rows.size - rows.size % _TILE_ROWS, 0)
    for height, span in [(_TILE_ROWS, (rows.first, paired))] * (_TILE_ROWS > 1) + [(1, (paired, rows.stop))]:
        for row in loop(*span, height):
            for index, sums in enumerate(
                _sum_tile(x, row * stage.row_stride - stage.top_padding, w, stage, height, length)
            ):
                yield y.at(0, row + index, 0), sums


@traced
def _run_channelwise(stage: Stage, source: Image, target: Image, region: Region, header: Pointer) -> None:
    width, columns, low, high = lanes(header), region.columns, broadcast(header + LOW), broadcast(header + HIGH)
    for is_short in either(parts(columns.size, _SHORT_TILE) == parts(columns.size, LONG_TILE)):
        length = _SHORT_TILE if is_short else LONG_TILE
        for sample in loop(*region.samples):
            for start in loop(*columns, length):
                column = maximum(minimum(start, columns.stop - length), columns.first)
                left = column * stage.column_stride - stage.left_padding
                for channel in loop(*region.channels, width):
                    x, y = (
                        image._replace(data=image.at(sample, 0, at) + channel)
                        for image, at in ((source, left), (target, column))
                    )
                    w, live = header + HEADER + channel * (stage.depth + 1), region.channels.stop - channel
                    for place, sums in _sweep_down(x, y, w, stage, region.rows, length):
                        _write_row([clamp(total, low, high) for total in sums], place, y.pixel_step, columns.size, live)


@routine
def run_channelwise(stage: Stage, source: Image, target: Image, region: Region, header: Pointer) -> None:
    """The source is a buffer, of which a tile may read up to OVERREACH pixels beyond the end."""
    _run_channelwise(stage, source, target, region, header)


def add_rows(source: Image, target: Image, region: Region, band: int, factor: float) -> None:
    """target[sample, row, band] = factor · the sum of that row of the region."""
    for sample, row in region.lines():
        for at in stream(region.channels.size, source.data):
            total = Variable(filled(0, source.data, at.width))
            for column in loop(*region.columns):
                x = at.load(source.at(sample, row, column) + region.channels.first)
                total.value = fma(x, factor, total.value)
            at.store(target.at(sample, row, band) + region.channels.first, total.value)
