"""`layer_norm`, `rms_norm` and their gradients."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..._core.calls import call
from ..._core.casts import CHUNK, as_float, cast, fill, float_dtypes, outgrows_cache
from ..._core.dispatch import Key, offer, perform
from ..._core.enums import ReduceMode
from ..._core.late import as_scalar
from ..._core.operation import Arguments, Axes, Reading, declare
from ..._core.options import is_sequence, read_axis
from ..._core.program import Work, one_step
from ..._core.samples import Arrays, Sample
from ..._core.sizes import Shape
from ..._core.tensors import Form, Tensor
from ..._core.windows import ceil_div
from ..._primitives.folds.modes import reduced
from ..._primitives.lines.blocks import SAME_NUMBERS, Lines
from ..._primitives.lines.steps import LineWork, line_candidate
from ..._primitives.map.views import permuted
from ..._simd import lanes
from .checks import read_eps, require_like_x, require_shape
from .layer_kernels import FindMoments, Norm, Parameter, differentiate_rows, normalise_lines
from .moments import about_mean, about_zero

Axis = int | tuple[int, ...]

_FORWARD_CYCLES, _BACKWARD_CYCLES = 5, 10  # for one vector
# A task's share of dscale is a row of its own, summed in the data's dtype: enough rows repay it, and few stay accurate.
_LEAST_ROWS, _MOST_ROWS = 16, 256

for _name in ("layer_norm", "rms_norm"):
    offer(_name, line_candidate(normalise_lines))
    offer(f"{_name}_backward", one_step(differentiate_rows))
offer("norm_of_sum", line_candidate(normalise_lines))


class _Call(NamedTuple):
    moments: FindMoments
    axes: tuple[int, ...]  # in ascending order
    eps: float

    def norm(self, x: Tensor, scale: Tensor | None, bias: Tensor | None) -> Norm[Tensor]:
        def parameter(array: Tensor | None, neutral: float) -> Parameter[Tensor]:
            if array is None:
                return Parameter(x.program.constant(np.full(SAME_NUMBERS, neutral), x.dtype), 0)
            return Parameter(cast(array, x.dtype), 1)

        shift = parameter(bias, 0) if self.moments is about_mean else None
        return Norm(self.moments, as_scalar(self.eps, x.dtype), parameter(scale, 1), shift)

    def arranged(self, shape: Shape, as_rows: bool = False) -> tuple[list[int], Lines]:
        """An order of the axes in which the normalised ones are neighbours, and the lines that they then form."""
        others = [axis for axis in range(len(shape)) if axis not in self.axes]
        spanning = [axis for axis in self.axes if shape[axis] != 1]
        end = len(shape) if as_rows or not spanning else spanning[-1]
        before, after = [axis for axis in others if axis < end], [axis for axis in others if axis > end]
        outer, length, inner = (math.prod(shape[axis] for axis in part) for part in (before, self.axes, after))
        return [*before, *self.axes, *after], Lines(outer, length, inner)


def _restored(y: Tensor, order: list[int]) -> Tensor:
    return permuted(y, np.argsort(order).tolist())


def _read_call(moments: FindMoments, x: Form, parameters: dict[str, Form | None], axis: Axis, eps: float) -> _Call:
    entries: Any = axis if is_sequence(axis) else [axis]
    axes = tuple(sorted(read_axis("axis", entry, x.ndim) for entry in entries))
    if len(set(axes)) < len(axes):
        raise ValueError(f"axis is {axis!r}, but must name no axis twice")
    require_shape(parameters, tuple(x.shape[each] for each in axes), x, f"with axis={axis!r}")
    return _Call(moments, axes, read_eps(eps))


def _read(
    moments: FindMoments, x: Form, scale: Form | None, bias: Form | None = None, *, axis: Axis, eps: float
) -> Reading:
    y = Form(x.shape, float_dtypes("x", x.dtype)[1])
    return Reading(y, norm=_read_call(moments, x, {"scale": scale, "bias": bias}, axis, eps))


def _normalised(
    key: Key, addends: list[Tensor], scale: Tensor | None, bias: Tensor | None, norm: _Call, keeps_sum: bool = False
) -> list[Tensor]:
    order, lines = norm.arranged(addends[0].shape)
    x, *addend = (permuted(each, order) for each in addends)
    y, *total = (x.program.tensor(x.shape, x.dtype) for _ in range(1 + keeps_sum))
    if y.size:
        arguments = next(iter(addend), None), next(iter(total), None), y, norm.norm(x, scale, bias)
        perform(key, LineWork(lines, x, arguments, _FORWARD_CYCLES, row_by_row=True))
    return [_restored(each, order) for each in (y, *total)]


def _plan(key: Key, x: Tensor, scale: Tensor | None, bias: Tensor | None = None, *, norm: _Call) -> Tensor:
    x, dtype = as_float("x", x)
    return cast(_normalised(key, [x], scale, bias, norm)[0], dtype)


def _read_backward(moments: FindMoments, x: Form, dy: Form, scale: Form | None, *, axis: Axis, eps: float) -> Reading:
    norm, (computed, dtype) = _read_call(moments, x, {"scale": scale}, axis, eps), float_dtypes("x", x.dtype)
    require_like_x(dy, x)
    sums = (Form(tuple(x.shape[axis] for axis in norm.axes), computed),) * (2 if moments is about_mean else 1)
    return Reading((Form(x.shape, dtype), *sums), norm=norm, sums=sums)


def _plan_backward(
    key: Key, x: Tensor, dy: Tensor, scale: Tensor | None, *, norm: _Call, sums: tuple[Form, ...]
) -> tuple[Tensor, ...]:
    (x, dtype), program = as_float("x", x), x.program
    if not x.size:
        return program.tensor(x.shape, dtype), *[fill(program.tensor(each.shape, each.dtype)) for each in sums]
    order, lines = norm.arranged(x.shape, as_rows=True)
    x, dy = permuted(x, order), permuted(cast(dy, x.dtype), order)
    rows, dx = min(max(2 * CHUNK // lines.length, _LEAST_ROWS), _MOST_ROWS), program.tensor(x.shape, x.dtype)
    skips_cache = lines.length % lanes(x.dtype) == 0 and outgrows_cache(x, dy, dx)
    lines, tasks = lines._replace(blocks=lines.outer, blocks_per_task=rows), ceil_div(lines.outer, rows)
    shares = tuple(program.tensor((tasks, lines.length), x.dtype) for _ in sums)
    arguments = lines._replace(skips_cache=skips_cache), x, dy, dx, shares, norm.norm(x, scale, None)
    perform(key, Work(program, tasks, arguments, _BACKWARD_CYCLES * (x.size / lanes(x.dtype) + lines.outer)))
    totals = [reduced(share, ReduceMode.SUM, (0,)).at(0, sums[0].shape) for share in shares]
    return cast(_restored(dx, order), dtype), *totals


def given_gradients(gradients: tuple[Any, ...], **arrays: object) -> Arguments:
    """By name, those of the arrays that were not left out."""
    return {name: gradient for (name, array), gradient in zip(arrays.items(), gradients) if array is not None}


def _layer_gradient(dy: Any, y: Any, *, x: Any, scale: Any, bias: Any, **options: Any) -> Arguments:
    return given_gradients(layer_norm_backward(x, dy, scale, **options), x=x, scale=scale, bias=bias)


def _rms_gradient(dy: Any, y: Any, *, x: Any, scale: Any, **options: Any) -> Arguments:
    return given_gradients(rms_norm_backward(x, dy, scale, **options), x=x, scale=scale)


def _sample(*names: str) -> Sample:
    def arguments(a: Arrays) -> dict[str, object]:
        """An inner axis has blocks of its own, so some problems take one."""
        x, axis = a.x(), -1 if a.problem.stride == 1 else 1
        return {"x": x, **{name: a.x() if name == "dy" else a.any(x.shape[axis]) for name in names}, "axis": axis}

    return Sample(arguments)


@declare(
    "x scale bias",
    partial(_read, about_mean),
    _plan,
    sample=_sample("scale", "bias"),
    gradient=_layer_gradient,
    axes=Axes("axis"),
)
def layer_norm(
    x: ArrayLike,
    scale: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    axis: Axis = -1,
    eps: float = 1e-5,
    out: np.ndarray | None = None,
) -> np.ndarray:
    """scale·(x - mean)/√(var + eps) + bias, over one axis or several. `scale` and `bias` have those axes' shape.

    Shapes: Over the last axis, `x` (…, D), and `scale` and `bias` (D,) → (…, D).
    Raises: ValueError for other shapes, a negative `eps`, or an axis that is out of range or named twice.
    """
    return call(layer_norm, (x, scale, bias), {"axis": axis, "eps": eps}, out)


@declare("x dy scale", partial(_read_backward, about_mean), _plan_backward, sample=_sample("dy", "scale"))
def layer_norm_backward(
    x: ArrayLike, dy: ArrayLike, scale: ArrayLike | None = None, *, axis: Axis = -1, eps: float = 1e-5
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The gradients `(dx, dscale, dbias)` of `layer_norm`. For half-precision data, the last two are float32.

    With z the normalised x and g = scale·dy:
    dx = (g - mean(g) - z·mean(g·z))/√(var + eps), dscale = Σdy·z and dbias = Σdy.

    Shapes: Over the last axis, `x` and `dy` (…, D), and `scale` (D,) → (…, D), (D,) and (D,).
    Raises: ValueError for other shapes, a negative `eps`, or an axis that is out of range or named twice.
    """
    return call(layer_norm_backward, (x, dy, scale), {"axis": axis, "eps": eps})


