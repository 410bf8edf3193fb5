"""Keeps data in 8 bits where a graph spells quantised layers as float ones between `dequantize` and `quantize`.

Products of dequantised arrays become integer products, and what only moves or picks cells is done before dequantising.
Sums and activations are left as they are: with the conversions around them, they make one formula from bytes to bytes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._core.arrays import FLOAT32
from .._core.enums import FilterFormat, PaddingMode, ResizeMethod
from .._core.graph import Node, Replacements, Value, nodes_behind, own_copy
from .._core.operation import operation_of
from .._core.options import read_flag
from .._core.sizes import are_equal, is_empty, is_open
from .._graph.symbols import Symbol
from .._ops.conv.geometry import read_geometry
from .._ops.conv.integers import conv_integer
from .._ops.movement.concatenation import concat
from .._ops.quantization import dequantize, matmul_integer, quantize
from .._ops.quantization.scaling import saturate
from .._primitives.product.integers.reading import LONGEST_SUM
from .._simd.dots import BYTE_PRODUCTS
from .rewriting import Array, Uses, made_by, operands, rewritten
from .views import order_of

# Within these, a byte times its scale, and a 32-bit sum times its factor, lose no digits and do not overflow.
_LEAST_SCALE, _MOST_SCALE = 2.0**-80, 2.0**20
_LEAST_FACTOR, _MOST_FACTOR = 2.0**-126, 2.0**90


class _Grid(NamedTuple):
    """The real numbers that bytes stand for. Both arrays have no axes, or as many as the data."""

    scale: np.ndarray
    zero_point: np.ndarray

    @property
    def is_uniform(self) -> bool:
        return self.scale.ndim == self.zero_point.ndim == 0

    def equals(self, other: "_Grid") -> bool:
        return all(a.dtype == b.dtype and np.array_equal(a, b) for a, b in zip(self, other))

    def along(self, axis: int) -> "_Grid | None":
        """As vectors, if nothing varies along any other axis."""
        fits = all(x.ndim == 0 or x.size == x.shape[axis] for x in self)
        return _Grid(*[x.ravel() for x in self]) if fits else None


def _grid_of(node: Node) -> _Grid | None:
    """Of a conversion between bytes and float32, with known and ordinary parameters."""
    x, scale, zero_point = operands(node)
    real, axis = x if node.name == "quantize" else node.results[0], node.arguments["axis"]
    if isinstance(scale, Value) or isinstance(zero_point, Value) or (real.dtype, zero_point.itemsize) != (FLOAT32, 1):
        return None
    is_ordinary = ((scale >= _LEAST_SCALE) & (scale <= _MOST_SCALE)).all()
    if not is_ordinary or (x.ndim < 2 and scale.size * zero_point.size != 1):
        return None

    def spread(parameter: np.ndarray) -> np.ndarray:
        if parameter.size and (parameter == parameter.flat[0]).all():
            return np.asarray(parameter.flat[0])
        return parameter if parameter.ndim > 1 else np.moveaxis(np.array(parameter, ndmin=x.ndim), -1, axis)

    grid = _Grid(spread(scale.astype(FLOAT32)), spread(zero_point))
    # Only the conversion itself checks an open size against its parameters.
    return None if any(n != 1 and is_open(size) for each in grid for n, size in zip(each.shape, x.shape)) else grid


def _bytes_behind(x: object) -> tuple[Array, _Grid] | None:
    node = made_by(x, "dequantize")
    return (node.arguments["q"], grid) if node and (grid := _grid_of(node)) else None


def _as_constant(q: Array) -> Array:
    """The ONNX reader makes stand-ins of quantised weights, so that they are not dequantised at once."""
    node = made_by(q, "spread")
    return node.arguments["x"] if node and are_equal(node.arguments["x"].shape, q.shape) else q


class _NativeBytes:
    """Quantises to the signedness that the micro-kernel takes. Only readers other than `dequantize` get the other."""

    def __init__(self) -> None:
        self._native: dict[Array, Array] = {}

    def __call__(self, node: Node, uses: Uses) -> Array | None:
        if node.name not in ("quantize", "dequantize") or not (grid := _grid_of(node)):
            return None
        x, dtype = operands(node)[0], grid.zero_point.dtype
        if node.name == "dequantize":
            return dequantize(self._native[x], *_flipped(grid)) if x in self._native else None
        if dtype == BYTE_PRODUCTS.left:
            return None
        native = quantize(x, *_flipped(grid), dtype=BYTE_PRODUCTS.left.name)
        foreign = native.astype(dtype) ^ np.uint8(0x80).astype(dtype)
        self._native[foreign] = native
        return foreign


def _flipped(grid: _Grid) -> _Grid:
    return grid._replace(zero_point=np.asarray(grid.zero_point.view(np.uint8) ^ 0x80).view(BYTE_PRODUCTS.left))


def _picks_cells(node: Node) -> bool:
    """Whether each cell of the result is one of x, or a 0 of padding, by a choice that dequantising does not change."""
    if node.name in ("reshape", "permute", "strided_slice", "take"):
        return True
    if node.name not in ("pool", "global_pool", "pad", "resize", "resample") or node.results[1:]:
        return False
    mode = node.operation.read(*node.operation.split(node.arguments)).key[0]
    if node.name == "pad":
        return mode is not PaddingMode.CONSTANT or (
            (value := node.arguments["value"]) == 0 and not np.signbit(float(value))
        )
    if node.name in ("resize", "resample"):
        return mode is ResizeMethod.NEAREST and node.arguments["roi"] is None
    x, y = node.arguments["x"], node.results[0]
    if node.name == "global_pool" and (is_empty(x.shape) or is_open(x.size // y.size)):  # no cells give -inf
        return False
    return mode is not None and mode.name.startswith("MAX")


def _before_dequantizing(node: Node, uses: Uses) -> Array | None:
    if not (found := _bytes_behind(node.arguments.get("x"))) or not _picks_cells(node):
        return None
    q, grid = found
    if node.name == "permute":
        grid = _Grid(*[x.transpose(order_of(node)) if x.ndim else x for x in grid])
    elif not grid.is_uniform:
        return None
    padding = {"value": int(grid.zero_point)} if node.name == "pad" else {}
    return dequantize(node.operation.function(**node.arguments | {"x": q} | padding), *grid)


class _Scaled(NamedTuple):
    """sums·factor + bias. The two are float64, unless the bias is not known."""

    sums: Array
    factor: np.ndarray
    bias: Array | None

    def is_held_over(self, scale: float) -> bool:
        factors = abs(self.factor / scale)
        bias = abs(self.bias.astype(np.float64) / scale) if isinstance(self.bias, np.ndarray) else 0
        return bool(np.all((factors >= _LEAST_FACTOR) & (factors <= _MOST_FACTOR)) and np.all(bias <= _MOST_FACTOR))

    def over(self, scale: float) -> Array:
        y = self.sums.astype(FLOAT32) * (self.factor / scale).astype(FLOAT32)
        if self.bias is None:
            return y
        return y + (self.bias if scale == 1 else self.bias.astype(np.float64) / scale).astype(FLOAT32)


def _is_short(terms: int) -> bool:
    return not is_open(terms) and terms <= LONGEST_SUM


def _conv(node: Node, x: Array, left: _Grid, w: Array, right: _Grid) -> _Scaled | None:
    options = {name: node.arguments[name] for name in operation_of(conv_integer).defaults}
    geometry = read_geometry(("x", "w"), x.shape, w.shape, **options)
    by_filter, bias = right.along(-1 if geometry.w.format is FilterFormat.HWIO else 0), node.arguments["bias"]
    if not (by_filter and geometry.x.has_channels and _is_short(geometry.w.inputs * geometry.w.taps)):
        return None
    sums = conv_integer(x, w, left.zero_point, by_filter.zero_point, **options)
    shape = -1, *(1,) * (0 if geometry.y.channels_last else geometry.y.rank)
    factor = np.float64(left.scale) * by_filter.scale * node.arguments["scale"]
    return _Scaled(sums, factor.reshape(shape), None if bias is None else bias.reshape(shape))


def _matmul(node: Node, a: Array, left: _Grid, b: Array, right: _Grid) -> _Scaled | None:
    turns_a, turns_b = (read_flag(name, node.arguments[name]) for name in ("transpose_a", "transpose_b"))
    if min(a.ndim, b.ndim) < 2 or not (by_column := right.along(-1 - turns_b)) or not _is_short(b.shape[turns_b - 2]):
        return None
    a, b = (x.swapaxes(-1, -2) if turns else x for x, turns in ((a, turns_a), (b, turns_b)))
    sums = matmul_integer(a, b, left.zero_point, by_column.zero_point)
    return _Scaled(sums, np.float64(left.scale) * by_column.scale * node.arguments["scale"], node.arguments["bias"])


class _Integers:
    def __init__(self) -> None:
        self._products: dict[Value, _Scaled] = {}

    def __call__(self, node: Node, uses: Uses) -> Array | None:
        if node.name in ("conv", "matmul"):
            return self._product(node)
        if node.name == "concat":
            return _joined(node)
        grid = _grid_of(node) if node.name == "quantize" else None
        return self._requantized(node.arguments["x"], grid, uses) if grid and grid.is_uniform else None

    def _product(self, node: Node) -> Array | None:
        data, weights = map(_bytes_behind, operands(node)[:2])
        is_bare = all(node.arguments.get(name) is None for name in ("activation", "residual"))
        if not (data and weights and data[1].is_uniform and is_bare and node.arguments["out_scale"] == 0):
            return None
        scaled = (_conv if node.name == "conv" else _matmul)(node, *data, _as_constant(weights[0]), weights[1])
        if not (scaled and scaled.is_held_over(1)) or not isinstance(y := scaled.over(1), Value):
            return None
        self._products[y] = scaled
        return y

    def _requantized(self, x: Array, grid: _Grid, uses: Uses) -> Array | None:
        if (found := _bytes_behind(x)) and found[1].equals(grid):
            return found[0]
        if not isinstance(x, Value) or uses[x] > 1:
            return None
        scaled, scale = self._products.get(x), float(grid.scale)
        if scaled and not isinstance(scaled.bias, Value) and scaled.is_held_over(scale):  # which saves the division
            return saturate(scaled.over(scale), grid.zero_point)
        if not (joint := made_by(x, "concat")) or any(part.dtype != x.dtype for part in operands(joint)):
            return None
        parts = [(part, self._requantized(part, grid, uses)) for part in operands(joint)]
        dtype = grid.zero_point.dtype.name
        return concat([quantize(x, *grid, dtype=dtype) if q is None else q for x, q in parts], joint.arguments["axis"])


def _joined(node: Node) -> Array | None:
    """A concatenation of arrays that share their grid."""
    parts = [part for part in map(_bytes_behind, operands(node)) if part]
    if len(parts) < len(operands(node)) or not all(grid.is_uniform and grid.equals(parts[0][1]) for _, grid in parts):
        return None
    return dequantize(concat([q for q, _ in parts], node.arguments["axis"]), *parts[0][1])


def _settle_weights(outputs: Sequence[object]) -> None:
    """Weights that float operations still read become the constants that those expect."""
    weights = Replacements()
    for node in nodes_behind(outputs):
        if node.name == "dequantize" and len(node.sources) == 1 and isinstance(q := node.arguments["q"], Symbol):
            if not isinstance(q := _as_constant(q), Value):
                weights[node.results[0]] = own_copy("weights", node.operation.function(**node.arguments | {"q": q}))
        elif not weights.keys() >= set(node.sources):
            node.arguments |= weights.arrays_of(node)


def in_eight_bits(outputs: Sequence[Array]) -> Sequence[Array]:
    if any(node.name == "dequantize" for node in nodes_behind(outputs)):
        outputs = rewritten(rewritten(outputs, _NativeBytes()), _before_dequantizing, _Integers())
        _settle_weights(outputs)
    return outputs
