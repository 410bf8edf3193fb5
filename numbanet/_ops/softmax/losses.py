"""`cross_entropy` and `cross_entropy_backward`."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..._core.calls import call
from ..._core.casts import as_float, cast, float_dtypes, require_castable
from ..._core.dispatch import Key, offer, offer_helpers, perform
from ..._core.enums import Reduction
from ..._core.operation import Arguments, Reading, declare
from ..._core.options import read_axis, read_enum, read_integer
from ..._core.samples import Arrays, Sample
from ..._core.sizes import Shape, differ
from ..._core.tensors import Form, Tensor
from ..._primitives.lines.blocks import Lines
from ..._primitives.lines.softmax import EXPONENTIAL_CYCLES
from ..._primitives.lines.steps import LineWork, line_candidate, lines_along
from . import loss_kernels as kernels
from .functions import log_softmax
from .loss_kernels import Targets, Upstream

_GRADIENT_CYCLES = EXPONENTIAL_CYCLES + 2  # for one vector, with the pass that scales it

_REDUCTIONS = Reduction.REDUCTION_SUM, Reduction.MEAN, Reduction.NONE
offer("cross_entropy", line_candidate(kernels.loss_block), modes=_REDUCTIONS)
offer("cross_entropy_backward", line_candidate(kernels.loss_gradient_block), modes=_REDUCTIONS)
offer_helpers("check", kernels.check_labels)
offer_helpers("finish", kernels.average_losses)


class _Loss(NamedTuple):
    """What the two directions share."""

    dtype: np.dtype  # of the result
    lines: Lines
    shape: Shape  # of the losses before they are reduced
    reduction: Reduction
    has_labels: bool
    ignore_index: int | None


def _read_loss(logits: Form, labels: Form, *, axis: Any, reduction: Any, ignore_index: Any) -> _Loss:
    reduction = read_enum("reduction", reduction, Reduction)
    if reduction is Reduction.UPDATE:
        raise ValueError("reduction cannot be UPDATE for a loss; it must be one of sum, mean, none")
    axis = read_axis("axis", axis, logits.ndim)
    shape, (computed, dtype) = logits.shape[:axis] + logits.shape[axis + 1 :], float_dtypes("logits", logits.dtype)
    if has_labels := not differ(labels.shape, shape):
        if labels.dtype.kind not in "biu" and differ(labels.size, 0):
            raise TypeError(f"labels has dtype {labels.dtype}; class labels must be integers")
        ignore_index = None if ignore_index is None else read_integer("ignore_index", ignore_index)
    elif differ(labels.shape, logits.shape):
        raise ValueError(
            f"labels has shape {labels.shape}, but logits of shape {logits.shape} with classes along axis {axis} need "
            f"class labels of shape {shape} or probabilities of shape {logits.shape}"
        )
    elif ignore_index is not None:
        raise ValueError(f"ignore_index is {ignore_index!r}, but it applies to class labels, not to probabilities")
    require_castable("labels", labels.dtype, np.dtype(np.int64) if has_labels else computed)
    return _Loss(dtype, lines_along(logits.shape, axis), shape, reduction, has_labels, ignore_index)


def _checked_labels(labels: Tensor, classes: int, ignore_index: int | None) -> tuple[Targets, Tensor]:
    """The labels, after a step that refuses those out of range; and how many count, or 1 if none does."""
    ignored = -1 if ignore_index is None else ignore_index
    may_ignore = ignore_index is not None and (ignored >= 0 or labels.dtype.kind != "u")
    targets, count = Targets(cast(labels, np.int64), ignored), labels.program.tensor((), np.int64)
    allowed = f"0 to {classes - 1}" + ("" if ignore_index is None else f", or ignore_index={ignored}")
    error = f"labels holds a value out of range: with {classes} classes, each must be {allowed}"
    arguments = targets, labels.size, classes, may_ignore, count
    labels.program.step(kernels.check_labels, 1, *arguments, cycles=labels.size, error=error)
    return targets, count


def _operands(logits: Tensor, labels: Tensor, loss: _Loss) -> tuple[Tensor, Targets, Tensor]:
    """The logits as floats, their targets, and what the reduction divides by."""
    (logits, _), program = as_float("logits", logits), logits.program
    if loss.has_labels:
        targets, count = _checked_labels(labels, loss.lines.length, loss.ignore_index)
    else:
        targets = Targets(cast(labels, logits.dtype), -1)
        count = program.constant(max(math.prod(loss.shape), 1), np.int64)
    return logits, targets, count if loss.reduction is Reduction.MEAN else program.constant(1, np.int64)


def _read_cross_entropy(logits: Form, labels: Form, **options: Any) -> Reading:
    loss = _read_loss(logits, labels, **options)
    return Reading(Form(loss.shape if loss.reduction is Reduction.NONE else (), loss.dtype), loss.reduction, loss=loss)


def _plan_cross_entropy(key: Key, logits: Tensor, labels: Tensor, *, loss: _Loss) -> Tensor:
    (logits, targets, divisor), program = _operands(logits, labels, loss), logits.program
    losses = program.tensor(loss.shape, logits.dtype)
    formula = kernels.label_losses if loss.has_labels else kernels.probability_losses
    perform(key, LineWork(loss.lines, logits, (targets, losses, formula), EXPONENTIAL_CYCLES))
    if loss.reduction is Reduction.NONE:
        return cast(losses, loss.dtype)
    result = program.tensor((), losses.dtype)
    terms = losses if losses.size else program.constant(0, losses.dtype)
    program.step(kernels.average_losses, 1, terms, terms.size, divisor, result, cycles=terms.size / 2)
    return cast(result, loss.dtype)


def _read_backward(logits: Form, labels: Form, dy: Form, *, reduction: Any, **options: Any) -> Reading:
    loss = _read_loss(logits, labels, reduction=reduction, **options)
    if dy.ndim and (loss.reduction is not Reduction.NONE or differ(dy.shape, loss.shape)):
        other = f" or have the losses' shape, {loss.shape}" if loss.reduction is Reduction.NONE else ""
        raise ValueError(f"dy has shape {dy.shape}, but with reduction={reduction!r} it must be one number{other}")
    require_castable("dy", dy.dtype, float_dtypes("logits", logits.dtype)[0])
    return Reading(Form(logits.shape, loss.dtype), loss.reduction, loss=loss)


def _plan_backward(key: Key, logits: Tensor, labels: Tensor, dy: Tensor, *, loss: _Loss) -> Tensor:
    logits, targets, divisor = _operands(logits, labels, loss)
    dx = logits.program.tensor(logits.shape, logits.dtype)
    upstream = Upstream(cast(dy, dx.dtype), min(dy.ndim, 1), divisor)
    formula = kernels.label_gradients if loss.has_labels else kernels.probability_gradients
    perform(key, LineWork(loss.lines, logits, (targets, upstream, dx, formula), _GRADIENT_CYCLES))
    return cast(dx, loss.dtype)


def _gradient(dy: Any, y: Any, *, logits: Any, labels: Any, **options: Any) -> Arguments:
    gradients = {"logits": cross_entropy_backward(logits, labels, dy, **options)}
    loss, axis = _read_loss(logits, labels, **options), options["axis"]
    if not loss.has_labels:
        weighted = log_softmax(logits, axis) * -(np.expand_dims(dy, axis) if dy.ndim else dy)
        gradients["labels"] = weighted / math.prod(loss.shape) if loss.reduction is Reduction.MEAN else weighted
    return gradients


def _sample(a: Arrays) -> dict[str, object]:
    logits = a.x()
    return {"logits": logits, "labels": a.below(logits.shape[-1], logits.shape[:-1])}


@declare(
    "logits labels", _read_cross_entropy, _plan_cross_entropy, sample=Sample(_sample, "reduction"), gradient=_gradient
)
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

    Shapes: With classes last, `logits` (…, C) and `labels` (…) or (…, C) → (), or (…) under "none".
    Raises: ValueError for other shapes, a class out of range, or `ignore_index` with probabilities. TypeError for class
        numbers that are not integers.
    """
    options = {"axis": axis, "reduction": reduction, "ignore_index": ignore_index}
    return call(cross_entropy, (logits, labels), options, out)


@declare("logits labels dy", _read_backward, _plan_backward, sample=Sample(_sample, "reduction", cross_entropy))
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
    """The gradient of `cross_entropy` with respect to `logits`. `dy` is one number, or one per loss under "none".

    It is dy·(softmax(logits)·Σp - p), and under "mean" that is divided by the number of losses that count.

    Shapes: The gradient has the shape of `logits`. `labels` is as in `cross_entropy`, and `dy` is () or the shape of
        the losses.
    Raises: ValueError and TypeError as `cross_entropy` does; ValueError if `dy` has another shape.
    """
    options = {"axis": axis, "reduction": reduction, "ignore_index": ignore_index}
    return call(cross_entropy_backward, (logits, labels, dy), options, out)
