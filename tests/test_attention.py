"""Attention and its gradients, against their formulas in float64."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import numbanet as nn
from numbanet._ops.attention.functions import attention_score_gradient, general_attention

from .operations import assert_near, assert_same_bits

every_algorithm = pytest.mark.parametrize("algorithm", nn.AttentionAlg, ids=lambda algorithm: algorithm.name)
few_and_many = pytest.mark.parametrize("queries", [2, 70])  # which have different kernels


def scores_of(q, k, mask=None, diagonal=None, scale=None, cap=0, fill=-np.inf):
    scores = q.astype(float) @ np.repeat(k, q.shape[1] // k.shape[1], 1).swapaxes(2, 3)
    scores *= q.shape[3] ** -0.5 if scale is None else scale
    scores = cap * np.tanh(scores / cap) if cap else scores
    if mask is not None:
        scores = np.where(mask, scores, fill) if mask.dtype == bool else scores + mask
    return scores if diagonal is None else np.where(np.tri(*scores.shape[2:], diagonal, bool), scores, -np.inf)


def weights_of(scores, plain=False):
    with np.errstate(invalid="ignore"):
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        weights /= weights.sum(-1, keepdims=True)
    return weights if plain else np.where(np.isneginf(scores).all(-1, keepdims=True), 0, weights)


def reference(q, k, v, plain=False, **options):
    return weights_of(scores_of(q, k, **options), plain) @ np.repeat(v, q.shape[1] // v.shape[1], 1)


def reference_gradients(q, k, v, dy, **options):
    """dq, dk, dv and the gradient of the scores."""
    group, scale = q.shape[1] // k.shape[1], options.get("scale") or q.shape[3] ** -0.5
    p, dp = weights_of(scores_of(q, k, **options)), dy.astype(float) @ np.repeat(v, group, 1).swapaxes(2, 3)
    ds = p * (dp - (p * dp).sum(-1, keepdims=True))
    dk, dv = scale * ds.swapaxes(2, 3) @ q, p.swapaxes(2, 3) @ dy
    dk, dv = (x.reshape(*k.shape[:2], group, *x.shape[2:]).sum(2) for x in (dk, dv))
    return scale * ds @ np.repeat(k, group, 1), dk, dv, ds


def arrays(queries, keys, depth=8, value_depth=8, heads=2, group=1, batch=1, dtype="float32", seed=0):
    """q, k, v and dy."""
    random, rows = np.random.default_rng(seed), (heads * group, queries)
    shapes = (*rows, depth), (heads, keys, depth), (heads, keys, value_depth), (*rows, value_depth)
    return [random.standard_normal((batch, *shape)).astype(dtype) for shape in shapes]


@st.composite
def calls(draw):
    lengths = st.integers(1, 6) | st.integers(7, 140) | st.sampled_from([64, 96, 97, 256, 300])
    depths = st.integers(1, 40) | st.sampled_from([64, 65, 150])
    queries, keys, heads, group, batch = draw(lengths), draw(lengths), *[draw(st.integers(1, n)) for n in (2, 5, 2)]
    seed = draw(st.integers(0, 99))
    q, k, v, dy = arrays(queries, keys, draw(depths), draw(depths), heads, group, batch, seed=seed)
    shape = [size if draw(st.booleans()) else 1 for size in (batch, heads * group, queries, keys)]
    noise = np.random.default_rng(seed).standard_normal(shape[draw(st.integers(0, 4)) :], np.float32)
    padding = np.arange(keys) < draw(st.integers(0, keys))
    masks = [None, np.array(noise), np.array(noise > 0), np.where(noise > 1, noise, -np.inf), padding]
    causal = draw(st.sampled_from([False, "top_left", "bottom_right"]))
    diagonal = {False: None, "top_left": 0, "bottom_right": keys - queries}[causal]
    options = {"mask": masks[draw(st.integers(0, 4))], "scale": draw(st.sampled_from([None, -0.3]))}
    return (q, k, v, dy), options, causal, diagonal


def check_call(call, algorithm, data_format, dtype="float32", tolerance=1e-5):
    given, options, causal, diagonal = call
    q, k, v, dy = given = [x.astype(dtype) for x in given]
    expected = reference(q, k, v, diagonal=diagonal, **options)
    *gradients, ds = reference_gradients(q, k, v, dy, diagonal=diagonal, **options)
    order = (0, 1, 2, 3) if data_format == "BHSD" else (0, 2, 1, 3)
    given = [x.transpose(order) for x in given]
    options = options | {"causal": causal, "data_format": data_format, "algorithm": algorithm}
    actual = nn.attention(*given[:3], **options), *nn.attention_backward(*given, **options)
    assert {x.dtype.name for x in actual} == {dtype}
    assert_near([x.transpose(order) for x in actual], [expected, *gradients], tolerance)
    if options["mask"] is not None:
        assert_near([attention_score_gradient(*given, **options)], [ds], tolerance)


@settings(derandomize=True, database=None, deadline=None, max_examples=120)
@given(calls(), st.sampled_from(nn.AttentionAlg), st.sampled_from(["BHSD", "BSHD"]))
def test_any_call_agrees_with_the_formulas(call, algorithm, data_format):
    check_call(call, algorithm, data_format)


@settings(derandomize=True, database=None, deadline=None, max_examples=30)
@given(calls(), st.sampled_from(nn.AttentionAlg))
def test_float64_has_all_its_digits(call, algorithm):
    check_call(call, algorithm, "BHSD", "float64", 1e-13)


def means(values, queries, function=nn.attention, **options):
    """With queries of 0, a result is the mean of the values that its query sees."""
    v = np.array(values, np.float32).reshape(1, 1, -1, 1)
    return function(np.zeros((1, 1, queries, 1), np.float32), np.ones_like(v), v, **options).ravel().tolist()


@every_algorithm
@pytest.mark.parametrize("hidden", [False, -np.inf])
def test_a_query_that_sees_no_key_gives_zeros(hidden, algorithm):
    mask = np.array([[hidden is False] * 2, [hidden] * 2])
    assert means([10, 30], 2, mask=mask, algorithm=algorithm) == [20, 0]
    q, k, v, dy = arrays(2, 2)
    gradients = nn.attention_backward(q, k, v, dy, mask=mask, algorithm=algorithm)
    assert_near(gradients, reference_gradients(q, k, v, dy, mask=mask)[:3], 1e-6)
    assert not gradients[0][:, :, 1].any()
    assert means([10, 30], 2, mask=[False, True], causal=True, algorithm=algorithm) == [0, 30]


@every_algorithm
def test_causality_needs_a_corner_when_the_lengths_differ(algorithm):
    assert means([10, 20, 60, 110], 2, causal="top_left", algorithm=algorithm) == [10, 15]
    assert means([10, 20, 60, 110], 2, causal="bottom_right", algorithm=algorithm) == [30, 50]
    assert means([10, 20], 4, causal="bottom_right", algorithm=algorithm) == [0, 0, 10, 15]
    with pytest.raises(ValueError, match=r"top_left.*bottom_right"):
        means([10, 20, 60, 110], 2, causal=True)


@every_algorithm
@few_and_many
def test_wholly_masked_blocks_give_no_nan(queries, algorithm):
    mask = np.isin(np.arange(2100), [1030, 1040])
    assert means(range(2100), queries, mask=mask, algorithm=algorithm) == [1035] * queries
    assert means(range(2100), queries, general_attention, mask=mask, plain=True) == [1035] * queries


@few_and_many
def test_the_cap_comes_before_the_mask(queries):
    assert means([7, 900], queries, general_attention, mask=np.array([0, -np.inf]), cap=1) == [7] * queries
    q, k, v, _ = arrays(queries, 200)
    options = {"mask": k[0, 0, :, 0], "cap": 0.7, "diagonal": 110}
    assert_near([general_attention(q, k, v, **options)], [reference(q, k, v, **options)], 1e-5)


@few_and_many
def test_a_finite_mask_hides_nothing(queries):
    lowest = np.finfo(np.float32).min
    assert means([10, 30], queries, mask=np.full(2, lowest)) == [20] * queries
    assert means([10, 30], queries, mask=np.array([lowest, -np.inf])) == [10] * queries
    assert means([10, 30], queries, general_attention, mask=np.zeros(2, bool), fill=lowest) == [20] * queries


@every_algorithm
@few_and_many
def test_large_scores_do_not_overflow(queries, algorithm):
    q, k, v, _ = arrays(queries, 600)
    q, k = np.round(q * 8), np.round(k * np.linspace(1, 30, 600, dtype=np.float32)[:, None])  # the peak keeps rising
    assert_near([nn.attention(q, k, v, scale=1, algorithm=algorithm)], [reference(q, k, v, scale=1)], 1e-5)


@every_algorithm
@few_and_many
@pytest.mark.parametrize("junk", [np.nan, np.inf])
@pytest.mark.parametrize("dtype", [bool, np.float32])
def test_what_is_hidden_may_hold_anything(queries, algorithm, junk, dtype):
    q, k, v, dy = arrays(queries, 150)
    mask = (np.arange(150) % 7 > 0) & (np.arange(queries) > 0)[:, None]
    options = {"mask": mask if dtype is bool else np.where(mask, 0, -np.inf)}
    expected = reference(q, k, v, **options), *reference_gradients(q, k, v, dy, **options)[:3]
    q[:, :, 0] = dy[:, :, 0] = k[:, :, ::7] = v[:, :, ::7] = junk
    options["algorithm"] = algorithm
    assert_near([nn.attention(q, k, v, **options), *nn.attention_backward(q, k, v, dy, **options)], expected, 1e-5)


@every_algorithm
@pytest.mark.parametrize("length", [4, 150])
def test_nan_reaches_only_the_queries_that_see_it(length, algorithm):
    q, k, v, _ = arrays(length, length, heads=3)
    q[0, 0, 1, 0] = k[0, 1, 2, 0] = v[0, 2, 3, 5] = np.nan
    expected = np.zeros(v.shape, bool)
    expected[0, 0, 1] = expected[0, 1, 2:] = expected[0, 2, 3:, 5] = True
    np.testing.assert_array_equal(np.isnan(nn.attention(q, k, v, causal=True, algorithm=algorithm)), expected)


@few_and_many
@pytest.mark.parametrize("dtype", [bool, np.float32])
def test_the_plain_form_has_the_nan_of_the_bare_formula(queries, dtype):
    q, k, v, _ = arrays(queries, 300, heads=3)
    mask = (np.arange(300) < 20) & (np.arange(queries) > 0)[:, None]
    mask = mask if dtype is bool else np.where(mask, 0, -np.inf)
    k[0, 1, 290, 0] = v[0, 2, 290, 5] = np.nan
    assert_near([general_attention(q, k, v, mask, plain=True)], [reference(q, k, v, plain=True, mask=mask)], 1e-5)


@pytest.mark.parametrize("low", [-np.inf, -1e35])
@pytest.mark.parametrize("spoiled", ["", "padding", "k", "v", "huge"])
def test_the_plain_form_skips_a_faint_block_only_where_it_adds_nothing(low, spoiled):
    q, k, v = np.random.default_rng(0).standard_normal((3, 1, 1, 300, 8), np.float32)
    mask = np.where(np.tri(300, dtype=bool), np.float32(0), np.float32(low))
    if spoiled == "padding":
        mask[:, :5] = low
    elif spoiled == "huge":
        q[..., 3, :] = k[..., 290, :] = 1e18
    elif spoiled:
        {"k": k, "v": v}[spoiled][..., 290, 2] = np.nan
    with np.errstate(invalid="ignore"):
        expected = nn.softmax(q @ k.mT + mask) @ v
    np.testing.assert_allclose(general_attention(q, k, v, mask, scale=1, plain=True), expected, atol=1e-5)


@few_and_many
def test_a_softmax_of_nan_can_be_cleared(queries):
    q, k, v, _ = arrays(queries, 300, heads=3)
    q[0, 0, 1, 0], k[0, 1, 290, 0], mask = np.nan, np.inf, (np.arange(queries) > 0)[:, None]
    expected = np.nan_to_num(weights_of(scores_of(q, k, mask), plain=True)) @ v
    assert_near([general_attention(q, k, v, mask, plain=True, clears_nan=True)], [expected], 1e-5)


def test_a_joined_projection_is_read_and_the_heads_are_joined_without_a_copy():
    def block(x):
        q, k, v = (part.reshape(2, 50, 3, 8).swapaxes(1, 2) for part in np.split(x, 3, -1))
        return nn.attention(q, k, v, causal=True).swapaxes(1, 2).reshape(2, 50, 24)

    x = np.random.default_rng(0).standard_normal((2, 50, 72), np.float32)
    plan = nn.plan(block, nn.Input(x.shape))
    assert len(plan.kernels) == 1
    assert_same_bits([plan(x)], [block(x)])


@few_and_many
def test_views_of_any_strides(queries):
    def odd(q, k, v, mask):
        v = np.broadcast_to(v[..., :1], v.shape)
        return nn.attention(q[:, ::-1, ::-1], k.swapaxes(2, 3), v[:, :, ::-1], mask=mask.T)

    q, k, v, _ = arrays(queries, 8)
    given = q, k, v, q[0, 0].T > 0
    assert_same_bits([nn.plan(odd, *[nn.Input(x.shape, x.dtype) for x in given])(*given)], [odd(*given)])


@pytest.mark.parametrize("function", [nn.attention, nn.attention_backward])
def test_memory_grows_with_the_length_and_not_its_square(function):
    def workspace(length):
        inputs = [nn.Input((1, 2, length, 64))] * (3 if function is nn.attention else 4)
        return nn.plan(function, *inputs, mask=nn.Input((length, length), bool), algorithm="tiled").workspace_bytes

    assert workspace(1 << 15) <= 8 * workspace(1 << 12)


def test_empty_axes():
    assert_same_bits([nn.attention(*arrays(3, 0)[:3])], [np.zeros((1, 2, 3, 8), np.float32)])
    assert not any(x.any() for x in nn.attention_backward(*arrays(0, 3)))
    for queries in 2, 70:
        q, k, v, dy = arrays(queries, 5, depth=0)
        assert_near([nn.attention(q, k, v)], [reference(q, k, v, scale=1)], 1e-6)
        assert_near(nn.attention_backward(q, k, v, dy), reference_gradients(q, k, v, dy, scale=1)[:3], 1e-6)


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"q": np.ones((4, 3, 8))}, ValueError, "needs 4 axes"),
        ({"q": np.ones((1, 3, 3, 8))}, ValueError, "must divide"),
        ({"q": np.ones((1, 2, 3, 7))}, ValueError, "depth must be the same"),
        ({"v": np.ones((1, 2, 4, 8))}, ValueError, "only their depth"),
        ({"mask": np.ones((5, 3))}, ValueError, "does not broadcast"),
        ({"mask": np.ones((3, 5), int)}, TypeError, "boolean.*float"),
        ({"causal": "left"}, ValueError, "top_left"),
        ({"data_format": "NCHW"}, ValueError, "BHSD"),
        ({"algorithm": "flash"}, ValueError, "tiled"),
    ],
)
def test_bad_calls_are_explained(changes, error, words):
    with pytest.raises(error, match=words):
        nn.attention(**dict(zip("qkv", arrays(3, 5))) | changes)


@pytest.mark.torch
def test_pytorch_agrees():
    import torch

    *inputs, dy = arrays(130, 130, 64, 64, group=3)
    tensors = [torch.tensor(x, requires_grad=True) for x in inputs]
    y = torch.nn.functional.scaled_dot_product_attention(*tensors, is_causal=True, enable_gqa=True)
    expected = [x.detach().numpy() for x in (y, *torch.autograd.grad(y, tensors, torch.tensor(dy)))]
    assert_near([nn.attention(*inputs, causal=True), *nn.attention_backward(*inputs, dy, causal=True)], expected, 1e-5)
