"""Large results: their memory is used again only when nothing shows it, and stores past the cache write the same."""

import gc
import sys
import textwrap
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy._core.multiarray import get_handler_name
from numpy.lib.stride_tricks import as_strided

import numbanet as nn
from numbanet._core import calls, casts, executable
from numbanet._runtime import results

from .formats import plan_as_if_beyond_the_cache
from .processes import finish, start

X = np.arange(1, 100_001, dtype=np.float32)


@pytest.fixture(autouse=True)
def nothing_kept():
    results.forget_blocks()


def test_dropped_memory_is_used_again_also_for_another_shape():
    address = nn.relu(X).ctypes.data
    again, smaller = (nn.relu(x).ctypes.data for x in (X, X[:90_000].reshape(300, 300)))
    assert again == smaller == address


@pytest.mark.parametrize("hold", [np.asarray, np.transpose, memoryview, np.from_dlpack, as_strided, lambda y: y[:9]])
def test_whatever_shows_a_result_keeps_it(hold):
    held = hold(nn.relu(X))
    for size in (100_000, 99_000) * 20:
        nn.relu(-X[:size])
    assert np.asarray(held)[:9].tolist() == X[:9].tolist()


def test_what_is_done_to_a_result_does_not_reach_the_next():
    y = nn.relu(X)
    y.resize(1000, 100)
    y.flags.writeable = False
    del y
    y = nn.relu(X)
    assert y.shape == X.shape and y.flags.writeable


@pytest.mark.parametrize("size", [10, len(X)])
def test_a_result_owns_its_data_and_can_be_resized(size):
    y = nn.relu(X[:size])
    assert y.flags.owndata and y.base is None
    y.resize(3 * size)
    nn.relu(-X[:size])
    assert np.array_equal(y, np.pad(X[:size], (0, 2 * size)))
    y.resize(5)
    assert y.tolist() == [1, 2, 3, 4, 5]
    y.resize(0)


def test_only_large_results_get_the_allocator():
    y = nn.relu(X)
    assert get_handler_name(y) == "numbanet" and y.ctypes.data % 4096 == 0
    assert {get_handler_name(x) for x in (y.copy(), y + 1, np.empty_like(y), nn.relu(X[:9]))} == {get_handler_name(X)}


def test_zeros_from_the_allocator_are_zeros(monkeypatch):
    """As a finalizer would get them, if it ran while a result is allocated."""
    address = nn.relu(X).ctypes.data
    monkeypatch.setattr(np, "empty", np.zeros)
    zeros = results.recycler()(X.shape, X.dtype)
    assert zeros.ctypes.data == address and not zeros.any()


def test_a_debugger_during_the_import_and_results_that_outlive_the_module():
    script = """
        import sys
        def look(frame, event, argument):
            frame.f_locals
            return look if "numbanet" in frame.f_code.co_filename else None
        sys.settrace(look)
        import numbanet as nn
        sys.settrace(None)
        x = np.ones(100_000, "f4")
        a = nn.relu(x)
        sys.b = b = nn.relu(2 * x)
        print(a[0], b[0], np.shares_memory(a, b))
    """
    assert finish(start("-c", "import numba, numpy as np" + textwrap.dedent(script))) == "1.0 2.0 False"


@pytest.mark.parametrize("size", [10, len(X)])
def test_a_call_leaves_no_reference_behind(size):
    x, out, strided = X[:size], np.empty(size, np.float32), np.empty(2 * size, np.float32)[::2]
    arrays, indices = [x], np.full(size, size)
    watched = x, out, strided, arrays, indices, x.dtype

    def use():
        nn.relu(x, out=out)
        nn.relu(x, out=strided)
        nn.concat(arrays)
        with pytest.raises(ValueError, match="indices"):
            nn.scatter(x, indices, x)
        return weakref.ref(nn.relu(x))

    use()
    gc.collect()
    before = list(map(sys.getrefcount, watched))
    assert all(use()() is None for _ in range(20))
    gc.collect()
    assert list(map(sys.getrefcount, watched)) == before


def test_a_failed_allocation_raises(monkeypatch):
    def refuse(shape, dtype):
        raise MemoryError("full")

    monkeypatch.setattr(calls, "_recent", {})
    monkeypatch.setattr(executable, "recycler", lambda: refuse)
    with pytest.raises(MemoryError, match="full"):
        nn.relu(X)


def test_thousands_of_inputs():
    assert np.array_equal(nn.concat(list(X[:6000].reshape(3000, 2))), X[:6000])


def test_threads_never_share_a_result():
    def check(number):
        return all((nn.add(X, number) == X + number).all() for _ in range(100))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(check, range(8)))


@pytest.mark.parametrize(("size", "kept"), [(1 << 16, 16), (100 << 20, 2), (300 << 20, 0)])
def test_the_memory_that_is_kept_is_bounded(size, kept):
    held = [results.recycler()((size,), np.dtype("u1")) for _ in range(kept + 2)]  # untouched pages take no memory
    del held
    assert results._allocator.pool[results._BYTES : results._COUNT + 1] == [kept * size, kept]


def test_the_allocator_reports_failure():
    with pytest.raises(MemoryError):
        results.recycler()((1 << 60,), np.dtype("u1"))


LARGE = {
    "relu": nn.relu,
    "add": lambda x, **out: nn.add(x, x[..., :1], **out),
    "concat": lambda x, **out: nn.concat([x, x], 1, **out),
    "resize": lambda x, **out: nn.resize(x, scale=2, **out),
    "resize NHWC": lambda x, **out: nn.resize(x, scale=2, data_format="NHWC", **out),
    "max_pool NHWC": lambda x, **out: nn.max_pool(x, 3, stride=1, padding=1, data_format="NHWC", **out),
    "batch_norm": lambda x, **out: nn.batch_norm(x, *np.ones((4, x.shape[1]), x.dtype), **out),
    "softmax_backward": lambda x, **out: nn.softmax_backward(x, x, **out),
}


@pytest.mark.parametrize("function", LARGE.values(), ids=LARGE)
def test_a_result_beyond_the_cache_equals_its_samples(function):
    x = np.random.default_rng(0).standard_normal((33, 9, 35, 272), np.float32)
    expected = np.concatenate([function(sample[None]) for sample in x])
    assert 2 * expected[0].nbytes < casts._CACHED_BYTES <= x.nbytes + expected.nbytes
    unaligned = np.empty(expected.size + 1, np.float32)[1:].reshape(expected.shape)
    assert np.array_equal(function(x), expected)
    assert np.array_equal(function(x, out=unaligned), expected)


@pytest.mark.parametrize("data_format", ["NCHW", "NHWC"])
def test_pooling_that_prefetches_gives_the_same(monkeypatch, data_format):
    x = np.random.default_rng(0).standard_normal((2, 37, 41, 43), np.float32)
    window = {"kernel": 3, "stride": 2, "padding": 1, "data_format": data_format}

    def pooled_and_gradient():
        y = nn.max_pool(x, **window)
        return y, nn.pool_backward(x, y, **window)

    expected = pooled_and_gradient()
    plan_as_if_beyond_the_cache(monkeypatch)
    assert all(map(np.array_equal, pooled_and_gradient(), expected))
