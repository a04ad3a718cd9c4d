"""Expanded reductions against the interpreter's own, which are NumPy's."""

from math import inf, nan

import numpy as np
import pytest
from support.interpreter import evaluate

from tensorad.frontend.text import parse
from tensorad.ir.program import Reduction
from tensorad.optimize.expand import expand

ROWS = [[1, 3, 3], [-inf, -inf, -inf], [2, nan, nan], [inf, 0, inf], [1e3, 1e3, -1e3]]
CORE = {Reduction.SUM, Reduction.MAX, Reduction.MIN}


@pytest.mark.parametrize("reduction", ["mean", "logsumexp", "argmax", "argmin"])
@pytest.mark.parametrize("domain", ["j", "j < min(i, 3)", "1 <= j < 3", "j | X[i,j] > 1", "j | i > 1"])
def test_values_at_ties_infinities_and_empty_ranges(reduction, domain):
    program = parse(f"input X[N,3]\ny[i < N] = {reduction}_{{{domain}}} (2*X[i,j])")
    expanded = expand(program)
    assert {tensor.reduction for tensor in expanded.defined} <= CORE
    np.testing.assert_allclose(evaluate(expanded, [ROWS]), evaluate(program, [ROWS]))
    assert expand(expanded) is expanded


def test_a_mean_over_a_box_counts_nothing():
    program = parse("y[i] = mean_{j <= i, k} X[i,j,k]")
    assert len(expand(program).defined) == len(program.defined) + 1
