"""Winograd's minimal filtering F(m, r): m outputs of an r-tap filter from m + r - 1 products, nested over the axes.

    y = Aᵀ[(G w) ⊙ (Bᵀ x)]        dw = Gᵀ[(A dy) ⊙ (Bᵀ x)]

A and G evaluate polynomials at a few points and at infinity; Bᵀ is the transpose of interpolating from them.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...._primitives.product.sinks import Sink, bias_vector, writers
from ...._runtime.jit import routine
from ...._simd import (
    Pointer,
    Vector,
    either,
    fma,
    lanes,
    load,
    local_array,
    loop,
    store,
    traced,
    when,
)
from ..geometry import Geometry
from ..problems import Four, Problem
from ..staging import dot, grid
from .bases import Basis, Spectrum, Tile, Transforms
from .offers import offer_bases

# Besides 0 and infinity, these points and their negatives. Reciprocal pairs keep the matrices well conditioned.
_POINTS = {4: (1.0,), 6: (math.sqrt(0.5), math.sqrt(2)), 8: (0.5, 1.0, 2.0)}
_WORST_ROUNDINGS = 8  # the largest error among millions, in such roots
_MOST_INTERLEAVED = 64  # tiles that one box holds under dilation
_TILE_CYCLES = 25  # to start a tile's transform
_POINT_CYCLES = 1.5  # to load and store a point along one axis; a tenth is added for each point that it mixes with


@functools.cache
def _matrices(outputs: int, taps: int) -> dict[str, np.ndarray]:
    size = outputs + taps - 1
    points = np.array([0, *[sign * point for point in _POINTS[size] for sign in (1, -1)]])

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    # Row i of Bᵀ is the monic polynomial that vanishes at every other point; G divides by its value at point i.
    others = [np.delete(points, index) for index in range(size - 1)]
    b = np.array([np.pad(np.poly(roots)[::-1], (0, size - 1 - len(roots))) for roots in [*others, points]])
    g = evaluation(taps) / np.array([*[np.prod(point - roots) for point, roots in zip(points, others)], 1])[:, None]
    return {"Bt": b, "G": g, "A": evaluation(outputs), "At": evaluation(outputs).T, "Gt": g.T}


def _combine(terms: Sequence[tuple[float, Vector]]) -> Vector:
    """Σ coefficient·vector, starting from a term that needs no multiplication."""
    tidied = [(float(round(c)) if abs(c - round(c)) < 1e-12 else c, vector) for c, vector in terms]
    (first, total), *rest = sorted([term for term in tidied if term[0]], key=lambda term: term[0] != 1)
    total = total if first == 1 else total * first
    for coefficient, vector in rest:
        total = (
            total + vector
            if coefficient == 1
            else total - vector
            if coefficient == -1
            else fma(vector, coefficient, total)
        )
    return total


def _to_points(matrix: np.ndarray, values: list[Vector]) -> list[Vector]:
    """matrix @ values. The rows of p and -p share their even and their odd terms."""
    results = [_combine(list(zip(matrix[0], values)))]
    for row, mirror in zip(matrix[1:-1:2], matrix[2:-1:2]):
        shared, opposed = (_combine(list(zip(half / 2, values))) for half in (row + mirror, row - mirror))
        results += shared + opposed, shared - opposed
    return [*results, _combine(list(zip(matrix[-1], values)))]


def _from_points(matrix: np.ndarray, values: list[Vector]) -> list[Vector]:
    """matrix @ values. Each row needs only the sum, or only the difference, of the values at p and -p."""
    pairs = [(i, values[i] + values[i + 1], values[i] - values[i + 1]) for i in range(1, len(values) - 1, 2)]
    return [
        _combine(
            [(row[0], values[0]), (row[-1], values[-1])]
            + [(row[i], total if row[i] * row[i + 1] > 0 else difference) for i, total, difference in pairs]
        )
        for row in matrix
    ]


@dataclass(frozen=True)
class Factor:
    """One of the five matrices, applied along each of the last `rank` axes."""

    name: str
    outputs: int
    taps: int
    rank: int

    def lines(
        self, read: Callable[[Any], Pointer], like: Pointer, extent: Any = None
    ) -> Iterator[tuple[Any, list[Vector]]]:
        """Transform the tile whose cells `read` locates. Yields each last-axis line's index, and its results."""
        matrix, width = _matrices(self.outputs, self.taps)[self.name], lanes(like)
        apply = _from_points if self.name in ("At", "Gt") else _to_points
        results, inputs = matrix.shape
        for axis in range(self.rank - 1):
            write = _dense(local_array(like.dtype, max(matrix.shape) ** self.rank * width), max(matrix.shape), width)
            for others in grid([results] * axis + [inputs] * (self.rank - 1 - axis)):
                line = [load(read((*others[:axis], i, *others[axis:]))) for i in range(inputs)]
                for i, value in enumerate(apply(matrix, line)):
                    store(write((*others[:axis], i, *others[axis:])), value)
            read = write
        for others in grid([results] * (self.rank - 1) if extent is None else extent[-self.rank : -1]):
            yield others, apply(matrix, [load(read((*others, i))) for i in range(inputs)])


