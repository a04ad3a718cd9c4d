"""The compiler's table of contents.

    text ──parse──┐                                           ┌─> tdsl, LaTeX, dot
                  ├─> Program ──autodiff.*──> Program ──> ... ┼─> expand ─> NumPy
    Python ─trace─┘                                           └─> expand ─> split complex ─> C

Each emitter optimises and schedules for its own target. A stage is imported when it first runs, so that a process
that finds its results in the disk cache never loads it. To see or time every stage:

    with observed(lambda stage, result, seconds: print(f"== {stage}, {seconds:.3f} s\\n{result}")):
        source(parse(text), "c")
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar

from tensorad.errors import ArgumentError
from tensorad.ir.program import Program
from tensorad.runtime import toolchain

if TYPE_CHECKING:
    from tensorad.schedule.machine import Machine

T = TypeVar("T")
NumPyFunction = Callable[[Sequence[Any], Mapping[str, int], str], Sequence[Any]]
Observer = Callable[[str, object, float], None]

TARGETS = ("tdsl", "numpy", "c", "latex", "dot")

_observer: ContextVar[Observer | None] = ContextVar("observer", default=None)


def parse(text: str, file: str = "<string>") -> Program:
    """The program that a formula defines."""
    from tensorad.frontend import text as frontend

    return _stage("parse", frontend.parse, text, file)


def source(program: Program, target: str, dtype: str = "float64") -> str:
    """A program as text in one of the `TARGETS`. C is a whole file, with its header in place."""
    match target:
        case "tdsl":
            from tensorad.emit.tdsl import emit_tdsl

            return _stage("emit tdsl", emit_tdsl, program)
        case "latex":
            from tensorad.emit.latex import emit_latex

            return _stage("emit LaTeX", emit_latex, program)
        case "dot":
            from tensorad.emit.dot import emit_dot

            return _stage("emit dot", emit_dot, program)
        case "numpy":
            return numpy_module([program])
        case "c":
            code, header = c_library([program], program.name, dtype)
            return code.replace(f'#include "{program.name}.h"\n', header, 1)
    raise ArgumentError(f"unknown target {target!r}: choose from {', '.join(TARGETS)}")


def explanation(program: Program, wrt: Sequence[str]) -> str:
    """How the delta of each read is solved, in the adjoint by these inputs."""
    from tensorad.emit.explain import explain

    return _stage("explain", explain, _expand(program), wrt)


def numpy_module(programs: Sequence[Program]) -> str:
    """A Python module with one function for each program."""
    from tensorad.emit.numpy import emit_numpy

    return _stage("emit NumPy", emit_numpy, [_expand(program) for program in programs])


def numpy_function(program: Program) -> NumPyFunction:
    """The program's NumPy code, ready to call with its inputs, every size, and the precision."""
    from tensorad.emit.numpy import load

    return _stage("emit NumPy", load, _expand(program))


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
    return _stage("emit C", emit_library, lowered, name, dtype, fixed or {}, _machine(), extra)


def hosted_c(
    program: Program, dtype: str, fixed: Mapping[str, int], typical: Mapping[str, int], checkpoint: bool = False
) -> str:
    """The C that `runtime.native` builds and calls, tuned for `typical` values of the sizes that are not `fixed`."""
    from tensorad.emit.c import emit_hosted

    return _stage("emit C", emit_hosted, _lower(program), dtype, fixed, typical, _machine(checkpoint))


def _expand(program: Program) -> Program:
    from tensorad.autodiff import lower

    return _stage("expand", lower, program)


def _lower(program: Program) -> Program:
    from tensorad.optimize.complex import split_complex

    return _stage("split complex", split_complex, _expand(program))


def _machine(short_of_memory: bool = False) -> Machine:
    from tensorad.schedule.machine import Machine

    compiler = toolchain.find()
    vectors = {"vector_bytes": compiler.vector_bytes, "registers": compiler.registers} if compiler else {}
    return Machine(**vectors, short_of_memory=short_of_memory)


@contextmanager
def observed(observer: Observer) -> Iterator[None]:
    """Reports the name, the result and the seconds of each stage that this thread runs inside the block."""
    token = _observer.set(observer)
    try:
        yield
    finally:
        _observer.reset(token)


def _stage(name: str, function: Callable[..., T], *arguments: Any) -> T:
    start = time.perf_counter()
    result = function(*arguments)
    if observer := _observer.get():
        observer(name, result, time.perf_counter() - start)
    return result
