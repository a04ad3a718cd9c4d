"""The proof and the split themselves, which need no Dask."""

import numpy as np
import pytest
from support.interpreter import evaluate

import tensorad as ta
from tensorad.interop.chunking import split_along
from tensorad.pipeline import parse

INPUTS = "input w[D], X[N,D], y[N], label[N]: int\nz[n] = sum_d X[n,d]*w[d]\n"


def arguments():
    rng = np.random.default_rng(0)
    return [rng.normal(size=3), rng.normal(size=(9, 3)), rng.normal(size=9), rng.integers(0, 3, 9)]


@pytest.mark.parametrize(
    "loss",
    [
        "L = sum_n (z[n] - y[n])^2",
        "L = mean_n (z[n] - y[n])^2 + 0.1*sum_d w[d]^2",
        "L = sqrt(sum_n z[n]^2 / (N - 1)) * log(N)",
        "L = sum_n (z[n] + sum_d w[d]^2 / N)",
        "L = mean_{n | y[n] > 0} z[n]",
        "L = sum_n y[n]^2*z[n] / sum_n y[n]^2",
        "L = mean_n (logsumexp_d X[n,d]*w[d] - X[n,label[n]])",
        "m[c < 3] = mean_{n | label[n] == c} z[n]\nL = sum_c m[c]^2",
        "h[d, n] = tanh(X[n,d]*w[d] + (h[d-1,n] if d > 0 else y[n]))\nL = sum_{n,d} h[d,n]",
        "L = sum_d w[d]^2",
    ],
)
def test_the_chunks_add_up_to_the_loss(loss):
    program, values = parse(INPUTS + loss), arguments()
    chunking, sizes = split_along(program, "X", 0), {"D": 3, "N": 9}
    assert chunking.axes == (None, 0, 0, 0)
    cuts = [slice(0, 4), slice(4, 4), slice(4, 5), slice(5, 9)]
    parts = [evaluate(chunking.part, [values[0], *(value[cut] for value in values[1:])], sizes) for cut in cuts]
    totals = [sum(terms) for terms in zip(*parts, strict=True)]
    np.testing.assert_allclose(evaluate(chunking.whole, [values[0], *totals], sizes), evaluate(program, values))


@pytest.mark.parametrize(
    ("loss", "reason"),
    [
        ("L = sum_n (z[n+1] - z[n])^2", r"z\[n ?\+ ?1\].* lie in different rows"),
        ("L = sum_{n,m} abs(z[n] - y[m])", "different rows"),
        ("L = sum_n z[label[n]]", "different rows"),
        ("h[n] = z[n] + (h[n-1] if n > 0 else 0)\nL = sum_n h[n]", "different rows"),
        ("L = z[0]", r"z\[0\] picks rows by position"),
        ("L = sum_{n < N//2} z[n]", "only some of the rows"),
        ("L = sum_n n*z[n]", "the position n"),
        ("L = sum_n z[n]*w[n % D]", "the position n"),
        ("L = sum_{n, d <= n} z[n]", "the position n"),
        ("L = max_n z[n]", "L takes a maximum over the rows"),
        ("L = prod_n z[n]", "a product"),
        ("m = mean_n z[n]\nL = sum_n (z[n] - m)^2", "each row needs m, which depends on all the rows"),
        ("m = sum_n z[n]\nr[n] = z[n] / m\nL = sum_n r[n]^2", "each row needs m"),
        ("L[n] = z[n]^2", "the result L keeps that axis"),
    ],
)
def test_a_refusal_says_why(loss, reason):
    with pytest.raises(ta.SplitError, match=f"does not split along axis 0 of X: .*{reason}"):
        split_along(parse(INPUTS + loss), "X", 0)


def test_axes_that_cannot_be_cut():
    with pytest.raises(ta.SplitError, match="A has 2 axes of that length"):
        split_along(parse("input A[N,N]\nL = sum_i A[i,i]"), "A", 0)
    with pytest.raises(ta.SplitError, match="its extent is 3"):
        split_along(parse("input x[3]\nL = sum_i x[i]"), "x", 0)
