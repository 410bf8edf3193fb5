"""Which operations have a choice of layout, and how channels-first operands are rearranged for it."""

import numpy as np

from .problem import Problem

_FAMILIES = ("conv", "pool", "max_pool", "avg_pool", "global_pool", "lrn", "batch_norm", "group_norm", "resize")


def has_layout(problem: Problem) -> bool:
    by_mode = "softmax" in problem.operation and "mode" in problem.options
    return by_mode or problem.operation.startswith(_FAMILIES)


def axis_order(layout: str, ndim: int) -> tuple[int, ...]:
    """The axes of a channels-first array or an OIHW filter, in the order that `layout` stores them."""
    spatial = range(2, ndim)
    if ndim < 3 or layout in ("NCHW", "OIHW"):
        return tuple(range(ndim))
    return (*spatial, 1, 0) if layout == "HWIO" else (0, *spatial, 1)


def stored(array: np.ndarray, layout: str) -> np.ndarray:
    return np.ascontiguousarray(array.transpose(axis_order(layout, array.ndim)))


def restored(array: np.ndarray, layout: str) -> np.ndarray:
    return np.transpose(array, np.argsort(axis_order(layout, np.ndim(array))))
