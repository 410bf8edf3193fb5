"""Whole networks: those that the onnx package bundles, ResNet-18 beside its frozen layers, and PyTorch's exports."""

import io
import math
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import numbanet as nn

from .network_cases import Weights, assert_close, example, resnet18_weights
from .onnx_cases import Graph, agrees_with_onnx_runtime, latest_program, operations_of

BUNDLED = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"
SMALL = ["densenet121", "inception_v1", "inception_v2", "resnet50", "shufflenet", "squeezenet"]
LARGE = [pytest.param(name, marks=pytest.mark.slow) for name in ("bvlc_alexnet", "vgg19", "zfnet512")]  # gigabytes


def permutations_between_convolutions(model):
    operations = operations_of(model)
    positions = [position for position, name in enumerate(operations) if name.startswith("conv")]
    return operations[positions[0] : positions[-1]].count("permute")


def randomise(graph):
    """Put random weights in place of the constant ones, and drop the softmax, which would hide most of an error."""
    random, shapes = np.random.default_rng(0), {tensor.name: tensor for tensor in graph.initializer}
    readers = {name: (node.op_type, position) for node in graph.node for position, name in enumerate(node.input)}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        shape, name = numpy_helper.to_array(shapes[node.input[0]]).tolist(), node.output[0]
        values = random.random(shape, np.float32) - 0.5
        if len(shape) > 1:
            values *= math.sqrt(18 / math.prod(shape[-1:] if readers[name][0] == "Reshape" else shape[1:]))
        elif readers[name] in (("BatchNormalization", 1), ("BatchNormalization", 4), ("Unsqueeze", 0)):
            values += 1
        graph.node.remove(node)
        graph.initializer.append(numpy_helper.from_array(values, name))
    if graph.node[-1].op_type == "Softmax":
        graph.node[-1].op_type = "Identity"


@pytest.mark.parametrize("name", SMALL + LARGE)
@pytest.mark.parametrize("weights", ["bundled", "random"])
def test_bundled_networks(name, weights):
    proto = onnx.load(BUNDLED / f"light_{name}.onnx")
    if weights == "random":
        proto.ir_version = 4  # from which an initializer need not be listed as an input
        randomise(proto.graph)
    model = agrees_with_onnx_runtime(proto, Weights().normal(1, 3, 224, 224))
    assert permutations_between_convolutions(model) == (16 if name == "shufflenet" else 0)  # its channel shuffles


def resnet18_graph(weights):
    g = Graph(x=("batch", 3, 64, 64))

    def conv_norm(x, conv, norm, stride=1):
        w = weights[f"{conv}.weight"]
        y = g.Conv(x, w, strides=[stride] * 2, pads=[w.shape[-1] // 2] * 4)
        names = ("weight", "bias", "running_mean", "running_var")
        return g.BatchNormalization(y, *[weights[f"{norm}.{name}"] for name in names])

    x = g.MaxPool(g.Relu(conv_norm("x", "conv1", "bn1", 2)), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in [f"layer{stage}.{index}" for stage in "1234" for index in "01"]:
        stride = 2 if f"{block}.downsample.0.weight" in weights else 1
        shortcut = conv_norm(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if stride == 2 else x
        y = g.Relu(conv_norm(x, f"{block}.conv1", f"{block}.bn1", stride))
        x = g.Relu(g.Add(conv_norm(y, f"{block}.conv2", f"{block}.bn2"), shortcut))
    g.Gemm(g.Flatten(g.GlobalAveragePool(x)), weights["fc.weight"], weights["fc.bias"], transB=1)
    return g.model()


def test_resnet18_runs_the_same_steps_as_its_frozen_layers():
    weights, x = resnet18_weights(Weights()), Weights().normal(1, 3, 64, 64)
    model = agrees_with_onnx_runtime(resnet18_graph(weights), x)
    plan = example("resnet").build_resnet(weights).freeze(x.shape)
    assert [step.kernel for step in latest_program(model).steps] == list(plan.kernels)
    assert len(latest_program(model).table.words) == len(plan._executable.table.words)
    assert_close(model(x)[0], plan(x), 1e-6)


def torch_networks():
    import torch
    from torch import nn as t
    from torch.nn.functional import interpolate

    def unit(inputs, outputs, kernel, activation, **options):
        conv = t.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False, **options)
        return t.Sequential(conv, t.BatchNorm2d(outputs), activation())

    class UNet(t.Module):
        def __init__(self):
            super().__init__()
            self.down = t.ModuleList(unit(*channels, 3, t.ReLU) for channels in ((3, 8), (8, 16), (16, 32)))
            self.up = t.ConvTranspose2d(32, 16, 2, stride=2)
            self.merge = t.ModuleList([unit(32, 8, 3, t.LeakyReLU), unit(16, 2, 1, t.Identity)])

        def forward(self, x):
            top = self.down[0](x)
            middle = self.down[1](torch.max_pool2d(top, 2))
            y = self.merge[0](torch.cat([middle, self.up(self.down[2](torch.max_pool2d(middle, 2)))], 1))
            y = interpolate(y, size=top.shape[2:], mode="bilinear", align_corners=True)
            return self.merge[1](torch.cat([top, y], 1)).softmax(1)

    class InvertedResidual(t.Module):
        def __init__(self, inputs, wide, outputs, kernel, stride, activation):
            super().__init__()
            depthwise = unit(wide, wide, kernel, activation, stride=stride, groups=wide)
            self.expand = t.Sequential(unit(inputs, wide, 1, activation), depthwise)
            self.excite = t.Sequential(t.Conv2d(wide, 8, 1), t.ReLU(), t.Conv2d(8, wide, 1), t.Hardsigmoid())
            self.project = unit(wide, outputs, 1, t.Identity)
            self.adds = inputs == outputs and stride == 1

        def forward(self, x):
            y = self.expand(x)
            y = self.project(y * self.excite(y.mean((2, 3), keepdim=True)))
            return x + y if self.adds else y

    torch.manual_seed(0)
    blocks = [(16, 32, 16, 3, 1, t.ReLU6), (16, 48, 24, 5, 2, t.Hardswish), (24, 72, 24, 5, 1, t.SiLU)]
    body = unit(3, 16, 3, t.Hardswish, stride=2), *[InvertedResidual(*block) for block in blocks]
    head = t.AdaptiveAvgPool2d(1), t.Flatten(), t.Linear(24, 32), t.Hardswish(), t.Dropout(), t.Linear(32, 10)
    return {"u-net": UNet(), "mobilenet": t.Sequential(*body, *head)}


@pytest.mark.torch
@pytest.mark.filterwarnings("ignore")  # the exporter's
@pytest.mark.parametrize("name", ["u-net", "mobilenet"])
@pytest.mark.parametrize("opset", [11, 13, 17, 20])
def test_networks_exported_by_pytorch(name, opset):
    import torch

    network, file = torch_networks()[name], io.BytesIO()
    for _ in range(30):  # gives batch norm real statistics
        network(torch.randn(4, 3, 16, 16))
    ports = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch", 2: "height", 3: "width"}}}
    torch.onnx.export(network.eval(), torch.zeros(1, 3, 16, 16), file, opset_version=opset, dynamo=False, **ports)
    model = nn.onnx.load(file.getvalue())
    for shape in ((1, 3, 32, 32), (3, 3, 20, 44)):
        x = torch.randn(shape)
        assert_close(model(x)[0], network(x).detach().numpy())
        assert permutations_between_convolutions(model) == 0
        assert "activation" not in operations_of(model)
