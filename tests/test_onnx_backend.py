"""ONNX's own operator tests on plain tensors. One for each translation runs by default; the rest are `slow`."""

import copy
import importlib.util
import random
import re
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import numbanet as nn
from numbanet.onnx import Backend
from numbanet.onnx._operators import OPERATORS

from .onnx_cases import agrees_with_onnx_runtime

# Every test that is left out, and why.
LEFT_OUT = {
    r"(adagrad|adam|(nesterov_)?momentum)(_multiple)?|ai_onnx_ml_.*|flexattention(?!.*expanded).*": "Another domain.",
    r"bernoulli.*": "It expects particular random numbers.",
    r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "It counts the overhang of ceil_mode as padding, which neither ONNX Runtime nor PyTorch does."
    ),
    r"attention_4d_causal_fp16_expanded": "Two of 192 results differ, and its own are further from the exact ones.",
}
KINDS = onnx.TensorProto
PLAIN = {KINDS.BOOL, KINDS.FLOAT16, KINDS.BFLOAT16, KINDS.FLOAT, KINDS.DOUBLE}
PLAIN |= {getattr(KINDS, f"{sign}INT{bits}") for sign in ("", "U") for bits in (8, 16, 32, 64)}


def cases_on_plain_tensors():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the cases compute their expected results as they load
        cases = load_model_tests(kind="node")
    for case in cases:
        if all(
            port.type.tensor_type.elem_type in PLAIN for port in (*case.model.graph.input, *case.model.graph.output)
        ):
            yield case.name.removeprefix("test_"), case


def reasons_against(name):
    return [why for names, why in LEFT_OUT.items() if re.fullmatch(names, name)]


def one_for_each_operator():
    names = [name for name in sorted(CASES) if "expanded" not in name and not reasons_against(name)]
    random.Random(0).shuffle(names)
    chosen = {CASES[name].model.graph.node[0].op_type: name for name in names}
    return {name for operator, name in chosen.items() if operator in OPERATORS}


def marks(name):
    if name.startswith("image_decoder") and not importlib.util.find_spec("PIL"):
        return [pytest.mark.skip(reason="The onnx package decodes images with Pillow.")]
    return [pytest.mark.skip(reason=why) for why in reasons_against(name)] + [pytest.mark.slow] * (name not in SAMPLE)


CASES = dict(cases_on_plain_tensors())
SAMPLE = one_for_each_operator()


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def check(case, model, inputs, outputs):
    results = Backend.prepare(model).run(list(map(as_array, inputs)))
    Runner.assert_similar_outputs(list(map(as_array, outputs)), results, case.rtol, case.atol)


@pytest.mark.parametrize("name", [pytest.param(name, marks=marks(name)) for name in CASES])
def test_operator(name):
    for inputs, outputs in CASES[name].data_sets:
        check(CASES[name], CASES[name].model, inputs, outputs)


@pytest.mark.slow
@pytest.mark.parametrize("name", [pytest.param(name, marks=marks(name)) for name in CASES if "expanded" not in name])
def test_operator_on_open_sizes_and_on_constants(name):
    case = CASES[name]
    model, (inputs, outputs) = copy.deepcopy(case.model), case.data_sets[0]
    for port in model.graph.input:
        for size in port.type.tensor_type.shape.dim:
            size.Clear()
    for given in (len(inputs), 1, 0):
        for port, x in zip(model.graph.input[given:], inputs[given:]):
            model.graph.initializer.append(onnx.numpy_helper.from_array(as_array(x), port.name))
        del model.graph.input[given:]
        check(case, model, inputs[:given], outputs)


def test_few_are_left_out():
    assert sum(bool(reasons_against(name)) for name in CASES) < 0.02 * len(CASES)


def test_the_overhang_that_onnx_expects_is_not_onnx_runtimes():
    case = CASES["averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"]
    agrees_with_onnx_runtime(case.model, *map(as_array, case.data_sets[0][0]))


@pytest.mark.slow
def test_spelled_out_attention_in_float16_is_nearer_to_the_exact_result_than_what_onnx_expects():
    case = CASES["attention_4d_causal_fp16_expanded"]
    inputs, (expected,) = ([*map(as_array, arrays)] for arrays in case.data_sets[0])
    exact = nn.attention(*[x.astype(float) for x in inputs], causal="top_left")
    assert abs(nn.onnx.load(case.model)(*inputs)[0] / exact - 1).max() <= abs(expected / exact - 1).max()


def test_run_node_and_devices():
    (y,) = Backend.run_node(onnx.helper.make_node("Relu", ["x"], ["y"]), [np.float32([-1, 2])])
    assert y.tolist() == [0, 2]
    assert Backend.supports_device("CPU")
    assert not Backend.is_compatible(CASES["relu"].model, "CUDA")
