"""Proofs about conditions on indices and sizes.

Affine conditions, with `//` and `%` by constants, `min`, `max` and selections, are decided exactly. Anything else (a
read, a product, a comparison of reals) is an unknown about which little is assumed, so every proof stays sound.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache

from tensorad.integer import presburger
from tensorad.ir.build import (
    FALSE,
    TRUE,
    affine,
    all_of,
    any_of,
    at_most,
    conjuncts,
    floordiv,
    in_range,
    is_zero,
    linear_form,
    mod,
    negate,
    never_negative,
    nonnegative,
    select,
)
from tensorad.ir.expr import Affine, Apply, Const, Expr, Index, Kind, Read, Variable, postorder, rewrite, substitute

MAX_CASES = 1 << 10
MAX_NESTED_DIVISIONS = 4
MAX_LOOKUP_DEPTH = 24
_EXACT = frozenset({"ge0", "eq0", "not", "and", "or", "imin", "imax", "select", "when"})


@lru_cache(maxsize=1 << 12)
def is_tangled(value: Expr) -> bool:
    """Whether `//` and `%` nest as in a hash, on which isl's numbers grow faster than its measure of effort."""
    counts: dict[Expr, int] = {}
    for node in postorder(value, enter=lambda node: not isinstance(node, Read)):
        counts[node] = 0 if isinstance(node, Read) else max((counts[arg] for arg in node.args), default=0)
        match node:
            case Apply("floordiv", (a, _)) if a.indices:  # a quotient of a quotient is as easy as one
                counts[node] += [(getattr(t, "op", ""), c) for t, c in linear_form(a)[0].items()] != [("floordiv", 1)]
            case Apply("mod", (_, divisor)):
                counts[node] += 1 if isinstance(divisor, Const) else 2
    return counts[value] > MAX_NESTED_DIVISIONS


def _is_modelled(node: Expr) -> bool:
    """Whether isl knows exactly how the node follows from its arguments."""
    if isinstance(node, Apply):
        if node.op in ("floordiv", "mod") and is_tangled(node):
            return False
        if node.op in ("select", "when") and node.depth > MAX_LOOKUP_DEPTH and node.has_reads:  # as in p[p[p[i]]]
            return False
        return node.op in _EXACT or (node.op in ("floordiv", "mod") and isinstance(node.args[1], Const))
    return isinstance(node, Affine | Const | Variable)


def is_affine(expr: Expr, indices: Collection[Index] | None = None) -> bool:
    """Whether isl sees exactly how an integer expression or a condition depends on `indices` (by default, on all)."""
    relevant = expr.indices if indices is None else frozenset(indices)
    return all(_is_modelled(n) or relevant.isdisjoint(n.indices) for n in postorder(expr, enter=_is_modelled))


def _truth(condition: Expr) -> Expr:
    """Stands, within this module, for a condition that isl cannot see into: an integer that is 0 or 1."""
    return Apply("truth", (condition,), Kind.INT)


