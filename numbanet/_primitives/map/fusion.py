"""Elementwise results wait as formulas, and join those that read them. A whole chain is then one pass over memory."""

from collections.abc import Sequence

import numpy as np

from ..._core.arrays import FLOAT32, is_half
from ..._core.casts import Convert, Decode, Encode, cast
from ..._core.expression import Expression, Formula, Term
from ..._core.tensors import Deferred, Operand, Role, Tensor, dense
from .cells import Map, broadcast_shape, broadcast_strides, map_loops
from .stores import Stored
from .views import View, as_view
from .walks import loops_over, strides_of

# One pass holds no more: the CPU follows only so many streams, and each term adds to the time to compile.
_MOST_ARRAYS, _MOST_TERMS = 6, 32


class Mapped(Deferred):
    """A formula of operands that broadcast to each other."""

    def __init__(self, formula: Formula, operands: Sequence[Operand], dtype: np.dtype, cycles: float) -> None:
        super().__init__(operands[0].program, broadcast_shape(operands), dtype)
        self.formula, self.operands, self.cycles = formula, operands, cycles

    def parts(self) -> tuple[list[Operand], list["Mapped"]]:
        """What its pass reads, and the formulas in it, each after those that it needs."""
        found: dict[Operand, bool] = {}
        _visit(self, found)
        return [x for x in found if not found[x]], [x for x in found if isinstance(x, Mapped) and found[x]]

    def emit(self) -> Tensor:
        inputs, formulas = self.parts()
        expression, cycles = _expression(inputs, formulas), sum(x.cycles for x in formulas)
        labels = tuple(dict.fromkeys(x.label for x in formulas))
        waiting = [x for x in inputs if isinstance(x, Stored) and x.tensor is None and x.shape == self.shape]
        if waiting and (stored := waiting[0].emit_as(expression, inputs, self.dtype)):
            waiting[0].label.fused = labels
            return stored
        sums = next((x for x in waiting if x.dtype == self.dtype and x.tensor is None), None)
        views = [as_view(sums.y) if x is sums else _readable(x) for x in inputs]
        others = [view for x, view in zip(inputs, views) if x is not sums]
        if sums and all(view.is_contiguous for view in others) and sums.can_read([view.start for view in others]):
            y = sums.y
            if sums.emit_through(expression, [y if x is sums else view.start for x, view in zip(inputs, views)]):
                sums.label.fused = labels
                return y
        else:
            y = self.program.tensor(self.shape, self.dtype)
            if sums:
                dense(sums)
        self.label.fused = labels
        strides = [broadcast_strides(view.shape, view.strides, y.ndim) for view in views]
        widest = max((_computed(x.dtype) for x in (*inputs, *formulas)), key=lambda dtype: dtype.itemsize)
        starts = [view.start.at(0, _held(view)) for view in views]
        map_loops(Map(expression, starts, y, loops_over(y.shape, *strides, strides_of(y.shape)), cycles, widest))
        return y


def _visit(x: Operand, found: dict[Operand, bool]) -> None:
    """Note whether x is a formula that is still to be computed, after noting that of its operands."""
    if x not in found:
        is_formula = isinstance(x, Mapped) and x.tensor is None
        for operand in x.operands if isinstance(x, Mapped) and is_formula else ():
            _visit(operand, found)
        found[x] = is_formula


def _held(view: View) -> tuple[int, ...]:
    """Its shape, without what it repeats."""
    return tuple(size for size, stride in zip(view.shape, view.strides) if stride)


def _computed(dtype: np.dtype) -> np.dtype:
    return FLOAT32 if is_half(dtype) else dtype


def _readable(x: Operand) -> View:
    """A map would gather a transposed array cell by cell, which takes longer than transposing it in tiles."""
    view = as_view(x)
    strides = [stride for stride in view.strides if stride]
    return as_view(dense(x)) if 1 in strides[:-1] and view.strides[-1] else view


def _expression(inputs: Sequence[Operand], formulas: Sequence[Mapped]) -> Expression:
    terms = [Term(Decode(x.dtype.name), (number,)) for number, x in enumerate(inputs)]
    numbers = {x: len(inputs) + number for number, x in enumerate((*inputs, *formulas))}
    terms += [Term(x.formula, tuple(numbers[operand] for operand in x.operands)) for x in formulas]
    encode = Encode(formulas[-1].dtype.name)
    if terms[-1].formula == Convert(encode.dtype):  # storing rounds as well
        return Expression((*terms[:-1], Term(encode, terms[-1].operands)))
    return Expression((*terms, Term(encode, (numbers[formulas[-1]],))))


def settled(x: Operand) -> Operand:
    """Put a part of a chain in memory. The rest may read the same sums, so they are not finished in place."""
    if not isinstance(x, Mapped):
        return x
    for source in x.parts()[0]:
        if isinstance(source, Stored):
            dense(source)
    return dense(x)


def mapped(formula: Formula, operands: Sequence[Operand], dtype: np.dtype, cycles: float = 1) -> Operand:
    """formula(*operands), which gives the numbers of `dtype`, or float32 for a half-precision one to round."""
    y = Mapped(formula, operands, _computed(dtype), cycles)
    for x in sorted((x for x in operands if isinstance(x, Mapped)), key=lambda x: -len(x.parts()[1])):
        inputs, formulas = y.parts()
        is_too_long = sum(source.size > 1 for source in inputs) > _MOST_ARRAYS or len(formulas) > _MOST_TERMS
        if x.tensor is None and (is_too_long or x.size < y.size):  # a broadcast formula would be worked out many times
            settled(x)
    return converted(y, dtype)


def converted(x: Operand, dtype: np.dtype, name: str = "an array") -> Operand:
    """`cast` as a formula."""
    is_constant = isinstance(x, Tensor) and x.buffer.role is Role.CONSTANT
    if x.dtype == dtype:
        return x
    if is_constant or "c" in (x.dtype.kind, dtype.kind):  # the former is then cast in advance, and the latter refused
        return cast(dense(x), dtype, name)
    return Mapped(Convert(dtype.name), [x], dtype, 1)
