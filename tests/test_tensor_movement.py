import itertools

import numpy as np
import pytest

import numbanet as nn
from numbanet._ops.movement.views import strided_slice

from .tensor_cases import assert_same, sample

DTYPES = ["?", "f2", "f4", "i8", "c8", "c16"]


@pytest.mark.parametrize("shape", [(), (5,), (2, 3, 5, 7), (2, 19, 1, 35), (3, 130, 150), (2, 0, 3), (2, 3, 2, 4, 5)])
def test_permute_every_order(shape):
    x = sample(shape)
    for axes in itertools.permutations(range(x.ndim)):
        assert_same(nn.permute(x, axes), x.transpose(axes))
    assert_same(nn.permute(x), x.T)
    assert not np.shares_memory(nn.permute(x, range(x.ndim)), x)


@pytest.mark.parametrize("dtype", DTYPES)
def test_permute_tails_of_tiles(dtype):
    for rows, columns in itertools.product([2, 3, 4, 5, 9, 16, 17, 67, 300], repeat=2):
        x = sample((2, rows, columns), dtype)
        assert_same(nn.permute(x, (0, -1, 1)), x.transpose(0, 2, 1))


@pytest.mark.parametrize("shape", [(3, 4097), (8195, 2), (7, 1024), (512, 67), (1024, 512)])
def test_permute_across_tasks_and_clashing_strides(shape):
    x = sample((2, *shape))
    assert_same(nn.permute(x, (0, 2, 1)), x.transpose(0, 2, 1))
    assert_same(nn.permute(x), x.T)


@pytest.mark.parametrize("axes", [(0, 0), (0,), (0, 2), (0, 1, 2), "ab", (0.0, 1.0)])
def test_permute_refuses_bad_axes(axes):
    with pytest.raises((TypeError, ValueError), match="axes"):
        nn.permute(np.ones((2, 3)), axes)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("axis", [0, 1, -1, None])
def test_concat(dtype, axis):
    arrays = [sample((90, 7, 33), dtype, seed).take(range(size), axis or 0) for seed, size in enumerate([1, 0, 7, 3])]
    assert_same(nn.concat(arrays, axis), np.concatenate(arrays, axis))


@pytest.mark.parametrize("dtypes", ["u1 i1", "f4 i8", "f4 c8", "c8 f8", "? f2"])
def test_concat_promotes(dtypes):
    arrays = [sample((3, 21), dtype) for dtype in dtypes.split()]
    assert_same(nn.concat(arrays, 1), np.concatenate(arrays, 1))


def test_concat_plan_mixes_inputs_and_constants():
    x, fixed = sample((4, 5)), sample((4, 2), seed=1)
    plan = nn.plan(nn.concat, [fixed, nn.Input((4, 5)), fixed], 1)
    assert_same(plan(x), np.hstack([fixed, x, fixed]))


@pytest.mark.parametrize(("shapes", "axis"), [([(2, 3), (3, 3)], 1), ([(2, 3), (2,)], 1), ([(), ()], 0), ([(2,)], 1)])
def test_concat_refuses_mismatches(shapes, axis):
    with pytest.raises(ValueError, match="axis"):
        nn.concat([np.ones(shape) for shape in shapes], axis)


@pytest.mark.parametrize("dtype", DTYPES)
def test_strided_slice(dtype):
    x = sample((5, 6, 41), dtype)
    for slices in [np.s_[1:3,], np.s_[::-1, 2:, ::2], np.s_[:, :, ::-3], np.s_[4:2,], np.s_[:, :: 2**62, -99:1]]:
        assert_same(strided_slice(x, slices), x[slices])
