"""Explicit vectors for njit code. This is the only package that knows LLVM's instructions.

A function marked `@traced` is ordinary Python that runs while a kernel compiles. Its arguments are scalars, vectors
and pointers whose operators emit instructions, so a register tile or a polynomial is written as its formula:

    @traced
    def axpy(a, x, y, count):
        for i, live in spans(count, lanes(x)):
            store(y + i, fma(load(x + i, live), a, load(y + i, live)), live)
"""

from .arithmetic import (
    bit_length,
    ceil,
    convert,
    copysign,
    floor,
    fma,
    isnan,
    lanes,
    maximum,
    minimum,
    polynomial,
    reinterpret,
    rint,
    signbit,
    splat,
    sqrt,
    trunc,
    where,
)
from .control import Variable, cases, either, loop, opaque, repeat, settled, spans, when
from .memory import (
    address_of,
    broadcast,
    fetch,
    gather,
    lanes_inside,
    leading_lanes,
    load,
    load_transposed,
    load_where,
    local_array,
    pointer_at,
    prefetch,
    result_of,
    store,
    store_transposed,
)
from .numba_types import traced
from .operators import define_operators
from .shuffles import (
    any_lane,
    block_lanes,
    fold_lanes,
    interleave,
    lane_numbers,
    permute_lanes,
    regroup,
    shuffle,
    sum_lanes,
    transpose,
    vector_of,
)
from .target import CACHE_LINE, TARGET
from .values import Pointer, Vector

define_operators()
