"""Writes the reference from the docstrings, and the table of keys from the dispatch table, for `make docs`."""

import enum
import functools
import importlib
import inspect
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numbanet as nn
from numbanet._core.enums import SENTINELS

MODULES = ("numbanet", "numbanet.ndimage", "numbanet.layers", "numbanet.onnx")
FIELDS = ("Shapes", "Raises")
_FIELD = re.compile(rf"^({'|'.join(FIELDS)}): (.*(?:\n    .*)*)", re.MULTILINE)


def public(module: str) -> dict[str, object]:
    found = importlib.import_module(module)
    named = {name: getattr(found, name) for name in sorted(found.__all__)}
    return {name: value for name, value in named.items() if not inspect.ismodule(value)}


def fields(value: object) -> dict[str, str]:
    """The parts of a docstring that begin with one of `FIELDS`, and go on in indented lines."""
    return {name: " ".join(text.split()) for name, text in _FIELD.findall(inspect.getdoc(value) or "")}


def _signature(function: object) -> str:
    signature = inspect.signature(function)
    parameters = [p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name not in ("self", "cls")]
    return str(signature.replace(parameters=parameters, return_annotation=signature.empty))


def _description(value: object) -> str:
    prose = _FIELD.sub("", inspect.getdoc(value) or "")
    return prose + "".join(f"\n\n{name}\n: {text}" for name, text in fields(value).items())


def _directive(kind: str, heading: str, body: str) -> str:
    fence = "`" * (5 if kind == "class" else 4)  # a class holds its members
    return f"{fence}{{py:{kind}}} {heading}\n\n{body}\n{fence}\n"


def _members(cls: type) -> Iterator[str]:
    """Those that say something of their own."""
    for name, member in vars(cls).items():
        if name.startswith("_"):
            continue
        if isinstance(member, property | functools.cached_property):
            yield _directive("property", name, _description(member))
        elif inspect.isroutine(member) and member.__doc__:
            yield _directive("method", name + _signature(getattr(cls, name)), _description(member))


def _entry(name: str, value: object) -> tuple[str, str]:
    """Its section and its text."""
    if not isinstance(value, type):
        return "Functions", _directive("function", name + _signature(value), _description(value))
    if issubclass(value, enum.Enum):
        members = ", ".join(f"`{each.name}` = {each.value}" for each in value if each.name not in SENTINELS)
        return "Enums", _directive("class", name, f"{_description(value)}\n\n{members}")
    if issubclass(value, Exception):
        return "Classes", _directive("exception", name, _description(value))
    signature = _signature(value)
    heading = name if re.search(r"[( *]_", signature) else name + signature  # not for users to make
    return "Classes", _directive("class", heading, "\n\n".join([_description(value), *_members(value)]))


def reference() -> Iterator[str]:
    for module in MODULES:
        yield f"## `{module}`\n\n```{{py:module}} {module}\n```\n\n{importlib.import_module(module).__doc__}\n"
        sections: dict[str, list[str]] = {"Functions": [], "Classes": [], "Enums": []}
        for name, value in public(module).items():
            section, text = _entry(name, value)
            sections[section].append(text)
        for section, texts in sections.items():
            yield from [f"### {section}\n", *texts] if texts else []


def _parts(keys: Iterable[tuple[enum.Enum | None, ...]]) -> str:
    """A line for each enum, with those of its members that the keys have."""
    members = defaultdict(dict)
    for part in itertools.chain(*zip(*keys)):
        if part is not None:
            members[type(part).__name__][part.name.lower()] = None
    return "<br>".join(f"**{name}**: {', '.join(found)}" for name, found in members.items()) or "-"


def dispatch_table() -> Iterator[str]:
    """One row for the keys of an operation that have the same candidates."""
    rows = defaultdict(list)
    for record in nn.kernels():
        rows[record.operation, record.kernel, frozenset(record.candidates)].append(record)
    for title, is_public in ("Public functions", True), ("Other operations, and helpers", False):
        yield f"\n## {title}\n\n| Operation | Modes and formats | Candidates |\n|---|---|---|"
        for (operation, general, candidates), keys in sorted(rows.items(), key=lambda row: row[0][0]):
            if (operation in nn.__all__) == is_public:
                name = f"{{py:func}}`~numbanet.{operation}`" if is_public else f"`{operation}`"
                kernels = [general.__name__, *sorted(kernel.__name__ for kernel in candidates - {general})]
                yield f"| {name} | {_parts(key[1:4] for key in keys)} | `{'`, `'.join(kernels)}` |"


def expanded(page: str) -> str:
    """With each line `<!-- generated: NAME -->` replaced."""
    parts = {"reference": reference, "dispatch_table": dispatch_table}
    return re.sub(r"^<!-- generated: (\w+) -->$", lambda line: "\n".join(parts[line[1]]()), page, flags=re.MULTILINE)
