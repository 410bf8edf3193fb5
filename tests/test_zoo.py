"""Real ONNX files, from several exporters, give what ONNX Runtime gives."""

import numpy as np
import onnx
import pytest

import numbanet as nn
from asv_benchmarks.benchmarks import reference, zoo
from asv_benchmarks.benchmarks.measure import tolerance
from asv_benchmarks.benchmarks.problem import Problem

from .onnx_cases import agrees_but_for_roundings
from .operations import assert_near


@pytest.mark.network
@pytest.mark.parametrize("name", zoo.MODELS)
def test_a_model_agrees_with_onnx_runtime_at_each_shape(name):
    zoo.fetch([name])
    model, (feed, *shapes) = nn.onnx.load(zoo.path(name)), zoo.MODELS[name]
    for shape in filter(None, shapes):
        results, expected = model(**feed(shape)), reference.by_onnx_runtime(name, shape)
        assert [y.dtype for y in results] == [y.dtype for y in expected]
        for got, wanted in zip(results, expected):
            largest = np.abs(wanted).max()
            assert_near([got / largest], [wanted / largest], tolerance(Problem(name)), shape)


@pytest.mark.network
@pytest.mark.parametrize("name", zoo.QUANTIZED)
def test_a_quantised_model_differs_only_by_roundings_that_fall_the_other_way(name):
    zoo.fetch([name])
    feed, *shapes = zoo.MODELS[name]
    for shape in shapes:
        agrees_but_for_roundings(onnx.load(zoo.path(name)), *feed(shape).values(), share=1e-4)
