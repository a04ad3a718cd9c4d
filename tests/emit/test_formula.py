from tensorad.emit.formula import MAX_LENGTH, expression_text, statement_text, tensor_text
from tensorad.ir.build import call, conjuncts, in_range, less
from tensorad.ir.expr import Index, Read, Size
from tensorad.ir.program import Statement, Tensor

i, k, N, K = Index("i"), Index("k"), Size("N"), Size("K")
BOX = conjuncts(in_range(i, N), in_range(k, K))


def test_a_gather_is_a_reduction_with_only_its_telling_conditions():
    statement = Statement((i,), (i, k), (*BOX, less(k, i)), Read("X", [i + k]) * Read("W", [k]))
    assert tensor_text(Tensor("Y", (N,), statements=(statement,))) == "Y[i] = sum_{k | k < i} X[i+k]*W[k]"


def test_a_scatter_keeps_its_delta():
    statement = Statement((i + k,), (i, k), BOX, Read("dY", [i]) * Read("W", [k]))
    assert statement_text(Tensor("dX", (N,), statements=(statement,)), statement) == "dX[i+k] += dY[i]*W[k]"


def test_a_deep_graph_gives_a_short_line():
    value = Read("x")
    for _ in range(3000):
        value = call("sin", value) * value + value
    assert len(expression_text(value)) == MAX_LENGTH


def test_a_name_cannot_end_a_comment():
    assert expression_text(Read("a*/\nb??/\\", [i])) == "a_b[i]"
