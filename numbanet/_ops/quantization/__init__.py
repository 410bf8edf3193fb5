"""Between real numbers and integers, and the product of integer matrices. `conv_integer` is with the convolutions."""

from . import ranges
from .matmul import matmul_integer
from .scaling import dequantize, quantize

__all__ = ["dequantize", "matmul_integer", "quantize"]
