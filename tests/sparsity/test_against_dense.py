"""Sparse matrices equal dense ones."""

import random

import numpy as np
import pytest
from support.sparse_cases import (
    HESSIANS,
    JACOBIANS,
    arguments,
    assert_equal_matrices,
    check_against_dense,
    dense_matrix,
)

import tensorad as ta


@pytest.mark.parametrize("name", JACOBIANS)
def test_jacobians(name):
    text, *draws = JACOBIANS[name]
    check_against_dense(text, arguments(draws), hessian=False)


@pytest.mark.parametrize("name", HESSIANS)
def test_hessians(name):
    text, *draws = HESSIANS[name]
    check_against_dense(text, arguments(draws), hessian=True)


def random_program(rng, scalar):
    """A chain of vectors of length N, each a formula in shifted, wrapped, gathered or reduced reads of earlier ones."""
    names, lines = ["x"], ["input x[N], p[N]: int"]

    def read(index):
        name, shift = rng.choice(names[-2:]), rng.randint(1, 3)
        plain = [index, f"({index}+{shift})%N", f"{index}//2", f"N-1-{index}", f"min({index}+{shift}, N-1)"]
        choices = [f"{name}[{subscript}]" for subscript in (*plain, f"p[{index}]", "0")]
        return rng.choice([*choices, f"pad({name}[{index}-{shift}])", f"pad({name}[2*{index}+1])"])

    def formula(index, depth):
        if not depth:
            return read(index)
        a, b = formula(index, depth - 1), formula(index, rng.randrange(depth))
        forms = [f"{a}*{b}", f"{a} - {b}", f"sin({a})", f"relu({a})", f"sign({a})*{b}", f"tanh({a} + {b})"]
        return f"({rng.choice([*forms, f'{a} if {index} % 3 == 1 else {b}', f'{a} if {read(index)} > 0 else {b}'])})"

    for name in ("t", "u", "y")[rng.randrange(3) :]:
        inner = formula("j", 1)
        extras = [
            f" + sum_{{j < N | p[j] == i}} {inner}",
            f" + sum_{{j < N | i-1 <= j <= i}} {inner}*{read('i')}",
            f" + max_{{j < N | i <= j <= i+1}} {inner}",
            f" + cos(pad({name}[i-2]))",
        ]
        lines.append(f"{name}[i < N] = {formula('i', 2)}{rng.choice([*extras, '', '', ''])}")
        names.append(name)
    return "\n".join([*lines, "L = sum_i y[i]^2"] if scalar else lines)


def check_random_program(seed):
    rng, hessian = np.random.default_rng(seed), seed % 3 == 0
    length = rng.integers(4, 12)
    args = [rng.standard_normal(length), rng.integers(0, length, length)]
    check_against_dense(random_program(random.Random(seed), hessian), args, hessian)


@pytest.mark.parametrize("seed", range(13, 25))
def test_random_programs(seed):
    check_random_program(seed)


@pytest.mark.parametrize(
    ("cases", "name", "method"),
    [
        (JACOBIANS, "components", "direct"),
        (JACOBIANS, "band", "direct"),
        (JACOBIANS, "arrow", "compressed"),
        (HESSIANS, "surface", "direct"),
        (HESSIANS, "springs", "direct"),
        (HESSIANS, "recurrence", "compressed"),
    ],
)
def test_compiled_code(cases, name, method):
    text, *draws = cases[name]
    function = (ta.sparse_hessian if cases is HESSIANS else ta.sparse_jacobian)(ta.compile(text, "c"), method=method)
    for seed in range(2):
        args = arguments(draws, seed)
        assert_equal_matrices(function(*args), dense_matrix(ta.compile(text, "numpy"), args, cases is HESSIANS))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_matrix_of_many_chunks(dtype):
    text, u = JACOBIANS["periodic"][0], np.random.default_rng(0).standard_normal((130, 170)).astype(dtype)
    compiled, plain = (ta.sparse_jacobian(ta.compile(text, backend))(u) for backend in ("c", "numpy"))
    assert compiled.dtype == plain.dtype == dtype
    assert compiled.nnz == 4 * u.size
    assert (compiled != plain).nnz == 0
