"""How much arithmetic a problem is."""

import math

from . import resnet
from .problem import CONVOLUTIONS, NETWORKS, Problem, conv_output_shape

FEW = 16  # a product with no more rows or columns than this uses each weight too seldom to outrun memory


def flops(problem: Problem) -> int | None:
    """Twice the multiplications of a direct sum, or None where that is not what limits the speed, or is not known."""
    match problem.operation, problem.shapes:
        case name, [x, w] if name in CONVOLUTIONS:
            return 2 * math.prod(conv_output_shape(x, w, **problem.geometry)) * math.prod(w[1:])
        case "conv_transpose", [x, w]:
            return 2 * math.prod(x) * math.prod(w[1:])
        case (("dense" | "dense_gelu" | "gated_unit"), [x, *weights]) if x[0] > FEW:
            return 2 * x[0] * sum(math.prod(w) for w in weights if len(w) == 2)
        case "matmul", [a, b] if min(a[-2], b[-1]) > FEW:
            return 2 * math.prod(a) * b[-1]
        case (("attention" | "attention_backward") as name, [q, k]) if q[2] > FEW:
            products = 2 if name == "attention" else 5
            return 2 * products * math.prod(q) * k[2] // (2 if "causal" in problem.options else 1)
        case name, [x] if name in NETWORKS:
            steps = resnet.steps(name)
            return 2 * x[0] * sum(math.prod(step.w_shape) * (step.size // step.stride) ** 2 for step in steps)
    return None
