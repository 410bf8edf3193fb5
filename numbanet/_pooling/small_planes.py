"""Global pooling of small channels-first planes, a vector of them at once: one transpose finishes all their folds."""

from functools import reduce
from typing import Any

from .._core.casts import CHUNK
from .._core.layouts import Layout
from .._core.tensors import Tensor
from .._core.windows import ceil_div
from .._runtime.jit import In, Out, kernel
from .._simd import Pointer, Variable, lanes, load, spans, splat, store, traced, transpose
from .._simd.runs import cover, fetch_ahead
from .folds import Fold

_MOST_VECTORS = 16  # in a plane; longer sums are better done pairwise


@traced
def _fold_planes(task: Any, x: Pointer, y: Pointer, planes: Any, tasks: Any, pixels: Any, fold: Fold) -> None:
    width, identity = lanes(x), fold.identity(x.dtype)
    first, end = ((task + side) * planes // tasks for side in (0, 1))
    for group in cover(end - first, width):
        source, totals = x + (first + group) * pixels, [Variable(splat(identity, x)) for _ in range(width)]
        for i, live in spans(pixels, width):
            fetch_ahead(source + i * width, width * width)
            for plane, total in enumerate(totals):
                total.value = fold.combine(total.value, load(source + plane * pixels + i, live, identity))
        results = reduce(fold.combine, transpose([total.value for total in totals]))
        store(y + first + group, results / pixels if fold is Fold.SUM else results)


@kernel
def pool_small_planes(task: int, x: In, y: Out, planes: int, tasks: int, pixels: int, fold: Fold) -> None:
    _fold_planes(task, x, y, planes, tasks, pixels, fold)


def has_small_planes(x: Tensor, layout: Layout) -> bool:
    if x.dtype.name not in ("float32", "float64") or layout.run != 1:
        return False
    return layout.planes >= lanes(x.dtype) and 0 < layout.pixels <= _MOST_VECTORS * lanes(x.dtype)


def plan_small_planes(kernel: Any, x: Tensor, layout: Layout, fold: Fold) -> Tensor:
    y, tasks = x.program.tensor(layout._replace(spatial=(1,) * layout.rank).shape, x.dtype), ceil_div(x.size, 2 * CHUNK)
    x.program.step(kernel, tasks, x, y, layout.planes, tasks, layout.pixels, fold, cycles=x.size / 6)
    return y
