"""Google's FarmHash Fingerprint64, for a vector of keys that differ only in their first four bytes."""

from typing import Any, NamedTuple

import numpy as np

from ..._primitives.map.walks import take
from ..._simd import Pointer, Variable, Vector, cases, convert, loop, minimum, reinterpret, splat

SEED_BYTES = 4
_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F


class Keys(NamedTuple):
    """Each lane's key is its seed, then the shared bytes. Those begin with SEED_BYTES zeros, in the seed's place."""

    seeds: Vector
    shared: Pointer
    length: Any

    def word(self, offset: Any, dtype: Any = np.uint64) -> Vector:
        shared = take(self.shared + offset, np.dtype(dtype).itemsize)
        return self.seeds >> 8 * minimum(convert(offset, np.int64), SEED_BYTES) | reinterpret(shared, dtype)[0]

    def last(self, distance: int) -> Vector:
        return self.word(self.length - distance)


def _rotate(x: Vector, bits: int) -> Vector:
    return x >> bits | x << 64 - bits


def _mix(x: Vector) -> Vector:
    return x ^ x >> 47


def _pair(u: Vector, v: Vector, multiplier: Any) -> Vector:
    return _mix((v ^ _mix((u ^ v) * multiplier)) * multiplier) * multiplier


def _up_to_7(keys: Keys, multiplier: Vector) -> Vector:
    return _pair((keys.word(0, np.uint32) << 3) + keys.length, keys.word(keys.length - 4, np.uint32), multiplier)


def _up_to_16(keys: Keys, multiplier: Vector) -> Vector:
    a, b = keys.word(0) + _K2, keys.last(8)
    return _pair(_rotate(b, 37) * multiplier + a, (_rotate(a, 25) + b) * multiplier, multiplier)


def _both_ends(keys: Keys, a: Vector, multiplier: Vector) -> tuple[Vector, Vector]:
    b, c, d = keys.word(8), keys.last(8) * multiplier, keys.last(16) * _K2
    y = _rotate(a + b, 43) + _rotate(c, 30) + d
    return y, _pair(y, a + _rotate(b + _K2, 18) + c, multiplier)


def _up_to_32(keys: Keys, multiplier: Vector) -> Vector:
    return _both_ends(keys, keys.word(0) * _K1, multiplier)[1]


def _up_to_64(keys: Keys, multiplier: Vector) -> Vector:
    a = keys.word(0) * _K2
    y, z = _both_ends(keys, a, multiplier)
    e, f = keys.word(16) * multiplier, keys.word(24)
    g, h = (y + keys.last(32)) * multiplier, (z + keys.last(24)) * multiplier
    return _pair(_rotate(e + f, 43) + _rotate(g, 30) + h, e + _rotate(f + a, 18) + g, multiplier)


def _weak_hash(words: list[Vector], a: Vector, b: Vector) -> tuple[Vector, Vector]:
    first = a + words[0]
    three = first + words[1] + words[2]
    return three + words[3], _rotate(b + first + words[3], 21) + _rotate(three, 44) + first


def _absorb(keys: Keys, start: Any, state: list[Vector], multiplier: Any, weight: int) -> list[Vector]:
    """The state after 64 more bytes."""
    x, y, z, v0, v1, w0, w1 = state
    words = [keys.word(start + offset) for offset in range(0, 64, 8)]
    x = _rotate(x + y + v0 + words[1], 37) * multiplier ^ w1 * weight
    y = _rotate(y + v1 + words[6], 42) * multiplier + v0 * weight + words[5]
    z = _rotate(z + w0, 33) * multiplier
    return [z, y, x, *_weak_hash(words[:4], v1 * multiplier, x + w0), *_weak_hash(words[4:], z + w1, y + words[2])]


def _longer(keys: Keys, unused: Vector) -> Vector:
    zero = splat(0, keys.seeds)
    seed = zero + 81
    y = seed * _K1 + 113
    state = [Variable(value) for value in (seed * _K2 + keys.word(0), y, _mix(y * _K2 + 113) * _K2, *[zero] * 4)]
    for start in loop(0, keys.length - 64, 64):
        for variable, value in zip(state, _absorb(keys, start, [part.value for part in state], _K1, 1)):
            variable.value = value
    x, y, z, v0, v1, w0, w1 = (part.value for part in state)
    multiplier = ((z & 0xFF) << 1) + _K1
    w0 += keys.length - 1 & 63
    v0 += w0
    x, y, z, v0, v1, w0, w1 = _absorb(keys, keys.length - 64, [x, y, z, v0, v1, w0 + v0, w1], multiplier, 9)
    return _pair(_pair(v0, w0, multiplier) + _mix(y) * _K0 + z, _pair(v1, w1, multiplier) + x, multiplier)


def fingerprints(keys: Keys) -> Vector:
    multiplier = splat(2 * keys.length, keys.seeds) + _K2
    result, hashes = Variable(multiplier), (_up_to_7, _up_to_16, _up_to_32, _up_to_64, _longer)
    length_class = sum(convert(keys.length > limit, np.int64) for limit in (7, 16, 32, 64))
    for index in cases(length_class, range(len(hashes))):
        result.value = hashes[index](keys, multiplier)
    return result.value
