"""A loaded model: it checks its inputs, and hands them to the stages of its graph."""

import contextlib
import os
from typing import IO, Any, NamedTuple

import numpy as np
import onnx

from .._core.arrays import clean, is_float
from .._plans.profiles import Profile
from . import _translations  # noqa: F401 - they fill the table
from ._network import Declared, Network
from ._reading.graphs import read_model
from ._running import Runner


class Port(NamedTuple):
    """An input of the model."""

    name: str
    dtype: np.dtype
    shape: Declared | None


def _read_input(port: Port, value: Any) -> np.ndarray:
    name = f"input {port.name!r}"
    array = clean(name, value)
    if isinstance(value, list | tuple | int | float) and array.dtype != port.dtype:  # these have no dtype of their own
        with np.errstate(all="ignore"), contextlib.suppress(OverflowError, ValueError):
            # Integers come from `value`, since NumPy may have rounded a list of them to floats.
            converted = clean(name, array, port.dtype) if is_float(port.dtype) else np.array(value, port.dtype)
            if is_float(port.dtype) or converted.tolist() == np.array(value, object).tolist():
                array = converted
    if array.dtype != port.dtype:
        raise TypeError(f"{name} has dtype {array.dtype}, but the model takes {port.dtype}")
    if port.shape is not None:
        shown = f"[{', '.join('?' if size is None else str(size) for size in port.shape)}]"
        if array.ndim != len(port.shape):
            raise ValueError(f"{name} has shape {array.shape}, but the model takes rank {len(port.shape)}: {shown}")
        if any(type(size) is int and size != found for size, found in zip(port.shape, array.shape)):
            raise ValueError(f"{name} has shape {array.shape}, but the model takes {shown}")
    return array


class Model:
    """An ONNX model, from `load`. Call it with arrays, by position or by input name; it returns a list of outputs.

    It is safe to call from several threads at once.
    """

    def __init__(self, network: Network, dtypes: dict[str, np.dtype]) -> None:
        self._runner, self._outputs = Runner(network), network.outputs
        self._ports = {name: Port(name, dtypes[name], shape) for name, shape in network.inputs.items()}
        self._required = [name for name in self._ports if name not in network.constants]

    @property
    def inputs(self) -> list[Port]:
        """The name, dtype and declared shape of each input that a call must give, in order."""
        return [self._ports[name] for name in self._required]

    @property
    def input_names(self) -> list[str]:
        return list(self._required)

    @property
    def output_names(self) -> list[str]:
        return list(self._outputs)

    def __call__(self, /, *arrays: Any, **named: Any) -> list[np.ndarray]:
        return self._runner(self._read_inputs(arrays, named))

    def profile(self, /, *arrays: Any, **named: Any) -> Profile:
        """Run on these inputs a few times, and give each step's median time."""
        inputs, records = self._read_inputs(arrays, named), Profile()
        self._runner(inputs)  # what runs between programs is timed only once, so not on its first run
        self._runner(inputs, records)
        return records

    def __repr__(self) -> str:
        shown = ", ".join(f"{x.name}: {x.dtype}{'' if x.shape is None else list(x.shape)}" for x in self.inputs)
        return f"<ONNX model {shown} -> {', '.join(self._outputs)}>"

    def __reduce__(self) -> Any:
        raise TypeError("an ONNX model is not pickled: send its file or its ModelProto, and load that")

    def _read_inputs(self, arrays: tuple[Any, ...], named: dict[str, Any]) -> dict[str, np.ndarray]:
        given, takes = dict(zip(self._required, arrays)), f"the model's inputs are {self._required}"
        if len(arrays) > len(given):
            raise TypeError(f"{len(arrays)} arrays were given, but {takes}")
        for name in named:
            if name in given or name not in self._ports:
                raise TypeError(
                    f"input {name!r} was given twice" if name in given else f"{name!r} is no input: {takes}"
                )
        given |= named
        if missing := [name for name in self._required if name not in given]:
            raise TypeError(f"input {missing[0]!r} is missing: {takes}")
        return {name: _read_input(port, given[name]) for name, port in self._ports.items() if name in given}


def load(path_or_model: str | os.PathLike[str] | bytes | IO[bytes] | onnx.ModelProto) -> Model:
    """Load an ONNX model from a path, an `onnx.ModelProto`, bytes or an open file.

    One that is damaged, lacks its external data or uses unsupported operators is refused with a `ValueError`.

    Shapes: Those that the file declares. A size that it leaves open may change from call to call.
    Raises: OSError if the file cannot be read, and ValueError as above.
    """
    return Model(*read_model(path_or_model))