def _strided(start: Pointer, steps: Four) -> Callable[[Any], Pointer]:
    return lambda index: start + dot(index, steps)


def _dense(start: Pointer, side: int, step: Any) -> Callable[[Any], Pointer]:
    return lambda index: start + dot(index, tuple(side**power for power in reversed(range(len(index))))) * step


class Transform(NamedTuple):
    apply: Any
    factor: Factor


@traced
def _analyse(factor: Factor, tile: Pointer, steps: Four, width: int, spectrum: Spectrum) -> None:
    for lane in loop(0, width, lanes(tile)):
        point_at = _dense(spectrum.data + lane, factor.outputs + factor.taps - 1, spectrum.point_step)
        for line, values in factor.lines(_strided(tile + lane, steps[-factor.rank :]), tile):
            for index, value in enumerate(values):
                store(point_at((*line, index)), value)


@traced
def _synthesise(factor: Factor, spectrum: Spectrum, width: int, sink: Sink, steps: Four, extent: Four) -> None:
    size = lanes(sink.data)
    for write in writers(sink):
        for lane in loop(0, width, size):
            point_at = _dense(spectrum.data + lane, factor.outputs + factor.taps - 1, spectrum.point_step)
            bias = bias_vector(sink, lane, 0, width - lane)
            for line, values in factor.lines(point_at, sink.data, extent):
                start = lane + dot(line, steps[-factor.rank :])
                for is_whole in either((extent[3] == len(values)) & (width - lane >= size)):
                    for index, value in enumerate(values):
                        with when(True if is_whole else extent[3] > index):
                            write(start + index * steps[3], value, bias, None if is_whole else width - lane)


@routine
def analyse(transform: Transform, tile: Pointer, steps: Four, width: int, spectrum: Spectrum) -> None:
    _analyse(transform.factor, tile, steps, width, spectrum)


@routine
def synthesise(transform: Transform, spectrum: Spectrum, width: int, sink: Sink, steps: Four, extent: Four) -> None:
    _synthesise(transform.factor, spectrum, width, sink, steps, extent)


@functools.cache
def _transforms(outputs: int, taps: int, rank: int) -> Transforms:
    analyses = [Transform(analyse, Factor(name, outputs, taps, rank)) for name in ("Bt", "G", "A")]
    return Transforms(*analyses, *[Transform(synthesise, Factor(name, outputs, taps, rank)) for name in ("At", "Gt")])


def _gain(outputs: int, taps: int, rank: int) -> float:
    """Each point's product is rounded. The root of the sum of their squares, for the worst tap and output."""
    at, g, bt = (_matrices(outputs, taps)[name] ** 2 for name in ("At", "G", "Bt"))
    return _WORST_ROUNDINGS * float((at * bt.sum(1) @ g).max()) ** (rank / 2)


def _bases(problem: Problem) -> list[Basis]:
    return _bases_of(problem.kernel, tuple([axis.dilation for axis in problem.axes]))


@functools.lru_cache(64)
def _bases_of(kernel: Four, dilations: Four) -> list[Basis]:
    taps, rank, bases = kernel[3], sum(size > 1 for size in kernel), []
    for size in _POINTS:
        outputs = size - taps + 1
        if outputs > 1 and (size < 8 or rank < 3):  # nested three times, eight points lose too many digits
            tile = Tile((1,) * (4 - rank) + (outputs,) * rank, dilations)
            cycles = _TILE_CYCLES + rank * size**rank * (_POINT_CYCLES + size / 10)
            transforms = functools.partial(_transforms, outputs, taps, rank)
            bases.append(Basis(tile, size**rank, 1, cycles, _gain(outputs, taps, rank), transforms))
    return bases


def _limits(geometry: Geometry) -> str | None:
    if math.prod(axis.dilation for axis in geometry.axes) > _MOST_INTERLEAVED:
        return f"it needs dilations whose product is at most {_MOST_INTERLEAVED}"
    if set(geometry.w.kernel) not in ({3}, {5}):
        return f"it needs a kernel of 3 or of 5 along every axis, not {geometry.w.kernel}"
    return "it is too inaccurate for a 5×5×5 kernel" if geometry.w.kernel == (5, 5, 5) else None


offer_bases("WINOGRAD", _bases, _limits, is_fused=True)
offer_bases("WINOGRAD_NONFUSED", _bases, _limits, is_fused=False)
