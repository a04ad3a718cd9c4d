"""Fits a program to one way of calling it. Afterwards it can no longer be differentiated or printed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from tensorad.ir.build import linear_form
from tensorad.ir.expr import Apply, Call, Const, Expr, Size, postorder, rewrite, sizes, substitute
from tensorad.ir.loops import UnboundedError, extent_of
from tensorad.ir.program import Program, Statement, Tensor


def specialise(program: Program, fixed: Mapping[str, int]) -> Program:
    """Puts in the `fixed` sizes, gives sizes that must be equal one name, and opens users' functions."""
    program = _replaced(program, {Size(name): Const(value) for name, value in fixed.items()})
    while equation := next(_solved_sizes(program), None):
        program = _replaced(program, equation)
    return program.map_exprs(opened).map_statements(_without_single_steps)


def _replaced(program: Program, values: Mapping[Size, Expr]) -> Program:
    return program.map_exprs(lambda expr: substitute(expr, values)) if values else program


def _solved_sizes(program: Program) -> Iterator[dict[Size, Expr]]:
    """M == N-K+1 gives M, so that the loops over both look alike."""
    position = {Size(size.name): n for n, size in enumerate(program.sizes)}
    for fact in program.facts:
        if isinstance(fact, Apply) and fact.op == "eq0":
            terms = linear_form(fact.args[0])[0]
            for size in sorted((t for t in terms if isinstance(t, Size)), key=position.__getitem__, reverse=True):
                value = size - terms[size] * fact.args[0]
                if abs(terms[size]) == 1 and size not in sizes(value):
                    yield {size: value}


def opened(expr: Expr) -> Expr:
    def is_wrapper(node: Expr) -> bool:
        return isinstance(node, Call) or (isinstance(node, Apply) and node.op == "stop_gradient")

    def contents(node: Expr) -> Expr | None:
        if isinstance(node, Call):
            return opened(node.function.bind(node.function.body, node.args))
        return node.args[0] if is_wrapper(node) else None

    return rewrite(expr, contents) if any(map(is_wrapper, postorder(expr))) else expr


def _without_single_steps(_tensor: Tensor, statement: Statement) -> Iterator[Statement]:
    """A loop of one step is no loop."""
    for index in statement.indices:
        try:
            lower, upper = extent_of(index, statement.indices, statement.conditions)
        except UnboundedError:
            continue
        if upper - lower is Const(1) and not lower.has_reads:
            statement = statement.substitute({index: lower}, (i for i in statement.indices if i is not index))
    yield statement
