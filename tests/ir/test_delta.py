"""Solved deltas and loop bounds visit exactly the points that enumeration finds."""

import itertools
import random
from collections import Counter

import pytest

from tensorad.ir.build import affine, conjuncts, less, maximum, minimum
from tensorad.ir.delta import gather, is_solved
from tensorad.ir.expr import Const, Index, Kind, Read, Size, substitute
from tensorad.ir.loops import loop_nest
from tensorad.ir.program import Statement, inside

i, j, k = INDICES = tuple(map(Index, "ijk"))
N, K = Size("N"), Size("K")


def value(expr, point):
    return substitute(expr, {variable: Const(number) for variable, number in point.items()}).value


def run_loops(loops, point):
    if not loops:
        yield point
        return
    for number in range(value(loops[0].lower, point), value(loops[0].upper, point)):
        yield from run_loops(loops[1:], {**point, loops[0].index: number})


def contributions(statement, points):
    """Which term goes to which element."""
    return Counter(
        (tuple(value(s, point) for s in statement.subscripts), tuple(value(s, point) for s in statement.body.args))
        for point in points
    )


def by_loops(statement, sizes):
    loops, rest = loop_nest(statement.indices, statement.conditions)
    return contributions(statement, [p for p in run_loops(loops, sizes) if all(value(c, p) for c in rest)])


def check(subscripts, extents, shape, extra=(), sizes=None):
    sizes = sizes or {}
    indices = INDICES[: len(extents)]
    domain = conjuncts(inside(indices, extents), *extra)
    scatter = Statement(tuple(subscripts), indices, domain, Read("dY", indices))
    box = itertools.product(*(range(value(extent, sizes)) for extent in extents))
    points = ({**sizes, **dict(zip(indices, numbers, strict=True))} for numbers in box)
    expected = contributions(
        scatter, [p for p in points if all(value(c, p) for c in (*domain, inside(subscripts, shape)))]
    )
    cases = gather(scatter, shape)
    assert all(case.is_gather for case in cases)
    assert sum((by_loops(case, sizes) for case in cases), Counter()) == expected
    return cases


@pytest.mark.parametrize("seed", range(80))
def test_random_affine_systems(seed):
    rng = random.Random(seed)
    extents = [Const(rng.randint(1, 5)) for _ in range(rng.randint(1, 3))]
    indices = INDICES[: len(extents)]

    def form():
        return affine([(index, rng.choice([-3, -2, -1, 0, 0, 1, 2, 3, 4, 6])) for index in indices], rng.randint(0, 8))

    subscripts = [form() for _ in range(rng.randint(1, 2))]
    if seed % 3 == 0:  # rank-deficient
        subscripts.append(2 * subscripts[0] - 1)
    triangle = [less(j, i)] if len(indices) > 1 and seed % 4 == 0 else []
    cases = check(subscripts, extents, [Const(14)] * len(subscripts), triangle)
    assert all(map(is_solved, cases))


@pytest.mark.parametrize("n", [1, 2, 5])
@pytest.mark.parametrize(
    "subscript",
    [i // 2, (i + j) % 3, (i + 1) % N, (i - j) % N, minimum(maximum(i + j - 1, 0), N - 1), N - 1 - i, i // 2 + i % 2],
    ids=repr,
)
def test_quotients_wraps_and_clamps(subscript, n):
    assert all(map(is_solved, check([subscript], [N, Const(3)], [N], sizes={N: n})))


def test_a_convolution_keeps_its_filter_index():
    (case,) = check([i + j], [N - K + 1, K], [N], sizes={N: 7, K: 3})
    assert case.reduced == (j,)
    assert case.body.args == (case.subscripts[0] - j, j)


def test_a_subscript_from_data_stays_a_search():
    scatter = Statement((Read("label", [i], Kind.INT),), (i,), conjuncts(inside([i], [N])), Read("w", [i]))
    assert [is_solved(case) for case in gather(scatter, [K])] == [False]
