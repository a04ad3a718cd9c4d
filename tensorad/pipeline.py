"""The compiler's table of contents.

    text ──parse──┐                                ┌─> tdsl, LaTeX, dot
                  ├─> Program ─transform─> Program ┼─> expand ─> optimise ─> NumPy
    Python ─trace─┘      ^────────────────────┘    └─> expand ─> split complex ─> optimise ─> schedule ─> C

Tracing starts in `api.traced`. The optimiser's passes are listed in `optimize.algebra` for C and in
`emit.numpy.prepare` for NumPy, and the scheduler's in `schedule.scheduler`. To see or time the stages:

    with observed(lambda stage, result, seconds: print(f"== {stage}, {seconds:.3f} s\\n{result}")):
        source(transform(parse(text), "vjp"), "c")

A stage is imported when it first runs, so that a process that finds its results in the disk cache never loads it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from tensorad.errors import ArgumentError, refusing_deep_nesting
from tensorad.ir.program import Program
from tensorad.locks import delaying_forks
from tensorad.runtime import toolchain
from tensorad.stages import observed as observed
from tensorad.stages import stage

if TYPE_CHECKING:
    from tensorad.autodiff import Split
    from tensorad.schedule.machine import Machine

NumPyFunction = Callable[[Sequence[Any], Mapping[str, int], str], Sequence[Any]]

TARGETS = ("tdsl", "numpy", "c", "latex", "dot")


@contextmanager
def _compiling() -> Iterator[None]:
    with delaying_forks(), refusing_deep_nesting():
        yield


@_compiling()
def parse(text: str, file: str = "<string>") -> Program:
    """The program that a formula defines."""
    from tensorad.frontend import text as frontend

    return stage("parse", frontend.parse, text, file)


@_compiling()
def transform(program: Program, name: str, /, **options: Any) -> Program:
    """A derivative or a batch: `autodiff.<name>(program, **options)`."""
    from tensorad import autodiff

    function: Callable[..., Program] = getattr(autodiff, name)
    return stage(name, function, program, **options)


@_compiling()
def halves(program: Program, name: str, /, **options: Any) -> Split:
    """The "vjp" or the "jvp" as one program that runs at the point, and a linear one that uses what that keeps."""
    from tensorad.autodiff import split_jvp, split_vjp

    return stage(f"split {name}", split_vjp if name == "vjp" else split_jvp, program, **options)


@_compiling()
def source(program: Program, target: str, dtype: str = "float64") -> str:
    """A program as text in one of the `TARGETS`. C is a whole file, with its header in place."""
    match target:
        case "tdsl":
            from tensorad.emit.tdsl import emit_tdsl

            return stage("emit tdsl", emit_tdsl, program)
        case "latex":
            from tensorad.emit.latex import emit_latex

            return stage("emit LaTeX", emit_latex, program)
        case "dot":
            from tensorad.emit.dot import emit_dot

            return stage("emit dot", emit_dot, program)
        case "numpy":
            return numpy_module([program])
        case "c":
            code, header = c_library([program], program.name, dtype)
            return code.replace(f'#include "{program.name}.h"\n', header, 1)
    raise ArgumentError(f"unknown target {target!r}: choose from {', '.join(TARGETS)}")


@_compiling()
def explanation(program: Program, wrt: Sequence[str]) -> str:
    """How the delta of each read is solved, in the adjoint by these inputs."""
    from tensorad.emit.explain import explain

    return stage("explain", explain, _expand(program), wrt)


@_compiling()
def numpy_module(programs: Sequence[Program], dtype: str | None = None, fixed: Mapping[str, int] = {}) -> str:
    """A Python module with one function for each program. With no `dtype`, the precision is that of the arguments."""
    from tensorad.emit.numpy import emit_numpy

    return stage("emit NumPy", emit_numpy, [_expand(program) for program in programs], dtype, fixed)


@_compiling()
def numpy_function(program: Program) -> NumPyFunction:
    """The program's NumPy code, ready to call with its inputs, every size, and the precision."""
    from tensorad.emit.numpy import load

    return stage("emit NumPy", load, _expand(program))


@_compiling()
def c_library(
    programs: Sequence[Program],
    name: str,
    dtype: str = "float64",
    fixed: Mapping[str, int] | None = None,
    extra: tuple[str, str] = ("", ""),
) -> tuple[str, str]:
    """A C file and its header, with one function for each program, and the `fixed` sizes compiled in."""
    from tensorad.emit.c import emit_library

    lowered = [_lower(each) for each in programs]
    return stage("emit C", emit_library, lowered, name, dtype, fixed or {}, _machine(), extra)


@_compiling()
def hosted_c(
    program: Program, dtype: str, fixed: Mapping[str, int], typical: Mapping[str, int], checkpoint: bool = False
) -> str:
    """The C that `runtime.native` builds and calls, tuned for `typical` values of the sizes that are not `fixed`."""
    from tensorad.emit.c import emit_hosted

    return stage("emit C", emit_hosted, _lower(program), dtype, fixed, typical, _machine(checkpoint))


def _expand(program: Program) -> Program:
    from tensorad.autodiff import lower

    return stage("expand", lower, program)


def _lower(program: Program) -> Program:
    from tensorad.optimize.complex import split_complex

    return stage("split complex", split_complex, _expand(program))


def _machine(short_of_memory: bool = False) -> Machine:
    from tensorad.schedule.machine import Machine

    if (compiler := toolchain.find()) is None:
        return Machine(short_of_memory=short_of_memory)
    return Machine(compiler.vector_bytes, compiler.registers, short_of_memory=short_of_memory)
