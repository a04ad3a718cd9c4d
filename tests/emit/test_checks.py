"""A printed program fails on bad subscripts wherever the original does."""

import numpy as np
import pytest

import tensorad as ta
from tensorad import autodiff
from tensorad.emit.tdsl import emit_tdsl
from tensorad.frontend.text import parse

CSR = "input a[P], c[P]: int, s[R+1]: int, x[M]\ny[r < R] = sum_{s[r] <= p < s[r+1]} a[p]*x[c[p]]"
LOOKUP = "input x[V,D], id[N]: int\ny[n,d] = x[id[n],d]"
THREE, TWO, TABLE = np.ones(3), np.ones(2), np.ones((2, 2))


@pytest.mark.parametrize(
    ("formula", "good", "position", "bad"),
    [
        (LOOKUP, (TABLE, [0, 1], TABLE), 1, [[0, 2], [-1, 0]]),
        (LOOKUP + "^2", (TABLE, [0, 1], TABLE), 1, [[0, 2]]),
        ("input x[N], k: int\ny = x[k]", (THREE, 2, 1.0), 1, [3, -1]),
        ("input x[N], u[M]\nb[m] = floor(u[m])\ny[m] = x[floor(b[m])]", (THREE, [0.5, 2.5], TWO), 1, [[0.5, 3.5]]),
        ("input x[N], a[M]: int, b[K]: int\ny[k] = x[a[b[k]]]", (THREE, [0, 9, 1], [0, 2], TWO), 2, [[0, 1], [0, 3]]),
        ("input x[N], k[M]: int\np[m] = x[k[m]]\ny = sum_{m | k[m] != -1} p[m]", (THREE, [-1, 2], 1.0), 1, [[-2, 2]]),
        (CSR, (THREE, [0, 1, 1], [0, 1, 3], TWO, TWO), 1, [[0, 1, 2]]),
        (CSR, (THREE, [0, 1, 1], [0, 1, 3], TWO, TWO), 2, [[0, 1, 4], [-1, 1, 3]]),
    ],
)
def test_a_printed_adjoint_keeps_its_checks(formula, good, position, bad):
    text = emit_tdsl(autodiff.vjp(parse(formula), ["x"]))
    for printed in (text, emit_tdsl(parse(text))):
        adjoint = ta.compile(printed, backend="numpy")
        assert np.any(adjoint(*good))
        for value in bad:
            with pytest.raises(ta.BoundsError):
                adjoint(*good[:position], value, *good[position + 1 :])


@pytest.mark.parametrize("formula", [LOOKUP, CSR])
def test_a_check_that_a_read_makes_is_not_stated(formula):
    assert "require" not in emit_tdsl(parse(formula))


def test_compiled_code_checks_a_requirement_on_data():
    kernel = ta.compile("input x[N], id[M]: int\nrequire min_m (0 <= id[m] < N)\ny[i] = 2*x[i]")
    assert kernel(THREE, [0, 2]).tolist() == [2, 2, 2]
    with pytest.raises(ta.BoundsError, match=r"id\[1\] = 3"):
        kernel(THREE, [0, 3])


@pytest.mark.parametrize(
    "update",
    [lambda x, at: x.at[at].add(1.0), lambda x, at: x.at[at].set(1.0), lambda x, at: np.bincount(at, x[:2], 3)],
)
def test_a_traced_scatter_checks_its_positions(update):
    kernel = ta.kernel(update, backend="numpy")
    kernel(THREE, np.array([0, 2]))
    for bad in ([0, 3], [-1, 0]):
        with pytest.raises(ta.BoundsError):
            kernel(THREE, np.array(bad))


def test_a_traced_scatter_checks_a_single_position():
    kernel = ta.kernel(lambda x, at: x.at[at].add(1.0), backend="numpy")
    assert kernel(THREE, -1).tolist() == [1, 1, 2]
    with pytest.raises(ta.BoundsError):
        kernel(THREE, 3)
