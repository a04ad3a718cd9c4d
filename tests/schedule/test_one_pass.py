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
