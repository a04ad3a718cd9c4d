"""Brings a program into the core language, which is what transforms and back ends take."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from tensorad.autodiff.linearise import linearise
from tensorad.autodiff.matrices import with_jacobians
from tensorad.errors import CompileError
from tensorad.ir.expr import Kind
from tensorad.ir.order import CycleError, evaluation_order, recurrent_tensors
from tensorad.ir.program import Program, Tensor, reachable
from tensorad.optimize.compress import compress
from tensorad.optimize.expand import expand
from tensorad.optimize.localise import localise
from tensorad.optimize.simplify import simplify


def lower(program: Program) -> Program:
    """With only SUM, PROD, MAX, MIN and FAULT left, and with statements for each `Tensor.derivative`."""
    program = localise(expand(program))
    if not any(tensor.derivative for tensor in program.defined):
        return compress(program)
    recurrent = recurrent_tensors(program)
    in_recurrences = [tensor.derivative for tensor in program.defined if tensor.derivative and tensor.name in recurrent]
    while pending := {tensor.name: tensor.derivative for tensor in program.defined if tensor.derivative}:
        name = _innermost(program, pending)
        program = _resolve(program, program.tensors[name], *pending[name])
    if in_recurrences:  # only now is it known which elements they read
        try:
            evaluation_order(program)
        except CycleError:
            raise _needs_itself(*in_recurrences[0]) from None
    return simplify(compress(program))


def _innermost(program: Program, pending: Mapping[str, tuple[str, str]]) -> str:
    """A derivative of something that needs no other, or only by way of what is held fixed."""

    def is_ready(y: str, x: str) -> bool:
        needed = reachable([y], lambda name: () if name == x else program.tensors[name].dependencies)
        return pending.keys().isdisjoint(needed - {x})

    for name, (y, x) in pending.items():
        if is_ready(y, x):
            return name
    raise _needs_itself(y, x)


def _needs_itself(y: str, x: str) -> CompileError:
    return CompileError(
        f"the derivative of {y} by {x} is needed to compute {y} itself",
        hint=f"in a recurrence, let {y} depend on the other steps only through {x}, or write the derivative out",
    )


def _resolve(program: Program, tensor: Tensor, y: str, x: str) -> Program:
    # Between a real and a complex value, only a seed at the real end gives the whole derivative.
    kinds = program.tensors[y].kind, program.tensors[x].kind
    forward = None if Kind.COMPLEX not in kinds else kinds[0] is Kind.COMPLEX
    resolved = with_jacobians(linearise(program, [x], [y]), {(y, x): tensor.name}, forward, hidden=True)
    own = replace(resolved.tensors[tensor.name], kind=tensor.kind, generated=tensor.generated)
    return compress(resolved.with_tensors([own]), [tensor.name] if tensor.generated else [])
