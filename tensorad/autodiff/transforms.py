"""Derivatives of whole programs.

`wrt` names floating inputs and `of` floating outputs; by default, all of them. New names are made unique, so callers go
by position. Complex derivatives follow JAX's conventions.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from tensorad.autodiff.linearise import linearise
from tensorad.autodiff.lowering import lower
from tensorad.autodiff.matrices import with_jacobians
from tensorad.autodiff.sweep import Plan, given, identity, sweep
from tensorad.errors import ArgumentError
from tensorad.ir.expr import Kind
from tensorad.ir.program import Program, Tensor
from tensorad.optimize.compress import compress
from tensorad.optimize.draft import Draft
from tensorad.optimize.simplify import simplify

Names = Sequence[str] | None
Mode = Literal["auto", "forward", "reverse"]


def vjp(program: Program, wrt: Names = None, of: Names = None, value: bool = False) -> Program:
    """(inputs, a seed per `of`) -> (the outputs if `value`, a cotangent per `wrt`)."""
    return _product(program, wrt, of, value, forward=False, suffix="vjp")


def jvp(program: Program, wrt: Names = None, of: Names = None, value: bool = True) -> Program:
    """(inputs, a tangent per `wrt`) -> (the outputs if `value`, a tangent per `of`)."""
    return _product(program, wrt, of, value, forward=True, suffix="jvp")


def grad(
    program: Program, wrt: Names = None, value: bool = False, aux: bool = False, holomorphic: bool = False
) -> Program:
    """inputs -> (the first output if `value`, the other outputs if `aux`, its gradient by each of `wrt`)."""
    program = lower(program)
    wrt, (loss,) = _floating(program, wrt, "input"), _floating(program, program.outputs[:1], "output")
    if rank := program.tensors[loss].rank:
        raise ArgumentError(
            f"a gradient needs a scalar result, but {loss} has {rank} {'axis' if rank == 1 else 'axes'}; "
            "sum it, or take a vjp or a jacobian"
        )
    _check_kinds(program, wrt, [loss], "reverse", holomorphic)
    linearisation = linearise(program, wrt, [loss])
    draft = Draft(linearisation.program)
    results = {name: draft.reserve(f"d{name}") for name in wrt}
    sweep(draft, linearisation, Plan(False, {loss: identity(0)}, results))
    passed = (*([loss] if value else ()), *(program.outputs[1:] if aux else ()))
    return simplify(draft.finish(name=f"{program.name}_grad", outputs=(*passed, *results.values())))


def hvp(program: Program, wrt: Names = None) -> Program:
    """(inputs, a vector per `wrt`) -> the Hessian of the first output times that vector, forward over reverse."""
    gradient = replace(grad(program, wrt), name=program.name)
    return _product(gradient, wrt, None, value=False, forward=True, suffix="hvp", prefix="v")


def jacobian(
    program: Program,
    wrt: Names = None,
    of: Names = None,
    mode: Mode = "auto",
    aux: bool = False,
    holomorphic: bool = False,
) -> Program:
    """inputs -> (∂Y/∂X for Y in `of` for X in `wrt`, the other outputs if `aux`). Y's axes come first."""
    program = lower(program)
    wrt, of = _floating(program, wrt, "input"), _floating(program, of, "output")
    if mode == "auto" and not holomorphic and _complex(program, [*wrt, *of]):
        mode = "forward" if _complex(program, of) else "reverse"
    _check_kinds(program, wrt, of, mode, holomorphic)
    draft = Draft(program)
    blocks = {(y, x): draft.put(Tensor(draft.reserve(f"d{y}_d{x}"), ())).name for y in of for x in wrt}
    forward = None if mode == "auto" else mode == "forward"
    result = with_jacobians(linearise(draft.finish(), wrt, of), blocks, forward)
    outputs = (*blocks.values(), *(name for name in program.outputs if aux and name not in of))
    return simplify(compress(replace(result, name=f"{program.name}_jacobian", outputs=outputs)))


def hessian(
    program: Program, wrt: Names = None, of: Names = None, aux: bool = False, holomorphic: bool = False
) -> Program:
    """inputs -> (∂²Y/∂X∂Z for Y in `of` for X in `wrt` for Z in `wrt`, the other outputs if `aux`)."""
    first = jacobian(program, wrt, of, "reverse", aux, holomorphic)
    blocks = [name for name in first.outputs if name not in program.outputs]
    return replace(jacobian(first, wrt, blocks, "forward", aux, holomorphic), name=f"{program.name}_hessian")


def _product(
    program: Program, wrt: Names, of: Names, value: bool, forward: bool, suffix: str, prefix: str = "d"
) -> Program:
    program = lower(program)
    wrt, of = _floating(program, wrt, "input"), _floating(program, of, "output")
    linearisation = linearise(program, wrt, of)
    draft = Draft(linearisation.program)
    seeded, targets = (wrt, of) if forward else (of, wrt)
    primals = (program.tensors[name] for name in seeded)
    seeds = {t.name: draft.put(Tensor(draft.reserve(prefix + t.name), t.shape, t.kind)) for t in primals}
    results = {name: draft.reserve(prefix + name) for name in targets}
    bands = {name: given(seed) for name, seed in seeds.items()}
    sweep(draft, linearisation, Plan(forward, bands, results, prefix=prefix))
    inputs = (*program.inputs, *(seed.name for seed in seeds.values()))
    outputs = (*(program.outputs if value else ()), *results.values())
    return simplify(draft.finish(name=f"{program.name}_{suffix}", inputs=inputs, outputs=outputs))


def _floating(program: Program, names: Names, role: Literal["input", "output"]) -> list[str]:
    known = program.inputs if role == "input" else program.outputs
    if names is None:
        return [name for name in known if program.tensors[name].kind >= Kind.REAL]
    for position, name in enumerate(names):
        if name not in known:
            raise ArgumentError(f"{program.name} has no {role} named {name}; its {role}s are {', '.join(known)}")
        if (kind := program.tensors[name].kind) < Kind.REAL:
            raise ArgumentError(f"the {role} {name} is {kind.name.lower()}, and only floating values have derivatives")
        if name in names[:position]:
            raise ArgumentError(f"the {role} {name} is listed twice")
    return list(names)


def _complex(program: Program, names: Sequence[str]) -> list[str]:
    return [name for name in names if program.tensors[name].kind is Kind.COMPLEX]


def _check_kinds(program: Program, wrt: Sequence[str], of: Sequence[str], mode: Mode, holomorphic: bool) -> None:
    """A seed of 1 finds only half of the derivative at a complex value, unless the function is holomorphic."""
    if holomorphic:
        if real := [name for name in (*wrt, *of) if program.tensors[name].kind is not Kind.COMPLEX]:
            raise ArgumentError(f"holomorphic=True needs complex inputs and outputs, but {real[0]} is real")
    elif seeded := _complex(program, wrt if mode == "forward" else of):
        role, product = ("input", "jvp") if mode == "forward" else ("output", "vjp")
        raise ArgumentError(
            f"the {role} {seeded[0]} is complex: pass holomorphic=True if the function is, or else use {product}"
        )
