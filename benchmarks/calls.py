"""What a call costs apart from its arithmetic, beside JAX: small calls, start-up, and sharing the cores with BLAS.

python benchmarks/calls.py [small] [startup] [company]

Every figure is taken in a process of its own, so that thread pools and caches never carry over.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np

ROSENBROCK = "f = sum_i (100*(x[i+1] - x[i]^2)^2 + (1 - x[i])^2)"
COMPANY = [(128, 100_000), (256, 1_000_000), (768, 4_000_000)]  # the matrix's order, and the kernel's length


def tensorad_call(length):
    import tensorad as ta

    function, x = ta.value_and_grad(ta.compile(ROSENBROCK)), np.linspace(0, 1, length)
    return lambda: function(x)


def jax_call(length):
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # the faster setting for small calls
    function = jax.jit(jax.value_and_grad(lambda x: (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()))
    x = jax.numpy.asarray(np.linspace(0, 1, length))
    return lambda: jax.block_until_ready(function(x))


CALLS = {"tensorad": tensorad_call, "jax": jax_call}


def seconds_per_call(call, batch, budget=0.3):
    """The median over batches of the mean within one, so that frequent stalls count and rare ones do not."""
    call()
    time.sleep(0.2)  # lets threads that are spinning for other work go to sleep
    means, deadline = [], time.perf_counter() + budget
    while len(means) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        for _ in range(batch):
            call()
        means.append((time.perf_counter() - start) / batch)
    return statistics.median(means)


def work(task, subject):
    """One measurement, in this process."""
    if task == "first":
        CALLS[subject](100)()
    elif task == "small":
        print(seconds_per_call(CALLS[subject](100), batch=1000))
    else:
        __import__(subject)
        for order, length in COMPANY:
            matrix, kernel = np.ones((order, order)), tensorad_call(length)
            calls = (lambda a=matrix: a @ a, kernel, lambda a=matrix, kernel=kernel: (a @ a, kernel()))
            print(*(seconds_per_call(call, batch=10) for call in calls))


def spawn(task, subject, **variables):
    """The rows of numbers that `work` prints in a new process, and the seconds that the whole process took."""
    command, start = [sys.executable, __file__, "--worker", task, subject], time.perf_counter()
    output = subprocess.run(command, env=os.environ | variables, check=True, stdout=subprocess.PIPE, text=True).stdout
    return [[float(word) for word in line.split()] for line in output.splitlines()], time.perf_counter() - start


def small():
    ours, theirs = (spawn("small", subject)[0][0][0] for subject in CALLS)
    print(f"value and gradient of 100 elements: {ours * 1e6:.2f} us, JAX {theirs * 1e6:.2f} us ({ours / theirs:.2f}x)")


def startup(repeats=3):
    rounds = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as cache:
            subjects = ("tensorad", "tensorad", "jax")
            rounds.append([spawn("first", subject, TENSORAD_CACHE_DIR=cache)[1] for subject in subjects])
    cold, warm, theirs = np.median(rounds, axis=0)
    for state, ours in (("empty", cold), ("warm", warm)):
        print(f"process to first gradient, {state} cache: {ours:.3f} s, JAX {theirs:.3f} s ({ours / theirs:.2f}x)")


def company():
    for library in ("numpy", "torch"):
        for (order, length), (product, kernel, both) in zip(COMPANY, spawn("company", library)[0], strict=True):
            print(
                f"{library} imported first, {order}^3 product {product * 1e3:.3f} ms, kernel of {length:,} "
                f"{kernel * 1e3:.3f} ms, alternating {both * 1e3:.3f} ms ({both / (product + kernel):.2f}x their sum)"
            )


def main():
    figures = {figure.__name__: figure for figure in (small, startup, company)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("figures", nargs="*", help=f"any of {', '.join(figures)}; by default all")
    parser.add_argument("--worker", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.figures) - set(figures):
        parser.error(f"unknown figure {unknown.pop()}")
    if options.worker:
        return work(*options.worker)
    for name in options.figures or figures:
        figures[name]()


if __name__ == "__main__":
    main()
