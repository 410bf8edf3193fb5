"""The arrays that a user's code can name: through attributes, closures, defaults and globals."""

import contextlib
import dis
import functools
from collections.abc import Sequence
from types import CodeType, FunctionType, MethodType, ModuleType

import numpy as np

from .._core.graph import Value
from ._attributes import objects_in

_ENTRIES = "forward", "__call__", "__getitem__", "__iter__"


@functools.lru_cache(1024)
def _names_in(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """Those of globals, and those that may be attributes."""
    inner = [_names_in(each) for each in code.co_consts if isinstance(each, CodeType)]
    loaded = frozenset(each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
    return loaded.union(*[names for names, _ in inner]), frozenset(code.co_names).union(*[names for _, names in inner])


def _is_library(function: FunctionType) -> bool:
    return (function.__globals__.get("__package__") or "").partition(".")[0] in ("numbanet", "numpy")


def _held_by(item: object, names: set[str]) -> Sequence[object]:
    if isinstance(item, FunctionType):
        if _is_library(item):
            return [getattr(item, "__wrapped__", None)]
        of_globals, of_attributes = _names_in(item.__code__)
        names |= of_attributes
        cells = []
        for cell in item.__closure__ or ():
            with contextlib.suppress(ValueError):  # it is empty
                cells.append(cell.cell_contents)
        return [*cells, item.__defaults__, item.__kwdefaults__, *map(item.__globals__.get, of_globals)]
    if isinstance(item, MethodType):
        return item.__func__, item.__self__
    if isinstance(item, functools.partial):
        return item.func, item.args, item.keywords
    if isinstance(item, property | staticmethod | classmethod):
        return [item.fget if isinstance(item, property) else item.__func__]
    if isinstance(item, ModuleType | Value):
        return []
    spaces = getattr(item, "__dict__", {}), *map(vars, (item if isinstance(item, type) else type(item)).__mro__)
    return [space[name] for space in spaces for name in names.intersection(space)]


def arrays_in_reach(layers: Sequence[object], avoided: Sequence[object]) -> list[np.ndarray]:
    """From the layers' `forward`. An attribute is followed if any function that was reached has its name."""
    names, known_names, arrays = set(_ENTRIES), 0, list[np.ndarray]()
    while known_names < len(names):
        known_names, seen, arrays = len(names), set(map(id, avoided)), []
        waiting = list(objects_in(layers, seen))
        for item in waiting:
            if isinstance(item, np.ndarray):
                arrays.append(item)
            else:
                waiting += objects_in(_held_by(item, names), seen)
    return arrays
