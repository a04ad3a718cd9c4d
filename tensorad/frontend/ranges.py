"""Range inference. The end of an index is settled by the first of these that applies:

1. its stated bound;
2. the axes that it subscripts bare, which must agree;
3. the largest extent at which no subscript passes the end of its axis, in rounds;
4. its guarded bare reads.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

from tensorad.errors import CompileError, Span
from tensorad.frontend import lowering
from tensorad.frontend.draft import Access, Draft
from tensorad.frontend.extremes import Limits, despite_data, direction, extreme, first_reaching, is_analysable, stride
from tensorad.frontend.scopes import Guard, Role, Scope
from tensorad.frontend.surface import Range, Term, Var
from tensorad.ir.build import at_most, conjuncts, less, linear_form, maximum, minimum, negate, unclamped
from tensorad.ir.domain import exists, implies, is_affine
from tensorad.ir.expr import Apply, Const, Expr, Index, Read, Size, postorder, substitute
from tensorad.ir.loops import UnboundedError, extent_of
from tensorad.ir.program import Tensor
from tensorad.ir.wording import describe

MAX_EXTENT_DEPTH = 100
MAX_HALVINGS = 40
"""How deeply `//`, `min` and the like may pile up in an extent, as one statement's shape gives the next one's."""


@dataclass(frozen=True)
class InferredRange:
    """The end of one index in the definition of `tensor`, and why."""

    tensor: str
    index: str
    end: Expr
    reason: str
    span: Span | None


class Ranges:
    """The ranges of one definition's indices. `recurrence` names the tensors whose reads settle nothing."""

    def __init__(self, draft: Draft, tensor: Callable[[str], Tensor], recurrence: Collection[str]) -> None:
        self.draft, self.sizes, self.tensor, self.recurrence = draft, draft.sizes, tensor, recurrence
        self.below_end: set[Access] = set()  # subscripts that the inferred ranges keep below the end of their axis
        self._inferred: dict[Var, tuple[Expr, str]] = {}
        self._reads: dict[Var, list[Access]] = {var: [] for var in draft.ranges}  # of each index, in its scope
        for access in draft.accesses:
            if draft.is_ordinary(access.element, access.axis) or isinstance(access.element.args[access.axis], Var):
                for entry in access.scope:
                    if isinstance(entry, Range):
                        self._reads[entry.var].append(access)
        self._infer()

    # What other stages ask

    def starts(self, each: Range) -> list[Expr]:
        return [self._bound(bound) for bound in each.lower] or [Const(0)]

    def ends(self, each: Range) -> list[Expr]:
        if each.var in self._inferred:
            return [self.sizes.current(self._inferred[each.var][0])]
        return [self._bound(bound) for bound in each.upper]

    def conditions(self, scope: Iterable[Range | Guard]) -> tuple[Expr, ...]:
        """All that holds within a scope."""
        found: list[Expr] = []
        for entry in scope:
            if isinstance(entry, Guard):
                test = lowering.condition(self.draft.values[entry.test])
                found.append(test if entry.holds else negate(test))
            else:
                index = self.draft.index[entry.var]
                ends = self.ends(entry) if entry.lower else map(unclamped, self.ends(entry))
                found += [at_most(part, index) for start in self.starts(entry) for part in _split("imax", start)]
                found += [less(index, part) for end in ends for part in _split("imin", end)]
        return conjuncts(*found)

    def indices(self, scope: Scope) -> list[Index]:
        return [self.draft.index[entry.var] for entry in scope if isinstance(entry, Range)]

    def shape(self) -> tuple[Expr, ...]:
        for each in self.draft.definition.ranges:
            if bound := next((bound for bound in each.upper if self.draft.values[bound].has_reads), None):
                hint = "declare it with `size`, and pass it as a keyword of the call"
                raise CompileError("an extent on the left cannot depend on data", self.draft.span(bound), hint)
        ends = [reduce(minimum, self.ends(each)) for each in self.draft.definition.ranges]
        if any(end.depth > MAX_EXTENT_DEPTH for end in ends):
            message = f"the shape of {self.draft.definition.name} is nested more than {MAX_EXTENT_DEPTH} deep"
            raise CompileError(message, self.draft.definition.span, "state its extents in a simpler form")
        divisors = (node.args[1] for node in postorder(*ends) if isinstance(node, Apply) and node.op == "floordiv")
        if any(isinstance(divisor, Const) and divisor.value > 2**MAX_HALVINGS for divisor in divisors):
            message = f"an extent of {self.draft.definition.name} is divided by more than 2^{MAX_HALVINGS}"
            raise CompileError(message, self.draft.definition.span, "no axis is long enough for so many strides")
        return tuple(map(self.sizes.extent, ends))

    def limits(self, scope: Scope) -> list[Limits]:
        """The limits that do not depend on data, for each index in scope whose range is settled."""
        found = []
        for each in scope:
            if isinstance(each, Range) and self._is_settled(each.var):
                starts = [bound for start in self.starts(each) if (bound := despite_data(start, -1)) is not None]
                ends = [bound for end in self.ends(each) if (bound := despite_data(end, 1)) is not None]
                first, last = reduce(maximum, starts) if starts else None, reduce(minimum, ends) - 1 if ends else None
                found.append(Limits(self.draft.index[each.var], first, last))
        return found

    def box(self, scope: Scope, each: Range) -> tuple[Expr, Expr] | None:
        """A start and an end, in sizes alone, between which the index stays."""
        ranges = [entry for entry in scope if isinstance(entry, Range)]
        limits = [self._capped(entry, known) for entry, known in zip(ranges, self.limits(scope), strict=True)]
        first, last = (extreme(self.draft.index[each.var], limits, sign) for sign in (-1, 1))
        if first is not None and last is not None:
            return first, last + 1
        try:  # a guard may bound it
            static = filter(is_static, self.conditions(scope))
            return extent_of(self.draft.index[each.var], list(self.indices(scope)), static)
        except UnboundedError:
            return None

    def restrict(
        self, scope: Scope, domain: Sequence[Expr], needed: frozenset[Index]
    ) -> tuple[tuple[Index, ...], tuple[Expr, ...]]:
        """The domain as seen from the `needed` indices: where some values of the others meet its affine conditions."""
        hidden = frozenset(self.indices(scope)) - needed
        kept = [condition for condition in domain if hidden.isdisjoint(condition.indices)]
        if hidden:
            for each in scope:
                if isinstance(each, Range) and (index := self.draft.index[each.var]) in needed:
                    lost_a_bound = any(bound not in kept for bound in self.conditions([each]))
                    if lost_a_bound and (box := self.box(scope, each)):
                        kept += [at_most(box[0], index), less(index, box[1])]
            rest = [condition for condition in domain if condition not in kept and is_static(condition)]
            kept.append(exists(hidden, rest, filter(is_static, kept)))
        return tuple(index for index in self.indices(scope) if index in needed), conjuncts(*kept)

    def report(self) -> Iterator[InferredRange]:
        for var, each in self.draft.ranges.items():
            reason = self._inferred[var][1] if var in self._inferred else "stated"
            end = self.sizes.current(reduce(minimum, self.ends(each)))
            yield InferredRange(self.draft.definition.name, var.name, end, reason, self.draft.span(var))

    def _bound(self, bound: Term) -> Expr:
        return lowering.whole(self.draft.integral(bound), "a bound", self.draft.span(bound))

    def _capped(self, each: Range, limits: Limits) -> Limits:
        """An index whose bounds depend on data stays within an axis that it subscripts, or else the call fails."""
        if limits.first is None or limits.last is None:
            for access in self._unguarded(each.var):
                offset = self.draft.subscript(access) - limits.index_
                if not (offset.indices or offset.has_reads):
                    first = -offset if limits.first is None else limits.first
                    last = self._extent(access) - 1 - offset if limits.last is None else limits.last
                    return Limits(limits.index_, first, last)
        return limits

    # The rules

    def _infer(self) -> None:
        for var in self._open():
            self._settle_by_axes(var, self._bare(var, self._unguarded(var)))
        while self._open():
            progress = self._settle_by_subscripts(directly=True) or self._settle_by_guarded_axes()
            if not (progress or self._settle_by_subscripts(directly=False)):
                raise self._unsettled(self._open())

    def _is_settled(self, var: Var) -> bool:
        return var in self._inferred or bool(self.draft.ranges[var].upper)

    def _open(self) -> list[Var]:
        return [var for var in self.draft.ranges if not self._is_settled(var)]

    def _extent(self, access: Access) -> Expr:
        return self.tensor(access.element.tensor).shape[access.axis]

    def _usable(self, var: Var) -> list[Access]:
        """Its subscripts that can settle a range: within `pad`, only a bare index."""
        return [access for access in self._reads[var] if access.element.tensor not in self.recurrence]

    def _unguarded(self, var: Var) -> list[Access]:
        index = self.draft.index[var]
        return [
            access
            for access in self._usable(var)
            if self.draft.is_ordinary(access.element, access.axis)
            or (self.draft.subscript(access) is index and not self.draft.ranges[var].upper)
            if not any(isinstance(entry, Guard) and self._guards(entry, var) for entry in access.scope)
        ]

    def _guards(self, guard: Guard, var: Var) -> bool:
        if var not in guard.test.free or self.draft.ranges[var] in guard.own:
            return False
        # `(x[i] > 0)*y[i]` says nothing about the range of i, so x and y must agree.
        return guard.role is not Role.OPERAND or mentions(self.draft.values[guard.test], self.draft.index[var])

    def _bare(self, var: Var, accesses: Sequence[Access]) -> list[Access]:
        """Those that are the index alone, on an axis that none of the others reads shifted or scaled."""
        index, subscript = self.draft.index[var], self.draft.subscript
        moved = {
            (access.element.tensor, access.axis)
            for access in accesses
            if subscript(access) is not index and _is_shifted_or_scaled(subscript(access), index)
        }
        return [a for a in accesses if subscript(a) is index and (a.element.tensor, a.axis) not in moved]

    def _settle_by_axes(self, var: Var, accesses: Sequence[Access]) -> None:
        if not accesses:
            return
        first, extent = accesses[0], self._extent(accesses[0])
        for other in accesses[1:]:
            if self._extent(other) is not extent:
                axes = " and ".join(map(self._axis_text, (first, other)))
                message = f"{var.name} runs over {axes}, which must have the same extent"
                extent = self.sizes.agree(extent, self._extent(other), message, self.draft.span(other.element))
        self.below_end.update(accesses)
        reads = list(dict.fromkeys(self.draft.spelling(access.element) for access in accesses))
        self._inferred[var] = extent, f"the axis that it subscripts in {_listed(reads)}"

    def _axis_text(self, access: Access) -> str:
        extent = self._extent(access)
        # An anonymous size is named after its axis, and may soon lose even that name.
        detail = "" if repr(extent) == f"{access.element.tensor}_{access.axis}" else f" ({describe(extent)})"
        return f"axis {access.axis} of {access.element.tensor}{detail}"

    def _settle_by_guarded_axes(self) -> bool:
        before = len(self._inferred)
        for var in self._open():
            usable, index = self._usable(var), self.draft.index[var]
            self._settle_by_axes(
                var, self._bare(var, usable) or [a for a in usable if self.draft.subscript(a) is index]
            )
        return len(self._inferred) > before

    def _settle_by_subscripts(self, directly: bool) -> bool:
        """One round. Not `directly`, an index also counts where it bounds another: i in `c[i] = sum_{k <= i} x[k]`."""
        found: dict[Var, tuple[int, dict[Access, Expr]]] = {}
        for var in self._open():
            index = self.draft.index[var]
            accesses = [a for a in self._unguarded(var) if not directly or index in self.draft.subscript(a).indices]
            for sign in (1, -1):
                ends = {access: end for access in accesses if (end := self._largest(var, access, sign)) is not None}
                if ends:
                    found[var] = sign, ends
                    break
        for var, (sign, ends) in found.items():
            end = _least(ends.values())
            self.below_end.update(access for access in ends if sign > 0 and self._is_plain(access))
            tightest = [a for a in ends if ends[a] in _split("imin", end)] or list(ends)
            reads = list(dict.fromkeys(self.draft.spelling(access.element) for access in tightest))
            self._inferred[var] = end, f"the largest that keeps {_listed(reads)} in bounds"
        return bool(found)

    def _is_plain(self, access: Access) -> bool:
        """A clamped subscript can be past the end from the start."""
        return not any(
            isinstance(n, Apply) and n.op == "imax" and n.indices for n in postorder(self.draft.subscript(access))
        )

    def _largest(self, var: Var, access: Access, sign: int) -> Expr | None:
        """The index at which the subscript first passes the end of its axis (`sign` 1), or its start (-1)."""
        index, subscript = self.draft.index[var], self.draft.subscript(access)
        if not is_analysable(subscript):
            return None
        reach = extreme(subscript, self._narrowed_limits(access.scope), sign)
        if reach is None or reach.indices != {index}:
            return None
        rising, limit = (reach, unclamped(self._extent(access))) if sign > 0 else (-reach, Const(1))
        end = first_reaching(rising, index, limit) if direction(rising, index) == 1 else None
        if end is None:
            return _first_reaching_by_isl(rising, index, limit)
        if sign < 0 and isinstance(end, Const) and len(subscript.indices) > 1:
            return None  # `X[i-k]` does not mean that k is only ever 0
        if (step := stride(rising, index)) is not None:
            message = f"the stride {describe(step)} of {self.draft.spelling(access.element)} must be at least 1"
            self.sizes.require(less(0, step), message, self.draft.span(access.element))
        return end

    def _narrowed_limits(self, scope: Scope) -> list[Limits]:
        """The limits, within guards such as `k < 2` that bound one index."""
        limits = {each.index_: each for each in self.limits(scope)}
        for test in self.conditions(entry for entry in scope if isinstance(entry, Guard)):
            if isinstance(test, Apply) and test.op == "ge0" and len(test.indices) == 1 and not test.has_reads:
                (index,), value = test.indices, test.args[0]
                _, first, last = limits.get(index, (index, None, None))
                if last is not None and not (value + index).indices:
                    limits[index] = Limits(index, first, minimum(last, value + index))
                elif first is not None and not (value - index).indices:
                    limits[index] = Limits(index, maximum(first, index - value), last)
        return list(limits.values())

    def _unsettled(self, open_vars: Sequence[Var]) -> CompileError:
        definition = self.draft.definition
        used = {var for node in self.draft.terms for var in node.free}
        var = next((var for var in open_vars if var not in used), open_vars[0])
        name = var.name
        if self.draft.ranges[var] in definition.ranges:
            left = ", ".join(f"{name} < N" if each.var is var else each.var.name for each in definition.ranges)
            hint = f"state a bound, as in {definition.name}[{left}]"
        else:
            hint = f"state a bound, as in sum_{{{name} < N}}"
        reads = [element for element in self.draft.elements if var in element.free]
        if var not in used:
            hint = f"nothing uses {name}; if that is meant, {hint}"
            lowered = (e.tensor for e in self.draft.elements if not e.args and name in e.tensor.partition("_")[2])
            if written := next(lowered, None):
                tensor, _, letters = written.partition("_")
                hint = f"subscripts go in square brackets: {tensor}[{','.join(letters)}] for {written}"
        elif reads and any(element.tensor in self.recurrence for element in reads):
            hint += "; a read within a recurrence settles no range"
        return CompileError(f"cannot infer the range of {name}", self.draft.span(var), hint)


