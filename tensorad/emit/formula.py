"""One-line formulas for comments and labels. They solve nothing, never fail, and leave out what does not fit.

They hold only identifiers, numbers and operators, so they are safe inside a comment of any target.
"""

from __future__ import annotations

from tensorad.emit.notation import tree
from tensorad.emit.notation.expressions import Scope, Translator
from tensorad.emit.notation.names import Names, identifier
from tensorad.emit.notation.text import one_line
from tensorad.ir.build import linear_form
from tensorad.ir.expr import Apply, Expr, Index
from tensorad.ir.program import Reduction, Statement, Tensor

MAX_LENGTH = 200
_MAX_DEPTH = 12
_MAX_NODES = 150


class _Brief(Translator):
    """Writes `...` for what lies too deep, or comes too late."""

    def __init__(self) -> None:
        super().__init__(Names())
        self.depth = self.count = 0

    def node(self, expr: Expr, scope: Scope) -> tree.Node:
        self.count += 1
        if self.count > _MAX_NODES or (self.depth > _MAX_DEPTH and expr.depth > 2):
            return tree.Constant("...")
        self.depth += 1
        node = super().node(expr, scope)
        self.depth -= 1
        return node


def expression_text(expr: Expr) -> str:
    return _clipped(one_line(_Brief().node(expr, Scope())))


def statement_text(tensor: Tensor, statement: Statement) -> str:
    """`Y[i] = sum_k X[i+k]*W[k]`, or `dX[i+k] += dY[i]*W[k]` for a part or a scatter. Plain bounds are left out."""
    brief, scope = _Brief(), Scope()
    target = one_line(brief.read(tensor.read(statement.subscripts), scope))
    conditions = [condition for condition in statement.conditions if not _goes_without_saying(condition)]
    test = brief.conjunction(conditions, scope) if conditions else None
    if tensor.reduction is Reduction.FAULT:
        return _clipped(f"fail if {one_line(test)}" if test else "fail")
    value, name = brief.node(statement.body, scope), tensor.reduction.value
    if statement.reduced:
        bindings = tuple(tree.Binding(identifier(index.name)) for index in statement.reduced)
        value, test = tree.Reduce(name, bindings, test, value), None
    is_whole = len(tensor.statements) <= 1 and statement.is_gather
    operator = "=" if is_whole else {"sum": "+=", "prod": "*="}.get(name, f"{name}=")
    return _clipped(f"{target} {operator} {one_line(value)}" + (f" where {one_line(test)}" if test else ""))


def tensor_text(tensor: Tensor) -> str:
    """All of its statements; for a tensor that has none, its name and shape."""
    if tensor.derivative is not None:
        return f"{identifier(tensor.name)} = diff({', '.join(map(identifier, tensor.derivative))})"
    if not tensor.statements:
        return expression_text(tensor.read(tensor.shape))
    return _clipped("; ".join(statement_text(tensor, statement) for statement in tensor.statements[:8]))


def _goes_without_saying(condition: Expr) -> bool:
    """`0 <= i`, or `i` below an extent."""
    if not (isinstance(condition, Apply) and condition.op == "ge0") or condition.has_reads:
        return False
    varying = [(term, c) for term, c in linear_form(condition.args[0])[0].items() if term.indices]
    return len(varying) == 1 and isinstance(varying[0][0], Index) and (varying[0][1] < 0 or condition.depth == 2)


def _clipped(text: str) -> str:
    return text if len(text) <= MAX_LENGTH else text[: MAX_LENGTH - 3] + "..."
