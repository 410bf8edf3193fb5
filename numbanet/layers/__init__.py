"""Layers that train, combine into networks, and freeze into one plan for inference."""

from .._graph.description import run_frozen
from ._base import Layer
from ._containers import Parallel, Sequential
from ._functions import LRN, Activation, Flatten, GlobalPooling, Pooling, Resize, Softmax
from ._weighted import BatchNorm, Conv, ConvTranspose, Dense

__all__ = [
    "LRN",
    "Activation",
    "BatchNorm",
    "Conv",
    "ConvTranspose",
    "Dense",
    "Flatten",
    "GlobalPooling",
    "Layer",
    "Parallel",
    "Pooling",
    "Resize",
    "Sequential",
    "Softmax",
]

for _name in __all__:
    globals()[_name].__module__ = __name__  # so that pickles and messages name no private module
