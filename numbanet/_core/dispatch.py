"""The dispatch table: which njit kernel does each operation, in each mode and format."""

import itertools
from collections.abc import Iterable
from enum import Enum
from typing import Any, NamedTuple

from .enums import DataFormat, FilterFormat


class KernelRecord(NamedTuple):
    """One key of the dispatch table. A part of the key that does not apply is None."""

    operation: str
    mode: Enum | None
    data_format: DataFormat | None
    filter_format: FilterFormat | None
    kernel: Any


class Entry(NamedTuple):
    kernel: Any
    detail: Any  # what else the operation's planner needs to know about this mode


_table: dict[tuple[str, Any, Any, Any], Entry] = {}


def register(
    operation: str,
    mode: Enum | None,
    kernel: Any,
    detail: Any = None,
    *,
    data_formats: Iterable[DataFormat | None] = (None,),
    filter_formats: Iterable[FilterFormat | None] = (None,),
) -> None:
    """Enter a kernel under the name of its public function, for every combination of the formats."""
    for formats in itertools.product(data_formats, filter_formats):
        assert (operation, mode, *formats) not in _table, (operation, mode, formats)
        _table[operation, mode, *formats] = Entry(kernel, detail)


def lookup(
    operation: str,
    mode: Enum | None = None,
    data_format: DataFormat | None = None,
    filter_format: FilterFormat | None = None,
) -> Entry:
    return _table[operation, mode, data_format, filter_format]


def kernels() -> list[KernelRecord]:
    """List the dispatch table, one record per key."""
    return [KernelRecord(*key, entry.kernel) for key, entry in _table.items()]
