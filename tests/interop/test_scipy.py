"""SciPy's solvers take kernels and their derivatives with no wrapper."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares, minimize

import tensorad as ta


@pytest.mark.parametrize("method", ["trust-ncg", "trust-krylov", "Newton-CG"])
def test_minimize(method):
    f = ta.compile("f = sum_i (100*(x[i+1] - x[i]^2)^2 + (1 - x[i])^2)")
    fit = minimize(ta.value_and_grad(f), np.zeros(5), jac=True, hessp=ta.hvp(f), method=method, tol=1e-9)
    np.testing.assert_allclose(fit.x, 1, atol=1e-5)


@pytest.mark.parametrize("jacobian", [ta.jacobian, ta.sparse_jacobian])
def test_least_squares(jacobian):
    residual = ta.compile("input p[2], t[N], y[N]\nr[n] = p[0]*exp(-p[1]*t[n]) - y[n]")
    t = np.linspace(0, 3, 20)
    fit = least_squares(residual, [1, 1], jacobian(residual), args=(t, 2.5 * np.exp(-0.7 * t)))
    np.testing.assert_allclose(fit.x, [2.5, 0.7], rtol=1e-6)


@pytest.mark.parametrize("jacobian", [ta.jacobian, ta.sparse_jacobian])
def test_solve_ivp(jacobian):
    rate, k = ta.compile("input t, y[N], k[N]\ndy[i] = -k[i]*(y[i] - sin(t)) + cos(t)"), np.array([1.0, 1e4])
    solution = solve_ivp(rate, (0, 2), [1, 1], "Radau", args=(k,), jac=jacobian(rate, argnums="y"), rtol=1e-8)
    assert solution.njev > 0
    np.testing.assert_allclose(solution.y[:, -1], np.sin(2) + np.exp(-2 * k), rtol=1e-5)
