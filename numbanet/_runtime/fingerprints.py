"""Bytes that tell one call from another: the arrays' shapes and dtypes, and the options' exact values.

Unlike a hash, they tell 1 from 1.0 and True, and 0.0 from -0.0. Machine code takes them faster than a pickle.
"""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from .._simd import Pointer, address_of, local_array, pointer_at, traced
from .._simd.calls import call_address
from . import cpython as py
from .cpython import bound_words, builtin
from .jit import inline, kernel

_MOST_WORDS, _MOST_VALUES = 512, 128
_LONGEST_ENTRY = 66  # words, of an array with 64 axes
_UNKNOWN = _MOST_WORDS  # as the length of an entry, it ends the fingerprint


@traced
def _words() -> Pointer:
    return local_array(np.int64, _MOST_WORDS + _LONGEST_ENTRY)


@traced
def _bytes_at(address: int) -> Pointer:
    return pointer_at(address, np.uint8)


@inline
def _is_sequence(bound: Pointer, value: int) -> bool:
    kind = pointer_at(value)[py.TYPE]
    return kind == bound[py.TUPLE] or kind == bound[py.LIST]


@inline
def _item(bound: Pointer, sequence: int, index: int) -> int:
    if pointer_at(sequence)[py.TYPE] == bound[py.TUPLE]:
        return call_address(bound[py.TUPLE_ITEM], sequence, index)
    return call_address(bound[py.LIST_ITEM], sequence, index)


@inline
def _describe_array(bound: Pointer, value: int, entry: Pointer) -> int:
    array, entry[0] = pointer_at(value), 0
    if value == bound[py.NONE]:
        return 1
    if array[py.TYPE] != bound[py.NDARRAY]:
        return _UNKNOWN
    entry[0], entry[1] = pointer_at(array[py.DTYPE])[py.DTYPE_CODES], array[py.NDIM] & py.C_INT
    for axis in range(entry[1]):
        entry[2 + axis] = pointer_at(array[py.SHAPE])[axis]
    return 2 + entry[1]


@inline
def _describe_text(bound: Pointer, value: int, entry: Pointer) -> int:
    text = call_address(bound[py.READ_STR], value, address_of(entry + 1))
    if not text:
        call_address(bound[py.CLEAR_ERROR])
        return _UNKNOWN
    words = 3 + entry[1] // 8
    if words > _LONGEST_ENTRY:
        return _UNKNOWN
    entry[words - 1] = 0
    for index in range(entry[1]):
        _bytes_at(address_of(entry + 2))[index] = _bytes_at(text)[index]
    return words


@inline
def _describe_value(bound: Pointer, value: int, entry: Pointer) -> int:
    """Write its type and then what tells it from others of that type; for a sequence, the length."""
    kind = pointer_at(value)[py.TYPE]
    entry[0], entry[1], entry[2] = kind, value, 0
    if kind == bound[py.STR]:
        return _describe_text(bound, value, entry)
    if kind == bound[py.INT]:
        entry[1] = call_address(bound[py.READ_INT], value, address_of(entry + 2))
        return _UNKNOWN if entry[2] else 2
    if kind == bound[py.FLOAT]:
        entry[1] = pointer_at(value)[py.FLOAT_VALUE]
        return 2
    if _is_sequence(bound, value):
        entry[1] = call_address(bound[py.LENGTH], value)
        return 2
    for index in range(bound[0]):
        if kind == bound[1 + index]:
            return 2
    return _UNKNOWN


@inline
def _describe_call(bound: Pointer, arrays: int, options: int, words: Pointer) -> int:
    if not _is_sequence(bound, arrays):
        return _UNKNOWN
    words[0], length = call_address(bound[py.LENGTH], arrays), 1
    for index in range(words[0]):
        length += _describe_array(bound, _item(bound, arrays, index), words + length)
        if length >= _MOST_WORDS:
            return _UNKNOWN
    # The names and values of the options queue up, and the items of a sequence join them at the end.
    position, count = _words(), 0
    position[0], queue = 0, position + 1
    while count < _MOST_VALUES:
        name, value = address_of(queue + count), address_of(queue + count + 1)
        if not call_address(bound[py.NEXT_IN_DICT], options, address_of(position), name, value) & py.C_INT:
            break
        count += 2
    index = 0
    while index < count:
        entry = words + length
        length += _describe_value(bound, queue[index], entry)
        items = entry[1] if _is_sequence(bound, queue[index]) else 0
        if length >= _MOST_WORDS or count + items >= _MOST_VALUES:
            return _UNKNOWN
        for item in range(items):
            queue[count + item] = _item(bound, queue[index], item)
        index, count = index + 1, count + items
    return length


@kernel
def fingerprint(self: int, arguments: int, count: int) -> int:
    bound, words = bound_words(self), _words()
    length = _describe_call(bound, pointer_at(arguments)[0], pointer_at(arguments)[1], words)
    return call_address(bound[py.NEW_BYTES], address_of(words), 0 if length == _UNKNOWN else 8 * length)


def fingerprinter(enums: Collection[type]) -> Callable[[Any, dict[str, Any]], bytes]:
    """A function of a call's arrays and options.

    It knows plain arrays, None, Python's numbers and strings, members of `enums`, and tuples and lists of those.
    Given anything else, or a great deal, it returns no bytes.
    """
    known_by_address = [type(None), bool, *enums]
    return builtin(fingerprint, [len(known_by_address), *map(id, known_by_address)])
