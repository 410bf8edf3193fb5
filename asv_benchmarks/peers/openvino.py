"""OpenVINO in float32, tuned for latency, working in its own input and output tensors."""

from functools import cache, lru_cache, partial

import numpy as np
import openvino as ov
from openvino.preprocess import PrePostProcessor

from ..benchmarks import zoo
from ..benchmarks.layouts import axis_order, has_layout, restored, stored
from ..benchmarks.measure import Case
from ..benchmarks.onnx_models import model_of
from ..benchmarks.problem import Problem
from ..benchmarks.workloads import Workload

VERSION = ov.__version__.split("-")[0]
_core = cache(ov.Core)


def _channels_last(model: ov.Model, ndim: int) -> ov.Model:
    order = axis_order("NHWC", ndim)
    inner = "NC" + "DHW"[5 - ndim :]
    outer = "".join(inner[axis] for axis in order)
    wrapper = PrePostProcessor(model)
    for port in (wrapper.input(), wrapper.output()):
        port.tensor().set_layout(ov.Layout(outer))
        port.model().set_layout(ov.Layout(inner))
    return wrapper.build()


def _request(model: ov.Model, threads: int) -> ov.InferRequest:
    settings = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
    return _core().compile_model(model, "CPU", settings | {"ENABLE_HYPER_THREADING": True}).create_infer_request()


def _filled(model: ov.Model, inputs: list[np.ndarray], threads: int) -> partial:
    request = _request(model, threads)
    for index, array in enumerate(inputs):
        request.get_input_tensor(index).data[...] = array
    return partial(request.infer, share_outputs=True)


def _case(serialised: bytes, inputs: list[np.ndarray], layout: str, threads: int) -> Case:
    model = _core().read_model(serialised)
    if layout == "NHWC":
        model = _channels_last(model, inputs[0].ndim)
    run = _filled(model, [stored(array, layout) for array in inputs], threads)
    return Case(run, read=lambda outputs: restored(outputs[0], layout))


@lru_cache(maxsize=1)
def _with_open_sizes(name: str, threads: int) -> ov.InferRequest:
    return _request(_core().read_model(zoo.path(name)), threads)


def _from_zoo(problem: Problem, threads: int) -> partial:
    name, feed = problem.operation, zoo.MODELS[problem.operation].feed(*problem.shapes)
    if "sizes" in problem.settings:
        return partial(_with_open_sizes(name, threads).infer, feed, share_inputs=True, share_outputs=True)
    model = _core().read_model(zoo.path(name))
    model.reshape({port: array.shape for port, array in feed.items()})
    return _filled(model, list(feed.values()), threads)


def cases(workload: Workload, threads: int) -> dict[str, Case]:
    if workload.problem.operation in zoo.MODELS:
        return {"": Case(_from_zoo(workload.problem, threads), read=lambda outputs: outputs.to_tuple())}
    if not (built := model_of(workload.problem)):
        return {}
    serialised, inputs = built[0].SerializeToString(), list(built[1].values())
    layouts = ["NCHW", "NHWC"] if has_layout(workload.problem) else [""]
    return {layout: _case(serialised, inputs, layout or "NCHW", threads) for layout in layouts}
