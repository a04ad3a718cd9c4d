"""Periodic and clamped reads as choices between plain ones, for the vectors that straddle a boundary.

    u[(i+1) % N]    becomes    u[i+1-N] if i+1 >= N else u[i+1]

Each side is one masked load, where the original would be gathered lane by lane.
"""

from __future__ import annotations

from collections.abc import Sequence

from tensorad.ir.build import at_most, in_range, less, select
from tensorad.ir.domain import implies
from tensorad.ir.expr import Apply, Expr, Index, Kind, Read, postorder, rewrite, substitute
from tensorad.ir.loops import solve_for

MAX_WRAPS = 2  # in one read, as in a clamp


def without_wraps(expr: Expr, vector: Index, domain: Sequence[Expr]) -> Expr:
    """The same value wherever `domain` holds."""

    def by_cases(node: Expr) -> Expr:
        if not _is_gathered(node, vector) or any(arg.has_reads for arg in node.args):
            return node
        operations = (each for each in postorder(*node.args) if isinstance(each, Apply) and vector in each.indices)
        wraps = [each for each in operations if each.op in ("mod", "imin", "imax")]
        if not 0 < len(wraps) <= MAX_WRAPS or not (cases := _cases(wraps[0], vector, domain)):
            return node
        condition, *values = cases
        sides = [by_cases(substitute(node, {wraps[0]: value})) for value in values]
        return node if any(_is_gathered(side, vector) for side in sides) else select(condition, *sides)

    return rewrite(expr, by_cases)


def _is_gathered(node: Expr, vector: Index) -> bool:
    """Whether it is a load, or a test of indices, whose lanes are not evenly spaced."""
    match node:
        case Read(kind=Kind.REAL) | Apply("ge0"):
            return any(vector in arg.indices and not solve_for(vector, arg)[0] for arg in node.args)
    return False


def _cases(wrap: Apply, vector: Index, domain: Sequence[Expr]) -> tuple[Expr, Expr, Expr] | None:
    """A condition, and the value where it holds and where it fails."""
    a, b = wrap.args
    if wrap.op != "mod":
        condition = at_most(a, b) if wrap.op == "imin" else at_most(b, a)
        return (condition, a, b) if solve_for(vector, a - b)[0] else None
    slope, offset = solve_for(vector, a)
    if not slope or vector in b.indices:
        return None
    if implies(domain, in_range(a, 2 * b)):
        return less(a, b), a, a - b
    if implies(domain, in_range(a + b, 2 * b)):
        return less(a, 0), a + b, a
    if abs(slope) > 1 or not implies(domain, in_range(vector, b)):
        return None
    near = slope * vector + offset % b + b * (slope < 0)
    return less(near, b), near, near - b
