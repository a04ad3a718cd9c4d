"""Brings a program into the core language, which is what transforms and back ends take."""

from __future__ import annotations

from dataclasses import replace

from tensorad.autodiff.linearise import linearise, reachable
from tensorad.autodiff.matrices import with_jacobians
from tensorad.errors import CompileError
from tensorad.ir.expr import Kind
from tensorad.ir.program import Program, Tensor
from tensorad.optimize.compress import compress
from tensorad.optimize.expand import expand
from tensorad.optimize.simplify import simplify


def lower(program: Program) -> Program:
    """With only SUM, PROD, MAX, MIN and FAULT left, and with statements for each `Tensor.derivative`."""
    program = expand(program)
    if not any(tensor.derivative for tensor in program.defined):
        return compress(program)
    while pending := [tensor for tensor in program.defined if tensor.derivative]:
        program = _resolve(program, _innermost(program, pending))
    return simplify(compress(program))


def _innermost(program: Program, pending: list[Tensor]) -> Tensor:
    """A derivative of something that needs no other, or only by way of what is held fixed."""
    for tensor in pending:
        assert tensor.derivative is not None
        y, x = tensor.derivative
        needed = reachable([y], lambda name, x=x: () if name == x else program.tensors[name].dependencies)  # type: ignore[misc]
        if not any(program.tensors[name].derivative for name in needed - {x}):
            return tensor
    raise CompileError(
        f"the derivative of {y} by {x} is needed to compute {y} itself",
        hint="write this derivative out, or differentiate a tensor that does not read it",
    )


def _resolve(program: Program, tensor: Tensor) -> Program:
    assert tensor.derivative is not None
    y, x = tensor.derivative
    # Between a real and a complex value, only a seed at the real end gives the whole derivative.
    kinds = program.tensors[y].kind, program.tensors[x].kind
    forward = None if Kind.COMPLEX not in kinds else kinds[0] is Kind.COMPLEX
    resolved = with_jacobians(linearise(program, [x], [y]), {(y, x): tensor.name}, forward, hidden=True)
    own = replace(resolved.tensors[tensor.name], kind=tensor.kind, generated=tensor.generated)
    return compress(resolved.with_tensors([own]), [tensor.name] if tensor.generated else [])
