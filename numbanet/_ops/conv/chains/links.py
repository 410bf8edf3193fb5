"""What a chain is before any size is known: its links, and their packed weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...._core.constants import shared
from ...._core.windows import ceil_div
from ...._primitives.map.curves import CLAMP, Curve
from ...._primitives.product.activation import FusedActivation
from ...._primitives.product.tile import TILE_VECTORS
from ...._runtime.memory import aligned_empty
from ...._simd import TARGET, lanes

COPY, GATE, NORM, DENSE, CHANNELWISE = KINDS = range(5)
CHANNELWISE_WIDTHS, CHANNELWISE_STRIDES = (3, 5, 7), (1, 2)  # along a row, where the taps are unrolled
MIXES_LANES = TARGET.vector_bytes > 16  # with fewer lanes, a dense link wastes few of them on any group
LONGEST_REACH = 64  # of a window, its stride or its padding, since a buffer holds all that lies between the taps
MOST_LINKS, MOST_ARRAYS = 4, 8

# A link's weights begin with its bounds and its curve's parameters, on a cache line of their own.
LOW, HIGH, PARAMETERS, HEADER = 0, 1, 2, 16

_MANY_PANELS = 10  # vectors, from which on panels come in pairs, so that two cores can share them evenly


class Source(NamedTuple):
    """One of the chain's arrays. Each pixel stands for a square of them, whose side is 1 << shift."""

    array: int
    shift: int = 0


class Window(NamedTuple):
    kernel: tuple[int, ...] = (1, 1)
    stride: tuple[int, ...] = (1, 1)
    padding: object = ((0, 0), (0, 0))
    dilation: tuple[int, ...] = (1, 1)


POINTWISE = Window()


class Link(NamedTuple):
    """curve(clamp(x ⋆ w + bias + addend)), where x is the link before, or else its sources side by side.

    A norm, which only a dense link follows, has (x - w[0])·w[1] in place of x ⋆ w.
    """

    kind: int
    channels: int  # of x, and of the result: in all groups
    filters: int
    groups: int = 1  # of a dense link
    window: Window = POINTWISE
    curve: Curve | None = None
    addend: Source | None = None
    weights: int = 0  # where its own begin
    mixed: int = 1  # the channels in each group of a channelwise link, which lie within one vector

    @property
    def depth(self) -> int:
        """The terms of a sum."""
        height, width = self.window.kernel
        return height * width * (self.channels // self.groups if self.kind == DENSE else self.mixed)


@dataclass(frozen=True)
class Chain:
    """Its first link reads the sources, times the gate: a factor for each sample and channel."""

    links: tuple[Link, ...]
    sources: tuple[Source, ...]
    gate: Source | None = None
    mean_rank: int = 0  # of a second result, if there is one: the mean of each sample and channel


def reach_of(window: Window) -> int:
    return max(*window.stride, *[(taps - 1) * gap + 1 for taps, gap in zip(window.kernel, window.dilation)])


def channelwise_link(channels: int, filters: int, groups: int, window: Window, dtype: np.dtype) -> Link | None:
    """For a layer whose groups do not reach beyond a vector, if its taps along a row are among the unrolled ones."""
    mixed, width = channels // groups, lanes(dtype)
    fits = channels == filters >= width and width % mixed == 0 and groups > 1 and reach_of(window) <= LONGEST_REACH
    widths = CHANNELWISE_WIDTHS if mixed == 1 else CHANNELWISE_WIDTHS[: int(MIXES_LANES)]
    is_unrolled = window.kernel[1] in widths and window.stride[1] in CHANNELWISE_STRIDES and window.dilation[1] == 1
    return Link(CHANNELWISE, channels, filters, window=window, mixed=mixed) if fits and is_unrolled else None


def panel_count(filters: int, dtype: np.dtype) -> int:
    """A group's vectors of filters are shared evenly among so many panels."""
    vectors = ceil_div(filters, lanes(dtype))
    panels = ceil_div(vectors, TILE_VECTORS)
    return panels + panels % 2 * (vectors >= _MANY_PANELS)


def _panels(link: Link, w: np.ndarray, bias: np.ndarray) -> list[np.ndarray]:
    """Each has a row for each term and then one for the bias. A channelwise link's are one vector wide."""
    filters, width = link.filters // link.groups, lanes(w.dtype)
    vectors = ceil_div(filters, width)
    rows = np.zeros((w.size // link.filters + 1, link.groups, vectors * width), w.dtype)
    rows[:-1, :, :filters], rows[-1, :, :filters] = w.reshape(-1, link.groups, filters), bias.reshape(link.groups, -1)
    count = panel_count(filters, w.dtype) if link.kind == DENSE else vectors if link.kind == CHANNELWISE else 1
    cuts = [panel * vectors // count * width for panel in range(1, count)]
    return [panel for group in range(link.groups) for panel in np.split(rows[:, group], cuts, 1)]


class Weights(NamedTuple):
    w: np.ndarray  # HWIO
    bias: np.ndarray
    activation: FusedActivation


def packed(links: Sequence[Link], weights: Sequence[Weights]) -> tuple[tuple[Link, ...], np.ndarray]:
    """The links with their curves and places, and one array of all their weights in the order of use."""
    dtype, pieces, placed = weights[0].w.dtype, list[np.ndarray](), []
    for link, (w, bias, activation) in zip(links, weights):
        kind = activation.kind if activation.kind and activation.kind.curve is not CLAMP else None
        placed.append(link._replace(curve=kind and kind.curve, weights=sum(piece.size for piece in pieces)))
        numbers = [*activation.bounds, *(kind.parameters(dtype) if kind else ())]
        with np.errstate(over="ignore"):
            pieces += np.array(numbers + [0] * (HEADER - len(numbers)), dtype), *_panels(link, w, bias)
    array = aligned_empty((sum(piece.size for piece in pieces),), dtype)
    return tuple(placed), shared(np.concatenate(pieces, None, out=array))
