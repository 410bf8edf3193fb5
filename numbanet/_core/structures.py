"""Arguments and results that are nested in tuples, lists and dicts."""

from collections.abc import Callable, Iterable
from typing import Any


def map_leaves(function: Callable[[Any], object], value: Any) -> Any:
    """The same structure with other leaves. A slice counts as a structure, since its bounds may be open sizes."""
    if type(value) is dict:
        return {key: map_leaves(function, item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map_leaves(function, item) for item in value)
    if type(value) is slice:
        return slice(function(value.start), function(value.stop), value.step)
    return function(value)


def leaves(value: object) -> list[Any]:
    if type(value) not in (dict, list, tuple, slice):
        return [value]
    found: list[Any] = []
    map_leaves(found.append, value)
    return found


def with_leaves(template: Any, items: Iterable[object]) -> Any:
    """The structure of `template`, with the first of `items` as its leaves."""
    remaining = iter(items)
    return map_leaves(lambda _: next(remaining), template)


def leaves_like(name: str, template: Any, value: Any) -> list[Any]:
    """The parts of `value` that stand where the leaves of `template` do."""
    if type(template) is dict:
        if not isinstance(value, dict) or value.keys() != template.keys():
            raise TypeError(f"{name} must be a dict with the keys {list(template)}")
        return [leaf for key in template for leaf in leaves_like(f"{name}[{key!r}]", template[key], value[key])]
    if type(template) in (list, tuple):
        if not isinstance(value, list | tuple) or len(value) != len(template):
            raise TypeError(f"{name} must be a {type(template).__name__} of {len(template)} items")
        return [leaf for i, item in enumerate(template) for leaf in leaves_like(f"{name}[{i}]", item, value[i])]
    return [value]


def as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)
