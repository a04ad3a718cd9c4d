"""Running totals, blocked histories and the other rewrites that change how much work a formula takes."""

import numpy as np
import pytest
import scipy.linalg

import tensorad as ta

rng = np.random.default_rng(0)
CHOLESKY = """input A[N,N]
L[i < N, j < N] = 0 if j > i
    else sqrt(A[j,j] - sum_{k < j} L[j,k]^2) if i == j
    else (A[i,j] - sum_{k < j} L[i,k]*L[j,k]) / L[j,j]"""


def assert_pullbacks_agree(text, *arguments):
    (value, pullback), (expected, reference) = (ta.vjp(ta.compile(text, b), *arguments) for b in ("c", "numpy"))
    seed = rng.standard_normal(value.shape)
    for got, wanted in zip((value, *pullback(seed)), (expected, *reference(seed)), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("sum_{j <= i} x[j]", np.cumsum),
        ("sum_{j > i} x[i]*x[j]", lambda x: x * (x.sum() - np.cumsum(x))),
        ("sum_{2 <= j < min(N, i+5)} x[j]", lambda x: np.cumsum(np.r_[0, 0, x[2:], 0, 0, 0, 0])[4:]),
        ("max_{j < i} x[j]", lambda x: np.maximum.accumulate(np.r_[-np.inf, x[:-1]])),
        ("prod_{j >= i} (1 + x[j]/N)", lambda x: np.cumprod(1 + x[::-1] / len(x))[::-1]),
    ],
)
def test_running_totals_of_a_million_terms(formula, expected):
    """Summed anew for each element, this would take minutes."""
    x = rng.standard_normal(1_000_003)
    np.testing.assert_allclose(ta.compile(f"input x[N]\ny[i < N] = {formula}")(x), expected(x), rtol=1e-9, atol=1e-8)


def test_a_running_total_and_its_adjoint_stay_accurate_in_float32():
    x, counts = np.full(1_000_003, 0.1, np.float32), np.arange(1, 1_000_004)
    y, pullback = ta.vjp(ta.compile("y[i] = sum_{j <= i} x[j]\ninput x[N]"), x)
    np.testing.assert_allclose([y, pullback(x)[0][::-1]], [counts * float(x[0])] * 2, rtol=4e-6)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-9), (np.float32, 2e-5)])
def test_a_running_logsumexp_of_a_million_terms(dtype, tolerance):
    x = rng.standard_normal(1_000_003).astype(dtype)
    y, pullback = ta.vjp(ta.compile("input x[N]\ny[i < N] = logsumexp_{j <= i} x[j]"), x)
    terms = np.exp(x, dtype=float)
    totals = np.cumsum(terms)
    np.testing.assert_allclose(y, np.log(totals), rtol=tolerance, atol=tolerance)
    np.testing.assert_allclose(pullback(np.ones_like(x))[0], terms * np.cumsum(1 / totals[::-1])[::-1], rtol=tolerance)


def test_the_gradient_of_a_running_maximum_of_a_million_terms():
    x = np.arange(1_000_000.0) // 2  # the first of a pair has one maximum to itself, and shares the next
    _, pullback = ta.vjp(ta.compile("input x[N]\ny[i < N] = max_{j <= i} x[j]"), x)
    np.testing.assert_array_equal(pullback(np.ones_like(x))[0], np.resize([1.5, 0.5], len(x)))


@pytest.mark.parametrize(
    "reduction", ["max_{j < i}", "min_{i <= j < N}", "logsumexp_{j <= i}", "logsumexp_{i < j < N}"]
)
def test_running_extremes_with_ties_and_values_that_are_not_finite(reduction):
    x = np.round(2 * rng.standard_normal((5, 257)))
    x[1] *= 400
    x[2, :40] = x[2, -40:] = -np.inf
    x[3, 100], x[4, 100] = np.inf, np.nan
    with np.errstate(all="ignore"):
        assert_pullbacks_agree(f"input x[B,N]\ny[b < B, i < N] = {reduction} x[b,j]", x)


def test_costly_functions_in_and_after_a_scalar_recurrence():
    text = """input r[T], a
v[t < T] = 1 if t == 0 else 0.1 + a*tanh(r[t-1])^2 + 0.8*v[t-1]
loss = sum_t (log(v[t]) + r[t]^2/v[t])"""
    assert_pullbacks_agree(text, rng.standard_normal(301), np.array(0.3))


def test_a_blocked_cholesky_factorisation():
    root = rng.standard_normal((149, 149))
    a = root @ root.T / 149 + np.eye(149)
    np.testing.assert_allclose(ta.compile(CHOLESKY)(a), np.linalg.cholesky(a), atol=1e-12)
    assert_pullbacks_agree(CHOLESKY, a)


@pytest.mark.parametrize("past", ["k < i", "i < k < N"])
def test_a_blocked_triangular_solve(past):
    text = f"input C[N,N], B[N,M]\nY[i < N, m < M] = (B[i,m] - sum_{{{past}}} C[i,k]*Y[k,m]) / C[i,i]"
    c, b = np.eye(131) + 0.02 * rng.standard_normal((131, 131)), rng.standard_normal((131, 137))
    expected = scipy.linalg.solve_triangular(c, b, lower=past == "k < i")
    np.testing.assert_allclose(ta.compile(text)(c, b), expected, atol=1e-12)
    assert_pullbacks_agree(text, c, b)


def test_an_index_as_exponent():
    x = np.resize([0.0, -0.0, -1.5, 0.9, np.inf, np.nan, 1.01], 70)
    with np.errstate(all="ignore"):
        expected = x ** (np.arange(80.0)[:, None] - 3)
    np.testing.assert_allclose(ta.compile("y[k < 80, i] = x[i]^(k-3)")(x), expected, rtol=1e-14)


def test_upsampling_to_an_odd_length():
    x = rng.standard_normal(51)
    y = ta.compile("input x[N]\ny[i < 3*N-1] = x[i//3] + i%3")(x)
    np.testing.assert_allclose(y, (x.repeat(3) + np.arange(153) % 3)[:-1])
