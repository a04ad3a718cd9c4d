"""Shows the pattern of a kernel's Jacobian or Hessian: its shape, its non-zeros, and the colours that it needs.

The pattern is drawn with the colouring that needs the fewest products. Sizes that are not given are small.

examples:
  tensorad sparsity stencil.tdsl --size N=50
  tensorad sparsity energy.tdsl --hessian --wrt X edges=edges.npy -o pattern.png
"""

from __future__ import annotations

import argparse
import math
from pathlib import Path
from typing import Any

import numpy as np

from tensorad.cli import files, picture
from tensorad.cli import options as shared
from tensorad.cli.arrays import given_arrays
from tensorad.cli.console import print_table, progress, shape_text
from tensorad.cli.samples import sample_arguments, sample_sizes
from tensorad.errors import OptionError
from tensorad.execution import binding
from tensorad.execution.executable import Executable
from tensorad.execution.recipe import Recipe
from tensorad.ir import sizes
from tensorad.ir.expr import Kind
from tensorad.runtime import memory
from tensorad.sparse.coloring import color
from tensorad.sparse.plan import Planner


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_kernel(parser)
    shared.add_arrays(parser)
    shared.add_sizes(parser, "a size to find the pattern at")
    shared.add_wrt(parser, default="the first floating one")
    parser.add_argument("--hessian", action="store_true", help="of the Hessian, for a scalar kernel")
    parser.add_argument("--local", action="store_true", help="only of the branches that these inputs take")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE.png", help="draw it here, not in the terminal")


def run(options: argparse.Namespace) -> None:
    if options.output is not None:
        if options.output.suffix.lower() != ".png":
            raise OptionError(f"the picture is a PNG file, so its name must end in .png, unlike {options.output}")
        files.require_not_among(options.output, [options.kernel])
    recipe = shared.load_kernel(options)
    program = recipe.program
    wrt = shared.chosen_wrt(program, options)[: None if options.wrt else 1]
    given = given_arrays(program, options.arrays)
    values = sample_sizes(program, given, shared.chosen_sizes(program, options))
    made_up = [n for n in program.inputs if n not in given and (options.local or program.tensors[n].kind < Kind.REAL)]
    with progress("finding the pattern"):
        arguments = _arguments(recipe, given, values, at_random=bool(made_up))
        planner = Planner(recipe, None, wrt, options.hessian, options.local)
        pattern = planner.prepare(arguments, values)[1].structure.pattern
        is_symmetric = options.hessian and not (pattern != pattern.T).nnz
        kinds = ("star", "acyclic", "column") if is_symmetric else ("column", "row", "bi")
        colorings = [color(pattern, kind) for kind in kinds]
    best = min((each for each in colorings if each.kind != "acyclic"), key=lambda coloring: coloring.count)
    if options.output is not None:
        files.write_all({options.output: picture.png(best)})

    setting = "".join(f", {name} = {value}" for name, value in values.items())
    print(f"{'Hessian' if options.hessian else 'Jacobian'} of {program.name} by {', '.join(wrt)}{setting}\n")
    print(f"shape      {shape_text(pattern.shape)}")
    print(f"non-zeros  {pattern.nnz} ({100 * pattern.nnz / max(math.prod(pattern.shape), 1):.3g}%)")
    print(f"colours    {best.count} ({best.kind})\n")
    print_table(("colouring", "products"), ((each.kind, each.count) for each in colorings), ["products"])
    print(f"\n{picture.text(best)}" if options.output is None else f"\nwrote {options.output}")
    if made_up:
        print(f"\nThis is for random values of {', '.join(made_up)}: give your own as NAME=FILE.npy.")


def _arguments(recipe: Recipe, given: dict[str, Any], values: dict[str, int], at_random: bool) -> list[Any]:
    """Where values cannot matter, zeros spare running the kernel."""
    if at_random:
        return sample_arguments(Executable(recipe, "numpy"), given, values)[0]

    def zeros(name: str) -> Any:
        tensor = recipe.program.tensors[name]
        shape, dtype = tuple(sizes.evaluate(tensor.shape, values)), binding.numpy_dtype(tensor.kind, "float64")
        memory.require_room([memory.Request(shape, dtype, f"{name} of shape {shape}")])
        return np.zeros(shape, dtype)

    return [given[name] if name in given else zeros(name) for name in recipe.program.inputs]
