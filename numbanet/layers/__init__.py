"""Layers that train, combine into networks, and freeze into one plan for inference."""

from .._graph.description import run_frozen
from ._base import Layer
from ._containers import Parallel, Sequential
from ._functions import LRN, Activation, Dropout, Flatten, GlobalPooling, Pooling, Resize, Softmax
from ._weighted import Attention, BatchNorm, Conv, ConvTranspose, Dense, Embedding, GroupNorm, LayerNorm, RMSNorm

__all__ = [
    "LRN",
    "Activation",
    "Attention",
    "BatchNorm",
    "Conv",
    "ConvTranspose",
    "Dense",
    "Dropout",
    "Embedding",
    "Flatten",
    "GlobalPooling",
    "GroupNorm",
    "Layer",
    "LayerNorm",
    "Parallel",
    "Pooling",
    "RMSNorm",
    "Resize",
    "Sequential",
    "Softmax",
]

for _name in __all__:
    globals()[_name].__module__ = __name__  # so that pickles and messages name no private module
