"""Operations on surface terms that only the tracer needs."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterable, Mapping, Sequence

from tensorad.frontend.surface import (
    Custom,
    Derivative,
    Element,
    Invoke,
    Operation,
    Pad,
    Range,
    Reduce,
    Term,
    TermLike,
    Value,
    Var,
)
from tensorad.ir.expr import postorder

ZERO = Value(0)


@functools.cache
def axes(rank: int) -> tuple[Var, ...]:
    """The indices that stand for the axes of every traced value. They count from the last, as broadcasting does."""
    return _AXES[len(_AXES) - rank :]


_AXES = tuple(Var("axis") for _ in range(64))  # NumPy's limit
AXES = frozenset(_AXES)


def named_indices(count: int, letters: str = "ijklmnpq") -> list[Var]:
    return [Var(letters[position % len(letters)]) for position in range(count)]


def op(name: str, *args: TermLike) -> Term:
    return Operation(name, args)


def substitute(root: Term, replacements: Mapping[Var, Term]) -> Term:
    """Replaces free indices, all at once. A reduction that changes gets indices of its own."""
    done: dict[Term, Term] = {}
    stack = [root]
    while stack:
        node = stack[-1]
        if node.free.isdisjoint(replacements):
            done[node] = node
        elif isinstance(node, Var):
            done[node] = replacements[node]
        elif isinstance(node, Reduce):
            done[node] = _substitute_inside(node, replacements)
        elif waiting := [arg for arg in node.args if arg not in done]:
            stack += waiting
            continue
        elif node not in done:
            done[node] = _with_args(node, [done[arg] for arg in node.args])
        stack.pop()
    return done[root]


def _substitute_inside(node: Reduce, replacements: Mapping[Var, Term]) -> Term:
    renamed = {each.var: Var(each.var.name, each.var.span) for each in node.ranges}
    change = functools.partial(substitute, replacements={**replacements, **renamed})
    ranges = [Range(renamed[each.var], map(change, each.upper), map(change, each.lower)) for each in node.ranges]
    return Reduce(node.reduction, ranges, change(node.body), change(node.where), node.span)


def _with_args(node: Term, args: Sequence[Term]) -> Term:
    match node, *args:
        case Element() as old, *_:
            return Element(old.tensor, args, old.span, old.text)
        case Operation() as old, *_:
            return Operation(old.op, args, old.span)
        case Invoke() as old, *_:
            return Invoke(old.function, args, old.span)
        case Pad(), Element() as element, fill:
            return Pad(element, fill, node.span)
        case Derivative(), of, Element() as by:
            return Derivative(of, by, node.span)
    raise AssertionError(node)


def tensors_read(root: Term) -> set[str]:
    return {node.tensor for node in postorder(root) if isinstance(node, Element)}


def signature(ranges: Iterable[Range], *roots: Term, functions: Mapping[Custom, Hashable]) -> Hashable:
    """A value that is equal for terms of the same structure. `functions` has the signatures of users' functions."""
    bound = [(each.var, *each.lower, ZERO, *each.upper) for each in ranges]
    numbers: dict[Term, int] = {}
    records: list[Hashable] = []
    for node in postorder(*(part for parts in bound for part in parts), *roots, *_bound_indices(roots)):
        numbers[node] = len(numbers)
        records.append((_label(node, functions), *[numbers[arg] for arg in node.args]))
    reductions = (node for node in numbers if isinstance(node, Reduce))
    binders = tuple([numbers[each.var] for node in reductions for each in node.ranges])
    listed = tuple([tuple([numbers[part] for part in parts]) for parts in (*bound, roots)])
    return tuple(records), binders, listed


def _bound_indices(roots: Sequence[Term]) -> list[Var]:
    return [each.var for node in postorder(*roots) if isinstance(node, Reduce) for each in node.ranges]


def _label(node: Term, functions: Mapping[Custom, Hashable]) -> Hashable:
    match node:
        case Operation():
            return node.op
        case Value():
            return node.expr
        case Element():
            return Element, node.tensor
        case Var():
            return Var, node.name
        case Invoke():
            return Invoke, functions[node.function]
        case Reduce():
            return node.reduction, *[(len(each.lower), len(each.upper)) for each in node.ranges]
    return type(node).__name__
