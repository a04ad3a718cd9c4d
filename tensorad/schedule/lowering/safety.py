"""Making every read safe to evaluate, wherever its value is not needed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tensorad.ir.build import TRUE, affine, all_of, computed, conjuncts, less, linear_form, select
from tensorad.ir.domain import implies
from tensorad.ir.expr import Apply, Const, Expr, Kind, Read, rewrite
from tensorad.schedule.storage import Buffer


def guarded(expr: Expr, buffers: Mapping[str, Buffer], known: Sequence[Expr], needed: Expr = TRUE) -> Expr:
    """With each read that is not provably in bounds as `select(in bounds, read, 0)`.

    The value counts only where `needed` holds, which is cheap to test, and so stands in for the bounds that it ensures.
    """

    def safe(node: Expr) -> Expr | None:
        match node:
            case Read(name, subscripts) if name in buffers:
                read = Read(name, map(distrusted, subscripts), node.kind)
                doubts = [c for c in conjuncts(buffers[name].holds(read.args)) if not implies(known, c)]
                doubts = [needed if c.indices & needed.indices and implies((*known, needed), c) else c for c in doubts]
                return _guarded_read(all_of(*doubts), read)
            case Apply("select", (outer, Apply("select", (inner, Read() as read, Const(0))), Const(0))):
                return _guarded_read(all_of(outer, inner), read)
        return None

    return rewrite(expr, safe) if expr.has_reads else expr


def distrusted(subscript: Expr) -> Expr:
    """With its arithmetic on data hidden from proofs, which know no overflow: `id+1` may be negative for `id >= 0`."""
    data = [(term, c) for term, c in linear_form(subscript)[0].items() if term.has_reads]
    if not data or (len(data) == 1 and abs(data[0][1]) == 1 and _is_plain_data(data[0][0])):
        return subscript
    return subscript - affine(data) + computed(affine(data))


def _is_plain_data(term: Expr) -> bool:
    match term:
        case Read() | Apply("int" | "computed") | Apply("select", (_, Read(), Const())):
            return True
    return False


def _guarded_read(condition: Expr, read: Read) -> Expr:
    if read.kind is Kind.BOOL:  # `and` would not promise to skip the read
        return less(0, select(condition, Read(read.tensor, read.args, Kind.INT), 0))
    return select(condition, read, 0)
