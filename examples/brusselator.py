"""Integrates a stiff reaction-diffusion system with SciPy's BDF method, with exact and with estimated Jacobians.

python examples/brusselator.py [--size 32]
"""

import argparse
import time
from pathlib import Path

import numpy as np
from scipy.integrate import solve_ivp

import tensorad as ta

rate = ta.load(Path(__file__).with_suffix(".tdsl"))
jacobian = ta.sparse_jacobian(rate, argnums="U")

LARGEST_DENSE = 20  # beyond this grid, dense factorisations take too long


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=16, help="grid points along each side")
    n = parser.parse_args().size
    bump = (np.linspace(0, 1, n) * np.linspace(1, 0, n)) ** 1.5
    start = np.stack([22 * np.tile(bump, (n, 1)), 27 * np.tile(bump, (n, 1)).T])
    constants = {"a": 1.0, "b": 3.4, "diffusion": 0.1 * n**2}
    evaluations = 0

    def f(t, y):
        nonlocal evaluations
        evaluations += 1
        return rate(y.reshape(start.shape), **constants).ravel()

    def jac(t, y):
        return jacobian(y.reshape(start.shape), **constants)

    f(0, start)  # compiling is not part of the comparison
    print(f"{start.size} unknowns, {jac(0, start).nnz} non-zeros in the Jacobian\n")
    methods = {
        "tensorad's sparse Jacobian": {"jac": jac},
        "finite differences, given the pattern": {"jac_sparsity": jacobian.pattern(start, **constants)},
    }
    if n <= LARGEST_DENSE:
        methods["finite differences, dense"] = {}

    print(f"{'':38}{'seconds':>8}{'calls of f':>12}{'Jacobians':>11}{'difference':>12}")
    reference = None
    for name, options in methods.items():
        evaluations, began = 0, time.perf_counter()
        solution = solve_ivp(f, (0, 11.5), start.ravel(), method="BDF", rtol=1e-6, atol=1e-8, **options)
        seconds = time.perf_counter() - began
        if not solution.success:
            raise SystemExit(f"{name}: {solution.message}")
        reference = solution.y[:, -1] if reference is None else reference
        difference = np.abs(solution.y[:, -1] - reference).max()
        print(f"{name:38}{seconds:8.2f}{evaluations:12}{solution.njev:11}{difference:12.1e}")


if __name__ == "__main__":
    main()
