"""Every member of every enum runs through the public interface, or is a sentinel that is refused."""

import pickle
from enum import Enum
from functools import partial

import numpy as np
import pytest

import numbanet as nn

# In the order of their numbers.
MEMBERS = {
    "FwdConvAlg": "IMPLICIT_GEMM IMPLICIT_PRECOMP_GEMM GEMM DIRECT FFT FFT_TILING WINOGRAD WINOGRAD_NONFUSED",
    "BwdDataConvAlg": "CUDNN_ALGO_0 CUDNN_ALGO_1 FFT FFT_TILING WINOGRAD WINOGRAD_NONFUSED IMPLICIT_GEMM",
    "BwdFilterConvAlg": "CUDNN_ALGO_0 CUDNN_ALGO_1 FFT CUDNN_ALGO_3 WINOGRAD WINOGRAD_NONFUSED FFT_TILING "
    "IMPLICIT_GEMM",
    "AttentionAlg": "MATERIALIZED TILED",
    "PoolingMode": "MAX AVERAGE_COUNT_INCLUDE_PADDING AVERAGE_COUNT_EXCLUDE_PADDING MAX_DETERMINISTIC",
    "SoftmaxMode": "INVALID INSTANCE CHANNEL",
    "SoftmaxAlg": "FAST ACCURATE LOG",
    "LrnMode": "CROSS_CHANNEL_DIM1",
    "DataFormat": "NCHW NHWC",
    "FilterFormat": "HWIO OIHW OHWI",
    "NonLinearityType": "SIGMOID HARD_SIGMOID RELU TANH GELU SWISH SOFTMAX SOFTMAX_STABLE SOFTMAX_SCALED",
    "ActivationType": "NO_ACTIVATION RELU SIGMOID RELU6 ELU LEAKY_RELU ABS RELU1 SOFTSIGN SOFTPLUS TANH SELU HSWISH "
    "HSIGMOID THRESHOLDRELU LINEAR HARD_TANH SIGN SWISH GELU GLU UNKNOWN FASTGELU SILU GEGLU SWIGLU REGLU",
    "ReduceMode": "MEAN MAX MIN PROD SUM SUM_SQUARE ASUM ALL L2 L1 LOG_SUM LOG_SUM_EXP",
    "EltwiseMode": "PROD SUM MAXIMUM ELTWISEMODE_UNKNOW",
    "Reduction": "REDUCTION_SUM MEAN NONE UPDATE",
    "PadMode": "PAD SAME VALID FULL",
    "PaddingMode": "CONSTANT REFLECT SYMMETRIC MODE_RESERVED",
    "PoolMode": "MAX_POOLING MEAN_POOLING",
    "RoundMode": "FLOOR CEIL",
    "ResizeMethod": "UNKNOWN LINEAR NEAREST CUBIC AREA",
    "CoordinateTransformMode": "ASYMMETRIC ALIGN_CORNERS HALF_PIXEL CROP_AND_RESIZE",
    "NearestMode": "NORMAL ROUND_HALF_DOWN ROUND_HALF_UP FLOOR CEIL",
    "NormMode": "BACKWARD FORWARD ORTHO",
    "LshProjectionType": "UNKNOWN SPARSE DENSE",
}
SENTINELS = {"INVALID", "UNKNOWN", "ELTWISEMODE_UNKNOW", "MODE_RESERVED"}
ENUMS = [getattr(nn, name) for name in MEMBERS]
EVERY_MEMBER = [member for enum in ENUMS for member in enum]

# Every axis after the first has the same size, so that these arrays fit each format.
X = np.random.default_rng(0).normal(2, 3, (2, 3, 3, 3)).astype(np.float32)
W = np.random.default_rng(1).standard_normal((3, 3, 3, 3), np.float32)


def resize_by(coordinate_mode):
    cropping = coordinate_mode in (nn.CoordinateTransformMode.CROP_AND_RESIZE, 3, "crop_and_resize", "CROP_AND_RESIZE")
    return nn.resize(X, 5, coordinate_mode=coordinate_mode, roi=[(0.1, 0.9)] * 2 if cropping else None)


