"""Programs, described in words for the server."""

import itertools
import weakref
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from .._core.executable import Executable
from .._core.late import Tape
from .._core.sizes import Shape
from . import layout

_serial_numbers = itertools.count(1)


def _record_words(numbers: Mapping[int, int], lists: Mapping[int, Sequence[int]]) -> np.ndarray:
    """The lists follow the record's own words, which hold their addresses; 0 for one that is empty."""
    words = np.array([*[0] * layout.RECORD_WORDS, *itertools.chain(*lists.values())], np.int64)
    address, starts = words.ctypes.data, itertools.accumulate(map(len, lists.values()), initial=layout.RECORD_WORDS)
    for (field, items), start in zip(lists.items(), starts):
        words[field] = address + 8 * start if items else 0
    for field, number in numbers.items():
        words[field] = number
    return words


class Record:
    def __init__(
        self, executable: Executable, tape: Tape | None = None, *, key: Sequence[int] = (), named: Sequence[bool] = ()
    ) -> None:
        inputs, late = executable.inputs[bool(tape) :], tape.given if tape else ()
        self.executable, self.inputs = executable, len(inputs)
        self.shapes = [shape for shape, _ in (*inputs, *executable.results)]
        lists = {
            layout.EXPECTED: [word for shape in self.shapes for word in (len(shape), *shape)],
            layout.RESULT_SIZES: [size for shape, _ in executable.results for size in shape],
            layout.OWN_KEY: key,
            layout.IS_LATE: [place in late for place in range(len(key))],
            layout.TAPE: tape.words if tape else (),
            layout.NAMED: named,
        }
        numbers = {
            layout.TABLE: executable.table.words.ctypes.data,
            layout.READS_OUT: executable.reads_out,
            layout.RESULT_AXES: len(lists[layout.RESULT_SIZES]),
            layout.IS_GENERAL: bool(tape and not tape.is_pinned),
        }
        self._words = _record_words(numbers, lists)
        self.address: int = self._words.ctypes.data
        records[self.address] = self


def _drop_programs(made: weakref.WeakSet[Record]) -> None:
    for record in made:
        del record.executable


class OpenRecord:
    """Of a plan with open sizes. The records of its programs lie in slots, and lose their programs when it goes."""

    def __init__(
        self,
        program_for: Callable[[tuple[Shape, ...]], Executable],
        ranks: Sequence[int],
        result_sizes: Sequence[int],
        named: Sequence[bool],
    ) -> None:
        self._program_for, self._ranks, self._made = program_for, ranks, weakref.WeakSet[Record]()
        lists = {layout.RESULT_SIZES: result_sizes, layout.OWN_KEY: [next(_serial_numbers)], layout.NAMED: named}
        self._words = _record_words({layout.RESULT_AXES: len(result_sizes)}, lists)
        self.address: int = self._words.ctypes.data
        open_records[self.address] = self
        weakref.finalize(self, _drop_programs, self._made).atexit = False

    def for_key(self, key: Sequence[int]) -> Record:
        sizes = iter(key[1:])
        record = Record(self._program_for(tuple(tuple(itertools.islice(sizes, n)) for n in self._ranks)), key=key)
        self._made.add(record)
        return record


# By their addresses.
records: weakref.WeakValueDictionary[int, Record] = weakref.WeakValueDictionary()
open_records: weakref.WeakValueDictionary[int, OpenRecord] = weakref.WeakValueDictionary()
