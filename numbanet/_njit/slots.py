"""The cache of records for function calls. It is read without a lock, and never drops a record that is running.

A general record, which serves many values of its late numbers, lies where the key hashes to without its floats.
"""

import numpy as np

from .._core.late import replay
from .._core.options import LARGEST_SIZE
from .._runtime.jit import inline
from .._simd import Pointer, address_of, local_array, pointer_at, traced
from .._simd.calls import atomic_add, atomic_read, atomic_replace, call_address, yield_core
from .layout import (
    BRIDGE,
    EVICTIONS,
    HASH,
    HELD,
    HOLD,
    IS_GENERAL,
    IS_LATE,
    KEY,
    KEY_WORDS,
    OWN_KEY,
    PLAN,
    SLOT_COUNT,
    SLOT_WORDS,
    SLOTS,
    TAPE,
    USERS,
)

_WAYS = 8  # a record may be in any of this many neighbouring slots
_LOCKED = -(1 << 40)
_MULTIPLIER = 0x2545F4914F6CDD1D


@inline
def same_words(a: Pointer, b: Pointer, count: int) -> bool:
    """Stops at the first difference, so a word that gives the length of the rest guards it."""
    index = 0
    while index < count and a[index] == b[index]:
        index += 1
    return index == count


@inline
def _hash(key: Pointer, count: int, is_general: int) -> int:
    """The bits of a float, unless it is 0 or nearly so, make a larger integer than any size."""
    mixed = key[0] * _MULTIPLIER
    for index in range(1, count):
        word = 0 if is_general and not -LARGEST_SIZE <= key[index] <= LARGEST_SIZE else key[index]
        mixed = (mixed ^ (mixed >> 29) ^ word) * _MULTIPLIER
    return (mixed ^ (mixed >> 29)) * _MULTIPLIER >> 32  # round floats differ only in their highest bits


@inline
def _serves(record: Pointer, key: Pointer, count: int, values: Pointer) -> bool:
    """The first word decides the length of a key, so it guards the rest."""
    own, is_late, index = pointer_at(record[OWN_KEY]), pointer_at(record[IS_LATE]), 0
    while index < count and (key[index] == own[index] or is_late[index]):
        index += 1
    return index == count and (record[TAPE] == 0 or replay(record[TAPE], key, values) != 0)


@inline
def _slot(bridge: Pointer, index: int) -> Pointer:
    return pointer_at(bridge[SLOTS]) + index % SLOT_COUNT * SLOT_WORDS


@inline
def _lock_victim(bridge: Pointer, hashed: int) -> Pointer:
    """An empty slot, else each in turn that is idle; beyond the ways, the record serves this one call."""
    for way in range(_WAYS):
        slot = _slot(bridge, hashed + way)
        if not atomic_read(slot + HASH) and atomic_replace(slot + USERS, 0, _LOCKED):
            return slot
    turn, attempt = atomic_add(bridge + EVICTIONS, 1), 0
    while True:
        slot = _slot(bridge, hashed + ((turn + attempt) % _WAYS if attempt < _WAYS else attempt))
        if atomic_replace(slot + USERS, 0, _LOCKED):
            return slot
        attempt += 1
        yield_core()


@traced
def _new_word() -> Pointer:
    word = local_array(np.int64, 1)
    word[0] = 0
    return word


@inline
def acquire(frame: Pointer, values: Pointer) -> Pointer:
    """The slot of the frame's record, to be released; null if planning failed. `values` gets those of its tape."""
    bridge, key, count = pointer_at(frame[BRIDGE]), pointer_at(frame[KEY]), frame[KEY_WORDS]
    for is_general in range(1, -1, -1):
        hashed = _hash(key, count, is_general)
        for way in range(_WAYS):
            slot = _slot(bridge, hashed + way)
            if atomic_read(slot + HASH) == hashed:
                steady = atomic_add(slot + USERS, 1) >= 0
                if steady and slot[HELD] and _serves(pointer_at(slot[HELD]), key, count, values):
                    return slot
                release(slot)
    planned = _new_word()
    call_address(bridge[PLAN], address_of(frame), address_of(planned))
    if not planned[0]:
        return pointer_at(0)
    record = pointer_at(planned[0])
    if record[TAPE]:
        replay(record[TAPE], key, values)
    hashed = _hash(key, count, record[IS_GENERAL])
    slot = _lock_victim(bridge, hashed)
    slot[HELD] = 0
    call_address(bridge[HOLD], address_of(slot))
    slot[HASH] = hashed if slot[HELD] else 0
    atomic_add(slot + USERS, 1 - _LOCKED)
    return slot


@inline
def release(slot: Pointer) -> None:
    atomic_add(slot + USERS, -1)
