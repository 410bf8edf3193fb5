"""`group_norm` and its gradient."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..._core.calls import call
from ..._core.casts import CHUNK, as_float, cast, fill, float_dtypes, outgrows_cache, task_cells
from ..._core.dispatch import Candidate, Key, offer, perform, unrivalled
from ..._core.enums import DataFormat, ReduceMode
from ..._core.late import as_scalar
from ..._core.layouts import Layout, read_layout
from ..._core.operation import Arguments, Axes, Reading, declare
from ..._core.options import read_integer
from ..._core.samples import Arrays, Sample
from ..._core.sizes import differ
from ..._core.tensors import Form, Tensor
from ..._core.windows import ceil_div
from ..._primitives.folds.modes import reduced
from ..._primitives.lines.blocks import Lines
from ..._primitives.map.activations import Elementwise
from ..._primitives.product.activation import read_fused_activation
from ..._runtime.jit import Kernel
from ..._runtime.threads import CORES
from ..._simd import lanes
from .checks import read_eps, require_like_x, require_shape
from .group_kernels import (
    APPLY,
    SUM,
    TABULATE,
    Groups,
    Units,
    normalise_group_rows,
    sweep_groups,
)
from .layer import given_gradients
from .layer_kernels import Parameter
from .sweeps import Order, Sweep, plan_summing, plan_sweep

_LEAST_ROWS = 16  # to keep the cores busy; fewer rows are cut up, unless they are short
_UNITS_PER_CORE = 4  # from which whole units share out evenly
_SLOTS_PER_TASK = 512
_CYCLES = {SUM: 0.3, APPLY: 0.3}  # for an element of each input
_SLOT_CYCLES = 10


class _Problem(NamedTuple):
    layout: Layout
    inputs: tuple[Tensor, ...]  # x, and dy for a gradient
    results: tuple[Tensor, ...]
    groups: Groups[Tensor]


def _has_no_rows(problem: _Problem) -> str | None:
    layout, groups = problem.layout, problem.groups
    if layout.batch * groups.per_sample < _LEAST_ROWS and groups.channels * groups.pixels > CHUNK:
        return "it takes many groups, or small ones"
    return None


def _row_steps(problem: _Problem, kernel: Kernel) -> None:
    layout, (x,), (y,), groups = problem
    rows, length = layout.batch * groups.per_sample, groups.channels * groups.pixels
    skips_cache = groups.pixels % lanes(x.dtype) == 0 and outgrows_cache(x, y)
    lines = Lines(rows, length, 1, 1, rows, max(task_cells(x.size) // length, 1), skips_cache=skips_cache)
    x.program.step(kernel, ceil_div(rows, lines.blocks_per_task), lines, x, y, groups, cycles=x.size / 3)


def _units(layout: Layout, groups: Groups[Tensor]) -> Units:
    if layout.channels_last:
        count, in_each, sweep = layout.batch, groups.per_sample, plan_sweep(layout._replace(batch=1))
        if sweep.period > sweep.size:  # each slot needs an element for its centre
            sweep = sweep._replace(run=sweep.size, period=sweep.size, repeats=layout.pixels)
    else:
        count, in_each, channels = layout.batch * groups.per_sample, 1, groups.channels
        sweep = Sweep(Order(False), channels * groups.pixels, groups.pixels, channels, 1, channels, 1)
    return Units(count, in_each, sweep, plan_summing(sweep))


def _sweep_steps(problem: _Problem, kernel: Kernel) -> None:
    """Whether or not the stages are steps of their own, the bits are the same."""
    layout, inputs, results, groups = problem
    x, units = inputs[0], _units(layout, groups)
    program, (count, _, sweep, summing, *_) = x.program, units
    tables = program.tensor((count, 2 + len(inputs), sweep.period), x.dtype)
    sums = [program.tensor((count, summing.parts, 2, sweep.period), np.float64) for _ in inputs]
    is_aligned = sweep.run % lanes(x.dtype) == 0 and sweep.size % lanes(x.dtype) == 0
    units = units._replace(sweep=sweep._replace(skips_cache=is_aligned and outgrows_cache(*inputs, results[0])))
    cycles = {stage: each * x.size * len(inputs) for stage, each in _CYCLES.items()}
    cycles[TABULATE] = count * sweep.period * (_SLOT_CYCLES + summing.parts)
    shares = {
        SUM: summing.tasks,
        TABULATE: min(ceil_div(sweep.period * summing.parts, _SLOTS_PER_TASK), units.groups),
        APPLY: ceil_div(sweep.size, CHUNK),
    }
    if sweep.size <= CHUNK or count >= _UNITS_PER_CORE * CORES or CORES == 1:
        shares, cycles = {units.stages: 1}, {units.stages: sum(cycles.values())}
    for stages, number in shares.items():
        per_task = max(task_cells(x.size) * number // sweep.size, 1)
        arguments = (
            inputs,
            results,
            (tables, *sums),
            units._replace(stages=stages, shares=number, jobs_per_task=per_task),
        )
        program.step(kernel, ceil_div(count * number, per_task), *arguments, groups, cycles=cycles[stages])


offer(
    "group_norm", Candidate(normalise_group_rows, unrivalled(_row_steps), _has_no_rows), data_formats=[DataFormat.NCHW]
)
for _name in ("group_norm", "group_norm_backward"):
    offer(_name, Candidate(sweep_groups, unrivalled(_sweep_steps)), data_formats=DataFormat)


class _Call(NamedTuple):
    layout: Layout
    groups: int
    eps: float
    activation: Elementwise | None

    def problem(
        self, inputs: tuple[Tensor, ...], results: tuple[Tensor, ...], scale: Tensor | None, bias: Tensor | None
    ) -> _Problem:
        x, layout = inputs[0], self.layout
        gains, shifts = (
            Parameter(x.program.constant([neutral], x.dtype), 0)
            if array is None
            else Parameter(cast(array, x.dtype), 1)
            for array, neutral in ((scale, 1), (bias, 0))
        )
        sizes = self.groups, layout.channels // self.groups, layout.pixels
        kind = self.activation
        numbers = tuple(as_scalar(number, x.dtype) for number in ((kind.alpha, kind.beta) if kind else (0, 0)))
        groups = Groups(*sizes, self.eps, gains, shifts, kind.curve if kind else None, numbers)
        return _Problem(layout, inputs, results, groups)


def _read_call(
    x: Form,
    parameters: dict[str, Form | None],
    activation: object,
    groups: int,
    eps: float,
    data_format: Any,
) -> _Call:
    layout, groups = read_layout("x", x.shape, data_format, least_rank=0), read_integer("groups", groups, 1)
    if differ(layout.channels % groups, 0):
        raise ValueError(
            f"groups is {groups}, but x has shape {x.shape}, "
            f"which under {layout.format.name} needs a divisor of its {layout.channels} channels"
        )
    require_shape(parameters, (layout.channels,), x, f"under {layout.format.name}")
    return _Call(layout, groups, read_eps(eps), read_fused_activation(activation).kind)


def _read(x: Form, scale: Form | None, bias: Form | None, **options: Any) -> Reading:
    norm = _read_call(x, {"scale": scale, "bias": bias}, **options)
    return Reading(Form(x.shape, float_dtypes("x", x.dtype)[1]), None, norm.layout.format, norm=norm)


def _plan(key: Key, x: Tensor, scale: Tensor | None, bias: Tensor | None, *, norm: _Call) -> Tensor:
    x, dtype = as_float("x", x)
    y = x.program.tensor(x.shape, x.dtype)
    if y.size:
        perform(key, norm.problem((x,), (y,), scale, bias))
    return cast(y, dtype)


def _read_backward(x: Form, dy: Form, scale: Form | None, **options: Any) -> Reading:
    norm, (computed, dtype) = _read_call(x, {"scale": scale}, None, **options), float_dtypes("x", x.dtype)
    require_like_x(dy, x)
    total = Form((norm.layout.channels,), computed)
    return Reading((Form(x.shape, dtype), total, total), None, norm.layout.format, norm=norm)


def _plan_backward(key: Key, x: Tensor, dy: Tensor, scale: Tensor | None, *, norm: _Call) -> tuple[Tensor, ...]:
    (x, dtype), layout = as_float("x", x), norm.layout
    dx = x.program.tensor(x.shape, x.dtype)
    if not x.size:
        return cast(dx, dtype), *[fill(x.program.tensor(layout.channels, x.dtype)) for _ in range(2)]
    shares = [x.program.tensor((layout.batch, layout.channels), x.dtype) for _ in range(2)]
    perform(key, norm.problem((x, cast(dy, x.dtype)), (dx, *shares), scale, None))
    return cast(dx, dtype), *[reduced(share, ReduceMode.SUM, (0,)).at(0, (layout.channels,)) for share in shares]


def _gradient(dy: Any, y: Any, *, x: Any, scale: Any, bias: Any, activation: object, **options: Any) -> Arguments:
    return given_gradients(group_norm_backward(x, dy, scale=scale, **options), x=x, scale=scale, bias=bias)


def _sample(a: Arrays) -> dict[str, object]:
    return {"x": a.x(), "groups": 2 - a.problem.channels % 2, **a.per_channel("scale")}


@declare(
    "x scale bias",
    _read,
    _plan,
    sample=Sample(lambda a: _sample(a) | a.per_channel("bias")),
    gradient=_gradient,
    axes=Axes("data_format"),
)
def group_norm(
    x: ArrayLike,
    groups: int,
    scale: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    eps: float = 1e-5,
    activation: Any = None,
    data_format: DataFormat | str = "NCHW",
    out: np.ndarray | None = None,
) -> np.ndarray:
    """activation(scale·(x - mean)/√(var + eps) + bias), over the pixels and each group of a sample's channels.

    `scale` and `bias` have one value for each channel. With as many groups as channels, this is instance norm.

    Shapes: `x` (N, C, …), and `scale` and `bias` (C,) → (N, C, …).
    Raises: ValueError for other shapes, a negative `eps`, or `groups` that do not divide C.
    """
    options = {"groups": groups, "eps": eps, "activation": activation, "data_format": data_format}
    return call(group_norm, (x, scale, bias), options, out)


@declare("x dy scale", _read_backward, _plan_backward, sample=Sample(lambda a: _sample(a) | {"dy": a.x()}))
def group_norm_backward(
    x: ArrayLike,
    dy: ArrayLike,
    groups: int,
    scale: ArrayLike | None = None,
    *,
    eps: float = 1e-5,
    data_format: DataFormat | str = "NCHW",
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The gradients `(dx, dscale, dbias)` of `group_norm`. For half-precision data, the last two are float32.

    With z the normalised x and g = scale·dy:
    dx = (g - mean(g) - z·mean(g·z))/√(var + eps), dscale = Σdy·z and dbias = Σdy.

    Shapes: `x` and `dy` (N, C, …), and `scale` (C,) → (N, C, …), (C,) and (C,).
    Raises: ValueError as `group_norm` does, or if `dy` has another shape.
    """
    return call(group_norm_backward, (x, dy, scale), {"groups": groups, "eps": eps, "data_format": data_format})
