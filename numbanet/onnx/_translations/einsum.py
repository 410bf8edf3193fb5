"""Einsum, as matrix products from left to right."""

import math
import re
from typing import NamedTuple

import numbanet as nn

from .._assumptions import are_same, fixed
from .._operators import operator
from .._values import Value, expanded, in_dtype, reshaped, sliced


class _Term(NamedTuple):
    x: Value
    letters: str  # one for each axis

    def sizes(self, letters: str) -> tuple[int, ...]:
        return tuple(self.x.shape[self.letters.index(letter)] for letter in letters)

    def arranged(self, letters: str) -> Value:
        return self.x if letters == self.letters else self.x.transpose([*map(self.letters.index, letters)])


def _diagonals(term: _Term) -> _Term:
    """With each letter once."""
    while twice := next((letter for letter in term.letters if term.letters.count(letter) > 1), ""):
        first, last = term.letters.index(twice), term.letters.rindex(twice)
        others, size = [axis for axis in range(term.x.ndim) if axis not in (first, last)], term.x.shape[first]
        if not are_same(size, term.x.shape[last]):
            raise ValueError(f"the axes {twice!r} of an input of shape {term.x.shape} differ in size")
        squares = reshaped(term.x.transpose([*others, first, last]), [*[term.x.shape[i] for i in others], size * size])
        diagonal = sliced(squares, {len(others): (0, size, fixed(size) + 1)})
        term = _Term(diagonal, "".join(term.letters[axis] for axis in others) + twice)
    return term


def _summed(term: _Term, needed: str) -> _Term:
    axes = tuple(axis for axis, letter in enumerate(term.letters) if letter not in needed)
    kept = "".join(letter for letter in term.letters if letter in needed)
    return _Term(in_dtype(nn.reduce(term.x, "sum", axes), term.x.dtype), kept) if axes else term


def _product(a: _Term, b: _Term, needed: str) -> _Term:
    a, b = _summed(a, needed + b.letters), _summed(b, needed + a.letters)
    shared = [letter for letter in a.letters if letter in b.letters]
    batch, inner = ("".join(letter for letter in shared if (letter in needed) == is_kept) for is_kept in (True, False))
    rows, columns = ("".join(letter for letter in term.letters if letter not in shared) for term in (a, b))
    depth = tuple(m if are_same(m, n) or are_same(n, 1) else n for m, n in zip(a.sizes(inner), b.sizes(inner)))
    left = expanded(a.arranged(batch + rows + inner), a.sizes(batch + rows) + depth)
    right = expanded(b.arranged(batch + inner + columns), b.sizes(batch) + depth + b.sizes(columns))
    left = reshaped(left, (*a.sizes(batch), math.prod(a.sizes(rows)), math.prod(depth)))
    y = nn.matmul(left, reshaped(right, (*b.sizes(batch), math.prod(depth), math.prod(b.sizes(columns)))))
    return _Term(reshaped(y, y.shape[:-2] + a.sizes(rows) + b.sizes(columns)), batch + rows + columns)


@operator("Einsum")
def einsum(*arrays: Value, equation: str) -> Value:
    given, arrow, result = equation.replace(" ", "").partition("->")
    parts = given.split(",")
    if len(parts) != len(arrays) or not all(
        re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", part) for part in (*parts, result)
    ):
        raise ValueError(f"{equation!r} is no equation for {len(arrays)} inputs")
    counts = [x.ndim - len(part.replace("...", "")) for x, part in zip(arrays, parts)]
    if any(count < 0 or (count and "..." not in part) for count, part in zip(counts, parts)):
        raise ValueError(f"{equation!r} does not fit inputs of shapes {[x.shape for x in arrays]}")
    dots = "".join(chr(ord("α") + number) for number in range(max(counts)))
    once = sorted(letter for letter in given if letter.isalpha() and given.count(letter) == 1)
    result = result.replace("...", dots) if arrow else dots + "".join(once)
    spelled = [part.replace("...", dots[len(dots) - count :]) for part, count in zip(parts, counts)]
    if len(set(result)) < len(result) or not set(result) <= set("".join(spelled)):
        raise ValueError(f"the result of {equation!r} must name axes of the inputs, each once")
    total, *others = (_diagonals(_Term(x, letters)) for x, letters in zip(arrays, spelled))
    for number, term in enumerate(others):
        total = _product(total, term, result + "".join(later.letters for later in others[number + 1 :]))
    return _summed(total, result).arranged(result)
