"""The shape of the IR that the builder makes, and its use without the parser."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.formulas import run, run_program

from tensorad.errors import CompileError, ShapeError
from tensorad.frontend.builder import Builder
from tensorad.frontend.surface import Definition, Element, Operation, Range, Reduce, Var
from tensorad.frontend.text import parse
from tensorad.ir.domain import implies
from tensorad.ir.expr import Const, Kind
from tensorad.ir.program import Reduction

CHOLESKY = """
    input A[N,N]
    L[i < N, j < N] = 0 if j > i
        else sqrt(A[j,j] - sum_{k < j} L[j,k]^2) if i == j
        else (A[i,j] - sum_{k < j} L[i,k]*L[j,k]) / L[j,j]
"""


def test_a_whole_reduction_needs_no_temporary_and_takes_zeros_as_conditions():
    (tensor,) = parse("y[i] = sum_k (A[i,k] if A[i,k] > 0 else 0)").defined
    assert repr(tensor.statements[0].body) == "A[i,k]"
    assert any(condition.has_reads for condition in tensor.statements[0].conditions)


def test_a_nested_reduction_has_only_the_indices_that_it_uses():
    program = parse("input X[N,D], w[D]\ny[i < N] = sum_{j <= i} tanh(sum_d X[j,d]) * (sum_d w[d])")
    assert sorted(tensor.rank for tensor in program.defined if tensor.generated) == [0, 1]


@pytest.mark.parametrize(
    "source",
    [
        CHOLESKY,
        "input x[N]\ny[i < N] = 1 + sum_{k < 2} x[i-1-k] if i > 1 else 0",
        "input x[N]\ny[i < N] = sum_{j < i} exp(sum_{k < 2} x[j+k])",
        "input x[N]\ny = sum_{-20 <= d < N-20} exp(max_{k <= d+20} x[k])",
    ],
)
def test_a_nested_reduction_inherits_what_keeps_it_in_bounds(source):
    program = parse(source)
    nested = [tensor for tensor in program.defined if tensor.generated]
    assert nested
    for tensor in nested:
        (statement,) = tensor.statements
        assert statement.is_gather
        for read in statement.reads:
            assert implies(statement.conditions, program.tensors[read.tensor].contains(read.args))


def test_recurrences():
    matrix = np.array([[4.0, 2, 1], [2, 5, 3], [1, 3, 6]])
    assert_allclose(run(CHOLESKY, matrix), np.linalg.cholesky(matrix))
    assert_array_equal(run("y[t] = x[t] + pad(y[t+1])", [1, 2, 4]), [7, 6, 4])
    first_step = "input x[N]\na[t < N] = x[t] + pad(b[t-1])\nb[t < N] = a[t] + sum_{k < 1} a[k]"
    assert_array_equal(run(first_step, [1, 2, 4]), [2, 5, 10])
    tree = "input x[N], parent[N]: int\nh[i] = x[i] + sum_{j < i | parent[i] == j} h[j]"
    assert_array_equal(run(tree, [1, 2, 4, 8], [-1, 0, 0, 1]), [1, 3, 5, 11])


def test_a_term_under_many_guards_is_lowered_once():
    builder, i, k = Builder(), Var("i"), Var("i")
    builder.input("x", 1)
    term = Operation("mul", [Element("x", [i]), Reduce(Reduction.MAX, [Range(k)], Element("x", [k]))])
    for _ in range(200):
        term = Operation("if", [Operation("gt", [term, 0]), Operation("neg", [term]), Operation("abs", [term])])
    builder.define(Definition("y", [Range(i)], term))
    program = builder.finish(["y"])
    assert len(program.defined) == 2
    assert_array_equal(run_program(program, [1.0, -2, 3]), [3, -6, 9])


def test_an_index_cannot_escape_its_range():
    builder = Builder()
    builder.input("x", 1)
    with pytest.raises(CompileError, match="outside its range"):
        builder.define(Definition("y", [], Element("x", [Var("i")])))


def test_splicing_solves_sizes_and_keeps_checks():
    inner = parse("input c[N+M-1], x[M], p[N]: int\nsize K = 2\ny[i < N] = K*sum_k c[i+k]*x[k] + x[p[i]]")
    builder = Builder()
    for name, kind in (("x", Kind.REAL), ("y", Kind.INT), ("c", Kind.INT)):
        builder.input(name, 1, kind)
    (first,) = builder.splice(inner, ["x", "y", "c"])
    (second,) = builder.splice(inner, ["x", "y", "c"], {"K": Const(0)})
    program = builder.finish([first.name, second.name])
    assert_array_equal(run_program(program, [1.0, 2, 4], [1, 10], [1, 0]), [[52, 85], [10, 1]])
    with pytest.raises(IndexError):
        run_program(program, [1.0, 2, 4], [1, 10], [2, 0])
    with pytest.raises(ShapeError):
        run_program(program, [1.0, 2, 4], [1, 10], [0, 0, 0])
    with pytest.raises(CompileError, match="must be int"):
        builder.splice(inner, ["x", "y", "x"])


def test_a_program_can_start_from_the_middle():
    builder = Builder()
    builder.input("x", 1)
    builder.input("w", 0)
    (middle,) = builder.splice(parse("y[i] = 2*x[i]"), ["x"])
    (last,) = builder.splice(parse("s = w*sum_i y[i]"), ["w", middle.name])
    program = builder.finish([last.name], inputs=[middle.name])
    assert program.inputs == (middle.name, "w")
    assert run_program(program, [1.0, 2], 10.0) == 30
    assert run_program(builder.finish([last.name]), [1.0, 2], 10.0) == 60
