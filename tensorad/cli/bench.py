"""Times a kernel, alone and with its gradient, as Python calls it.

Inputs that are not given are random, and sizes that are not given are small.

examples:
  tensorad bench conv.tdsl --size N=1000000,K=31
  tensorad bench conv.tdsl X=x.npy --size K=31 --dtype float32
"""

from __future__ import annotations

import argparse
import statistics
import time
import timeit
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tensorad.cli import options as shared
from tensorad.cli.arrays import given_arrays
from tensorad.cli.console import duration_text, print_table, progress
from tensorad.cli.samples import sample_arguments, sample_sizes
from tensorad.execution import binding
from tensorad.execution.executable import Executable
from tensorad.runtime import host

_SECONDS_PER_ROW = 0.5
_SECONDS_PER_SAMPLE = 0.002  # long beside the clock's own cost
_LEAST_SAMPLES = 3


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_kernel(parser)
    shared.add_arrays(parser)
    shared.add_sizes(parser, "a size to time it at")
    shared.add_wrt(parser)
    parser.add_argument("--dtype", choices=("float64", "float32"), help="(default: that of the arrays, or float64)")
    shared.add_backend(parser)


def run(options: argparse.Namespace) -> None:
    recipe = shared.load_kernel(options)
    program, value = recipe.program, Executable(recipe, options.backend)
    wrt = shared.chosen_wrt(program, options) if options.wrt or shared.is_differentiable(program) else ()
    given = given_arrays(program, options.arrays)
    sizes = sample_sizes(program, given, shared.chosen_sizes(program, options))
    dtype = options.dtype or binding.precision(list(given.values()), list(map(np.asarray, given.values())))
    with progress("compiling the value"):
        arguments, is_finite = sample_arguments(value, given, sizes, dtype)
    dtypes = (binding.numpy_dtype(program.tensors[name].kind, dtype) for name in program.inputs)
    arguments = list(map(binding.cast, program.inputs, binding.as_arrays(program, arguments), dtypes))

    calls = {"value": partial(value.run, arguments, sizes, dtype)}
    if wrt:
        seeds = [np.ones_like(result) for result in calls["value"]() if result.dtype.kind in "fc"]
        adjoint = Executable(recipe.transformed("vjp", wrt=wrt, value=True), options.backend)
        calls[f"value and gradient by {', '.join(wrt)}"] = partial(adjoint.run, [*arguments, *seeds], sizes, dtype)
    timings = {}
    for title, call in calls.items():
        with progress(f"timing the {title}"):
            timings[title] = _samples(call)

    threads = f"{host.thread_count()} thread{'s' * (host.thread_count() > 1)}"
    setting = [*(f"{name} = {size}" for name, size in sizes.items()), dtype]
    print(f"{program.name}: {', '.join(setting)}, {f'C on {threads}' if value.backend == 'c' else 'NumPy'}\n")
    header = ("", "best", "median", "to value")
    print_table(header, (_row(title, each, min(timings["value"])) for title, each in timings.items()), header[1:])
    if not is_finite:
        print("\nThe results are not all finite, which can change the times: give inputs as NAME=FILE.npy.")


def _samples(call: Callable[[], object]) -> list[float]:
    """Seconds per call, once it is compiled."""
    call()
    number = max(1, int(_SECONDS_PER_SAMPLE / timeit.timeit(call, number=1)))
    samples: list[float] = []
    end = time.monotonic() + _SECONDS_PER_ROW
    while len(samples) < _LEAST_SAMPLES or time.monotonic() < end:
        samples.append(timeit.timeit(call, number=number) / number)
    return samples


def _row(title: str, samples: Sequence[float], base: float) -> tuple[str, ...]:
    return title, duration_text(min(samples)), duration_text(statistics.median(samples)), f"{min(samples) / base:.1f}x"
