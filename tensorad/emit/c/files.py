"""Whole C files, from the kernels' parts and the templates."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from tensorad.emit.c.interface import Interface
from tensorad.emit.c.kernel import Kernel
from tensorad.emit.c.names import function_name, status_prefix
from tensorad.emit.prelude import prelude
from tensorad.ir.functions import FUNCTIONS
from tensorad.ir.program import Program
from tensorad.optimize.estimate import EXPENSIVE
from tensorad.schedule.machine import Machine
from tensorad.schedule.scheduler import schedule
from tensorad.stages import stage
from tensorad.templating import render
from tensorad.version import __version__

FAST_FLAGS = "-O2 -march=native -ffp-contract=fast -fno-math-errno -fopenmp"
MAX_INLINED = 100  # uses of one costly function in a file


def emit_hosted(
    program: Program, dtype: str, fixed: Mapping[str, int], typical: Mapping[str, int], machine: Machine
) -> str:
    """Defines `ta_bytes` and `ta_run`. The caller checks the sizes, and brings the workspace and the threads."""
    kernel = _kernel(program, "kernel", dtype, fixed, typical, machine)
    return _with_prelude(render("kernel.c.j2", kernel=kernel) + render("hosted.c.j2"), dtype)


def emit_library(
    programs: Sequence[Program],
    name: str,
    dtype: str,
    fixed: Mapping[str, int],
    machine: Machine,
    extra: tuple[str, str] = ("", ""),
) -> tuple[str, str]:
    """A C file with a function for each program, and the header that it includes as `name.h`. `extra` ends each."""
    base = function_name(name)
    interfaces: list[Interface] = []
    code = []
    for program in programs:
        own = program.name.startswith(name)
        function = base + program.name.removeprefix(name) if own else program.name
        interfaces.append(Interface(program, function_name(function), dtype, fixed, interfaces))
        code.append(render("kernel.c.j2", kernel=_kernel(program, interfaces[-1].name, dtype, fixed, {}, machine)))
    shared = {
        "interfaces": interfaces,
        "macro": status_prefix(base),
        "version": __version__,
        "file": name,
        "flags": FAST_FLAGS,
    }
    body = _with_prelude(
        "\n".join(code) + render("library.c.j2", workers=machine.max_chunks, **shared) + extra[0], dtype
    )
    return render("preamble.c.j2", **shared) + body, render("library.h.j2", extra=extra[1], **shared)


def _kernel(
    program: Program, prefix: str, dtype: str, fixed: Mapping[str, int], typical: Mapping[str, int], machine: Machine
) -> Kernel:
    single = dtype == "float32"
    return Kernel(stage("schedule", schedule, program, 4 if single else 8, fixed, typical, machine), prefix, single)


def _with_prelude(code: str, dtype: str) -> str:
    costly = (name for name, function in FUNCTIONS.items() if function.cost >= EXPENSIVE)
    common = [name for name in costly if len(re.findall(rf"ta_v?{name}\(", code)) > MAX_INLINED]
    return f"#define TA_SINGLE {int(dtype == 'float32')}\n{prelude(code, common)}\n{code}"
