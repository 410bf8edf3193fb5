"""The one list of operations: how to make a valid call of each public function, for each key of the dispatch table.

The warm-up and the tests of the rules that hold for every operation both run from it.
"""

import inspect
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

import numbanet as nn


class Problem(NamedTuple):
    """Sizes from which every operation takes what it needs."""

    batch: int = 2
    channels: int = 6
    filters: int = 5
    spatial: tuple[int, ...] = (7, 10)
    kernel: int = 3
    stride: int = 1
    groups: int = 1


@dataclass
class _Arrays:
    """Seeded arrays for a problem, in the formats of one key."""

    problem: Problem
    dtype: np.dtype
    channels_last: bool
    filter_format: str
    random: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def any(self, *shape: int) -> np.ndarray:
        values = self.random.standard_normal(shape)
        return (values * 3 % 5 if self.dtype.kind in "biu" else values).astype(self.dtype)

    def shape(self, channels: int, *, strided: bool = False) -> tuple[int, ...]:
        batch, spatial = self.problem.batch, self.problem.spatial
        sizes = [math.ceil(size / self.problem.stride) for size in spatial] if strided else spatial
        return (batch, *sizes, channels) if self.channels_last else (batch, channels, *sizes)

    def x(self, *, strided: bool = False) -> np.ndarray:
        return self.any(*self.shape(self.problem.channels, strided=strided))

    def y(self) -> np.ndarray:
        return self.any(*self.shape(self.problem.filters, strided=True))

    def w(self) -> np.ndarray:
        _, channels, filters, spatial, kernel, _, groups = self.problem
        taps, inputs = (kernel,) * len(spatial), channels // groups
        shapes = {"OIHW": (filters, inputs, *taps), "OHWI": (filters, *taps, inputs), "HWIO": (*taps, inputs, filters)}
        return self.any(*shapes[self.filter_format])

    def per_channel(self, *names: str) -> dict[str, np.ndarray]:
        return {name: np.abs(self.any(self.problem.channels)) for name in names}

    def below(self, limit: int, shape: tuple[int, ...]) -> np.ndarray:
        return self.random.integers(0, max(limit, 1), shape)

    @property
    def geometry(self) -> dict[str, Any]:
        return {"stride": self.problem.stride, "padding": "same", "groups": self.problem.groups}

    @property
    def window(self) -> dict[str, Any]:
        return {"kernel": self.problem.kernel, "stride": self.problem.stride, "padding": "same"}

    @property
    def larger(self) -> tuple[int, ...]:
        return tuple(size * 3 // (2 * self.problem.stride) + 1 for size in self.problem.spatial)


def _alone(a: _Arrays) -> dict[str, Any]:
    return {"x": a.x()}


def _pair(a: _Arrays) -> dict[str, Any]:
    return {"a": a.x(), "b": a.x()}


def _even(a: _Arrays) -> dict[str, Any]:
    """The gated activations halve the last axis."""
    return {"x": a.any(*a.x().shape[:-1], 2 * a.problem.spatial[-1])}


def _loss(a: _Arrays) -> dict[str, Any]:
    logits = a.x()
    return {"logits": logits, "labels": a.below(logits.shape[-1], logits.shape[:-1])}


def _widths(a: _Arrays) -> dict[str, Any]:
    return {"widths": ((0, 0), (0, 1), *[(1, 2)] * len(a.problem.spatial))}


def _matmul(a: _Arrays) -> dict[str, Any]:
    batch, depth, columns, spatial = a.problem[:4]
    return {"a": a.any(batch, math.prod(spatial), depth), "b": a.any(depth, columns), "bias": a.any(columns)}


def _reduced(a: _Arrays) -> dict[str, Any]:
    """The innermost axis has a kernel of its own, so some problems take that."""
    return {"x": a.x(), "axis": 1 if a.problem.stride == 1 else -1}


def _scatter(a: _Arrays) -> dict[str, Any]:
    x = a.x()
    return {"x": x, "indices": a.below(x.shape[1], x.shape), "updates": a.x(), "axis": 1}


def _projection(a: _Arrays) -> dict[str, Any]:
    rows, seeds = a.problem.channels, a.random.standard_normal((3, 4), np.float32)
    return {"seeds": seeds, "data": a.any(rows, *a.problem.spatial), "weights": a.any(rows)}


_PADDINGS = "edge", "wrap"


class Operation(NamedTuple):
    arguments: Callable[[_Arrays], dict[str, Any]]
    mode: str = ""  # the parameter that takes a key's mode
    forward: str = ""  # for a gradient whose `dy` has the shape of this function's result
    named_modes: tuple[str, ...] = ()  # modes that no enum has


OPERATIONS = {
    "conv": Operation(
        lambda a: {"x": a.x(), "w": a.w(), "bias": a.any(a.problem.filters), "residual": a.y(), **a.geometry},
        "algorithm",
    ),
    "conv_backward_data": Operation(
        lambda a: {"dy": a.y(), "w": a.w(), "x_shape": a.x().shape, **a.geometry}, "algorithm"
    ),
    "conv_backward_filter": Operation(
        lambda a: {"x": a.x(), "dy": a.y(), "w_shape": a.w().shape, **a.geometry}, "algorithm"
    ),
    "conv_backward_bias": Operation(lambda a: {"dy": a.y()}),
    "conv_transpose": Operation(lambda a: {"x": a.y(), "w": a.w(), **a.per_channel("bias"), **a.geometry}, "algorithm"),
    "pool": Operation(lambda a: {"x": a.x(), **a.window}, "mode"),
    "pool_backward": Operation(lambda a: {"x": a.x(), "dy": a.x(strided=True), **a.window}, "mode"),
    "max_pool": Operation(lambda a: {"x": a.x(), "return_indices": True, **a.window}),
    "avg_pool": Operation(lambda a: {"x": a.x(), **a.window}),
    "global_pool": Operation(_alone, "mode"),
    "lrn": Operation(_alone, "mode"),
    "lrn_backward": Operation(lambda a: {"x": a.x(), "dy": a.x()}, "mode"),
    "batch_norm": Operation(lambda a: {"x": a.x(), **a.per_channel("scale", "bias", "mean", "var")}),
    "batch_norm_training": Operation(lambda a: {"x": a.x(), **a.per_channel("scale", "bias")}),
    "batch_norm_backward": Operation(lambda a: {"x": a.x(), "dy": a.x(), **a.per_channel("scale", "mean", "var")}),
    "softmax": Operation(lambda a: {"x": a.x(), "mode": "channel"}, "algorithm"),
    "log_softmax": Operation(_alone),
    "softmax_backward": Operation(lambda a: {"y": a.x(), "dy": a.x(), "mode": "channel"}, "algorithm"),
    "activation": Operation(_even, "kind"),
    "activation_backward": Operation(_even, "kind", forward="activation"),
    **dict.fromkeys(["relu", "leaky_relu", "sigmoid", "tanh", "gelu", "silu", "exp", "log"], Operation(_alone)),
    "cross_entropy": Operation(_loss, "reduction"),
    "cross_entropy_backward": Operation(_loss, "reduction", forward="cross_entropy"),
    "matmul": Operation(_matmul),
    "eltwise": Operation(lambda a: {"arrays": [a.x(), a.x(), a.any(a.x().shape[-1])]}, "mode"),
    **dict.fromkeys(["add", "multiply"], Operation(_pair)),
    "reduce": Operation(_reduced, "mode"),
    "reduce_backward": Operation(_reduced, "mode", forward="reduce"),
    "concat": Operation(lambda a: {"arrays": [a.x(), a.x()], "axis": -1}),
    "permute": Operation(lambda a: {"x": a.x(), "axes": (0, *range(2, a.x().ndim), 1)}),
    "pad": Operation(lambda a: {"x": a.x(), **_widths(a)}, "mode", named_modes=_PADDINGS),
    "pad_backward": Operation(
        lambda a: {"dy": np.pad(a.x(), _widths(a)["widths"]), **_widths(a)}, "mode", named_modes=_PADDINGS
    ),
    "resize": Operation(lambda a: {"x": a.x(), "size": a.larger}, "method"),
    "resize_backward": Operation(lambda a: {"dy": a.x(strided=True), "x_shape": a.x().shape}, "method"),
    "scatter": Operation(_scatter, "reduction"),
    **dict.fromkeys(["fft", "ifft", "rfft", "irfft"], Operation(lambda a: {"x": a.x(), "n": 12}, "norm")),
    "lsh_projection": Operation(_projection, "kind"),
}


class Sample(NamedTuple):
    """A function, with a mode and formats. A mode of None leaves the choice to the function."""

    name: str
    mode: Any = None
    data_format: nn.DataFormat | None = None
    filter_format: nn.FilterFormat | None = None

    def __str__(self) -> str:
        mode = f"{type(self.mode).__name__}.{self.mode.name}" if isinstance(self.mode, Enum) else self.mode
        return "-".join(filter(None, [self.name, mode, *[part and part.name for part in self[2:]]]))

    @property
    def function(self) -> Callable[..., Any]:
        return getattr(nn, self.name)

    def arguments(self, problem: Problem, dtype: Any = "float32") -> dict[str, Any]:
        operation, channels_last = OPERATIONS[self.name], self.data_format is nn.DataFormat.NHWC
        arrays = _Arrays(problem, np.dtype(dtype), channels_last, (self.filter_format or nn.FilterFormat.OIHW).name)
        arguments = operation.arguments(arrays)
        if self.mode is not None:
            arguments[operation.mode] = self.mode
        if self.data_format:
            arguments["data_format"] = "channels_last" if channels_last else "channels_first"
        if self.filter_format:
            arguments["filter_format"] = self.filter_format
        if operation.forward:
            arguments["dy"] = arrays.any(*getattr(nn, operation.forward)(**arguments).shape)
        return arguments


def samples(name: str) -> Iterator[Sample]:
    """A function's defaults, if it has them, then each of its keys; in both data formats, if it takes one."""
    parameters, mode = inspect.signature(getattr(nn, name)).parameters, OPERATIONS[name].mode
    keys = [Sample(*record[:4]) for record in nn.kernels() if record.operation == name]
    has_default = not mode or parameters[mode].default is not inspect.Parameter.empty
    formats: list[Any] = list(nn.DataFormat) if "data_format" in parameters else [None]
    everything = [Sample(name)] * has_default + keys + [Sample(name, mode) for mode in OPERATIONS[name].named_modes]
    yield from dict.fromkeys(
        key._replace(data_format=key.data_format or each) for key in everything for each in formats
    )
