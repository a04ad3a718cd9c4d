"""Moving part of a statement into a tensor of its own."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from tensorad.ir.build import in_range, maximum, never_negative
from tensorad.ir.domain import tidy
from tensorad.ir.expr import Apply, Const, Expr, Index, Kind, Read, postorder
from tensorad.ir.loops import UnboundedError, extent_of
from tensorad.ir.program import Program, Statement, Tensor
from tensorad.optimize.draft import Draft
from tensorad.optimize.estimate import Estimates
from tensorad.optimize.share import canonical

MAX_SPARSITY = 8  # a temporary may have this many elements for each one that is computed


@dataclass(frozen=True)
class Part:
    """A part of a statement, as the definition of a tensor. Its statement's subscripts read it back."""

    shape: tuple[Expr, ...]
    statement: Statement

    @property
    def key(self) -> Hashable:
        return self.shape, canonical(self.statement)


class Temporaries(Draft):
    """Storage by choice: unlike `tabulate`, it declines what would be wasteful, and stores equal parts once."""

    def __init__(self, program: Program, estimates: Estimates) -> None:
        super().__init__(program)
        self.estimates = estimates
        self._by_key: dict[Hashable, str] = {}

    def part(
        self, statement: Statement, body: Expr, summed: Sequence[Index] = (), only_if: Sequence[Expr] = ()
    ) -> Part | None:
        """`body` summed over `summed`, at least wherever the statement needs it; None if that has no compact shape."""
        linked = [c for c in statement.conditions if not c.indices.isdisjoint(summed)]
        needed = body.indices.union(summed, *(condition.indices for condition in linked))
        kept = [index for index in statement.indices if index in needed and index not in summed]
        try:
            ranges = [extent_of(index, statement.indices, statement.conditions) for index in kept]
        except UnboundedError:
            return None
        if any(end.has_reads or end.indices for ends in ranges for end in ends):
            return None
        starts = [Const(0) if never_negative(lower) else lower for lower, _ in ranges]
        subscripts = tuple(index - start for index, start in zip(kept, starts, strict=True))
        shape = tuple(maximum(0, upper - start) for (_, upper), start in zip(ranges, starts, strict=True))
        on_data = any(condition.has_reads for condition in linked)  # then a test of the data keeps the loops short
        own = (c for c in statement.conditions if (c.indices or on_data) and c.indices <= needed and is_bound(c))
        # A part may stand in a condition too. If that condition limited it, it would be tested on the zero outside.
        own = (c for c in own if not c.indices.isdisjoint(summed) or all(n.kind < Kind.REAL for n in postorder(c)))
        conditions = tidy((*own, *linked, *only_if, *map(in_range, subscripts, shape)), self.facts)
        if conditions is None:
            return None
        definition = Statement(subscripts, (*kept, *summed), conditions, body)
        if self.estimates.elements(Tensor("", shape)) > MAX_SPARSITY * self.estimates.work(definition):
            return None
        return Part(shape, definition)

    def store(self, part: Part, hint: str = "t") -> Read:
        key = part.key
        if key not in self._by_key:
            self._by_key[key] = self.helper(hint, part.shape, part.statement.body.kind, part.statement).name
        return self.tensors[self._by_key[key]].read(part.statement.subscripts)

    def added_to(self, program: Program) -> Program:
        """A rewriting of the original program, with the new tensors that it reads."""
        return program.with_tensors(each for name, each in self.tensors.items() if name not in self.original.tensors)


def is_bound(condition: Expr) -> bool:
    """Whether a condition limits the loops, rather than tests values."""
    return not condition.has_reads or (isinstance(condition, Apply) and condition.op in ("ge0", "eq0"))
