"""Kernels stay inside their arrays, and read nothing that was not written.

Every array, constant and workspace is put against a page that faults, so a stray access ends the test's process.
"""

import ctypes
import functools
import math
import mmap
import sys

import numpy as np
import pytest

import numbanet as nn
from numbanet._core import calls, constants, executable, program, tables
from numbanet._core.samples import Problem
from numbanet._simd import CACHE_LINE, TARGET, lanes

from .formats import plan_as_if_beyond_the_cache
from .operations import (
    SAMPLES,
    SMALL,
    TYPICAL,
    WIDE_WINDOW,
    assert_same_bits,
    map_arrays,
    quick_and_full,
    results,
    slow_unless_typical,
    supported,
)

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")


def tails(dtype):
    """Together they leave every remainder of the register tile in channels, in filters and in each spatial axis."""
    columns = TARGET.tile_vectors * lanes(dtype)
    return [
        Problem(1 + size % 2, size, (7 * size + 3) % (columns + 1) + 1, (size % 9 + 1, columns + 2 - size))
        for size in range(1, columns + 2)
    ]


OTHER_KINDS = [
    SMALL,
    Problem(1, 1, 1, (1, 1)),
    Problem(1, 3, 17, (13, 37), stride=2),
    Problem(2, 19, 19, (9, 21), groups=19),
    Problem(1, 9, 18, (8, 35), stride=2, groups=9),
    Problem(1, 6, 10, (5, 11), kernel=1, groups=2),
    Problem(1, 5, 7, (6, 18), kernel=2, stride=2),
    WIDE_WINDOW,
    Problem(2, 3, 5, (67,), kernel=7),
    Problem(1, 2, 3, (1, 57)),
    Problem(1, 2, 3, (4, 63)),
    Problem(1, 1, 2, (121,)),
    Problem(1, 3, 4, (3, 5, 9)),
    Problem(1, 48, 48, (5, 4), stride=2, groups=48),
    Problem(1, 37, 29, (17, 19)),  # where "auto" takes Winograd, whose check for NaN must see no padding
]


@functools.cache
def libc():
    return ctypes.CDLL(None)


def fenced(shape, dtype, at_end, alignment=1):
    """An array full of NaN that ends, or begins, at a protected page."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    inside = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, inside + 2 * mmap.PAGESIZE, mmap.MAP_PRIVATE), np.uint8)
    memory.fill(0xFF)
    for page in 0, mmap.PAGESIZE + inside:
        assert libc().mprotect(ctypes.c_void_p(memory.ctypes.data + page), mmap.PAGESIZE, 0) == 0
    return np.ndarray(shape, dtype, memory, mmap.PAGESIZE + at_end * (inside - size) // alignment * alignment)


def fenced_results(sample, arguments, at_end):
    def copy(x):
        moved = fenced(x.shape, x.dtype, at_end)
        moved[...] = x
        return moved

    def empty(shape, dtype):
        return fenced(shape, dtype, at_end)

    clean = program.clean
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(calls, "_recent", {})
        patch.setattr(executable, "_WORTH_RECYCLING", 0)
        patch.setattr(executable, "recycler", lambda: empty)
        patch.setattr(constants, "aligned_empty", empty)
        patch.setattr(program, "clean", lambda *given: copy(clean(*given)))
        patch.setattr(tables, "_SMALL_WORKSPACE", 0)
        patch.setattr(tables, "workspace", lambda size: fenced((size,), np.uint8, at_end, CACHE_LINE))
        return results(sample, map_arrays(copy, arguments))


def problems_for(sample, dtype, is_full):
    if is_full:  # filter formats differ only in packing, so one of them sweeps the tiles' tails
        return OTHER_KINDS + tails(dtype)[:: 1 if sample.filter_format in (None, nn.FilterFormat.OIHW) else 5]
    return OTHER_KINDS + tails(dtype)[::16] if sample in TYPICAL and dtype == "float32" else [SMALL]


@quick_and_full
@pytest.mark.parametrize("sample", SAMPLES, ids=str)
def test_no_access_beyond_an_array(sample, is_full):
    for dtype in "float32", "float64":
        for problem, arguments, expected in supported(sample, problems_for(sample, dtype, is_full), dtype):
            for at_end in True, False:
                assert_same_bits(fenced_results(sample, arguments, at_end), expected, (problem, dtype))


@pytest.mark.parametrize("sample", [slow_unless_typical(each) for each in SAMPLES if "pool" in each.name], ids=str)
def test_no_access_beyond_a_large_plane(sample):
    problems = [Problem(1, 1, 1, (171, 203), kernel, stride) for kernel, stride in ((3, 1), (3, 2), (2, 2))]
    for problem, arguments, expected in supported(sample, problems):
        for at_end in True, False:
            assert_same_bits(fenced_results(sample, arguments, at_end), expected, problem)


@pytest.mark.parametrize("at_end", [True, False])
@pytest.mark.parametrize("method", ["nearest", "cubic"])
def test_no_access_beyond_an_upsampled_plane(monkeypatch, method, at_end):
    plan_as_if_beyond_the_cache(monkeypatch)  # short lines go by tiles, and long ones by lines
    for width in *range(5, 19), *range(48, 65):
        x = fenced((1, 3, 6, width), np.float32, at_end)
        x[...] = 1
        y = nn.resize(x, scale=2, method=method, out=fenced((1, 3, 12, 2 * width), np.float32, at_end))
        np.testing.assert_allclose(y, 1, rtol=1e-6)


@pytest.mark.skipif(sys.platform != "linux", reason="asks the kernel to read the page")
@pytest.mark.parametrize("at_end", [True, False])
def test_the_fence_is_where_it_should_be(at_end, tmp_path):
    x = fenced((3,), np.uint8, at_end)
    with open(tmp_path / "copy", "wb", buffering=0) as file:
        assert file.write(x) == 3
        with pytest.raises(OSError, match="Bad address"):
            file.write((ctypes.c_char * 1).from_address(x.ctypes.data + (3 if at_end else -1)))
