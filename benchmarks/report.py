"""Turn the times that race.py saved into a table and a plot, with each workload's share of the machine's limits.

    python benchmarks/report.py times.json [--plot speed.png]

The limits are measured here: arithmetic by the faster of a large matrix product in BLAS and in tensorad, and memory by
the fastest of a few plain passes over as many bytes as the workload's arguments and results have. A workload's share
is the time that the tighter limit allows, over the time that it took.
"""

import argparse
import json
import os
import statistics
import sys
from functools import cache
from pathlib import Path

import numpy as np
from race import PEERS, SLOW_BLAS_SETTINGS, median_seconds, speedup
from workloads import WORKLOADS

import tensorad as ta
from tensorad import autodiff
from tensorad.ir.expr import postorder
from tensorad.optimize.algebra import optimise
from tensorad.optimize.estimate import Estimates, operation_cost
from tensorad.optimize.specialise import specialise

DTYPES = ("float64", "float32")
PEER_NAMES = {"jax": "JAX", "jax-sync": "JAX", "torch": "PyTorch", "inductor": "torch.compile"}


@cache
def peak_flops(dtype, n=1920):
    a = np.ones((n, n), dtype)
    product = ta.compile("F[i,j] = sum_k X[i,k]*Y[k,j]")
    return 2 * n**3 / min(median_seconds(lambda: product(a, a)), median_seconds(lambda: a @ a))


def seconds_to_move(count):
    """The least time in which a plain loop reads, or reads and writes, so many bytes."""
    whole, (x, y) = np.ones(count // 8), np.ones((2, count // 24))
    total, add = ta.compile("s = sum_i x[i]"), ta.compile("z[i] = x[i] + y[i]")
    return min(median_seconds(lambda: total(whole), budget=0.1), median_seconds(lambda: add(x, y), budget=0.1))


def operations(workload, args):
    """In the optimised value and gradient. A function counts as many as it takes vector instructions."""
    call = ta.compile(workload.source).stage(*args, **workload.sizes)
    program = call.staged.program
    sizes = call.staged.executable.bind(call.values, call.sizes).sizes
    program = specialise(autodiff.grad(program, [program.inputs[n] for n in workload.wrt], value=True), sizes)
    estimates = Estimates(program, sizes)
    counts = {}  # by node and loops, since statements with the same loops share their nodes
    for tensor, statement in optimise(program, estimates, single=False).statements():
        for node in postorder(statement.body):
            spanned = [index for index in statement.indices if index in node.indices]
            counts[node, frozenset(spanned)] = operation_cost(node) * estimates.work(statement, spanned)
        counts[tensor.name, statement] = estimates.work(statement) * bool(statement.reduced)
    return sum(counts.values())


def share(workload, dtype, seconds):
    args = [np.asarray(a) for a in workload.make_args(np.random.default_rng(0))]
    args = [a.astype(dtype) if a.dtype.kind == "f" else a for a in args]
    limits = {
        "arithmetic": operations(workload, args) / peak_flops(dtype),
        "memory": seconds_to_move(sum(a.nbytes for a in args) + sum(args[n].nbytes for n in workload.wrt)),
    }
    tighter = max(limits, key=limits.get)
    return f"{limits[tighter] / seconds:.0%} {tighter}"


def table(times):
    columns = (f"{dtype} ms | peer ms | speed-up | share of limit" for dtype in DTYPES)
    yield f"| workload | {' | '.join(columns)} |"
    yield "| --- |" + " ---: | ---: | ---: | --- |" * len(DTYPES)
    for workload in WORKLOADS:
        cells = [workload.name]
        for dtype in DTYPES:
            row = times[f"{workload.name} {dtype}"]
            peer = min((peer for peer in PEERS if peer in row), key=row.get)
            cells += [f"{row['tensorad'] * 1e3:.3g}", f"{row[peer] * 1e3:.3g} {PEER_NAMES[peer]}"]
            cells += [f"{speedup(row):.1f}x", share(workload, dtype, row["tensorad"])]
        yield f"| {' | '.join(cells)} |"
    yield f"\nGeometric mean {statistics.geometric_mean(map(speedup, times.values())):.1f}x."
    yield "Peak GFLOP/s: " + ", ".join(f"{peak_flops(dtype) / 1e9:.0f} in {dtype}" for dtype in DTYPES) + "."


def plot(times, path):
    from matplotlib.figure import Figure

    names = sorted((workload.name for workload in WORKLOADS), key=lambda name: speedup(times[f"{name} float64"]))
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    axes = figure.subplots()
    for offset, dtype, colour in zip((-0.2, 0.2), DTYPES, ("#1f5fa8", "#8fbbe8"), strict=True):
        heights = np.array([speedup(times[f"{name} {dtype}"]) for name in names])
        axes.bar(np.arange(len(names)) + offset, heights - 1, 0.4, bottom=1, color=colour, label=dtype)
    axes.set_yscale("log")
    axes.set_yticks(ticks := [1, 2, 3, 5, 10, 20, 50, 100], [f"{tick}x" for tick in ticks])
    axes.set_xticks(range(len(names)), [name.replace("_", " ") for name in names], rotation=45, ha="right")
    axes.set_title("Value and gradient: speed-up over the fastest of JAX, PyTorch and torch.compile", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)
    axes.set_axisbelow(True)
    axes.legend(frameon=False, loc="upper left")
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("times", type=Path)
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    if any(name in os.environ for name in SLOW_BLAS_SETTINGS):
        environment = {name: value for name, value in os.environ.items() if name not in SLOW_BLAS_SETTINGS}
        os.execve(sys.executable, [sys.executable, *sys.argv], environment)
    times = json.loads(options.times.read_text())
    print("\n".join(table(times)))
    if options.plot:
        plot(times, options.plot)


if __name__ == "__main__":
    main()