# For each enum, a public call that takes a member.
CALLS = {
    nn.FwdConvAlg: lambda member: nn.conv(X, W, padding=1, algorithm=member),
    nn.BwdDataConvAlg: lambda member: nn.conv_backward_data(X, W, X.shape, padding=1, algorithm=member),
    nn.BwdFilterConvAlg: lambda member: nn.conv_backward_filter(X, X, W.shape, padding=1, algorithm=member),
    nn.AttentionAlg: lambda member: nn.attention(X, X, X, algorithm=member),
    nn.PoolingMode: lambda member: nn.pool(X, 2, padding=1, mode=member),
    nn.SoftmaxMode: lambda member: nn.softmax(X, mode=member),
    nn.SoftmaxAlg: lambda member: nn.softmax(X, algorithm=member),
    nn.LrnMode: lambda member: nn.lrn(X, mode=member),
    nn.DataFormat: lambda member: nn.max_pool(X, 2, data_format=member),
    nn.FilterFormat: lambda member: nn.conv(X, W, filter_format=member),
    nn.NonLinearityType: partial(nn.activation, X.reshape(9, 6)),
    nn.ActivationType: partial(nn.activation, X.reshape(9, 6)),
    nn.ReduceMode: partial(nn.reduce, X[0, :2]),
    nn.EltwiseMode: partial(nn.eltwise, X),
    nn.Reduction: lambda member: nn.scatter(X, np.zeros(X.shape, int), X, reduction=member),
    nn.PadMode: lambda member: nn.conv(X, W, padding=member),
    nn.PaddingMode: partial(nn.pad, X, 1),
    nn.PoolMode: lambda member: nn.pool(X, 2, mode=member),
    nn.RoundMode: lambda member: nn.max_pool(X, 2, round_mode=member),
    nn.ResizeMethod: lambda member: nn.resize(X, 5, method=member),
    nn.CoordinateTransformMode: resize_by,
    nn.NearestMode: lambda member: nn.resize(np.arange(6.0), 9, method="nearest", nearest_mode=member, data_format="W"),
    nn.NormMode: lambda member: nn.fft(X, norm=member),
    nn.LshProjectionType: partial(nn.lsh_projection, W[0, 0], X),
}
# A number means the first enum where two are accepted, and a width as a padding.
WITHOUT_NUMBERS = (nn.NonLinearityType, nn.PoolMode, nn.PadMode)
# The first name means the other enum's member, and the second has two slopes in common use.
WITHOUT_NAMES = (nn.NonLinearityType.GELU, nn.NonLinearityType.HARD_SIGMOID)
# Groups of members that compute the same function of these inputs. All others must differ.
SYNONYMS = {
    nn.FwdConvAlg: [MEMBERS["FwdConvAlg"]],
    nn.BwdDataConvAlg: [MEMBERS["BwdDataConvAlg"]],
    nn.BwdFilterConvAlg: [MEMBERS["BwdFilterConvAlg"]],
    nn.AttentionAlg: [MEMBERS["AttentionAlg"]],
    nn.PoolingMode: ["MAX MAX_DETERMINISTIC"],
    nn.SoftmaxAlg: ["FAST ACCURATE"],
    nn.NonLinearityType: ["SOFTMAX SOFTMAX_STABLE"],
    nn.ActivationType: ["NO_ACTIVATION LINEAR", "SWISH SILU"],
    nn.ReduceMode: ["ASUM L1"],
    nn.Reduction: ["NONE UPDATE"],
    nn.PadMode: ["PAD VALID"],
    nn.NearestMode: ["NORMAL ROUND_HALF_UP"],
}


def spellings(member):
    yield member
    if member not in WITHOUT_NAMES:
        yield from (member.name, member.name.lower())
    if not isinstance(member, WITHOUT_NUMBERS):
        yield from (member.value, np.int64(member.value))


