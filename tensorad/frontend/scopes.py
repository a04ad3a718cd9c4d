"""Where each term of a definition is evaluated: inside which ranges, and under which guards.

In `Y[i] = sum_k (X[i-k] if k <= i else 0)`, the scope of `X[i-k]` is: the range of i, that of k, and `k <= i`.
"""

from __future__ import annotations

import enum
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from tensorad.errors import CompileError
from tensorad.frontend.surface import Definition, Operation, Range, Reduce, Term, Value
from tensorad.ir.build import TRUE
from tensorad.ir.expr import Expr, Kind

MAX_GUARDS = 100  # of one term; each proof about it has to go through them all
MAX_SCOPES = 16
"""A term that is shared between more scopes than this counts as evaluated in all that they have in common."""


class Role(enum.Enum):
    BRANCH = enum.auto()  # of an `if`
    FILTER = enum.auto()  # after `|`
    OPERAND = enum.auto()  # a factor, or a side of `and` or `or`


class Guard(NamedTuple):
    """`test` is known to be true, or to be false. A filter belongs to the reduction over the ranges `own`."""

    test: Term
    holds: bool
    role: Role
    own: tuple[Range, ...] = ()


Scope: TypeAlias = tuple[Range | Guard, ...]


def find_scopes(definition: Definition, terms: Sequence[Term], values: Mapping[Term, Expr]) -> dict[Term, list[Scope]]:
    """The scopes of each of `terms`, which lists arguments first. A factor that its product sees through has none."""
    guarding: set[Term] = set()  # products with a condition among their factors
    for node in terms:
        if any(arg in guarding or values[arg].kind is Kind.BOOL for arg in _factors(node)):
            guarding.add(node)
    scopes: dict[Term, list[Scope]] = {node: [] for node in terms}
    for root in (definition.body, *(bound for each in definition.ranges for bound in each.upper)):
        scopes[root] = [tuple(definition.ranges)]
    for node in reversed(terms):
        if scopes[node]:
            for arg, more in _guarded_factors(node, guarding, values) if node in guarding else _edges(node, values):
                for scope in scopes[node]:
                    if len(scope + more) > MAX_GUARDS and sum(isinstance(e, Guard) for e in scope + more) > MAX_GUARDS:
                        message = f"more than {MAX_GUARDS} conditions decide whether this is evaluated"
                        hint = "look the cases up in a table, or give some of them a statement of their own"
                        raise CompileError(message, arg.span or definition.span, hint)
                    scopes[arg] = _merge(scopes[arg], scope + more)
    return scopes


def common(scopes: Sequence[Scope]) -> Scope:
    """The ranges and guards that all of these scopes have."""
    others = [set(scope) for scope in scopes[1:]]
    return tuple(entry for entry in scopes[0] if all(entry in other for other in others))


def _merge(scopes: list[Scope], new: Scope) -> list[Scope]:
    """The union, without scopes that lie within others. The two branches of one test add up to no guard."""
    for old in scopes:
        difference = set(old).symmetric_difference(new)
        if difference.isdisjoint(old):
            return scopes
        tests = {entry.test if isinstance(entry, Guard) else None for entry in difference}
        opposite = len(tests) == 1 and len({entry.holds for entry in difference if isinstance(entry, Guard)}) == 2
        if opposite or difference.isdisjoint(new):
            return _merge([scope for scope in scopes if scope is not old], common([old, new]))
    return [*scopes, new] if len(scopes) < MAX_SCOPES else [common([*scopes, new])]


def _edges(node: Term, values: Mapping[Term, Expr]) -> Iterator[tuple[Term, Scope]]:
    """Each argument, with what it adds to the node's scope."""
    if isinstance(node, Reduce):
        for position, each in enumerate(node.ranges):
            yield from ((bound, node.ranges[:position]) for bound in (*each.lower, *each.upper))
        yield node.where, node.ranges
        unfiltered = isinstance(node.where, Value) and node.where.expr is TRUE
        yield (
            node.body,
            node.ranges if unfiltered else (*node.ranges, Guard(node.where, True, Role.FILTER, node.ranges)),
        )
    elif isinstance(node, Operation) and node.op == "if":
        test, then, otherwise = node.args
        yield test, ()
        yield then, (Guard(test, True, Role.BRANCH),)
        yield otherwise, (Guard(test, False, Role.BRANCH),)
    elif isinstance(node, Operation) and node.op in ("and", "or"):
        yield from _in_turn(node.args, node.op == "and", values)
    else:
        yield from ((arg, ()) for arg in node.args)


def _in_turn(tests: Sequence[Term], holds: bool, values: Mapping[Term, Expr]) -> Iterator[tuple[Term, Scope]]:
    """A test is guarded by those before it, and by any that reads nothing."""
    guards = [Guard(test, holds, Role.OPERAND) for test in tests]
    static = [(position, guard) for position, guard in enumerate(guards) if not values[guard.test].has_reads]
    for position, test in enumerate(tests):
        yield test, (*guards[:position], *(guard for later, guard in static if later > position))


def _factors(node: Term) -> tuple[Term, ...]:
    if isinstance(node, Operation) and node.op in ("mul", "neg", "div"):
        return node.args[:1] if node.op == "div" else node.args
    return ()


def _guarded_factors(product: Term, guarding: set[Term], values: Mapping[Term, Expr]) -> Iterator[tuple[Term, Scope]]:
    """A condition among the factors of a product guards all the others, and the divisors."""
    tests: dict[Term, None] = {}
    others: list[Term] = []
    seen: set[Term] = set()
    pending = [product]
    while pending:
        node = pending.pop()
        if node not in guarding:
            if values[node].kind is Kind.BOOL:
                tests[node] = None
            else:
                others.append(node)
        elif node not in seen:
            seen.add(node)
            others += node.args[len(_factors(node)) :]
            pending += reversed(_factors(node))
    yield from _in_turn(list(tests), True, values)
    guards = tuple(Guard(test, True, Role.OPERAND) for test in tests)
    yield from ((other, guards) for other in others)
