"""Lays out the transform of the last axis, and makes its tables."""

import math

import numpy as np

from ..._core.casts import CHUNK
from ..._core.dispatch import Key, perform
from ..._core.enums import NormMode
from ..._core.program import Program, Work
from ..._core.tensors import Tensor
from ..._core.windows import ceil_div, round_up
from ..._primitives.fft.passes import as_line, factors, fast_length, frequencies, plan_passes, roots_of_unity
from ..._primitives.product.copies import spread_out
from ..._runtime.memory import require_memory
from ..._simd import TARGET, lanes
from .kernels import Transform, Variant
from .signals import Factor, Folded, Layout, Rows, SideBySide

_BYTES_PER_SAMPLE = 256  # a bound on what the tables take while they are made
_PASS_CYCLES = 5  # for each point of a line
# What else is done to a point, in passes: for each side of a folded signal, and for signals side by side.
_FOLDING_PASSES, _GATHERING_PASSES = 2, 5
_MOST_SIDE_BY_SIDE_BYTES = 16 << 10  # of a line, if the signals can be folded; there are two more of its size


def _passes(length: int) -> int:
    return len(factors(length) or ())


def _folded_passes(rows: int, columns: int, width: int) -> int:
    sides = (rows, columns), (columns, rows)
    return sum(ceil_div(across, width) * along * (_passes(along) + _FOLDING_PASSES) for along, across in sides)


def _factor(program: Program, length: int, dtype: np.dtype) -> Factor:
    return Factor(length, plan_passes(program, (length,), dtype), program.constant(np.argsort(frequencies(length))))


def _twists(strips: np.ndarray, rows: int, length: int, dtype: np.dtype) -> np.ndarray:
    """Each is that of its strip's first column times that of its lane, since a product is far cheaper than a root."""
    row = np.arange(rows)[:, None]
    of_lanes = roots_of_unity(row * np.arange(lanes(dtype)), length)
    twists, step = np.empty((len(strips), rows, 2, lanes(dtype)), dtype), ceil_div(CHUNK, of_lanes.size)
    for i in range(0, len(strips), step):
        twists[i : i + step] = as_line(roots_of_unity(strips[i : i + step, None, None] * row, length) * of_lanes)
    return twists


def _turns(size: int) -> np.ndarray:
    """-i·e^(-πi·k/size) for k up to `size`, as products too."""
    step = math.isqrt(size)
    coarse, fine = (roots_of_unity(k, 2 * size) for k in (np.arange(0, size + 1, step), np.arange(step)))
    return np.outer(-1j * coarse, fine).ravel()[: size + 1]


def _folded(program: Program, rows: int, columns: int, dtype: np.dtype) -> Folded:
    width = lanes(dtype)
    strips = np.minimum(np.arange(0, columns, width), columns - width)
    twists = program.constant(_twists(strips, rows, rows * columns, dtype))
    pitch = spread_out(2 * rows * width, dtype)
    matrix, line = (program.scratch(size, dtype) for size in (len(strips) * pitch, 2 * columns * width))
    return Folded(_factor(program, rows, dtype), _factor(program, columns, dtype), twists, matrix, pitch, line)


def _layout(program: Program, length: int, signals: int, dtype: np.dtype) -> tuple[Layout, float]:
    """The cheaper one, and its passes over a point for all the signals."""
    width = lanes(dtype)
    side_by_side = ceil_div(signals, width) * length * (_passes(length) + _GATHERING_PASSES)
    divisors = [rows for rows in range(math.isqrt(length), width - 1, -1) if length % rows == 0]
    if divisors:
        rows = min(divisors, key=lambda rows: _folded_passes(rows, length // rows, width))
        folded = signals * _folded_passes(rows, length // rows, width)
        if folded < side_by_side or 2 * length * TARGET.vector_bytes > _MOST_SIDE_BY_SIDE_BYTES:
            return _folded(program, rows, length // rows, dtype), folded
    buffers = [program.scratch(2 * (length + 1) * width, dtype) for _ in range(2)]
    return SideBySide(_factor(program, length, dtype), *buffers), side_by_side


def transform_last_axis(key: Key, x: Tensor, y: Tensor, n: int) -> None:
    """`x` and `y` are floats, of shape (signals, floats in a signal)."""
    program, dtype, operation, signals = x.program, x.dtype, key.operation, x.shape[0]
    inverse, signal = operation.startswith("i"), "complex" if "r" not in operation else "real" if n % 2 else "paired"
    size = n // 2 if signal == "paired" else n
    require_memory(_BYTES_PER_SAMPLE * size, f"a transform of length {size}")
    length = fast_length(2 * size - 1) if factors(size) is None else size
    layout, passes = _layout(program, length, signals, dtype)
    together, capacity = lanes(dtype) if isinstance(layout, SideBySide) else 1, spread_out(length + lanes(dtype), dtype)

    def table(values: np.ndarray) -> Tensor:
        parts = np.zeros((2, capacity), dtype)
        parts[:, : len(values)] = values.real, values.imag
        return program.constant(parts)

    turns = chirp_table = chirp_spectrum = None
    if signal == "paired":
        turns = table(_turns(size))
    if length != size:
        chirp = roots_of_unity(np.arange(size) ** 2 % (2 * size), 2 * size)
        wrapped = np.concatenate([chirp, np.zeros(length - 2 * size + 1), chirp[:0:-1]]).conj()
        chirp_table, chirp_spectrum = table(chirp), table(np.fft.fft(wrapped) / length)
    scale = n**-0.5 if key.mode is NormMode.ORTHO else 1 / n if inverse == (key.mode is NormMode.BACKWARD) else 1.0
    scale *= {("rfft", "paired"): 0.5, ("irfft", "real"): 2}.get((operation, signal), 1)
    transform = Transform(size, length, capacity, dtype.type(scale), turns, chirp_table, chirp_spectrum)

    def rows(array: Tensor, used: int) -> Rows[Tensor]:
        """The next signal is prefetched if it stays in the cache till its turn, and otherwise the next strip."""
        floats = array.shape[1]
        return Rows(array, floats, min(used, floats), floats if floats <= CHUNK else 4 * lanes(dtype))

    used = {"rfft": n, "irfft": 2 * (n // 2 + 1)}.get(operation, 2 * n)
    per_task = round_up(ceil_div(CHUNK // 2, length), together)
    needs = signal != "complex", length != size
    buffers = tuple(program.scratch(2 * capacity * together * is_needed, dtype) for is_needed in needs)
    arguments = (
        per_task,
        signals,
        rows(x, used),
        rows(y, y.shape[1]),
        layout,
        transform,
        buffers,
        Variant(inverse, signal),
    )
    cycles = passes * _PASS_CYCLES * (1 + (length != size))
    perform(key, Work(program, ceil_div(signals, per_task), arguments, cycles))
