"""Expands a model's own functions. Each node keeps the opset that it was written for, so none needs converting."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import onnx

from ._operators import NEWEST_OPSET, STANDARD_DOMAINS

_Key = tuple[str, str, str]  # a function's domain, name and overload


class _Scope(NamedTuple):
    """The graph, or one call of a function."""

    opset: int
    prefix: str  # sets its own values apart from those of every other scope
    arguments: dict[str, str]  # the caller's name for each input
    attributes: dict[str, onnx.AttributeProto]
    callers: tuple[_Key, ...]

    def name(self, local: str) -> str:
        return self.arguments.get(local, local and self.prefix + local)

    def bound(self, node: onnx.NodeProto) -> onnx.NodeProto:
        """A copy of the node with the graph's names, and with the attributes that it refers to."""
        copy = onnx.NodeProto(op_type=node.op_type, name=node.name, overload=node.overload, domain=_domain(node.domain))
        copy.input.extend(map(self.name, node.input))
        copy.output.extend(map(self.name, node.output))
        for attribute in node.attribute:
            if not attribute.ref_attr_name:
                copy.attribute.append(attribute)
            elif attribute.ref_attr_name in self.attributes:
                copy.attribute.append(self.attributes[attribute.ref_attr_name])
                copy.attribute[-1].name = attribute.name
        return copy


def _domain(name: str) -> str:
    return "" if name in STANDARD_DOMAINS else name


def _opset(owner: onnx.ModelProto | onnx.FunctionProto, what: str, default: int) -> int:
    opset = max((entry.version for entry in owner.opset_import if entry.domain in STANDARD_DOMAINS), default=default)
    if opset > NEWEST_OPSET:
        raise ValueError(f"{what} is of opset {opset}, but the newest that numbanet knows is {NEWEST_OPSET}")
    return int(opset)


def expanded_nodes(model: onnx.ModelProto) -> Iterator[tuple[onnx.NodeProto, int]]:
    """A copy of each node that the model runs, with its opset."""
    functions = {(_domain(function.domain), function.name, function.overload): function for function in model.functions}
    numbers = itertools.count()

    def expand(body: onnx.GraphProto | onnx.FunctionProto, scope: _Scope) -> Iterator[tuple[onnx.NodeProto, int]]:
        for node in map(scope.bound, body.node):
            key = node.domain, node.op_type, node.overload
            if key not in functions:
                yield node, scope.opset
                continue
            function, what = functions[key], f"the function {node.op_type!r}"
            if key in scope.callers:
                raise ValueError(f"the model is damaged: {what} calls itself")
            if len(node.input) > len(function.input) or len(node.output) > len(function.output):
                raise ValueError(f"the model is damaged: a call of {what} has too many inputs or outputs")
            inner = _Scope(
                _opset(function, what, scope.opset),
                f"{node.op_type} call {next(numbers)}: ",
                dict(itertools.zip_longest(function.input, node.input, fillvalue="")),
                {attribute.name: attribute for attribute in (*function.attribute_proto, *node.attribute)},
                (*scope.callers, key),
            )
            yield from expand(function, inner)
            for result, name in zip(function.output, node.output):
                if name:
                    yield onnx.helper.make_node("Identity", [inner.name(result)], [name]), NEWEST_OPSET

    return expand(model.graph, _Scope(_opset(model, "the model", 0), "", {}, {}, ()))
