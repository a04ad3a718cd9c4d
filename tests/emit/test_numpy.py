"""The values that emitted NumPy computes, against the interpreter."""

import itertools

import numpy as np
import pytest
from support.derivative_cases import CASES
from support.interpreter import evaluate
from support.numpy_modules import assert_agrees, function_of, program_of
from support.random_statements import random_arguments, random_program
from tensorad.templates import numpy_helpers

from tensorad import autodiff
from tensorad.ir.functions import FUNCTIONS, OPERATORS
from tensorad.ir.sizes import evaluate as evaluate_sizes


def assert_agrees_with_adjoint(program, args, sizes=None):
    assert_agrees(program, args, sizes)
    seeds = [np.nan_to_num(y, posinf=1, neginf=1) + 1 for y in evaluate(program, args, sizes) if y.dtype.kind in "fc"]
    assert_agrees(autodiff.vjp(program, None), [*args, *seeds], sizes)


@pytest.mark.parametrize("name", CASES)
def test_kernels_and_their_adjoints(name):
    assert_agrees_with_adjoint(autodiff.lower(CASES[name].program), CASES[name].args, CASES[name].sizes)


@pytest.mark.parametrize("seed", range(150))
def test_random_programs(seed):
    program = random_program(seed)
    function = function_of(program)
    for draw in range(2):
        args = random_arguments(2 * seed + draw)
        (expected,) = evaluate(program, args)
        finite = np.isfinite(expected)  # factoring a sum may turn inf into NaN, or the reverse
        np.testing.assert_allclose(np.asarray(function(*args))[finite], expected[finite], atol=1e-12)


ANY_SIZE = {
    "product": "input A[N,K], B[K,N]\nY[i,j] = sum_k A[i,k]*B[k,j] / K",
    "convolution": "input x[N], w[K]\ny[i] = sum_k x[i+k]*w[k]",
    "strided convolution": "input x[N], w[K]\ny[i] = sum_{k < K} x[2*i+k]*w[K-1-k]",
    "padded convolution": "input x[N], w[K]\ny[i < N] = sum_k pad(x[i+k-K//2])*w[k]",
    "differences": "input x[N], w[K]\ny[i] = (x[i+3] - x[i]) * max_k w[k]",
    "reversal": "input x[N], w[K]\ny[i < N//2] = x[N-1-2*i] + x[i] * sum_k w[k]",
    "periodic": "input U[N,K]\nY[i,j] = U[(i+1)%N,j] * U[i,(j-2)%K]",
    "band": "input A[N,N], w[K]\ny[i] = sum_{j | i-K < j <= i} A[i,j]^2 + sum_k w[k]",
    "running sums": "input A[N,K]\nY[i < N, k] = (sum_{j < i} A[j,k]) * (sum_{j >= i} A[j,k]) + max_{j <= i} A[j,k]",
    "pairs": "input X[N,K]\nE = sum_{i, j < i} exp(-sum_d (X[i,d]-X[j,d])^2)",
    "diagonals": "input c[N,K]\nR[i,j] = c[i,j] + sin(pad(R[i-1,j]) + pad(R[i,j-1]) * pad(R[i-1,j-1]))",
    "opposed diagonals": "input c[N,K]\nR[i,j] = c[i,j] + sin(pad(R[i+1,j]) + pad(R[i,j-1]))",
    "rolling": "input f[N,K]\nu[t < N+2, i < K] = 1 if t < 2 else f[t-2,i]*u[t-1,i] - u[t-2,(i+1)%K]\ny[i] = u[N+1,i]",
    "rolling down": "input f[N,K]\nu[t < N+1, i < K] = 1 if t == N else sin(f[t,i]*u[t+1,i])\ny[i] = u[0,i]",
}


@pytest.mark.parametrize("name", ANY_SIZE)
def test_one_function_serves_every_size_down_to_zero(name):
    program, rng = program_of(ANY_SIZE[name]), np.random.default_rng(0)
    for each in (program, autodiff.vjp(program, None)):
        function = function_of(each)
        for n, k in itertools.product((0, 1, 2, 5), (0, 1, 3)):
            sizes = {"N": n, "K": k}
            if all(evaluate_sizes(each.facts, sizes)) and not (name == "product" and k == 0):
                args = [rng.uniform(0.5, 1, evaluate_sizes(each.tensors[x].shape, sizes)) for x in each.inputs]
                assert_agrees(each, args, sizes, function)