class _Translation:
    """Writes conditions in isl's syntax, with one variable for each term that is not a sum."""

    def __init__(self) -> None:
        self.columns: dict[Expr, int] = {}
        self.definitions: dict[Expr, str] = {}

    def condition(self, node: Expr) -> str:
        match node:
            case Const(value):
                return "0 = 0" if value else "0 = 1"
            case Apply("ge0", (value,)):
                return f"{self.integer(value)} >= 0"
            case Apply("eq0", (value,)):
                return f"{self.integer(value)} = 0"
            case Apply("not", (Apply("eq0", (value,)),)):
                return f"({self.integer(value)} > 0 or {self.integer(value)} < 0)"
            case Apply("not", (inner,)):
                return f"{self.variable(_truth(inner))} = 0"
            case Apply("and" | "or" as op, args):
                return "(" + f" {op} ".join(map(self.condition, args)) + ")"
        return f"{self.variable(_truth(node))} = 1"

    def integer(self, node: Expr) -> str:
        terms, constant = linear_form(node)
        return "".join(f"{c}*{self.variable(term)} + " for term, c in terms.items()) + str(constant)

    def variable(self, node: Expr) -> str:
        if node not in self.columns:
            self.columns[node] = len(self.columns)
            if definition := self._define(node, f"x{self.columns[node]}"):
                self.definitions[node] = definition
        return f"x{self.columns[node]}"

    def _define(self, node: Expr, x: str) -> str:
        match node:
            case Apply("truth"):
                return f"0 <= {x} <= 1"
            case Apply("floordiv", (a, Const(c))) if _is_modelled(node):
                return f"{c}*{x} <= {self.integer(a)} < {c}*{x} + {c}"
            case Apply("mod", (_, Const(c))) if not _is_modelled(node):
                return f"0 <= {x} < {c}"
            case Apply("mod", (a, Const(c) as divisor)):
                return f"{x} = {self.integer(a - c * floordiv(a, divisor))}"
            case Apply("mod", (a, n)):
                # Only the three periods around zero are spelt out, which is what periodic boundaries need.
                u, m = self.integer(a), self.integer(n)
                near = " or ".join(f"{x} = {self.integer(a - periods * n)}" for periods in (0, 1, -1))
                far = f"{u} >= {self.integer(2 * n)} or {u} < {self.integer(-n)}"
                return f"({m} <= 0 or (0 <= {x} < {m} and ({near} or {far})))"
            case Apply("imin" | "imax" as op, (a, b)):
                return f"{x} = {op[1:]}({self.integer(a)}, {self.integer(b)})"
            case Apply("select" | "when", (c, a, *b)) if _is_modelled(node):
                holds, fails, other = self.condition(c), self.condition(negate(c)), self.integer(b[0]) if b else "0"
                return f"(({holds} and {x} = {self.integer(a)}) or ({fails} and {x} = {other}))"
        return f"{x} >= 0" if node.kind is Kind.INT and never_negative(node) else ""

    def formula(self, conditions: Iterable[Expr]) -> str:
        parts = [self.condition(condition) for condition in conditions]
        return " and ".join([*parts, *self.definitions.values()]) or "0 = 0"

    def expr(self, form: presburger.Form) -> Expr:
        terms = [*zip(self.columns, form.coefficients, strict=True), *((self.expr(f), c) for c, f in form.floors)]
        return floordiv(affine([term for term in terms if term[1]], form.constant), form.denominator)


def satisfiable(conditions: Iterable[Expr]) -> bool:
    """False only if the conditions cannot hold together."""
    return _satisfiable(conjuncts(*conditions))


@lru_cache(maxsize=1 << 15)
def _satisfiable(conditions: tuple[Expr, ...]) -> bool:
    if FALSE in conditions:
        return False
    translation = _Translation()
    formula = translation.formula(_manageable(conditions, MAX_CASES)[0])
    return presburger.is_satisfiable(formula, len(translation.columns))


