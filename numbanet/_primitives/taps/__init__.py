"""Linear maps that treat each spatial axis on its own: every resize, and the gradients of resizes and of averages."""

from .planning import MIXERS, apply_taps
from .taps import Taps, taps_from_entries
