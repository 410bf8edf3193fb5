"""The recipes of docs/migrating.md: values that the other libraries give, and sweeps beside PyTorch itself."""

import itertools

import numpy as np
import pytest

import numbanet as nn

from .formats import normal
from .network_cases import assert_close


def interpolate(x, size=None, scale_factor=None, mode="nearest", align_corners=False, antialias=False):
    """PyTorch's function, for contiguous tensors, by the page's recipes."""
    method = "nearest" if mode.startswith("nearest") else "cubic" if mode == "bicubic" else "linear"
    options = {"method": method, "coordinate_mode": "asymmetric" if mode == "nearest" else "half_pixel"}
    if align_corners:
        options["coordinate_mode"] = "pytorch_antialias_corners" if antialias else "align_corners"
    if antialias:
        options |= {"antialias": True, "exclude_outside": True, "cubic_coeff": -0.5}
    scale = scale_factor
    if scale_factor:
        sizes = [int(cells * factor) for cells, factor in zip(x.shape[2:], scale_factor)]
        is_small_image = mode == "nearest" and len(sizes) == 2 and sum(sizes) <= 128
        snaps_to = (1, 2) if is_small_image else (1,) if method == "linear" or antialias else ()
        ratios = [count / cells for count, cells in zip(sizes, x.shape[2:])]
        scale = [ratio if ratio in snaps_to else factor for ratio, factor in zip(ratios, scale_factor)]
    return nn.resize(x, size, scale=scale, data_format="channels_first", **options)


ROW, CORNERS = np.float64([[[[1, 2, 3, 4]]]]), {"align_corners": True, "antialias": True}
INTERPOLATIONS = [
    (ROW, {"scale_factor": (1.2, 1.2)}, [1, 2, 3, 4]),
    (ROW[0], {"scale_factor": (1.2,)}, [1, 1, 2, 3]),
    (ROW, {"scale_factor": (1, 2.2)}, [1, 1, 2, 2, 3, 3, 4, 4]),
    (ROW, {"scale_factor": (1, 1.2), "mode": "nearest-exact"}, [1, 2, 3, 3]),
    (ROW, {"scale_factor": (1, 1.2), "mode": "bilinear"}, [1, 2, 3, 4]),
    (ROW, {"size": (1, 2), "mode": "bilinear", "antialias": True}, [12 / 7, 23 / 7]),
    (ROW, {"size": (1, 2), "mode": "bilinear", **CORNERS}, [9 / 4, 11 / 3]),
    (ROW[..., :3], {"size": (1, 5), "mode": "bilinear", **CORNERS}, [1, 1.25, 1.75, 2.25, 2.75]),
]


@pytest.mark.parametrize(("x", "options", "expected"), INTERPOLATIONS)
def test_interpolation_recipes(x, options, expected):
    assert_close(interpolate(x, **options).ravel(), expected, 1e-12)


def test_mindspores_lrn_and_leaky_relu():
    x, radius, alpha, bias = np.float64([[1, 2, 3, 4]]), 1, 0.5, 2
    expected = x / np.sqrt(bias + alpha * np.float64([5, 14, 29, 25]))
    assert_close(nn.lrn(x, 2 * radius + 1, alpha=alpha * (2 * radius + 1), beta=0.5, k=bias), expected, 1e-12)
    assert nn.activation([-5.0], nn.ActivationType.LEAKY_RELU, alpha=0.2).tolist() == [-1]


@pytest.fixture
def pytorch():
    """Calls a function of `torch.nn.functional` on NumPy's arrays."""
    import torch

    def call(name, *arguments, **options):
        tensors = [torch.tensor(item) if isinstance(item, np.ndarray) else item for item in arguments]
        return getattr(torch.nn.functional, name)(*tensors, **options).numpy()

    return call


@pytest.mark.torch
@pytest.mark.parametrize(("x", "options", "expected"), INTERPOLATIONS)
def test_those_values_are_pytorchs(x, options, expected, pytorch):
    assert_close(pytorch("interpolate", x, **options).ravel(), expected, 1e-12)


@pytest.mark.torch
@pytest.mark.parametrize(
    ("rank", "options"),
    [
        *[(rank, {"mode": mode}) for rank in (1, 2, 3) for mode in ("nearest", "nearest-exact")],
        *[
            (rank, {"mode": mode, "align_corners": corners, "antialias": antialias})
            for rank, mode in [(1, "linear"), (2, "bilinear"), (2, "bicubic"), (3, "trilinear")]
            for corners, antialias in itertools.product((False, True), (False, True) if rank == 2 else (False,))
        ],
    ],
    ids=str,
)
def test_interpolation_beside_pytorch(rank, options, pytorch):
    random = np.random.default_rng(0)
    for trial in range(120):
        cells = random.integers(4, 10, rank)
        cells[0] = 131 if trial % 5 == 0 else cells[0]
        factors = random.choice([0.53, 0.77, 1.03, 1.13, 1.37, 2.07, 2.21, 3], rank).tolist()
        target = {"scale_factor": factors} if trial % 2 else {"size": random.integers(2, 20, rank).tolist()}
        x = normal((1, 2, *cells), "float64")
        assert_close(interpolate(x, **target, **options), pytorch("interpolate", x, **target, **options), 1e-10)


@pytest.mark.torch
def test_the_other_recipes_beside_pytorch(pytorch):
    x, w, (scale, bias, mean) = (
        normal((2, 6, 7, 8), "float64"),
        normal((3, 6, 3, 3), "float64"),
        normal((3, 6), "float64"),
    )
    labels, var = np.random.default_rng(0).choice([-100, 0, 5], (2, 7, 8)), np.arange(1.0, 7)
    pairs = [
        (nn.global_pool(x, mode="average"), pytorch("adaptive_avg_pool2d", x, 1)),
        (nn.cross_entropy(x, labels, axis=1, ignore_index=-100), pytorch("cross_entropy", x, labels)),
        (nn.batch_norm(x, scale, bias, mean, var), pytorch("batch_norm", x, mean, var, scale, bias)),
        (nn.gelu(x, approximate=True), pytorch("gelu", x, approximate="tanh")),
        (nn.lrn(x, 3, alpha=0.5), pytorch("local_response_norm", x, 3, alpha=0.5)),
        (nn.lrn(x[:, ::-1], 4, alpha=0.5)[:, ::-1], pytorch("local_response_norm", x, 4, alpha=0.5)),
        (nn.resize(x, (1, 4), method="area"), pytorch("interpolate", x, (1, 4), mode="area")),
    ]
    for ours, theirs in (("edge", "replicate"), ("wrap", "circular"), ("reflect", "reflect")):
        padded = pytorch("pad", x, (3, 0, 1, 2), theirs)
        pairs.append((nn.pad(x, [(0, 0), (0, 0), (1, 2), (3, 0)], ours), padded))
        pairs.append((nn.conv(x, w, padding=[(1, 2), (3, 0)], padding_mode=ours), pytorch("conv2d", padded, w)))
    for kernel, stride, padding, ceil in itertools.product((2, 3, 4), (1, 2, 3), (0, 1), (False, True)):
        ours = {"stride": stride, "padding": padding, "round_mode": "ceil" if ceil else "floor"}
        theirs = {"stride": stride, "padding": padding, "ceil_mode": ceil}
        pairs.append((nn.max_pool(x, kernel, **ours), pytorch("max_pool2d", x, kernel, **theirs)))
        pairs.append(
            (nn.avg_pool(x, kernel, count_include_pad=True, **ours), pytorch("avg_pool2d", x, kernel, **theirs))
        )
    for found, wanted in pairs:
        assert_close(found, wanted, 1e-10)
