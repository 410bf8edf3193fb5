"""Made-up inputs for a model, with which the command line profiles it or compiles its kernels."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from .._core.arrays import is_float
from .._core.sizes import Shape
from .._runtime.memory import require_memory
from ._model import Port

Feed = dict[str, np.ndarray]

_USUAL_SIZE = 128  # fits most models of images, which halve it a few times, and of text
# Sizes choose among kernels: a few rows have their own, and so have small planes. Each pair is a batch and a size.
_LADDER = [
    *[(1, size) for size in (*range(1, 9), 12, *range(16, 257, 16), 320, 384, 512)],
    *[(batch, size) for batch in (2, 8) for size in (1, 8, 32, 128)],
]
_MOST_CELLS = 1 << 20  # of one input, on that ladder


def _made_up(port: Port, shape: Shape) -> np.ndarray:
    """Ones are valid as tokens, masks and lengths alike."""
    require_memory(8 * math.prod(shape), f"input {port.name!r}")
    values = np.random.default_rng(0).random(shape) if is_float(port.dtype) else np.ones(shape)
    return np.asarray(values, port.dtype)


class Feeds:
    """`given` holds an array or a shape for some inputs, and `sizes` a value for some open sizes, by name."""

    def __init__(self, ports: Sequence[Port], given: Mapping[str, np.ndarray | Shape], sizes: Mapping[str, int]):
        self._ports, self._sizes = ports, dict(sizes)
        self._arrays = {name: x for name, x in given.items() if isinstance(x, np.ndarray)}
        self._shapes = {name: x.shape if isinstance(x, np.ndarray) else x for name, x in given.items()}
        open_sizes = dict.fromkeys(size for port in ports for size in port.shape or () if isinstance(size, str))
        for what, names, known in ("input", given, [port.name for port in ports]), ("open size", sizes, open_sizes):
            if unknown := [name for name in names if name not in known]:
                raise ValueError(f"the model has no {what} {unknown[0]!r}; it has {', '.join(known) or 'none'}")
        for port in ports:
            if port.shape is None and port.name not in given:
                raise ValueError(f"the model does not declare the shape of input {port.name!r}: give it with --input")
            pairs = zip(port.shape or (), self._shapes.get(port.name, ()))
            self._sizes = {name: size for name, size in pairs if isinstance(name, str)} | self._sizes

    def _shapes_for(self, batch: int, other: int) -> tuple[Shape, ...]:
        sizes = dict(self._sizes)

        def settled(axis: int, size: int | str | None) -> int:
            default = other if axis else batch
            return default if size is None else size if isinstance(size, int) else sizes.setdefault(size, default)

        return tuple(
            self._shapes.get(port.name, tuple(settled(*each) for each in enumerate(port.shape or ())))
            for port in self._ports
        )

    def _feed(self, shapes: Sequence[Shape]) -> Feed:
        pairs = zip(self._ports, shapes)
        return {
            port.name: _made_up(port, shape) for port, shape in pairs if port.name not in self._arrays
        } | self._arrays

    def usual(self) -> Feed:
        return self._feed(self._shapes_for(1, _USUAL_SIZE))

    def varied(self) -> Iterator[Feed]:
        """One for each of a range of values of the sizes that are still open. The model may refuse some."""
        choices = dict.fromkeys(self._shapes_for(*step) for step in _LADDER)
        for index, shapes in enumerate(choices):
            if index == 0 or max(map(math.prod, shapes)) <= _MOST_CELLS:
                yield self._feed(shapes)
