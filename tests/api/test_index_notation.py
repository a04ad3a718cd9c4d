"""Whatever the text can say, the decorator can: each function is compared with its text."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tensorad as ta
from tensorad.ir.functions import FUNCTIONS, OPERATORS

PAIRS = {}


def says(text, *arguments, **sizes):
    """An argument is a shape to fill at random, or an array."""

    def register(function):
        PAIRS[function.__name__] = text, function, arguments, sizes

    return register


@says("F[i,j] = sum_k X[i,k]*Y[k,j]", (2, 3), (3, 4))
def product(X, Y):
    return ta.tensor(lambda i, j: ta.sum(lambda k: X[i, k] * Y[k, j]))


@says("Y[i] = sum_k X[2*i+k]*W[k]", (8,), (3,))
def strided_windows(X, W):
    return ta.tensor(lambda i: X[2 * i : 2 * i + W.shape[0]] @ W)


@says("input X[N]\nY[i < N//2] = max_{k < 2} X[2*i+k]", (7,))
def pooling(X):
    return ta.tensor(lambda i: ta.max(lambda k: X[2 * i + k], shape=2), shape=X.shape[0] // 2)


@says("Y[i] = logsumexp_{j <= i} A[i,j] + mean_{j | j != i} A[j,i] * prod_{j > i} A[i,j]", (4, 4))
def filters(A):
    def row(i):
        others = ta.mean(lambda j: A[j, i], where=lambda j: j != i)
        later = ta.prod(lambda j: A[i, j], shape=slice(i + 1, None))
        return ta.logsumexp(lambda j: A[i, j], where=lambda j: j <= i) + others * later

    return ta.tensor(row)


@says("input x[N]\nY[i < N] = sum_{-1 <= d <= 1} pad(x[i+d], 2) + (x[i-1] if i > 0 else 0) + x[(i+1)%N]", (5,))
def borders(x):
    def element(i):
        near = ta.sum(lambda d: ta.pad(x[i + d], 2), shape=range(-1, 2))
        return near + ta.where(i > 0, x[i - 1], 0) + x[(i + 1) % x.shape[0]]

    return ta.tensor(element, shape=x.shape)


@says("input x[N], id[N]: int, on[N]: bool\nsize C\nH[c < C] = sum_{n | id[n] == c and on[n]} x[n]",
      (4,), np.array([2, 0, 2, 1]), np.array([True, True, True, False]), C=3)  # fmt: skip
def segments(x, id, on, *, C):
    return ta.tensor(lambda c: ta.sum(lambda n: x[n], where=lambda n: (id[n] == c) & on[n]), shape=C)


@says("input v[Z], col[Z]: int, start[N+1]: int, x[M]\ny[i] = sum_{start[i] <= p < start[i+1]} v[p]*x[col[p]]",
      (4,), np.array([1, 0, 2, 1]), np.array([0, 1, 1, 4]), (3,))  # fmt: skip
def sparse_rows(v, col, start, x):
    return ta.tensor(lambda i: ta.sum(lambda p: v[p] * x[col[p]], shape=slice(start[i], start[i + 1])))


@says("input t[N], x[P]\ny[p] = t[floor(x[p])]*x[p] + t[argmax_n t[n]]", (4,), np.array([0.5, 2.7]))
def lookup(t, x):
    return ta.tensor(lambda p: t[ta.floor(x[p])] * x[p] + t[ta.argmax(lambda n: t[n])])


@says("D[i,j] = sum_d (X[i,d] - X[j,d])^2", (3, 2))
def rows_in_a_lambda(X):
    return ta.tensor(lambda i, j: np.sum((X[i] - X[j]) ** 2))


@says("input X[N,D]\nY[i] = sum_{d < D-1} exp(X[i,d])*X[i,d] + sum_d (X[i,d+1]^2 - X[i,d]^2)", (3, 4))
def indices_into_parts_of_rows(X):
    def element(i):
        head, squares = X[i, :-1], X[i] ** 2
        grown = ta.tensor(lambda d: ta.exp(head[d]))
        return ta.sum(lambda d: grown[d] * head[d]) + ta.sum(lambda d: squares[d + 1] - squares[d])

    return ta.tensor(element)


@says("input X[T,D], h0[D], W[D,D]\nh[t,i] = tanh(X[t,i] + sum_j W[i,j]*(h0[j] if t == 0 else h[t-1,j]))",
      (4, 2), (2,), (2, 2))  # fmt: skip
def recurrence_by_rows(X, h0, W):
    h = ta.declare(X.shape)
    return h.define(lambda t: np.tanh(X[t] + W @ ta.where(t == 0, h0, h[t - 1])))


@says("input x[N]\na[t < N] = x[t] + pad(b[t+1])\nb[t < N] = sin(a[t])*pad(a[t+1], 1)\ny = b[0]", (5,))
def mutual_recurrence(x):
    a, b = ta.declare(x.shape), ta.declare(x.shape)
    a.define(lambda t: x[t] + ta.pad(b[t + 1]))
    sines = np.sin(a)
    b.define(lambda t: sines[t] * ta.pad(a[t + 1], 1))
    return b[0]


@says("input R[N]\nE = sum_{i, j < i} sin(R[i]*R[j])\nF[i] = -diff(E, R[i])\nG[i] = diff(F[i], R[i])", (3,))
def derivatives(R):
    E = ta.sum(lambda i: ta.sum(lambda j: ta.sin(R[i] * R[j]), shape=i))
    F = ta.tensor(lambda i: -ta.diff(E, R[i]))
    return ta.tensor(lambda i: ta.diff(F[i], R[i]))


@says("input x0[N]\nsize T\nE[t < T] = sum_{i < N} x[t,i]^4\n"
      "x[t < T, i < N] = x0[i] if t == 0 else x[t-1,i] - diff(E[t-1], x[t-1,i])/99\noutput x",
      (2,), T=3)  # fmt: skip
def descent(x0, T):
    x = ta.declare((T, x0.shape[0]))
    E = ta.tensor(lambda t: np.sum(x[t] ** 4), shape=T)
    return x.define(lambda t, i: ta.where(t == 0, x0[i], x[t - 1, i] - ta.diff(E[t - 1], x[t - 1, i]) / 99))


@ta.function
def damped(x, c):
    return ta.exp(c * x)


@damped.derivative("x")
def _(x, c):
    return damped(x, c) / 2


@says("input x[N]\ndef f(x, c) = exp(c*x)\ndef diff(f(x, c), x) = f(x, c)/2\ny[i] = f(x[i], x[0])*stop_gradient(x[i])",
      (3,))  # fmt: skip
def own_derivative(x):
    return damped(x, x[0]) * ta.stop_gradient(x)


@says("input x[N], w[K]\ny[i] = cos(x[i])*sum_k w[k]*x[i]", (3,), (2,))
def kernels_in_a_lambda(x, w):
    scaled_sum = ta.compile("s = sum_k w[k]*c")
    return ta.tensor(lambda i: ta.grad(np.sin)(x[i]) * scaled_sum(w, x[i]))


@pytest.mark.parametrize("name", PAIRS)
def test_function_agrees_with_text(name):
    text, function, given, sizes = PAIRS[name]
    rng = np.random.default_rng(0)
    args = [rng.standard_normal(each) if isinstance(each, tuple) else each for each in given]
    expected, expected_pullback = ta.vjp(ta.compile(text), *args, **sizes)
    value, pullback = ta.vjp(function, *args, **sizes)
    assert value.shape == expected.shape
    assert_allclose(value, expected)
    seed = rng.standard_normal(value.shape)
    for got, wanted in zip(pullback(seed), expected_pullback(seed), strict=True):
        assert got is wanted is None or np.allclose(got, wanted)
    assert_allclose(ta.compile(ta.kernel(function).source("tdsl", *args, **sizes))(*args, **sizes), expected)


def test_closed_over_arrays_take_indices():
    model = {"W": np.array([[1.0, 2], [3, 4]])}
    kernel = ta.kernel(lambda x: ta.tensor(lambda i: ta.sum(lambda j: model["W"][i, j] * x[j])))
    assert_allclose(kernel(np.array([1.0, 10])), [21, 43])


def test_operations_compute_at_once_outside_a_trace():
    x = np.array([1.0, 2, 4])
    assert_allclose(ta.tensor(lambda i: x[i + 1] - x[i]), [1, 2])
    assert ta.sum(lambda i: i * x[i]) == 10
    assert ta.mean(x) == pytest.approx(7 / 3)
    assert ta.sigmoid(0.0) == 0.5


def test_every_scalar_function_is_exported():
    assert FUNCTIONS.keys() - OPERATORS <= set(ta.__all__)
    assert all(hasattr(ta, name) for name in ta.__all__ if not name.startswith("to_"))


def test_a_computed_row_does_not_cut_other_axes_short():
    weighted = ta.kernel(lambda A, w: ta.tensor(lambda i: ta.sum(lambda j: (2 * A[i])[j] * w[j])))
    assert weighted(np.ones((1, 2)), np.ones(2)).tolist() == [4]
    with pytest.raises(ta.ShapeError, match="j runs over axes"):
        weighted(np.ones((1, 2)), np.ones(3))
    shifted = ta.kernel(lambda A, w: ta.tensor(lambda i: ta.sum(lambda j: (2 * A[i])[j] * (w[j + 1] - w[j]))))
    assert shifted(np.ones((1, 2)), np.arange(3.0)).tolist() == [4]
