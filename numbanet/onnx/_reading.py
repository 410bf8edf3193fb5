"""Reads a model from protobuf into plain Python, and refuses one that is damaged or cannot be run."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from .._core.arrays import clean, require_numeric
from .._core.constants import shared
from .._runtime.memory import require_memory
from ._external_data import load_external_data
from ._network import Call, Declared, Network, in_order, inlined, require_closed
from ._operators import NEWEST_OPSET, OPERATORS, STANDARD_DOMAINS

_DTYPES = {code: onnx.helper.tensor_dtype_to_np_dtype(code) for code in onnx.helper.get_all_tensor_dtypes()}
_ON_STRINGS = {"RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit"}

_Key = tuple[str, str, str]  # a function's domain, name and overload


@contextmanager
def _refusing(reason: str) -> Iterator[None]:
    try:
        yield
    except (DecodeError, onnx.checker.ValidationError, ValueError, TypeError, LookupError, RuntimeError) as error:
        raise ValueError(f"{reason}: {str(error).strip()}") from None


def _read_proto(source: Any) -> Any:
    """A ModelProto without its external data, from a path, bytes, an open file or itself."""
    if isinstance(source, onnx.ModelProto):
        return source
    if hasattr(source, "read") or isinstance(source, bytes | bytearray | memoryview):
        with _refusing("the data is damaged, or is no ONNX model"):
            return onnx.load_model_from_string(bytes(source.read() if hasattr(source, "read") else source))
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"the model must be a path, bytes, an open file or a ModelProto, not a {type(source).__name__}")
    path = os.fspath(source)
    with _refusing(f"{path} is damaged, or is no ONNX model"):
        return onnx.load(path, format="protobuf", load_external_data=False)


def dtype_of(name: str, element_type: int) -> np.dtype:
    with _refusing(f"{name} has an unknown element type"):
        dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(element_type))
    require_numeric(name, dtype)
    return dtype


def _array(tensor: Any, path: Path | None) -> np.ndarray:
    if isinstance(tensor, onnx.SparseTensorProto):
        values, indices, shape = _array(tensor.values, path), _array(tensor.indices, path), tuple(tensor.dims)
        with _refusing(f"the sparse tensor {tensor.values.name!r} is damaged"):
            require_memory(int(np.prod(shape, dtype=float)) * values.itemsize, "its dense form")
            dense = np.zeros(shape, values.dtype)
            dense.put(indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), shape), values)
        return dense
    fault = f"the tensor {tensor.name!r} is damaged"
    if onnx.external_data_helper.uses_external_data(tensor):
        if path is None:
            raise ValueError(f"the external data of {tensor.name!r} is not loaded: pass the path of the model's file")
        fault = f"the external data of {path} is missing or damaged"
        with _refusing(fault):
            load_external_data(tensor, path)
    with _refusing(fault):
        array = onnx.numpy_helper.to_array(tensor)
    return shared(clean(f"the tensor {tensor.name!r}", array))


def _declared(value: onnx.ValueInfoProto) -> Declared | None:
    if not value.type.tensor_type.HasField("shape"):
        return None
    return tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in value.type.tensor_type.shape.dim
    )


def _domain(name: str) -> str:
    return "" if name in STANDARD_DOMAINS else name


def _opset(owner: onnx.ModelProto | onnx.FunctionProto, what: str, default: int) -> int:
    opset = max((entry.version for entry in owner.opset_import if entry.domain in STANDARD_DOMAINS), default=default)
    if opset > NEWEST_OPSET:
        raise ValueError(f"{what} is of opset {opset}, but the newest that numbanet knows is {NEWEST_OPSET}")
    return int(opset)


def _unsupported(node: onnx.NodeProto, opset: int) -> str | None:
    if _domain(node.domain):
        return f"{node.domain}.{node.op_type}"
    if node.op_type in _ON_STRINGS or not onnx.defs.has(node.op_type):
        return str(node.op_type)
    return None if opset > 0 and onnx.defs.has(node.op_type, opset) else f"{node.op_type} of opset {opset}"


def _checked(call: Call, attributes: Iterable[onnx.AttributeProto]) -> onnx.NodeProto:
    """The call as a node on its own. Its bodies and tensors have been checked as they were read, and are left empty."""
    inputs = [name and f"input{number}" for number, name in enumerate(call.inputs)]
    outputs = [name and f"output{number}" for number, name in enumerate(call.outputs)]
    node = onnx.NodeProto(op_type=call.operator, name=call.name, input=inputs, output=outputs)
    for item in attributes:
        stub = {item.GRAPH: onnx.GraphProto(name="body"), item.TENSOR: onnx.TensorProto(dims=[0], data_type=1)}
        node.attribute.append(onnx.helper.make_attribute(item.name, stub[item.type]) if item.type in stub else item)
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": call.opset}
    with _refusing(f"{call} is invalid"):
        last = onnx.defs.get_schema(call.operator, call.opset)
        if not last.deprecated:  # the checker would refuse it, though exporters still write it
            onnx.checker.check_node(node, context)
        variadic = [formal.option == formal.option.Variadic for formal in last.inputs]
        if any(variadic) and "" in inputs[len(variadic) - 1 :] and any(inputs[inputs.index("", len(variadic) - 1) :]):
            raise ValueError("none of its inputs may be left out")
    return node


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
        constants = {tensor.name: _array(tensor, scope.path) for tensor in graph.initializer}
        constants |= {tensor.values.name: _array(tensor, scope.path) for tensor in graph.sparse_initializer}
        inputs = {value.name: _declared(value) for value in graph.input}
        results = {
            value.name: (_DTYPES.get(value.type.tensor_type.elem_type), _declared(value)) for value in graph.output
        }
        empty = Network(inputs, constants, [], [value.name for value in graph.output], results)
        return self._filled(empty, graph.node, scope)

    def function(self, function: onnx.FunctionProto, given: Iterable[onnx.AttributeProto], scope: _Scope) -> Network:
        attributes = {attribute.name: attribute for attribute in (*function.attribute_proto, *given)}
        opset = _opset(function, f"the function {function.name!r}", scope.opset)
        empty = Network(dict.fromkeys(function.input), {}, [], list(function.output))
        return require_closed(self._filled(empty, function.node, scope._replace(opset=opset, attributes=attributes)))

    def _filled(self, network: Network, nodes: Iterable[onnx.NodeProto], scope: _Scope) -> Network:
        for node in nodes:
            name, inputs = node.name or next(filter(None, node.output), ""), list(node.input)
            while inputs and not inputs[-1]:
                inputs.pop()
            call, attributes = (
                Call(node.op_type, scope.opset, name, inputs, list(node.output), {}),
                [*scope.bound(node)],
            )
            if (key := (_domain(node.domain), node.op_type, node.overload)) in scope.functions:
                constants, calls = inlined(self._own_function(key, call, attributes, scope), call)
                network.constants.update(constants)
                network.calls.extend(calls)
            elif reason := _unsupported(node, scope.opset):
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
        proto = _checked(call, attributes)
        return call._replace(attributes=values, captured=captured, proto=None if call.operator in OPERATORS else proto)

    def _attribute(self, attribute: onnx.AttributeProto, scope: _Scope) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        if isinstance(value, onnx.GraphProto):
            return self.graph(value, scope)
        if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
            return _array(value, scope.path)
        return value.decode(errors="replace") if isinstance(value, bytes) else value


def _type_of(form: Any) -> onnx.TypeProto:
    if form is None:
        return onnx.TypeProto()
    sizes = [size if isinstance(size, int) else None for size in form.shape]
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(form.dtype), sizes)


def standard_body(call: Call, forms: Sequence[Any]) -> Network | None:
    """The function by which the standard defines an operator, for inputs of these dtypes and shapes, if it has one."""
    schema, node = onnx.defs.get_schema(call.operator, call.opset), call.proto
    assert node is not None
    for versions, depends in (
        (schema.context_dependent_function_opset_versions, 1),
        (schema.function_opset_versions, 0),
    ):
        if versions:
            version = max([each for each in versions if each <= call.opset], default=min(versions))
            types = [_type_of(form).SerializeToString() for form in forms]
            stored = (
                schema.get_context_dependent_function_with_opset_version(version, node.SerializeToString(), types)
                if depends
                else schema.get_function_with_opset_version(version)
            )
            if not stored:
                raise ValueError("the standard defines it for no such inputs and attributes")
            defaults = [each.default_value for each in schema.attributes.values() if each.default_value.name]
            given = itertools.chain(defaults, node.attribute)
            function = onnx.FunctionProto.FromString(stored)
            del function.output[len(call.outputs) :]  # it may name those that it has left out
            return _Reader().function(function, given, _Scope(version))
    return None


def read_model(source: Any) -> tuple[Network, dict[str, np.dtype]]:
    """The model's graph, and the dtype of each input."""
    proto, path = _read_proto(source), Path(source) if isinstance(source, str | os.PathLike) else None
    if not proto.graph.output or not proto.opset_import:
        raise ValueError("the model is damaged or empty: it has no outputs, or names no opset")
    functions = {(_domain(function.domain), function.name, function.overload): function for function in proto.functions}
    reader = _Reader()
    network = reader.graph(proto.graph, _Scope(_opset(proto, "the model", 0), path, functions))
    if reader.refused:
        raise ValueError(
            f"the model uses operators that numbanet does not support: {', '.join(sorted(reader.refused))}"
        )
    for value in proto.graph.input:
        if not value.type.HasField("tensor_type"):
            raise ValueError(f"input {value.name!r} is no tensor; sequences, maps and optionals are not supported")
    dtypes = {x.name: dtype_of(f"input {x.name!r}", x.type.tensor_type.elem_type) for x in proto.graph.input}
    return require_closed(network), dtypes
