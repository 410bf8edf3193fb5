import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import numbanet as nn
from numbanet._core.operation import OPERATIONS
from tests.activation_references import assert_close, log_softmax, normal, numerical_gradient, softmax
from tests.formats import check_gradient

REDUCTIONS = ["mean", "sum", "none"]


def make_targets(shape, form):
    """Labels for classes along axis 1, their options, the same as probabilities, and how many count."""
    random = np.random.default_rng(1)
    labels = random.integers(0, shape[1], (shape[0], *shape[2:]))
    if form == "probabilities":
        weights = random.integers(0, 4, shape) / 4 ** int(np.log2(shape[1]))
        return weights, {}, weights, labels.size
    ignored = {"labels": None, "ignored class": 1, "ignored mark": -100}[form]
    if ignored:
        labels.flat[::3] = ignored
    one_hot = (labels[..., None] == np.arange(shape[1])) & (labels != ignored)[..., None]
    return labels, {"ignore_index": ignored}, np.moveaxis(one_hot, -1, 1), one_hot.sum()


FORMS = ["labels", "ignored class", "ignored mark", "probabilities"]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shape", [(1100, 7), (9, 3001), (2, 5, 3, 199)], ids=str)
def test_values_and_gradients(shape, form, reduction, dtype):
    logits = normal(shape, dtype)
    labels, options, p, count = make_targets(shape, form)
    options |= {"axis": 1, "reduction": reduction}
    losses = -(p * log_softmax(logits.astype(np.float64), 1)).sum(1)
    expected = {"none": losses, "sum": losses.sum(), "mean": losses.sum() / count}[reduction]
    assert_close(nn.cross_entropy(logits, labels, **options), expected, dtype)
    dy = normal(expected.shape, dtype, seed=2)
    weight = np.expand_dims(dy, 1) if dy.ndim else float(dy) / (count if reduction == "mean" else 1)
    gradient = (softmax(logits.astype(np.float64), 1) * p.sum(1, keepdims=True) - p) * weight
    assert_close(nn.cross_entropy_backward(logits, labels, dy, **options), gradient, dtype, abs(gradient).max())


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shape", [(5, 4), (2, 4, 3)], ids=str)
def test_finite_differences(shape, form, reduction):
    logits = normal(shape)
    labels, options, *_ = make_targets(shape, form)
    options |= {"axis": 1, "reduction": reduction}
    expected = numerical_gradient(lambda x: nn.cross_entropy(x, labels, **options), logits, 1)
    assert_allclose(nn.cross_entropy_backward(logits, labels, **options), expected, atol=1e-7)


def test_the_mean_of_nothing_is_zero():
    logits = np.full((2, 3), np.nan)
    assert nn.cross_entropy(logits, [5, 5], ignore_index=5) == 0
    assert_array_equal(nn.cross_entropy_backward(logits, [5, 5], ignore_index=5), np.zeros((2, 3)))
    assert nn.cross_entropy(np.ones((0, 3)), []) == 0
    assert nn.cross_entropy(np.ones((0, 3)), np.ones((0, 3))) == 0
    assert nn.cross_entropy(np.ones((3, 0)), np.ones((3, 0))) == 0
    assert nn.cross_entropy_backward(np.ones((0, 3)), []).shape == (0, 3)


def test_extreme_logits():
    assert_allclose(nn.cross_entropy(np.float32([3e9] * 4), 2), np.log(4), rtol=2e-7)
    assert nn.cross_entropy(np.float32([0, -200]), np.uint8(1)) == 200
    assert nn.cross_entropy([0, -np.inf], 1) == np.inf
    assert nn.cross_entropy([0, -np.inf], [1, 0]) == 0


@pytest.mark.parametrize("function", [nn.cross_entropy, nn.cross_entropy_backward])
@pytest.mark.parametrize(
    ("label", "ignored"),
    [(np.int8(3), None), (np.int32(-1), None), (np.int64(2**40), -100), (np.uint64(2**64 - 100), -100)],
)
def test_a_label_out_of_range_leaves_out_alone(function, label, ignored):
    logits, labels = np.ones((11, 3)), np.zeros(11, label.dtype)
    out = np.full_like(function(logits, labels), 7)
    labels[-1] = label
    with pytest.raises(ValueError, match="0 to 2"):
        function(logits, labels, ignore_index=ignored, out=out)
    assert (out == 7).all()


def test_plans():
    logits, labels = normal((4, 3), np.float32), [0, 2, 1, 1]
    expected = nn.cross_entropy(logits, labels)
    assert nn.plan(nn.cross_entropy, nn.Input((4, 3)), labels)(logits) == expected
    assert nn.plan(nn.cross_entropy, logits, nn.Input(4, "int32"))(np.int32(labels)) == expected
    with pytest.raises(ValueError, match="out of range"):
        nn.plan(nn.cross_entropy_backward, logits, [0, 0, 2**40, 0], nn.Input(()))(1)
    with pytest.raises(ValueError, match="out of range"):
        nn.plan(nn.cross_entropy, nn.Input(logits.shape, logits.dtype), [0, 0, 2**40, 0])(logits)


@pytest.mark.parametrize(
    ("labels", "options", "error", "message"),
    [
        ([0.0, 1.0], {}, TypeError, "must be integers"),
        ([0, 1, 2], {}, ValueError, r"class labels of shape \(2,\) or probabilities of shape \(2, 3\)"),
        ([0, 1], {"reduction": "update"}, ValueError, "sum, mean, none"),
        ([0, 1], {"ignore_index": 0.5}, TypeError, "ignore_index"),
        (np.ones((2, 3)), {"ignore_index": 0}, ValueError, "not to probabilities"),
        ([0, 1], {"dy": [1, 1]}, ValueError, "one number"),
    ],
)
def test_refusals(labels, options, error, message):
    with pytest.raises(error, match=message):
        nn.cross_entropy_backward(np.ones((2, 3)), labels, **options)


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_the_gradient_rule_covers_probabilities(reduction):
    logits, labels = np.random.default_rng(0).random((2, 3, 4, 5))
    operation, options = OPERATIONS["cross_entropy"], {"axis": -2, "reduction": reduction, "ignore_index": None}
    check_gradient(operation.function, {"logits": logits, "labels": labels}, **options)

    def gradients(logits, labels):
        y = nn.cross_entropy(logits, labels, **options)
        return list(operation.gradient(y, y, logits=logits, labels=labels, **options).values())

    plan = nn.plan(gradients, *[nn.Input((None,) * 3, np.float64)] * 2)
    assert_allclose(plan(logits, labels), gradients(logits, labels), rtol=1e-12)
