"""Layers made of layers."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import numbanet as nn

from .._core.structures import map_leaves
from ._base import Layer
from ._batches import Shape
from ._functions import layout_of
from ._params import gradients_of

_MERGES = ("add", "multiply", "concat", None)


class _Container(Layer):
    def __init__(self, layers: tuple[Layer, ...], data_format: Any) -> None:
        for layer in layers:
            if not isinstance(layer, Layer):
                raise TypeError(f"{type(self).__name__} takes layers, each as an argument of its own, not {layer!r}")
        self.layers, self.data_format = layers, data_format
        seen = set()
        for layer in self._descendants():
            if id(layer) in seen:
                raise ValueError(
                    f"one {type(layer).__name__} appears twice in the network, but a layer keeps the training input "
                    "of one place: make one for each"
                )
            seen.add(id(layer))
        if data_format is not None:
            for layer in layers:
                layer._inherit(data_format)

    def _descendants(self) -> Iterator[Layer]:
        for layer in self.layers:
            yield layer
            if isinstance(layer, _Container):
                yield from layer._descendants()

    def _parts(self) -> list[Layer]:
        return list(self.layers) if self._built_in else super()._parts()

    def _parts_by_name(self) -> dict[str, object]:
        return {str(index): layer for index, layer in enumerate(self.layers)} | super()._parts_by_name()

    def _name_in(self, error: Exception, index: int) -> None:
        error.add_note(f"in layer {index} of a {type(self).__name__}, a {type(self.layers[index]).__name__}")

    def _set_up_layer(self, index: int, sample_shape: Shape) -> Shape:
        layer = self.layers[index]
        if not layer._built_in and layer._sample_shape == sample_shape:
            return layer._result_shape  # its setup may make new weights, in place of trained ones
        try:
            return layer.setup(sample_shape)
        except (TypeError, ValueError) as error:
            self._name_in(error, index)
            raise

    def _advance_layer(self, index: int, x: Any, training: bool) -> Any:
        layer = self.layers[index]
        if training and not layer._built_in:  # it may write into x, which the tape of the layer before it holds
            x = map_leaves(lambda part: part.copy() if isinstance(part, np.ndarray) else part, x)
        try:
            return layer._advance(x, training)
        except (TypeError, ValueError) as error:
            self._name_in(error, index)
            raise

    def _gathered(self, gradients: Sequence[list[np.ndarray]]) -> list[np.ndarray]:
        """The gradients of the layers' params, given those of each layer. Layers may share arrays."""
        params, joined = self.params, [gradient for each in gradients for gradient in each]
        if self._built_in and len(joined) == len(params):
            return joined
        pairs = [pair for layer, each in zip(self.layers, gradients) for pair in zip(layer.params, each)]
        theirs = {id(param) for param, _ in pairs}  # a subclass may have more
        return gradients_of([param for param in params if id(param) in theirs], pairs)

    def _described(self, *options: str) -> str:
        lines = "".join(f"{line},\n" for line in [*map(repr, self.layers), *options])
        return f"{type(self).__name__}(\n{textwrap.indent(lines, '    ')})" if lines else f"{type(self).__name__}()"


class Sequential(_Container):
    """Layers one after another; with none, the identity. Those that name no `data_format` inherit this one's."""

    def __init__(self, *layers: Layer, data_format: Any = None) -> None:
        super().__init__(layers, data_format)

    def setup(self, sample_shape: Any) -> Shape:
        for index in range(len(self.layers)):
            sample_shape = self._set_up_layer(index, sample_shape)
        return sample_shape

    def forward(self, x: Any, training: bool = False) -> Any:
        for index in range(len(self.layers)):
            x = self._advance_layer(index, x, training)
        return x

    def backward(self, dy: Any) -> tuple[Any, list[np.ndarray]]:
        gradients = []
        for layer in reversed(self.layers):
            dy, each = layer._retreat(dy)
            gradients.append(each)
        return dy, self._gathered(gradients[::-1])

    def __repr__(self) -> str:
        return self._described()


class _Merge(Layer):
    def __init__(self, merge: str | None, data_format: Any) -> None:
        self.merge, self.data_format = merge, data_format

    def forward(self, x: Any, training: bool = False) -> Any:
        if self.merge is None:
            return x
        if any(isinstance(result, tuple) for result in x):
            raise TypeError(f"a branch gives a tuple, which merge={self.merge!r} cannot merge")
        if len({result.ndim for result in x}) > 1:  # broadcasting would pair the batch with another axis
            shapes = " and ".join(str(result.shape[1:]) for result in x)
            raise ValueError(f"the branches give samples of shapes {shapes}, which need the same number of axes")
        if self.merge != "concat":
            return nn.eltwise(x, "sum" if self.merge == "add" else "prod")
        return nn.concat(x, -1 if x[0].ndim > 2 and layout_of(x[0], self.data_format).channels_last else 1)


class Parallel(_Container):
    """Gives one input to every branch, and merges the results by "add", "multiply", "concat" or None (a tuple)."""

    _kept_for_backward = ("_merging", "_results")

    def __init__(self, *branches: Layer, merge: str | None = "add", data_format: Any = None) -> None:
        self.merge = merge.lower() if isinstance(merge, str) else merge
        if self.merge not in _MERGES:
            raise ValueError(f"merge must be one of {', '.join(map(repr, _MERGES))}, not {merge!r}")
        if not branches:
            raise ValueError("Parallel needs at least one branch")
        super().__init__(branches, data_format)

    def setup(self, sample_shape: Any) -> Shape:
        shapes = tuple(self._set_up_layer(index, sample_shape) for index in range(len(self.layers)))
        return _Merge(self.merge, self.data_format).setup(shapes)

    def forward(self, x: Any, training: bool = False) -> Any:
        results = tuple(self._advance_layer(index, x, training) for index in range(len(self.layers)))
        merging = _Merge(self.merge, self.data_format)
        if training:
            self._merging = merging
        return merging._advance(results, training)

    def backward(self, dy: Any) -> tuple[Any, list[np.ndarray]]:
        passes = [branch._retreat(share) for branch, share in zip(self.layers, self._merging._retreat(dy)[0])]
        return _total([dx for dx, _ in passes]), self._gathered([gradients for _, gradients in passes])

    def __repr__(self) -> str:
        return self._described(f"merge={self.merge!r}")


def _total(gradients: Sequence[Any]) -> Any:
    return tuple(map(_total, zip(*gradients))) if isinstance(gradients[0], tuple) else nn.eltwise(gradients, "sum")
