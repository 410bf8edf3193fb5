"""A call site: what is known of a call when the user's function compiles, and how it is planned when it runs."""

import hashlib
import json
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core import enums
from .._core.executable import Executable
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

    def build(self, words: Sequence[int]) -> Executable:
        inputs, remaining = list[Symbol](), iter(words)
        arguments = {name: value_of(form, remaining, inputs) for name, form in self.arguments.items()}
        outputs = as_tuple(PLANNABLES[self.function].function(**arguments))
        executable = lowered(inputs, outputs, [x.shape for x in inputs])
        results = [[dtype.name, len(shape)] for shape, dtype in executable.results]
        if results != self.results:
            raise TypeError(
                f"with these values {self.function} gives the dtypes and numbers of axes {results}, but it was "
                f"compiled for {self.results}: pass it floats, or use a plan"
            )
        return executable


def value_of(form: Form, words: Iterator[int], inputs: list[Symbol]) -> Any:
    """A stand-in for an array is also added to `inputs`."""
    match form:
        case ["constant", value]:
            return value
        case ["member", enum, number]:
            return getattr(enums, enum)(number)
        case ["dtype", name]:
            return np.dtype(name)
        case ["tuple", *forms]:
            return tuple([value_of(item, words, inputs) for item in forms])
        case ["array", dtype, ndim]:
            inputs.append(Symbol(tuple([next(words) for _ in range(ndim)]), np.dtype(dtype)))
            return inputs[-1]
        case ["enum", enum]:
            return getattr(enums, enum)(next(words))
        case ["float" | "float32" as kind]:
            (number,) = struct.unpack("d", struct.pack("q", next(words)))
            return number if kind == "float" else np.float32(number)
        case ["uint"]:
            return next(words) % (1 << 64)
        case ["bool"]:
            return bool(next(words))
    return next(words)
