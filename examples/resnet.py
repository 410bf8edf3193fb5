"""ResNets as layers, from weights under the names that timm and torchvision give them."""

from itertools import count, takewhile

import numpy as np

from numbanet.layers import Activation, BatchNorm, Conv, Dense, GlobalPooling, Parallel, Pooling, Sequential


def build_resnet(weights: dict[str, np.ndarray]) -> Sequential:
    """A ResNet of any depth, for NCHW images. Its blocks are read off the names of the weights."""

    def numbered(pattern, start=0):
        return list(takewhile(lambda number: f"{pattern.format(number)}.weight" in weights, count(start)))

    def conv_norm(conv, norm, stride=1):
        w = weights[f"{conv}.weight"]
        statistics = [weights[f"{norm}.{name}"] for name in ("weight", "bias", "running_mean", "running_var")]
        return [Conv(w, stride=stride, padding=w.shape[-1] // 2), BatchNorm(*statistics)]

    def block(name, stride):
        numbers, body = numbered(name + ".conv{}", 1), []
        for number in numbers:  # the last convolution but one has the stride
            body += conv_norm(f"{name}.conv{number}", f"{name}.bn{number}", stride if number == numbers[-2] else 1)
            body.append(Activation("relu"))
        projects = f"{name}.downsample.0.weight" in weights
        shortcut = conv_norm(f"{name}.downsample.0", f"{name}.downsample.1", stride) if projects else []
        return Sequential(Parallel(Sequential(*body[:-1]), Sequential(*shortcut)), body[-1])

    blocks = [
        block(f"layer{stage}.{index}", stride=2 if stage > 1 and index == 0 else 1)
        for stage in (1, 2, 3, 4)
        for index in numbered(f"layer{stage}.{{}}.conv1")
    ]
    return Sequential(
        *conv_norm("conv1", "bn1", stride=2),
        Activation("relu"),
        Pooling(3, stride=2, padding=1),
        *blocks,
        GlobalPooling(keepdims=False),
        Dense(weights["fc.weight"], weights["fc.bias"]),
    )
