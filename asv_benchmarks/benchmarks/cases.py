"""numbanet's side of every workload."""

import importlib
from functools import cache, partial
from typing import Any

import numba
import numpy as np

import numbanet as nn

from . import resnet
from .functions import FUNCTIONS
from .layouts import axis_order, has_layout, restored, stored
from .measure import Case
from .onnx_models import model_of
from .problem import CONVOLUTIONS, Problem, operands
from .workloads import Call, Workload

VERSION = nn.__version__
COMPILED_STEPS = 1000
_FILTER_SECOND = ("conv", "conv_transpose", "conv_backward_data")


def cases(workload: Workload, threads: int | None = None) -> dict[str, Case]:
    """The workload in each data format that it allows. Numba takes its thread count from the environment."""
    problem = workload.problem
    if workload.call in (Call.LAYERS, Call.ONNX):
        return {"": network(workload)}
    if not has_layout(problem):
        return {"": _operation(workload, None)}
    formats = [problem.settings["data_format"]] if "data_format" in problem.settings else ["NCHW", "NHWC"]
    if workload.group.startswith("tiny"):
        formats = ["NCHW"]
    return {data_format: _operation(workload, data_format) for data_format in formats}


def network(workload: Workload, way: str = "") -> Case:
    (x,), _ = operands(workload.problem)
    if workload.call == Call.LAYERS:
        return Case(partial(resnet.sequential(workload.problem.operation).freeze(x.shape), x))
    model = importlib.import_module("numbanet.onnx").load(model_of(workload.problem)[0])
    return Case(partial(model, x), read=lambda outputs: outputs[0])


def _arguments(problem: Problem, data_format: str | None) -> tuple[list, dict[str, Any], str]:
    """The positional and keyword arguments of the call, and the layout of its result."""
    arrays, options = operands(problem)
    operation, layout = problem.operation, data_format or "NCHW"
    filter_format = problem.settings.get("filter_format", "HWIO" if layout == "NHWC" else "OIHW")
    layouts = [filter_format if i == 1 and operation in _FILTER_SECOND else layout for i in range(len(arrays))]
    arrays = list(map(stored, arrays, layouts))
    options = {name: _member(value) for name, value in options.items()}
    for name, order in {"x_shape": layout, "w_shape": filter_format}.items():
        if name in options:
            options[name] = tuple(options[name][axis] for axis in axis_order(order, len(options[name])))
    if layout != "NCHW":
        options["data_format"] = layout
    if filter_format != "OIHW" and operation in (*CONVOLUTIONS, "conv_transpose"):
        options["filter_format"] = filter_format
    if options.pop("indices", False):
        options["indices"] = nn.pool(arrays[0], return_indices=True, **options)[1]
    if options.pop("y", False):
        options["y"] = nn.activation(arrays[0], **options)
    result_layout = filter_format if operation == "conv_backward_filter" else layout
    return [arrays] if operation in ("concat", "eltwise") else arrays, options, result_layout


def _member(value: Any) -> Any:
    """Reads `Enum.MEMBER`, for the names that two enums share."""
    if isinstance(value, str) and "." in value:
        enum, name = value.split(".")
        return getattr(nn, enum)[name]
    return value


def _operation(workload: Workload, data_format: str | None) -> Case:
    name = workload.problem.operation
    function = partial(FUNCTIONS[name], gelu=nn.gelu) if name in FUNCTIONS else getattr(nn, name)
    arguments, options, layout = _arguments(workload.problem, data_format)

    def read(result: Any) -> Any:
        return tuple(map(read, result)) if isinstance(result, tuple) else restored(result, layout)

    if workload.call == Call.FUNCTION:
        return Case(partial(function, *arguments, **options), read)
    data = arguments[: 2 if workload.problem.operation == "conv_backward_filter" else 1]
    inputs = [nn.Input(array.shape, array.dtype) for array in data]
    plan = nn.plan(function, *inputs, *arguments[len(data) :], **options)
    note = getattr(plan.algorithm, "name", "")
    if workload.call == Call.PLAN:
        return Case(partial(plan, *data), read, note=note)
    out = np.empty(plan.out_shape, plan.dtype)
    if workload.call == Call.NJIT:
        return Case(partial(_compiled_loop(), plan, *data, out), read, COMPILED_STEPS, note)
    return Case(partial(plan, *data, out=out), read, note=note)


@cache
def _compiled_loop():
    @numba.njit
    def loop(plan, x, out):
        for _ in range(COMPILED_STEPS):
            plan(x, out)
        return out

    return loop
