"""Finds the convolutions that gain from running as a chain, with the concatenations, norms and gates around them.

It works on a copy of the graph, just before lowering: the graph that is stored or differentiated keeps its calls.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._core.arrays import FLOAT32
from .._core.enums import FilterFormat, PaddingMode
from .._core.graph import Node, Replacements, Value, nodes_behind
from .._core.operation import operation_of
from .._core.sizes import are_equal, is_open
from .._core.structures import leaves
from .._ops.conv.chains.links import (
    CHANNELWISE,
    DENSE,
    LONGEST_REACH,
    MOST_ARRAYS,
    NORM,
    POINTWISE,
    Chain,
    Link,
    Source,
    Weights,
    Window,
    channelwise_link,
    packed,
    reach_of,
)
from .._ops.conv.chains.operation import conv_chain
from .._ops.conv.rules import Sums
from .._primitives.product.activation import FusedActivation, read_fused_activation
from .._primitives.product.costs import MOST_ADDITIONS
from .._primitives.product.tile import panel_width
from .._simd import lanes
from .readings import details_of, is_mean_of_pixels, upsampling

_LONGEST_CHAIN = 3  # longer ones repeat too many rows where two bands meet
_MOST_SOURCES = MOST_ARRAYS - _LONGEST_CHAIN - 1  # beside an addend for each link, and a gate
_FEW_TERMS = 49  # with more, a transform may save most of the multiplications of a window that has no stride
_AS_HWIO = {FilterFormat.OIHW: (2, 3, 1, 0), FilterFormat.OHWI: (1, 2, 3, 0), FilterFormat.HWIO: (0, 1, 2, 3)}

_Readers = defaultdict[Value, list[Node | None]]  # None for an output


class _Image(NamedTuple):
    value: Value
    shift: int = 0


class _Layer(NamedTuple):
    link: Link
    weights: Weights
    addend: _Image | None


@dataclass(eq=False)
class _Draft:
    layers: list[_Layer]
    sources: list[_Image]
    gate: Value | None
    y: Value
    mean: Value | None = None


def _image(x: Value) -> _Image:
    return _Image(*found) if (found := upsampling(x)) else _Image(x)


def _are_known(*arrays: np.ndarray | Value | None) -> bool:
    return all(x is None or (isinstance(x, np.ndarray) and x.dtype.kind == "f") for x in arrays)


def _window(node: Node, sums: Sums) -> Window | None:
    _, _, kernel, stride, dilation, before, after = zip(*sums.geometry.axes)
    padding = node.arguments["padding"] if is_open(*before, *after) else tuple(zip(before, after))
    if is_open(*leaves(padding), *stride, *dilation):
        return None
    window = Window(kernel, stride, padding, dilation)
    return window if max([reach_of(window), *[x for x in before + after if not is_open(x)]]) <= LONGEST_REACH else None


def _link(sums: Sums, window: Window, has_addend: bool) -> Link | None:
    geometry, width = sums.geometry, lanes(sums.dtype)
    link = Link(DENSE, geometry.w.inputs * geometry.groups, geometry.w.outputs, geometry.groups, window)
    if channelwise := channelwise_link(link.channels, link.filters, link.groups, window, sums.dtype):
        return None if has_addend else channelwise
    may_transform = geometry.w.taps > 1 and max(window.stride) == 1 and link.depth > _FEW_TERMS
    is_thin = 2 * link.filters < width * link.groups and geometry.w.taps > 1  # the lanes do better along the rows
    return None if may_transform or is_thin or link.depth > MOST_ADDITIONS else link


def _layer(node: Node) -> _Layer | None:
    """A convolution of float32 images with their channels last, by known weights and by any algorithm."""
    if node.name != "conv":
        return None
    (x, w, bias, residual), y = node.operation.split(node.arguments)[0], node.results[0]
    images = [x] if residual is None else [x, residual]
    if not _are_known(w, bias) or not w.size or y.dtype != FLOAT32:
        return None
    if not all(isinstance(each, Value) and each.dtype == y.dtype and not is_open(each.shape[-1]) for each in images):
        return None
    sums: Sums = details_of(node)["sums"]
    geometry = sums.geometry
    is_plain = geometry.padding_mode is PaddingMode.CONSTANT and sums.factors == (1, 0) and sums.wanted.member is None
    is_image = geometry.x.channels_last and geometry.x.has_batch and x.ndim == 4
    window = _window(node, sums) if is_plain and is_image and not are_equal(x.shape[1:3], (1, 1)) else None
    if not (window and (link := _link(sums, window, residual is not None))):
        return None
    with np.errstate(over="ignore"):
        w = np.asarray(w, y.dtype).transpose(_AS_HWIO[geometry.w.format])
        weights = Weights(w, np.asarray(np.zeros(link.filters) if bias is None else bias, y.dtype), sums.fused)
    return _Layer(link, weights, None if residual is None else _image(residual))


def _gated(x: Value) -> tuple[Value, Value] | None:
    """If x is an image times a factor for each sample and channel: those two."""
    if x.node and x.node.name == "multiply" and len(x.node.sources) == 2:
        for image, gate in (x.node.sources, x.node.sources[::-1]):
            is_gate = any(are_equal(gate.shape, (batch, 1, 1, x.shape[3])) for batch in (1, x.shape[0]))
            if is_gate and are_equal(image.shape, x.shape) and image.dtype == gate.dtype == x.dtype:
                return image, gate
    return None


def _pieces(x: Value, levels: int = _MOST_SOURCES - 1) -> list[Value]:
    """What x has side by side along its channels."""
    if not (levels and x.node and x.node.name == "concat" and x.node.arguments["axis"] in (3, -1)):
        return [x]
    arrays = x.node.arguments["arrays"]
    fits = all(isinstance(a, Value) and a.dtype == x.dtype and not is_open(a.shape[3]) and a.shape[3] for a in arrays)
    pieces = [piece for each in arrays for piece in _pieces(each, levels - 1)] if fits else [x]
    return pieces if len(pieces) <= _MOST_SOURCES else [x]


def _norm(x: Value, readers: _Readers) -> tuple[_Layer, Value] | None:
    """If x is a batch norm by known numbers, with any activation, that nothing else reads: that, and its input."""
    node, activation = x.node, FusedActivation()
    if node and len(readers[x]) == 1 and node.name == "activation" and node.is_elementwise:
        activation = read_fused_activation([node.arguments[name] for name in ("kind", "alpha", "beta")])
        x = node.arguments["x"]
    if not (x.node and len(readers[x]) == 1 and x.node.name == "batch_norm" and x.dtype == FLOAT32):
        return None
    (source, *numbers), details = x.node.operation.split(x.node.arguments)[0], details_of(x.node)
    if not _are_known(*numbers) or source.dtype != x.dtype or not details["layout"].channels_last:
        return None
    with np.errstate(all="ignore"):
        scale, bias, mean, var = (np.broadcast_to(np.asarray(each, x.dtype), x.shape[3:]) for each in numbers)
        w = np.array([mean, scale / np.sqrt(var.astype(float) + details["eps"])], x.dtype)
    link = Link(NORM, x.shape[3], x.shape[3])
    return (_Layer(link, Weights(w, bias, activation), None), source) if np.isfinite(w).all() else None


def _begin(layer: _Layer, x: Value, y: Value, readers: _Readers) -> _Draft:
    if layer.link.kind == DENSE and (norm := _norm(x, readers)):
        return _Draft([norm[0], layer], list(map(_Image, _pieces(norm[1]))), None, y)
    if len(readers[x]) == 1 and (gated := _gated(x)):
        return _Draft([layer], [_Image(gated[0])], gated[1], y)
    is_pointwise = layer.link.window == POINTWISE and layer.link.groups == 1
    return _Draft([layer], list(map(_image, _pieces(x))) if is_pointwise else [_Image(x)], None, y)


def _can_follow(draft: _Draft, link: Link) -> bool:
    """Products gain nothing from each other, since they take far longer than their data takes to come from memory."""
    before = draft.layers[-1].link
    if len(draft.layers) == _LONGEST_CHAIN or before.groups > 1:
        return False
    return link.kind == CHANNELWISE or (before.kind == CHANNELWISE and link.window == POINTWISE)


def _is_worthwhile(draft: _Draft) -> bool:
    """A lone product of whole panels is as fast without a chain."""
    link, _, addend = draft.layers[0]
    is_narrow = link.kind == CHANNELWISE or link.filters // link.groups % panel_width(draft.y.dtype) != 0
    reads_in_place = len(draft.sources) > 1 or any(image and image.shift for image in (*draft.sources, addend))
    return len(draft.layers) > 1 or is_narrow or reads_in_place or draft.gate is not None


def _coarse_part(draft: _Draft) -> _Draft | None:
    """Takes an upsampled source out of a product: its share can be summed before it is upsampled, as the addend."""
    (link, weights, addend), sources = draft.layers[0], draft.sources
    coarse = next((image for image in sources if image.shift), None)
    if coarse is None or addend or all(image is coarse for image in sources):
        return None
    is_coarse = np.repeat([image is coarse for image in sources], [image.value.shape[3] for image in sources])
    y, channels = Value((*coarse.value.shape[:3], link.filters), draft.y.dtype), coarse.value.shape[3]
    rest = link._replace(channels=link.channels - channels), weights._replace(w=weights.w[:, :, ~is_coarse])
    draft.layers[0], draft.sources = _Layer(*rest, _Image(y, coarse.shift)), [x for x in sources if x is not coarse]
    share = Weights(weights.w[:, :, is_coarse], np.zeros_like(weights.bias), FusedActivation())
    return _Draft([_Layer(link._replace(channels=channels), share, None)], [_Image(coarse.value)], None, y)


def _drafts(nodes: Sequence[Node], outputs: Sequence[object]) -> dict[Value, _Draft]:
    """By their results."""
    readers, drafts = _Readers(list), dict[Value, _Draft]()
    for node, values in [*[(node, node.sources) for node in nodes], (None, outputs)]:
        for x in filter(lambda x: isinstance(x, Value), values):
            readers[x].append(node)
    for node in nodes:
        if layer := _layer(node):
            x, y = node.arguments["x"], node.results[0]
            if x in drafts and len(readers[x]) == 1 and _can_follow(drafts[x], layer.link):
                draft = drafts[y] = drafts.pop(x)
                draft.layers, draft.y = [*draft.layers, layer], y
            else:
                drafts[y] = _begin(layer, x, y, readers)
    for y, draft in drafts.items():
        if draft.layers[-1].link.kind == CHANNELWISE:
            draft.mean = next((node.results[0] for node in readers[y] if node and is_mean_of_pixels(node)), None)
    return {y: draft for y, draft in drafts.items() if _is_worthwhile(draft)}


class _Copy(Replacements):
    """The new graph's value for each of the old one's."""

    def __init__(self) -> None:
        self._chains: dict[Chain, Chain] = {}  # like chains are one object, and so are planned once

    def add(self, node: Node, results: Sequence[Value]) -> None:
        copy = Node(node.operation, node.arguments | self.arrays_of(node))
        copy.results = tuple(Value(y.shape, y.dtype, copy) for y in results)
        self.update(zip(results, copy.results))

    def add_chain(self, draft: _Draft) -> None:
        arrays: list[Value] = []

        def source(image: _Image) -> Source:
            arrays.append(image.value)
            return Source(len(arrays) - 1, image.shift)

        sources, gate = tuple(map(source, draft.sources)), None if draft.gate is None else source(_Image(draft.gate))
        links = [link._replace(addend=addend and source(addend)) for link, _, addend in draft.layers]
        placed, weights = packed(links, [layer.weights for layer in draft.layers])
        chain = Chain(placed, sources, gate, 0 if draft.mean is None else draft.mean.ndim)
        arguments = {"arrays": [weights, *arrays], "chain": self._chains.setdefault(chain, chain)}
        self.add(Node(operation_of(conv_chain), arguments), [draft.y] if draft.mean is None else [draft.y, draft.mean])


def chained(outputs: Sequence[Any]) -> Sequence[Any]:
    """The outputs of a graph with the same inputs, in which chains stand for some convolutions."""
    nodes = nodes_behind(outputs)
    if len(nodes) < 2 or not (drafts := _drafts(nodes, outputs)):
        return outputs
    copy = _Copy()
    for node in nodes:
        if draft := drafts.get(node.results[0]):
            for each in filter(None, (_coarse_part(draft), draft)):
                copy.add_chain(each)
        elif node.results[0] not in copy:  # what a chain has replaced is copied too, and then read by nobody
            copy.add(node, node.results)
    return list(map(copy.of, outputs))
