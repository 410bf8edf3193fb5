"""ONNX's standard interface to a runtime, through which its own test suite runs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from ._model import Model, load
from ._reading.standard import NEWEST_OPSET


class _Representation(base.BackendRep):
    def __init__(self, model: Model) -> None:
        self._model, self._outputs = model, base.namedtupledict("Outputs", model.output_names)

    def run(self, inputs: Any, **options: Any) -> tuple[np.ndarray, ...]:
        if isinstance(inputs, Mapping):
            return self._outputs(*self._model(**inputs))
        return self._outputs(*self._model(*(inputs if isinstance(inputs, list | tuple) else [inputs])))


class Backend(base.Backend):
    """numbanet as an `onnx.backend.base.Backend`."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: Any, device: str = "CPU", **options: Any) -> bool:
        try:
            cls.prepare(model, device)
        except (TypeError, ValueError):
            return False
        return True

    @classmethod
    def prepare(cls, model: Any, device: str = "CPU", **options: Any) -> _Representation:
        if not cls.supports_device(device):
            raise ValueError(f"device is {device!r}, but numbanet runs on 'CPU' only")
        return _Representation(load(model))

    @classmethod
    def run_node(
        cls, node: Any, inputs: Any, device: str = "CPU", outputs_info: Any = None, **options: Any
    ) -> tuple[np.ndarray, ...]:
        names, helper = [name for name in node.input if name], onnx.helper
        given = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
        arrays = {name: np.asarray(value) for name, value in given.items()}
        ports = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = helper.make_opsetid("", options.get("opset_version", min(onnx.defs.onnx_opset_version(), NEWEST_OPSET)))
        model = helper.make_model(helper.make_graph([node], "node", ports, results), opset_imports=[opset])
        return cls.prepare(model, device).run(arrays)
