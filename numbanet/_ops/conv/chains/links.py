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
from ...._simd import lanes

COPY, GATE, DENSE, DEPTHWISE = KINDS = range(4)
DEPTHWISE_WIDTHS, DEPTHWISE_STRIDES = (3, 5, 7), (1, 2)  # along a row, where the taps are unrolled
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
    """curve(clamp(x ⋆ w + bias + addend)), where x is the link before, or else its sources side by side."""

    kind: int
    channels: int  # of x, and of the result: in all groups
    filters: int
    groups: int = 1
    window: Window = POINTWISE
    curve: Curve | None = None
    addend: Source | None = None
    weights: int = 0  # where its own begin

    @property
    def depth(self) -> int:
        """The terms of a sum."""
        height, width = self.window.kernel
        return height * width * (self.channels // self.groups if self.kind == DENSE else 1)


@dataclass(frozen=True)
class Chain:
    """Its first link reads the sources, times the gate: a factor for each sample and channel."""

    links: tuple[Link, ...]
    sources: tuple[Source, ...]
    gate: Source | None = None
    mean_rank: int = 0  # of a second result, if there is one: the mean of each sample and channel


def panel_count(filters: int, dtype: np.dtype) -> int:
    """A group's vectors of filters are shared evenly among so many panels."""
    vectors = ceil_div(filters, lanes(dtype))
    panels = ceil_div(vectors, TILE_VECTORS)
    return panels + panels % 2 * (vectors >= _MANY_PANELS)


def _panels(link: Link, w: np.ndarray, bias: np.ndarray) -> list[np.ndarray]:
    """Each has a row for each term and then one for the bias. A depthwise link's are one vector wide."""
    filters, width = link.filters // link.groups, lanes(w.dtype)
    vectors = ceil_div(filters, width)
    rows = np.zeros((link.depth + 1, link.groups, vectors * width), w.dtype)
    rows[:-1, :, :filters], rows[-1, :, :filters] = w.reshape(-1, link.groups, filters), bias.reshape(link.groups, -1)
    count = panel_count(filters, w.dtype) if link.kind == DENSE else vectors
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
