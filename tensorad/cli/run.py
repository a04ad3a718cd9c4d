"""Evaluates a kernel, and prints its results or saves them.

With --grad it adds dX for each floating input X: the gradient of the sum of all outputs, or the adjoint for the seeds
that are given as dY=VALUE. Files are never unpickled.

examples:
  tensorad run conv.tdsl X=x.npy W=[1,-2,1]
  tensorad run wave.tdsl u0=start.npy c=speed.csv dt=0.1 --size T=100 -o end.npy
  tensorad run loss.tdsl data.npz --grad --wrt w -o out.npz
"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from tensorad.cli import arrays, files
from tensorad.cli import options as shared
from tensorad.cli.console import print_table, progress, shape_text
from tensorad.errors import OptionError
from tensorad.execution.executable import Executable


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_kernel(parser)
    shared.add_arrays(parser)
    shared.add_sizes(parser, "a size that no input's shape gives")
    parser.add_argument("--grad", action="store_true", help="also compute the gradients")
    shared.add_wrt(parser)
    shared.add_backend(parser)
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="a .npz file, or .npy for a single result")


def run(options: argparse.Namespace) -> None:
    recipe = shared.load_kernel(options)
    program, primal = recipe.program, Executable(recipe, options.backend)
    sizes = shared.chosen_sizes(program, options)
    executable = primal
    if options.grad or options.wrt:
        with progress("differentiating"):
            adjoint = recipe.transformed("vjp", wrt=shared.chosen_wrt(program, options), value=True)
            executable = Executable(adjoint.program, options.backend)
    names = [*program.outputs, *executable.program.outputs[len(program.outputs) :]]
    if options.output is not None:
        _check_output(options, names)

    given = arrays.given_arrays(executable.program, options.arrays)
    if missing := [name for name in program.inputs if name not in given]:
        raise OptionError(f"no value for {', '.join(missing)}: give {' '.join(f'{n}=FILE.npy' for n in missing)}")
    if unset := [s.name for s in program.sizes if s.keyword and s.default is None and s.name not in sizes]:
        raise OptionError(f"no value for the size {unset[0]}: give --size {unset[0]}=NUMBER")
    arguments = [given[name] for name in program.inputs]
    bound = primal.bind(arguments, sizes)
    shapes = dict(zip(program.outputs, bound.shapes, strict=True))
    seeds = zip(executable.program.inputs[len(arguments) :], shared.floating(program, program.outputs), strict=False)
    arguments += [given[seed] if seed in given else np.broadcast_to(1.0, shapes[output]) for seed, output in seeds]
    with progress(f"running {program.name}"):
        results = dict(zip(names, executable.run(arguments, sizes, bound.dtype), strict=True))

    if options.output is None:
        for name, result in results.items():
            print(f"{name} = {np.array2string(np.asarray(result), 100, separator=', ', prefix=f'{name} = ')}")
    else:
        _save(options.output, results)


def _check_output(options: argparse.Namespace, names: list[str]) -> None:
    files.require_not_among(options.output, [options.kernel, *arrays.files_among(options.arrays)])
    if options.output.suffix not in (".npy", ".npz"):
        raise OptionError(f"-o takes a name that ends in .npz or .npy, not {options.output}")
    if options.output.suffix == ".npy" and len(names) > 1:
        raise OptionError(f"a .npy file holds one array, but there are {', '.join(names)}: use .npz")


def _save(path: Path, results: dict[str, Any]) -> None:
    if path.suffix == ".npz":
        files.write_all({path: lambda file: arrays.write_npz(file, results)})
    else:
        files.write_all({path: lambda file: np.save(file, *results.values())})
    rows = [(name, shape_text(result.shape), result.dtype) for name, result in results.items()]
    print_table(("result", "shape", "dtype"), rows)
    print(f"\nwrote {path}")
