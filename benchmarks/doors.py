"""Value and gradient through each door: the plain Python call beside PyTorch, JAX and linked C.

    python benchmarks/doors.py [--only WORKLOAD] [--door DOOR] [--dtype float32]

Each door runs in a process of its own, in turns with the plain call, so that both meet the same state of the machine.
Linked C is what `tensorad compile` writes, built with the flags in its header and with `--size` for small axes.
"""

import argparse
import ctypes
import multiprocessing
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from race import median_seconds
from workloads import WORKLOADS

import tensorad as ta
from tensorad.execution.executable import size_classes
from tensorad.ir.program import stride_sizes

LARGE_FROM_SECONDS = 5e-4  # below this, a framework's own cost for each call is most of the time
TURNS, TURN_SECONDS, REST_SECONDS = 3, 0.05, 0.03


def through_torch(kernel, workload, args, wrap=lambda f: f):
    import torch

    tensors = [torch.from_numpy(a).requires_grad_(n in workload.wrt) for n, a in enumerate(args)]
    function, variables = wrap(ta.to_torch(kernel)), [tensors[n] for n in workload.wrt]

    def call():
        value = function(*tensors, **workload.sizes)
        return value.detach(), torch.autograd.grad(value, variables)

    return call


def through_torch_compile(kernel, workload, args):
    import torch

    torch.compiler.reset()
    return through_torch(kernel, workload, args, lambda f: torch.compile(f, fullgraph=True, dynamic=False))


def through_jax(kernel, workload, args):
    import jax

    jax.config.update("jax_enable_x64", True)
    arrays, operation = list(map(jax.numpy.asarray, args)), ta.to_jax(kernel)
    function = jax.jit(jax.value_and_grad(lambda *a: operation(*a, **workload.sizes), workload.wrt))
    return lambda: jax.block_until_ready(function(*arrays))


def through_c(kernel, workload, args):
    staged = kernel.stage(*args, **workload.sizes).staged
    bound = staged.executable.bind(args, workload.sizes)
    fixed = size_classes(bound.sizes, stride_sizes(staged.program))[0]
    options = [f"--size={name}={value}" for name, value in fixed.items()]
    options += ["--derive=grad", f"--dtype={bound.dtype}", "--wrt=" + ",".join(kernel.inputs[n] for n in workload.wrt)]
    library = linked(workload.source, options)

    sizes = [ctypes.c_int64(value) for name, value in bound.sizes.items() if name not in fixed]
    library.loss_grad_workspace.restype = ctypes.c_size_t
    work = np.empty(library.loss_grad_workspace(*sizes), np.uint8)
    value, gradients = np.empty((), bound.dtype), [np.empty_like(args[n]) for n in workload.wrt]
    inputs = [a.ctypes if a.ndim else np.ctypeslib.as_ctypes_type(a.dtype)(a) for a in args]
    arguments = [*sizes, *inputs, *(array.ctypes for array in (value, *gradients, work))]

    def call():
        if status := library.loss_grad(*arguments):
            raise RuntimeError(f"loss_grad returned {status}")
        return value, gradients

    return call


def linked(source, options):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "loss.tdsl").write_text(source)
        command = [sys.executable, "-m", "tensorad", "compile", "loss.tdsl", *options]
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        flags = re.search(r"^\s+(-O.*)$", (folder / "loss.h").read_text(), re.MULTILINE)[1].split()
        subprocess.run(["cc", *flags, "-shared", "-fPIC", "loss.c", "-o", "loss.so", "-lm"], cwd=folder, check=True)
        return ctypes.CDLL(str(folder / "loss.so"), os.RTLD_NODELETE)


DOORS = {"torch": through_torch, "torch.compile": through_torch_compile, "jax": through_jax, "linked C": through_c}


def turn(call):
    time.sleep(REST_SECONDS)  # lets the other door's threads stop spinning
    return median_seconds(call, TURN_SECONDS)


def measure(door, name, dtype):
    """The plain call's seconds and the door's, or None for a small workload."""
    workload = next(each for each in WORKLOADS if each.name == name)
    args = map(np.asarray, workload.make_args(np.random.default_rng(0)))
    args = [a.astype(dtype if a.dtype.kind == "f" else a.dtype, order="C") for a in args]
    kernel = ta.compile(workload.source)
    function = ta.value_and_grad(kernel, workload.wrt)

    def plain():
        return function(*args, **workload.sizes)

    value, gradients = plain()
    if turn(plain) < LARGE_FROM_SECONDS:
        return None
    call = DOORS[door](kernel, workload, args)
    own_value, own_gradients = call()
    for own, expected in zip((own_value, *own_gradients), (value, *gradients), strict=True):
        np.testing.assert_allclose(own, expected, rtol=0, atol=np.finfo(dtype).eps ** 0.4 * np.abs(expected).max())
    return tuple(map(min, zip(*[(turn(plain), turn(call)) for _ in range(TURNS)], strict=True)))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", action="append", choices=[each.name for each in WORKLOADS], metavar="WORKLOAD")
    parser.add_argument("--door", action="append", choices=list(DOORS))
    parser.add_argument("--dtype", default="float64", choices=["float64", "float32"])
    options = parser.parse_args()
    context = multiprocessing.get_context("spawn")
    pools = {door: ProcessPoolExecutor(1, context) for door in options.door or DOORS}
    ratios = {door: [] for door in pools}
    print(f"{'':20}{'plain, ms':>10}" + "".join(f"{door:>15}" for door in pools))
    for name in options.only or [each.name for each in WORKLOADS]:
        times = {door: pool.submit(measure, door, name, options.dtype).result() for door, pool in pools.items()}
        if all(times.values()):
            for door, (plain, own) in times.items():
                ratios[door].append(own / plain)
            plain = min(plain for plain, _ in times.values())
            print(f"{name:20}{plain * 1e3:10.2f}" + "".join(f"{r[-1]:14.2f}x" for r in ratios.values()), flush=True)
    if all(ratios.values()):
        for title, summary in (("geometric mean", statistics.geometric_mean), ("worst", max)):
            print(f"{title:30}" + "".join(f"{summary(each):14.2f}x" for each in ratios.values()))


if __name__ == "__main__":
    main()
