"""Where sums go, and what is done to them on the way: clamp(scale·sum + bias + addend_scale·addend)."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

from ..._simd import (
    Pointer,
    Variable,
    Vector,
    broadcast,
    convert,
    either,
    fma,
    load,
    maximum,
    minimum,
    splat,
    store,
    traced,
    when,
    where,
)

# Whether a vector's lanes have a bias each, or share one.
NO_BIAS, BIAS_BY_LANE, BIAS_SHARED = range(3)


class Sink(NamedTuple):
    data: Any
    addend: Any  # laid out like `data`; not read if addend_scale is 0
    bias: Any
    bias_kind: int = NO_BIAS
    scale: float = 1.0
    addend_scale: float = 0.0
    low: float = -math.inf
    high: float = math.inf


class IntegerSink(NamedTuple):
    """Takes exact int32 sums, and has a compiled formula of them stored: see `integers.stores`."""

    micro_kernel: Callable[..., None]
    zero_point: Any  # the left operand's: one byte, whose bits in `flip` are flipped as those of the operand were
    flip: int
    entry: int
    data: Any  # the formula's result, and its other inputs; only their addresses count
    inputs: tuple[Any, ...]
    # Where the product's first cell lies in the result.
    cell: int = 0
    column: int = 0
    # So many of the left operand's first rows have only zeros in their first run, and of its last rows in their last.
    blank_rows: tuple[int, int] | None = None


AnySink = Sink | IntegerSink
SomeSink = TypeVar("SomeSink", Sink, IntegerSink)


@traced
def plain_sink(data: Any) -> Sink:
    return Sink(data, data, data)


@traced
def adding_sink(data: Pointer, adds: bool) -> Sink:
    """Adds to `data`, or else overwrites it."""
    return Sink(data, data, data, addend_scale=where(adds, 1.0, 0.0))


@traced
def sink_at(sink: SomeSink, offset: int, bias_offset: int) -> SomeSink:
    if isinstance(sink, IntegerSink):
        return sink._replace(cell=sink.cell + offset, column=sink.column + bias_offset)
    return sink._replace(data=sink.data + offset, addend=sink.addend + offset, bias=sink.bias + bias_offset)


@traced
def sink_from(sink: SomeSink, offset: int, row: int, column: int) -> SomeSink:
    """`sink_at` for the cell in this row and column of a product."""
    return sink_at(sink, offset, where(isinstance(sink, Sink) and sink.bias_kind == BIAS_SHARED, row, column))


@traced
def with_shared_bias(sink: Sink) -> Sink:
    """For stores whose lanes run along something other than the bias's axis."""
    return sink._replace(bias_kind=where(sink.bias_kind == NO_BIAS, NO_BIAS, BIAS_SHARED))


@traced
def partial_sink(sink: SomeSink, is_first: bool, is_last: bool) -> SomeSink:
    """For one of several passes over a sum: the first adds the extras, the others accumulate, the last clamps."""
    if isinstance(sink, IntegerSink):  # which has only one
        return sink
    return sink._replace(
        addend=where(is_first, sink.addend, sink.data),
        addend_scale=where(is_first, sink.addend_scale, 1.0),
        bias_kind=where(is_first, sink.bias_kind, NO_BIAS),
        low=where(is_last, sink.low, -math.inf),
        high=where(is_last, sink.high, math.inf),
    )


def is_plain(sink: Sink) -> Any:
    unclamped = (sink.low == -math.inf) & (sink.high == math.inf)
    return unclamped & (sink.bias_kind == NO_BIAS) & (sink.scale == 1) & (sink.addend_scale == 0)


def bias_vector(sink: Sink, first_lane: Any, shared_index: Any, live: Any = None) -> Vector:
    """The bias of a vector: by lane from `first_lane` on, shared from `shared_index`, or zeros."""
    bias = Variable(splat(0, sink.data))
    with when(sink.bias_kind == BIAS_BY_LANE):
        bias.value = load(sink.bias + first_lane, live)
    with when(sink.bias_kind == BIAS_SHARED):
        bias.value = broadcast(sink.bias + shared_index)
    return bias.value


def _put(target: Pointer, y: Vector, live: Any) -> None:
    if y.lanes:
        store(target, y, live)
    else:
        target[0] = y


def writers(sink: Sink, *, with_shortcut: bool = False) -> Iterator[Callable[..., None]]:
    """Trace the body with an addend and without, giving it `write(offset, sums, bias, live=None)`.

    `with_shortcut` traces it once more, for a sink that changes nothing.
    """
    for is_bare in either(with_shortcut and is_plain(sink)):
        if is_bare:
            yield lambda offset, sums, bias, live=None: _put(sink.data + offset, sums, live)
        else:
            yield from _changing_writers(sink)


def _changing_writers(sink: Sink) -> Iterator[Callable[..., None]]:
    scale, addend_scale, low, high = (
        convert(x, sink.data) for x in (sink.scale, sink.addend_scale, sink.low, sink.high)
    )
    for has_addend in either(sink.addend_scale != 0):

        def write(offset: Any, sums: Vector, bias: Vector, live: Any = None, has_addend: bool = has_addend) -> None:
            y = fma(sums, scale, bias)
            if has_addend:
                y = fma(load(sink.addend + offset, live) if y.lanes else sink.addend[offset], addend_scale, y)
            _put(sink.data + offset, minimum(maximum(y, low), high), live)

        yield write
