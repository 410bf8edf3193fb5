"""The operations, a family to a file or folder. No family imports another: what two share is a primitive."""

from . import (
    accumulation,
    attention,
    filters,
    matmul,
    normalization,
    pooling,
    quantization,
    recurrence,
    reduction,
    resize,
)
from .conv import functions as _conv
from .conv import integers
from .elementwise import activation, arithmetic, universal
from .fft import functions as _fft
from .hashing import lsh
from .movement import concatenation, gathering, numbers, padding, positions, scattering, views
from .softmax import functions as _softmax
from .softmax import losses, relative