@declare(
    "x scale", partial(_read, about_zero), _plan, sample=_sample("scale"), gradient=_rms_gradient, axes=Axes("axis")
)
def rms_norm(
    x: ArrayLike, scale: ArrayLike | None = None, *, axis: Axis = -1, eps: float = 1e-5, out: np.ndarray | None = None
) -> np.ndarray:
    """scale·x/√(mean(x²) + eps), over one axis or several. `scale` has those axes' shape.

    Shapes: Over the last axis, `x` (…, D) and `scale` (D,) → (…, D).
    Raises: ValueError for other shapes, a negative `eps`, or an axis that is out of range or named twice.
    """
    return call(rms_norm, (x, scale), {"axis": axis, "eps": eps}, out)


@declare("x dy scale", partial(_read_backward, about_zero), _plan_backward, sample=_sample("dy", "scale"))
def rms_norm_backward(
    x: ArrayLike, dy: ArrayLike, scale: ArrayLike | None = None, *, axis: Axis = -1, eps: float = 1e-5
) -> tuple[np.ndarray, np.ndarray]:
    """The gradients `(dx, dscale)` of `rms_norm`. For half-precision data, `dscale` is float32.

    With r = √(mean(x²) + eps), z = x/r and g = scale·dy:
    dx = (g - z·mean(g·z))/r and dscale = Σdy·z.

    Shapes: Over the last axis, `x` and `dy` (…, D), and `scale` (D,) → (…, D) and (D,).
    Raises: ValueError for other shapes, a negative `eps`, or an axis that is out of range or named twice.
    """
    return call(rms_norm_backward, (x, dy, scale), {"axis": axis, "eps": eps})


