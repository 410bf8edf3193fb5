"""Measures the error of the elementary functions and smooth activations, and prints it as a table.

python -m tools.measure_accuracy [--stride N] [--samples N]
"""

import argparse
import functools
from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp
import numpy as np
from scipy import special

import numbanet as nn

BATCH = 1 << 16


class Subject(NamedTuple):
    function: Callable
    in_float64: Callable  # the truth for float32
    exact: Callable  # the truth for float64, in mpmath
    start: float = -np.inf
    stop: float = np.inf


def _kind(kind):
    return functools.partial(nn.activation, kind=kind)


def _logistic(x):
    return 1 / (1 + mp.exp(-x))


_SILU = nn.silu, lambda x: x * special.expit(x), lambda x: x * _logistic(x)
_GELU = nn.gelu, lambda x: x * special.ndtr(x), lambda x: x * mp.ncdf(x)
SUBJECTS = {
    "exp": Subject(nn.exp, np.exp, mp.exp),
    "log": Subject(nn.log, np.log, mp.log, start=0),
    "sigmoid": Subject(nn.sigmoid, special.expit, _logistic),
    "tanh": Subject(nn.tanh, np.tanh, mp.tanh),
    "ELU": Subject(_kind("elu"), lambda x: np.where(x > 0, x, np.expm1(x)), lambda x: x if x > 0 else mp.expm1(x)),
    "SOFTPLUS": Subject(_kind("softplus"), lambda x: np.logaddexp(0, x), lambda x: mp.log1p(mp.exp(x))),
    "SILU, x ≥ -1": Subject(*_SILU, start=-1),
    "SILU, x < -1": Subject(*_SILU, stop=-1),
    "GELU, x ≥ -1": Subject(*_GELU, start=-1),
    "GELU, x < -1": Subject(*_GELU, stop=-1),
}


def _is_normal(values, dtype):
    return (abs(values) >= float(np.finfo(dtype).tiny)) & (abs(values) <= float(np.finfo(dtype).max))


def float32_errors(subject, stride):
    """The largest error, in ulp and relative, over every `stride`-th float32 whose true result is a normal number."""
    ulps, relative = [0.0], [0.0]
    for first in range(0, 1 << 32, BATCH * stride):
        x = np.arange(first, min(first + BATCH * stride, 1 << 32), stride).astype(np.uint32).view(np.float32)
        with np.errstate(all="ignore"):
            kept = (x >= subject.start) & (x < subject.stop)
            if not kept.any():
                continue
            truth = subject.in_float64(x.astype(np.float64))
            kept &= _is_normal(truth, np.float32)
            error, truth = abs(subject.function(x) - truth)[kept], abs(truth[kept])
        ulps.append(np.max(np.ldexp(error, 24 - np.frexp(truth)[1]), initial=0))
        relative.append(np.max(error / truth, initial=0))
    return np.max(ulps), np.max(relative)


def float64_error(subject, samples):
    """The largest relative error over random points: near 0, of every size, and near where results underflow."""
    random = np.random.default_rng(0)
    magnitudes = [random.uniform(0, stop, samples) for stop in (2, 40, 720)] + [random.uniform(700, 720, samples)]
    magnitudes.append(10 ** random.uniform(-320, 308 if subject.start == 0 else 3, samples))
    x = np.concatenate(magnitudes) * random.choice([-1, 1], 5 * samples)
    x = x[(x > subject.start) & (x < subject.stop)]
    with mp.workdps(30):
        pairs = zip(subject.function(x).tolist(), map(subject.exact, map(mp.mpf, x.tolist())))
        return np.max([float(abs(y / truth - 1)) for y, truth in pairs if _is_normal(truth, np.float64)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stride", type=int, default=61, help="1 tries every float32 (default: 61)")
    parser.add_argument("--samples", type=int, default=10000, help="float64 points in each of five ranges")
    options = parser.parse_args()
    print("| Function | float32, ulp | float32, relative | float64, relative |\n|---|---|---|---|")
    for name, subject in SUBJECTS.items():
        ulps, relative = float32_errors(subject, options.stride)
        print(f"| {name} | {ulps:.2f} | {relative:.1e} | {float64_error(subject, options.samples):.1e} |", flush=True)


if __name__ == "__main__":
    main()
