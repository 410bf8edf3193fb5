"""Convolution, attention, normalisation, pooling, activations and tensor operations for the CPU, on NumPy arrays."""

import typing as _typing

from . import _njit, _ops
from ._core.dispatch import kernels
from ._core.enums import (
    ActivationType,
    AttentionAlg,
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
from ._gradients.functions import grad, value_and_grad
from ._ops.attention import attention, attention_backward
from ._ops.conv.functions import conv, conv_backward_bias, conv_backward_data, conv_backward_filter, conv_transpose
from ._ops.conv.integers import conv_integer
from ._ops.elementwise.activation import (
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
from ._ops.elementwise.arithmetic import add, eltwise, multiply
from ._ops.fft.functions import fft, ifft, irfft, rfft
from ._ops.hashing.lsh import lsh_projection
from ._ops.matmul import matmul
from ._ops.movement.concatenation import concat
from ._ops.movement.gathering import take, take_backward
from ._ops.movement.padding import pad, pad_backward
from ._ops.movement.scattering import scatter
from ._ops.movement.views import permute
from ._ops.normalization import (
    batch_norm,
    batch_norm_backward,
    batch_norm_training,
    group_norm,
    group_norm_backward,
    layer_norm,
    layer_norm_backward,
    lrn,
    lrn_backward,
    rms_norm,
    rms_norm_backward,
)
from ._ops.pooling import avg_pool, global_pool, max_pool, pool, pool_backward
from ._ops.quantization import dequantize, matmul_integer, quantize
from ._ops.reduction import reduce, reduce_backward
from ._ops.resize import resize, resize_backward
from ._ops.softmax.functions import log_softmax, softmax, softmax_backward
from ._ops.softmax.losses import cross_entropy, cross_entropy_backward
from ._plans.inputs import Input
from ._plans.plans import Plan, plan
from ._plans.search import find_conv_algorithms

__version__ = "0.1.0"

__all__ = [*(name for name in dir() if not name.startswith("_")), "layers"]

# Pickles, tracebacks and help() then show the public path, which stays the same from release to release.
for _name in set(__all__) - {"layers"}:
    globals()[_name].__module__ = __name__


if _typing.TYPE_CHECKING:
    from . import layers, ndimage, onnx
else:

    def __getattr__(name: str) -> object:
        if name in ("layers", "ndimage", "onnx"):  # they are built on these functions, and the onnx package is optional
            from importlib import import_module

            return import_module(f".{name}", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
