"""Turns a graph into a program, for inputs of known shapes. Here elementwise chains become single passes."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from .._core.executable import Executable
from .._core.graph import Node, Value, nodes_behind
from .._core.program import Program
from .._core.recent import Recent, remember
from .._core.sizes import Shape, Size, value_of
from .._core.structures import as_tuple, map_leaves
from .._core.tensors import Operand, dense
from .._primitives.map.views import View

_KEPT_PROGRAMS = 16


def _within_chains(nodes: Sequence[Node], outputs: Sequence[object]) -> set[Value]:
    """The values that need not reach memory, since all their readers are elementwise and end in the same result."""
    ends: dict[Value, set[Node | None]] = defaultdict(set, {y: {None} for y in outputs if isinstance(y, Value)})
    within = set()
    for node in reversed(nodes):
        y, end = node.results[0], node
        if len(ends[y]) == 1 and (shared_end := next(iter(ends[y]))):
            within.add(y)
            end = shared_end
        for source in node.sources:
            ends[source].add(end if node.is_elementwise else None)
    return within


def lowered(inputs: Sequence[Value], outputs: Sequence[object], shapes: Sequence[Shape]) -> Executable:
    """It returns one array for one output, and otherwise a tuple."""
    program, nodes = Program(), nodes_behind(outputs)
    operands: dict[Value, Operand] = {x: program.input(shape, x.dtype) for x, shape in zip(inputs, shapes)}
    waiting = _within_chains(nodes, outputs)

    def operand(x: Any) -> Any:
        return operands[x] if isinstance(x, Value) else x if x is None else program.constant(x)

    for node in nodes:
        arrays, options = node.operation.split(node.arguments)
        options = map_leaves(lambda x: value_of(x, shapes) if isinstance(x, Size) else x, options)
        results = node.operation.lower(program, list(map(operand, arrays)), options)
        for value, y in zip(node.results, as_tuple(results)):
            operands[value] = y if value in waiting or isinstance(y, View) else dense(y)
    results = tuple(map(operand, outputs))
    return Executable(program, results if len(results) > 1 else results[0])


class Programs:
    """The programs of one graph, for the shapes that its inputs had last."""

    def __init__(self, inputs: Sequence[Value], outputs: Sequence[object]) -> None:
        self._inputs, self._outputs = inputs, outputs
        self._recent: Recent[None] = {}

    def for_shapes(self, shapes: tuple[Shape, ...]) -> Executable:
        """It returns one array for one output, and otherwise a tuple."""
        if found := self._recent.get(shapes):
            return found[0]
        executable = lowered(self._inputs, self._outputs, shapes)
        remember(self._recent, shapes, executable, None, _KEPT_PROGRAMS)
        return executable

    @property
    def newest(self) -> Executable | None:
        return next((executable for executable, _ in reversed(self._recent.copy().values())), None)
