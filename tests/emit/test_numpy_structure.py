"""That emitted NumPy works on whole arrays, in bounded memory."""

import ast
import tracemalloc

import numpy as np
import pytest
from support.numpy_modules import definition_of, function_of, loops_of, program_of

from tensorad import autodiff


def code_of(program):
    return ast.unparse(definition_of(program))


def peak_bytes(function, *args, **sizes):
    tracemalloc.start()
    try:
        function(*args, **sizes)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "text",
    [
        "F[i,j] = sum_k X[i,k]*Y[k,j]",
        "T[i,j,k] = sum_r A[i,r]*B[j,r]*C[k,r]",
        "Y[i,j] = pad(U[i-1,j]) + pad(U[i,j+1]) - 2*U[i,j]",
        "input U[N]\nY[i] = U[(i+1)%N] - U[i]",
        "L = mean_n (logsumexp_c Z[n,c] - Z[n,label[n]])",
        "input x[N]\nS[t < N] = sum_{s <= t} x[s]",
        "Y[i,d] = sum_{j <= i} P[i,j]*V[j,d]",
    ],
)
def test_no_loop_in_the_value_or_the_adjoint(text):
    program = program_of(text)
    assert loops_of(program) == loops_of(autodiff.vjp(program, None)) == []


def test_a_matrix_product_and_its_adjoint_read_as_such():
    program = program_of("F[i,j] = sum_k X[i,k]*Y[k,j]")
    assert "F = X @ Y" in code_of(program)
    adjoint = code_of(autodiff.vjp(program, None))
    assert "dX = dF @ Y.T" in adjoint
    assert "dY = X.T @ dF" in adjoint


def test_a_stencil_is_slices():
    assert "D = X[1:] - X[:-1]" in code_of(program_of("D[i] = X[i+1] - X[i]"))
    padded = code_of(program_of("Y[i] = pad(X[i-1]) + X[i]"))
    assert "where" not in padded
    assert "_gather" not in padded


def test_the_adjoint_of_a_convolution_loops_over_the_taps():
    adjoint = autodiff.vjp(program_of("input X[N], W[K]\nY[i] = sum_k X[i+k]*W[k]"), ["X"])
    assert loops_of(adjoint) == ["range(K)"]
    assert "_scatter" not in code_of(adjoint)


def test_a_band_is_followed_rather_than_masked():
    program = program_of("input x[N]\ny[i] = sum_{j | i-1 <= j <= i+1} sin(x[i]*x[j])")
    assert loops_of(program) == ["range(3)"]


@pytest.mark.parametrize(
    ("text", "steps"),
    [
        ("input X[T,D], W[D,D]\nH[t,i] = tanh(X[t,i] + sum_j W[i,j]*pad(H[t-1,j]))", "range(T)"),
        ("input c[N,M]\nR[i,j] = c[i,j] + min(pad(R[i-1,j]), pad(R[i,j-1]))", "range(M + N - 1)"),
        (
            """
            input A[N,N]
            L[i < N, j < N] = 0 if j > i
                else sqrt(A[j,j] - sum_{k < j} L[j,k]^2) if i == j
                else (A[i,j] - sum_{k < j} L[i,k]*L[j,k]) / L[j,j]
            """,
            "range(N)",
        ),
    ],
    ids=["network", "alignment", "cholesky"],
)
def test_a_recurrence_is_one_loop_over_whole_steps(text, steps):
    assert loops_of(program_of(text)) == [steps]


def test_a_value_that_two_statements_need_is_computed_once():
    program = program_of("s[n] = sum_d exp(X[n,d])\nY[n,d] = exp(X[n,d]) / s[n]")
    assert code_of(program).count("np.exp") == 1


def test_pairwise_differences_are_never_all_in_memory():
    program = program_of("L = sum_{i,j} exp(-sum_d (X[i,d] - X[j,d])^2)")
    X = np.random.default_rng(0).standard_normal((300, 64))
    assert peak_bytes(function_of(autodiff.grad(program, None)), X) < 300 * 300 * 64 * 8 / 8


def test_a_simulation_keeps_only_its_last_states():
    program = program_of("""
        input u0[N]
        size T
        u[t < T, i < N] = u0[i] if t < 2 else u[t-1,(i+1)%N] - 0.5*u[t-2,i]
        last[i] = u[T-1,i]
    """)
    assert peak_bytes(function_of(program), np.ones(10_000), T=200) < 20 * 10_000 * 8


def test_a_long_chain_frees_its_intermediates():
    chain = "".join(f"x{k + 1}[i] = sin(x{k}[i])\n" for k in range(50))
    assert peak_bytes(function_of(program_of(chain)), np.ones(10_000)) < 5 * 10_000 * 8


def test_sparse_rows_take_no_dense_pass():
    program = program_of("input v[Z], start[N+1]: int\ny[i < N] = sum_{start[i] <= p < start[i+1]} v[p]")
    assert "_ragged(start[:-1], start[1:], np.arange(N))" in loops_of(program)
    assert all(loop.startswith("_ragged") for loop in loops_of(program))
