"""A program that a pass is adding tensors to."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from tensorad.errors import CompileError
from tensorad.ir.build import all_of, conjuncts, in_range, maximum, nonnegative
from tensorad.ir.domain import exists, implies
from tensorad.ir.expr import Const, Expr, Index, Kind, Read
from tensorad.ir.loops import UnboundedError, extent_of
from tensorad.ir.order import guarded_reads
from tensorad.ir.program import Namespace, Program, Statement, Tensor


class Draft:
    """The tensors so far, and the names that are spoken for."""

    def __init__(self, program: Program) -> None:
        self.original = program
        self.facts = program.facts
        self.tensors = dict(program.tensors)
        # In printed programs, sizes and keywords share a namespace with tensors.
        self._names = Namespace([*program.tensors, *(size.name for size in program.sizes), "def"])

    def reserve(self, wanted: str) -> str:
        return self._names.fresh(wanted)

    def put(self, tensor: Tensor) -> Tensor:
        self.tensors[tensor.name] = tensor
        return tensor

    def helper(self, wanted: str, shape: Iterable[Expr], kind: Kind, *statements: Statement, **fields: Any) -> Tensor:
        """Adds a generated tensor, under a name like the one wanted."""
        return self.put(Tensor(self.reserve(wanted), tuple(shape), kind, statements, generated=True, **fields))

    def finish(self, **changes: Any) -> Program:
        return replace(self.original, tensors=dict(self.tensors), **changes)

    def span(self, index: Index, statement: Statement) -> tuple[Expr, Expr]:
        """An origin and a length, in sizes alone, that cover an index. The origin is 0 unless the index is negative."""
        static = [condition for condition in statement.conditions if not condition.has_reads]
        try:
            lower, upper = extent_of(index, statement.indices, static)
        except UnboundedError:
            lower, upper = self._extent_from_reads(index, statement, static)
        origin = Const(0) if implies(self.facts, nonnegative(lower)) else lower
        return origin, maximum(0, upper - origin)

    def _extent_from_reads(self, index: Index, statement: Statement, static: Sequence[Expr]) -> tuple[Expr, Expr]:
        """In `sum_{start[i] <= p < start[i+1]} x[p]`, only `x` bounds `p`; the call fails if `p` leaves it."""
        always = [read for read, guard in guarded_reads(statement).items() if set(guard) <= set(static)]
        bounds = conjuncts(*(self.tensors[read.tensor].contains(read.args) for read in always))
        try:
            return extent_of(index, statement.indices, [*static, *(b for b in bounds if not b.has_reads)])
        except UnboundedError:
            raise CompileError(
                f"the terms over {index.name} have to be stored, but only data bounds {index.name}",
                hint=f"bound it by a size, and move the rest behind a bar: {{{index.name} < N | ...}}",
            ) from None

    def tabulate(self, wanted: str, value: Expr, statement: Statement) -> Read:
        """Stores a value over those indices of the statement that it has, and gives the read that stands for it."""
        indices = [index for index in statement.indices if index in value.indices]
        hidden = frozenset(statement.indices) - value.indices
        spans = [self.span(index, statement) for index in indices]
        subscripts = tuple(index - origin for index, (origin, _) in zip(indices, spans, strict=True))
        box = all_of(*(in_range(at, length) for at, (_, length) in zip(subscripts, spans, strict=True)))
        conditions = conjuncts(box, *(c for c in statement.conditions if hidden.isdisjoint(c.indices)))
        static = [condition for condition in statement.conditions if not condition.has_reads]
        if any(c.indices & hidden and c.indices - hidden for c in static):
            conditions = conjuncts(*conditions, exists(hidden, static, (*self.facts, box)))
        stored = Statement(subscripts, tuple(indices), conditions, value)
        return self.helper(wanted, (length for _, length in spans), value.kind, stored).read(subscripts)

    def stored_terms(self, tensor: Tensor, statement: Statement) -> Statement:
        """With a body that can be compared with the tensor's value: computed twice, it might differ in a bit."""
        if isinstance(statement.body, Read | Const) or statement.body.kind < Kind.REAL:
            return statement
        return replace(statement, body=self.tabulate(f"{tensor.name}_term", statement.body, statement))
