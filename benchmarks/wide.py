"""Every dense feature beside jitted JAX and eager PyTorch, on a small and a large input.

    python benchmarks/wide.py [--only FEATURE_OR_PROBLEM] [--dtype float32]

Each contender runs in a process of its own. JAX jits the whole call, a `vjp` together with its pullback. A ratio is
the faster peer's time over ours. The first call compiles: ours starts from an empty cache.
"""

import argparse
import functools
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace

import numpy as np
from peers import jax_ops, torch_ops
from problems import PROBLEMS
from race import SLOW_BLAS_SETTINGS, TOLERANCE, agree, median_seconds

import tensorad as ta

BUDGET_SECONDS = 0.1


def value(library, f):
    return f


def gradient(library, f):
    return library.value_and_grad(f)


def full_gradient(library, f):
    by_count = functools.cache(lambda count: library.value_and_grad(f, argnums=tuple(range(count))))
    return lambda *args: by_count(len(args))(*args)


def vjp(library, f):
    def call(*args):
        out, pullback = library.vjp(f, *args)
        return out, pullback(out)

    return call


def jvp(library, f):
    return lambda *args: library.jvp(f, args[: len(args) // 2], args[len(args) // 2 :])


def hvp(library, f):
    if library is ta:
        return ta.hvp(f)
    return lambda x, *rest: library.jvp(lambda x: library.grad(f)(x, *rest[:-1]), (x,), (rest[-1],))[1]


PLAIN = {"layer": (13, 1100), "softmax": (14, 1300), "blur": (17, 900), "attention": (9, 700)}
PLAIN |= {"running_sum": (25, 300_000), "cholesky": (11, 650)}
# feature: (transform, {problem: (small size, large size)})
FEATURES = {
    "value": (value, PLAIN),
    "vjp": (vjp, PLAIN),
    "jvp": (jvp, {"layer": (13, 1100), "attention": (9, 700), "pendulums": (11, 3000)}),
    "hvp": (hvp, {"logistic": (6, 450), "pairs": (12, 900), "mlp": (14, 600)}),
    "jacfwd": (
        lambda library, f: library.jacfwd(f),
        {"tanh_map": (10, 350), "kinetics": (25, 90_000), "pendulums": (11, 150)},
    ),
    "jacrev": (lambda library, f: library.jacrev(f), {"tanh_map": (10, 350), "softmax": (6, 44)}),
    "hessian": (
        lambda library, f: library.hessian(f),
        {"logistic": (6, 250), "pairs": (7, 90), "rosenbrock": (10, 1100)},
    ),
    "vmap": (lambda library, f: library.vmap(f), {"quadratic": (20, 50_000)}),
    "vmap-grad": (lambda library, f: library.vmap(library.grad(f), (None, 0, 0)), {"example": (20, 350)}),
    "complex": (value, {"product": (9, 330)}),
    "complex-grad": (gradient, {"phases": (7, 500), "spiral": (30, 200_000)}),
    "diff": (value, {"forces": (12, 900)}),
    "diff-grad": (full_gradient, {"residual": (21, 7000)}),
    "decorator": (full_gradient, {"clusters": (27, 30_000), "smoothing": (22, 1500)}),
    "function": (gradient, {"mlp": (14, 900), "batch_norm": (19, 2100), "rosenbrock": (10, 700_000)}),
    "argmax": (value, {"argmax": (14, 1300), "nearest": (27, 30_000)}),
    "prod": (gradient, {"prod": (14, 1300)}),
}
TORCH_FEATURES = ("value", "vjp", "complex", "function", "argmax", "prod")  # elsewhere it is far behind JAX


def mapped(function, tree):
    if isinstance(tree, dict):
        return {key: mapped(function, branch) for key, branch in tree.items()}
    return type(tree)(mapped(function, branch) for branch in tree) if isinstance(tree, list | tuple) else function(tree)


def arguments(feature, name, size, dtype):
    """The problem's arguments, followed by the tangents that the feature takes."""
    rng = np.random.default_rng(0)
    args, tangents = (PROBLEMS[name].make_args(rng, size) for _ in range(2))
    args += {"jvp": tangents, "hvp": tangents[:1]}.get(feature, [])
    return mapped(lambda a: a.astype(np.result_type(dtype, 1j) if a.dtype.kind == "c" else dtype), args)


def tensorad_call(transform, problem, args):
    function = transform(ta, (ta.compile if isinstance(problem.ours, str) else ta.kernel)(problem.ours))
    return lambda: function(*args)


def jax_call(transform, problem, args):
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    xp, arrays = SimpleNamespace(**vars(jax_ops()), grad=jax.grad, jvp=jax.jvp), mapped(jax.numpy.asarray, args)
    function = jax.jit(transform(jax, lambda *a: problem.theirs(xp, *a)))
    return lambda: jax.block_until_ready(function(*arrays))


def torch_call(transform, problem, args):
    import torch

    library = SimpleNamespace(
        vjp=torch.func.vjp, value_and_grad=lambda f: lambda *a: torch.func.grad_and_value(f)(*a)[::-1]
    )
    xp, tensors = torch_ops(), mapped(torch.tensor, args)
    function = transform(library, lambda *a: problem.theirs(xp, *a))
    return lambda: function(*tensors)


CALLS = {"jax": jax_call, "torch": torch_call, "tensorad": tensorad_call}


def measure(contender, row, dtype):
    """Return the seconds of the first call, those of a later one, and the results."""
    feature, name, _ = row
    call = CALLS[contender](FEATURES[feature][0], PROBLEMS[name], arguments(*row, dtype))
    start = time.perf_counter()
    result = call()
    first, results = time.perf_counter() - start, []
    mapped(lambda leaf: results.append(np.array(np.asarray(leaf))), result)
    return first, median_seconds(call, BUDGET_SECONDS), results


def measure_apart(contender, rows, dtype):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return {row: process.submit(measure, contender, row, dtype).result() for row in rows}


def chosen_rows(only):
    return [
        (feature, name, size)
        for feature, (_, problems) in FEATURES.items()
        for name, sizes in problems.items()
        for size in sizes
        if not only or feature in only or name in only
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", action="append", choices=sorted({*FEATURES, *PROBLEMS}))
    parser.add_argument("--dtype", default="float64", choices=list(TOLERANCE))
    options = parser.parse_args()
    rows = chosen_rows(options.only)
    for name in SLOW_BLAS_SETTINGS:
        os.environ.pop(name, None)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TENSORAD_CACHE_DIR"] = cache
        runs = {
            contender: measure_apart(
                contender, [row for row in rows if contender != "torch" or row[0] in TORCH_FEATURES], options.dtype
            )
            for contender in CALLS
        }

    print(f"{'median ms':32}" + "".join(f"{c:>10}" for c in CALLS) + f"{'ratio':>9}   first call, s: jax, tensorad")
    ratios = {}
    for row in rows:
        timed = {contender: run[row] for contender, run in runs.items() if row in run}
        if not all(agree(results, timed["jax"][2], options.dtype) for _, _, results in timed.values()):
            return f"the results differ: {row}"
        cells = "".join(f"{timed[c][1] * 1e3:10.4f}" if c in timed else f"{'-':>10}" for c in CALLS)
        ours = timed.pop("tensorad")
        ratios[row] = min(seconds for _, seconds, _ in timed.values()) / ours[1]
        print("{:13}{:12}{:7}".format(*row) + f"{cells}{ratios[row]:8.2f}x{timed['jax'][0]:21.2f}{ours[0]:10.2f}")
    worst = min(ratios, key=ratios.get)
    print(f"geometric mean {statistics.geometric_mean(ratios.values()):.2f}x; worst {ratios[worst]:.2f}x {worst}")
    return None


if __name__ == "__main__":
    sys.exit(main())
