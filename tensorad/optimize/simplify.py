"""The clean-up that follows every transform. It keeps the tensors that the user named, and changes no derivative."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from tensorad.ir.build import FALSE, TRUE, conjuncts, split_guard
from tensorad.ir.delta import solve_equalities, tidied
from tensorad.ir.expr import Apply, Const, Expr
from tensorad.ir.program import Program, Reduction, Statement, Tensor
from tensorad.optimize.inline import inline_generated
from tensorad.optimize.share import share_equal_tensors


def simplify(program: Program) -> Program:
    program = normalise(program.pruned())
    program = normalise(inline_generated(program).pruned())
    return share_equal_tensors(program).pruned()


def normalise(program: Program) -> Program:
    """Puts each statement into its plainest form, and adds up those with the same loops."""

    def plain(tensor: Tensor) -> Tensor:
        statements = [new for old in tensor.statements for new in _plain_form(tensor, old, program.facts)]
        return tensor.with_statements(merge_alike(statements) if tensor.reduction is Reduction.SUM else statements)

    core = (Reduction.SUM, Reduction.PROD, Reduction.MAX, Reduction.MIN, Reduction.FAULT)
    return program.with_tensors(plain(tensor) for tensor in program.defined if tensor.reduction in core)


def _plain_form(tensor: Tensor, statement: Statement, facts: tuple[Expr, ...]) -> Iterator[Statement]:
    """T[i] += when(i == j, x[j]) over i and j is T[i] += x[i] over i."""
    while True:
        guard, body = _outer_guard(statement.body) if tensor.reduction is Reduction.SUM else (TRUE, statement.body)
        if guard is FALSE:
            return
        plain = tidied(solve_equalities(replace(statement, body=body).where(guard)), facts)
        if plain is None:
            return
        if plain == statement:
            break
        statement = plain
    if not (tensor.reduction is Reduction.SUM and isinstance(body, Const) and body.value == 0):
        yield statement


def _outer_guard(body: Expr) -> tuple[Expr, Expr]:
    match body:
        case Apply("select", (condition, value, Const(0))) if value.kind is body.kind:
            return condition, value
    return split_guard(body)


def merge_alike(statements: Iterable[Statement]) -> list[Statement]:
    """T[i] += a and T[i] += b over the same loops are T[i] += a + b."""
    merged: dict[object, Statement] = {}
    for statement in statements:
        key = (statement.subscripts, frozenset(statement.indices), frozenset(conjuncts(*statement.conditions)))
        merged[key] = replace(merged[key], body=merged[key].body + statement.body) if key in merged else statement
    return list(merged.values())
