"""Chains of convolutions, against the same calls made one by one."""

import pickle
import sys
from functools import partial

import numpy as np
import pytest

import numbanet as nn
from numbanet._core import executable, tables
from numbanet._ops.conv.chains import links, splits
from numbanet._ops.conv.chains.strips import run_chain
from numbanet._simd import CACHE_LINE

from .test_memory_safety import fenced

UNFUSED = partial(nn.conv, data_format="NHWC", algorithm=nn.FwdConvAlg.IMPLICIT_PRECOMP_GEMM)
FUSED = partial(nn.conv, data_format="NHWC")
# With these, small images are cut as large ones are on machines with other caches and numbers of cores.
MACHINES = [
    {},
    {"CORES": 1, "_STRIP_BYTES": 1, "_NARROWEST_BAND": 1},
    {"CORES": 3, "_STRIP_BYTES": 40_000},
    {"CORES": 16},
]


class Blocks:
    """Random networks, as functions of a convolution and an input. The weights are drawn at the first call."""

    def __init__(self, seed):
        self.seed = seed

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def layer(self, x, filters, kernel=(1, 1), groups=1, **options):
        shape = filters, x.shape[3] // groups, *kernel
        w = (self.rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)
        bias = self.pick(None, self.rng.standard_normal(filters).astype(np.float32))
        activation = self.pick(None, "relu6", "silu", "sigmoid", ("leaky_relu", 0.3))
        return self.conv(x, w, bias, groups=groups, activation=activation, **options)

    def window(self, x, kernel, strides, dilations=(1,)):
        dilation = self.pick(1, 1, 2), self.pick(*dilations)
        spans = [(taps - 1) * gap + 1 for taps, gap in zip(kernel, dilation)]
        before = [int(self.rng.integers(span + 2)) for span in spans]
        after = [max(span - size - pad, 0) + self.pick(0, 1, 3) for span, size, pad in zip(spans, x.shape[1:], before)]
        padding = self.pick("same", "same", list(zip(before, after)))
        return {"stride": (self.pick(1, 2, 3), self.pick(*strides)), "dilation": dilation, "padding": padding}

    def width(self):
        return self.pick(16, 17, 24, 40, 64, 75, 128, 170)

    def depthwise(self, x):
        group = self.pick(*[size for size in (1, 1, 1, 1, 2, 4, 8, 16) if x.shape[3] % size == 0])
        kernel = self.pick(1, 2, 3, 5, 7), self.pick(3, 5, 7) if group == 1 else 3
        return self.layer(x, x.shape[3], kernel, x.shape[3] // group, **self.window(x, kernel, (1, 1, 2)))

    def strided(self, x, groups=1):
        kernel = self.pick(1, 2, 3), self.pick(1, 3, 4)
        return self.layer(x, groups * self.pick(9, 16, 35), kernel, groups, **self.window(x, kernel, (2, 3), (1, 2)))

    def inverted_residual(self, x):
        y = self.layer(x, self.width())
        taps = self.pick(3, 5, 7)
        y = self.layer(y, y.shape[3], (taps, taps), y.shape[3], padding="same")
        return self.layer(y, x.shape[3], residual=x)

    def separable(self, x):
        y = self.layer(self.depthwise(self.layer(x, self.width())), self.width())
        return self.depthwise(self.layer(self.depthwise(self.depthwise(y)), self.width()))

    def stem(self, x):
        x = self.pick(x[..., :1], x[:, ::-1, ::-1, :3], x[:, :, :3].transpose(0, 1, 3, 2))
        y = self.layer(x, 32, (3, 3), **self.window(x, (3, 3), (1, 2)))
        return self.strided(self.layer(self.depthwise(y), 18), groups=self.pick(1, 2, 3))

    def excited(self, x):
        y = self.depthwise(self.layer(x, self.width()))
        mean = self.pick(lambda: y.mean((1, 2), keepdims=True), lambda: nn.global_pool(y, data_format="NHWC"))()
        gated = y * self.layer(self.layer(mean, 5), y.shape[3])
        return self.layer(gated, self.pick(4, 24, 64)), mean

    def pyramid(self, x):
        times = self.pick(2, 4)
        grow = partial(nn.resize, scale=times, method="nearest", data_format="NHWC")
        fine = self.layer(grow(x), 40)
        pieces = [fine[..., 7:], grow(self.layer(x, self.width())), fine[..., :20]]
        y = self.layer(nn.concat([pieces[i] for i in self.rng.permutation(3)], 3), 24)
        return self.layer(y, 24, residual=grow(self.layer(x, 24)))

    def preactivated(self, x):
        for _ in range(3):
            scale, bias, mean, root = self.rng.standard_normal((4, x.shape[3]), np.float32)
            y = nn.batch_norm(x, scale, bias, mean, root**2 + 1, data_format="NHWC")
            y = self.pick(lambda y: y, nn.relu, partial(nn.activation, kind="sigmoid"))(y)
            x, last = nn.concat([x, self.layer(y, self.width())], 3), x
        return x, self.strided(nn.batch_norm(last, scale, bias, mean, root**2 + 1, data_format="NHWC"))

    def __call__(self, kind, conv, x):
        self.rng, self.conv = np.random.default_rng(self.seed), conv
        results = getattr(self, kind)(x)
        return results if isinstance(results, tuple) else (results,)


KINDS = "inverted_residual", "separable", "stem", "excited", "pyramid", "preactivated"


def plan_on(machine, function, *inputs):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in machine.items():
            patch.setattr(splits, name, value)
        return nn.plan(function, *inputs)


def check_block(kind, seed):
    rng, blocks = np.random.default_rng([seed, 1]), Blocks(seed)
    sizes = rng.choice([1, 2, 3, 7, 8, 9, 14, 23, 41], 2) + np.array([1, 0])
    x = rng.standard_normal((rng.choice([1, 1, 2, 5]), *sizes, rng.choice([3, 16, 21]))).astype(np.float32)
    expected, first = blocks(kind, UNFUSED, x), None
    for machine in MACHINES:
        plan = plan_on(machine, partial(blocks, kind, FUSED), nn.Input(x.shape))
        assert run_chain in plan.kernels
        results = plan(x)
        first = first or results
        for y, same, unfused in zip(results, first, expected, strict=True):
            np.testing.assert_allclose(y, unfused, rtol=0, atol=1e-5 * max(abs(unfused).max(), 1))
            if kind != "excited" or "_STRIP_BYTES" not in machine:  # the cache decides how a mean is summed
                np.testing.assert_array_equal(y, same)


@pytest.mark.parametrize("kind", KINDS)
def test_a_block_gives_what_its_layers_do(kind):
    for seed in range(12):
        check_block(kind, seed)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_many_more_blocks(kind):
    for seed in range(100, 200):
        check_block(kind, seed)


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize("at_end", [False, True])
def test_no_access_beyond_an_array_or_the_workspace(monkeypatch, at_end):
    def moved(x):
        copy = fenced(x.shape, x.dtype, at_end)
        copy[...] = x
        return copy

    monkeypatch.setattr(links, "shared", moved)
    monkeypatch.setattr(executable, "_WORTH_RECYCLING", 0)
    monkeypatch.setattr(executable, "recycler", lambda: partial(fenced, at_end=at_end))
    monkeypatch.setattr(tables, "_SMALL_WORKSPACE", 0)
    monkeypatch.setattr(tables, "workspace", lambda size: fenced((size,), np.uint8, at_end, CACHE_LINE))
    for seed, kind in enumerate(2 * KINDS):
        x = np.random.default_rng(seed).standard_normal((2, 5, 3 + seed, 21), np.float32)
        plan = nn.plan(partial(Blocks(seed), kind, FUSED), nn.Input(x.shape))
        for y, unfused in zip(plan(moved(x)), Blocks(seed)(kind, UNFUSED, x)):  # what is not written stays NaN
            np.testing.assert_allclose(y, unfused, atol=1e-4)


def test_a_block_is_one_step_and_nothing_is_copied_for_it():
    def kernels(kind):
        plan = plan_on({"CORES": 1}, partial(Blocks(0), kind, FUSED), nn.Input((1, 9, 9, 16)))
        return [kernel.__name__ for kernel in plan.kernels]

    assert kernels("inverted_residual") == ["run_chain"]
    assert set(kernels("pyramid")) <= {"run_chain", "multiply_blocks"}
    assert set(kernels("preactivated")) == {"run_chain", "map_cells"}  # the latter for the result
    assert "map_cells" not in kernels("excited")


def test_a_single_call_of_a_wide_kernel_or_of_small_groups():
    chained, ways = 0, ["OIHW", "OHWI", "HWIO"]
    for seed in range(30):
        blocks, rng, filter_format = Blocks(seed), np.random.default_rng(seed), ways[seed % 3]
        x = rng.standard_normal((2, *rng.integers(1, 30, 2), rng.choice([16, 24, 40, 112])), np.float32)

        def conv(x, w, bias, filter_format=filter_format, **options):
            nonlocal chained
            w = w.transpose(["OIHW".index(axis) for axis in filter_format])
            options |= {"filter_format": filter_format, "algorithm": "accurate"}
            plan, y = (
                nn.plan(nn.conv, nn.Input(x.shape), w, bias, data_format="NHWC", **options),
                FUSED(x, w, bias, **options),
            )
            chained += plan.kernels == (run_chain,)
            np.testing.assert_allclose(plan(x), y, atol=1e-5)
            return y

        np.testing.assert_allclose(blocks("depthwise", conv, x), blocks("depthwise", UNFUSED, x), atol=1e-5)
    assert chained > 5


def test_nan_and_infinity_reach_just_the_outputs_that_see_them():
    x = np.random.default_rng(0).standard_normal((2, 19, 20, 16), np.float32)
    x[0, 0, 19, 3], x[1, 9, 8, 0] = np.nan, np.inf
    for seed in range(4):
        block = partial(Blocks(seed), "inverted_residual")
        (y,), (expected,) = nn.plan(partial(block, FUSED), nn.Input(x.shape))(x), block(UNFUSED, x)
        assert 0 < np.isnan(expected).mean() < 0.2
        np.testing.assert_allclose(y, expected, atol=1e-4)


def test_open_sizes_empty_batches_and_pickles():
    block = partial(Blocks(3), "inverted_residual")
    plan = pickle.loads(stored := pickle.dumps(nn.plan(partial(block, FUSED), nn.Input((None, None, None, 16)))))
    assert b"chain" not in stored
    for shape in (1, 5, 33, 16), (0, 4, 4, 16), (3, 1, 1, 16), (1, 2, 1100, 16):
        x = np.random.default_rng(0).standard_normal(shape, np.float32)
        np.testing.assert_allclose(plan(x)[0], block(UNFUSED, x)[0], atol=1e-5)
        assert run_chain in plan.kernels or not x.size


@pytest.mark.parametrize("reads", ["concatenated", "upsampled", "residual"])
def test_open_sizes_that_turn_out_not_to_match_are_refused(reads):
    def joined(a, b):
        if reads == "residual":
            return FUSED(a, np.ones((8, 8, 1, 1), np.float32), residual=b) + 1
        b = nn.resize(b, scale=2, method="nearest", data_format="NHWC") if reads == "upsampled" else b
        return FUSED(nn.concat([a, b], 3), np.ones((8, 16, 1, 1), np.float32))

    plan = nn.plan(joined, *[nn.Input((1, None, None, 8))] * 2)
    with pytest.raises(ValueError, match="must have"):
        plan(np.ones((1, 6, 6, 8), np.float32), np.ones((1, 2, 3, 8), np.float32))


@pytest.mark.parametrize("coordinates", ["asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners"])
def test_only_a_resize_that_repeats_its_pixels_is_read_in_place(coordinates):
    x, w = np.arange(96, dtype=np.float32).reshape(1, 4, 3, 8), np.eye(8, dtype=np.float32)[:, :, None, None]
    for rounding in nn.NearestMode:
        options = {"method": "nearest", "coordinate_mode": coordinates, "nearest_mode": rounding}
        grow = partial(nn.resize, scale=4, data_format="NHWC", **options)
        np.testing.assert_array_equal(nn.plan(lambda x, grow=grow: FUSED(grow(x), w), nn.Input(x.shape))(x), grow(x))
