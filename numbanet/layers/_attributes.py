"""What a layer's attributes hold, and which of that its `forward` and `backward` have left there."""

import copy
import numbers
import threading
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from enum import Enum
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from .._core.graph import Value

_MUTABLE = (list, dict, deque)
_COLLECTIONS = (*_MUTABLE, tuple, set, frozenset)
_PLAIN = (numbers.Number, str, type(None), np.generic, np.dtype, Enum, type, slice, range)
_COMMONEST = {int, float, bool, str, type(None)}


def objects_in(values: Collection[object], seen: set[int] | None = None) -> Iterator[object]:
    """The items of `values` and of the collections among them, once each; numbers, strings and the like aside."""
    if set(map(type, values)) <= _COMMONEST:  # spares a long vocabulary the loop
        return
    seen = set() if seen is None else seen
    for value in tuple(values):
        if type(value) in _COMMONEST or id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, np.ndarray):
            yield value
        elif isinstance(value, _COLLECTIONS):
            yield from objects_in(value.values() if isinstance(value, dict) else value, seen)
        elif not isinstance(value, _PLAIN):
            yield value


def replace_arrays(value: Any, replace: Callable[[Any], object], seen: set[int] | None = None) -> Any:
    """Replace the arrays and stand-ins in collections and records, in place where those can change."""
    if isinstance(value, np.ndarray | Value):
        return replace(value)
    seen, is_record = seen or set(), isinstance(value, SimpleNamespace) or hasattr(value, "__dataclass_fields__")
    holder = getattr(value, "__dict__", None) if is_record and not hasattr(value, "forward") else value
    if not isinstance(holder, (*_MUTABLE, tuple)) or id(holder) in seen:
        return value
    pairs = holder.items() if isinstance(holder, dict) else enumerate(holder)
    seen.update(() if isinstance(holder, tuple) else [id(holder)])
    items = [(key, item) for key, item in pairs if type(item) not in _COMMONEST]
    changes = {key: new for key, item in items if (new := replace_arrays(item, replace, seen)) is not item}
    if isinstance(holder, tuple):
        rebuilt = getattr(type(holder), "_make", tuple)
        return rebuilt(changes.get(i, item) for i, item in enumerate(holder)) if changes else value
    for key, new in changes.items():
        holder[key] = new
    return value


def _outline(value: object, copies: dict[int, object]) -> object:
    """A copy of the lists and dicts in `value`, which shares what they hold."""
    if not isinstance(value, _MUTABLE):
        return value
    if id(value) not in copies:
        twin = copies[id(value)] = copy.copy(value)
        if not set(map(type, twin.values() if isinstance(twin, dict) else twin)) <= _COMMONEST:
            for key, item in list(twin.items() if isinstance(twin, dict) else enumerate(twin)):
                twin[key] = _outline(item, copies)
    return copies[id(value)]


def _ids(objects: Iterable[object]) -> set[int]:
    return set(map(id, objects))


def _is_running_statistic(before: object, after: object, x: object) -> bool:
    """Whether `forward` has moved on an array that had a value of its own, rather than filled in a placeholder."""
    had_value = isinstance(before, numbers.Number) or (isinstance(before, np.ndarray) and before.size > 0)
    if not (had_value and isinstance(after, np.ndarray)):
        return False
    batches = [part for part in objects_in([x]) if isinstance(part, np.ndarray)]
    return not any(
        np.may_share_memory(after, part) or (after.shape == part.shape and len(part) > 1) for part in batches
    )


class _Entry(NamedTuple):
    objects: list[object]  # what passes have put in an attribute; holding them keeps their ids from being reused
    earlier: list[object]  # the attribute before that, or nothing if there was none


class Leftovers:
    """Watches the passes of a user's layer, which may keep its activations under any name."""

    def __init__(self) -> None:
        self._entries: dict[str, _Entry] = {}
        self._lock, self._passes = threading.Lock(), 0
        # While a pass runs: the attributes as it found them, and the objects in them.
        self._before: dict[str, object] = {}
        self._known: list[object] = []

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Leftovers, ()

    def begin_pass(self, attributes: dict[str, object]) -> None:
        with self._lock:
            self._passes += 1
            if self._passes == 1:  # passes that overlap, on several threads, are watched as one
                copies: dict[int, object] = {}
                self._before = {name: _outline(value, copies) for name, value in dict(attributes).items()}
                self._known = list(objects_in(attributes.values()))

    def end_pass(self, attributes: dict[str, object], x: object, stays: Callable[[object], bool]) -> bool:
        """Returns whether the pass has replaced what an earlier one left. For a `backward`, `x` is None."""
        with self._lock:
            self._passes -= 1
            if self._passes:
                return False
            left = self._left()
            settled = _ids(self._known) - left
            entries = {
                name: entry
                for name, value in dict(attributes).items()
                if name in self._entries or value is not self._before.get(name)
                if (objects := [item for item in objects_in([value]) if id(item) not in settled and not stays(item)])
                if (entry := self._entry(name, value, objects, x))
            }
            self._entries, self._before, self._known = entries, {}, []
            return not left <= self._left()

    def _left(self) -> set[int]:
        return _ids(item for entry in self._entries.values() for item in entry.objects)

    def _entry(self, name: str, value: object, objects: list[object], x: object) -> _Entry | None:
        before, old = self._before.get(name), self._entries.get(name)
        if old and not _ids(old.objects).isdisjoint(_ids(objects_in([before]))):
            return _Entry(objects, old.earlier)
        if x is not None and _is_running_statistic(before, value, x):
            return None
        return _Entry(objects, [before] if name in self._before else [])

    def remove_from(self, attributes: dict[str, object], stays: Callable[[object], bool]) -> None:
        """Give each attribute that holds leftovers the value that it had before them."""
        for name, entry in self._entries.items():
            left = _ids(item for item in entry.objects if not stays(item))
            if not left.isdisjoint(_ids(objects_in([attributes.get(name)]))):
                if entry.earlier:
                    attributes[name] = _outline(entry.earlier[0], {})
                else:
                    del attributes[name]
