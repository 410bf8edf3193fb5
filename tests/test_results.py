"""Large results: their memory is used again only when nothing shows it, and stores past the cache write the same."""

import gc
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import numbanet as nn
from numbanet._core import calls, casts, executable
from numbanet._runtime import results

from .formats import plan_as_if_beyond_the_cache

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
    y.shape, y.flags.writeable = (1000, 100), False
    del y
    y = nn.relu(X)
    assert y.shape == X.shape and y.flags.writeable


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


def test_the_memory_that_is_kept_is_bounded(monkeypatch):
    monkeypatch.setattr(results, "_KEPT_BYTES", 1_000_000)
    held = [nn.relu(X) for _ in range(5)] + [nn.concat([X] * 3)]
    memories = [weakref.ref(y.base) for y in held]
    del held
    assert [memory() is not None for memory in memories] == [False, False, False, True, True, False]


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
