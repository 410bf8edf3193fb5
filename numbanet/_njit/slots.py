"""The cache of records for function calls. It is read without a lock, and never drops a record that is running."""

from .._runtime.jit import inline
from .._simd import Pointer, address_of, pointer_at
from .._simd.calls import atomic_add, atomic_read, atomic_replace, call_address, yield_core
from .layout import BRIDGE, EVICTIONS, HASH, HELD, KEY, KEY_WORDS, OWN_KEY, PLAN, SLOT_COUNT, SLOT_WORDS, SLOTS, USERS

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
def _hash(key: Pointer, count: int) -> int:
    mixed = 0
    for index in range(count):
        mixed = (mixed ^ (mixed >> 29) ^ key[index]) * _MULTIPLIER
    return mixed >> 32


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


@inline
def acquire(frame: Pointer) -> Pointer:
    """The slot of the frame's record, which holds none if planning failed. Either way it must be released."""
    bridge, key = pointer_at(frame[BRIDGE]), pointer_at(frame[KEY])
    hashed = _hash(key, frame[KEY_WORDS])
    for way in range(_WAYS):
        slot = _slot(bridge, hashed + way)
        if atomic_read(slot + HASH) == hashed:
            steady = atomic_add(slot + USERS, 1) >= 0
            if steady and slot[HELD] and same_words(key, pointer_at(pointer_at(slot[HELD])[OWN_KEY]), frame[KEY_WORDS]):
                return slot
            release(slot)
    slot = _lock_victim(bridge, hashed)
    slot[HELD] = 0
    call_address(bridge[PLAN], address_of(frame), address_of(slot))
    slot[HASH] = hashed if slot[HELD] else 0
    atomic_add(slot + USERS, 1 - _LOCKED)
    return slot


@inline
def release(slot: Pointer) -> None:
    atomic_add(slot + USERS, -1)
