"""The docstrings say what the reference promises, and the generated pages leave nothing out."""

import inspect
import re

import pytest

import numbanet as nn
from numbanet._core.operation import OPERATIONS
from tools.reference import FIELDS, MODULES, expanded, fields, public

from .processes import ROOT

NAMED = {f"{module}.{name}": value for module in MODULES for name, value in public(module).items()}
FUNCTIONS = {name: value for name, value in NAMED.items() if inspect.isfunction(value) and value is not nn.kernels}


@pytest.mark.parametrize("name", NAMED)
def test_everything_public_has_a_docstring_of_its_own(name):
    assert NAMED[name].__doc__


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_docstring_states_the_result_then_shapes_and_errors(name):
    function = FUNCTIONS[name]
    assert tuple(fields(function)) == FIELDS, "end the docstring with a line 'Shapes: ...' and a line 'Raises: ...'"
    assert not function.__doc__.startswith(FIELDS)
    assert re.search(r"\wError\b", fields(function)["Raises"])
    if name == f"numbanet.{function.__name__}" and function.__name__ in OPERATIONS:
        arrays = {*OPERATIONS[function.__name__].array_names} & {*inspect.signature(function).parameters}
        assert arrays <= set(re.findall(r"`(\w+)", function.__doc__))


def test_the_reference_has_every_public_name():
    page = expanded((ROOT / "docs/reference.md").read_text("utf-8"))
    entries = re.findall(r"{py:(?:function|class|exception)} (\w+)", page)
    assert sorted(entries) == sorted(name.rpartition(".")[2] for name in NAMED)


def test_the_table_has_a_row_for_every_key():
    page = expanded((ROOT / "docs/dispatch.md").read_text("utf-8"))
    rows = [
        [set(re.findall(r"\w+", cell)) for cell in line.split(" | ")] for line in page.splitlines() if " | " in line
    ]
    for key in nn.kernels():
        parts = {part.name.lower() for part in key[1:4] if part is not None}
        kernels = {kernel.__name__ for kernel in key.candidates}
        assert any(key.operation in row[0] and parts <= row[1] and kernels == row[2] for row in rows), key[:4]
