import pytest

from tensorad.emit.explain import explain
from tensorad.frontend.text import parse


def steps(text, wrt="X"):
    return [" ".join(line.split()) for line in explain(parse(text), [wrt]).splitlines()]


def test_a_convolution():
    assert explain(parse("input X[N], W[K]\nY[i] = sum_k X[i+k]*W[k]"), ["X"]) == (
        "Y[i] = sum_k X[i+k]*W[k]\n"
        "\n"
        "  read X[i+k]\n"
        "    element     X[j], read where i+k == j\n"
        "    system      A·α = β, with α = (i, k) and β = (j)\n"
        "                A = [1 1]\n"
        "    Smith form  U·A·V = S, of rank 1\n"
        "                U = [1]   V = [ 1 -1]   S = [1 0]\n"
        "                              [ 0  1]\n"
        "    solvable    always\n"
        "    lattice     α = V·(S⁻¹·U·β, z) = (j-z1, z1), for all integers z1\n"
        "    solution    i = j-k\n"
        "    loops       max(0, j+K-N) <= k < min(K, j+1)\n"
    )


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("Y[i] = X[i,i]", "solvable if j == k"),
        ("Y[i] = X[2*i+1]", "solvable if (j-1)%2 == 0"),
        ("Y[i,j] = X[2*i+3*j]*W[i,j]", "solution i = 3*z-k, j = k-2*z"),
        ("Y[i] = X[i//2]", "solution i = 2*j+r"),
        ("Y[n] = X[id[n]]", "where id[n] == i"),
        ("input X[N]\nY[i < N] = X[(i+1)%N]", "solution i = (j-1)%N"),
        ("Y = X[3]^2", "where i == 3"),
        ("T[i] = X[i]^2\nY = sum_i T[i+1]", "read T[i+1]"),
        ("Y = sin(X)", "No differentiated read has a subscript, so there is nothing to solve."),
    ],
)
def test_steps(text, line):
    assert line in steps(text)


def test_a_read_that_no_derivative_passes_is_left_out():
    assert [line for line in steps("Y[i] = X[i]*W[i]*sum_j W[j]") if line.startswith("read")] == ["read X[i]"]
