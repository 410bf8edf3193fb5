"""ONNX Runtime, with every graph optimisation and with its input and output buffers bound beforehand."""

from functools import partial

import numpy as np
import onnxruntime as ort

from ..benchmarks.measure import Case
from ..benchmarks.onnx_models import model_of
from ..benchmarks.workloads import Workload

VERSION = ort.__version__


def cases(workload: Workload, threads: int) -> dict[str, Case]:
    if not (built := model_of(workload.problem)):
        return {}
    model, inputs = built
    ort.disable_telemetry_events()
    settings = ort.SessionOptions()
    settings.intra_op_num_threads, settings.inter_op_num_threads, settings.log_severity_level = threads, 1, 3
    session = ort.InferenceSession(model.SerializeToString(), settings, providers=["CPUExecutionProvider"])
    binding, output = session.io_binding(), session.get_outputs()[0]
    for name, array in inputs.items():
        value = ort.OrtValue.ortvalue_from_shape_and_type(array.shape, np.float32)  # aligned as the library likes
        value.update_inplace(array)
        binding.bind_ortvalue_input(name, value)
    binding.bind_ortvalue_output(output.name, ort.OrtValue.ortvalue_from_shape_and_type(output.shape, np.float32))
    return {"": Case(partial(session.run_with_iobinding, binding), read=lambda _: binding.copy_outputs_to_cpu()[0])}
