"""Computing once what a statement would compute many times.

    O[i,d] += exp(S[i,j])*V[j,d]    becomes    t[i,j] = exp(S[i,j]);  O[i,d] += t[i,j]*V[j,d]

The same goes for a costly function that several statements share, such as a value and its adjoint. Where those end up
in one loop nest, the scheduler takes the temporary out again. Costly parts also leave narrow recurrences.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping

from tensorad.ir.build import all_of, at_most, in_range, select
from tensorad.ir.expr import Apply, Const, Expr, Index, Kind, Read, postorder, reads, substitute
from tensorad.ir.loops import UnboundedError, extent_of
from tensorad.ir.order import guarded_reads, recurrent_tensors
from tensorad.ir.program import Program, Statement, Tensor, fresh_indices
from tensorad.optimize.estimate import EXPENSIVE, Estimates, cost, operation_cost
from tensorad.optimize.inline import is_pointwise
from tensorad.optimize.temporaries import Part, Temporaries

MIN_REUSE = 3
CHAIN_CUT = 16  # a long chain of cheap operations counts as costly at every this many links
MAX_ROUNDS = 6


def hoist(program: Program, estimates: Estimates) -> Program:
    for _ in range(MAX_ROUNDS):
        hoisted = _Hoisting(program, estimates).result()
        if hoisted is None:
            break
        program = hoisted
    return program


class _Hoisting:
    """One round, which stores the outermost parts that are worth it."""

    def __init__(self, program: Program, estimates: Estimates) -> None:
        self.program, self.estimates = program, estimates
        self.temporaries = Temporaries(program, estimates)
        self.recurrences = recurrent_tensors(program)
        self.changed = False
        self.parts: dict[tuple[Expr, tuple[Expr, ...]], tuple[Part, Hashable] | None] = {}
        self.users: dict[Hashable, set[int]] = defaultdict(set)
        self.definitions: dict[Hashable, Tensor] = {}
        for tensor, statement in program.statements():
            for node in postorder(statement.body):
                if _is_costly(node) and not _gathers(node) and (found := self._part(tensor, statement, node)):
                    self.users[found[1]].add(id(statement))
                    if node is statement.body and self._defines(tensor, found[0]):
                        self.definitions.setdefault(found[1], tensor)

    def result(self) -> Program | None:
        program = self.program.map_statements(self._with_parts_stored)
        return self.temporaries.added_to(program) if self.changed else None

    def _defines(self, tensor: Tensor, part: Part) -> bool:
        alone = len(tensor.statements) == 1 and is_pointwise(tensor) and tensor.name not in self.recurrences
        own = tensor.statements[0]
        same_domain = set(own.conditions) == set(part.statement.conditions)
        return alone and same_domain and (tensor.shape, own.subscripts) == (part.shape, part.statement.subscripts)

    def _part(self, tensor: Tensor, statement: Statement, node: Expr) -> tuple[Part, Hashable] | None:
        if tensor.name in self.recurrences and not stays_in_order(tensor, statement, node, self.recurrences):
            return None
        key = (node, statement.conditions)
        if key not in self.parts:
            part = self.temporaries.part(statement, node)
            self.parts[key] = (part, part.key) if part else None
        return self.parts[key]

    def _with_parts_stored(self, tensor: Tensor, statement: Statement) -> Iterator[Statement]:
        stored: dict[Expr, Expr] = {}

        def keeps(node: Expr) -> bool:
            if (read := self._stored(tensor, statement, node)) is not None:
                stored[node] = read
            return read is None and not isinstance(node, Read)

        for _ in postorder(statement.body, *(c for c in statement.conditions if c.has_reads), enter=keeps):
            pass
        self.changed |= bool(stored)
        yield statement.substitute(stored) if stored else statement

    def _stored(self, tensor: Tensor, statement: Statement, node: Expr) -> Expr | None:
        if node.kind < Kind.REAL or not isinstance(node, Apply) or not (node.has_reads or node.indices):
            return None
        repeated = self._is_worth_hoisting(statement, node) or self._is_known_ahead(tensor, statement, node)
        if not (repeated or _is_costly(node)) or not (found := self._part(tensor, statement, node)):
            return None
        part, key = found
        if (definition := self.definitions.get(key)) is not None:
            return None if definition.name == tensor.name else definition.read(part.statement.subscripts)
        if repeated or len(self.users[key]) > 1:
            return self.temporaries.store(part, node.op if node.op in ("exp", "log", "tanh", "sqrt") else "t")
        return None

    def _is_known_ahead(self, tensor: Tensor, statement: Statement, node: Expr) -> bool:
        """A costly part of a narrow recurrence that needs no earlier step is vectorised along the steps instead."""
        if (own := self.recurrences.get(tensor.name)) is None or _gathers(node):
            return False
        is_free = all(self.recurrences.get(read.tensor) != own for read in reads(node))
        return is_free and self.estimates.is_better_outside_steps(statement, node)

    def _is_worth_hoisting(self, statement: Statement, node: Expr) -> bool:
        missing = [index for index in statement.indices if index not in node.indices]
        if not missing or self.estimates.work(statement, missing) < MIN_REUSE:
            return False
        # Within a contraction even one product counts, since the inner loop is little more than that.
        contracted = len(statement.indices) > 2 and not node.indices.isdisjoint(statement.reduced)
        scaled = isinstance(node, Apply) and any(isinstance(arg, Const) for arg in node.args)
        if contracted and self.estimates.work(statement, missing) >= 4 * MIN_REUSE and not scaled:
            return cost(node) > 0
        return cost(node) >= EXPENSIVE


def _is_costly(node: Expr) -> bool:
    deep = node.depth % CHAIN_CUT == 0 and isinstance(node, Apply)
    return (
        node.kind >= Kind.REAL and (operation_cost(node) >= EXPENSIVE or deep) and bool(node.has_reads or node.indices)
    )


def _gathers(node: Expr) -> bool:
    return any(arg.has_reads for read in reads(node) for arg in read.args)


def stays_in_order(tensor: Tensor, statement: Statement, node: Expr, recurrences: Mapping[str, int]) -> bool:
    """Whether a tensor for this part of a recurrence's statement would fit into the same order of steps."""
    own = [read for read in reads(node) if recurrences.get(read.tensor) == recurrences[tensor.name]]
    if not own:
        return True
    # It is computed in the step that the statement writes, or else in the one that it reads.
    places = {read.args for read in own}
    if not (statement.is_gather or (len(places) == 1 and all(isinstance(arg, Index) for arg in own[0].args))):
        return False
    guards = guarded_reads(statement)
    unguarded = all(set(guards[read]) <= set(statement.conditions) for read in own)
    return unguarded and node.indices == set(statement.indices) and not any(c.has_reads for c in statement.conditions)


