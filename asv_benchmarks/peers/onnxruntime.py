"""ONNX Runtime, with every graph optimisation and with its input and output buffers bound beforehand."""

from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import onnxruntime as ort

from ..benchmarks import zoo
from ..benchmarks.measure import Case
from ..benchmarks.onnx_models import model_of
from ..benchmarks.problem import Problem
from ..benchmarks.workloads import Workload

VERSION = ort.__version__


def _session(model: bytes | Path, threads: int, **sizes: int) -> ort.InferenceSession:
    ort.disable_telemetry_events()
    settings = ort.SessionOptions()
    settings.intra_op_num_threads, settings.inter_op_num_threads, settings.log_severity_level = threads, 1, 3
    for name, size in sizes.items():
        settings.add_free_dimension_override_by_name(name, size)
    return ort.InferenceSession(model, settings, providers=["CPUExecutionProvider"])


_kept_session = lru_cache(maxsize=1)(_session)


def _from_zoo(problem: Problem, threads: int) -> dict[str, Case]:
    """Fixing the sizes lets it fold more, but can hide the patterns that it fuses, so both are tried."""
    path, feed = zoo.path(problem.operation), zoo.MODELS[problem.operation].feed(*problem.shapes)
    if "sizes" in problem.settings:
        return {"": Case(partial(_kept_session(path, threads).run, None, feed), tuple)}
    sessions = {"as exported": _session(path, threads)}
    axes = (pair for port in sessions["as exported"].get_inputs() for pair in zip(port.shape, feed[port.name].shape))
    if sizes := {name: size for name, size in axes if isinstance(name, str)}:
        sessions["sizes fixed"] = _session(path, threads, **sizes)
    return {way: Case(partial(session.run, None, feed), tuple) for way, session in sessions.items()}


def cases(workload: Workload, threads: int) -> dict[str, Case]:
    if workload.problem.operation in zoo.MODELS:
        return _from_zoo(workload.problem, threads)
    if not (built := model_of(workload.problem)):
        return {}
    model, inputs = built
    session = _session(model.SerializeToString(), threads)
    binding, output = session.io_binding(), session.get_outputs()[0]
    for name, array in inputs.items():
        value = ort.OrtValue.ortvalue_from_shape_and_type(array.shape, array.dtype)  # aligned as the library likes
        value.update_inplace(array)
        binding.bind_ortvalue_input(name, value)
    binding.bind_ortvalue_output(output.name, ort.OrtValue.ortvalue_from_shape_and_type(output.shape, np.float32))
    return {"": Case(partial(session.run_with_iobinding, binding), read=lambda _: binding.copy_outputs_to_cpu()[0])}
