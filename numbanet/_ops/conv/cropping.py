"""Leaves out the taps that no output lays on the data, as where a dilated kernel is larger than a small map.

Their terms are zeros of the padding times a weight, or a dy. Such a sum is 0, or NaN if any factor is not finite.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..._core.enums import PaddingMode, ReduceMode
from ..._core.layouts import Layout
from ..._core.tensors import Tensor, dense
from ..._core.windows import Axis
from ..._primitives.folds.modes import reduced
from ..._primitives.map.fusion import mapped
from ..._primitives.map.operators import total
from ..._primitives.map.views import sliced
from ..._primitives.padding.steps import padded
from ..._primitives.product.sinks import BIAS_BY_LANE, NO_BIAS, Sink
from ..._simd import Vector, where
from .geometry import FilterShape, Geometry

_WORTH_CROPPING = 2_000_000  # flops saved; the steps that it adds take as long
_WEIGHT_FLOPS = 60  # what could be summed in the time that cropping takes for a weight, in each call


def _unless_kept(is_kept: Vector, kept: Vector, otherwise: Vector) -> Vector:
    return where(is_kept != 0, kept, otherwise)


def _zero_times(x: Vector) -> Vector:
    return x * 0


def _useful_taps(axis: Axis) -> range:
    first = min(-(((axis.outputs - 1) * axis.stride - axis.before) // axis.dilation), axis.before // axis.dilation)
    stop = max((axis.size - 1 + axis.before) // axis.dilation + 1, axis.kernel - axis.after // axis.dilation)
    taps = range(max(first, 0), min(stop, axis.kernel))
    return taps or range(axis.kernel)


class Crop(NamedTuple):
    geometry: Geometry  # of what is left
    whole: FilterShape
    taps: tuple[range, ...]

    def _by_axis(self, spatial: tuple[Any, ...], outputs: Any, inputs: Any) -> tuple[Any, ...]:
        """An entry for each axis of the weights."""
        return FilterShape(self.whole.format, outputs, inputs, spatial).shape(self.geometry.x.has_channels)

    def _is_kept(self, like: Tensor) -> Tensor:
        mask = np.zeros(self.whole.kernel, like.dtype)
        mask[np.ix_(*self.taps)] = 1
        return like.program.constant(mask.reshape(self._by_axis(self.whole.kernel, 1, 1)))

    def weights(self, w: Tensor) -> Tensor:
        return dense(sliced(w, self._by_axis(self.taps, range(self.whole.outputs), range(self.whole.inputs))))

    def sink(self, sink: Sink, w: Tensor) -> Sink:
        """The forward pass adds the sums that are left out to its bias."""
        zero = w.program.constant(0, w.dtype)
        terms = mapped(_unless_kept, [self._is_kept(w), zero, mapped(_zero_times, [w], w.dtype)], w.dtype)
        is_summed = self._by_axis((True,) * len(self.taps), False, True)
        sums = reduced(dense(terms), ReduceMode.SUM, tuple(np.flatnonzero(is_summed).tolist()))
        sums = sums.at(0, (self.whole.outputs,))
        bias = sums if sink.bias_kind == NO_BIAS else dense(mapped(total, [sums, sink.bias], w.dtype))
        return sink._replace(bias=bias, bias_kind=BIAS_BY_LANE)

    def whole_gradient(self, dw: Tensor, dy: Tensor) -> Tensor:
        """The filter gradient, from that of the taps that are left."""
        sums = channel_sums(dense(mapped(_zero_times, [dy], dy.dtype)), self.geometry.y)
        sums = sums.at(0, self._by_axis((1,) * len(self.taps), self.whole.outputs, 1))
        widths = tuple((taps.start, size - taps.stop) for taps, size in zip(self.taps, self.whole.kernel))
        dw = padded(dw, self._by_axis(widths, (0, 0), (0, 0)))
        return dense(mapped(_unless_kept, [self._is_kept(dw), dw, sums], dw.dtype))


def channel_sums(y: Tensor, layout: Layout) -> Tensor:
    outer, inner = (layout.batch * layout.pixels, 1) if layout.channels_last else (layout.batch, layout.pixels)
    return reduced(y.at(0, (outer, layout.channels, inner)), ReduceMode.SUM, (0, 2)).at(0, (layout.channels,))


def crop_of(geometry: Geometry, is_prepared: bool) -> Crop | None:
    """None unless it pays. Weights that are known in advance are cropped once."""
    if geometry.padding_mode is not PaddingMode.CONSTANT or all(axis.size >= axis.span for axis in geometry.axes):
        return None
    taps, w = tuple(map(_useful_taps, geometry.axes)), geometry.w
    axes = tuple(
        axis._replace(
            kernel=len(kept),
            before=axis.before - kept.start * axis.dilation,
            after=axis.after - (axis.kernel - kept.stop) * axis.dilation,
        )
        for axis, kept in zip(geometry.axes, taps)
    )
    left = replace(geometry, w=w._replace(kernel=tuple(map(len, taps))), axes=axes)
    cost = 0 if is_prepared else _WORTH_CROPPING + _WEIGHT_FLOPS * w.outputs * w.inputs * w.taps
    return Crop(left, w, taps) if geometry.flops - left.flops > cost else None
