"""The options that several commands share, and their meaning for a program."""

from __future__ import annotations

import argparse
import difflib
import unicodedata
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from tensorad.errors import OptionError

if TYPE_CHECKING:
    from tensorad.execution.recipe import Recipe
    from tensorad.ir.program import Program


def add_kernel(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kernel", metavar="KERNEL.tdsl", help="the file with the formula")


def add_wrt(parser: argparse.ArgumentParser, default: str = "every floating one") -> None:
    parser.add_argument(
        "--wrt",
        type=lambda text: map(normal_name, comma_separated(text)),
        action="extend",
        metavar="X,W",
        help=f"the inputs to differentiate by (default: {default})",
    )


def add_sizes(parser: argparse.ArgumentParser, purpose: str) -> None:
    parser.add_argument("--size", type=_sizes, action="extend", default=[], metavar="N=7", help=purpose)


def add_arrays(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "arrays",
        nargs="*",
        default=[],
        metavar="X=VALUE",
        help="an input: a .npy, .npz, .csv or .txt file, a number, or a list such as [1,2,3]; "
        "a .npz file alone gives every input that it has",
    )


def add_backend(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--backend", choices=("c", "numpy"), help="what runs the kernel (default: c)")


def normal_name(typed: str) -> str:
    """The name as a formula reads it: there `ϵ` is `ε`, and `x₁` is `x1`."""
    return unicodedata.normalize("NFKC", typed)


def comma_separated(text: str) -> list[str]:
    items = [item.strip() for item in text.split(",")]
    if not all(items):
        raise argparse.ArgumentTypeError(f"{text!r} has an empty item")
    return items


def _sizes(text: str) -> list[tuple[str, int]]:
    """`N=7`, `N=1e6,K=3`."""
    pairs = []
    for item in comma_separated(text):
        name, _, number = (part.strip() for part in item.partition("="))
        try:
            value = int(number) if number.isdecimal() else float(number)
        except ValueError:
            value = -1
        if not (0 <= value <= 2**60 and value == int(value)):
            raise argparse.ArgumentTypeError(f"{item!r} is not a name with a whole number from 0 to 2^60, as in N=7")
        pairs.append((normal_name(name), int(value)))
    return pairs


def load_kernel(options: argparse.Namespace) -> Recipe:
    from tensorad.execution.recipe import Recipe
    from tensorad.frontend.source import read_source

    return Recipe.from_text(read_source(options.kernel), options.kernel)


def chosen_sizes(program: Program, options: argparse.Namespace) -> dict[str, int]:
    values: dict[str, int] = {}
    for name, value in options.size:
        require_known(name, [size.name for size in program.sizes], "size")
        if values.setdefault(name, value) != value:
            raise OptionError(f"the size {name} is given as both {values[name]} and {value}")
    return values


def floating(program: Program, names: Sequence[str]) -> tuple[str, ...]:
    from tensorad.ir.expr import Kind

    return tuple(name for name in names if program.tensors[name].kind >= Kind.REAL)


def is_differentiable(program: Program) -> bool:
    return bool(floating(program, program.inputs) and floating(program, program.outputs))


def chosen_wrt(program: Program, options: argparse.Namespace) -> tuple[str, ...]:
    everything = floating(program, program.inputs)
    for name in options.wrt or ():
        require_known(name, program.inputs, "input")
        if name not in everything:
            raise OptionError(
                f"{name} is {program.tensors[name].kind.name.lower()}, so nothing is differentiated by it"
            )
    if not is_differentiable(program):
        raise OptionError(f"{program.name} has no derivative: that takes a floating input and a floating output")
    return tuple(dict.fromkeys(options.wrt or everything))


def require_known(name: str, known: Collection[str], what: str) -> None:
    if name not in known:
        guess = "".join(f" (did you mean {close}?)" for close in difflib.get_close_matches(name, known, 1))
        raise OptionError(f"there is no {what} {name!r}{guess}; the choices are: {', '.join(known) or 'none'}")
