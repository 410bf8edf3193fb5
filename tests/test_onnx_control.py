"""If, Loop and Scan, and sequences within a graph."""

import numpy as np
import pytest

import numbanet as nn

from .onnx_cases import agrees_with_onnx_runtime, operations_of, parsed_model, stages_of

FLOAT = np.float32
X = FLOAT([[1, -2], [3, 4], [-5, 6]])


def test_a_branch_on_the_data_runs_only_the_chosen_body():
    proto = parsed_model("""(float[n, 2] x, bool first, int64[1] row) => (y) <float[2] w = {2, 3}> {
        h = Relu(x)
        y = If(first) <then_branch = a () => (float[?, 2] t) { t = Mul(h, w) },
                       else_branch = b () => (float[?, 2] t) { t = Gather(h, row) }>
    }""")
    model = agrees_with_onnx_runtime(proto, X, np.array(True), np.int64([9]))
    assert model(X, False, [1])[0].tolist() == [[3, 4]]
    assert ("If", "programs") in [(step.operation, step.kernel) for step in model.profile(X, False, [1])]
    with pytest.raises(ValueError, match="in the If node 'y': in the Gather node 't'"):
        model(X, False, [9])


def test_a_branch_on_a_size_becomes_part_of_the_program():
    model = nn.onnx.load(
        parsed_model("""(float[n, 2] x) => (y) <int64[1] one = {1}> {
        rows = Shape<end = 1>(x)  single = Equal(rows, one)
        h = If(single) <then_branch = a () => (t) { t = Neg(x) }, else_branch = b () => (t) { t = Identity(x) }>
        y = If(single) <then_branch = a () => (t) { t = Relu(h) }, else_branch = b () => (t) { t = Abs(h) }>
    }""")
    )
    assert [model(x)[0].tolist() for x in (X, X[:2], X[:1])] == [abs(X).tolist(), abs(X[:2]).tolist(), [[0, 2]]]
    assert stages_of(model) == [2] and operations_of(model) == ["negative", "activation"]


LOOP = """(float[n, 2] x, int64 most, bool start) => (total, grown, sums) <float limit = {40}> {
    total, grown, sums = Loop(most, start, x, x) <body = step (int64 i, bool c, float[?, 2] t, float[?, 2] g)
        => (bool more, float[?, 2] t2, float[?, 2] g2, float[2] s) <int64[1] axis = {0}> {
        f = Cast<to = 1>(i)  a = Mul(x, f)  t2 = Add(t, a)  g2 = Concat<axis = 0>(g, t2)
        s = ReduceSum<keepdims = 0>(t2, axis)  top = ReduceMax<keepdims = 0>(t2)  more = Less(top, limit)
    }>
}"""


@pytest.mark.parametrize(("most", "start"), [(2, True), (99, True), (0, True), (3, False)])
def test_a_loop_ends_by_its_count_or_its_condition(most, start):
    agrees_with_onnx_runtime(parsed_model(LOOP), X, np.array(most), np.array(start))


def test_nested_bodies_read_the_outermost_graph_and_build_a_sequence():
    proto = parsed_model(
        """(float[n, 2] x) => (y) <int64 one = {1}> {
        rows = SplitToSequence<keepdims = 0>(x)  count = SequenceLength(rows)  empty = SequenceEmpty()
        all = Loop(count, "", empty) <body = step (int64 i, bool c, seq(float[2]) s) => (bool d, seq(float[2]) s2) {
            d = Identity(c)  second = Equal(i, one)
            row = If(second) <then_branch = a () => (float[2] r) { r = ReduceMax<keepdims = 0, axes = [0]>(x) },
                              else_branch = b () => (float[2] r) { r = SequenceAt(rows, i) }>
            s2 = SequenceInsert(s, row)
        }>
        y = ConcatFromSequence<axis = 1, new_axis = 1>(all)
    }""",
        17,
    )
    assert agrees_with_onnx_runtime(proto, X)(X[:2])[0].tolist() == [[1, 3], [-2, 4]]


def test_scan_along_any_axis_in_either_direction():
    proto = parsed_model("""(float[3, n] x, float[3] start) => (last, all) {
        last, all = Scan<num_scan_inputs = 2, scan_input_axes = [1, -1], scan_input_directions = [1, 0],
                         scan_output_axes = [-1], scan_output_directions = [1],
            body = step (float[3] s, float[3] a, float[3] b) => (float[3] t, float[3] u) {
                u = Mul(s, a)  t = Add(u, b)
            }
        >(start, x, x)
    }""")
    model = agrees_with_onnx_runtime(proto, X, X[:, 0].copy())
    last, everything = model(X[:, :0], [1, 2, 3])
    assert last.tolist() == [1, 2, 3] and everything.shape == (3, 0)


def test_a_body_is_checked_at_load():
    for body, message in [("t = mine.Custom(x)", r"support: mine\.Custom"), ("t = Relu(nothing)", "'nothing' before")]:
        branches = f"then_branch = a () => (t) {{ {body} }}, else_branch = b () => (t) {{ t = Abs(x) }}"
        with pytest.raises(ValueError, match=message):
            nn.onnx.load(parsed_model(f"(bool c, float x) => (y) {{ y = If(c) <{branches}> }}"))
