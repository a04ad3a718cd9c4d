"""The bounds of a reduction, as a person would state them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress

from tensorad.emit.notation import tree
from tensorad.ir.build import all_of, conjuncts, linear_form, nonnegative
from tensorad.ir.domain import assuming, implies
from tensorad.ir.expr import Apply, Const, Expr, Index
from tensorad.ir.loops import Loop, UnboundedError, bounded_order, loop_nest


def split_conditions(
    indices: Sequence[Index], conditions: Sequence[Expr], context: Sequence[Expr]
) -> tuple[Expr, tuple[Expr, ...]]:
    """What must be tested outside the loops over `indices`, and the conditions on those indices."""
    parts = conjuncts(*conditions)
    for condition in parts:
        match condition:
            case Apply("not", (Apply("eq0", (gap,)),)):  # `j <= i and j != i` is `j < i`
                for side in (gap, -gap):
                    if implies((*context, *parts), nonnegative(side)):
                        redundant = (condition, nonnegative(side))
                        parts = conjuncts(nonnegative(side - 1), *(c for c in parts if c not in redundant))
    inner = tuple(c for c in parts if not c.indices.isdisjoint(indices))
    static = [c for c in inner if not c.has_reads]
    outer = (c for c in parts if c not in inner and not (static and implies((*context, *static), c)))
    return all_of(*(assuming(context, condition) for condition in outer)), inner


def stated_loops(
    indices: Sequence[Index], conditions: Sequence[Expr], context: Sequence[Expr]
) -> tuple[list[Loop], list[Expr]]:
    """Loops, and the conditions left for after the `|`.

    Where its own conditions bound an index it keeps them, though inner loops could tighten them: `sum_{i, j < i}`
    does not become `sum_{1 <= i, j < i}`.
    """
    order = bounded_order(indices, conditions)
    loops: list[Loop] = []
    known, pending = list(context), list(conditions)
    for position in range(len(order)):
        loops.append(_outermost(order[position:], pending, conditions, known))
        known += loops[-1].bounds
        pending = [c for c in pending if not (c.indices.isdisjoint(order[position + 1 :]) and implies(known, c))]
    return loops, pending


def _outermost(
    indices: Sequence[Index], pending: Sequence[Expr], everything: Sequence[Expr], known: Sequence[Expr]
) -> Loop:
    own = [c for c in pending if indices[0] in c.indices and c.indices.isdisjoint(indices[1:])]
    for conditions in ([c for c in own if not c.has_reads], own):
        with suppress(UnboundedError):
            return loop_nest(indices[:1], conditions, known)[0][0]
    return loop_nest(indices, everything, known)[0][0]


def binding(
    index: Index, lower: Expr, upper: Expr | None, write: Callable[[Expr], tree.Node], strict: bool
) -> tree.Binding:
    """`lower <= index < upper`, without a start of 0 or an end that is None. A `strict` end is written with `<`."""
    name = tree.Name(index.name)
    start = end = None
    if lower is not Const(0):
        start = (write(lower - 1), "<") if _is_successor(lower) else (write(lower), "<=")
    if upper is not None:
        is_centred = isinstance(lower, Const) and lower.value < 0 and linear_form(upper)[1] > 0
        end = ("<=", write(upper - 1)) if not strict and (is_centred or _is_successor(upper)) else ("<", write(upper))
    if start and end:
        return tree.Binding(index.name, tree.Comparison((start[0], name, end[1]), (start[1], end[0])))
    if start:
        return tree.Binding(index.name, tree.Comparison((name, start[0]), (start[1].replace("<", ">"),)))
    return tree.Binding(index.name, end and tree.Comparison((name, end[1]), (end[0],)))


def _is_successor(bound: Expr) -> bool:
    terms, constant = linear_form(bound)
    return constant == 1 and bool(terms) and all(c > 0 for c in terms.values())
