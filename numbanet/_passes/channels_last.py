"""Rebuilds a graph so that tensors stay channels-last from the first convolution to the last.

A convolution moves to channels-last, and so does whatever reads its result and can work in either layout. A tensor is
permuted only where somebody needs it in the layout that it was not made in.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core.graph import Node, Value, nodes_behind
from .._core.layouts import read_layout
from .._core.options import is_sequence
from .._core.sizes import are_equal, is_empty
from .._core.structures import map_leaves
from .._graph.symbols import Symbol
from .views import order_of


def _leads(node: Node) -> bool:
    return bool(node.operation.axes and node.operation.axes.leads)


def keep_channels_last(outputs: Sequence[Any]) -> list[Any]:
    nodes = nodes_behind(outputs)
    if sum(map(_leads, nodes)) < 2:
        return list(outputs)  # a lone convolution reads and writes either layout, for less than two permutations cost
    rebuilt = _Rebuilt()
    for node in nodes:
        rebuilt.add(node)
    return list(map(rebuilt.plain, outputs))


def _order(ndim: int) -> list[int]:
    """The original axes in their channels-last order."""
    return [0, *range(2, ndim), 1]


def _permuted(x: Symbol, axes: Sequence[int]) -> Symbol:
    moved = [axis for axis in axes if not are_equal(x.shape[axis], 1)]
    if moved == sorted(moved):
        return x.reshape([x.shape[axis] for axis in axes])
    return x.transpose(tuple(axes))


class _Rebuilt:
    """The new graph's symbol for each symbol of the old one, in one layout or both."""

    def __init__(self) -> None:
        self._plain: dict[Symbol, Symbol] = {}
        self._last: dict[Symbol, Symbol] = {}
        self._made_last: set[Symbol] = set()

    def plain(self, x: Any) -> Any:
        if not isinstance(x, Symbol):
            return x
        if x.node is not None and x not in self._plain:
            self._plain[x] = _permuted(self._last[x], np.argsort(_order(x.ndim)).tolist())
        return self._plain.get(x, x)

    def last(self, x: Any, ndim: int) -> Any:
        """An operand that broadcasts to `ndim` axes, with its channels last."""
        if not isinstance(x, Symbol):
            return x if np.ndim(x) == 0 else np.array(x, ndmin=ndim).transpose(_order(ndim)).copy()
        if x.ndim < ndim:
            return _permuted(self.plain(x).reshape((1,) * (ndim - x.ndim) + x.shape), _order(ndim))
        if x not in self._last:
            self._last[x] = _permuted(self.plain(x), _order(ndim))
        return self._last[x]

    def add(self, node: Node) -> None:
        result = node.results[0]
        if node.name == "permute" and (x := node.arguments["x"]) in self._made_last:
            self._plain[result] = _permuted(self._last[x], [_order(x.ndim).index(axis) for axis in order_of(node)])
        elif node.name == "permute" and result.ndim > 2 and np.argsort(order_of(node)).tolist() == _order(result.ndim):
            self._last[result] = self.plain(node.arguments["x"])  # the model itself has worked channels-last
            self._made_last.add(result)
        elif (shuffled := self._channel_shuffle(node)) is not None:
            self._last[result] = shuffled
            self._made_last.add(result)
        elif changes := self._in_channels_last(node):
            self._copy(node, changes, is_last=result.ndim == max(x.ndim for x in [result, *node.sources]))
        else:
            self._copy(node, {}, is_last=False)

    def _copy(self, node: Node, changes: dict[str, Any], is_last: bool) -> None:
        kept = {name: value for name, value in node.arguments.items() if name not in changes}
        copy = Node(node.operation, map_leaves(self.plain, kept) | changes)
        for result in node.results:
            is_moved = is_last and result.ndim == node.results[0].ndim  # statistics have only their channels
            shape = tuple(result.shape[axis] for axis in _order(result.ndim)) if is_moved else result.shape
            copy.results += (Symbol(shape, result.dtype, copy),)
            (self._last if is_moved else self._plain)[result] = copy.results[-1]
            self._made_last.update([result] if is_moved else ())

    def _in_channels_last(self, node: Node) -> dict[str, Any] | None:
        """The arguments that change if the node is to work channels-last; None if it should not."""
        axes, arguments = node.operation.axes, node.arguments
        ndim = max(array.ndim for array in [*node.sources, *node.results])
        follows = any(source in self._made_last and source.ndim == ndim for source in node.sources)
        options: dict[str, Any] | None
        if node.is_elementwise:
            options, operands = {} if follows else None, node.operation.array_names
        elif axes is None:
            return None
        elif axes.option == "data_format":
            x, operands = arguments[axes.operands[0]], axes.operands
            if not isinstance(x, Value) or not (axes.leads or x in self._made_last):
                return None
            layout = read_layout("x", x.shape, arguments["data_format"], least_rank=0)
            options = {"data_format": "channels_last"} if layout.has_batch and not layout.channels_last else None
        else:
            options, operands = _moved_options(node, axes.option, ndim) if follows else None, axes.operands
        if options is None:
            return None
        given = {name: arguments[name] for name in operands if arguments[name] is not None}
        return options | map_leaves(lambda operand: self.last(operand, ndim), given)

    def _channel_shuffle(self, node: Node) -> Symbol | None:
        """Splitting the channels in two axes, swapping those and joining them again can be done in each pixel."""
        chain = [node.results[0]]
        for operation in ("reshape", "permute", "reshape"):
            step = chain[-1].node
            if step is None or step.name != operation:
                return None
            chain.append(step.arguments["x"])
        y, swapped, split, x = chain
        assert swapped.node is not None
        swaps = np.array_equal(swapped.node.arguments["axes"], [0, 2, 1, *range(3, split.ndim)])
        splits = are_equal(split.shape[:1] + split.shape[3:], x.shape[:1] + x.shape[2:])
        if not (x in self._made_last and not is_empty(x.shape) and are_equal(y.shape, x.shape) and swaps and splits):
            return None
        return _permuted(self._last[x].reshape(-1, *split.shape[1:3]), (0, 2, 1)).reshape(self._last[x].shape)


def _moved_options(node: Node, option: str, ndim: int) -> dict[str, Any] | None:
    """The options that name axes, for channels-last operands; None if the operation cannot be moved."""
    arguments, order = node.arguments, _order(ndim)
    if option != "axis":
        entries = arguments[option]
        spelled_out = is_sequence(entries) and len(entries) == ndim
        return {option: [entries[axis] for axis in order]} if spelled_out else None
    if arguments["axis"] is None:
        return None
    if "indices" in arguments and (np.ndim(arguments["indices"]) != 1 or not isinstance(arguments["x"], Symbol)):
        return None
    axes = [order.index(axis % ndim) for axis in np.ravel(arguments["axis"]).tolist()]
    if "scale" in arguments and any(np.argsort(axes) != np.argsort(np.ravel(arguments["axis"]) % ndim)):
        return None  # a normalisation's scale has its axes in the order of the array's
    kept = [axis for position, axis in enumerate(order) if position not in axes]
    if node.results[0].ndim < ndim and kept != sorted(kept):
        return None
    return {"axis": tuple(axes) if is_sequence(arguments["axis"]) else axes[0]}
