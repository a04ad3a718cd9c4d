"""A softmax that is written with logsumexp shares its exponentials, and only where that is the same value."""

import numpy as np
import pytest
from scipy.special import logsumexp

import tensorad as ta
from tensorad import pipeline
from tensorad.optimize.expand import expand

X = np.random.default_rng(0).standard_normal((4, 4)) + 800
ROWS, PAST = logsumexp(X, 1)[:, None], logsumexp(X, 1, np.tri(4))[:, None]


@pytest.mark.parametrize(
    ("terms", "softmax", "shared", "expected"),
    [
        ("k", "exp(X[i,j] - z[i])", True, np.exp(X - ROWS)),
        ("k", "exp(X[j,i] - z[j])", True, np.exp(X - ROWS).T),
        ("k", "exp(X[j,i] - z[i])", False, np.exp(X.T - ROWS)),
        ("{k <= n}", "exp(X[i,j] - z[i]) if j <= i else 0", True, np.tril(np.exp(X - PAST))),
        ("{k <= n}", "exp(X[i,j] - z[i])", False, np.exp(X - PAST)),
    ],
)
def test_exponentials_are_shared_only_with_the_terms(terms, softmax, shared, expected):
    text = f"input X[N,N]\nz[n] = logsumexp_{terms} X[n,k]\nP[i < N, j < N] = {softmax}"
    assert ("z_exp" in expand(pipeline.parse(text)).tensors) == shared
    kernel = ta.compile(text, backend="numpy")
    np.testing.assert_allclose(kernel(X), expected, rtol=1e-10)
    ta.check_grads(kernel, (X - 800,), order=2)
