"""Late numbers: real-valued options whose values may change without a new plan.

Rules and planners get a `Number` in place of the float, and use it as one. Its tape notes their arithmetic, and how
each comparison came out. The program is right for all numbers under which the comparisons come out the same, and a
replay of the tape both checks that and works out what the kernels take. Anything else that is done to a number, such
as `float(number)`, pins it: the program is then for that value alone.
"""

from __future__ import annotations

import functools
import numbers
import operator
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._runtime.native import Plumbing
from .._simd import Variable, cases, convert, floor, loop, pointer_at, reinterpret
from .._simd.values import Value

MOST_VALUES = 128  # on one tape
# If planning with late numbers raises one of these, it is done with constants, which also words any error as usual.
NEEDS_CONSTANTS = TypeError, ValueError, AttributeError

_REAL_NAMES = "activation", "cval"
_FLOAT64 = np.dtype(np.float64)


def _has_same_bits(a: Any, b: Any) -> Any:
    return reinterpret(a, np.int64) == reinterpret(b, np.int64)


def _is_whole(a: Any, _: Any) -> Any:
    return a - floor(a) == 0


def _magnitude(a: Any, _: Any) -> Any:
    return abs(a)


# An entry of a tape is the number of one of these, its two operands, and for a test, its outcome.
_ARITHMETIC = operator.add, operator.sub, operator.mul, operator.truediv, _magnitude
_TESTS = operator.lt, operator.le, operator.eq, _is_whole, _has_same_bits
_FUNCTIONS: tuple[Callable[..., Any], ...] = (*_ARITHMETIC, *_TESTS)
_GIVEN, _CONSTANT = len(_FUNCTIONS), len(_FUNCTIONS) + 1
_ENTRY_WORDS = 4


def bits_of(value: float) -> int:
    return struct.unpack("q", struct.pack("d", value))[0]


class Tape:
    """Entry i makes value i. The program that it belongs to takes the values as its first input."""

    def __init__(self) -> None:
        self._entries: dict[tuple[int, int, int, int], int] = {}
        self.given: list[int] = []  # the places of the options' numbers, among those that a replay is given
        self.pinned: set[int] = set()

    def _enter(self, code: int, a: int, b: int = 0, outcome: int = 0) -> int:
        slot = self._entries.setdefault((code, a, b, outcome), len(self._entries))
        if slot >= MOST_VALUES:
            raise ValueError("too much is computed from the options for them to change at run time")
        return slot

    def _slot(self, operand: Number | float) -> int:
        return operand.slot if isinstance(operand, Number) else self._enter(_CONSTANT, bits_of(operand))

    def note(self, function: Callable[..., Any], a: Number | float, b: Number | float, outcome: bool = False) -> int:
        return self._enter(_FUNCTIONS.index(function), self._slot(a), self._slot(b), outcome)

    def number(self, place: int, value: float) -> Number:
        self.given.append(place)
        return Number(self, self._enter(_GIVEN, place), float(value), frozenset([place]))

    @property
    def is_pinned(self) -> bool:
        """Whether it serves no other numbers than those that it was made with."""
        return len(self.pinned) == len(self.given)

    @property
    def words(self) -> list[int]:
        return [len(self._entries), *[word for entry in self._entries for word in entry]]


def _binary(function: Callable[..., Any], *, reflected: bool = False) -> Callable[[Number, object], Any]:
    def method(number: Number, other: object) -> Any:
        order = -1 if reflected else 1
        if not isinstance(other, Number | int | float):
            return function(*(float(number), other)[::order])
        a, b = (number, other)[::order]
        value = function(*[x.value if isinstance(x, Number) else x for x in (a, b)])
        if function in _TESTS:
            number.tape.note(function, a, b, bool(value))
            return value
        sources = number.sources | other.sources if isinstance(other, Number) else number.sources
        return Number(number.tape, number.tape.note(function, a, b), value, sources)

    return method


