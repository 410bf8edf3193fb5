"""A window that slides along one axis, and how `stride`, `padding` and `dilation` describe it."""

from typing import Any, NamedTuple

from .enums import PadMode
from .options import LARGEST_SIZE, is_integer, is_sequence, read_enum, read_integer, read_sizes
from .sizes import is_below, is_open, larger_size, smaller_size


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


class Axis(NamedTuple):
    """Output o reads the inputs o·stride - before + t·dilation, for each tap t below `kernel`."""

    size: int = 1
    outputs: int = 1
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1


def padding_widths(padding: Any, axes: list[Axis]) -> list[tuple[int, int]]:
    """(before, after) for each axis, from any form of `padding`."""
    if is_integer(padding) or is_open(padding):
        padding = [padding] * len(axes)
    if is_sequence(padding):
        pairs = [entry if is_sequence(entry) else (entry, entry) for entry in padding]
        if len(pairs) != len(axes) or any(len(pair) != 2 for pair in pairs):
            raise ValueError(
                f"padding must have an integer or a (before, after) pair for each of {len(axes)} spatial axes, "
                f"not {padding!r}"
            )
        return [(read_integer("padding", before, 0), read_integer("padding", after, 0)) for before, after in pairs]
    if not isinstance(padding, str | PadMode):
        raise TypeError(f"padding must be an integer, one entry per spatial axis, a PadMode or a name, not {padding!r}")
    mode = read_enum("padding", padding, PadMode, also={"same_lower": "same_lower", "causal": "causal"})
    return [_named_padding(mode, axis) for axis in axes]


def _named_padding(mode: PadMode | str, axis: Axis) -> tuple[int, int]:
    if mode is PadMode.FULL or mode == "causal":
        return axis.span - 1, axis.span - 1 if mode is PadMode.FULL else 0
    if mode is PadMode.SAME or mode == "same_lower":
        total = larger_size((ceil_div(axis.size, axis.stride) - 1) * axis.stride + axis.span - axis.size, 0)
        before = total // 2 if mode is PadMode.SAME else total - total // 2
        return before, total - before
    return 0, 0


def read_unpadded_axes(spatial: tuple[int, ...], kernel: Any, stride: Any, dilation: Any) -> list[Axis]:
    rank = len(spatial)
    sizes = (
        read_sizes("kernel", kernel, rank),
        read_sizes("stride", stride, rank),
        read_sizes("dilation", dilation, rank),
    )
    axes = [Axis(size, 0, *window) for size, *window in zip(spatial, *sizes)]
    if any(is_below(LARGEST_SIZE, axis.span) for axis in axes):
        raise ValueError(f"kernel {sizes[0]} with dilation {sizes[2]} spans more than 2**48 cells")
    return axes


def read_axes(
    spatial: tuple[int, ...], kernel: Any, stride: Any, padding: Any, dilation: Any, *, ceil: bool = False
) -> tuple[Axis, ...]:
    """The window along each spatial axis. `ceil` keeps a last, partial window unless it starts beyond the data."""
    unpadded, axes = read_unpadded_axes(spatial, kernel, stride, dilation), []
    for number, (axis, (before, after)) in enumerate(zip(unpadded, padding_widths(padding, unpadded))):
        room = axis.size + before + after - axis.span
        outputs = (ceil_div(room, axis.stride) if ceil else room // axis.stride) + 1
        if ceil:
            starting_in_time = ceil_div(axis.size + before, axis.stride)
            outputs = larger_size(smaller_size(outputs, starting_in_time), room // axis.stride + 1)
        if is_below(outputs, 1):
            raise ValueError(
                f"the kernel spans {axis.span} cells along spatial axis {number}, "
                f"but the input has only {axis.size + before + after} there, padding included"
            )
        axes.append(Axis(axis.size, outputs, axis.kernel, axis.stride, axis.dilation, before, after))
    return tuple(axes)


def three_axes(axes: tuple[Axis, ...]) -> tuple[Axis, ...]:
    """Lift one or two axes to (depth, height, width), so that one kernel serves every rank."""
    return (Axis(),) * (3 - len(axes)) + axes
