"""The filters of `scipy.ndimage`, with its names, arguments and meanings. They work in plans and in njit code."""

import inspect as _inspect
import typing as _typing

from .._njit.functions import offer_in_njit as _offer_in_njit
from ._correlation import convolve, convolve1d, correlate, correlate1d
from ._filters import (
    gaussian_filter,
    gaussian_filter1d,
    laplace,
    maximum_filter,
    maximum_filter1d,
    minimum_filter,
    minimum_filter1d,
    sobel,
    uniform_filter,
    uniform_filter1d,
)

__all__ = [name for name in dir() if not name.startswith("_")]

for _name in __all__:
    _function = globals()[_name]
    _function.__module__ = __name__
    _arrays = [name for name in _inspect.signature(_function).parameters if name in ("input", "weights", "footprint")]
    _offer_in_njit(_function, _arrays, out="output")

if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        raise AttributeError(f"{__name__} does not support {name!r}. It has {', '.join(__all__)}")
