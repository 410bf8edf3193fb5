"""Gradients in a plan: the rules add their calls to the graph that is being recorded."""

import contextlib
import weakref
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from .._core.graph import Node, Replacements, Value, nodes_behind
from .._core.structures import as_tuple
from .._graph.arithmetic import zeros_like
from .._ops.movement.numbers import sequence
from .._passes.channels_last import keep_channels_last
from .backward import SECOND_DERIVATIVE, Call, dependants, is_inexact, pull_back, without_like
from .rules import expanded, gradients_through

_derivatives: weakref.WeakValueDictionary[int, Value] = weakref.WeakValueDictionary()  # by their ids


def _as_call(node: Node) -> Call:
    operands, options = node.operation.split(node.arguments)
    rule = partial(gradients_through, node.operation, operands, options, node.results)
    return Call(without_like(node.operation.arrays, operands), node.results, rule)


def _refuse_second_derivatives(y: Value, targets: Sequence[Value]) -> None:
    calls = list(map(_as_call, nodes_behind([y])))
    varying = dependants(calls, targets, is_inexact)
    if any(id(x) in _derivatives for x in varying):
        raise TypeError(SECOND_DERIVATIVE)


@contextlib.contextmanager
def _as_inputs(targets: Sequence[Value], outputs: Sequence[object]) -> Iterator[None]:
    """For a while, the graph begins at the targets and at the values that do not depend on them."""
    nodes = nodes_behind(outputs)
    inner = dependants(list(map(_as_call, nodes)), targets, lambda _: True)
    makers = {y: node for node in nodes for y in node.results if y not in inner} | {x: x.node for x in targets}
    for x in makers:
        x.node = None
    try:
        yield
    finally:
        for x, node in makers.items():
            x.node = node


def _unfused(outputs: Sequence[Any]) -> list[Any]:
    replacements = Replacements()

    for node in nodes_behind(outputs):
        node.arguments |= replacements.arrays_of(node)
        if (results := expanded(node.operation, node.arguments)) is not None:
            replacements.update(zip(node.results, as_tuple(results)))
    return list(map(replacements.of, outputs))


def differentiate(outputs: Sequence[Any], targets: Sequence[Value]) -> tuple[list[Any], list[Any]]:
    """Values that replace `outputs`, and the gradients of the first.

    The layout is chosen before the rules are applied, so that the way back is channels-last as well.
    """
    _refuse_second_derivatives(outputs[0], targets)
    with _as_inputs(targets, outputs):
        outputs = keep_channels_last(_unfused(outputs))
        calls = list(map(_as_call, nodes_behind(outputs[:1])))
    y = outputs[0]
    found = pull_back(calls, [(y, sequence(targets[0], 1, (), y.dtype.name))], targets)
    gradients = [zeros_like(x) if each is None else each.astype(x.dtype) for x, each in zip(targets, found)]
    _derivatives.update({id(gradient): gradient for gradient in gradients})
    return outputs, gradients
