"""Reads a model from protobuf into plain Python, and refuses one that is damaged or cannot be run."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError

from .._core.arrays import clean, require_numeric
from .._core.constants import shared
from .._runtime.memory import require_memory
from ._operators import NEWEST_OPSET, OLDEST_OPSET, OPERATORS

_STANDARD_DOMAINS = ("", "ai.onnx")


class Port(NamedTuple):
    """An input of the graph. A size is a number, the name of a symbolic dimension, or None if it is unknown."""

    name: str
    dtype: np.dtype
    shape: tuple[int | str | None, ...] | None


class Call(NamedTuple):
    """A node of the graph. An input or output that is left out has an empty name."""

    operator: str
    name: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]


class Network(NamedTuple):
    opset: int
    inputs: list[Port]
    constants: dict[str, np.ndarray]
    calls: list[Call]
    outputs: list[str]


@contextmanager
def _refusing(reason: str) -> Iterator[None]:
    try:
        yield
    except (DecodeError, onnx.checker.ValidationError, ValueError, TypeError, LookupError, RuntimeError) as error:
        raise ValueError(f"{reason}: {str(error).strip()}") from None


def read_proto(source: Any) -> Any:
    """A ModelProto with its external data, from a path, bytes, an open file or itself."""
    if isinstance(source, onnx.ModelProto):
        return source
    if hasattr(source, "read") or isinstance(source, bytes | bytearray | memoryview):
        with _refusing("the data is damaged, or is no ONNX model"):
            return onnx.load_model_from_string(bytes(source.read() if hasattr(source, "read") else source))
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"the model must be a path, bytes, an open file or a ModelProto, not a {type(source).__name__}")
    path = os.fspath(source)
    with _refusing(f"{path} is damaged, or is no ONNX model"):
        proto = onnx.load(path, format="protobuf", load_external_data=False)
    with _refusing(f"the external data of {path} is missing or damaged"):
        onnx.load_external_data_for_model(proto, os.path.dirname(os.path.abspath(path)))
    return proto


def dtype_of(name: str, element_type: int) -> np.dtype:
    with _refusing(f"{name} has an unknown element type"):
        dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(element_type))
    require_numeric(name, dtype)
    return dtype


def _array(tensor: Any) -> np.ndarray:
    if isinstance(tensor, onnx.SparseTensorProto):
        values, indices, shape = _array(tensor.values), _array(tensor.indices), tuple(tensor.dims)
        with _refusing(f"the sparse tensor {tensor.values.name!r} is damaged"):
            require_memory(int(np.prod(shape, dtype=float)) * values.itemsize, "its dense form")
            dense = np.zeros(shape, values.dtype)
            dense.put(indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), shape), values)
        return dense
    if onnx.external_data_helper.uses_external_data(tensor):
        raise ValueError(f"the external data of {tensor.name!r} is not loaded: pass the path of the model's file")
    with _refusing(f"the tensor {tensor.name!r} is damaged"):
        array = onnx.numpy_helper.to_array(tensor)
    return shared(clean(f"the tensor {tensor.name!r}", array))


def _attribute(attribute: Any) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
        return _array(value)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _port(value: Any) -> Port:
    if not value.type.HasField("tensor_type"):
        raise ValueError(f"input {value.name!r} is no tensor; sequences, maps and optionals are not supported")
    tensor = value.type.tensor_type
    sizes = [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in tensor.shape.dim
    ]
    return Port(
        value.name,
        dtype_of(f"input {value.name!r}", tensor.elem_type),
        tuple(sizes) if tensor.HasField("shape") else None,
    )


def _version(operator: str, opset: int) -> int:
    """The opset that gave the operator the definition that it has in `opset`; 0 if it has none there."""
    try:
        return int(onnx.defs.get_schema(operator, opset).since_version)
    except (onnx.defs.SchemaError, TypeError):
        return 0


def _unsupported(node: Any, opset: int) -> str | None:
    if node.domain not in _STANDARD_DOMAINS:
        return f"{node.domain}.{node.op_type}"
    if node.op_type not in OPERATORS:
        return str(node.op_type)
    oldest = max(_version(node.op_type, OLDEST_OPSET), 1)
    is_known = oldest <= _version(node.op_type, opset) <= NEWEST_OPSET
    return None if is_known else f"{node.op_type} of opset {opset}"


def _call(node: Any, context: Any) -> Call:
    standard = onnx.NodeProto()
    standard.CopyFrom(node)
    standard.domain = ""
    with _refusing(f"the {node.op_type} node {node.name!r} is invalid"):
        onnx.checker.check_node(standard, context)
    inputs, outputs = list(node.input), list(node.output)
    for names in (inputs, outputs):
        while names and not names[-1]:
            names.pop()
    return Call(node.op_type, node.name, inputs, outputs, {item.name: _attribute(item) for item in node.attribute})


def _check_names(network: Network) -> None:
    defined = {"", *network.constants, *[port.name for port in network.inputs]}
    for call in network.calls:
        if missing := [name for name in call.inputs if name not in defined]:
            raise ValueError(f"the model is damaged: a {call.operator} node reads {missing[0]!r} before it is defined")
        defined.update(call.outputs)
    if missing := [name for name in network.outputs if not name or name not in defined]:
        raise ValueError(f"the model is damaged: nothing computes its output {missing[0]!r}")


def read_network(proto: Any) -> Network:
    if not proto.graph.output or not proto.opset_import:
        raise ValueError("the model is damaged or empty: it has no outputs, or names no opset")
    if proto.functions:
        with _refusing("the model's own functions cannot be expanded"):
            proto = onnx.inliner.inline_local_functions(proto)
    graph = proto.graph
    opset = next((entry.version for entry in proto.opset_import if entry.domain in _STANDARD_DOMAINS), 0)
    if refused := sorted({name for node in graph.node if (name := _unsupported(node, opset))}):
        raise ValueError(f"the model uses operators that numbanet does not support: {', '.join(refused)}")
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": opset}
    constants = {tensor.name: _array(tensor) for tensor in graph.initializer}
    constants |= {tensor.values.name: _array(tensor) for tensor in graph.sparse_initializer}
    calls = [_call(node, context) for node in graph.node]
    network = Network(opset, list(map(_port, graph.input)), constants, calls, [value.name for value in graph.output])
    _check_names(network)
    return network
