"""Reads a model's file and its tensors."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from ..._core.arrays import clean, require_numeric
from ..._core.constants import shared
from ..._runtime.memory import require_memory
from .external_data import load_external_data


@contextmanager
def refusing(reason: str) -> Iterator[None]:
    try:
        yield
    except (onnx.checker.ValidationError, ValueError, TypeError, LookupError, RuntimeError) as error:
        raise ValueError(f"{reason}: {str(error).strip()}") from None


def read_proto(source: object) -> onnx.ModelProto:
    """Without its external data, from a path, bytes, an open file or itself."""
    if isinstance(source, onnx.ModelProto):
        return source
    name, data = "the data", source.read() if hasattr(source, "read") else source
    if isinstance(source, str | os.PathLike):
        name, data = os.fspath(source), Path(source).read_bytes()
    if not isinstance(data, bytes | bytearray | memoryview):
        kinds = "a path, bytes, a file that is open in binary mode or a ModelProto"
        raise TypeError(f"the model must be {kinds}, not a {type(source).__name__}")
    try:
        return onnx.load_model_from_string(bytes(data))
    except DecodeError:  # its beginning gives away a web page, a Git LFS pointer or another format
        start = bytes(data[:40])
        raise ValueError(f"{name} is damaged, or is no ONNX model in binary form: it begins with {start!r}") from None


def dtype_of(name: str, element_type: int) -> np.dtype:
    with refusing(f"{name} has an unknown element type"):
        dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(element_type))
    require_numeric(name, dtype)
    return dtype


def read_array(tensor: onnx.TensorProto | onnx.SparseTensorProto, path: Path | None) -> np.ndarray:
    if isinstance(tensor, onnx.SparseTensorProto):
        values, indices, shape = read_array(tensor.values, path), read_array(tensor.indices, path), tuple(tensor.dims)
        with refusing(f"the sparse tensor {tensor.values.name!r} is damaged"):
            require_memory(int(np.prod(shape, dtype=float)) * values.itemsize, "its dense form")
            dense = np.zeros(shape, values.dtype)
            dense.put(indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), shape), values)
        return dense
    fault = f"the tensor {tensor.name!r} is damaged"
    if onnx.external_data_helper.uses_external_data(tensor):
        if path is None:
            raise ValueError(f"the external data of {tensor.name!r} is not loaded: pass the path of the model's file")
        fault = f"the external data of {path} is missing or damaged"
        with refusing(fault):
            load_external_data(tensor, path)
    with refusing(fault):
        array = onnx.numpy_helper.to_array(tensor)
    return shared(clean(f"the tensor {tensor.name!r}", array))
