"""A loaded model: it checks its inputs, and keeps a program for each of the last few sets of shapes."""

import contextlib
import functools
import inspect
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from .._core.arrays import clean, is_float
from .._core.executable import Executable
from .._core.graph import nodes_behind
from .._core.recent import Recent, remember
from .._core.structures import as_tuple
from .._graph.symbols import Symbol
from .._passes import optimised
from .._passes.lowering import lowered
from .._plans.profiles import Profile, profile
from . import _arithmetic, _glue, _reductions, _resize, _windows  # noqa: F401  (they fill the table)
from ._old_opsets import translation_of
from ._operators import NeedsValues
from ._reading import Call, Network, Port, read_network

_KEPT_PROGRAMS = 16
_SMALL_INPUT = 1024  # bytes; the values of an input up to this size may be part of a program's key

# Held while a model builds a program. A forked child gets new ones, since the thread that holds one is not there.
_build_locks: "weakref.WeakKeyDictionary[Model, threading.Lock]" = weakref.WeakKeyDictionary()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_build_locks.clear)


@functools.cache
def _parameters(translation: Callable[..., Any]) -> set[str]:
    return set(inspect.signature(translation).parameters)


def _translate(call: Call, values: dict[str, Any]) -> None:
    translation = translation_of(call.operator, call.opset)
    context = {"opset": call.opset, "outputs": list(map(bool, call.outputs))}
    context = {name: value for name, value in context.items() if name in _parameters(translation)}
    try:
        with np.errstate(all="ignore"):
            results = translation(
                *[values[name] if name else None for name in call.inputs], **call.attributes, **context
            )
    except (TypeError, ValueError, IndexError, ZeroDivisionError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"in {call}: {error}") from error
    for name, result in zip(call.outputs, as_tuple(results)):
        values[name] = result if isinstance(result, Symbol) else np.asarray(result)


def _trace(network: Network, inputs: dict[str, Any]) -> list[Any]:
    """The outputs: symbols where they depend on one, and arrays elsewhere."""
    values = network.constants | inputs
    for call in network.calls:
        _translate(call, values)
    return [values[name] for name in network.outputs]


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

    def __init__(self, network: Network) -> None:
        self._network = network
        self._ports = {port.name: port for port in network.inputs}
        self._required = [name for name in self._ports if name not in network.constants]
        self._deciding: frozenset[str] = frozenset()  # inputs whose values decide shapes or options
        self._programs: Recent[list[str]] = {}  # each with the names of the inputs that it takes

    @property
    def input_names(self) -> list[str]:
        """The inputs that a call must give, in order."""
        return list(self._required)

    @property
    def output_names(self) -> list[str]:
        return list(self._network.outputs)

    def __call__(self, /, *arrays: Any, **named: Any) -> list[np.ndarray]:
        executable, inputs = self._program_for(self._read_inputs(arrays, named))
        return list(as_tuple(executable.run(inputs)))

    def profile(self, /, *arrays: Any, **named: Any) -> Profile:
        """Run on these inputs a few times, and give each step's median time."""
        return profile(*self._program_for(self._read_inputs(arrays, named)))

    def _program_for(self, inputs: dict[str, np.ndarray]) -> tuple[Executable, list[np.ndarray]]:
        found = self._programs.get(self._key(inputs))
        if found is None:
            with _build_locks.setdefault(self, threading.Lock()):
                found = self._programs.get(self._key(inputs)) or self._build(inputs)
        return found[0], [inputs[name] for name in found[1]]

    def __repr__(self) -> str:
        inputs = [self._ports[name] for name in self._required]
        shown = ", ".join(f"{name}: {dtype}{'' if shape is None else list(shape)}" for name, dtype, shape in inputs)
        return f"<ONNX model {shown} -> {', '.join(self._network.outputs)}>"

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
        return {name: _read_input(self._ports[name], value) for name, value in given.items()}

    def _key(self, inputs: dict[str, np.ndarray]) -> tuple[Any, ...]:
        deciding = self._deciding
        return tuple((name, x.shape, x.tobytes() if name in deciding else None) for name, x in inputs.items())

    def _build(self, inputs: dict[str, np.ndarray]) -> tuple[Executable, list[str]]:
        while True:
            symbols = {name: Symbol(x.shape, x.dtype) for name, x in inputs.items() if name not in self._deciding}
            values = {name: x.copy() for name, x in inputs.items() if name in self._deciding}
            try:
                outputs = optimised(_trace(self._network, symbols | values))
                break
            except NeedsValues as need:
                behind = {need.symbol, *[source for node in nodes_behind([need.symbol]) for source in node.sources]}
                self._deciding |= {name for name, symbol in symbols.items() if symbol in behind}
        executable = lowered(list(symbols.values()), outputs, [x.shape for x in symbols.values()])
        if all(x.nbytes <= _SMALL_INPUT for x in values.values()):  # larger ones will hardly come again
            remember(self._programs, self._key(inputs), executable, list(symbols), _KEPT_PROGRAMS)
        return executable, list(symbols)


def load(path_or_model: Any) -> Model:
    """Load an ONNX model from a path, an `onnx.ModelProto`, bytes or an open file.

    One that is damaged, lacks its external data or uses unsupported operators is refused with a `ValueError`.
    """
    return Model(read_network(path_or_model))
