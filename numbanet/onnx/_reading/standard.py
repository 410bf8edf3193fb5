"""What the standard says about a node: whether it is valid, and which function defines it."""

from collections.abc import Iterable, Sequence
from typing import Any

import onnx

from .._network import Call
from .._values import Value
from .files import refusing

STANDARD_DOMAINS = ("", "ai.onnx")

# A later opset may redefine any operator, so it is refused, not guessed at.
NEWEST_OPSET = 29
_ON_STRINGS = {"RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit"}


def domain_of(name: str) -> str:
    return "" if name in STANDARD_DOMAINS else name


def opset_of(owner: onnx.ModelProto | onnx.FunctionProto, what: str, default: int) -> int:
    opset = max((entry.version for entry in owner.opset_import if entry.domain in STANDARD_DOMAINS), default=default)
    if opset > NEWEST_OPSET:
        raise ValueError(f"{what} is of opset {opset}, but the newest that numbanet knows is {NEWEST_OPSET}")
    return int(opset)


def unsupported(node: onnx.NodeProto, opset: int) -> str | None:
    if domain_of(node.domain):
        return f"{node.domain}.{node.op_type}"
    if node.op_type in _ON_STRINGS or not onnx.defs.has(node.op_type):
        return str(node.op_type)
    return None if opset > 0 and onnx.defs.has(node.op_type, opset) else f"{node.op_type} of opset {opset}"


def checked(call: Call, attributes: Iterable[onnx.AttributeProto]) -> onnx.NodeProto:
    """The call as a node on its own. Its bodies and tensors have been checked as they were read, and are left empty."""
    inputs = [name and f"input{number}" for number, name in enumerate(call.inputs)]
    outputs = [name and f"output{number}" for number, name in enumerate(call.outputs)]
    node = onnx.NodeProto(op_type=call.operator, name=call.name, input=inputs, output=outputs)
    for item in attributes:
        stub = {item.GRAPH: onnx.GraphProto(name="body"), item.TENSOR: onnx.TensorProto(dims=[0], data_type=1)}
        node.attribute.append(onnx.helper.make_attribute(item.name, stub[item.type]) if item.type in stub else item)
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": call.opset}
    with refusing(f"{call} is invalid"):
        last = onnx.defs.get_schema(call.operator, call.opset)
        if not last.deprecated:  # the checker would refuse it, though exporters still write it
            onnx.checker.check_node(node, context)
        variadic = [formal.option == formal.option.Variadic for formal in last.inputs]
        if any(variadic) and "" in inputs[len(variadic) - 1 :] and any(inputs[inputs.index("", len(variadic) - 1) :]):
            raise ValueError("none of its inputs may be left out")
    return node


def _type_of(form: Any) -> onnx.TypeProto:
    if form is None:
        return onnx.TypeProto()
    sizes = [size if isinstance(size, int) else None for size in form.shape]
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(form.dtype), sizes)


def defining_function(call: Call, forms: Sequence[Value]) -> tuple[onnx.FunctionProto, int] | None:
    """The function that defines an operator for inputs of these dtypes and shapes, and its opset, if there is one."""
    schema, node = onnx.defs.get_schema(call.operator, call.opset), call.proto
    assert node is not None
    if not (versions := schema.context_dependent_function_opset_versions or schema.function_opset_versions):
        return None
    version = max([each for each in versions if each <= call.opset], default=min(versions))
    if schema.context_dependent_function_opset_versions:
        types = [_type_of(form).SerializeToString() for form in forms]
        stored = schema.get_context_dependent_function_with_opset_version(version, node.SerializeToString(), types)
    else:
        stored = schema.get_function_with_opset_version(version)
    if not stored:
        raise ValueError("the standard defines it for no such inputs and attributes")
    function = onnx.FunctionProto.FromString(stored)
    defaults = [each.default_value for each in schema.attributes.values() if each.default_value.name]
    function.attribute_proto.extend([*defaults, *node.attribute])
    del function.output[len(call.outputs) :]  # it may name those that it has left out
    return function, version
