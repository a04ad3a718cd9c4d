"""From a statement's conditions to nested loops, by Fourier–Motzkin elimination.

    0 <= k < K and 0 <= p-k < I    becomes    for k from max(0, p-I+1) below min(K, p+1)

Conditions that no bound can express are handed back, to be tested inside the loops.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce

from tensorad.integer.fourier_motzkin import eliminate
from tensorad.ir.build import affine, ceildiv, conjuncts, floordiv, linear_form, maximum, minimum, nonnegative
from tensorad.ir.domain import implies
from tensorad.ir.expr import Apply, Const, Expr, Index, ordered
from tensorad.locks import cached_property

MAX_DERIVED = 24  # bounds from one elimination, whose number would square at each; the simplest are kept


class UnboundedError(Exception):
    """In this nesting, nothing bounds some index."""


@dataclass(frozen=True)
class Loop:
    """Runs over the values of `index` that meet `bounds`: inequalities in it and in the indices further out."""

    index: Index
    bounds: tuple[Expr, ...]

    @cached_property
    def lower(self) -> Expr:
        forms = (solve_for(self.index, bound.args[0]) for bound in self.bounds)
        return reduce(maximum, (ceildiv(-rest, c) for c, rest in forms if c > 0))

    @cached_property
    def upper(self) -> Expr:
        """One past the last value; it may lie below `lower`."""
        forms = (solve_for(self.index, bound.args[0]) for bound in self.bounds)
        return reduce(minimum, (floordiv(rest, -c) + 1 for c, rest in forms if c < 0))


@lru_cache(maxsize=1 << 14)
def solve_for(index: Index, value: Expr) -> tuple[int, Expr]:
    """`value` as `coefficient*index + rest`. The coefficient is 0 if the index is absent or stands inside a term."""
    coefficient = linear_form(value)[0].get(index, 0)
    rest = value - coefficient * index if coefficient else value
    return (0, value) if index in rest.indices else (coefficient, rest)


@lru_cache(maxsize=1 << 12)
def inequalities(condition: Expr) -> tuple[Expr, ...]:
    """A condition as a conjunction of `ge0`, with indices freed from `//`, `min` and `max`; empty if it is not one."""
    match condition:
        case Apply("eq0", (value,)):
            return tuple(part for side in (value, -value) for part in inequalities(nonnegative(side)))
        case Apply("ge0", (value,)):
            for term, c in linear_form(value)[0].items():
                rest = value - c * term
                match term:
                    case Apply("floordiv", (a, Const(d))) if term.indices and abs(c) == 1:
                        return inequalities(nonnegative(d * rest + (a if c > 0 else d - 1 - a)))
                    case Apply("imin" | "imax" as op, args) if term.indices and (c > 0) == (op == "imin"):
                        sides = conjuncts(*(nonnegative(rest + c * arg) for arg in args))
                        return tuple(part for side in sides for part in inequalities(side) or (side,))
                    case Apply("imin" | "imax", args) if term.indices:
                        # One argument has to meet it, and perhaps only one can.
                        possible = [side for arg in args if (side := nonnegative(rest + c * arg)) is not Const(False)]
                        if len(possible) == 1:
                            return inequalities(possible[0]) or (possible[0],)
            return (condition,)
    return ()


def loop_nest(
    indices: Sequence[Index], conditions: Iterable[Expr], context: Iterable[Expr] = ()
) -> tuple[tuple[Loop, ...], tuple[Expr, ...]]:
    """Loops over `indices`, outermost first, and the conditions that their bounds do not already ensure.

    Any other index is a given, of which `context` may be assumed.
    """
    return _loop_nest(tuple(indices), conjuncts(*conditions), conjuncts(*context))


@lru_cache(maxsize=1 << 12)
def _loop_nest(
    indices: tuple[Index, ...], conditions: tuple[Expr, ...], context: tuple[Expr, ...]
) -> tuple[tuple[Loop, ...], tuple[Expr, ...]]:
    stated = {condition: inequalities(condition) for condition in conditions}
    pending = [part for parts in stated.values() for part in parts if isinstance(part, Apply)]
    candidates: dict[Index, list[Expr]] = {}
    for index in reversed(indices):
        candidates[index] = [bound for bound in pending if solve_for(index, bound.args[0])[0]]
        derived = [c for c in _shadow(index, tuple(candidates[index])) if isinstance(c, Apply)]
        pending = list(dict.fromkeys([*(bound for bound in pending if index not in bound.indices), *derived]))

    loops, known, ensured = [], list(context), set()
    for index in indices:
        bounds = _essential(index, candidates[index], known)
        loops.append(Loop(index, bounds))
        known += bounds
        ensured.update(candidates[index])
    rest = (c for c, parts in stated.items() if not (parts and ensured.issuperset(parts)) and c not in context)
    return tuple(loops), tuple(rest)


@lru_cache(maxsize=1 << 12)
def _shadow(index: Index, bounds: tuple[Expr, ...]) -> list[Expr]:
    forms = [linear_form(bound.args[0]) for bound in bounds]
    terms = ordered({index, *(term for form, _ in forms for term in form)})
    rows = [(*(form.get(term, 0) for term in terms), constant) for form, constant in forms]
    shadow = eliminate(rows, terms.index(index))
    if len(shadow) > MAX_DERIVED:
        shadow = sorted(shadow, key=lambda row: (sum(map(bool, row[:-1])), max(map(abs, row[:-1]))))[:MAX_DERIVED]
    return [nonnegative(affine(zip(terms, row, strict=False), row[-1])) for row in shadow]


def _essential(index: Index, bounds: Sequence[Expr], known: Sequence[Expr]) -> tuple[Expr, ...]:
    """Drops each bound that the others on its side imply."""
    kept: list[Expr] = []
    for is_lower in (True, False):
        side = [bound for bound in bounds if (solve_for(index, bound.args[0])[0] > 0) == is_lower]
        if not side:
            raise UnboundedError(index.name)
        for bound in side[::-1]:
            others = [other for other in side if other is not bound]
            if others and implies(_bearing_on(side, known) + others, bound):
                side = others
        kept += side
    return tuple(kept)


def _bearing_on(bounds: Sequence[Expr], known: Sequence[Expr]) -> list[Expr]:
    """What is known of the sizes and of the indices that the bounds are linked to. Less of it makes proofs recur."""
    linked = {index for bound in bounds for index in bound.indices}
    for condition in (*reversed(known), *known):
        if not linked.isdisjoint(condition.indices):
            linked |= condition.indices
    return [condition for condition in known if condition.indices <= linked]


def bounded_order(indices: Sequence[Index], conditions: Iterable[Expr]) -> tuple[Index, ...]:
    """The indices in an order in which each is bounded: the given one if it will do."""
    conditions = tuple(conditions)
    for order in itertools.islice(itertools.permutations(indices), 720):
        try:
            loop_nest(order, conditions)
        except UnboundedError:
            continue
        return order
    raise UnboundedError(", ".join(index.name for index in indices))


def extent_of(index: Index, indices: Sequence[Index], conditions: Iterable[Expr]) -> tuple[Expr, Expr]:
    """Bounds of one index that hold whatever the other `indices` are: its least value, and one past its greatest."""
    conditions = tuple(conditions)
    own = [c for c in conditions if c.indices.intersection(indices) == {index} and not c.has_reads]
    try:
        loop = loop_nest([index], own)[0][0]
    except UnboundedError:
        loop = loop_nest([index, *(other for other in indices if other is not index)], conditions)[0][0]
    return loop.lower, loop.upper
