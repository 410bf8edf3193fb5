"""A 1×1 convolution whose operands are plain matrices is just their product, which packs them as it goes."""

from collections.abc import Iterator

import numpy as np

from .._core.windows import Axis
from .._matmul.blocks import Product, multiply_blocks, plan_blocks
from .._matmul.copies import Matrix, transposed
from .._matmul.costs import Recipe
from .problems import Correlation, FilterGradient, Problem


def _pixels(problem: Problem) -> int:
    """How many there are, if they are evenly spaced and each meets one matrix of weights; otherwise 0."""
    *outer, width = problem.flattened().axes
    is_plain = problem.groups == problem.w.taps == 1 and outer == [Axis()] * 3 and width == Axis(width.size, width.size)
    return width.size * is_plain


def _product(problem: Problem, a: Matrix, b: Matrix, rows: int, depth: int, columns: int) -> Recipe:
    product = Product(1, problem.program.constant([0, 0], np.int64), rows, depth, columns)
    return plan_blocks(multiply_blocks, a, b, problem.sink, product, b_is_constant=False)


def as_product(problem: Correlation) -> Iterator[Recipe]:
    pixels, w = _pixels(problem), problem.w
    if (
        pixels
        and not problem.prepared
        and (problem.y_strides.pixel[3], problem.y_strides.channel) == (problem.filters, 1)
    ):
        x = Matrix(problem.x, problem.x_strides.pixel[3], problem.x_strides.channel)
        yield _product(
            problem, x, Matrix(w.data, w.channel_step, w.filter_step), pixels, problem.channels, problem.filters
        )


def gradient_as_product(problem: FilterGradient) -> Iterator[Recipe]:
    if pixels := _pixels(problem):
        x = Matrix(problem.x, problem.x_strides.pixel[3], problem.x_strides.channel)
        dy = Matrix(problem.dy, problem.y_strides.pixel[3], problem.y_strides.channel)
        if problem.w.channel_step == 1:
            yield _product(problem, transposed(dy), x, problem.filters, pixels, problem.channels)
        else:
            yield _product(problem, transposed(x), dy, problem.channels, pixels, problem.filters)
