"""The sizes of a kernel under construction, and what calls must promise about them."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import replace

from tensorad.errors import CompileError, Span
from tensorad.ir.build import (
    FALSE,
    TRUE,
    all_of,
    any_of,
    at_most,
    conjuncts,
    equal,
    less,
    linear_form,
    maximum,
    negate,
    never_negative,
    nonnegative,
    unclamped,
)
from tensorad.ir.domain import implies, satisfiable
from tensorad.ir.expr import Apply, Const, Expr, Size, postorder, sizes, substitute
from tensorad.ir.program import Requirement, SizeParameter, fresh_name

_FACTS_PER_SIZE = 6  # proofs see only the latest, which keeps each of them small


class SizeTable:
    """An anonymous size is one that no user named. Where it must equal another, it is replaced by that one."""

    def __init__(self) -> None:
        self._parameters: dict[str, SizeParameter] = {}
        self._anonymous: dict[Size, int] = {}  # in order of appearance
        self._aliases: dict[Size, Size] = {}
        self._requirements: dict[Hashable, Requirement] = {}
        self._facts: dict[Size, list[Expr]] = {}

    def declare(self, parameter: SizeParameter) -> Size:
        self._parameters.setdefault(parameter.name, parameter)
        return Size(parameter.name)

    def anonymous(self, wanted: str) -> Size:
        size = self.declare(SizeParameter(fresh_name(wanted, self._parameters)))
        self._anonymous[size] = len(self._anonymous)
        return size

    def _representative(self, size: Size) -> Size:
        while size in self._aliases:
            size = self._aliases[size]
        return size

    def current(self, expr: Expr) -> Expr:
        """With each size that was unified with another replaced."""
        if not self._aliases:
            return expr
        stale = {size: self._representative(size) for size in sizes(expr) if size in self._aliases}
        return substitute(expr, stale) if stale else expr

    @property
    def has_aliases(self) -> bool:
        return bool(self._aliases)

    @property
    def parameters(self) -> tuple[SizeParameter, ...]:
        return tuple(each for each in self._parameters.values() if Size(each.name) not in self._aliases)

    @property
    def requirements(self) -> tuple[Requirement, ...]:
        distinct: dict[Expr, Requirement] = {}
        for each in self._requirements.values():
            condition = self.current(each.condition)
            distinct.setdefault(condition, replace(each, condition=condition))
        return tuple(each for condition, each in distinct.items() if condition is not TRUE)

    def assume(self, condition: Expr) -> None:
        """Notes something that holds at every call."""
        for part in conjuncts(condition):
            if not (isinstance(part, Apply) and part.op == "or"):
                for size in sizes(part):
                    self._facts.setdefault(size, []).append(part)

    def facts(self, *exprs: Expr) -> tuple[Expr, ...]:
        """What is known about the sizes in these expressions."""
        known = [fact for size in sizes(*exprs) for fact in self._facts.get(size, [])[-_FACTS_PER_SIZE:]]
        return conjuncts(*map(self.current, known))

    def extent(self, end: Expr) -> Expr:
        """How many integers lie in [0, end)."""
        facts = () if never_negative(end) else self.facts(end)
        return end if facts and implies(facts, nonnegative(end)) else maximum(0, end)

    def require(self, condition: Expr, message: str, span: Span | None) -> None:
        condition = self.current(condition)
        if condition is FALSE:
            raise CompileError(message, span)
        facts = self.facts(condition)
        if condition is TRUE or (facts and implies(facts, condition)):
            return
        # Of `N >= 2` and `N >= 3`, one is enough.
        shape = frozenset(map(_but_for_constant, _alternatives(condition)))
        rival = self._requirements.get(shape)
        if rival is not None and implies([rival.condition], condition):
            return
        replaces = rival is None or implies([condition], rival.condition)
        self._requirements[shape if replaces else condition] = Requirement(condition, message, span)
        self.assume(condition)

    def agree(self, first: Expr, second: Expr, message: str, span: Span | None) -> Expr:
        """Makes sure that two extents are equal, and gives that extent."""
        first, second = self.current(first), self.current(second)
        if unclamped(first) is unclamped(second):
            return first
        if isinstance(first, Size) and isinstance(second, Size):
            kept, dropped = sorted((first, second), key=lambda size: self._anonymous.get(size, -1))
            if dropped in self._anonymous and not self._parameters[kept.name].keyword:
                self._aliases[dropped] = kept
                self._facts.setdefault(kept, []).extend(self._facts.pop(dropped, []))
                return kept
        same = equal(first, second)
        filled = TRUE if Const(0) in (first, second) else less(0, first)
        if not satisfiable((*self.facts(first, second), same, filled)):
            raise CompileError(message, span, "axes are never truncated or broadcast; to read a part, state a bound")
        self.require(same, message, span)
        return first


def product_facts(*exprs: Expr) -> tuple[Expr, ...]:
    """isl takes a product or a quotient of unknowns for another unknown, so it is told what matters most."""
    facts: list[Expr] = []
    nodes = list(postorder(*exprs))
    for node in nodes:
        match node:
            case Apply("imul", (a, b)) if not node.indices and never_negative(a) and never_negative(b):
                facts.append(_about_product(node, a, b))
            case Apply("floordiv", (a, b)) if never_negative(b) and not isinstance(b, Const):
                multiples = [n for n in nodes if isinstance(n, Apply) and n.op == "imul" and b in n.args]
                below = (any_of(at_most(n, a), less(node, n.args[n.args[0] is b])) for n in multiples[:2])
                facts.append(any_of(less(a, 0), all_of(nonnegative(node), at_most(node, a), *below)))
    return conjuncts(*facts[:_FACTS_PER_SIZE])


def can_divide(divisor: Expr) -> Expr:
    return less(0, divisor) if never_negative(divisor) else negate(equal(divisor, 0))


def _about_product(product: Expr, a: Expr, b: Expr) -> Expr:
    empty = all_of(equal(product, 0), any_of(equal(a, 0), equal(b, 0)))
    signs = any_of(empty, all_of(less(0, a), less(0, b), at_most(a, product), at_most(b, product)))
    for divisor, quotient in ((a, b), (b, a)):
        if isinstance(quotient, Apply) and quotient.op == "floordiv" and quotient.args[1] is divisor:
            return all_of(signs, at_most(product, quotient.args[0]))
    return signs


def _alternatives(condition: Expr) -> Iterable[Expr]:
    return condition.args if isinstance(condition, Apply) and condition.op == "or" else (condition,)


def _but_for_constant(condition: Expr) -> Expr:
    if isinstance(condition, Apply) and condition.op == "ge0":
        return condition.args[0] - linear_form(condition.args[0])[1]
    return condition
