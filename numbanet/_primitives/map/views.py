"""Views: transposes, slices and broadcasts, which cost a copy only if their reader cannot stride."""

from collections.abc import Sequence

from ..._core.sizes import Shape
from ..._core.tensors import Deferred, Operand, Tensor, dense
from .cells import broadcast_strides
from .transposition import copy_along
from .walks import loops_over, merged, strides_of


class View(Deferred):
    """`start` is the first cell, with the view's shape. Strides count elements, and may be 0 or negative."""

    def __init__(self, start: Tensor, shape: Shape, strides: Sequence[int]) -> None:
        super().__init__(start.program, shape, start.dtype)
        self.start, self.strides = start.at(0, shape), [stride * (size != 1) for size, stride in zip(shape, strides)]

    @property
    def is_contiguous(self) -> bool:
        return not self.size or [strides for _, strides in merged(loops_over(self.shape, self.strides))] in ([], [(1,)])

    def emit(self) -> Tensor:
        if self.is_contiguous:
            return self.start
        y = self.program.tensor(self.shape, self.dtype)
        self.copy_to(as_view(y))
        return y

    def copy_to(self, target: "View") -> None:
        copy_along(self.start, target.start, loops_over(self.shape, self.strides, target.strides))


def as_view(x: Operand) -> View:
    return x if isinstance(x, View) and x.tensor is None else View(dense(x), x.shape, strides_of(x.shape))


def transposed_view(x: Operand, axes: Sequence[int]) -> View:
    view = as_view(x)
    return View(view.start, tuple(view.shape[axis] for axis in axes), [view.strides[axis] for axis in axes])


def permuted(x: Operand, axes: Sequence[int]) -> Tensor:
    return dense(transposed_view(x, axes))


def sliced(x: Operand, ranges: Sequence[range]) -> View:
    """The cells of `x` at these positions along each axis."""
    view, shape = as_view(x), tuple(map(len, ranges))
    first = sum(positions.start * stride for positions, stride in zip(ranges, view.strides)) if all(shape) else 0
    return View(view.start.at(first), shape, [positions.step * step for positions, step in zip(ranges, view.strides)])


def broadcast(x: Operand, shape: Shape) -> View:
    view = as_view(x)
    return View(view.start, shape, broadcast_strides(view.shape, view.strides, len(shape)))


def reshaped(x: Operand, shape: Shape) -> Operand:
    """Still a view, if no new axis spans two that are spaced unevenly."""
    view, strides = as_view(x), list[int]()
    if view.is_contiguous:
        return view.start.at(0, shape)
    runs, left = merged(loops_over(view.shape, view.strides)), 1
    for size in reversed(shape):
        if left == 1 and size > 1:
            left, (stride,) = runs.pop()
        if left % size:
            return dense(x).at(0, shape)
        strides.insert(0, stride if size > 1 else 0)
        if size > 1:
            left, stride = left // size, stride * size
    return View(view.start, shape, strides)
