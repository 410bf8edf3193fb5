"""The stand-in for an array. NumPy's operators, functions and indexing record calls of numbanet's operations on it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from .._core.errors import untraceable
from .._core.graph import Value
from . import arithmetic, reductions, shapes  # noqa: F401 - they fill the table
from .functions import FUNCTIONS, call_numpy
from .indexing import indexed

_NO_VALUES = "the array has values only when the plan is called"


class Symbol(Value, NDArrayOperatorsMixin):
    __hash__ = Value.__hash__

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: object, **options: object) -> object:
        name = f"np.{ufunc.__name__}"
        if "out" in options:
            raise untraceable(f"an in-place operator, or out= in {name},", "write the result to a new name: x = x + y")
        if method != "__call__" or options:
            construct = f"{name} with {', '.join(options)}" if method == "__call__" else f"{name}.{method}"
            raise untraceable(construct, "numbanet has no such form of it")
        return arithmetic.apply(ufunc, *operands)

    def __array_function__(
        self, function: Callable[..., object], types: object, args: Sequence[object], options: Mapping[str, object]
    ) -> object:
        return call_numpy(f"{function.__module__.replace('numpy', 'np')}.{function.__name__}", *args, **options)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"an array has no attribute {name!r}")
        if f"np.{name}" not in FUNCTIONS:
            raise untraceable(f"an array's .{name}", f"numbanet has no such operation, and {_NO_VALUES}")
        return functools.partial(call_numpy, f"np.{name}", self)

    def __pow__(self, exponent: object) -> Any:
        return np.square(self) if type(exponent) is int and exponent == 2 else np.power(self, exponent)  # type: ignore[call-overload]

    @property
    def T(self) -> Symbol:
        return self.transpose()

    @property
    def mT(self) -> Symbol:
        return shapes.swapaxes(self, -1, -2)

    def reshape(self, *shape: Any) -> Symbol:
        return shapes.reshape(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Symbol:
        return shapes.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self) -> Symbol:
        return self.reshape(-1)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array with no axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Symbol]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: object) -> Symbol:
        return indexed(self, index)

    def __setitem__(self, index: object, value: object) -> NoReturn:
        raise untraceable("assignment into an array", "build the result with np.where or np.concatenate")

    def __bool__(self) -> NoReturn:
        raise untraceable("an if, while, and, or or not on an array's values", f"{_NO_VALUES}. Use np.where")

    def __float__(self) -> NoReturn:
        raise untraceable("the use of an array as a Python number", _NO_VALUES)

    __int__ = __index__ = __complex__ = __float__

    def __array__(self, *args: object, **options: object) -> NoReturn:
        advice = f"{_NO_VALUES}. For table[x], pass the table as an Input"
        raise untraceable("a conversion to a NumPy array", advice)
