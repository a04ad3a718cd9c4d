"""Flattening: a definition becomes a tensor, and each reduction nested in it becomes another.

    Y[i] = tanh(sum_{k < i} X[k]) if i > 0 else 1

gives `Y_sum[i] += X[k]` for 0 <= k < i < N and i > 0, and `Y[i] = select(i > 0, tanh(Y_sum[i]), 1)`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from tensorad.errors import CompileError
from tensorad.frontend.draft import Composite
from tensorad.frontend.lowering import condition
from tensorad.frontend.ranges import Ranges
from tensorad.frontend.scopes import Guard, Scope, common
from tensorad.frontend.surface import Derivative, Element, Pad, Range, Reduce, Term, Var
from tensorad.ir.build import (
    FALSE,
    all_of,
    conjuncts,
    in_range,
    negate,
    number,
    select,
    split_guard,
    to_float,
)
from tensorad.ir.expr import Apply, Const, Expr, Index, Kind, Read, reads
from tensorad.ir.program import Reduction, Statement, Tensor, inside


class Flattening:
    """`tensors` are the generated ones, then the defined one.

    A nested reduction is indexed by its free indices, and computed only where its scope can ask for it. If it reads
    its own recurrence, it also has every index that its guards mention, which keeps its place in time; with `widely`,
    it has every index in scope.
    """

    def __init__(
        self, ranges: Ranges, tensors: Mapping[str, Tensor], fresh: Callable[[str], str], widely: bool = False
    ) -> None:
        self.ranges, self.draft, self.fresh, self.widely = ranges, ranges.draft, fresh, widely
        self.tensors: list[Tensor] = []
        self._nested: dict[Reduce, tuple[Tensor, Scope, dict[Index, Expr]]] = {}
        self._recurrent_names = set(ranges.recurrence)
        self._recurrent: set[Term] = set()
        for node in self.draft.terms if ranges.recurrence else ():
            if (isinstance(node, Element) and node.tensor in ranges.recurrence) or self._recurrent.intersection(
                node.args
            ):
                self._recurrent.add(node)
        # Guards may be lowered after the reductions that they guard, so statements come second.
        self.draft.lower(tensors, self._composite)
        self.tensors += [self._nested_tensor(node) for node in self._nested]
        self.tensors.append(self._own_tensor(ranges.tensor(self.draft.definition.name)))

    def _composite(self, node: Composite) -> Expr:
        if isinstance(node, Pad):
            return self._pad(node)
        if isinstance(node, Derivative):
            return self._derivative(node)
        if node is self.draft.definition.body:
            return Read(self.draft.definition.name, (), self.draft.kind_of(node))
        return self._declare(node)

    def _pad(self, node: Pad) -> Expr:
        read, shape = self.draft.values[node.element], self.ranges.tensor(node.element.tensor).shape
        tested = [axis for axis in range(len(shape)) if not self.draft.is_ordinary(node.element, axis)]
        if node.element not in self.draft.padded:  # it is checked where it stands bare, but perhaps under a guard
            tested = list(range(len(shape)))
        present = all_of(*(in_range(read.args[axis], shape[axis]) for axis in tested))
        return select(present, read, self.draft.values[node.fill])

    def _derivative(self, node: Derivative) -> Expr:
        of = self.ranges.tensor(node.of.tensor) if isinstance(node.of, Element) else self._nested[node.of][0]
        by = self.ranges.tensor(node.by.tensor)
        if by.kind < Kind.REAL:
            message = f"cannot differentiate by {by.name}, which is {by.kind.name.lower()}"
            raise CompileError(message, self.draft.span(node.by), "only real and complex tensors have derivatives")
        if of.kind < Kind.REAL:
            return Const(0.0)
        name, kind = self.fresh(f"d{of.name}_d{by.name}"), self.draft.kind_of(node)
        tensor = Tensor(name, (*of.shape, *by.shape), kind, generated=True, derivative=(of.name, by.name))
        self.tensors.append(tensor)
        return tensor.read((*self.draft.values[node.of].args, *self.draft.values[node.by].args))

    def _declare(self, node: Reduce) -> Expr:
        """Settles the shape of a nested reduction, and gives the read that replaces it."""
        scope = common(self.draft.scopes[node])
        needed = self._needed(node, scope)
        starts, shape = {}, []
        for each in scope:
            if isinstance(each, Range) and each.var in needed:
                if (box := self.ranges.box(scope, each)) is None:
                    message = f"this reduction is computed for each {each.var.name}, whose range has no fixed limits"
                    hint = f"give {each.var.name} a range in sizes, and move its other bounds after `|`"
                    raise CompileError(message, self.draft.span(node), hint)
                # An axis keeps the user's own index where that starts near 0.
                start = Const(0) if isinstance(box[0], Const) and 0 <= box[0].value <= 8 else box[0]
                starts[self.draft.index[each.var]] = start
                shape.append(self.ranges.sizes.extent(box[1] - start))
        name = self.fresh(f"{self.draft.definition.name}_{node.reduction.value}")
        tensor = Tensor(name, tuple(shape), self.draft.kind_of(node), reduction=node.reduction, generated=True)
        self._nested[node] = tensor, scope, starts
        if node in self._recurrent:
            self._recurrent_names.add(name)
        return tensor.read(index - start for index, start in starts.items())

    def _needed(self, node: Reduce, scope: Scope) -> set[Var]:
        needed = set(node.free)
        if node in self._recurrent:
            needed.update(var for entry in scope if isinstance(entry, Guard) for var in entry.test.free)
            for entry in reversed(scope):
                if isinstance(entry, Range) and (self.widely or entry.var in needed):
                    needed.update([entry.var], *(bound.free for bound in (*entry.lower, *entry.upper)))
        return needed

    def _nested_tensor(self, node: Reduce) -> Tensor:
        tensor, scope, starts = self._nested[node]
        domain = self.ranges.conditions(scope)
        if node not in self._recurrent:
            domain = tuple(c for c in domain if self._recurrent_names.isdisjoint(r.tensor for r in reads(c)))
        indices, inherited = self.ranges.restrict(scope, domain, frozenset(starts))
        # That another loop is not empty is true, but of no use.
        inherited = tuple(c for c in inherited if c.indices or c in domain)
        statement = self._reduction(node, indices, inherited)
        if shifts := {index: index + start for index, start in starts.items() if start is not Const(0)}:
            statement = replace(statement.substitute(shifts), subscripts=indices)
        return _with_statement(tensor, statement.where(inside(indices, tensor.shape)))

    def _own_tensor(self, tensor: Tensor) -> Tensor:
        definition = self.draft.definition
        indices = tuple(self.ranges.indices(tuple(definition.ranges)))
        box = conjuncts(*map(in_range, indices, tensor.shape))
        if isinstance(definition.body, Reduce):
            tensor = replace(tensor, reduction=definition.body.reduction)
            return _with_statement(tensor, self._reduction(definition.body, indices, box))
        return _with_statement(tensor, Statement(indices, indices, box, self.draft.values[definition.body]))

    def _reduction(self, node: Reduce, outer: tuple[Index, ...], conditions: Sequence[Expr]) -> Statement:
        own = (*self.ranges.conditions(node.ranges), condition(self.draft.values[node.where]))
        indices = (*outer, *self.ranges.indices(node.ranges))
        return Statement(outer, indices, conjuncts(*conditions, *own), number(self.draft.values[node.body]))


def _with_statement(tensor: Tensor, statement: Statement) -> Tensor:
    if tensor.kind >= Kind.REAL:
        statement = replace(statement, body=to_float(statement.body))
    if tensor.reduction is not Reduction.SUM:
        return tensor.with_statements([statement])
    guard, body = _split_zero(statement.body)
    statement = replace(statement, body=body).where(guard)
    return tensor.with_statements([] if FALSE in statement.conditions else [statement])


def _split_zero(body: Expr) -> tuple[Expr, Expr]:
    """The condition outside which a term of a sum is zero, and the term where it holds."""
    guards: list[Expr] = []
    while True:
        match body:
            case Apply("when"):
                guard, body = split_guard(body)
            case Apply("select", (test, then, otherwise)) if otherwise in _ZEROS or then in _ZEROS:
                guard, body = (test, then) if otherwise in _ZEROS else (negate(test), otherwise)
            case _:
                return all_of(*guards), body
        guards.append(guard)


_ZEROS = (Const(0), Const(0.0))
