"""The peak memory of a whole process that takes one large gradient, each case in a process of its own.

    python benchmarks/memory.py

None of these may store what its formula seems to define: all pairs, all scores, or all states.
"""

import multiprocessing
import resource
import time

import numpy as np
from workloads import WORKLOADS

import tensorad as ta

SOURCES = {workload.name: workload.source for workload in WORKLOADS}
LONG_WAVE = """input c[N], u0[N]
size T
U[t < T, i < N] = u0[i] if t < 2 else 2*U[t-1,i] - U[t-2,i] + c[i]*(pad(U[t-1,i-1]) - 2*U[t-1,i] + pad(U[t-1,i+1]))
L = sum_i U[T-1,i]^2"""
CASES = {
    "gravity, 30,000 bodies": (SOURCES["gravity"], [(30_000, 3), (30_000,)], {}),
    "RBF, 30,000 x 30,000": (SOURCES["rbf_regression"], [(30_000, 8), (30_000, 8), (30_000,), (30_000,)], {}),
    "causal attention, 30,000 tokens": (SOURCES["causal_attention"], [(1, 30_000, 64)] * 4, {}),
    "wave, 100,000 steps of 10,000 points": (LONG_WAVE, [(10_000,), (10_000,)], {"T": 100_000}),
}


def measure(name):
    source, shapes, sizes = CASES[name]
    rng = np.random.default_rng(0)
    args = [rng.uniform(0.1, 0.5, shape) for shape in shapes]
    start = time.perf_counter()
    value, _ = ta.value_and_grad(ta.compile(source), tuple(range(min(len(args), 3))))(*args, **sizes)
    assert np.isfinite(value)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{name:40}{megabytes:6.0f} MB{time.perf_counter() - start:6.1f} s", flush=True)


if __name__ == "__main__":
    for case in CASES:
        process = multiprocessing.get_context("spawn").Process(target=measure, args=(case,))
        process.start()
        process.join()
