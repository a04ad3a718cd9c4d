"""Sparse Jacobians and Hessians beside CasADi and asdex, and how tensorad's cost grows with the non-zeros.

python benchmarks/sparse.py [race] [scaling] [--only PROBLEM]

Every figure is taken in a process of its own with an empty cache. "first" runs from the formula to the first matrix,
without importing the library; "again" is a later call. A peer that is not installed is left out.
"""

import argparse
import importlib
import importlib.util
import multiprocessing
import os
import resource
import statistics
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np
import scipy.sparse


class Problem(NamedTuple):
    """`formula(ops, x)` gives the rows, or the terms of the sum, as a list of arrays."""

    kind: str
    text: str
    shape: tuple[int, ...]
    formula: Callable | None = None


def reaction_diffusion(ops, x):
    u, v = ops.part(x, np.s_[0]), ops.part(x, np.s_[1])
    spread = sum(ops.roll(x, shift, axis) for shift in (1, -1) for axis in (1, 2)) - 4 * x
    reaction = u * u * v - 3.4 * u
    return [10 * ops.part(spread, np.s_[0]) + 1 - u + reaction, 10 * ops.part(spread, np.s_[1]) - reaction]


def surface_area(ops, x):
    corner, down, across = (ops.part(x, cut) for cut in (np.s_[:-1, :-1], np.s_[1:, :-1], np.s_[:-1, 1:]))
    return [(1 + (down - corner) ** 2 + (across - corner) ** 2) ** 0.5]


def rosenbrock(ops, x):
    head, tail = ops.part(x, np.s_[:-1]), ops.part(x, np.s_[1:])
    return [100 * (tail - head**2) ** 2 + (1 - head) ** 2]


BRUSSELATOR = """
input U[2,N,N]
r[i,j] = U[0,i,j]^2*U[1,i,j] - 3.4*U[0,i,j]
F[s,i,j] = 10*(U[s,(i+1)%N,j] + U[s,(i-1)%N,j] + U[s,i,(j+1)%N] + U[s,i,(j-1)%N] - 4*U[s,i,j])
    + (1 - U[0,i,j] + r[i,j] if s == 0 else -r[i,j])
"""
SURFACE = "A = sum_{i,j} sqrt(1 + (U[i+1,j] - U[i,j])^2 + (U[i,j+1] - U[i,j])^2)"
ROSENBROCK = "f = sum_i (100*(x[i+1] - x[i]^2)^2 + (1 - x[i])^2)"
ARROW = "input x[N]\ny[i < N] = (sum_j x[j]^2) if i == 0 else x[0]*sin(x[i])"

