"""Fills a box's window from the input, and writes a box out: the only code that knows data formats and padding."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ..._primitives.map.stores import Finish, finish_rows
from ..._primitives.product.copies import Matrix, copy_matrix, transposed, write_matrix, zero_matrix
from ..._primitives.product.sinks import Sink, plain_sink, sink_at, with_shared_bias
from ..._runtime.jit import routine
from ..._simd import Pointer, Variable, cases, either, loop, maximum, minimum, traced, when, where
from .problems import Correlation, Four, Strides
from .windows import Boxes, Window, WindowAxis


class Box(NamedTuple):
    first: Four
    size: Four


@traced
def box_at(boxes: Boxes, index: int) -> Box:
    first: list[Any] = []
    for outputs, size in zip(reversed(boxes.outputs), reversed(boxes.size)):
        count = (outputs + size - 1) // size
        first.insert(0, index % count * size)
        index = index // count
    return Box(tuple(first), tuple(minimum(n - at, size) for n, at, size in zip(boxes.outputs, first, boxes.size)))


@traced
def dot(indices: Four, steps: Four) -> Any:
    return sum(index * step for index, step in zip(indices, steps))


@traced
def volume(size: Four) -> Any:
    return size[0] * size[1] * size[2] * size[3]


@traced
def dense_steps(size: Four, pitch: int) -> Four:
    """The steps of a box whose pixels follow each other, `pitch` apart."""
    return pitch * size[3] * size[2] * size[1], pitch * size[3] * size[2], pitch * size[3], pitch


@traced
def output_steps(window: Window) -> Four:
    return tuple(axis.output_step for axis in window.axes)


def grid(sizes: Any) -> Iterator[tuple[Any, ...]]:
    """Nested run-time loops over every index below `sizes`."""
    if not sizes:
        yield ()
        return
    for index in loop(sizes[0]):
        for rest in grid(sizes[1:]):
            yield index, *rest


@traced
def list_offsets(size: Four, steps: Four, offsets: Pointer) -> None:
    """The offset of each pixel of a box, in row-major order."""
    cursor = Variable(offsets)
    for pixel in grid(size):
        cursor.value[0] = dot(pixel, steps)
        cursor.value += 1


def _source_index(position: Any, size: Any, mode: Any) -> Any:
    """The input cell that a position shows, or -1 for a zero. The modes are numbered as in PADDING_MODES."""
    index = Variable(position)
    with when((position < 0) | (position >= size)):
        for kind in cases(mode, range(5)):
            mirrored = where(position < 0, -1 - position, position)
            if kind == 0:
                index.value = -1
            elif kind == 1:
                period = maximum(2 * size - 2, 1)
                index.value = minimum(abs(position) % period, period - abs(position) % period)
            elif kind == 2:
                index.value = minimum(mirrored % (2 * size), 2 * size - 1 - mirrored % (2 * size))
            elif kind == 3:
                index.value = where(position < 0, 0, size - 1)
            else:
                index.value = where(position < 0, size - 1 - mirrored % size, position % size)
    return index.value


def _origin(axis: WindowAxis, first: Any, phase: Any) -> Any:
    return first * axis.stride - axis.before + phase * axis.phase_step


def _lines(window: Window, first: Four, index: int = 0) -> Iterator[tuple[Any, Any]]:
    """For each line of the window, its offset in the source and whether it lies there at all."""
    if index == 3:
        yield 0, True
        return
    axis = window.axes[index]
    for phase, cell in grid((axis.phases, axis.length)):
        source = _source_index(_origin(axis, first[index], phase) + cell * axis.step, axis.size, window.padding_mode)
        for offset, is_inside in _lines(window, first, index + 1):
            yield offset + source * axis.source_step, (source >= 0) & is_inside


def visit_window(window: Window, source: Pointer, first: Four, fill: Callable[..., None]) -> None:
    """Go through a box's window in order: `fill(cells, start)` for a run of the source, `fill(cells)` for zeros."""
    axis = window.axes[3]
    for offset, is_inside in _lines(window, first):
        for phase in loop(axis.phases):
            origin = _origin(axis, first[3], phase)

            def cells_below(position: Any, origin: Any = origin) -> Any:
                return minimum((maximum(position - origin, 0) + axis.step - 1) // axis.step, axis.length)

            start, stop = where(is_inside, cells_below(0), 0), where(is_inside, cells_below(axis.size), 0)
            for is_constant in either((window.padding_mode == 0) | ~is_inside):

                def pad(low: Any, high: Any, is_constant: bool = is_constant, at: Any = (offset, origin)) -> None:
                    if is_constant:
                        fill(high - low)
                        return
                    for cell in loop(low, high):
                        index = _source_index(at[1] + cell * axis.step, axis.size, window.padding_mode)
                        fill(cell - cell + 1, source + at[0] + index * axis.source_step)

                pad(0, start)
                fill(stop - start, source + offset + (origin + start * axis.step) * axis.source_step)
                pad(stop, axis.length)


@traced
def _stage(window: Window, source: Pointer, first: Four, channels: int, target: Pointer) -> None:
    axis, cursor, planar = window.axes[3], Variable(target), window.channel_step != 1
    pitch = where(planar, window.channel_step, axis.cell_step)

    def fill(cells: Any, start: Pointer | None = None) -> None:
        """Put the next cells in place: in this order, since each copy may run over into what follows."""
        rows, columns = where(planar, channels, cells), where(planar, cells, channels)
        with when(cells > 0):
            if start is None:
                zero_matrix(rows, columns, cursor.value, pitch)
            else:
                by_cell, by_channel = axis.step * axis.source_step, window.source_channel_step
                packed = ~planar & (by_cell == channels) & (by_channel == 1) & (pitch == channels)
                matrix = Matrix(start, where(planar, by_channel, by_cell), where(planar, by_cell, by_channel))
                copy_matrix(matrix, where(packed, 1, rows), where(packed, rows * columns, columns), cursor.value, pitch)
        cursor.value += cells * axis.cell_step

    visit_window(window, source, first, fill)


@routine
def stage(window: Window, source: Pointer, first: Four, channels: int, target: Pointer) -> None:
    """Copy `channels` channels from `source` on into the window of the box that begins at output `first`."""
    _stage(window, source, first, channels, target)


@traced
def _write_box(canvas: Pointer, source: Strides, size: Four, channels: int, sink: Sink, target: Strides) -> None:
    # Lines that follow each other on both sides are written as one.
    joined = (source.pixel[2] == size[3] * source.pixel[3]) & (target.pixel[2] == size[3] * target.pixel[3])
    length = where(joined, size[2] * size[3], size[3])
    for line in grid((size[0], size[1], where(joined, 1, size[2]))):
        pixels = Matrix(canvas + dot(line, source.pixel), source.pixel[3], source.channel)
        place, steps = sink_at(sink, dot(line, target.pixel), 0), (target.pixel[3], target.channel)
        for channels_last in either((target.channel == 1) & (channels > 1)):
            if channels_last:
                write_matrix(pixels, length, channels, place, steps)
            else:
                write_matrix(transposed(pixels), channels, length, with_shared_bias(place), steps[::-1])


@routine
def write_box(canvas: Pointer, source: Strides, size: Four, channels: int, sink: Sink, target: Strides) -> None:
    """Pass a box of sums through a sink, in whatever layout that has."""
    _write_box(canvas, source, size, channels, sink, target)


@traced
def place_of(sink: Sink, strides: Strides, box: Box, channel: int) -> Sink:
    return sink_at(sink, dot(box.first, strides.pixel) + channel * strides.channel, channel)


class Output(NamedTuple):
    """Where a kernel's sums go. If that is not laid out as the kernel writes, they go to `canvas` first."""

    sink: Sink
    strides: Strides
    canvas: Any
    uses_canvas: bool
    finish: Finish[Any]


def output_for(problem: Correlation, boxes: Boxes, channels: int, canvas_size: int, uses_canvas: bool) -> Output:
    """For a kernel that closes each box once, for so many `channels` at a time."""
    strides, (*_, lines, run) = problem.y_strides, map(min, boxes.size, boxes.outputs)
    if strides.pixel[2] == run * strides.pixel[3]:
        run *= lines
    if strides.channel == 1:
        run = channels * run if channels == strides.pixel[3] else channels
    canvas = problem.program.scratch(canvas_size * uses_canvas + problem.lanes, problem.dtype)
    return Output(problem.sink, strides, canvas, uses_canvas, problem.finish(run))


@traced
def open_box(output: Output, box: Box, channel: int, canvas: Strides) -> tuple[Sink, Strides]:
    """The sink and strides to which a box is written, from `channel` on. `close_box` must follow."""
    direct = place_of(output.sink, output.strides, box, channel)
    choose = lambda indirect, straight: where(output.uses_canvas, indirect, straight)  # noqa: E731
    steps = tuple(map(choose, canvas.pixel, output.strides.pixel))
    return Sink(*map(choose, plain_sink(output.canvas), direct)), Strides(
        steps, choose(canvas.channel, output.strides.channel)
    )


@traced
def _finish_box(finish: Finish[Pointer], start: Pointer, size: Four, channels: int, strides: Strides) -> None:
    joined, is_last = strides.pixel[2] == size[3] * strides.pixel[3], strides.channel == 1
    length = where(joined, size[2] * size[3], size[3])
    rows, columns = where(is_last, length, channels), where(is_last, channels, length)
    for line in grid((size[0], size[1], where(joined, 1, size[2]))):
        first = start + dot(line, strides.pixel)
        finish_rows(finish, first, rows, where(is_last, strides.pixel[3], strides.channel), columns)


@routine
def finish_box(finish: Finish[Pointer], start: Pointer, size: Four, channels: int, strides: Strides) -> None:
    _finish_box(finish, start, size, channels, strides)


@traced
def close_box(output: Output, box: Box, channel: int, channels: int, canvas: Strides) -> None:
    sink = place_of(output.sink, output.strides, box, channel)
    with when(output.uses_canvas):
        write_box(output.canvas, canvas, box.size, channels, sink, output.strides)
    with when(output.finish.entry != 0):
        finish_box(output.finish, sink.data, box.size, channels, output.strides)
