"""Reads a model from protobuf into plain Python, and refuses one that is damaged or cannot be run."""

import graphlib
import os
from collections.abc import Iterator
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
from ._functions import expanded_nodes
from ._operators import OPERATORS


class Port(NamedTuple):
    """An input of the graph. A size is a number, the name of a symbolic dimension, or None if it is unknown."""

    name: str
    dtype: np.dtype
    shape: tuple[int | str | None, ...] | None


class Call(NamedTuple):
    """A node of the graph. An input or output that is left out has an empty name."""

    operator: str
    opset: int
    name: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]

    def __str__(self) -> str:
        return f"the {self.operator} node {self.name or next(filter(None, self.outputs), '')!r}"


class Network(NamedTuple):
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


def _attribute(attribute: Any, path: Path | None) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
        return _array(value, path)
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


def _unsupported(node: Any, opset: int) -> str | None:
    if node.domain:
        return f"{node.domain}.{node.op_type}"
    if node.op_type not in OPERATORS:
        return str(node.op_type)
    return None if opset > 0 and onnx.defs.has(node.op_type, opset) else f"{node.op_type} of opset {opset}"


def _call(node: Any, opset: int, path: Path | None) -> Call:
    # First, since the checker would look for external data in the working directory.
    attributes = {item.name: _attribute(item, path) for item in node.attribute}
    attributes.pop("consumed_inputs", None)  # a hint about memory, in the oldest opsets
    context, inputs = onnx.checker.C.CheckerContext(), list(node.input)
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": opset}
    while inputs and not inputs[-1]:
        inputs.pop()
    with _refusing(f"the {node.op_type} node {node.name!r} is invalid"):
        onnx.checker.check_node(node, context)
        schema = onnx.defs.get_schema(node.op_type, opset)
        if "" in inputs and schema.inputs[-1].option == schema.FormalParameterOption.Variadic:
            raise ValueError("none of its inputs may be left out")
    return Call(node.op_type, opset, node.name, inputs, list(node.output), attributes)


def _in_order(calls: list[Call], given: set[str], outputs: list[str]) -> list[Call]:
    """Each call after those that it reads from. Some converters write them in another order."""
    makers: dict[str, int] = {}
    for number, call in enumerate(calls):
        for name in filter(None, call.outputs):
            if name in makers or name in given:
                raise ValueError(f"the model is damaged: it defines {name!r} twice")
            makers[name] = number
    defined, sorter = given | set(makers), graphlib.TopologicalSorter[int]()
    for number, call in enumerate(calls):
        if missing := [name for name in call.inputs if name and name not in defined]:
            raise ValueError(f"the model is damaged: {call} reads {missing[0]!r} before it is defined by anything")
        sorter.add(number, *[makers[name] for name in call.inputs if name in makers])
    if missing := [name for name in outputs if not name or name not in defined]:
        raise ValueError(f"the model is damaged: nothing computes its output {missing[0]!r}")
    try:
        return [calls[number] for number in sorter.static_order()]
    except graphlib.CycleError as error:
        raise ValueError(f"the model is damaged: {calls[error.args[1][0]]} is part of a cycle") from None


def read_network(source: Any) -> Network:
    proto, path = _read_proto(source), Path(source) if isinstance(source, str | os.PathLike) else None
    if not proto.graph.output or not proto.opset_import:
        raise ValueError("the model is damaged or empty: it has no outputs, or names no opset")
    graph, nodes = proto.graph, list(expanded_nodes(proto))
    if refused := sorted({name for node, opset in nodes if (name := _unsupported(node, opset))}):
        raise ValueError(f"the model uses operators that numbanet does not support: {', '.join(refused)}")
    constants = {tensor.name: _array(tensor, path) for tensor in graph.initializer}
    constants |= {tensor.values.name: _array(tensor, path) for tensor in graph.sparse_initializer}
    calls = [_call(node, opset, path) for node, opset in nodes]
    inputs, outputs = list(map(_port, graph.input)), [value.name for value in graph.output]
    return Network(inputs, constants, _in_order(calls, {*constants, *[port.name for port in inputs]}, outputs), outputs)
