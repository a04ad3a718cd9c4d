import math
import pickle

from tensorad.ir.build import FALSE, NOTHING, TRUE, equal, in_range, less, maximum, select, when
from tensorad.ir.domain import assuming, exists, implies, satisfiable, witness
from tensorad.ir.expr import Const, Index, Read, Size, postorder, substitute
from tensorad.ir.order import components

i, j, N = Index("i"), Index("j"), Size("N")
x, y = Read("x", [i]), Read("y", [i])


def test_equal_expressions_are_one_object():
    assert (i + 1) * 2 - j is 2 * i - j + 2
    assert pickle.loads(pickle.dumps(x * y + 1)) is x * y + 1


def test_constants_differ_by_their_bits_and_kind():
    assert len({Const(0.0), Const(-0.0), Const(0), Const(False)}) == 4
    assert Const(math.nan) is Const(math.nan)


def test_only_a_structural_zero_annihilates():
    assert x in postorder(0 * x)
    assert x in postorder(x - x)
    assert when(FALSE, x) * y is NOTHING
    assert when(less(i, j), x) * y is when(less(i, j), x * y)


def test_division_rounds_as_in_python():
    for a in range(-7, 8):
        for b in (-3, -2, 1, 2, 5):
            assert substitute((2 * i + 1) // b, {i: Const(a)}) is Const((2 * a + 1) // b)
            assert substitute((4 * i - 3) % b, {i: Const(a)}) is Const((4 * a - 3) % b)


def test_a_long_sum_does_not_recurse():
    total = x
    for n in range(5000):
        total += Read("x", [i + n])
    assert substitute(total, {i: j}).indices == {j}


def test_proofs_are_over_the_integers():
    assert not satisfiable([equal(2 * i, 2 * j + N), equal(N, 1)])
    assert implies([in_range(i, N // 2)], less(2 * i + 1, N))
    assert not implies([in_range(i, N)], less(i + 1, N))
    assert witness([in_range(i, N), less(i - 1, 0)])[i] == 0


def test_a_context_decides_pads_and_wraps():
    inner = [less(0, i), less(i, N)]
    assert assuming(inner, select(in_range(i - 1, N), x, y)) is x
    assert assuming(inner, (i - 1) % N + maximum(i, 0)) is 2 * i - 1
    assert assuming([], less(0, i)) is not TRUE


def test_projection_keeps_divisibility():
    image = exists([i], [in_range(i, Const(4)), equal(j, 3 * i + 1)])
    assert [n for n in range(-3, 15) if substitute(image, {j: Const(n)}) is TRUE] == [1, 4, 7, 10]


def test_components_come_after_what_they_need():
    needs = {"out": ["b"], "a": ["b", "in"], "b": ["a"], "in": []}
    assert components(needs, needs.__getitem__) == [["in"], ["a", "b"], ["out"]]
