"""Turns a graph into a program, for inputs of known shapes.

Each part of the graph is planned as a fragment, which then serves every part of its kind that meets the same shapes:
in this program, and in those for other inputs.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from .._core.arrays import clean
from .._core.executable import Executable
from .._core.fragments import Folded, Folds, Fragment
from .._core.graph import Value
from .._core.program import Program
from .._core.recent import Recent, remember
from .._core.sizes import Shape, Size, Terms, value_of
from .._core.steps import Label
from .._core.structures import as_tuple, map_leaves
from .._core.tensors import Buffer, Operand, Role, Tensor, dense
from .._primitives.map.views import View
from .._runtime.collector import collector_paused
from .chaining import chained
from .parts import Part, parts_of

_KEPT_PROGRAMS, _KEPT_FRAGMENTS = 64, 2048


class _Placing(NamedTuple):
    """All that a planner can tell of an operand."""

    shape: Shape
    dtype: np.dtype
    offset: int
    strides: tuple[int, ...] | None  # of a view
    is_constant: bool


class _Place(NamedTuple):
    buffer: Buffer
    placing: _Placing
    label: Label | None = None  # of a view, for the steps that may copy it


def _place_of(x: Operand, folded: Sequence[Buffer] = ()) -> _Place:
    if isinstance(x, View) and x.tensor is None:
        start, strides, label = x.start, tuple(x.strides), x.label
    else:
        start, strides, label = dense(x), None, None
    is_constant = start.buffer.role is Role.CONSTANT or start.buffer in folded
    return _Place(start.buffer, _Placing(x.shape, x.dtype, start.offset, strides, is_constant), label)


def _operand_at(program: Program, buffer: Buffer, placing: _Placing, label: Label | None = None) -> Operand:
    start = Tensor(program, buffer, placing.shape, placing.dtype, placing.offset)
    if placing.strides is None:
        return start
    view = View(start, placing.shape, placing.strides)
    view.label = label or view.label
    return view


class _Planned(NamedTuple):
    fragment: Fragment
    results: list[_Place]
    copied: list[tuple[int, _Place]]  # the views among the sources that it puts in memory, for later readers too


def _plan(part: Part, sources: Sequence[_Place], constants: Sequence[Buffer], sizes: Sequence[int]) -> _Planned:
    program, known_sizes = Program(), iter(sizes)
    given = [Buffer(Role.CONSTANT if x.placing.is_constant else Role.INPUT, x.buffer.size) for x in sources]
    operands = {value: _operand_at(program, at, *x[1:]) for value, at, x in zip(part.sources, given, sources)}
    weights = [
        Tensor(program, Buffer(Role.CONSTANT, x.nbytes, held.contents if x.size == 1 else None), x.shape, x.dtype)
        for x, held in zip(part.constants, constants)
    ]
    next_weights = iter(weights)
    for node in part.nodes:
        arrays, options = node.operation.split(node.arguments)
        if sizes:
            options = map_leaves(lambda x: next(known_sizes) if isinstance(x, Size) else x, options)
        arrays = [operands[x] if isinstance(x, Value) else x if x is None else next(next_weights) for x in arrays]
        results = as_tuple(node.operation.lower(program, arrays, options))
        operands.update(zip(node.results, results))
    results = tuple([y if isinstance(y, View) else dense(y) for y in results])
    views = [(number, operands[value]) for number, value in enumerate(part.sources)]
    copied = {number: x.tensor for number, x in views if isinstance(x, View) and x.tensor}
    read_later = [_place_of(y).buffer for y in (*results, *copied.values())]
    fragment = Fragment(program, given + [x.buffer for x in weights], read_later)
    return _Planned(
        fragment,
        [_place_of(y, fragment.folded) for y in results],
        [(number, _place_of(x, fragment.folded)) for number, x in copied.items()],
    )


def _held(constant: np.ndarray) -> Buffer:
    return Buffer(Role.CONSTANT, constant.nbytes, clean("a constant", constant))


class Programs:
    """The programs of one graph. It keeps those for the shapes that its inputs had last."""

    def __init__(self, inputs: Sequence[Value], outputs: Sequence[object]) -> None:
        self._inputs, self._outputs, numbers = inputs, chained(outputs), dict[Terms, int]()
        self._parts = [
            (part, list(map(_held, part.constants)), [numbers.setdefault(x.terms, len(numbers)) for x in part.sizes])
            for part in parts_of(self._outputs)
        ]
        self._sizes = list(map(Size, numbers))
        self._planned: dict[Hashable, _Planned] = {}
        self._folds = Folds()
        self._recent: Recent[list[Folded]] = {}

    def for_shapes(self, shapes: tuple[Shape, ...]) -> Executable:
        """It returns one array for one output, and otherwise a tuple."""
        if found := self._recent.pop(shapes, None):
            self._recent[shapes] = found
            return found[0]
        with collector_paused():
            executable, folded = self._build(shapes)
        remember(self._recent, shapes, executable, folded, _KEPT_PROGRAMS)
        for oldest in list(self._planned)[:-_KEPT_FRAGMENTS]:
            self._planned.pop(oldest, None)
        return executable

    @property
    def newest(self) -> Executable | None:
        return next((executable for executable, _ in reversed(self._recent.copy().values())), None)

    def _build(self, shapes: Sequence[Shape]) -> tuple[Executable, list[Folded]]:
        program, folded, known_sizes = Program(), list[Folded](), [value_of(size, shapes) for size in self._sizes]
        places = {x: _place_of(program.input(shape, x.dtype)) for x, shape in zip(self._inputs, shapes)}
        for part, constants, size_numbers in self._parts:
            sources, sizes = [places[x] for x in part.sources], [known_sizes[number] for number in size_numbers]
            key = part.kind, *sizes, *[x.placing for x in sources]
            if (planned := self._planned.get(key)) is None:
                planned = _plan(part, sources, constants, sizes)
                if planned.fragment.is_small:
                    self._planned[key] = planned
            binding = planned.fragment.splice(program, [x.buffer for x in sources] + constants, self._folds, folded)
            made = [*zip(part.nodes[-1].results, planned.results), *[(part.sources[n], x) for n, x in planned.copied]]
            for value, (buffer, placing, label) in made:
                places[value] = _Place(binding.get(buffer, buffer), placing, label)
        results = tuple(
            [_operand_at(program, *places[y]) if isinstance(y, Value) else program.constant(y) for y in self._outputs]
        )
        return Executable(program, results if len(results) > 1 else results[0], is_folded=True), folded


def lowered(inputs: Sequence[Value], outputs: Sequence[object], shapes: Sequence[Shape]) -> Executable:
    """The program of a graph that will meet no other shapes."""
    return Programs(inputs, outputs).for_shapes(tuple(shapes))
