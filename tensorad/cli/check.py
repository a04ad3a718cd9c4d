"""Shows a kernel's signature and the range of each index, and compares its derivatives with finite differences.

Inputs that are not given are random, and sizes that are not given are small.

examples:
  tensorad check conv.tdsl
  tensorad check conv.tdsl --size N=7 W=[1,-2,1] --order 2
  tensorad check spmv.tdsl start=offsets.npy col=columns.npy
"""

from __future__ import annotations

import argparse
from collections.abc import Mapping, Sequence

from tensorad.api.checking import check_grads
from tensorad.api.kernel import FixedKernel, TextKernel
from tensorad.cli import options as shared
from tensorad.cli.arrays import given_arrays
from tensorad.cli.console import print_table, progress, shape_text
from tensorad.cli.samples import sample_arguments, sample_sizes
from tensorad.emit.formula import expression_text
from tensorad.errors import DerivativeError
from tensorad.execution.executable import Executable
from tensorad.frontend.ranges import InferredRange
from tensorad.frontend.source import read_source
from tensorad.frontend.text import explain
from tensorad.ir import sizes
from tensorad.ir.program import Program


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_kernel(parser)
    shared.add_arrays(parser)
    shared.add_sizes(parser, "a size to test it at")
    parser.add_argument("--order", type=int, choices=(1, 2, 3), default=1, help="of the derivatives (default: 1)")
    shared.add_backend(parser)


def run(options: argparse.Namespace) -> None:
    text = read_source(options.kernel)
    program, ranges = explain(text, options.kernel)
    given = given_arrays(program, options.arrays)
    values = sample_sizes(program, given, shared.chosen_sizes(program, options))
    _print_signature(program, values)
    _print_ranges(program, ranges)
    print(end="", flush=True)

    with progress("comparing with finite differences"):
        arguments, is_finite = sample_arguments(Executable(program, options.backend), given, values, "float64")
        verdict = "There is no derivative to check."
        if shared.is_differentiable(program):
            if not is_finite:
                advice = "give inputs at which they are, as NAME=FILE.npy"
                raise DerivativeError(f"the derivatives cannot be checked, since the results are not finite: {advice}")
            kernel = TextKernel(text, options.kernel, options.backend)
            sized = FixedKernel(program.name, program.inputs, kernel.staging((), values))
            check_grads(sized, arguments, options.order)
            verdict = f"ok: forward and reverse mode agree with finite differences, to order {options.order}"
    print(verdict)


def _print_signature(program: Program, values: Mapping[str, int]) -> None:
    keywords = [
        size.name + ("" if size.default is None else f"={size.default}") for size in program.sizes if size.keyword
    ]
    parameters = [*program.inputs, *(["*", *keywords] if keywords else [])]
    print(f"{program.name}({', '.join(parameters)}) -> {', '.join(program.outputs)}\n")
    rows = []
    for role, names in (("input", program.inputs), ("output", program.outputs)):
        for tensor in (program.tensors[name] for name in names):
            shape = shape_text(sizes.evaluate(tensor.shape, values))
            rows.append((role, expression_text(tensor.read(tensor.shape)), tensor.kind.name.lower(), shape))
    setting = ", ".join(f"{name} = {value}" for name, value in values.items())
    print_table(("role", "tensor", "type", f"at {setting}" if setting else "shape"), rows)
    print()


def _print_ranges(program: Program, ranges: Sequence[InferredRange]) -> None:
    if ranges:
        rows = ((each.tensor, f"{each.index} < {expression_text(each.end)}", each.reason) for each in ranges)
        print_table(("in", "range", "reason"), rows)
        print()
    if program.requirements:
        print_table(("requires", "or else"), ((expression_text(r.condition), r.message) for r in program.requirements))
        print()
