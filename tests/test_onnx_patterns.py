"""Transformers' layers, as each exporter spells them, run as a few steps and give what ONNX Runtime gives."""

import io

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from .onnx_cases import Graph, agrees_with_onnx_runtime, latest_program, operations_of

F, RANDOM = np.float32, np.random.default_rng(0)
WIDTH, HEADS, DEPTH = 24, 3, 8


def normal(*shape):
    return RANDOM.standard_normal(shape, F)


def sentences(batch, length):
    """The last is padded, and the one before it is nothing but padding."""
    mask = np.ones((batch, length), F)
    mask[-1, length // 2 :], mask[-2] = 0, 0
    return normal(batch, length, WIDTH), mask


def main_steps(model):
    """Without those that prepare the mask."""
    titles = [step.label.title for step in latest_program(model).steps]
    return [title for title in titles if title not in ("multiply", "where", "not_equal", "cast")]


class Spelling:
    """An encoder layer as in files from before opset 17: everything is spelled out, and the mask is finite."""

    opset = 11

    def __init__(self):
        self.g = g = Graph(self.opset, x=["batch", "length", WIDTH], mask=["batch", "length"])
        self.batch, self.length = (g.Gather(g.Shape("x"), [axis]) for axis in (0, 1))

    def reshape(self, x, *sizes):
        return self.g.Reshape(x, self.g.Concat(*[n if isinstance(n, str) else [n] for n in sizes], axis=0))

    def dense(self, x):
        return self.g.Add(normal(WIDTH), self.g.MatMul(x, normal(WIDTH, WIDTH) / 5))

    def heads(self, x, order=(0, 2, 1, 3)):
        return self.g.Transpose(self.reshape(self.dense(x), self.batch, self.length, HEADS, DEPTH), perm=order)

    def mask(self):
        return self.reshape("mask", self.batch, 1, 1, self.length)

    def weights(self, x):
        g = self.g
        scores = g.Div(g.MatMul(self.heads(x), self.heads(x, (0, 2, 3, 1))), F(DEPTH**0.5))
        return g.Softmax(g.Add(scores, g.Mul(g.Sub(F(1), self.mask()), np.finfo(F).min)), axis=3)

    def norm(self, x):
        g = self.g
        centred = g.Sub(x, g.ReduceMean(x, axes=[-1]))
        spread = g.Sqrt(g.Add(g.ReduceMean(g.Pow(centred, F(2)), axes=[-1]), F(1e-12)))
        return g.Add(g.Mul(g.Div(centred, spread), normal(WIDTH)), normal(WIDTH))

    def gelu(self, x):
        g = self.g
        return g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, F(2**0.5))), F(1))), F(0.5))

    def model(self):
        g = self.g
        mixed = g.Transpose(g.MatMul(self.weights("x"), self.heads("x")), perm=(0, 2, 1, 3))
        x = self.norm(g.Add(self.dense(self.reshape(mixed, self.batch, self.length, WIDTH)), "x"))
        return g.model(g.Add(self.dense(self.gelu(self.dense(x))), x))


class Traced(Spelling):
    """By PyTorch's older exporter, with an RMS norm. It scales both q and k, and clears the NaN of masked rows."""

    opset = 14

    def keys(self, x):
        return self.heads(x, (0, 2, 3, 1))

    def weights(self, x):
        g, root = self.g, F(DEPTH**-0.25)
        mask = g.Where(g.Cast(self.mask(), to=TensorProto.BOOL), F(0), F(-np.inf))
        weights = g.Softmax(g.Add(g.MatMul(g.Mul(self.heads(x), root), g.Mul(self.keys(x), root)), mask), axis=-1)
        return g.Where(g.IsNaN(weights), F([0]), weights)

    def norm(self, x):
        g = self.g
        spread = g.Sqrt(g.Add(g.ReduceMean(g.Pow(x, F(2)), axes=[-1]), F(1e-6)))
        return g.Mul(normal(WIDTH), g.Mul(g.Cast(x, to=TensorProto.FLOAT), g.Div(F(1), spread)))

    def gelu(self, x):
        g = self.g
        inner = g.Mul(g.Add(x, g.Mul(g.Pow(x, F(3)), F(0.044715))), F((2 / np.pi) ** 0.5))
        return g.Mul(g.Mul(x, F(0.5)), g.Add(g.Tanh(inner), F(1)))


class Exported(Traced):
    """By the newer one, which transposes k with batch and heads joined, and writes a product as a Gemm."""

    opset = 20

    def dense(self, x):
        y = self.g.Gemm(self.g.Reshape(x, [-1, WIDTH]), normal(WIDTH, WIDTH) / 5, normal(WIDTH), transB=1)
        return self.reshape(y, self.batch, self.length, WIDTH)

    def keys(self, x):
        swapped = self.g.Transpose(self.reshape(self.heads(x), -1, self.length, DEPTH), perm=(0, 2, 1))
        return self.reshape(swapped, self.batch, HEADS, DEPTH, self.length)

    def norm(self, x):
        return self.g.LayerNormalization(x, normal(WIDTH), normal(WIDTH))

    def gelu(self, x):
        return self.g.Gelu(x)


@pytest.mark.parametrize(("spelling", "norm"), [(Spelling, "layer"), (Traced, "rms"), (Exported, "layer")])
def test_an_encoder_layer_is_six_steps(spelling, norm):
    proto = spelling().model()
    for shape in (3, 9), (2, 70):
        model = agrees_with_onnx_runtime(proto, *sentences(*shape))
        assert main_steps(model) == ["matmul", "attention", "matmul", f"{norm}_norm", "matmul", "matmul"]


def test_an_instance_norm_between_reshapes_is_a_group_norm():
    g = Graph(17, x=["batch", 6, "height", "width"])
    groups = g.InstanceNormalization(g.Reshape("x", [0, 3, -1]), np.ones(3, F), np.zeros(3, F))
    y = g.Add(g.Mul(g.Reshape(groups, g.Shape("x")), normal(6, 1, 1)), normal(6, 1, 1))
    model = agrees_with_onnx_runtime(g.model(g.Mul(y, g.Sigmoid(y))), normal(2, 6, 4, 5))
    assert operations_of(model) == ["group_norm"]


@pytest.mark.torch
@pytest.mark.filterwarnings("ignore")  # the exporters'
@pytest.mark.parametrize("options", [{"dynamo": False, "opset_version": 14}, {"dynamo": True}], ids=["older", "newer"])
def test_a_layer_exported_by_pytorch(options):
    import torch

    class Layer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = torch.nn.LayerNorm(WIDTH)
            self.q, self.k, self.v, self.out = (torch.nn.Linear(WIDTH, WIDTH) for _ in range(4))

        def forward(self, x, mask):
            heads = [f(self.norm(x)).unflatten(-1, (HEADS, DEPTH)).transpose(1, 2) for f in (self.q, self.k, self.v)]
            y = torch.nn.functional.scaled_dot_product_attention(*heads, mask[:, None, None] > 0)
            return torch.nn.functional.gelu(self.out(y.transpose(1, 2).flatten(2)))

    arrays, file = sentences(3, 9), io.BytesIO()
    exported = torch.onnx.export(Layer().eval(), tuple(map(torch.from_numpy, arrays)), file, **options)
    proto = exported.model_proto if exported else onnx.load_from_string(file.getvalue())
    assert main_steps(agrees_with_onnx_runtime(proto, *arrays))[-2:] == ["attention", "matmul"]
