"""Measures the error of the formulas for NumPy's transcendental ufuncs, and prints it as a table.

python -m tools.measure_ufuncs [--samples N]
"""

import argparse
import functools
from dataclasses import dataclass

import numpy as np
from numba import njit

from numbanet._primitives.map.ufuncs import UFUNCS
from numbanet._simd import convert, load, loop, pointer_at, store
from numbanet._simd.numba_types import StaticType

ROUNDED = (
    *("power", "cbrt", "hypot", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "logaddexp"),
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2"),
    *("sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh"),
)
WIDEST = 256  # lanes


def result_dtype(name, dtypes):
    """The result of NumPy's loop for these operands, or None if it has no such loop."""
    ufunc = getattr(np, name)
    try:
        *operands, result = ufunc.resolve_dtypes((*dtypes[: ufunc.nin], None))
    except TypeError:
        return None
    return result if tuple(operands) == dtypes[: ufunc.nin] else None


def _pointer(address, dtype):
    return pointer_at(address, np.uint8 if dtype == np.bool_ else dtype)


@dataclass(frozen=True)
class Formulas:
    """Many formulas of two arrays in one kernel, since each kernel takes long to compile."""

    names: tuple[str, ...]
    dtypes: tuple[np.dtype, np.dtype]
    width: int

    @property
    def _numba_type_(self):
        return StaticType(self)

    def __call__(self, addresses, count):
        table = pointer_at(addresses)
        for i in loop(0, count, self.width):
            operands = [
                convert(load(_pointer(table[k], dtype) + i, width=self.width), dtype)
                for k, dtype in enumerate(self.dtypes)
            ]
            for k, name in enumerate(self.names, 2):
                result = UFUNCS[name].function(*operands[: getattr(np, name).nin])
                assert (result.dtype, result.lanes) == (result_dtype(name, self.dtypes), self.width), name
                store(_pointer(table[k], result.dtype) + i, result)


@functools.cache
def _compiled(formulas):
    return njit(lambda addresses, count: formulas(addresses, count))


def evaluate(names, x, y, width):
    """Each formula of x, or of x and y, by its name."""
    dtypes, count = (x.dtype, y.dtype), x.size + -x.size % WIDEST
    arrays = [np.resize(x, count), np.resize(y, count), *(np.empty(count, result_dtype(n, dtypes)) for n in names)]
    addresses = np.int64([array.ctypes.data for array in arrays])
    _compiled(Formulas(tuple(names), dtypes, width))(addresses.ctypes.data, count)
    return {name: result[: x.size] for name, result in zip(names, arrays[2:])}


def random_floats(dtype, samples, seed=0):
    """Pairs of every size, and from where the formulas are weakest: near 1, near multiples of π/2, near overflow."""
    random, limits = np.random.default_rng(seed), np.finfo(dtype)
    uniform = functools.partial(random.uniform, size=samples)
    sizes = [uniform(0, stop) for stop in (1, 4, 40, limits.maxexp + limits.nmant)]
    sizes += [2 ** uniform(limits.minexp - limits.nmant, limits.maxexp - 1e-3), 2 ** uniform(-60, 60)]
    sizes += [1 + uniform(-1, 1) * 2 ** uniform(-limits.nmant, 0), np.rint(2 ** uniform(0, 48)) * (np.pi / 2)]
    sizes += [np.log(limits.max) + uniform(-1, 1)]
    x = (np.concatenate(sizes) * random.choice([-1, 1], len(sizes) * samples)).astype(dtype)
    with np.errstate(all="ignore"):
        finite_powers = random.uniform(limits.minexp, limits.maxexp, x.size) / np.log2(abs(x))
        others = random.permutation(x), x * random.uniform(-3, 3, x.size), finite_powers, np.rint(finite_powers)
        return np.tile(x, len(others)), np.concatenate(others).astype(dtype)


def largest_error(name, x, y, result):
    """In ulp, against NumPy in a wider dtype. logaddexp cancels near 0, so its ulp are at least those of 1."""
    ufunc, limits = getattr(np, name), np.finfo(x.dtype)
    wider = np.float64 if x.dtype == np.float32 else np.longdouble
    with np.errstate(all="ignore"):
        truth = ufunc(*[operand.astype(wider) for operand in (x, y)[: ufunc.nin]])
        size = np.maximum(abs(truth), 1 if name == "logaddexp" else limits.tiny)
        errors = np.ldexp(abs(result - truth), limits.nmant + 1 - np.frexp(size)[1])
        return float(np.max(errors, where=abs(truth) <= limits.max, initial=0))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=30000, help="pairs in each of 36 ranges (default: 30000)")
    samples, columns = parser.parse_args().samples, []
    for dtype in np.float32, np.float64:
        x, y = random_floats(dtype, samples)
        columns.append([largest_error(name, x, y, result) for name, result in evaluate(ROUNDED, x, y, 16).items()])
    print("| Function | float32, ulp | float64, ulp |\n|---|---|---|")
    for name, single, double in zip(ROUNDED, *columns):
        print(f"| {name} | {single:.2f} | {double:.2f} |")


if __name__ == "__main__":
    main()
