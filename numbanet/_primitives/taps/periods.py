"""Axes that grow by a whole factor: output `period·i + phase` reads the cells `i + shift`, the same for every i."""

from dataclasses import dataclass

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


def find_pattern(taps: Taps) -> Pattern | None:
    """A short pattern of which each output reads exactly the cells that lie inside the axis, if there is one."""
    band = taps.band
    period, rest = divmod(band.denominator, band.step) if band.step > 0 else (0, 0)
    if rest or not 1 <= period <= _LONGEST_PERIOD or band.high(period - 1) - band.low(0) >= _MOST_SHIFTS:
        return None
    if not taps.is_weighted or taps.spacing > 1 or any(band.margins) or len(band.cells) < band.size:
        return None
    phases = [
        [shift for shift in range(band.low(phase), band.high(phase) + 1) if taps.is_weighted(phase, shift)]
        for phase in range(period)
    ]
    i, last_phase = divmod(band.outputs - 1, period)
    if band.repeats_edges and not (band.is_whole and phases[0][-1] >= 0 and i + phases[last_phase][0] < band.size):
        return None  # some output reads nothing, or only what lies beyond an edge
    entries = tuple((phase, shift) for phase, shifts in enumerate(phases) for shift in shifts)
    return Pattern(period, entries) if entries else None
