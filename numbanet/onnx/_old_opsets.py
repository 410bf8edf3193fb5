"""Operators whose attributes had other names or meanings before opset 9, in terms of today's translations.

`onnx.version_converter` is no substitute: it fails on a symbolic batch size, and on a bias that is added along an axis.
"""

import functools
import math
from collections.abc import Callable

import onnx

from .._core.options import read_axis
from ._arguments import choice, known, known_number
from ._assumptions import are_same
from ._operators import OPERATORS
from ._values import Value

Translation = Callable[..., Value | tuple[Value, ...]]

_BROADCASTING = "Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Equal", "Less", "Greater"


def _binary(name: str, a: Value, b: Value, *, broadcast: int = 0, axis: int | None = None) -> Value:
    if broadcast and axis is not None and not are_same(b.size, 1):
        b = b.reshape(*b.shape, *[1] * (a.ndim - read_axis("axis", axis, a.ndim) - b.ndim))
    return OPERATORS[name](a, b)


def _batch_norm(
    x: Value, *statistics: Value, outputs: list[bool], spatial: int = 1, is_test: int = 0, **factors: float
) -> tuple[Value, ...]:
    """The outputs that are asked for say whether it trains, and `is_test` only repeats that."""
    normalise = functools.partial(OPERATORS["BatchNormalization"], outputs=outputs, **factors)
    if spatial or (statistics[0].ndim == 1 and not any(outputs[1:])):
        return normalise(x, *statistics)
    y, *others = normalise(x.reshape(x.shape[0], math.prod(x.shape[1:])), *[array.reshape(-1) for array in statistics])
    return y.reshape(x.shape), *[array.reshape(statistics[0].shape) for array in others]


def _cast(x: Value, *, to: str) -> Value:
    return OPERATORS["Cast"](x, to=choice("to", to, dict(onnx.TensorProto.DataType.items())))


def _concat(*arrays: Value, axis: int = 1) -> Value:
    return OPERATORS["Concat"](*arrays, axis=axis)


def _dropout(x: Value, *, opset: int, ratio: float = 0.5, is_test: int = 1) -> tuple[Value, Value]:
    """As for ONNX's own converter, only a node that says so is in training mode."""
    return OPERATORS["Dropout"](x, ratio, not is_test, opset=opset)


def _gemm(*matrices: Value, broadcast: int = 0, **options: float) -> Value:
    return OPERATORS["Gemm"](*matrices, **options)


def _pad(x: Value, *, paddings: list[int], mode: str = "constant", value: float = 0) -> Value:
    return OPERATORS["Pad"](x, paddings, value, mode=mode)


def _selu(x: Value, *, alpha: float = 1.6732, gamma: float = 1.0507) -> Value:
    return OPERATORS["Selu"](x, alpha=alpha, gamma=gamma)


def _split(
    x: Value, split: Value | list[int] | None = None, *, outputs: list[bool], axis: int = 0
) -> tuple[Value, ...]:
    return OPERATORS["Split"](x, list(map(int, known(split))), axis=axis, outputs=outputs)  # they had the data's dtype


def _tile(x: Value, tiles: Value, axis: Value) -> Value:
    along = read_axis("axis", int(known_number(axis)), x.ndim)
    return OPERATORS["Tile"](x, [int(known_number(tiles)) if each == along else 1 for each in range(x.ndim)])


def _upsample(x: Value, *, height_scale: float, width_scale: float, mode: str = "nearest") -> Value:
    return OPERATORS["Upsample"](x, [1, 1, height_scale, width_scale], mode="linear" if mode == "bilinear" else mode)


# The opset that replaced each old form, and the translation of that form.
_OLD_FORMS: dict[str, tuple[int, Translation]] = {
    **{name: (7, functools.partial(_binary, name)) for name in _BROADCASTING},
    "BatchNormalization": (9, _batch_norm),
    "Cast": (6, _cast),
    "Concat": (4, _concat),
    "Dropout": (7, _dropout),
    "Gemm": (7, _gemm),
    "Pad": (2, _pad),
    "Selu": (6, _selu),
    "Split": (2, _split),
    "Tile": (6, _tile),
    "Upsample": (7, _upsample),
}


def translation_of(operator: str, opset: int) -> Translation:
    replaced_in, old = _OLD_FORMS.get(operator, (0, OPERATORS[operator]))
    return old if opset < replaced_in else OPERATORS[operator]
