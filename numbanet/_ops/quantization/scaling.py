"""`quantize` and `dequantize`. They are formulas, so they join the pass before them or a product's store."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..._core.arrays import FLOAT64, is_float, read_dtype
from ..._core.calls import call
from ..._core.casts import float_dtypes
from ..._core.dispatch import Key, offer
from ..._core.graph import Value, as_operand
from ..._core.operation import Arguments, Reading, always, declare
from ..._core.options import read_axis
from ..._core.samples import Arrays, Sample
from ..._core.sizes import Shape, are_equal, may_broadcast_to
from ..._core.tensors import Form, Operand
from ..._primitives.map.cells import MAP, broadcast_shape
from ..._primitives.map.fusion import converted, mapped, settled
from ..._primitives.map.views import reshaped
from ..._primitives.product.integers.reading import as_zero_point, is_single, require_zero_point
from ..._simd import Vector, convert, maximum, minimum, reinterpret, where

_QUANTIZED = "int8", "uint8", "int16", "uint16"
_DIVISION_CYCLES = 6

for _name in ("quantize", "dequantize", "saturate"):
    offer(_name, MAP)


def saturated(x: Vector, zero_point: Vector) -> Vector:
    """Ties go to even before the zero point is added. NaN gives the least integer."""
    limits, bits = np.iinfo(zero_point.dtype), f"u{x.dtype.itemsize}"
    # Floats this large are whole, so adding this one rounds, and their bits count up as they do.
    least, whole = limits.min - convert(zero_point, x), 1.5 * 2.0 ** np.finfo(x.dtype).nmant
    steps = reinterpret(maximum(least, x) + whole, bits) - reinterpret(least + whole, bits)
    return convert(minimum(steps, limits.max - limits.min), zero_point) + limits.min


def _quantized(x: Vector, scale: Vector, zero_point: Vector) -> Vector:
    return saturated(x / scale, zero_point)


def _dequantized(q: Vector, scale: Vector, zero_point: Vector) -> Vector:
    if q.dtype.itemsize < 4:
        return convert(convert(q, np.int32) - convert(zero_point, np.int32), scale) * scale
    distance = convert(reinterpret(maximum(q, zero_point) - minimum(q, zero_point), f"u{q.dtype.itemsize}"), scale)
    return where(q < zero_point, -distance, distance) * scale


def _spread(name: str, parameter: Form, x: Form, axis: int | None) -> Shape:
    """The shape in which a scale or a zero point broadcasts to x."""
    shape: Shape | None
    if axis is not None and parameter.ndim == 1:
        shape = (*parameter.shape, *(1,) * (x.ndim - 1 - axis))
    elif parameter.ndim == x.ndim > 1:
        shape = parameter.shape
    else:
        shape = () if is_single(parameter) else None
    if shape is None or not may_broadcast_to(shape, x.shape):
        along = "a vector along `axis`" if axis is None else f"have shape ({x.shape[axis]},)"
        raise ValueError(
            f"{name} has shape {parameter.shape}, but for data of shape {x.shape} it must be one number, or {along}, "
            "or have as many axes and broadcast"
        )
    return shape


def _reading(x: Form, scale: Form, zero_point: Form, axis: object, dtype: np.dtype) -> Reading:
    float_dtypes("scale", scale.dtype)
    along = None if axis is None else read_axis("axis", axis, x.ndim)
    shapes = _spread("scale", scale, x, along), _spread("zero_point", zero_point, x, along)
    return Reading(Form(x.shape, dtype), shapes=shapes, dtype=dtype)


def _read_quantize(x: Form, scale: Form, zero_point: Form, *, dtype: object, axis: object) -> Reading:
    float_dtypes("x", x.dtype)
    if (found := read_dtype("dtype", dtype)).name not in _QUANTIZED:
        raise ValueError(f"dtype is {found}, but must be one of {', '.join(_QUANTIZED)}")
    require_zero_point("zero_point", zero_point, found)
    return _reading(x, scale, zero_point, axis, found)


def _read_dequantize(q: Form, scale: Form, zero_point: Form, *, dtype: object, axis: object) -> Reading:
    if q.dtype.kind not in "iu":
        raise TypeError(f"q has dtype {q.dtype}, but must hold integers")
    if not is_float(found := read_dtype("dtype", dtype)):
        raise ValueError(f"dtype is {found}, but must be that of real floats")
    require_zero_point("zero_point", zero_point, q.dtype)
    return _reading(q, scale, zero_point, axis, found)


def _parameters(scale: Operand, zero_point: Operand, shapes: tuple[Shape, Shape], dtype: np.dtype) -> list[Operand]:
    parameters = converted(scale, dtype), zero_point
    return [x if x.shape == to else reshaped(settled(x), to) for x, to in zip(parameters, shapes)]


def _plan_quantize(
    key: Key, x: Operand, scale: Operand, zero_point: Operand, *, shapes: tuple[Shape, Shape], dtype: np.dtype
) -> Operand:
    computed = float_dtypes("x", x.dtype)[0]
    operands = converted(x, computed), *_parameters(scale, zero_point, shapes, computed)
    return mapped(_quantized, operands, dtype, _DIVISION_CYCLES)


def _plan_dequantize(
    key: Key, q: Operand, scale: Operand, zero_point: Operand, *, shapes: tuple[Shape, Shape], dtype: np.dtype
) -> Operand:
    return mapped(_dequantized, [q, *_parameters(scale, zero_point, shapes, float_dtypes("dtype", dtype)[0])], dtype)


def broadcasts(arguments: Arguments) -> bool:
    """Whether the scale and the zero point follow NumPy's broadcasting, whatever the order of the axes."""
    parameters = arguments["scale"], arguments["zero_point"]
    return arguments["axis"] is None or all(x.ndim == 0 or are_equal(x.size, 1) for x in parameters)


