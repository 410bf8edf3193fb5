"""Translates one node: by the table, as shape arithmetic, by the standard's function, or else by the onnx package."""

import functools
import inspect
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .._core.structures import as_tuple, map_leaves
from .._graph.symbols import Symbol
from ._network import Call, Network
from ._old_opsets import translation_of
from ._operators import Between, Draw
from ._reading.graphs import standard_body
from ._reference import by_reference
from ._shape_arithmetic import on_sizes
from ._values import MOST_NUMBERS, Value, are_constants

Translated = tuple[Value, ...] | Network | Between | Draw  # a body is translated in the node's place


@contextmanager
def naming(call: Call) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    except (TypeError, ValueError, LookupError, ArithmeticError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"in {call}: {error}") from error


@functools.cache
def _parameters(translation: Callable[..., Any]) -> set[str]:
    return set(inspect.signature(translation).parameters)


def _identity(value: Any) -> Hashable:
    """Equal for equal values, as far as that is quickly seen."""
    if isinstance(value, np.ndarray) and value.size <= MOST_NUMBERS:
        return value.dtype, value.shape, value.tobytes()
    return tuple(map(_identity, value)) if isinstance(value, list) else id(value)


def _as_value(result: Any) -> Any:
    return result if result is None or isinstance(result, Symbol) else np.asarray(result)


def _translation(call: Call, inputs: list[Value], captured: dict[str, Value]) -> Any:
    if call.proto is not None:
        return standard_body(call, inputs) or by_reference(call, inputs)
    translation = translation_of(call.operator, call.opset)
    context = {"opset": call.opset, "outputs": list(map(bool, call.outputs)), "node": str(call), "captured": captured}
    context = {name: value for name, value in context.items() if name in _parameters(translation)}
    translate = functools.partial(translation, **call.attributes, **context)
    results = on_sizes(call, inputs, translate)
    return translate(*inputs) if results is None else results


class Translator:
    """It remembers its results, since exporters repeat a mask's formula in each layer."""

    def __init__(self) -> None:
        self._translated: dict[Hashable, tuple[Value, ...] | Between] = {}

    def results(self, call: Call, inputs: list[Value], captured: dict[str, Value]) -> Translated:
        is_plain = all(isinstance(value, int | float | str | list) for value in call.attributes.values())
        key = call.operator, call.opset, repr(is_plain and call.attributes), _identity(inputs), *map(bool, call.outputs)
        if is_plain and key in self._translated:
            return self._translated[key]
        results = _translation(call, inputs, captured)
        if isinstance(results, Between) and results.is_pure:
            if not are_constants(*results.arguments):
                return self._translated.setdefault(key, results) if is_plain else results
            results = results.function(*results.arguments)
        if isinstance(results, Network | Between | Draw):
            return results
        self._translated[key] = results = map_leaves(_as_value, as_tuple(results))
        if any(call.outputs[len(results) :]):
            raise ValueError(f"it has {len(results)} results, not {len(call.outputs)}")
        return results
