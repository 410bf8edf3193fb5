"""Convolution, pooling, softmax, activations and tensor operations for the CPU, on NumPy arrays."""

import typing as _typing

from . import _njit, layers
from ._activations.functions import (
    activation,
    activation_backward,
    exp,
    gelu,
    leaky_relu,
    log,
    relu,
    sigmoid,
    silu,
    tanh,
)
from ._conv.functions import conv, conv_backward_bias, conv_backward_data, conv_backward_filter, conv_transpose
from ._conv.search import find_conv_algorithms
from ._core.dispatch import kernels
from ._core.enums import (
    ActivationType,
    BwdDataConvAlg,
    BwdFilterConvAlg,
    CoordinateTransformMode,
    DataFormat,
    EltwiseMode,
    FilterFormat,
    FwdConvAlg,
    LrnMode,
    LshProjectionType,
    NearestMode,
    NonLinearityType,
    NormMode,
    PaddingMode,
    PadMode,
    PoolingMode,
    PoolMode,
    ReduceMode,
    Reduction,
    ResizeMethod,
    RoundMode,
    SoftmaxAlg,
    SoftmaxMode,
)
from ._core.errors import UnsupportedError
from ._core.inputs import Input
from ._core.plans import Plan, plan
from ._matmul.functions import matmul
from ._normalization import batch_norm, batch_norm_backward, batch_norm_training, lrn, lrn_backward
from ._pooling import avg_pool, global_pool, max_pool, pool, pool_backward
from ._resize import resize, resize_backward
from ._softmax.functions import log_softmax, softmax, softmax_backward
from ._softmax.losses import cross_entropy, cross_entropy_backward
from ._tensor.arithmetic import add, eltwise, multiply
from ._tensor.concatenation import concat
from ._tensor.fourier import fft, ifft, irfft, rfft
from ._tensor.lsh import lsh_projection
from ._tensor.padding import pad, pad_backward
from ._tensor.permutation import permute
from ._tensor.reduction import reduce, reduce_backward
from ._tensor.scattering import scatter

__version__ = "0.1.0"

__all__ = [name for name in dir() if not name.startswith("_")]

# Pickles, tracebacks and help() then show the public path, which stays the same from release to release.
for _name in set(__all__) - {"layers"}:
    globals()[_name].__module__ = __name__

_njit.define_functions(globals())

if _typing.TYPE_CHECKING:
    from . import onnx
else:

    def __getattr__(name: str) -> object:
        if name == "onnx":  # imported on first use, because the onnx package is optional and slow to import
            from importlib import import_module

            return import_module(".onnx", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
