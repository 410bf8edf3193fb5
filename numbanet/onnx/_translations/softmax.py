"""Softmax and its kin."""

import functools
import math
from collections.abc import Callable

import numpy as np

import numbanet as nn

from ..._core.options import read_axis
from ..._ops.softmax.relative import relative_log_softmax
from .._operators import OPERATORS
from .._values import Value, count_up, in_dtype, reshaped
from .reductions import position_of


def _softmax(function: Callable[..., Value], x: Value, *, axis: int | None = None, opset: int) -> Value:
    if opset >= 13:
        return function(x, -1 if axis is None else axis)
    axis = read_axis("axis", 1 if axis is None else axis, x.ndim)  # it and all later axes count as one
    if axis == x.ndim - 1:
        return function(x, -1)
    return reshaped(function(reshaped(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))), -1), x.shape)


def _hardmax(x: Value, axis: int) -> Value:
    axis = read_axis("axis", axis, x.ndim)
    positions = count_up((x.shape[axis], *[1] * (x.ndim - axis - 1)))
    return in_dtype(position_of(np.argmax, x, axis=axis) == positions, x.dtype)


OPERATORS["Softmax"] = functools.partial(_softmax, nn.softmax)
OPERATORS["LogSoftmax"] = functools.partial(_softmax, relative_log_softmax)
OPERATORS["Hardmax"] = functools.partial(_softmax, _hardmax)
