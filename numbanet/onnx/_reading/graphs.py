"""Turns protobuf's graphs and functions into networks, and refuses those that are damaged or cannot be run."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx

from .._network import Call, Declared, Network, in_order, inlined, require_closed
from .._operators import OPERATORS
from .._values import Value
from .files import dtype_of, read_array, read_proto
from .standard import checked, defining_function, domain_of, opset_of, unsupported

_DTYPES = {code: onnx.helper.tensor_dtype_to_np_dtype(code) for code in onnx.helper.get_all_tensor_dtypes()}

_Key = tuple[str, str, str]  # a function's domain, name and overload


def _declared(value: onnx.ValueInfoProto) -> Declared | None:
    if not value.type.tensor_type.HasField("shape"):
        return None
    return tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in value.type.tensor_type.shape.dim
    )


class _Scope(NamedTuple):
    """The model, or one call of a function. Each node keeps the opset that it was written for."""

    opset: int
    path: Path | None = None
    functions: Mapping[_Key, onnx.FunctionProto] = {}
    attributes: Mapping[str, onnx.AttributeProto] = {}
    callers: tuple[_Key, ...] = ()

    def bound(self, node: onnx.NodeProto) -> Iterator[onnx.AttributeProto]:
        for attribute in node.attribute:
            if not attribute.ref_attr_name:
                yield attribute
            elif attribute.ref_attr_name in self.attributes:
                copy = onnx.AttributeProto()
                copy.CopyFrom(self.attributes[attribute.ref_attr_name])
                copy.name = attribute.name
                yield copy


class _Reader:
    def __init__(self) -> None:
        self.refused: set[str] = set()

    def graph(self, graph: onnx.GraphProto, scope: _Scope) -> Network:
        constants = {tensor.name: read_array(tensor, scope.path) for tensor in graph.initializer}
        constants |= {tensor.values.name: read_array(tensor, scope.path) for tensor in graph.sparse_initializer}
        inputs = {value.name: _declared(value) for value in graph.input}
        results = {
            value.name: (_DTYPES.get(value.type.tensor_type.elem_type), _declared(value)) for value in graph.output
        }
        empty = Network(inputs, constants, [], [value.name for value in graph.output], results)
        return self._filled(empty, graph.node, scope)

    def function(self, function: onnx.FunctionProto, given: Iterable[onnx.AttributeProto], scope: _Scope) -> Network:
        attributes = {attribute.name: attribute for attribute in (*function.attribute_proto, *given)}
        opset = opset_of(function, f"the function {function.name!r}", scope.opset)
        empty = Network(dict.fromkeys(function.input), {}, [], list(function.output))
        return require_closed(self._filled(empty, function.node, scope._replace(opset=opset, attributes=attributes)))

    def _filled(self, network: Network, nodes: Iterable[onnx.NodeProto], scope: _Scope) -> Network:
        for node in nodes:
            name, inputs = node.name or next(filter(None, node.output), ""), list(node.input)
            while inputs and not inputs[-1]:
                inputs.pop()
            call = Call(node.op_type, scope.opset, name, inputs, list(node.output), {})
            attributes = list(scope.bound(node))
            if (key := (domain_of(node.domain), node.op_type, node.overload)) in scope.functions:
                constants, calls = inlined(self._own_function(key, call, attributes, scope), call)
                network.constants.update(constants)
                network.calls.extend(calls)
            elif reason := unsupported(node, scope.opset):
                self.refused.add(reason)
                network.calls.append(call)
            else:
                network.calls.append(self._standard(call, attributes, scope))
        return in_order(network)

    def _own_function(self, key: _Key, call: Call, attributes: list[onnx.AttributeProto], scope: _Scope) -> Network:
        function, what = scope.functions[key], f"the function {call.operator!r}"
        if key in scope.callers:
            raise ValueError(f"the model is damaged: {what} calls itself")
        if len(call.inputs) > len(function.input) or len(call.outputs) > len(function.output):
            raise ValueError(f"the model is damaged: a call of {what} has too many inputs or outputs")
        return self.function(function, attributes, scope._replace(callers=(*scope.callers, key)))

    def _standard(self, call: Call, attributes: list[onnx.AttributeProto], scope: _Scope) -> Call:
        # consumed_inputs is a hint about memory, in the oldest opsets.
        values = {item.name: self._attribute(item, scope) for item in attributes if item.name != "consumed_inputs"}
        captured = {name: name for body in values.values() if isinstance(body, Network) for name in body.captures}
        proto = checked(call, attributes)
        return call._replace(attributes=values, captured=captured, proto=None if call.operator in OPERATORS else proto)

    def _attribute(self, attribute: onnx.AttributeProto, scope: _Scope) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        if isinstance(value, onnx.GraphProto):
            return self.graph(value, scope)
        if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
            return read_array(value, scope.path)
        return value.decode(errors="replace") if isinstance(value, bytes) else value


def standard_body(call: Call, forms: Sequence[Value]) -> Network | None:
    if (found := defining_function(call, forms)) is None:
        return None
    function, opset = found
    return _Reader().function(function, (), _Scope(opset))


def read_model(source: object) -> tuple[Network, dict[str, np.dtype]]:
    """The model's graph, and the dtype of each input."""
    proto, path = read_proto(source), Path(source) if isinstance(source, str | os.PathLike) else None
    if not proto.graph.output or not proto.opset_import:
        raise ValueError("the model is damaged or empty: it has no outputs, or names no opset")
    functions = {
        (domain_of(function.domain), function.name, function.overload): function for function in proto.functions
    }
    reader = _Reader()
    network = reader.graph(proto.graph, _Scope(opset_of(proto, "the model", 0), path, functions))
    if reader.refused:
        raise ValueError(
            f"the model uses operators that numbanet does not support: {', '.join(sorted(reader.refused))}"
        )
    for value in proto.graph.input:
        if not value.type.HasField("tensor_type"):
            raise ValueError(f"input {value.name!r} is no tensor; sequences, maps and optionals are not supported")
    dtypes = {x.name: dtype_of(f"input {x.name!r}", x.type.tensor_type.elem_type) for x in proto.graph.input}
    return require_closed(network), dtypes
