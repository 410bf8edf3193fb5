"""numbanet's side of every workload."""

import importlib
import itertools
from functools import cache, lru_cache, partial
from typing import Any

import numba
import numpy as np

import numbanet as nn

from . import resnet, startup, training_steps, zoo
from .functions import FUNCTIONS
from .layouts import axis_order, has_layout, restored, stored
from .measure import Case, mean_time, nothing
from .onnx_models import model_of
from .problem import CONVOLUTIONS, FILTERS, TRAINED, Problem, operands
from .training import as_case
from .workloads import Call, Workload

VERSION = nn.__version__
COMPILED_STEPS = 1000
TIME_STEPS = 100
_FILTER_SECOND = ("conv", "conv_integer", "conv_transpose", "conv_backward_data")


def cases(workload: Workload, threads: int | None = None) -> dict[str, Case]:
    """The workload in each data format that it allows. Numba takes its thread count from the environment."""
    problem = workload.problem
    if workload.call in (Call.LAYERS, Call.ONNX, Call.TRAINING):
        return {"": network(workload)}
    if workload.call == Call.FIRST:
        return {"": Case(nothing, turn=partial(startup.seconds_from_scratch, startup.SCRIPTS[problem.operation]))}
    if workload.call == Call.STEPS:
        return {"": stepping(problem, decay=1)}
    if not has_layout(problem):
        return {"": _operation(workload, None)}
    formats = [problem.settings["data_format"]] if "data_format" in problem.settings else ["NCHW", "NHWC"]
    if workload.group.startswith("tiny"):
        formats = ["NCHW"]
    return {data_format: _operation(workload, data_format) for data_format in formats}


@lru_cache(maxsize=1)
def _from_zoo(name: str) -> Any:
    """One model for all the shapes of a row."""
    return importlib.import_module("numbanet.onnx").load(zoo.path(name))


def network(workload: Workload, way: str = "") -> Case:
    if workload.problem.operation in TRAINED:
        start = training_steps.layers if workload.call == Call.LAYERS else training_steps.planned
        return as_case(partial(start, workload.problem))
    (x, *others), _ = operands(workload.problem)
    if workload.problem.operation in zoo.MODELS:
        return Case(partial(_from_zoo(workload.problem.operation), x, *others), read=tuple)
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
    if operation == "resize" and arrays[0].ndim == 3:  # which NCHW leaves ambiguous
        options["data_format"] = layout.replace("H", "")
    elif layout != "NCHW":
        options["data_format"] = layout
    if filter_format != "OIHW" and operation in (*CONVOLUTIONS, *_FILTER_SECOND):
        options["filter_format"] = filter_format
    if options.pop("indices", False):
        options["indices"] = nn.pool(arrays[0], return_indices=True, **options)[1]
    if options.pop("y", False):
        options["y"] = nn.activation(arrays[0], **options)
    if operation.startswith("group_norm"):
        arrays.insert(2 if "backward" in operation else 1, options.pop("groups"))
    result_layout = filter_format if operation == "conv_backward_filter" else layout
    return [arrays] if operation in ("concat", "eltwise") else arrays, options, result_layout


def _member(value: Any) -> Any:
    """Reads `Enum.MEMBER`, for the names that two enums share."""
    if isinstance(value, str) and "." in value:
        enum, name = value.split(".")
        return getattr(nn, enum)[name]
    return value


def _function(name: str) -> Any:
    if name in FUNCTIONS:
        return partial(FUNCTIONS[name], gelu=nn.gelu)
    return getattr(importlib.import_module("numbanet.ndimage") if name in FILTERS else nn, name)


def _operation(workload: Workload, data_format: str | None) -> Case:
    function = _function(workload.problem.operation)
    arguments, options, layout = _arguments(workload.problem, data_format)

    def read(result: Any) -> Any:
        return tuple(map(read, result)) if isinstance(result, tuple) else restored(result, layout)

    if workload.call == Call.FUNCTION:
        return Case(partial(function, *arguments, **options), read)
    if workload.call == Call.PLANNING:  # the weights are inputs too, or packing them would count
        return Case(partial(nn.plan, function, *(nn.Input(x.shape, x.dtype) for x in arguments), **options), nothing)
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


@cache
def _stepping_loop():
    @numba.njit
    def loop(x, w, out, dt, decay):
        for step in range(TIME_STEPS - 1, -1, -1):
            nn.conv(x, w, padding=1, scale=dt / (1 + decay * step), out=out)
        return out

    return loop


def stepping(problem: Problem, decay: int) -> Case:
    """With a decay, no step of any run has another's scale. The first run ends on a scale of 2."""
    (x, w), _ = operands(problem)
    loop, out, dts = _stepping_loop(), np.empty_like(x), itertools.count(2.0, decay / np.pi)
    case = Case(lambda: loop(x, w, out, next(dts), decay), read=lambda y: y / 2, calls=TIME_STEPS)
    case.turn = partial(mean_time, case, runs=10)
    return case
