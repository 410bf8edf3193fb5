import farmhash
import numpy as np
import pytest

import numbanet as nn
from numbanet._core import dispatch
from numbanet._core.executable import Executable
from numbanet._core.program import Program
from numbanet._ops.hashing.farmhash import Keys, fingerprints
from numbanet._runtime.jit import In, Out, kernel
from numbanet._simd import splat, traced

from .tensor_cases import assert_same, sample

# The seeds, data and results of TensorFlow Lite's own tests.
SEEDS = np.float32([[0.123, 0.456], [-0.321, 1.234], [5.678, -4.321]])
NUMBERS = np.int32([12345, 54321, 67890, 9876, -12345678])
BLOCKS = np.int32(
    [
        [[1234, 2345], [3456, 1234]],
        [[4567, 5678], [6789, 4567]],
        [[7891, 8912], [9123, 7890]],
        [[-987, -876], [-765, -987]],
        [[-543, -432], [-321, -543]],
    ]
)


def test_published_values():
    assert_same(nn.lsh_projection(SEEDS, NUMBERS, "dense", np.ones(5)), np.int32([0, 0, 0, 1, 0, 0]))
    assert_same(nn.lsh_projection(SEEDS, NUMBERS, "sparse"), np.int32([0, 5, 8]))
    assert_same(nn.lsh_projection(SEEDS, BLOCKS, "sparse", [0.12, 0.34, 0.56, 0.67, 0.78]), np.int32([2, 5, 9]))


@traced
def hash_of(shared, length):
    return fingerprints(Keys(splat(0x03020100, np.uint64), shared, length))[0]


@kernel
def hash_prefixes(task: int, shared: In, y: Out):
    y[task] = hash_of(shared, task + 4)


def test_fingerprints_of_every_length(monkeypatch):
    monkeypatch.setattr(dispatch, "_kernels", {hash_prefixes})
    program, shared = Program(), np.uint8([0] * 4 + [*range(4, 256)])
    y = program.tensor(shared.size - 3, np.uint64)
    program.step(hash_prefixes, y.size, program.input(shared.shape, shared.dtype), y, cycles=0)
    hashes = dict(enumerate(Executable(program, y).run_as_planned([shared], None).tolist(), 4))
    assert hashes == {length: farmhash.fingerprint64(bytes(range(length))) for length in hashes}
    assert [hashes[length] for length in (6, 12, 24, 48, 100, 200)] == [
        0x92FDBCD8E94A2333,
        0x9FD5DF33AEFC3D7D,
        0x3F3B313DCBD16EC7,
        0xF39D81EACD9B8A63,
        0x3CFF0F886D8D6195,
        0x074C7FCC26D66FB3,
    ]


@pytest.mark.parametrize("row_bytes", [0, 1, 3, 5, 13, 30, 61, 62, 500])
def test_rows_of_any_length(row_bytes):
    seeds, data, weights = sample((3, 7)), sample((11, row_bytes), "u1"), sample(11, seed=1)
    hashes = np.uint64([[farmhash.fingerprint64(z.tobytes() + row.tobytes()) for row in data] for z in seeds.flat])
    bits = hashes.view(np.int64).astype(np.float64) @ weights > 0
    assert_same(nn.lsh_projection(seeds, data, "dense", weights), bits.astype(np.int32))
    signatures = bits.reshape(3, 7) @ 2 ** np.arange(7)[::-1] + np.arange(3) * 2**7
    assert_same(nn.lsh_projection(seeds, data, "sparse", weights), signatures.astype(np.int32))


def test_byte_order_plans_and_no_rows():
    assert nn.lsh_projection(SEEDS, NUMBERS.astype(">i4"), "sparse").tolist() == [0, 5, 8]
    assert nn.plan(nn.lsh_projection, SEEDS, nn.Input(5, "int32"), "sparse")(NUMBERS).tolist() == [0, 5, 8]
    assert nn.lsh_projection(SEEDS, NUMBERS[:0], "sparse").tolist() == [0, 4, 8]


@pytest.mark.parametrize(
    ("seeds", "data", "kind", "weights", "message"),
    [
        ((3,), NUMBERS, "dense", None, "seeds"),
        ((1, 33), NUMBERS, "dense", None, "32 bits"),
        ((1, 32), NUMBERS, "sparse", None, "overflow"),
        ((3, 30), NUMBERS, "sparse", None, "overflow"),
        ((3, 2), 5, "dense", None, "data"),
        ((3, 2), NUMBERS, "dense", [1, 2], "weights"),
    ],
)
def test_bad_calls(seeds, data, kind, weights, message):
    with pytest.raises(ValueError, match=message):
        nn.lsh_projection(np.ones(seeds), data, kind, weights)
