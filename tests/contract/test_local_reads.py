"""A tensor that is read only along a band, or at looked-up places, costs only those elements."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tensorad as ta
from tensorad.autodiff import lower, vjp
from tensorad.frontend.text import parse
from tensorad.ir.sizes import evaluate

HEAD = "input X[N,D], id[N]: int\nsize W = 2\nS[i,j] = tanh(sum_d X[i,d]*X[j,d]^2)\n"
READERS = {
    "band": "y[i < N] = sum_{i-2 <= j <= i | j >= 0} S[i,j]",
    "nested in a band": "y[i < N] = sum_{i-2 <= j <= i | j >= 0} tanh(sum_d X[j,d]*S[i,j])",
    "filtered band": "y[i < N] = logsumexp_{j < N | abs(i-j) <= W} S[i,j]",
    "band of maxima": "y[i < N] = max_{j < N | i <= j <= i+W} (2*S[i,j])",
    "next to the diagonal": "y[i < N-1] = S[i,i+1]",
    "looked up": "y[i < N] = S[i,id[i]] if 0 <= id[i] < N else 0",
    "by segment": "y[c < N] = sum_{n < N | id[n] == c} S[n,c]",
    "segment with a test": "y[c < N] = sum_{n < N | id[n] == c and X[c,0] > 0} S[n,c]",
    "through a chain": "E[i,j] = exp(S[i,j]) + S[i,j]\ny[j < N] = sum_{i < N | j-W <= i <= j+1} E[i,j]",
}


@pytest.mark.parametrize("name", READERS)
def test_nothing_square_is_stored(name):
    program = lower(vjp(parse(HEAD + READERS[name])))
    sizes = {"N": 1000, "D": 3, "W": 2}
    assert max(math.prod(evaluate(tensor.shape, sizes)) for tensor in program.defined) <= 5000


@pytest.mark.parametrize(("name", "backend"), [*((name, "numpy") for name in READERS), ("segment with a test", "c")])
@pytest.mark.parametrize("count", [1, 7])
def test_results_are_those_of_the_whole_tensor(name, backend, count):
    rng = np.random.default_rng(0)
    args = rng.standard_normal((count, 3)), np.array([0, 10**12, 4, 4, -1, 6, 2])[:count]
    got, pullback = ta.vjp(ta.compile(HEAD + READERS[name], backend=backend), *args)
    (expected, whole), reference = ta.vjp(ta.compile(f"{HEAD}{READERS[name]}\noutput y, S", backend="numpy"), *args)
    seed = rng.standard_normal(got.shape)
    assert_allclose(got, expected)
    assert_allclose(pullback(seed)[0], reference((seed, 0 * whole))[0], atol=1e-12)
