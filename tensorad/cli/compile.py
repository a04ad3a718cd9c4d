"""Writes a kernel and its derivatives as NAME.c and NAME.h, or as NAME.py.

A file that tensorad did not generate is never overwritten.

examples:
  tensorad compile conv.tdsl                              conv and conv_vjp, in conv.c and conv.h
  tensorad compile conv.tdsl --wrt W --size K=3 -o build  by W alone, for a filter of 3 taps
  tensorad compile loss.tdsl --derive grad,hvp --dtype float32
  tensorad compile conv.tdsl --target numpy               conv.py
"""

from __future__ import annotations

import argparse
import keyword
import re
import unicodedata
from dataclasses import replace
from pathlib import Path

from tensorad.cli import files
from tensorad.cli import options as shared
from tensorad.cli.console import progress
from tensorad.errors import OptionError

_SUFFIXES = {"c": (".c", ".h"), "numpy": (".py",)}
_DENSE = ("vjp", "grad", "jvp", "hvp", "jacobian", "hessian")
_SPARSE = ("sparse-jacobian", "sparse-hessian")
_IMPORTED = ("functools", "itertools", "math", "numpy", "scipy")  # by the emitted module, which must not hide them


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_kernel(parser)
    parser.add_argument("-o", "--output", type=Path, default=Path(), metavar="DIR", help="the folder (default: .)")
    parser.add_argument("--target", choices=_SUFFIXES, default="c", help="the language (default: c)")
    shared.add_wrt(parser)
    parser.add_argument(
        "--derive",
        type=shared.comma_separated,
        action="extend",
        metavar="LIST",
        help=f"the derivatives, from {', '.join([*_DENSE, *_SPARSE])}; or none (default: vjp)",
    )
    parser.add_argument(
        "--dtype", choices=("float64", "float32"), help="the precision (default: float64 in C, the arguments' in NumPy)"
    )
    shared.add_sizes(parser, "a size to compile in, which then is not a parameter")
    parser.add_argument("--name", help="of the files and functions (default: that of the kernel's file)")


def run(options: argparse.Namespace) -> None:
    from tensorad import pipeline

    for derivation in options.derive or ():
        shared.require_known(derivation, [*_DENSE, *_SPARSE, "none"], "derivative")
        if options.target == "numpy" and derivation in _SPARSE:
            raise OptionError(f"{derivation} is for C: from Python, call tensorad.{derivation.replace('-', '_')}")
    name = _name(options)
    program = replace(shared.load_kernel(options).program, name=name)
    fixed = shared.chosen_sizes(program, options)
    paths = [options.output / f"{name}{suffix}" for suffix in _SUFFIXES[options.target]]
    for path in paths:
        files.require_not_among(path, [options.kernel])
        files.require_generated(path)

    wanted = options.derive or (["vjp"] if options.wrt or shared.is_differentiable(program) else [])
    programs = [program]
    with progress(f"compiling {name}"):
        for derivation in dict.fromkeys(each for each in wanted if each in _DENSE):
            passed = {"value": True, "aux": len(program.outputs) > 1} if derivation == "grad" else {}
            derived = pipeline.transform(program, derivation, wrt=shared.chosen_wrt(program, options), **passed)
            programs.append(replace(derived, name=f"{name}_{derivation}"))
        names = [each.name for each in programs]
        if options.target == "c":
            dtype, extra = options.dtype or "float64", ("", "")
            if sparse := [each for each in _SPARSE if each in wanted]:
                from tensorad.sparse.export import Matrix, sparse_code

                wrt = shared.chosen_wrt(program, options)
                matrices = [Matrix(program, wrt, each == "sparse-hessian", dtype, fixed) for each in sparse]
                programs += (part for matrix in matrices for part in matrix.programs.values())
                names += (matrix.name for matrix in matrices)
                extra = sparse_code(name, matrices)
            texts = list(pipeline.c_library(programs, name, dtype, fixed, extra))
        else:
            texts = [pipeline.numpy_module(programs, options.dtype, fixed)]
    for path in paths:
        files.require_generated(path)  # again, since compiling takes a while
    files.write_all({path: text.encode() for path, text in zip(paths, texts, strict=True)})
    print(f"wrote {' and '.join(map(str, paths))}: {', '.join(names)}")


def _name(options: argparse.Namespace) -> str:
    wanted = Path(options.kernel).stem if options.name is None else options.name
    name = portable_name(wanted)
    if options.target == "numpy" and (keyword.iskeyword(name) or name in _IMPORTED):
        name = f"{name}_kernel"
    if options.name is not None and name != wanted:
        raise OptionError(f"--name {wanted!r} cannot name a function and its file; {name} would do")
    return name


def portable_name(text: str) -> str:
    """An identifier in both C and Python: `2-D blür` becomes `kernel_2_D_blur`, and `β` becomes `beta`."""

    def spelt(character: str) -> str:
        if character.isascii() or not character.isalnum():
            return "" if unicodedata.combining(character) else character
        words = unicodedata.name(character, "").split()
        return words[-1].lower() if "GREEK" in words else f"u{ord(character):x}"

    name = "_".join(re.findall("[A-Za-z0-9_]+", "".join(map(spelt, unicodedata.normalize("NFKD", text)))))
    return name if name[:1].isalpha() else f"kernel_{name.lstrip('_')}".rstrip("_")