def test_these_are_all_the_public_enums():
    public = [value for value in map(partial(getattr, nn), nn.__all__) if isinstance(value, type(Enum))]
    assert set(public) == set(ENUMS) == set(CALLS)


@pytest.mark.parametrize("enum", ENUMS)
def test_names_and_numbers(enum):
    numbered = enumerate(MEMBERS[enum.__name__].split(), -1 if enum is nn.ResizeMethod else 0)
    assert [(member.value, member.name) for member in enum] == list(numbered)
    assert not issubclass(enum, int)
    assert pickle.loads(pickle.dumps(list(enum))) == list(enum)


@pytest.mark.parametrize("member", [member for member in EVERY_MEMBER if member.name not in SENTINELS], ids=repr)
def test_every_member_runs_however_it_is_spelled(member):
    first, *others = map(CALLS[type(member)], spellings(member))
    assert first.size
    assert np.isfinite(first).all()
    for other in others:
        np.testing.assert_array_equal(other, first, strict=True)


@pytest.mark.parametrize("enum", ENUMS)
def test_members_differ_unless_they_are_synonyms(enum):
    results = {member.name: CALLS[enum](member) * 1.0 for member in enum if member.name not in SENTINELS}
    for name, result in results.items():
        close = partial(np.allclose, result, rtol=0, atol=2e-5 * abs(result).max())
        same = {other for other, theirs in results.items() if theirs.shape == result.shape and close(theirs)}
        groups = [set(group.split()) for group in SYNONYMS.get(enum, [])]
        assert same == next((group for group in groups if name in group), {name})


@pytest.mark.parametrize("member", [member for member in EVERY_MEMBER if member.name in SENTINELS], ids=repr)
def test_sentinels_are_refused(member):
    for spelling in spellings(member):
        with pytest.raises(ValueError, match="must be one of"):
            CALLS[type(member)](spelling)


@pytest.mark.parametrize("enum", ENUMS)
def test_a_member_of_another_enum_is_never_read_by_its_number(enum):
    pairs = [{nn.PoolingMode, nn.PoolMode}, {nn.ActivationType, nn.NonLinearityType}]
    for other in ENUMS:
        if other is not enum and {enum, other} not in pairs:
            with pytest.raises(TypeError):
                CALLS[enum](other(0))


@pytest.mark.parametrize("enum", ENUMS)
def test_an_unknown_name_is_answered_with_the_valid_ones(enum):
    with pytest.raises(ValueError, match="nonsense") as refusal:
        CALLS[enum]("nonsense")
    for member in enum:
        if member not in WITHOUT_NAMES:
            assert (member.name.lower() in str(refusal.value).lower()) == (member.name not in SENTINELS)


def test_aliases():
    names = "Mean Max Min Prod Sum Sum_Square ASum All L2 L1 Log_Sum Log_Sum_Exp"
    for member, name in zip(nn.ReduceMode, names.split(), strict=True):
        assert nn.ReduceMode[f"Reduce_{name}"] is member
        assert CALLS[nn.ReduceMode](f"Reduce_{name}") == CALLS[nn.ReduceMode](member)
    assert nn.Reduction.sum is nn.Reduction.REDUCTION_SUM
    np.testing.assert_array_equal(CALLS[nn.Reduction]("sum"), CALLS[nn.Reduction](nn.Reduction.REDUCTION_SUM))


def test_non_linearities_print_and_parse():
    printed = "sigmoid|hard sigmoid|relu|tanh|gelu|swish|softmax|softmax (stable)|softmax (scaled, stable)"
    for member, text in zip(nn.NonLinearityType, printed.split("|"), strict=True):
        assert str(member) == text
        assert nn.NonLinearityType.parse(text) is nn.NonLinearityType.parse(member.name.lower()) is member
    with pytest.raises(ValueError, match=r"^Unsupported non-linearity type 'swash'"):
        nn.NonLinearityType.parse("swash")
