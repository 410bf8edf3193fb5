"""The names under which a network's arrays are stored: the path to the layer that owns each, and its name there."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from .._core.arrays import as_array
from ._attributes import objects_in

if TYPE_CHECKING:
    from ._base import Layer


def _named(kind: str, names: Sequence[str], arrays: Sequence[np.ndarray]) -> Iterator[tuple[str, np.ndarray]]:
    return ((names[i] if i < len(names) else f"{kind}.{i}", array) for i, array in enumerate(arrays))


def _below(path: str, holder: object, parts: set[int], seen: set[int]) -> Iterator[tuple[str, np.ndarray]]:
    """The arrays of a layer, or of the layers in a collection. `parts` has the ids of those that are to be entered."""
    is_layer = id(holder) in parts
    if id(holder) in seen or not (is_layer or any(id(item) in parts for item in objects_in([holder]))):
        return
    seen.add(id(holder))
    if is_layer:
        layer: Layer = holder  # type: ignore[assignment]
        own = *_named("params", layer._names, layer._weights), *_named("state", layer._state_names, layer._statistics)
        yield from ((path + name, array) for name, array in own)
        holder = layer._parts_by_name()
    if not isinstance(holder, dict | list | tuple | deque) and len(holder) > 1:  # type: ignore[arg-type]
        raise TypeError(f"the layers in {path[:-1]} have no stable names, since a set has no order: use a list or dict")
    for key, item in holder.items() if isinstance(holder, dict) else enumerate(holder):  # type: ignore[arg-type]
        yield from _below(f"{path}{key}.", item, parts, seen)


def arrays_by_name(layer: Layer) -> dict[str, np.ndarray]:
    """An array that layers share has the first of its names."""
    first: dict[int, tuple[str, np.ndarray]] = {}
    for name, array in _below("", layer, set(map(id, layer._family(set()))), set()):
        first.setdefault(id(array), (name, array))
    if len(named := dict(first.values())) < len(first):
        raise ValueError("two arrays would have the same name: a dict of layers has keys that read alike")
    return named


def load(targets: Mapping[str, np.ndarray], arrays: Mapping[str, object]) -> None:
    if not isinstance(arrays, Mapping):
        raise TypeError(f"arrays must be a mapping from names to arrays, not a {type(arrays).__name__}")
    strays = {"missing": [n for n in targets if n not in arrays], "unknown": [n for n in arrays if n not in targets]}
    if problems := [f"{kind}: {', '.join(map(repr, names))}" for kind, names in strays.items() if names]:
        raise ValueError(f"the arrays do not have the layer's names; {'; '.join(problems)}")
    copies = {}  # a given array may be another of the layer's own
    for name, target in targets.items():
        array = as_array(repr(name), arrays[name])
        if array.shape != target.shape:
            raise ValueError(f"{name!r} has shape {array.shape}, but the layer's has shape {target.shape}")
        if array.dtype.kind == "c" or (target.dtype.kind in "biu" and not np.can_cast(array.dtype, target.dtype)):
            raise TypeError(f"{name!r} has dtype {array.dtype}, but the layer's has dtype {target.dtype}")
        if not target.flags.writeable:
            raise ValueError(f"the layer's {name!r} is read-only")
        copies[name] = array.astype(target.dtype)
    for name, target in targets.items():
        target[...] = copies[name]
