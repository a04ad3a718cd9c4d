"""The NumPy back end: whole-array Python that needs nothing of tensorad.

`pieces` cuts statements into parts that suit arrays, `frames` decides how each index is traversed, and `sweeps` puts
the parts in order. `expressions`, `access` and `products` write values, `blocks` the assignments and their loops, and
`function` and `signature` the rest. What is best decided from the real sizes is left to `templates/numpy_helpers.py`.
"""

from __future__ import annotations

import linecache
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tensorad.emit.numpy.function import function_body
from tensorad.emit.numpy.helpers import module_text
from tensorad.emit.numpy.names import Names
from tensorad.emit.numpy.signature import checked_head, definition, plain_head
from tensorad.errors import BoundsError, ShapeError
from tensorad.ir.program import Program

NumPyFunction = Callable[[Sequence[Any], Mapping[str, int], str], tuple[Any, ...]]


def emit_numpy(programs: Sequence[Program], dtype: str | None = None, fixed: Mapping[str, int] = {}) -> str:
    """A module with one function for each program, which takes its inputs, then its sizes by keyword."""
    exported = Names()
    functions = {}
    for position, program in enumerate(programs):
        name, names = exported.of(position, program.name), Names.of_program(program)
        parameters, checks = checked_head(program, names, dtype, fixed)
        results = ", ".join(map(names.tensor, program.outputs))
        body = [*checks, *function_body(program, names), "", f"return {results or '()'}"]
        functions[name] = definition(program, name, parameters, body)
    return module_text(functions)


def load(program: Program) -> NumPyFunction:
    """The program as a function of its inputs, every size and the precision, all of which the caller has checked."""
    names = Names.of_program(program)
    results = "".join(f"{names.tensor(output)}, " for output in program.outputs)
    parameters, setup = plain_head(program, names)
    body = [*setup, *function_body(program, names), f"return ({results})"]
    text = module_text({"kernel": definition(program, "kernel", parameters, body)})
    file = f"<tensorad {program.name!r}>"
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)  # for tracebacks and profilers
    namespace: dict[str, Any] = {"IndexError": BoundsError, "ValueError": ShapeError}
    exec(compile(text, file, "exec"), namespace)
    kernel: Callable[..., tuple[Any, ...]] = namespace["kernel"]
    return lambda inputs, sizes, dtype: kernel(
        *(array[()] for array in inputs), *(sizes[size.name] for size in program.sizes), np.dtype(dtype).type
    )
