"""Cost follows work: each family of the language at a usual size, and at ten times the work.

python benchmarks/scaling.py [--only FAMILY]

Growth near 10 means that the time is linear in the work; more, up to about 30, that the data has left a cache. A
gradient, timed with its value, should cost a small multiple of the value at both sizes.
"""

import argparse
import sys
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from race import median_seconds

import tensorad as ta

BUDGET_SECONDS = 0.1
SEGMENT_SUM = "input x[N], label[N]: int\nsize C\ns[c < C] = sum_{n | label[n] == c} x[n]"


@dataclass(frozen=True)
class Family:
    name: str
    source: str  # a scalar, differentiated by its first argument
    make_args: Callable  # (NumPy generator, size) -> arguments by name
    size: int
    degree: int = 1  # the work grows as this power of the size


def vector(rng, n):
    return {"x": rng.standard_normal(n)}


def rows(rng, n):
    return {"X": 1 + 0.05 * rng.standard_normal((n, 200))}


def segments(rng, n):
    return {"x": rng.standard_normal(n), "label": rng.integers(n // 10, size=n), "C": n // 10}


def lookups(rng, n):
    return {"E": rng.standard_normal((n // 4, 16)), "id": rng.integers(n // 4, size=n)}


def sparse_rows(rng, n):
    start = np.concatenate([[0], np.cumsum(rng.integers(1, 16, size=n))])
    entries = {"a": rng.standard_normal(start[-1]), "column": rng.integers(n, size=start[-1])}
    return {**vector(rng, n), **entries, "start": start}


def positive_definite(rng, n):
    a = rng.standard_normal((n, n))
    return {"A": a @ a.T / n + np.eye(n)}


def reduction(name):
    return Family(name, f"input X[N,C]\nr[n] = {name}_c X[n,c]\nL = sum_n r[n]^2", rows, 500)


# fmt: off
FAMILIES = [
    Family("if", "input x[N]\nL = sum_i (sqrt(x[i]) if x[i] > 0 else x[i]^2)", vector, 100_000),
    Family("pad", "input x[N]\nL = sum_i (pad(x[i-1]) - 2*x[i] + pad(x[i+1]))^2", vector, 100_000),
    Family("band", "input x[N]\nL = sum_{i < N, j < N | i-3 <= j <= i+3} (x[i]-x[j])^2", vector, 50_000),
    Family("triangle", "input x[N]\nL = sum_{i, j < i} 1 / (1 + (x[i]-x[j])^2)", vector, 600, degree=2),
    *map(reduction, ["sum", "mean", "prod", "max", "min", "logsumexp"]),
    *(Family(name, f"input X[N,C]\nL = sum_n X[n, {name}_c X[n,c]]^2", rows, 500) for name in ["argmax", "argmin"]),
    Family("floordiv", "input x[N]\nL = sum_{i < 3*N-1} (x[i//3] * x[(i+1)//3])^2", vector, 50_000),
    Family("mod", "input x[N]\nL = sum_{i < N} (x[(i+1) % N] - x[i])^2", vector, 100_000),
    Family("pooling", "input x[N]\ny[i < N//4] = max_{k < 4} x[4*i+k]\nL = sum_i y[i]^2", vector, 100_000),
    Family("gather", "input E[V,D], id[N]: int\nL = sum_n (sum_d E[id[n],d]^2 - 1)^2", lookups, 10_000),
    Family(
        "csr",
        "input x[N], a[P], column[P]: int, start[R+1]: int\n"
        "L = sum_{r < R} (sum_{start[r] <= p < start[r+1]} a[p]*x[column[p]])^2",
        sparse_rows, 10_000,
    ),
    Family("segments", SEGMENT_SUM + "\nL = sum_c s[c]^2", segments, 100_000),
    Family("scan", "input x[N]\nh[t < N] = x[t] + 0.9*pad(h[t-1])\nL = sum_t h[t]^2", vector, 100_000),
    Family(
        "stepping",
        "input x[N]\nsize T\n"
        "u[t < T+1, i < N] = x[i] if t == 0 else u[t-1,i] + 0.1*sin(u[t-1,(i+1) % N] - u[t-1,i])\nL = sum_i u[T,i]^2",
        lambda rng, n: {**vector(rng, 500), "T": n}, 200,
    ),
    Family(
        "alignment",
        "input x[N]\nD[i < N, j < N] = (x[i] - x[N-1-j])^2\n"
        "    + (0 if i + j == 0 else min(pad(D[i-1,j], inf), pad(D[i,j-1], inf), pad(D[i-1,j-1], inf)))\n"
        "L = D[N-1,N-1]",
        vector, 200, degree=2,
    ),
    Family(
        "cholesky",
        "input A[N,N]\nF[i < N, j < N] = 0 if j > i else sqrt(A[j,j] - sum_{k < j} F[j,k]^2) if i == j\n"
        "    else (A[i,j] - sum_{k < j} F[i,k]*F[j,k]) / F[j,j]\nL = sum_i log(F[i,i])",
        positive_definite, 160, degree=3,
    ),
]
# fmt: on


def timed(function, arguments):
    return median_seconds(lambda: function(**arguments), BUDGET_SECONDS)


def report(family):
    kernel = ta.compile(family.source)
    sizes = (family.size, round(family.size * 10 ** (1 / family.degree)))
    inputs = [family.make_args(np.random.default_rng(0), size) for size in sizes]
    value, gradient = ([timed(f, arguments) for arguments in inputs] for f in (kernel, ta.value_and_grad(kernel)))
    cells = "".join(f"{usual * 1e3:9.3f}{large * 1e3:9.3f}{large / usual:8.1f}" for usual, large in (value, gradient))
    print(f"{family.name:10}{cells}{gradient[0] / value[0]:9.1f}{gradient[1] / value[1]:9.1f}", flush=True)


def race_bincount():
    kernel, arguments = ta.compile(SEGMENT_SUM), segments(np.random.default_rng(0), 10**6)

    def bincount(x, label, C):
        return np.bincount(label, x, C)

    np.testing.assert_allclose(kernel(**arguments), bincount(**arguments), atol=1e-12)
    ours, theirs = timed(kernel, arguments), timed(bincount, arguments)
    print(f"a segment sum of 10^6 items into 10^5 bins: {ours * 1e3:.2f} ms; np.bincount: {theirs * 1e3:.2f} ms")
    return "that is more than twice np.bincount" if ours > 2 * theirs else None


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", action="append", choices=[family.name for family in FAMILIES])
    only = parser.parse_args().only
    print(f"{'':10}{'value, ms':>18}{'gradient, ms':>26}{'gradient / value':>26}")
    print(f"{'':10}" + f"{'usual':>9}{'10x':>9}{'growth':>8}" * 2 + f"{'usual':>9}{'10x':>9}")
    for family in FAMILIES:
        if not only or family.name in only:
            report(family)
    return race_bincount() if not only or "segments" in only else None


if __name__ == "__main__":
    sys.exit(main())
