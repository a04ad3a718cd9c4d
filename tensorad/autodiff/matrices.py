"""Jacobians as tensors: a sweep whose seed is the identity, in whichever direction is cheaper."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

from tensorad.autodiff.linearise import Linearisation
from tensorad.autodiff.sweep import Plan, identity, sweep
from tensorad.ir.delta import solve_equalities
from tensorad.ir.expr import Const, Expr, sizes, substitute
from tensorad.ir.loops import UnboundedError, extent_of
from tensorad.ir.program import Program, Statement
from tensorad.optimize.draft import Draft

NOMINAL_SIZE = 256

Blocks = Mapping[tuple[str, str], str]  # the name of ∂Y/∂X, by (Y, X)


def with_jacobians(linearisation: Linearisation, blocks: Blocks, forward: bool | None, hidden: bool = False) -> Program:
    """The linearised program with the blocks defined. With no direction given, it takes the cheaper."""
    tensors = linearisation.program.tensors
    of, wrt = ({block[side] for block in blocks} for side in (0, 1))
    if forward is None and len(wrt) <= len(of) and not any(tensors[name].rank for name in wrt):
        forward = True
    elif forward is None and len(of) <= len(wrt) and not any(tensors[name].rank for name in of):
        forward = False
    directions = (True, False) if forward is None else (forward,)
    candidates = [_swept(linearisation, blocks, direction, hidden) for direction in directions]
    return candidates[0] if forward is not None else min(candidates, key=lambda program: _cost(program, tensors))


def _swept(linearisation: Linearisation, blocks: Blocks, forward: bool, hidden: bool) -> Program:
    draft = Draft(linearisation.program)
    results: dict[str, dict[str, str]] = {}
    for (y, x), name in blocks.items():
        seeded, target = (x, y) if forward else (y, x)
        results.setdefault(seeded, {})[target] = name
        del draft.tensors[name]
    for seeded, names in results.items():
        tensor = draft.tensors[seeded]
        sweep(draft, linearisation, Plan(forward, {seeded: identity(tensor.rank)}, names, tensor.shape, hidden=hidden))
    return draft.finish()


def _cost(program: Program, before: Iterable[str]) -> float:
    """The loop iterations and the elements of all derivatives, at nominal sizes."""
    derivatives = [tensor for tensor in program.defined if tensor.order]
    elements = sum(math.prod(map(_nominal, tensor.shape)) for tensor in derivatives if tensor.name not in before)
    return elements + sum(_iterations(statement) for tensor in derivatives for statement in tensor.statements)


def _iterations(statement: Statement) -> float:
    statement = solve_equalities(statement)
    count = 1.0
    for index in statement.indices:
        try:
            lower, upper = extent_of(index, statement.indices, statement.conditions)
            count *= _nominal(upper - lower)
        except UnboundedError:
            count *= NOMINAL_SIZE
    return count


def _nominal(length: Expr) -> float:
    """`N-K+1` is as long as `N`: sizes that cancel say nothing."""
    value = substitute(length, dict.fromkeys(sizes(length), Const(NOMINAL_SIZE)))
    if not isinstance(value, Const):
        return NOMINAL_SIZE
    return float(value.value if isinstance(length, Const) else max(value.value, NOMINAL_SIZE))