RACE = {
    "brusselator": Problem("jacobian", BRUSSELATOR, (2, 192, 192), reaction_diffusion),
    "surface": Problem("hessian", SURFACE, (200, 200), surface_area),
    "rosenbrock": Problem("hessian", ROSENBROCK, (100_000,), rosenbrock),
}
SCALING = {  # the problem with about this many non-zeros
    "brusselator": lambda entries: Problem("jacobian", BRUSSELATOR, (2, *[round((entries / 12) ** 0.5)] * 2)),
    "surface": lambda entries: Problem("hessian", SURFACE, (round((entries / 7) ** 0.5),) * 2),
    "arrow": lambda entries: Problem("jacobian", ARROW, (entries // 3,)),
}


# Each contender gives the call to time, and the conversion of its result to SciPy.


def with_tensorad(problem, x, method="auto"):
    import tensorad as ta

    function = getattr(ta, f"sparse_{problem.kind}")(ta.compile(problem.text), method=method)
    return lambda: function(x), lambda matrix: matrix


def with_casadi(problem, x):
    import casadi

    places = np.arange(x.size).reshape(x.shape)

    class Flat:
        """CasADi has no tensors, so parts are taken from the flat vector."""

        def part(vector, cut):
            return vector[places[cut].ravel()]

        def roll(vector, shift, axis):
            return vector[np.roll(places, shift, axis).ravel()]

    symbol = casadi.SX.sym("x", x.size)
    rows = casadi.vertcat(*problem.formula(Flat, symbol))
    matrix = (
        casadi.jacobian(rows, symbol) if problem.kind == "jacobian" else casadi.hessian(casadi.sum1(rows), symbol)[0]
    )
    function, point = casadi.Function("derivative", [symbol], [matrix]), casadi.DM(x.ravel())
    return lambda: function(point), lambda result: result.sparse()


def with_asdex(problem, x):
    import asdex
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)

    class Whole:
        roll = jnp.roll

        def part(array, cut):
            return array[cut]

    def formula(flat):
        rows = jnp.concatenate([part.ravel() for part in problem.formula(Whole, flat.reshape(x.shape))])
        return rows if problem.kind == "jacobian" else rows.sum()

    point = jnp.asarray(x.ravel())
    function = jax.jit(getattr(asdex, problem.kind)(formula, point))
    return (
        lambda: jax.block_until_ready(function(point)),
        lambda result: scipy.sparse.coo_array((result.data, np.asarray(result.indices).T), result.shape),
    )


CONTENDERS = {"tensorad": with_tensorad, "casadi": with_casadi, "asdex": with_asdex}


class Figures(NamedTuple):
    first: float
    again: float
    entries: int
    peak_bytes: int
    probe: np.ndarray  # part of a product with the matrix, to compare contenders by


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def measure_here(library, problem, options):
    importlib.import_module(library)
    x = np.random.default_rng(0).standard_normal(problem.shape)
    with tempfile.TemporaryDirectory() as os.environ["TENSORAD_CACHE_DIR"]:
        start, before = time.perf_counter(), peak_bytes()
        call, convert = CONTENDERS[library](problem, x, **options)
        result = call()
        first = time.perf_counter() - start
        repeats = int(np.clip(0.2 / timeit.timeit(call, number=1), 5, 500))
        again = statistics.median(timeit.repeat(call, number=1, repeat=repeats))
    matrix = convert(result)
    return Figures(first, again, matrix.nnz, peak_bytes() - before, (matrix @ x.ravel())[::97])


def measure(library, problem, **options):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measure_here, library, problem, options).result()


def race(only):
    libraries = [name for name in CONTENDERS if importlib.util.find_spec(name)]
    print(f"{'':24}{'non-zeros':>10}{'first, s':>10}{'again, ms':>11}")
    for name in filter(only, RACE):
        ours, *peers = results = [measure(library, RACE[name]) for library in libraries]
        for library, figures in zip(libraries, results, strict=True):
            np.testing.assert_allclose(figures.probe, ours.probe, rtol=1e-8, atol=1e-8)
            print(f"{name:14}{library:10}{figures.entries:10}{figures.first:10.2f}{1e3 * figures.again:11.3f}")
        if peers:
            first, again = min(p.first for p in peers) / ours.first, min(p.again for p in peers) / ours.again
            print(f"{'against the faster peer':34}{first:9.1f}x{again:10.1f}x\n")


def scaling(only):
    print(f"{'':26}{'non-zeros':>10}{'first, s':>10}{'again, ms':>11}{'peak, MB':>10}")
    for name in filter(only, SCALING):
        for method in ("direct", "compressed"):
            for entries in (10**5, 10**6, 10**7):
                first, again, count, peak, _ = measure("tensorad", SCALING[name](entries), method=method)
                print(f"{name:14}{method:12}{count:10}{first:10.2f}{1e3 * again:11.3f}{peak / 1e6:10.0f}")


def main():
    parts = {"race": race, "scaling": scaling}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help="race or scaling (default: both)")
    parser.add_argument("--only", choices=sorted({*RACE, *SCALING}))
    options = parser.parse_args()
    for part in options.parts or parts:
        if part not in parts:
            parser.error(f"there is no part {part!r}")
        parts[part](lambda name: options.only in (None, name))


if __name__ == "__main__":
    main()