def _as_scale(scale: ArrayLike | Value, like: np.dtype) -> ArrayLike | Value:
    """One of Python's numbers gets the dtype that it is used in, which saves a step."""
    return np.array(scale, FLOAT64 if like == FLOAT64 else np.float32) if type(scale) is float else scale


def _sample(a: Arrays, name: str, x: np.ndarray) -> dict[str, object]:
    scale = 0.5 + a.below(4, x.shape[1:2]).astype(np.float32)
    return {name: x, "scale": scale, "zero_point": a.below(9, x.shape[1:2]).astype(np.int8), "axis": 1}


@declare(
    "x scale zero_point",
    _read_quantize,
    _plan_quantize,
    sample=Sample(lambda a: _sample(a, "x", a.x())),
    is_elementwise=broadcasts,
    takes_deferred=True,
)
def quantize(
    x: ArrayLike | Value,
    scale: ArrayLike | Value,
    zero_point: ArrayLike | Value = 0,
    *,
    dtype: DTypeLike = "int8",
    axis: int | None = None,
    out: np.ndarray | None = None,
) -> np.ndarray:
    """round(x / scale) + zero_point, clamped to `dtype`: int8, uint8, int16 or uint16. Ties round to even.

    Shapes: `x` (…) → the same. `scale` and `zero_point` are each one number, a vector along `axis`, or an array of the
        rank of x that broadcasts to it.
    Raises: ValueError for other shapes or another `dtype`, or if the dtype cannot hold the zero point.
    """
    x, zero_point = as_operand("x", x), as_zero_point("zero_point", zero_point, read_dtype("dtype", dtype))
    arrays = x, _as_scale(scale, float_dtypes("x", x.dtype)[0]), zero_point
    return call(quantize, arrays, {"dtype": dtype, "axis": axis}, out)


@declare(
    "q scale zero_point",
    _read_dequantize,
    _plan_dequantize,
    sample=Sample(lambda a: _sample(a, "q", a.bytes(a.x(), "int8"))),
    is_elementwise=broadcasts,
    takes_deferred=True,
)
def dequantize(
    q: ArrayLike | Value,
    scale: ArrayLike | Value,
    zero_point: ArrayLike | Value = 0,
    *,
    dtype: DTypeLike = "float32",
    axis: int | None = None,
    out: np.ndarray | None = None,
) -> np.ndarray:
    """(q - zero_point)·scale, for integers of any width, as floats of `dtype`.

    Shapes: `q` (…) → the same. `scale` and `zero_point` are as in `quantize`.
    Raises: ValueError for other shapes, if `dtype` is no float, or if the dtype of q cannot hold the zero point.
    """
    q = as_operand("q", q)
    arrays = q, _as_scale(scale, read_dtype("dtype", dtype)), as_zero_point("zero_point", zero_point, q.dtype)
    return call(dequantize, arrays, {"dtype": dtype, "axis": axis}, out)


def _read_saturate(x: Form, zero_point: Form) -> Reading:
    if zero_point.dtype.name not in _QUANTIZED:
        raise TypeError(f"the zero point has dtype {zero_point.dtype}, but must be one of {', '.join(_QUANTIZED)}")
    return Reading(Form(broadcast_shape([x, zero_point]), zero_point.dtype))


@declare(
    "x zero_point",
    _read_saturate,
    lambda key, x, zero_point: mapped(saturated, [x, zero_point], zero_point.dtype),
    is_elementwise=always,
    takes_deferred=True,
)
def saturate(x: np.ndarray | Value, zero_point: np.ndarray | Value) -> np.ndarray:
    """`quantize` for float32 or float64 that has been divided by its scale. The zero point gives the dtype."""
    return call(saturate, (x, zero_point), {})
