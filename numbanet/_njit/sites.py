"""A call site: what is known of a call when the user's function compiles, and how it is planned when it runs."""

import contextlib
import hashlib
import json
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core import enums
from .._core.executable import Executable
from .._core.late import MOST_VALUES, NEEDS_CONSTANTS, Tape, real_options
from .._core.structures import as_tuple
from .._graph.symbols import Symbol
from .._passes.lowering import lowered
from .callables import PLANNABLES

Form = list[Any]


class Site(NamedTuple):
    """It names only public things, so that code cached under one release is planned by the next.

    The form of an argument is one of these lists; the last four take their values from the key, in order.

        ["constant", value]   ["member", enum, number]   ["dtype", name]   ["tuple", *forms]
        ["array", dtype, ndim]   ["int"], ["uint"] or ["bool"]   ["float"] or ["float32"]   ["enum", enum]
    """

    function: str
    arguments: dict[str, Form]
    results: list[list[Any]]  # the dtype and the number of axes that the user's code was compiled for

    @classmethod
    def parse(cls, text: bytes) -> "Site":
        return cls(*json.loads(text))

    @property
    def text(self) -> bytes:
        return json.dumps(self).encode()

    @property
    def digest(self) -> int:
        return int.from_bytes(hashlib.sha256(self.text).digest()[:8], "little", signed=True)

    def build(self, key: Sequence[int]) -> tuple[Executable, Tape | None]:
        """Floats that are real-valued options are late, unless the call cannot be planned so."""
        late = real_options(PLANNABLES[self.function].function) & self.arguments.keys()
        if any(_has_float(self.arguments[name]) for name in late):
            with contextlib.suppress(*NEEDS_CONSTANTS):
                return self._build(key, dict.fromkeys(late, tape := Tape())), tape
        return self._build(key, {}), None

    def _build(self, key: Sequence[int], tapes: dict[str, Tape]) -> Executable:
        inputs, words = [Symbol((MOST_VALUES,), np.dtype(np.float64))] if tapes else [], enumerate(key[1:], 1)
        arguments = {name: value_of(form, words, inputs, tapes.get(name)) for name, form in self.arguments.items()}
        outputs = as_tuple(PLANNABLES[self.function].function(**arguments))
        executable = lowered(inputs, outputs, [x.shape for x in inputs])
        results = [[dtype.name, len(shape)] for shape, dtype in executable.results]
        if results != self.results:
            raise TypeError(
                f"with these values {self.function} gives the dtypes and numbers of axes {results}, but it was "
                f"compiled for {self.results}: pass it floats, or use a plan"
            )
        return executable


def _has_float(form: Form) -> bool:
    return any(map(_has_float, form[1:])) if form[0] == "tuple" else form[0] in ("float", "float32")


def value_of(form: Form, words: Iterator[tuple[int, int]], inputs: list[Symbol], tape: Tape | None = None) -> Any:
    """`words` come with their places in the key. A stand-in for an array is also added to `inputs`."""
    match form:
        case ["constant", value]:
            return value
        case ["member", enum, number]:
            return getattr(enums, enum)(number)
        case ["dtype", name]:
            return np.dtype(name)
        case ["tuple", *forms]:
            return tuple([value_of(item, words, inputs, tape) for item in forms])
        case ["array", dtype, ndim]:
            inputs.append(Symbol(tuple([next(words)[1] for _ in range(ndim)]), np.dtype(dtype)))
            return inputs[-1]
    place, word = next(words)
    match form:
        case ["enum", enum]:
            return getattr(enums, enum)(word)
        case ["float" | "float32" as kind]:
            (number,) = struct.unpack("d", struct.pack("q", word))
            return tape.number(place, number) if tape else number if kind == "float" else np.float32(number)
        case ["uint"]:
            return word % (1 << 64)
        case ["bool"]:
            return bool(word)
    return word
