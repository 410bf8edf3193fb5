"""Derives the minimax coefficients of the vector functions, and prints the module that holds them.

python tools/derive_coefficients.py > numbanet/_simd/coefficients.py
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp
import numpy as np

GRID_POINTS = 400
EXCHANGES = 10


class Problem(NamedTuple):
    """Find P/Q, with Q(0) = 1, for which the largest |P/Q - function|·weight over the grid is least."""

    name: str
    meaning: str
    function: Callable
    weight: Callable
    grid: list
    degrees: tuple[int, int]


def chebyshev_grid(start, stop):
    return [start + (stop - start) * (1 - mp.cospi(mp.mpf(i) / (GRID_POINTS - 1))) / 2 for i in range(GRID_POINTS)]


def evaluate(coefficients, x):
    return mp.fsum(coefficient * x**power for power, coefficient in enumerate(coefficients))


def level(problem, points, denominator):
    """The P and Q whose error alternates at `points`, with the last Q standing in where the equations need one."""
    top, bottom = problem.degrees
    rows = [
        [x**power for power in range(top + 1)]
        + [-value * x**power for power in range(1, bottom + 1)]
        + [(-1) ** index * evaluate(denominator, x) / weight]
        for index, (x, value, weight) in enumerate(points)
    ]
    solution = list(mp.lu_solve(mp.matrix(rows), mp.matrix([value for _, value, _ in points])))
    return solution[: top + 1], [mp.mpf(1), *solution[top + 1 : -1]]


def remez(problem):
    """Remez's exchange on a grid. Returns P, Q and the largest weighted error."""
    samples = [(x, problem.function(x), problem.weight(x)) for x in problem.grid]
    count = sum(problem.degrees) + 2
    picks, denominator = [round((i + 0.25) * (GRID_POINTS - 1) / (count - 0.5)) for i in range(count)], [1]
    for _ in range(EXCHANGES):
        for _ in range(3 if problem.degrees[1] else 1):
            numerator, denominator = level(problem, [samples[i] for i in picks], denominator)
        errors = [(evaluate(numerator, x) / evaluate(denominator, x) - y) * weight for x, y, weight in samples]
        sizes = [abs(error) for error in errors]
        runs = itertools.groupby(range(GRID_POINTS), lambda i, errors=errors: errors[i] > 0)
        previous, picks = picks, [max(run, key=sizes.__getitem__) for _, run in runs]
        while len(picks) > count:
            picks.pop(0 if sizes[picks[0]] < sizes[picks[-1]] else -1)
        if picks == previous and not problem.degrees[1]:  # a fraction's Q may still be settling
            break
    return numerator, denominator, max(sizes)


def scaled_tail(a):
    return mp.ncdf(-a) * mp.exp(a * a / 2)


def problems(single):
    reduced = chebyshev_grid(-mp.mpf("0.3467"), mp.mpf("0.3467"))  # a little over ½·ln 2
    yield Problem(
        "expm1",
        "e^r - 1 = r + r²·P(r) for |r| ≤ ½·ln 2",
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: r**2 / abs(mp.expm1(r)),
        reduced,
        (4 if single else 9, 0),
    )
    yield Problem(
        "exp",
        "e^r = 1 + r·P(r) for |r| ≤ ½·ln 2, with one term fewer",
        lambda r: mp.expm1(r) / r,
        lambda r: abs(r) / mp.exp(r),
        reduced,
        (4 if single else 9, 0),
    )
    yield Problem(
        "coth",
        "r·coth(r/2) = 2 + r²·P(r²) for |r| ≤ ½·ln 2",
        lambda z: (mp.sqrt(z) * mp.coth(mp.sqrt(z) / 2) - 2) / z,
        lambda z: z / 2,
        chebyshev_grid(mp.mpf("1e-6"), reduced[-1] ** 2),
        (1 if single else 4, 0),
    )
    yield Problem(
        "atanh",
        "2·atanh(s) = 2s + s³·P(s²) for |s| ≤ 3 - 2√2",
        lambda z: (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2) / z,
        lambda z: z / 2,
        chebyshev_grid(mp.mpf("1e-6"), (3 - 2 * mp.sqrt(2)) ** 2),
        (2 if single else 6, 0),
    )
    # Beyond `end` the tail underflows. Far out, rounding a² costs a²/2 ulp anyway, so the fit may loosen a little.
    end, loosening = (mp.mpf(15), 0.25) if single else (mp.mpf(39), 0.01)
    yield Problem(
        "tail",
        "½·erfc(a/√2) = e^(-a²/2)·P(a)/Q(a) for a ≥ 0",
        scaled_tail,
        lambda a: 1 / (scaled_tail(a) * (1 + loosening * a * a)),
        [4 * t / (1 - t) for t in chebyshev_grid(0, end / (end + 4))],
        (3, 4) if single else (8, 9),
    )
    squared_angles = chebyshev_grid(mp.mpf("1e-6"), mp.mpf("0.8") ** 2)  # a little over ¼·π
    yield Problem(
        "sin",
        "sin r = r + r³·P(r²) for |r| ≤ ¼·π",
        lambda z: (mp.sinc(mp.sqrt(z)) - 1) / z,
        lambda z: z / mp.sinc(mp.sqrt(z)),
        squared_angles,
        (2 if single else 5, 0),
    )
    yield Problem(
        "cos",
        "cos r = 1 - ½·r² + r⁴·P(r²) for |r| ≤ ¼·π",
        lambda z: (mp.cos(mp.sqrt(z)) - 1 + z / 2) / z**2,
        lambda z: z**2 / mp.cos(mp.sqrt(z)),
        squared_angles,
        (2 if single else 5, 0),
    )
    yield Problem(
        "atan",
        "atan t = t + t³·P(t²) for |t| ≤ 1",
        lambda z: (mp.atan(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z * mp.sqrt(z) / mp.atan(mp.sqrt(z)),
        chebyshev_grid(mp.mpf("1e-6"), 1),
        (7 if single else 18, 0),
    )


def module_text():
    lines = ['"""Minimax coefficients, the constant term first. Written by tools/derive_coefficients.py."""']
    for dtype in (np.float32, np.float64):
        for problem in problems(dtype is np.float32):
            numerator, denominator, error = remez(problem)
            lines += ["", f"# {problem.meaning}; weighted relative error {float(error):.1e}"]
            for suffix, coefficients in (("", numerator), ("_DIVISOR", denominator)):
                if len(coefficients) > 1:
                    lines.append(f"{problem.name.upper()}{suffix}_{np.finfo(dtype).bits} = (")
                    lines += [f"    {dtype(float(coefficient))!s}," for coefficient in coefficients] + [")"]
    return "\n".join(lines)


if __name__ == "__main__":
    with mp.workdps(60):
        print(module_text())
