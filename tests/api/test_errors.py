"""Each mistake names its cause, the user's line where there is one, and a way out."""

import math

import numpy as np
import pytest

import tensorad as ta

X = np.array([1.0, 2.0, 3.0])


def assign(x):
    x[0] = 1


def accumulate(x):
    total = np.zeros(3)
    total += x


def by_a_lazy_value(x):
    y = 2 * x
    return ta.diff(ta.sum(y * y), y[0] + 0)


def by_a_copy(x):
    y = 2 * x
    energy = ta.sum(y * y)
    return ta.tensor(lambda i: ta.diff(energy, y[i]))


def reads_itself(x):
    y = ta.declare(x.shape)
    return y.define(lambda i: x[i] + y[i])


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (lambda x: x if x[0] > 0 else -x, ta.CompileError, "ta.where"),
        (lambda x: max(x[0], 0), ta.CompileError, "np.maximum"),
        (lambda x: math.exp(x[0]), ta.CompileError, "np.exp"),
        (lambda x: np.sort(x), ta.CompileError, "numpy.sort cannot be traced.*index notation"),
        (lambda x: np.nextafter(x, 1), ta.CompileError, "nextafter cannot be traced"),
        (lambda x: np.cumsum(x, dtype=int), ta.CompileError, "dtype.*leave that option out"),
        (lambda x: x[x > 0], ta.CompileError, "np.where"),
        (lambda x: ta.sum(lambda i: np.ones(3)[i] * x[i]), ta.CompileError, "ta.asarray"),
        (lambda x: ta.tensor(lambda i: x[:i].sum()), ta.CompileError, "shape=slice"),
        (lambda x: ta.tensor(lambda i: x[i] - x[i - 1]), ta.CompileError, r"x\[i - 1\] is out of bounds"),
        (lambda x: ta.sum(lambda i: i), ta.CompileError, "shape="),
        (lambda x: ta.pad(x[0] + 1), ta.CompileError, "subscripted"),
        (lambda x: x + np.ones(2), ta.ShapeError, r"\(3,\) and \(2,\)"),
        (lambda x: x @ np.ones((1, 3)), ta.ShapeError, r"\(3,\) and \(1, 3\)"),
        (lambda x: x.reshape(2, -1), ta.ShapeError, "reshaped"),
        (lambda x: x[0, 0], ta.ShapeError, "too many"),
        (lambda x: x[3], ta.BoundsError, "index 3"),
        (lambda x: ta.compile("s = sum_i a[i]*b[i]")(x, x[1:]), ta.ShapeError, "extent 2"),
        (assign, ta.CompileError, r"\.at\["),
        (accumulate, ta.CompileError, "y = y"),
        (by_a_lazy_value, ta.CompileError, "ta.tensor"),
        (by_a_copy, ta.CompileError, "ta.tensor"),
        (reads_itself, ta.CompileError, "no order"),
    ],
)
def test_mistakes_in_a_traced_function(function, error, words):
    with pytest.raises(error, match=f"(?s){words}") as caught:
        ta.kernel(function)(X)
    assert str(caught.value).startswith(f"{__file__}:")


def test_the_caret_is_under_the_offending_expression():
    with pytest.raises(ta.CompileError) as caught:
        ta.kernel(lambda α: 1 + np.sort(α))(X)
    source, caret = str(caught.value).splitlines()[1:3]
    assert source[caret.index("^") : len(caret)] == "np.sort(α)"


def test_a_traced_value_cannot_escape():
    kept = []
    ta.kernel(lambda x: kept.append(x) or x)(X)
    for use in (lambda: kept[0] + 1, lambda: ta.kernel(lambda x: x + kept[0])(X)):
        with pytest.raises(ta.CompileError, match="after its function had returned"):
            use()


def test_an_index_array_is_checked_when_it_runs():
    gather = ta.kernel(lambda x, at: x[at])
    assert gather(X, np.array([2])) == 3
    with pytest.raises(ta.BoundsError, match="at"):
        gather(X, np.array([3]))


GATHER = ta.compile("y[k] = x[p[k]]")


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: GATHER(X), "missing p"),
        (lambda: GATHER(X, [0], X), "takes 2"),
        (lambda: GATHER(X, [0], N=3), "no size N"),
        (lambda: ta.grad("y = x"), "ta.compile"),
        (lambda: ta.grad(GATHER, "z"), "'x', 'p'"),
        (lambda: ta.grad(GATHER, 2)(X, [0]), "2 arguments"),
        (lambda: ta.grad(GATHER)(X, [0]), "scalar"),
        (lambda: ta.jacrev(GATHER, "p")(X, [0]), "not real or complex"),
        (lambda: ta.grad(lambda x: (x, x))(1.0), "has_aux"),
        (lambda: ta.grad(lambda x: x, has_aux=True)(1.0), "must return"),
        (lambda: ta.grad(lambda x: None)(1.0), "None"),
        (lambda: ta.jvp(GATHER, X, X), "tuples"),
        (lambda: ta.jvp(GATHER, (X, [0]), (X, [1])), "must be None"),
        (lambda: ta.vjp(lambda x: {"a": x}, X)[1](X), "dict"),
        (lambda: ta.vmap(GATHER, None)(X, [0]), "axis_size"),
        (lambda: ta.vmap(np.add, (0,))(X, X), "in_axes"),
    ],
)
def test_mistakes_in_a_call(call, words):
    with pytest.raises(ta.ArgumentError, match=words):
        call()
