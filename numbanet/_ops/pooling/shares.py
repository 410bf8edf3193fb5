"""The gradient of an average along one axis: each cell gets a share from every window that holds it."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..._core.windows import Axis
from ..._primitives.taps import LANES, Band, Ramp, Taps, Weights
from ..._runtime.jit import routine
from ..._simd import Pointer, Vector, convert, load, maximum, minimum, store, traced, where


class _Shares(NamedTuple):
    kernel: Any
    # By window, its taps before the first cell that counts, and before the end of those.
    skipped: Ramp
    reached: Ramp
    # Window o holds cell i if o·stride + tap·dilation = i + before. So the common factor of stride and dilation
    # divides that, and the quotient decides o's remainder by the spacing of such windows.
    quotients: Ramp
    residues: Ramp
    remainders: Ramp


@traced
def _weigh(s: _Shares, cells: Pointer, windows: Pointer, weights: Pointer) -> None:
    skipped, reached = (minimum(maximum(taps.at(load(windows, width=LANES))[0], 0), s.kernel) for taps in s[1:3])
    is_held = s.quotients.at(load(cells, width=LANES))[1] == 0
    store(weights, where(is_held, 1 / convert(reached - skipped, np.float64), 0))


@routine
def weigh_windows(shares: _Shares, cells: Pointer, windows: Pointer, weights: Pointer) -> None:
    _weigh(shares, cells, windows, weights)


def _next_window(s: _Shares, cells: Vector, windows: Vector) -> Vector:
    gap = s.residues.at(s.quotients.at(cells)[0])[1] - s.remainders.at(windows)[1]
    return windows + where(gap < 0, gap + s.remainders.denominator, gap)


def windows_over_cells(axis: Axis, counts_padding: bool) -> Taps:
    size, outputs, kernel, stride, dilation, before, after = axis
    band = Band(size, outputs, -before, stride, axis.span - 1, 1, range(outputs), range(size)).transposed()
    edges = (-before, size + after) if counts_padding else (0, size)
    skipped, reached = (Ramp.of(edge + before + dilation - 1, -stride, dilation) for edge in edges)
    common = math.gcd(stride, dilation)
    spacing = dilation // common
    congruence = (
        Ramp.of(before, 1, common),
        Ramp.of(0, pow(stride // common, -1, spacing), spacing),
        Ramp.of(0, 1, spacing),
    )
    shares = _Shares(kernel, skipped, reached, *congruence)
    weights = Weights(weigh_windows, shares, spacing=spacing, aligned=_next_window if spacing > 1 else None)
    return Taps(band, weights) if dilation == 1 else Taps(band, weights, None)