@pytest.mark.parametrize("name", sorted(FUNCTIONS.keys() - OPERATORS))
def test_every_function_keeps_the_precision(name):
    arguments = "2, x[i]" if name == "polygamma" else ", ".join(["x[i]", "0.5"][: FUNCTIONS[name].arity])
    assert_agrees(program_of(f"y[i] = {name}({arguments}) + sqrt(2)*i"), [[0.3, 0.8, 1.7]])


def test_integers_and_booleans():
    program = program_of("""
        input a[N]: int, b[N]: int, keep[N]: bool
        q[i] = a[i] // b[i] + a[i] % b[i]
        top = max_{i | keep[i]} a[i]
        count = sum_i keep[i]
        both[i] = keep[i] and a[i] > 0
        n = N // (N - 3)
        output q, top, count, both, n
    """)
    assert_agrees(program, [[7, -7, 3], [2, 2, 0], [False, True, True]])


def test_rows_of_rows():
    program = program_of("""
        input v[Z], col[Z]: int, start[N+1]: int, x[N,D]
        y[i < N, d] = sum_{start[i] <= p < start[i+1], start[col[p]] <= q < start[col[p]+1]} v[p]*v[q]*x[col[q],d]
    """)
    args = [np.arange(1.0, 6), np.array([0, 2, 1, 2, 0]), np.array([0, 2, 2, 5]), np.arange(6.0).reshape(3, 2)]
    assert_agrees_with_adjoint(program, args, {"N": 3})


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_an_excluded_term_of_a_contraction_stays_out(poison):
    program = program_of("input P[N,N], V[N,D]\nY[i,d] = sum_{j <= i} P[i,j]*V[j,d]")
    P, V = np.ones((3, 3)), np.ones((3, 2))
    P[0, 1] = V[2, 0] = poison
    np.testing.assert_array_equal(function_of(program)(P, V), [[1, 1], [2, 2], [poison, 3]])


def test_arrays_larger_than_one_block():
    rng = np.random.default_rng(0)
    X, Z, w = rng.standard_normal((300, 3)), rng.standard_normal((250, 3)), rng.standard_normal(40)
    distances = function_of(program_of("D[i,j] = max_d abs(X[i,d] - Z[j,d])"))
    np.testing.assert_array_equal(distances(X, Z), np.abs(X[:, None] - Z).max(2))
    nearby = function_of(program_of("input X[N,D]\ns[i] = sum_{j < i, d} abs(X[i,d] - X[j,d])"))
    np.testing.assert_allclose(nearby(X), np.tril(np.abs(X[:, None] - X).sum(2), -1).sum(1))
    signal = rng.standard_normal(20_000)
    np.testing.assert_allclose(function_of(program_of("y[i] = sum_k x[i+k]*w[k]"))(signal, w), np.correlate(signal, w))

    rows = function_of(program_of("input v[Z], start[N+1]: int\ny[i < N] = sum_{start[i] <= p < start[i+1]} v[p]"))
    start = np.array([0, 0, 5, 70_000, 70_000, 100_000])
    np.testing.assert_array_equal(rows(np.ones(100_000), start), np.diff(start))


@pytest.mark.parametrize(
    "formula",
    [
        "s = sum_i x[i]*y[i]",
        "s[b < 1] = sum_{i | floor(x[i]) == b} x[i]*y[i]",
        "s[t] = sum_{i <= t} x[i]*y[i] + 0*x[t]",
    ],
)
def test_long_sums_stay_accurate_in_single_precision(formula):
    x, y = np.full(2_000_000, 0.1, np.float32), np.ones(2_000_000, np.float32)
    np.testing.assert_allclose(np.ravel(function_of(program_of(formula))(x, y))[-1], 200_000, rtol=1e-6)


def test_very_long_formulas():
    terms = " + ".join(f"sin({k + 1}*x[i])" for k in range(1500))
    x = np.array([0.1, 0.2])
    np.testing.assert_allclose(
        function_of(program_of(f"y[i] = {terms}"))(x), sum(np.sin((k + 1) * x) for k in range(1500))
    )


def test_an_empty_contraction_reads_nothing_of_what_its_operands_are_views_of():
    poison = np.full((2, 4), np.nan)
    operands = poison[:, :0], np.broadcast_to(poison[:, :1], (2, 0))
    np.testing.assert_array_equal(numpy_helpers._contract("ik,ik->i", *operands), [0, 0])