def is_static(condition: Expr) -> bool:
    """Whether isl sees exactly where it holds."""
    return not condition.has_reads and is_affine(condition)


def mentions(condition: Expr, index: Index) -> bool:
    """Whether the index occurs other than within subscripts."""
    return index in postorder(condition, enter=lambda node: not isinstance(node, Read))


def _split(op: str, bound: Expr) -> list[Expr]:
    """The bounds that a `max` or a `min` stands for: a+1 and b+1 for `min(a, b)+1`."""
    terms, constant = linear_form(bound)
    match list(terms.items()):
        case [(Apply(found, args), 1)] if found == op:
            return [part + constant for arg in args for part in _split(op, arg)]
    return [bound]


def _least(ends: Iterable[Expr]) -> Expr:
    """The minimum, in which only the least of `N` and `N-1`, or of `N//2` and `(N+1)//2`, takes part."""
    constants: dict[Expr, int] = {}
    for end in ends:
        constant = linear_form(end)[1]
        constants[end - constant] = min(constant, constants.get(end - constant, constant))
    kept: list[Expr] = []
    for end in (rest + constant for rest, constant in constants.items()):
        if kept and implies((), at_most(end, kept[-1])):
            kept[-1] = end
        elif not (kept and implies((), at_most(kept[-1], end))):
            kept.append(end)
    return reduce(minimum, kept)


def _is_shifted_or_scaled(subscript: Expr, index: Index) -> bool:
    wraps = (n for n in postorder(subscript) if isinstance(n, Apply) and n.op in ("mod", "imin", "imax"))
    return index in subscript.indices and is_analysable(subscript) and not any(index in n.indices for n in wraps)


def _first_reaching_by_isl(expr: Expr, index: Index, limit: Expr) -> Expr | None:
    """For `i + i//2` and the like: an end that one inequality describes."""
    if not is_affine(expr):
        return None
    end, goal = Index("?end"), Size("?goal")
    match exists(
        [index], [at_most(0, index), at_most(index, end), at_most(goal, expr)], [at_most(0, end), less(0, goal)]
    ):
        case Apply("ge0", (margin,)) if direction(margin, end) == 1:
            found = first_reaching(margin, end, Const(0))
            return None if found is None else substitute(found, {goal: limit})
    return None


def _listed(items: Sequence[str]) -> str:
    shown = [*items[:3], "others"] if len(items) > 4 else items
    return " and ".join(filter(None, (", ".join(shown[:-1]), shown[-1])))
