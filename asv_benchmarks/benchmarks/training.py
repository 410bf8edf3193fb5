"""Two networks that are trained: their first weights, their batch, and numbanet's step as a plan and as layers."""

import math
from collections.abc import Callable

import numpy as np

from .measure import Case
from .problem import Problem, normal

WIDTHS, CLASSES = (32, 64, 128), 10  # each residual block but the first halves the image
BLOCKS, HEADS = 2, 4
SGD_RATE, MOMENTUM, NORM_MOMENTUM = 0.01, 0.9, 0.1
ADAM_RATE, BETAS, ADAM_EPS = 1e-3, (0.9, 0.999), 1e-8
CHECKED_STEPS = 3

Arrays = dict[str, np.ndarray]
Step = Callable[[], float]


def first_weights(problem: Problem) -> Arrays:
    """Laid out as PyTorch's."""
    random, (shape,), weights = np.random.default_rng(0), problem.shapes, {}

    def add(name: str, *shape: int, bias: bool = False) -> None:
        weights[f"{name}.w"] = random.standard_normal(shape, np.float32) / math.sqrt(math.prod(shape[1:]))
        if bias:
            weights[f"{name}.bias"] = np.zeros(shape[0], np.float32)

    def add_norm(name: str, width: int) -> None:
        weights.update({f"{name}.scale": np.ones(width, np.float32), f"{name}.shift": np.zeros(width, np.float32)})

    if problem.operation == "transformer":
        width = shape[-1]
        for block in range(BLOCKS):
            for name, (outputs, inputs) in {"qkv": (3, 1), "out": (1, 1), "up": (4, 1), "down": (1, 4)}.items():
                add(f"{block}.{name}", outputs * width, inputs * width, bias=True)
            add_norm(f"{block}.first", width)
            add_norm(f"{block}.second", width)
        add_norm("last", width)
        add("head", width, width, bias=True)
        return weights
    convolutions = {"stem": (WIDTHS[0], shape[1], 3)}
    for block, (before, width) in enumerate(zip((WIDTHS[0], *WIDTHS), WIDTHS)):
        convolutions |= {f"{block}.first": (width, before, 3), f"{block}.second": (width, width, 3)}
        convolutions |= {f"{block}.skip": (width, before, 1)} if block else {}
    for name, (filters, channels, kernel) in convolutions.items():
        add(name, filters, channels, kernel, kernel)
        add_norm(name, filters)
    add("head", CLASSES, WIDTHS[-1], bias=True)
    return weights


def batch(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    (shape,), random = problem.shapes, np.random.default_rng(1)
    is_image = problem.operation == "residual_network"
    labels = random.integers(CLASSES, size=shape[0]) if is_image else random.integers(shape[-1], size=shape[:-1])
    return normal(shape, 0, np.dtype(np.float32)), labels


def residual_network(x, *, convolved, relu, dense):
    """`convolved` includes the batch norm. Each library brings its own operations."""
    x = relu(convolved("stem", x, 1))
    for block in range(len(WIDTHS)):
        y = convolved(f"{block}.second", relu(convolved(f"{block}.first", x, 2 if block else 1)), 1)
        x = relu(y + (convolved(f"{block}.skip", x, 2) if block else x))
    return dense("head", x.mean((2, 3)))


def transformer(x, *, norm, dense, attend, gelu):
    for block in range(BLOCKS):
        qkv = dense(f"{block}.qkv", norm(f"{block}.first", x)).reshape(*x.shape[:2], 3, HEADS, -1)
        x = x + dense(f"{block}.out", attend(qkv).reshape(x.shape))
        x = x + dense(f"{block}.down", gelu(dense(f"{block}.up", norm(f"{block}.second", x))))
    return dense("head", norm("last", x))


def as_case(start: Callable[[], Step]) -> Case:
    """What is checked is the losses of the first steps of a new run."""

    def first_losses(_: float) -> np.ndarray:
        step = start()
        return np.array([step() for _ in range(CHECKED_STEPS)])

    return Case(start(), first_losses)
