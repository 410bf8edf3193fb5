"""ONNX's own single-operator tests, for every supported operator."""

import re
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

from numbanet.onnx import Backend
from numbanet.onnx._operators import OPERATORS

# Every test that is left out, and why.
LEFT_OUT = {
    r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "It counts the overhang of ceil_mode as padding, which neither ONNX Runtime nor PyTorch does."
    ),
    r"identity_(sequence|opt)": "Sequences and optionals are no arrays.",
    r"training_dropout(_default)?(_mask)?": "Dropout in training mode draws random numbers; models run for inference.",
    r"cast(like)?_.*(FLOAT[468]|INT[24]|STRING).*": "Strings, floats of up to 8 bits and integers of fewer.",
}


def single_operator_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the cases compute their expected results as they load
        cases = load_model_tests(kind="node")
    for case in cases:
        if len(case.model.graph.node) == 1 and case.model.graph.node[0].op_type in OPERATORS:
            name = case.name.removeprefix("test_")
            marks = [pytest.mark.skip(reason=why) for names, why in LEFT_OUT.items() if re.fullmatch(names, name)]
            yield pytest.param(case, id=name, marks=marks)


CASES = list(single_operator_cases())


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


@pytest.mark.parametrize("case", CASES)
def test_operator(case):
    prepared = Backend.prepare(case.model)
    for inputs, outputs in case.data_sets:
        results = prepared.run(list(map(as_array, inputs)))
        Runner.assert_similar_outputs(list(map(as_array, outputs)), results, case.rtol, case.atol)


def test_every_operator_has_a_case():
    assert {case.values[0].model.graph.node[0].op_type for case in CASES if not case.marks} == set(OPERATORS)


def test_run_node_and_devices():
    (y,) = Backend.run_node(onnx.helper.make_node("Relu", ["x"], ["y"]), [np.float32([-1, 2])])
    assert y.tolist() == [0, 2]
    assert Backend.supports_device("CPU")
    assert not Backend.is_compatible(CASES[0].values[0].model, "CUDA")