def _manageable(conditions: Sequence[Expr], budget: int) -> tuple[list[Expr], int]:
    """Weaker conditions, without the earliest disjunctions if there are too many cases; and the number of cases."""
    kept, cases = [], 1
    for condition in reversed(conditions):
        own, room = 1, budget // cases
        match condition:
            case Apply("not", (Apply("eq0"),)):
                own = 2
            case Apply("or", alternatives):
                parts = [_manageable(conjuncts(each), room // len(alternatives)) for each in alternatives]
                own = sum(count for _, count in parts)
                condition = any_of(*(all_of(*part) for part, _ in parts))
        if own <= max(room, 1):
            kept.append(condition)
            cases *= own
    return kept[::-1], cases


def implies(context: Iterable[Expr], condition: Expr) -> bool:
    """Whether the condition provably holds wherever the context does."""
    known = conjuncts(*context)
    doubtful = [part for part in conjuncts(condition) if not _evident(known, part)]
    return all(not _satisfiable((*known, *conjuncts(negate(part)))) for part in doubtful)


def _evident(known: Sequence[Expr], condition: Expr) -> bool:
    """The common case, without isl: one known inequality is the same but for a smaller constant."""
    if condition in known:
        return True
    if not (isinstance(condition, Apply) and condition.op == "ge0"):
        return False
    terms, constant = linear_form(condition.args[0])
    forms = (linear_form(fact.args[0]) for fact in known if isinstance(fact, Apply) and fact.op == "ge0")
    return any(other == terms and bound <= constant for other, bound in forms)


def witness(conditions: Iterable[Expr]) -> dict[Expr, int] | None:
    """Small values of the indices and sizes at which the conditions hold."""
    translation = _Translation()
    formula = translation.formula(conditions)
    point = presburger.witness(formula, len(translation.columns))
    if point is None:
        return None
    return {node: value for node, value in zip(translation.columns, point, strict=True) if isinstance(node, Variable)}


def exists(indices: Collection[Index], conditions: Iterable[Expr], context: Iterable[Expr] = ()) -> Expr:
    """The condition that some values of `indices` meet the conditions, simplified by assuming the context.

    It is exact if every condition `is_affine` in those indices, and otherwise holds in more places than it should.
    With no indices, this just finds a short form of the conditions.
    """
    hidden = frozenset(indices)
    parts = conjuncts(*conditions)
    aside = [part for part in parts if part.has_reads and hidden.isdisjoint(part.indices)]
    translation = _Translation()
    translation.formula(assumed := conjuncts(*context))
    formula = translation.formula(part for part in parts if part not in aside)
    shown = [text for node, text in translation.definitions.items() if hidden.isdisjoint(node.indices)]
    known = " and ".join([*map(translation.condition, assumed), *shown]) or "0 = 0"
    columns = frozenset(n for node, n in translation.columns.items() if not hidden.isdisjoint(node.indices))
    pieces = presburger.project(formula, known, len(translation.columns), columns)
    alternatives = (all_of(*(_condition(translation.expr(c.form), c.is_equality) for c in piece)) for piece in pieces)
    return all_of(any_of(*alternatives), *aside)


def _condition(value: Expr, is_equality: bool) -> Expr:
    """A constraint that isl gave, back as a condition."""
    for term, coefficient in linear_form(value)[0].items():
        match term:
            case Apply("floordiv", (a, Const(c))) if coefficient % c == 0:  # a - c*(a//c) reads better as a % c
                value += (coefficient // c) * (a - mod(a, c)) - coefficient * term
    for node in postorder(value):
        if isinstance(node, Apply) and node.op == "truth":
            fails, holds = (_condition(substitute(value, {node: Const(bit)}), is_equality) for bit in (0, 1))
            return select(node.args[0], holds, fails)
    return is_zero(value) if is_equality else nonnegative(value)


def assuming(context: Iterable[Expr], expr: Expr) -> Expr:
    """The expression with what the context decides decided: `max(0, i)` is `i` where `i >= 0`."""
    known = conjuncts(*context)

    def decide(node: Expr) -> Expr | None:
        match node:
            case Expr(kind=Kind.BOOL) if node in known:
                return TRUE
            case Apply("ge0" | "eq0"):
                return TRUE if implies(known, node) else FALSE if implies(known, negate(node)) else None
            case Expr(kind=Kind.BOOL) if negate(node) in known:
                return FALSE
            case Apply("imin" | "imax" as op, (a, b)):
                for low, high in ((a, b), (b, a)):
                    if implies(known, at_most(low, high)):
                        return low if op == "imin" else high
            case Apply("mod", (a, n)):
                return next((a - k * n for k in (0, 1, -1) if implies(known, in_range(a - k * n, n))), None)
        return None

    return rewrite(expr, decide)


def tidy(conditions: Iterable[Expr], context: Iterable[Expr] = ()) -> tuple[Expr, ...] | None:
    """The same domain with fewer and simpler conditions, or None if it is empty.

    A plain bound of one index gives way only to another such bound, so that `sum_{i, j < i}` keeps `0 <= i`.
    """
    return _tidy(conjuncts(*conditions), conjuncts(*context))


@lru_cache(maxsize=1 << 12)
def _tidy(conditions: tuple[Expr, ...], context: tuple[Expr, ...]) -> tuple[Expr, ...] | None:
    if not satisfiable((*context, *conditions)):
        return None
    kept = list(conditions)
    for position in reversed(range(len(kept))):
        condition, others = kept[position], conjuncts(*kept[:position], *kept[position + 1 :])
        if _is_plain_bound(condition):
            rivals = [other for other in others if _is_plain_bound(other) and other.indices == condition.indices]
            if any(_sign(rival) == _sign(condition) for rival in rivals) and implies((*context, *rivals), condition):
                kept[position] = TRUE
        else:
            # No loop can be made from `k <= label[k] < N//2`, so it must not displace `k < N//2`.
            usable = [other for other in others if _can_bound(other) or not _can_bound(condition)]
            kept[position] = assuming((*context, *usable), condition)
    return conjuncts(*kept)


def _can_bound(condition: Expr) -> bool:
    if not (isinstance(condition, Apply) and condition.op in ("ge0", "eq0") and is_affine(condition)):
        return False
    terms = linear_form(condition.args[0])[0]  # `i - i%2 < N` cannot be solved for i
    return all(isinstance(term, Index) or term.indices.isdisjoint(terms) for term in terms)


def _is_plain_bound(condition: Expr) -> bool:
    if not (isinstance(condition, Apply) and condition.op == "ge0" and len(condition.indices) == 1):
        return False
    return all(isinstance(term, Variable) for term in linear_form(condition.args[0])[0])


def _sign(bound: Expr) -> bool:
    (index,) = bound.indices
    return linear_form(bound.args[0])[0][index] > 0
