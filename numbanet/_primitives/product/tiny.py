"""Many tiny products. A task takes a run of them, with no packing or prefetching, and stores their results together."""

from collections.abc import Iterator

from ..._core.casts import CHUNK
from ..._core.windows import ceil_div, round_up
from ..._runtime.jit import Kernel, Out, Written, kernel
from ..._simd import (
    Pointer,
    Variable,
    cases,
    fma,
    lanes,
    load,
    loop,
    maximum,
    minimum,
    splat,
    store,
    traced,
    when,
    where,
)
from ..._simd.runs import fetch_ahead
from ..map.stores import Finish, finish_rows
from .copies import Matrix, copy_matrix, write_matrix
from .problems import Multiplication, Product, offsets_of
from .sinks import NO_BIAS, Sink, sink_at
from .tasks import block_at
from .vectors import DOTS, dot_products

_ROWS = 8  # that are summed side by side
_DOTS_OF_ITEMS, _DOTS_OF_COLUMNS, _SUMS_OF_ROWS = range(3)
_LEAST_BATCH = 8
# Multiply-adds of vectors in one product. Beyond these, the time to start a tile matters less than its speed.
_MOST_STEPS_A_ROW, _MOST_STEPS = 256, 1024
_TASK_CELLS = CHUNK // 8  # of results, which stay in the nearest cache until they are stored


def _runs(
    a: Matrix, b: Matrix, product: Product, first: int, count: int
) -> Iterator[tuple[int, int, Pointer, Pointer]]:
    """The task's part of each run of the innermost loop: its first item in the task, its length, and its matrices."""
    size = product.loops[0]
    for run in loop(first - first % size, first + count, size):
        start = maximum(run, first)
        in_a, in_b = offsets_of(product, start)
        yield start - first, minimum(run + size, first + count) - start, a.data + in_a, b.data + in_b


def _rows(a: Matrix, b: Matrix, product: Product, sums: Pointer) -> None:
    """The last columns come first: what their vectors spill into the next row is then overwritten."""
    size = lanes(sums)
    last = (product.columns - 1) // size * size
    for back in loop(0, last + 1, size):
        column = last - back
        for first in loop(0, product.rows, _ROWS):
            for count in cases(minimum(product.rows - first, _ROWS), range(1, _ROWS + 1)):
                totals = [Variable(splat(0, sums)) for _ in range(count)]
                for k in loop(product.depth):
                    weights = load(b.data + k * b.row_step + column, product.columns - column)
                    for row, total in enumerate(totals):
                        total.value = fma(a.data[(first + row) * a.row_step + k * a.column_step], weights, total.value)
                for row, total in enumerate(totals):
                    store(sums + (first + row) * product.columns + column, total.value)


@traced
def _multiply_items(
    a: Matrix, b: Matrix, product: Product, first: int, count: int, panel: Pointer, sums: Pointer
) -> None:
    cells, pitch = product.rows * product.columns, (product.columns + lanes(sums) - 1) // lanes(sums) * lanes(sums)
    is_copied, a_step, b_step = b.column_step != 1, product.loops[1], product.loops[2]
    takes_dots = (product.rows == 1) & (a.column_step == 1) & (b.row_step == 1) & (product.depth > 1)
    for way in cases(where(takes_dots, where(cells == 1, _DOTS_OF_ITEMS, _DOTS_OF_COLUMNS), _SUMS_OF_ROWS), range(3)):
        for start, length, lefts, rights in _runs(a, b, product, first, count):
            if way == _DOTS_OF_ITEMS:
                dot_products(lefts, a_step, rights, b_step, length, product.depth, sums + start)
                continue
            for item in loop(length):
                left, right, target = lefts + item * a_step, rights + item * b_step, sums + (start + item) * cells
                for matrix in left, right:
                    fetch_ahead(matrix, 1, 2)
                if way == _DOTS_OF_COLUMNS:
                    dot_products(left, None, right, b.column_step, cells, product.depth, target)
                    continue
                with when(is_copied):
                    copy_matrix(b._replace(data=right), product.depth, product.columns, panel, pitch)
                rows = Matrix(where(is_copied, panel, right), where(is_copied, pitch, b.row_step), 1)
                _rows(a._replace(data=left), rows, product, target)


@kernel
def multiply_tiny(
    task: int,
    a: Matrix,
    b: Matrix,
    sink: Written[Sink],
    product: Product,
    items: int,
    panel: Out,
    sums: Out,
    finish: Finish[Pointer],
) -> None:
    first, count = block_at(task, items, product.batch)
    _multiply_items(a, b, product, first, count, panel, sums)
    target, cells = sink_at(sink, first * product.rows * product.columns, 0), count * product.rows * product.columns
    columns = cells if sink.bias_kind == NO_BIAS else product.columns
    write_matrix(Matrix(sums, columns, 1), cells // columns, columns, target, (columns, 1))
    finish_rows(finish, target.data, 1, cells, cells)


def _steps_of(problem: Multiplication) -> int:
    product = problem.product
    return product.rows * product.depth * ceil_div(product.columns, lanes(problem.a.data.dtype))


def is_not_tiny(problem: Multiplication) -> str | None:
    batch, rows = problem.product.batch, problem.product.rows
    is_tiny = batch >= _LEAST_BATCH and _steps_of(problem) <= min(_MOST_STEPS_A_ROW * rows, _MOST_STEPS)
    return None if is_tiny else "it takes a batch of tiny matrices"


def emit_tiny(problem: Multiplication, kernel: Kernel) -> None:
    a, b, sink, product, *_ = problem
    program, dtype, cells = a.data.program, a.data.dtype, product.rows * product.columns
    items = max(min(_TASK_CELLS // cells, CHUNK // _steps_of(problem)), 1)
    panel = program.scratch((product.depth + 1, round_up(product.columns, lanes(dtype))), dtype)
    sums = program.scratch(items * cells + max(lanes(dtype), DOTS), dtype)
    arguments = a, b, sink, product, items, panel, sums, problem.finish()
    program.step(kernel, ceil_div(product.batch, items), *arguments, cycles=product.batch * (_steps_of(problem) + 10))
