"""Applies a formula, or its gradient, to every element."""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .._core.casts import as_float, cast, outgrows_cache, task_cells
from .._core.tensors import Tensor
from .._core.windows import ceil_div
from .._runtime.jit import In, Out, kernel
from .._simd import Pointer, Vector, isnan, lanes, minimum, result_of, settled, traced, where
from .._simd.runs import elementwise_result, fetch_source, stream
from .formulas import Formula
from .kinds import Elementwise

# In cycles. A longer formula has none to spare for loading in pieces, and always gains by prefetching its result.
_WAITS_FOR_MEMORY = 2


def gradient(formula: Formula, x: Vector, dy: Vector, alpha: Any, beta: Any) -> Vector:
    """The formula's gradient. A NaN in x always shows, even where the slope is a constant."""
    assert formula.gradient is not None
    dy = settled(dy)  # or its load takes a mask, and waits for x
    return where(isnan(x), x, formula.gradient(x, dy, alpha, beta))


class Chunks(NamedTuple):
    size: int  # of the whole array
    each: int
    skips_cache: bool


def _chunk(task: Any, chunks: Chunks, formula: Formula, result: Pointer, *inputs: Pointer) -> Iterator[tuple[Any, ...]]:
    """Yields each vector of a task's inputs, after a function that stores their result."""
    start, waits = task * chunks.each, formula.cycles <= _WAITS_FOR_MEMORY
    streams = len(inputs) if waits else 1
    result = (elementwise_result if waits else result_of)(result + start, chunks.skips_cache)
    for at in stream(minimum(chunks.size - start, chunks.each), result):
        for array in inputs:
            fetch_source(array + (start + at.start), at.width)
        yield functools.partial(at.store, result), *[at.load(array + start, streams=streams) for array in inputs]


@traced
def _activate(task: int, x: Pointer, y: Pointer, chunks: Chunks, formula: Formula, alpha: Any, beta: Any) -> None:
    for put, values in _chunk(task, chunks, formula, y, x):
        put(formula.value(values, alpha, beta))


@kernel
def activate_chunk(task: int, x: In, y: Out, chunks: Chunks, formula: Formula, alpha: Any, beta: Any) -> None:
    _activate(task, x, y, chunks, formula, alpha, beta)


@traced
def _differentiate(task: int, arrays: Any, chunks: Chunks, formula: Formula, alpha: Any, beta: Any) -> None:
    for put, x, dy in _chunk(task, chunks, formula, *arrays):
        put(gradient(formula, x, dy, alpha, beta))


@kernel
def gradient_chunk(task: int, x: In, dy: In, dx: Out, chunks: Chunks, formula: Formula, alpha: Any, beta: Any) -> None:
    _differentiate(task, (dx, x, dy), chunks, formula, alpha, beta)


def _integer_bounds(low: float, high: float, dtype: np.dtype) -> tuple[Any, Any]:
    held = np.dtype(np.uint8) if dtype.kind == "b" else dtype
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    bounds = max(min(low, high), least), min(high, most)
    if not all(least <= bound <= most and bound == math.floor(bound) for bound in bounds):
        raise ValueError(
            f"alpha and beta are {low} and {high}, and x's dtype {dtype} cannot hold the clipped values: "
            "give whole numbers in its range, or make x a float array"
        )
    return held.type(int(bounds[0])), held.type(int(bounds[1]))


def formula_arguments(recipe: Elementwise, dtype: np.dtype) -> tuple[Formula, Any, Any]:
    """The last three arguments of a kernel that works on `dtype`."""
    if dtype.kind != "f":
        return recipe.formula, *_integer_bounds(recipe.alpha, recipe.beta, dtype)
    with np.errstate(over="ignore"):
        return recipe.formula, dtype.type(recipe.alpha), dtype.type(recipe.beta)


def formula_cycles(recipe: Elementwise, x: Tensor) -> float:
    return recipe.formula.cycles * x.size / lanes(x.dtype)


def add_step(chunk_kernel: Any, recipe: Elementwise, *tensors: Tensor) -> Tensor:
    """Run one of this module's kernels on tensors of one size and dtype, and return the last, which it writes."""
    y = tensors[-1]
    chunks = Chunks(y.size, task_cells(y.size), y is not tensors[0] and outgrows_cache(*tensors))
    arguments = *tensors, chunks, *formula_arguments(recipe, y.dtype)
    y.program.step(chunk_kernel, ceil_div(y.size, chunks.each), *arguments, cycles=formula_cycles(recipe, y))
    return y


def activate(chunk_kernel: Any, recipe: Elementwise, x: Tensor) -> Tensor:
    x, dtype = (x, x.dtype) if recipe.keeps_integers and x.dtype.kind in "biu" else as_float("x", x)
    return cast(add_step(chunk_kernel, recipe, x, x.program.tensor(x.shape, x.dtype)), dtype)
