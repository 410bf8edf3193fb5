"""The package's list of operations, as test parameters, and what the tests of the common rules do with a call."""

import inspect
import traceback
from pathlib import Path

import numpy as np
import pytest

import numbanet as nn
from numbanet._core.samples import Problem
from numbanet._samples import PUBLIC, samples

SAMPLES = [sample for name in PUBLIC for sample in samples(name)]
FUNCTIONS = list({sample.name: sample for sample in reversed(SAMPLES)}.values())[::-1]
SMALL = Problem()
WIDE_WINDOW = Problem(1, 1, 1, (11, 43), kernel=5)  # small windows have kernels of their own

_CANDIDATES = {record[:4]: frozenset(record.candidates) for record in nn.kernels()}


def _kind(sample):
    """Samples of a kind run the same loops, around another formula or with their filter packed from another order."""
    is_algorithm = PUBLIC[sample.name].mode == "algorithm" and sample.name != "conv_transpose"
    return sample.name, sample.data_format, sample.mode if is_algorithm else _CANDIDATES.get(sample[:4])


_IN_USUAL_FORMAT = [sample for sample in SAMPLES if sample.filter_format in (None, nn.FilterFormat.OIHW)]
# The first sample of each kind. By default only these meet many shapes, each of which may compile a variant.
TYPICAL = list({_kind(sample): sample for sample in reversed(_IN_USUAL_FORMAT)}.values())[::-1]

quick_and_full = pytest.mark.parametrize(
    "is_full", [pytest.param(False, id="quick"), pytest.param(True, id="full", marks=pytest.mark.slow)]
)
every_key = pytest.mark.parametrize("sample", SAMPLES, ids=str)
every_function = pytest.mark.parametrize("sample", FUNCTIONS, ids=str)


def slow_unless_typical(sample):
    return pytest.param(sample, marks=() if sample in TYPICAL else pytest.mark.slow)


def takes_out(sample):
    return "out" in inspect.signature(sample.function).parameters


def map_arrays(change, arguments):
    def visit(value):
        if isinstance(value, list):
            return [visit(item) for item in value]
        return change(value) if isinstance(value, np.ndarray) else value

    return {name: visit(value) for name, value in arguments.items()}


def arrays_of(arguments):
    found = []
    map_arrays(found.append, arguments)
    return found


def results(sample, arguments, **more):
    returned = sample.function(**arguments | more)
    return list(returned) if isinstance(returned, tuple) else [returned]


def assert_same_bits(actual, expected, note=""):
    """NaN may differ in sign and payload, which depend on the order of an instruction's operands."""
    for got, wanted in zip(actual, expected, strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), note
        assert np.all((got == wanted) | (got != got) & (wanted != wanted)), note


def assert_near(actual, expected, tolerance, note=""):
    """Within a share of the largest value, which is what the error of a sum follows."""
    for got, wanted in zip(actual, expected, strict=True):
        largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
        got, wanted = got.astype(complex), wanted.astype(complex)
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * largest, err_msg=str(note), strict=True)


def assert_refusal(error):
    """It comes from a `raise` of the package's, and is no accident of some calculation."""
    origin = traceback.extract_tb(error.__traceback__)[-1]
    is_ours = Path(origin.filename).is_relative_to(Path(nn.__file__).parent)
    assert is_ours and origin.line.startswith("raise "), f"{error!r} at {origin.filename}, line {origin.lineno}"


def supported(sample, problems, dtype="float32"):
    """Each problem that the sample's algorithm does not refuse, with its arguments and results."""
    for problem in problems:
        arguments = sample.arguments(problem, dtype)
        try:
            yield problem, arguments, results(sample, arguments)
        except nn.UnsupportedError:
            assert problem != SMALL
