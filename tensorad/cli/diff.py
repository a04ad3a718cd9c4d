"""Prints the adjoint program.

Its inputs are the kernel's, then a seed dY for each output Y. Its results are dX for each input X.

examples:
  tensorad diff conv.tdsl > conv_vjp.tdsl          a kernel like any other
  tensorad diff conv.tdsl --wrt X --explain        with the steps from each read to its loop bounds
  tensorad diff conv.tdsl --format dot | dot -Tsvg > graph.svg
"""

from __future__ import annotations

import argparse

from tensorad.cli import options as shared
from tensorad.cli.console import progress

_COMMENTS = {"tdsl": "#", "latex": "%", "dot": "//"}


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_kernel(parser)
    shared.add_wrt(parser)
    parser.add_argument("--format", choices=_COMMENTS, default="tdsl", help="(default: tdsl)")
    parser.add_argument(
        "--explain",
        action="store_true",
        help="add, as comments, each read's linear system, its Smith form and the loop bounds that follow",
    )


def run(options: argparse.Namespace) -> None:
    from tensorad import pipeline

    recipe = shared.load_kernel(options)
    wrt = shared.chosen_wrt(recipe.program, options)
    with progress("differentiating"):
        text = pipeline.source(recipe.transformed("vjp", wrt=wrt).program, options.format)
        if options.explain:
            lines = pipeline.explanation(recipe.program, wrt).splitlines()
            text += "\n" + "".join(f"{_COMMENTS[options.format]} {line}".rstrip() + "\n" for line in lines)
    print(text, end="")