def _read_of_sum(
    a: Form, b: Form, scale: Form | None, bias: Form | None, *, centres: bool, keeps_sum: bool, axis: Axis, eps: float
) -> Reading:
    require_like_x(b, a)
    norm = _read_call(about_mean if centres else about_zero, a, {"scale": scale, "bias": bias}, axis, eps)
    return Reading((a,) * (1 + keeps_sum), title="layer_norm" if centres else "rms_norm", norm=norm, keeps=keeps_sum)


def _plan_of_sum(
    key: Key, a: Tensor, b: Tensor, scale: Tensor | None, bias: Tensor | None, *, norm: _Call, keeps: bool
) -> tuple[Tensor, ...]:
    return tuple(_normalised(key, [a, b], scale, bias, norm, keeps))


def _sum_then_norm(
    a: Any, b: Any, scale: Any, bias: Any, centres: bool, keeps_sum: bool, **options: Any
) -> tuple[Any, ...]:
    total = a + b
    y = layer_norm(total, scale, bias, **options) if centres else rms_norm(total, scale, **options)
    return (y, total) if keeps_sum else (y,)


@declare("a b scale bias", _read_of_sum, _plan_of_sum, expansion=_sum_then_norm)
def norm_of_sum(
    a: Any, b: Any, scale: Any = None, bias: Any = None, *, centres: bool, keeps_sum: bool, axis: Axis, eps: float
) -> tuple[Any, ...]:
    """The layer norm, or else the RMS norm, of a + b, which have one shape and are float32 or float64; and that sum."""
    options = {"centres": centres, "keeps_sum": keeps_sum, "axis": axis, "eps": eps}
    return call(norm_of_sum, (a, b, scale, bias), options)
