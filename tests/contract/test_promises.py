"""Promises of the language and of printed kernels, through the public interface, against answers worked out by hand."""

from math import inf

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tensorad as ta

X = np.array([1.0, 2, 4])
TREE = "input x[N], up[N]: int\n"

# The formula, its arguments, its value, and the gradient of the value's sum by the first argument.
CASES = {
    "nested diff": ("u[i] = x[i]^4\ny[i] = diff(diff(u[i], x[i]), x[i])", [X], 12 * X**2, 24 * X),
    "mixed diff": ("g = x^2*t^2\ny = diff(diff(g, x), t)", [3.0, 2.0], 24, 8),
    "guarded diff": ("y[i] = diff(sqrt(x[i] - 3), x[i]) if x[i] > 3 else 0", [X], [0, 0, 0.5], [0, 0, -0.25]),
    "diff in a function": ("def slope(u, x) = diff(u, x)\ny = slope(x^3, x)", [2.0], 12, 12),
    "diff of a step": ("x[t < 3] = a if t == 0 else x[t-1] - diff(x[t-1]^2, x[t-1])/4", [4.0], [4, 2, 1], 1.75),
    "rounded index": ("input x[N], p[M]\nk[i] = floor(p[i])\ny[i] = x[k[i]+1]", [X, [1.5, -0.5]], [4, 1], [1, 0, 1]),
    "rounded bound": ("input x[N], p\nk = ceil(p)\ny = sum_{i < k} x[i]", [X, 1.2], 3, [1, 1, 0]),
    "last match": ("input x[N]\nk[i < N] = max_{j <= i | x[j] < 3} j\ny[i] = x[k[i]]", [X], [1, 2, 2], [1, 2, 0]),
    "unread start": (TREE + "g[i] = x[up[i]]\ny[i] = g[i+1]", [X, [-1, 0, 1]], [1, 2], [1, 1, 0]),
    "one element read": (TREE + "g[i] = x[up[i]]\ny = g[1]", [X, [-1, 0, 10**12]], 1, [1, 0, 0]),
    "complex sigmoid": ("input z: complex\ny = sigmoid(z)", [0.5j * np.pi], 0.5 + 0.5j, 0.5),
    "root first": (TREE + "y[i] = x[i]*(y[up[i]] if 0 <= up[i] < i else 1)", [X, [-1, 0, 1]], [1, 2, 8], [11, 5, 2]),
    "root last": (TREE + "y[i] = x[i]*(1 if up[i] <= i else y[up[i]])", [X, [1, 2, 0]], [8, 8, 4], [8, 8, 5]),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_value_and_gradient(name):
    text, args, value, gradient = CASES[name]
    kernel = ta.compile(text, backend="numpy")
    for each in kernel, ta.compile(kernel.source("tdsl"), backend="numpy"):
        result, pullback = ta.vjp(each, *args)
        assert_allclose(result, value)
        assert_allclose(pullback(np.ones_like(result))[0], gradient)


@pytest.mark.parametrize("name", ["nested diff", "rounded index", "root first", "root last", "one element read"])
def test_gradient_in_c(name):
    text, args, value, gradient = CASES[name]
    result, pullback = ta.vjp(ta.compile(text, backend="c"), *args)
    assert_allclose(result, value)
    assert_allclose(pullback(np.ones_like(result))[0], gradient)


def test_the_decorator_nests_diff_and_subscripts_by_rounded_tensors():
    @ta.kernel(backend="numpy")
    def curvature(x, p):
        cell = ta.tensor(lambda n: ta.floor(p[n]))
        second = ta.tensor(lambda i: ta.diff(ta.diff(x[i] ** 3, x[i]), x[i]))
        return ta.tensor(lambda n: second[cell[n]])

    assert_allclose(curvature(X, np.array([2.5, 0.5])), [24, 6])


def test_the_least_of_no_integers_is_infinite_and_does_not_wrap_around():
    text = "input coin[K]: int\nfewest[c < 6] = 0 if c == 0 else 1 + min_{k | 1 <= coin[k] <= c} fewest[c-coin[k]]"
    assert_allclose(ta.compile(text, backend="numpy")([2, 5]), [0, inf, 1, inf, 2, 1])


def test_an_element_that_a_shifted_subscript_reads_is_still_checked():
    with pytest.raises(ta.BoundsError, match=r"up\[2\] = 3"):
        ta.compile(TREE + "g[i] = x[up[i]]\ny[i] = g[i+1]", backend="numpy")(X, [0, 0, 3])


def test_a_packed_triangle_that_is_too_short_is_out_of_bounds():
    unpack = ta.compile("y[i < 3, j < 3] = x[i*(i+1)//2+j] if j <= i else 0", backend="numpy")
    with pytest.raises(ta.BoundsError, match="the subscript is 3"):
        unpack(X)


def test_a_printed_closure_takes_the_same_arguments():
    weights, picked = np.array([[1.0, 0, -2], [0.5, 3, 3]]), np.array([1, 1, 0])
    kernel = ta.grad(ta.kernel(lambda x: np.sum(np.tanh(weights @ x)[picked]), backend="numpy"))
    printed = ta.compile(kernel.source("tdsl", X), backend="numpy")
    assert printed.inputs == ("x",)
    assert_allclose(printed(X / 9), kernel(X / 9))


def test_a_shape_error_spells_extents_as_the_language_does():
    pullback = ta.vjp(ta.compile("input x[N], w[K]\ny[i] = sum_k x[i+k]*w[k]", backend="numpy"), X, X)[1]
    with pytest.raises(ta.ShapeError, match=r"must be max\(0, N-K\+1\) = 1"):
        pullback(X)
