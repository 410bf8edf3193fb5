"""What the planner tells the kernel. Stages and images are rows of a table, so one kernel runs them all."""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

from ...._primitives.product.tasks import parts
from ...._simd import Pointer, lanes, loop, minimum

Record = TypeVar("Record", "Image", "Stage")
NO_IMAGE = -1


class Image(NamedTuple):
    """In the table, `data` is the number of an array, and `offset` a place in it."""

    data: Any
    offset: int
    channels: int
    sample_step: int
    row_step: int
    pixel_step: int
    shift: int = 0  # each pixel stands for a square of them, whose side is 1 << shift
    channel_step: int = 1  # only a plain copy reads any other

    def at(self, sample: int, row: int, column: int) -> Pointer:
        return self.data + (sample * self.sample_step + row * self.row_step + column * self.pixel_step)


class Stage(NamedTuple):
    kind: int
    # The numbers of images. The sources follow each other, and `extra` is a gate's factors or a product's addend.
    source: int
    sources: int
    extra: int
    target: int
    height: int
    width: int
    filters: int  # of a group
    groups: int
    panels: int  # of a group
    blocks: int  # of panels, each for a task of its own
    weights: int
    depth: int
    mixed: int
    curve: int  # the entry of a finish, or 0
    row_taps: int
    row_stride: int
    row_dilation: int
    top_padding: int
    column_taps: int
    column_stride: int
    column_dilation: int
    left_padding: int

    def first_filter(self, panel: int, like: Pointer) -> int:
        vector = panel % self.panels * parts(self.filters, lanes(like)) // self.panels
        return panel // self.panels * self.filters + minimum(vector * lanes(like), self.filters)


def record_at(kind: type[Record], table: Pointer, number: int) -> Record:
    return kind(*[table[number * len(kind._fields) + field] for field in range(len(kind._fields))])


class Span(NamedTuple):
    first: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.first


class Region(NamedTuple):
    """The part of its result that a stage computes at one time."""

    samples: Span
    rows: Span
    columns: Span
    channels: Span

    def lines(self) -> Iterator[tuple[int, int]]:
        for sample in loop(*self.samples):
            for row in loop(*self.rows):
                yield sample, row


class Split(NamedTuple):
    """A task is so many samples, rows and columns of the result, and one of the blocks."""

    samples: int
    rows: int
    columns: int
    blocks: int
    strip: int  # rows; all of the task's, if it has several samples
