"""How an operation's declaration says what a valid call is. The warm-up and the tests of the common rules make them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np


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
class Arrays:
    """Seeded arrays for a problem, in the formats of one key."""

    problem: Problem
    dtype: np.dtype
    channels_last: bool
    filter_format: str
    random: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def any(self, *shape: int) -> np.ndarray:
        values = self.random.standard_normal(shape)
        return (values * 3 % 5 if self.dtype.kind in "biu" else values).astype(self.dtype)

    def bytes(self, like: np.ndarray, dtype: str) -> np.ndarray:
        """Over the whole range of int8 or uint8."""
        return self.random.integers(0, 256, like.shape).astype(dtype)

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


class Sample(NamedTuple):
    """The arguments of a call, without its mode and formats; by default, one array `x`."""

    arguments: Callable[[Arrays], dict[str, Any]] = lambda a: {"x": a.x()}
    mode: str = ""  # the parameter that takes a key's mode
    forward: Callable[..., np.ndarray] | None = None  # for a gradient whose `dy` has the shape of this one's result
    named_modes: tuple[str, ...] = ()  # modes that no enum has
