"""Calls of kernels inside a traced function."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from tensorad.errors import ArgumentError, ShapeError
from tensorad.frontend.tracer.capture import as_extent, traced
from tensorad.frontend.tracer.locations import here, mismatch, refusal
from tensorad.frontend.tracer.trace import Trace, current
from tensorad.frontend.tracer.value import Tracer, from_tensor, tensor_of
from tensorad.ir.expr import Const, Expr, Kind, Size
from tensorad.ir.program import Program
from tensorad.ir.sizes import solve


def inline(program: Program, values: Sequence[Any], sizes: Mapping[str, Any], specialised: bool) -> list[Tracer]:
    """The program's outputs, for these values of its inputs and keyword sizes."""
    trace = current()
    arguments = [traced(value, may_change=True) for value in values]
    extents = {name: as_extent(size) for name, size in sizes.items()}
    _check(trace, program, arguments, extents)
    if specialised:
        for extent in (*extents.values(), *(extent for argument in arguments for extent in argument.extents)):
            trace.pin(extent)
    # A size that an argument's shape gives stays symbolic, even if the caller knew its value.
    for name, argument in zip(program.inputs, arguments, strict=True):
        for declared, extent in zip(program.tensors[name].shape, argument.extents, strict=True):
            if isinstance(declared, Size) and isinstance(extents.get(declared.name), Const):
                extents[declared.name] = extent
    # Inside a lambda, the kernel is mapped over each index that its arguments depend on.
    indices = [var for var in trace.scope if any(var in argument.term.free for argument in arguments)]
    for var in reversed(indices):
        program = _batched(program, tuple(var in argument.term.free for argument in arguments))
    names = [_whole_tensor(trace, argument) for argument in arguments]
    span = here()
    outputs = trace.recorder.ask(
        (program, *names, *extents.items()), lambda builder: builder.splice(program, names, extents, span)
    )
    return [from_tensor(trace, output, indices) for output in outputs]


def _check(trace: Trace, program: Program, arguments: Sequence[Tracer], extents: Mapping[str, Expr]) -> None:
    """Raises what the same call would raise outside a trace, but at the user's line."""
    for name in extents:
        if all(size.name != name for size in program.sizes):
            raise ArgumentError(str(refusal(f"{program.name} has no size {name}")))
    for name, argument in zip(program.inputs, arguments, strict=True):
        if argument.kind > max(wanted := program.tensors[name].kind, Kind.INT):
            problem = f"{name} of {program.name} is {wanted.name.lower()}, but got {argument.kind.name.lower()} values"
            raise ArgumentError(str(refusal(problem)))
    try:
        solve(program, [a.example().shape for a in arguments], {name: trace.value(e) for name, e in extents.items()})
    except ShapeError as error:
        raise mismatch(f"in this call of {program.name}, {error}") from None


def _whole_tensor(trace: Trace, value: Tracer) -> str:
    name = tensor_of(value, "t", generated=True)
    if name in trace.postponed or name in trace.declared:
        raise refusal(
            "a compiled kernel or a transform cannot be applied to the state of an unfinished recurrence",
            "write the step as a plain function or a traced kernel",
        )
    return name


@functools.lru_cache(maxsize=64)
def _batched(program: Program, mapped: tuple[bool, ...]) -> Program:
    from tensorad.autodiff import vmap

    return vmap(program, [0 if each else None for each in mapped], [0] * len(program.outputs))
