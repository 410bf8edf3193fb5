"""Axes that grow by a whole factor: output `period·i + phase` reads the cells `i + shift`, the same for every i."""

from dataclasses import dataclass

import numpy as np

from ..._core.windows import ceil_div
from .taps import Taps

_LONGEST_PERIOD, _MOST_SHIFTS = 4, 5  # enough for a cubic upsampling by 4


@dataclass(frozen=True)
class Pattern:
    period: int
    entries: tuple[tuple[int, int], ...]  # each phase with each of its shifts

    @property
    def shifts(self) -> range:
        every = [shift for _, shift in self.entries]
        return range(min(every), max(every) + 1)


def _pattern_with(taps: Taps, period: int) -> Pattern | None:
    i, phase = np.divmod(np.arange(taps.outputs), period)
    is_live, bounds = taps.count > 0, np.zeros((period, 2), np.int64)
    for number in np.unique(phase[is_live]):
        members = is_live & (phase == number)
        bounds[number] = (taps.first - i)[members].min(), (taps.ends - i)[members].max()
    low, high = np.clip(i + bounds[phase].T, 0, taps.size)
    if not np.array_equal(high - low, taps.count) or (low != taps.first)[is_live].any():
        return None
    entries = tuple((number, shift) for number, each in enumerate(bounds.tolist()) for shift in range(*each))
    pattern = Pattern(period, entries)
    # On a very short axis, an output may seem to have taps beyond the ends.
    has_spare_taps = np.diff(bounds).max() > taps.count.max()
    return pattern if entries and len(pattern.shifts) <= _MOST_SHIFTS and not has_spare_taps else None


def find_pattern(taps: Taps) -> Pattern | None:
    """A short pattern of which each output reads exactly the cells that lie inside the axis, if there is one."""
    periods = range(1, _LONGEST_PERIOD + 1) if taps.step == 1 and taps.count.max() <= _MOST_SHIFTS else ()
    return next(filter(None, (_pattern_with(taps, period) for period in periods)), None)


def pattern_weights(taps: Taps, pattern: Pattern, width: int) -> np.ndarray:
    """The weights by vector of `width` values of i, then by entry and lane. A cell outside the axis has weight 0."""
    phase, shift = np.array(pattern.entries).T[:, :, None]
    i = np.arange(ceil_div(taps.outputs, pattern.period * width) * width).reshape(-1, 1, width)
    outputs = np.minimum(pattern.period * i + phase, taps.outputs - 1)
    tap = i + shift - taps.first[outputs]
    exists = (tap >= 0) & (tap < taps.count[outputs])
    return np.where(exists, taps.weights[np.where(exists, taps.weight_first[outputs] + tap, 0)], 0)