def lift_out_of_gathers(program: Program, estimates: Estimates) -> Program:
    """tanh(X[src[e],d]) is t[src[e],d] with t = tanh(X), whenever there are at least as many e as rows of X."""
    temporaries, recurrences = Temporaries(program, estimates), recurrent_tensors(program)

    def lifted(statement: Statement, node: Expr) -> Expr | None:
        rows = {
            (arg, extent)
            for read in reads(node)
            for arg, extent in zip(read.args, program.tensors[read.tensor].shape, strict=True)
            if arg.has_reads
        }
        if len(rows) != 1:
            return None
        ((subscript, extent),) = rows
        (row,) = fresh_indices(1, statement.indices)
        body = substitute(node, {subscript: row})
        if not subscript.indices or not body.indices.isdisjoint(subscript.indices):
            return None
        # Behind a guard the subscript may be out of bounds, where the node has a value and the table has none.
        if any(isinstance(n, Apply) and n.op in ("select", "when") and row in n.indices for n in postorder(body)):
            return None
        lookups: Expr = Const(1)
        for index in (index for index in statement.indices if index in subscript.indices):
            lower, upper = extent_of(index, statement.indices, statement.conditions)
            lookups *= upper - lower
        pays = at_most(extent, lookups)
        others = [c for c in statement.conditions if not c.has_reads]
        table = Statement((), (row, *statement.indices), (), body).where(all_of(*others, in_range(row, extent)))
        if lookups.has_reads or not (part := temporaries.part(table, body, only_if=[pays])):
            return None
        return select(pays, substitute(temporaries.store(part), {row: subscript}), node)

    def with_tables(tensor: Tensor, statement: Statement) -> Iterator[Statement]:
        tables: dict[Expr, Expr] = {}
        for node in postorder(statement.body):
            if operation_cost(node) > EXPENSIVE and tensor.name not in recurrences and _gathers(node):
                try:
                    table = lifted(statement, node)
                except UnboundedError:
                    continue
                if table is not None:
                    tables[node] = table
        yield statement.substitute(tables)

    return temporaries.added_to(program.map_statements(with_tables))
