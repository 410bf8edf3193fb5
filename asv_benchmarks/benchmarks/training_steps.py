"""numbanet's training steps: loss, gradients and update as one plan, and the residual network as layers too."""

import itertools
from functools import partial

import numpy as np

import numbanet as nn
from numbanet.layers import Activation, BatchNorm, Conv, Dense, GlobalPooling, Parallel, Sequential

from . import training
from .problem import Problem
from .training import Arrays, Step


def _dense(p: Arrays, name: str, x):
    return nn.matmul(x, p[f"{name}.w"], p[f"{name}.bias"], transpose_b=True)


def _residual_loss(p: Arrays, x, labels):
    statistics = {}

    def convolved(name, x, stride):
        y = nn.conv(x, p[f"{name}.w"], stride=stride, padding=p[f"{name}.w"].shape[-1] // 2)
        y, mean, var = nn.batch_norm_training(y, p[f"{name}.scale"], p[f"{name}.shift"])
        statistics[name] = np.stack([mean, var / (1 - len(var) / y.size)])
        return y

    logits = training.residual_network(x, convolved=convolved, relu=nn.relu, dense=partial(_dense, p))
    return nn.cross_entropy(logits, labels), statistics


def _sgd_step(p: Arrays, velocities: Arrays, running: Arrays, x, labels, count):
    (loss, statistics), gradients = nn.value_and_grad(_residual_loss, has_aux=True)(p, x, labels)
    velocities = {name: training.MOMENTUM * velocities[name] + gradients[name] for name in p}
    running = {name: old + training.NORM_MOMENTUM * (statistics[name] - old) for name, old in running.items()}
    return loss, {name: p[name] - training.SGD_RATE * velocities[name] for name in p}, velocities, running


def _transformer_loss(p: Arrays, x, labels):
    def norm(name, x):
        return nn.layer_norm(x, p[f"{name}.scale"], p[f"{name}.shift"])

    def attend(qkv):
        return nn.attention(qkv[:, :, 0], qkv[:, :, 1], qkv[:, :, 2], causal=True, data_format="BSHD")

    logits = training.transformer(x, norm=norm, dense=partial(_dense, p), attend=attend, gelu=nn.gelu)
    return nn.cross_entropy(logits, labels)


def _adam_step(p: Arrays, means: Arrays, squares: Arrays, x, labels, count):
    (loss, gradients), (a, b) = nn.value_and_grad(_transformer_loss)(p, x, labels), training.BETAS
    means = {name: a * means[name] + (1 - a) * gradients[name] for name in p}
    squares = {name: b * squares[name] + (1 - b) * gradients[name] ** 2 for name in p}
    rate, bias = training.ADAM_RATE / (1 - a**count), 1 - b**count
    p = {name: p[name] - rate * means[name] / (np.sqrt(squares[name] / bias) + training.ADAM_EPS) for name in p}
    return loss, p, means, squares


def _inputs(arrays: Arrays) -> dict[str, nn.Input]:
    return {name: nn.Input(array.shape) for name, array in arrays.items()}


def planned(problem: Problem) -> Step:
    p, (x, labels), counts = training.first_weights(problem), training.batch(problem), itertools.count(1)
    zeros = {name: np.zeros_like(array) for name, array in p.items()}
    scales = {name.removesuffix(".scale"): array for name, array in p.items() if name.endswith(".scale")}
    running = {name: np.stack([0 * ones, ones]) for name, ones in scales.items()}
    function, state = (_sgd_step, [p, zeros, running]) if x.ndim == 4 else (_adam_step, [p, zeros, zeros])
    plan = nn.plan(function, *map(_inputs, state), nn.Input(x.shape), nn.Input(labels.shape, "int64"), nn.Input(()))

    def step() -> float:
        loss, *state[:] = plan(*state, x, labels, np.array(next(counts), np.float32))
        return float(loss)

    return step


def layers(problem: Problem) -> Step:
    p, (x, labels) = training.first_weights(problem), training.batch(problem)

    def convolved(name: str, stride: int = 1) -> Sequential:
        w, ones, zeros = (p[f"{name}.{part}"] for part in ("w", "scale", "shift"))
        return Sequential(Conv(w, stride=stride, padding=w.shape[-1] // 2), BatchNorm(ones, zeros, zeros, ones))

    def block(n: int) -> Sequential:
        body = Sequential(convolved(f"{n}.first", 2 if n else 1), Activation("relu"), convolved(f"{n}.second"))
        return Sequential(Parallel(body, convolved(f"{n}.skip", 2) if n else Sequential()), Activation("relu"))

    blocks, head = map(block, range(len(training.WIDTHS))), Dense(p["head.w"], p["head.bias"])
    network = Sequential(
        convolved("stem"), Activation("relu"), *blocks, GlobalPooling(keepdims=False), head, data_format="NHWC"
    )
    velocities = list(map(np.zeros_like, network.params))

    def step() -> float:
        logits = network(nn.permute(x, (0, 2, 3, 1)), training=True)
        _, gradients = network.backward(nn.cross_entropy_backward(logits, labels))
        for param, velocity, gradient in zip(network.params, velocities, gradients):
            velocity *= training.MOMENTUM
            velocity += gradient
            param -= training.SGD_RATE * velocity
        return float(nn.cross_entropy(logits, labels))

    return step
