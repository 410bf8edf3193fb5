"""The long tail of operators, by the onnx package's own implementation."""

import functools
from collections.abc import Sequence

import numpy as np

from ._network import Call
from ._operators import Between
from ._values import Value


def by_reference(call: Call, inputs: Sequence[Value]) -> Between:
    from onnx.reference import ReferenceEvaluator  # slow to import, and few models need it

    node = call.proto
    assert node is not None

    @functools.cache
    def evaluator() -> ReferenceEvaluator:
        return ReferenceEvaluator(node, opsets={"": call.opset})

    def run(*arrays: np.ndarray | None) -> tuple[np.ndarray | None, ...]:
        wanted = [name for name in node.output if name]
        try:
            results = iter(evaluator().run(wanted, {name: x for name, x in zip(node.input, arrays) if name}))
        except (RuntimeError, AssertionError) as error:
            raise ValueError(str(error)) from error
        return tuple(next(results) if name else None for name in node.output)

    return Between(run, inputs, "onnx.reference")
