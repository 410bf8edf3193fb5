"""Linear maps that treat each spatial axis on its own: every resize, and the gradients of resizes and of averages."""

from .bands import Band
from .planning import MIXERS, apply_taps
from .ramps import Ramp
from .taps import LANES, Taps, Weights
