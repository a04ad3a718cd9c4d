import re
from pathlib import Path

import numpy as np
import pytest

from tensorad.cli.console import duration_text

NUMPY = ("--backend", "numpy")


def checked(tensorad, text, *words):
    Path("f.tdsl").write_text(text)
    return tensorad("check", "f.tdsl", *NUMPY, *words)


def test_signature_ranges_and_verdict(tensorad):
    lines = [" ".join(line.split()) for line in tensorad("check", "conv.tdsl", "--size", "N=9").splitlines()]
    assert lines[0] == "conv(X, W) -> Y"
    assert "output Y[max(0, N-K+1)] real 7" in lines
    assert "Y i < N-K+1 the largest that keeps X[i+k] in bounds" in lines
    assert lines[-1].startswith("ok: ")


@pytest.mark.parametrize(
    ("text", "words", "sizes"),
    [
        ("input c[N+M-1], x[M]\ny[i < N] = sum_j c[i+j]*x[j]", ["c=x.npy", "x=w.npy"], "N = 3, M = 2"),
        ("input x[N]\ny = x[40]", [], "N = 41"),
        ("input x[N], w[K]\ny[i] = sum_k x[i+k]*w[k]", ["--size", "K=100"], "N = 101, K = 100"),
        ("input x[E]\nsize H\nrequire E % H == 0\ny[h < H] = x[h]", ["--size", "E=25"], "E = 25, H = 5"),
        ("input x\nsize order = 2\ny = sum_{k < order} x^k", ["--order", "2"], "order = 2"),
    ],
)
def test_made_up_sizes_fit_the_kernel(tensorad, text, words, sizes):
    assert f" at {sizes}\n" in checked(tensorad, text, *words)


@pytest.mark.parametrize(
    "text",
    [
        "y[i] = acosh(x[i])",
        "input z[N]: complex, m[N]: bool\ny = sum_{i | m[i]} abs(z[i])^2",
        "y[n] = T[2*id[n]+1]^2",
        "input v[Z], start[N+1]: int\nrequire Z < 5\ny[i < N] = sum_{start[i] <= p < start[i+1]} v[p]^2",
        "input A[N,N]\nL[i < N, j < N] = 0 if j > i else sqrt(A[j,j] - sum_{k < j} L[j,k]^2) if i == j\n"
        "    else (A[i,j] - sum_{k < j} L[i,k]*L[j,k]) / L[j,j]",
    ],
)
def test_made_up_values_fit_the_kernel(tensorad, text):
    assert "\nok: " in checked(tensorad, text)


def test_integers_have_no_derivative_to_check(tensorad):
    assert checked(tensorad, "k = argmax_i x[i]").endswith("no derivative to check.\n")


@pytest.mark.parametrize(
    ("text", "words", "message"),
    [
        ("def f(r) = r^2\ndef diff(f(r), r) = 3*r\ny[i] = f(x[i])", [], "disagrees with finite differences"),
        ("y[i] = log(-1 - x[i]^2)", [], "not finite"),
        ("y[n] = T[id[n]]", ["id=[0,99]"], "99"),
        ("input x[N]\ny = x[40]", ["--size", "N=3"], "out of bounds"),
        ("input x[N,N]\ny = x[0,0]", ["--size", "N=1e9"], "x of shape"),
        ("input x[N,N]\ny = x[0,0]", ["x=x.npy"], "must have 2 axes"),
    ],
)
def test_a_failed_check_says_why(refused, text, words, message):
    Path("f.tdsl").write_text(text)
    assert message in refused("check", "f.tdsl", *NUMPY, *words)


def test_bench_takes_sizes_and_precision_from_the_arrays(tensorad):
    np.save("single.npy", np.ones(50, np.float32))
    report = tensorad("bench", "conv.tdsl", "X=single.npy", "--size", "K=5", "--wrt", "W", *NUMPY)
    assert report.startswith("conv: N = 50, K = 5, float32, NumPy\n")
    assert re.search(r"\nvalue and gradient by W( +[\d.]+ [mu]?s){2} +[\d.]+x\n", report)


@pytest.mark.parametrize(
    ("seconds", "text"), [(2.5e-7, "0.25 us"), (0.0009999, "1 ms"), (0.01234, "12.3 ms"), (1234, "1230 s")]
)
def test_durations(seconds, text):
    assert duration_text(seconds) == text
