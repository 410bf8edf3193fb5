"""`cross_entropy` and `cross_entropy_backward`."""

from typing import Any, NamedTuple

import numpy as np

from .._core.calls import call
from .._core.casts import as_float, cast
from .._core.dispatch import lookup, register
from .._core.enums import Reduction
from .._core.options import read_axis, read_enum, read_integer
from .._core.program import Program
from .._core.tensors import Tensor
from . import loss_kernels as kernels
from .blocks import Lines
from .lines import add_line_step, lines_along
from .loss_kernels import Targets, Upstream

for _reduction in (Reduction.REDUCTION_SUM, Reduction.MEAN, Reduction.NONE):
    register("cross_entropy", _reduction, kernels.loss_block)
    register("cross_entropy_backward", _reduction, kernels.loss_gradient_block)


class _Loss(NamedTuple):
    """What the two directions share."""

    logits: Tensor
    dtype: np.dtype  # of the result
    lines: Lines
    shape: tuple[int, ...]  # of the losses before they are reduced
    reduction: Reduction
    has_labels: bool
    targets: Targets
    divisor: Tensor


def _checked_labels(labels: Tensor, classes: int, ignore_index: Any) -> tuple[Targets, Tensor]:
    """The labels, after a step that refuses those out of range; and how many count, or 1 if none does."""
    if labels.dtype.kind not in "biu" and labels.size:
        raise TypeError(f"labels has dtype {labels.dtype}; class labels must be integers")
    ignored = -1 if ignore_index is None else read_integer("ignore_index", ignore_index)
    may_ignore = ignore_index is not None and (ignored >= 0 or labels.dtype.kind != "u")
    targets, count = Targets(cast(labels, np.int64, "labels"), ignored), labels.program.tensor((), np.int64)
    allowed = f"0 to {classes - 1}" + ("" if ignore_index is None else f", or ignore_index={ignored}")
    error = f"labels holds a value out of range: with {classes} classes, each must be {allowed}"
    arguments = targets, labels.size, classes, may_ignore, count
    labels.program.step(kernels.check_labels, 1, *arguments, cycles=labels.size, error=error)
    return targets, count


def _read_loss(logits: Tensor, labels: Tensor, axis: Any, reduction: Any, ignore_index: Any) -> _Loss:
    reduction = read_enum("reduction", reduction, Reduction)
    if reduction is Reduction.UPDATE:
        raise ValueError("reduction cannot be UPDATE for a loss; it must be one of sum, mean, none")
    axis = read_axis("axis", axis, logits.ndim)
    shape, lines = logits.shape[:axis] + logits.shape[axis + 1 :], lines_along(logits.shape, axis)
    logits, dtype = as_float("logits", logits)
    if labels.shape == shape:
        targets, count = _checked_labels(labels, lines.length, ignore_index)
    elif labels.shape != logits.shape:
        raise ValueError(
            f"labels has shape {labels.shape}, but logits of shape {logits.shape} with classes along axis {axis} need "
            f"class labels of shape {shape} or probabilities of shape {logits.shape}"
        )
    elif ignore_index is not None:
        raise ValueError(f"ignore_index is {ignore_index!r}, but it applies to class labels, not to probabilities")
    else:
        targets = Targets(cast(labels, logits.dtype, "labels"), -1)
        count = logits.program.constant(max(lines.outer * lines.inner, 1), np.int64)
    divisor = count if reduction is Reduction.MEAN else logits.program.constant(1, np.int64)
    return _Loss(logits, dtype, lines, shape, reduction, labels.shape == shape, targets, divisor)


def plan_cross_entropy(
    program: Program, logits: Tensor, labels: Tensor, *, axis: Any, reduction: Any, ignore_index: Any
) -> Tensor:
    loss = _read_loss(logits, labels, axis, reduction, ignore_index)
    program.describe("cross_entropy", loss.reduction)
    losses = program.tensor(loss.shape, loss.logits.dtype)
    formula = kernels.label_losses if loss.has_labels else kernels.probability_losses
    kernel = lookup("cross_entropy", loss.reduction).kernel
    add_line_step(kernel, loss.lines, loss.logits, loss.targets, losses, formula, vector_cycles=10)
    if loss.reduction is Reduction.NONE:
        return cast(losses, loss.dtype)
    result = program.tensor((), losses.dtype)
    terms = losses if losses.size else program.constant(0, losses.dtype)
    program.step(kernels.average_losses, 1, terms, terms.size, loss.divisor, result, cycles=terms.size / 2)
    return cast(result, loss.dtype)


def plan_cross_entropy_backward(
    program: Program, logits: Tensor, labels: Tensor, dy: Tensor, *, axis: Any, reduction: Any, ignore_index: Any
) -> Tensor:
    loss = _read_loss(logits, labels, axis, reduction, ignore_index)
    if dy.ndim and not (loss.reduction is Reduction.NONE and dy.shape == loss.shape):
        other = f" or have the losses' shape, {loss.shape}" if loss.reduction is Reduction.NONE else ""
        raise ValueError(f"dy has shape {dy.shape}, but with reduction={reduction!r} it must be one number{other}")
    program.describe("cross_entropy_backward", loss.reduction)
    dx = program.tensor(logits.shape, loss.logits.dtype)
    upstream = Upstream(cast(dy, dx.dtype, "dy"), min(dy.ndim, 1), loss.divisor)
    formula = kernels.label_gradients if loss.has_labels else kernels.probability_gradients
    kernel = lookup("cross_entropy_backward", loss.reduction).kernel
    add_line_step(kernel, loss.lines, loss.logits, loss.targets, upstream, dx, formula, vector_cycles=12)
    return cast(dx, loss.dtype)


def cross_entropy(
    logits: Any,
    labels: Any,
    *,
    axis: int = -1,
    reduction: Any = "mean",
    ignore_index: int | None = None,
    out: np.ndarray | None = None,
) -> np.ndarray:
    """-Σ p·log_softmax(logits) along `axis`, reduced by "mean", "sum" or "none".

    `labels` holds class numbers, in the shape of `logits` without `axis`; or probabilities, in its full shape.
    A label equal to `ignore_index` has a loss of 0 and is left out of the mean.
    """
    options = {"axis": axis, "reduction": reduction, "ignore_index": ignore_index}
    return call(plan_cross_entropy, (logits, labels), options, out)


def cross_entropy_backward(
    logits: Any,
    labels: Any,
    dy: Any = 1,
    *,
    axis: int = -1,
    reduction: Any = "mean",
    ignore_index: int | None = None,
    out: np.ndarray | None = None,
) -> np.ndarray:
    """The gradient of `cross_entropy` with respect to `logits`. `dy` is one number, or one per loss under "none"."""
    options = {"axis": axis, "reduction": reduction, "ignore_index": ignore_index}
    return call(plan_cross_entropy_backward, (logits, labels, dy), options, out)
