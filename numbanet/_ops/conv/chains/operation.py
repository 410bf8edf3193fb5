"""The operation that stands for a chain. Only lowering makes one, so no stored graph holds it."""

import functools
from collections.abc import Sequence
from typing import Any

from ...._core.calls import call
from ...._core.dispatch import Key, offer_helpers
from ...._core.enums import ReduceMode
from ...._core.operation import Reading, declare
from ...._core.sizes import Shape
from ...._core.tensors import Form, Operand, Tensor
from ...._core.windows import Axis, read_axes
from ...._primitives.folds.modes import reduced
from ...._primitives.map.stores import Stored, no_finish
from .links import NORM, POINTWISE, Chain, Source, Window
from .splits import Layer
from .steps import Inputs, emit_chain
from .strips import run_chain

offer_helpers("conv_chain", run_chain)


@functools.lru_cache(256)
def _axes(height: int, width: int, window: Window | None) -> tuple[Axis, ...]:
    if window is None or (window == POINTWISE and height and width):
        return Axis(height, height), Axis(width, width)
    return read_axes((height, width), *window)


def _require_pixels(name: str, x: Form, source: Source, pixels: Shape) -> None:
    batch, height, width, _ = x.shape
    if (found := (batch, height << source.shift, width << source.shift)) != pixels:
        raise ValueError(f"{name} has a batch, height and width of {found}, but must have {pixels}")


def _mean_shape(shape: Shape, chain: Chain) -> Shape:
    return shape[0], *(1,) * (chain.mean_rank - 2), shape[3]


def _read_chain(weights: Form, *arrays: Form, chain: Chain) -> Reading:
    """Sizes are known by now. The graph's rules have checked all but those that were open."""
    first = chain.sources[0]
    batch, height, width, _ = arrays[first.array].shape
    height, width, layers, flops = height << first.shift, width << first.shift, [], 0
    for source in chain.sources[1:]:
        _require_pixels("an array that is concatenated", arrays[source.array], source, (batch, height, width))
    for link in chain.links:
        layers.append(Layer(link, *_axes(height, width, None if link.kind == NORM else link.window)))
        height, width = layers[-1].rows.outputs, layers[-1].columns.outputs
        flops += 2 * batch * height * width * link.filters * link.depth
        if link.addend:
            _require_pixels("residual", arrays[link.addend.array], link.addend, (batch, height, width))
    y = Form((batch, height, width, link.filters), weights.dtype)
    mean = Form(_mean_shape(y.shape, chain), y.dtype)
    title = "+".join(
        ["batch_norm" if link.kind == NORM else "conv" for link in chain.links] + ["mean"] * bool(chain.mean_rank)
    )
    return Reading((y, mean) if chain.mean_rank else y, flops=flops, title=title, chain=chain, layers=layers, y=y)


def _plan_chain(
    key: Key, weights: Tensor, *operands: Operand, chain: Chain, layers: Sequence[Layer], y: Form
) -> Operand | tuple[Operand, ...]:
    inputs, result = Inputs(weights, operands, chain.sources, chain.gate), weights.program.tensor(y.shape, y.dtype)
    if not chain.mean_rank:
        return Stored(result, lambda take_finish: emit_chain(inputs, layers, result, take_finish()))
    mean = reduced(emit_chain(inputs, layers, result, no_finish(result), sums_rows=True), ReduceMode.SUM, (1, 2))
    return result, mean.at(0, _mean_shape(y.shape, chain))


@declare("*arrays", _read_chain, _plan_chain, takes_deferred=True)
def conv_chain(arrays: Sequence[Any], *, chain: Chain) -> Any:
    """`arrays` are the packed weights, and then the images, with their channels last."""
    return call(conv_chain, arrays, {"chain": chain})
