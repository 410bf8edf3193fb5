"""`params` and `state` reach into the layers that a layer holds. Each array is listed once, and has one gradient."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Self, SupportsIndex, overload

import numpy as np

if TYPE_CHECKING:
    from ._base import Layer

# The layers that the present listing has entered. A part may refer back to its holder, through a user's property too.
_entered: ContextVar[set[int] | None] = ContextVar("entered", default=None)


def _once(arrays: Iterable[np.ndarray]) -> list[np.ndarray]:
    return list({id(array): array for array in arrays}.values())


class _OwnThenParts(list[np.ndarray]):
    """Made anew at each reading, so it passes additions on to the layer's own list."""

    def __init__(self, own: list[np.ndarray], others: Iterable[np.ndarray]) -> None:
        super().__init__(_once([*own, *others]))
        self.own = own

    def append(self, array: np.ndarray) -> None:
        self.extend([array])

    def extend(self, arrays: Iterable[np.ndarray]) -> None:
        self.own.extend(list(arrays))
        self._refresh()

    def insert(self, index: SupportsIndex, array: np.ndarray) -> None:
        self.own.insert(index, array)
        self._refresh()

    def __iadd__(self, arrays: Iterable[np.ndarray]) -> Self:  # type: ignore[override, misc]
        self.extend(arrays)
        return self

    def __setitem__(self, index: Any, value: Any) -> None:
        if value is not self[index]:  # which `params[i] -= step` assigns
            if any(position >= len(self.own) for position in np.atleast_1d(np.arange(len(self))[index])):
                raise TypeError("that array belongs to a layer inside this one: change it in place")
            super().__setitem__(index, value)
            self.own[:] = self[: len(self.own)]

    def _refresh(self) -> None:
        super().__setitem__(slice(None), _once([*self.own, *self]))

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class Arrays:
    """An attribute that is set to a layer's own arrays, and reads as those followed by the arrays of its parts."""

    def __init__(self, doc: str) -> None:
        self.__doc__ = doc

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, layer: Layer, arrays: list[np.ndarray]) -> None:
        vars(layer)[self._name] = arrays.own if isinstance(arrays, _OwnThenParts) else arrays

    @overload
    def __get__(self, layer: None, owner: type) -> Self: ...

    @overload
    def __get__(self, layer: Layer, owner: type) -> list[np.ndarray]: ...

    def __get__(self, layer: Layer | None, owner: type) -> Self | list[np.ndarray]:
        if layer is None:
            return self
        own, parts = layer._own(self._name), layer._parts()
        if not parts or id(layer) in ((entered := _entered.get()) or ()):
            return own
        entered = set() if entered is None else entered
        entered.add(id(layer))
        token = _entered.set(entered)
        try:
            others = [array for part in parts for array in getattr(part, self._name)]
        finally:
            _entered.reset(token)
        return _once(others) if layer._built_in else _OwnThenParts(own, others)


def gradients_of(params: Sequence[np.ndarray], found: Iterable[tuple[np.ndarray, np.ndarray]]) -> list[np.ndarray]:
    """For each of `params`, the sum of the gradients found with it; zeros if there is none."""
    totals: dict[int, np.ndarray] = {}
    for param, gradient in found:
        totals[id(param)] = totals[id(param)] + gradient if id(param) in totals else gradient
    return [totals[id(param)] if id(param) in totals else np.zeros_like(param) for param in params]