@numbers.Real.register
class Number:
    """A float whose `value` is only that of the first call. A step can take it, and so can `Program.constant`."""

    __array_ufunc__ = None  # makes NumPy's scalars defer to the reflected operators
    __hash__ = None  # type: ignore[assignment]  # no cache may hand it to another program

    def __init__(self, tape: Tape, slot: int, value: float, sources: frozenset[int], dtype: np.dtype = _FLOAT64):
        self.tape, self.slot, self.value, self.sources, self.dtype = tape, slot, value, sources, dtype

    __add__, __radd__ = _binary(operator.add), _binary(operator.add, reflected=True)
    __sub__, __rsub__ = _binary(operator.sub), _binary(operator.sub, reflected=True)
    __mul__, __rmul__ = _binary(operator.mul), _binary(operator.mul, reflected=True)
    __truediv__, __rtruediv__ = _binary(operator.truediv), _binary(operator.truediv, reflected=True)
    __lt__, __gt__ = _binary(operator.lt), _binary(operator.lt, reflected=True)
    __le__, __ge__ = _binary(operator.le), _binary(operator.le, reflected=True)
    __eq__ = _binary(operator.eq)

    def __neg__(self) -> Number:
        return self * -1

    def __abs__(self) -> Number:
        return Number(self.tape, self.tape.note(_magnitude, self, self), abs(self.value), self.sources)

    def __bool__(self) -> bool:
        return self != 0

    def is_integer(self) -> bool:
        self.tape.note(_is_whole, self, self, self.value.is_integer())
        return self.value.is_integer()

    def __float__(self) -> float:
        self.tape.note(_has_same_bits, self, self.value, True)
        self.tape.pinned |= self.sources
        return self.value

    def __int__(self) -> int:
        return int(float(self))

    def __floor__(self) -> int:
        return float(self).__floor__()

    def __repr__(self) -> str:
        return repr(self.value)


def as_scalar(number: Any, dtype: np.dtype) -> Any:
    """`dtype.type(number)`, for a step or a constant. As a float32 or a float64, a late number stays late."""
    if isinstance(number, Number) and dtype in (np.float32, np.float64):
        return Number(number.tape, number.slot, number.value, number.sources, dtype)
    with np.errstate(over="ignore"):
        return dtype.type(float(number) if isinstance(number, Number) else number)


@functools.cache
def real_options(function: Callable[..., object]) -> frozenset[str]:
    """The parameters whose numbers may be late: those annotated as floats, and some that go by their names."""
    hints = function.__annotations__.items()
    return frozenset(name for name, hint in hints if hint in (float, float | None, complex) or name in _REAL_NAMES)


def is_real(value: object, counts_integers: bool) -> bool:
    """Only beside floating-point data does an integer option mean the same as its float."""
    if isinstance(value, float | np.float32):
        return True
    return counts_integers and (type(value) is int or isinstance(value, np.integer)) and abs(int(value)) < 1 << 53


def map_numbers(function: Callable[[float], object], value: Any, counts_integers: bool) -> Any:
    """Change the numbers of a real-valued option. A sequence is an activation, and begins with its kind."""
    if type(value) in (tuple, list):
        rest: Sequence[object] = [function(x) if is_real(x, counts_integers) else x for x in value[1:]]
        return (*value[:1], *rest)
    return function(value) if is_real(value, counts_integers) else value


@Plumbing
def replay(tape_address: Value, given_address: Value, values_address: Value) -> Value:
    """Work out a tape's values from the given float64 numbers, and return whether its program is right for them."""
    tape, holds = pointer_at(tape_address), Variable(True)
    given, values = pointer_at(given_address, np.float64), pointer_at(values_address, np.float64)
    for slot in loop(tape[0]):
        entry = tape + 1 + _ENTRY_WORDS * slot
        for code in cases(entry[0], range(_CONSTANT + 1)):
            if code in (_GIVEN, _CONSTANT):
                values[slot] = given[entry[1]] if code == _GIVEN else reinterpret(entry[1], np.float64)
                continue
            result = _FUNCTIONS[code](values[entry[1]], values[entry[2]])
            if _FUNCTIONS[code] in _TESTS:
                holds.value &= convert(result, np.int64) == entry[3]
            else:
                values[slot] = result
    return convert(holds.value, np.int64)
