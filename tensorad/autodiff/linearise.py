"""Linearisation: how each statement passes a small change from the elements that it reads to the one that it writes.

    Y[i] += X[i+k]*W[k]    has the links    Y[i] ~ X[i+k] by seed*W[k]    and    Y[i] ~ W[k] by seed*X[i+k]

`sweep` follows the links, in either direction.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from tensorad.autodiff.scalar import active_nodes, differentiable_reads, pull_back, push_forward
from tensorad.errors import CompileError
from tensorad.ir.build import NOTHING, TRUE, equal, select, split_guard, when
from tensorad.ir.domain import satisfiable
from tensorad.ir.expr import Apply, Const, Expr, Kind, Read, postorder, substitute
from tensorad.ir.program import Program, Reduction, Statement, Tensor, reachable
from tensorad.locks import cached_property
from tensorad.optimize.draft import Draft
from tensorad.optimize.inline import Use, inline
from tensorad.optimize.products import unroll_product

MANY_READS = 32
MAX_SHARED_NODES = 64
_KINKS = frozenset({"relu", "abs", "min", "max"})
_POLYNOMIAL = frozenset({"add", "sub", "mul", "neg", "select", "when"})


@dataclass(frozen=True, eq=False)
class Term:
    """A statement as a term of a sum, near the present values.

    For a MAX that is `body / ties`, and `gate` says that this term wins. As at any kink, a loser's derivative is an
    ordinary zero, so it puts no mask on the statements before it.
    """

    tensor: Tensor
    statement: Statement
    leaves: tuple[Read, ...]
    stored: Read | None = None
    gate: Expr = TRUE

    @property
    def seed(self) -> Read:
        return Read("'seed", (), self.tensor.kind)

    @cached_property
    def operations(self) -> set[str]:
        """What is applied to the leaves."""
        nodes = (node for node in active_nodes(self.statement.body, set(self.leaves)) if not isinstance(node, Read))
        return {node.op if isinstance(node, Apply) else "call" for node in nodes}

    @cached_property
    def is_real(self) -> bool:
        return self.tensor.kind is Kind.REAL and all(n.kind <= Kind.REAL for n in postorder(self.statement.body))

    @property
    def is_polynomial(self) -> bool:
        """If so, its slopes are finite wherever its value is."""
        return self.operations <= _POLYNOMIAL

    def gated(self, derivative: Expr) -> Expr:
        guard, value = split_guard(derivative)
        return when(guard, select(self.gate, value, 0.0))

    def tangent(self, tangents: Mapping[Read, Expr]) -> Expr:
        return self.gated(push_forward(self.statement.body, tangents, self.stored))


@dataclass(frozen=True)
class Link:
    """One active read of a term. `adjoint` is its cotangent, in `term.seed`; in a real term, also the tangent rule."""

    term: Term
    read: Read
    adjoint: Expr

    def cotangent(self, seed: Expr) -> Expr:
        return substitute(self.adjoint, {self.term.seed: seed})

    def tangent(self, seed: Expr) -> Expr:
        return self.cotangent(seed) if self.term.is_real else self.term.tangent({self.read: seed})


@dataclass(frozen=True)
class Linearisation:
    """`program` has the same values as the one given, and the further tensors that the links read."""

    program: Program
    links: tuple[Link, ...]
    order: int  # of the derivatives that follow from it


def linearise(program: Program, wrt: Collection[str], of: Collection[str]) -> Linearisation:
    """The links on the way from the tensors `wrt`, whose own definitions do not count, to the tensors `of`."""
    active = _active(program.tensors, wrt, of)
    order = 1 + max((program.tensors[name].order for name in active), default=0)
    if order > 2:
        program = _with_formulas_inlined(program, active - {*wrt})
    draft = Draft(program)
    products = [t for t in program.defined if t.reduction is Reduction.PROD and t.name in active and t.name not in wrt]
    for tensor in products:
        unroll_product(draft, tensor)
    if products or order > 2:
        active = _active(draft.tensors, wrt, of)
    defined = [tensor for tensor in draft.tensors.values() if tensor.name in active and tensor.name not in wrt]
    terms = [term for tensor in defined for term in _terms(draft, tensor, active) if term.leaves]
    links = tuple(link for term in terms for link in _links(draft, term, order))
    return Linearisation(draft.finish(), links, order)


def _active(tensors: Mapping[str, Tensor], wrt: Collection[str], of: Collection[str]) -> set[str]:
    readers: dict[str, list[str]] = defaultdict(list)

    def operands(name: str) -> list[str]:
        statements = () if name in wrt else tensors[name].statements
        found = [read.tensor for statement in statements for read in differentiable_reads(statement.body)]
        for operand in found:
            readers[operand].append(name)
        return found

    useful = reachable(of, operands)
    return reachable(useful.intersection(wrt), readers.__getitem__)


def _with_formulas_inlined(program: Program, names: Collection[str]) -> Program:
    """A high derivative of a formula stays small only as one expression, in which the orders share their nodes."""

    def is_formula(tensor: Tensor, uses: Iterable[Use]) -> bool:
        return tensor.name in names and all(set(read.args) == set(reader.indices) for _, reader, read in uses)

    return replace(inline(replace(program, outputs=()), is_formula), outputs=program.outputs)


def _terms(draft: Draft, tensor: Tensor, active: Collection[str]) -> Iterator[Term]:
    def leaves(statement: Statement) -> tuple[Read, ...]:
        return tuple(read for read in differentiable_reads(statement.body) if read.tensor in active)

    if tensor.reduction is Reduction.SUM:
        alone = _has_one_term_each(tensor)
        for statement in tensor.statements:
            is_value = alone and statement.body.kind is tensor.kind
            yield Term(tensor, statement, leaves(statement), tensor.read(statement.subscripts) if is_value else None)
        return
    compared = [draft.stored_terms(tensor, statement) for statement in tensor.statements]
    draft.put(tensor.with_statements(compared))
    gates = [equal(statement.body, tensor.read(statement.subscripts)) for statement in compared]
    wins = (replace(statement, body=when(gate, 1.0)) for statement, gate in zip(compared, gates, strict=True))
    ties = draft.helper(f"{tensor.name}_ties", tensor.shape, Kind.REAL, *wins)
    for statement, gate in zip(tensor.statements, gates, strict=True):
        share = replace(statement, body=statement.body / ties.read(statement.subscripts))
        yield Term(tensor, share, leaves(statement), gate=gate)


def _has_one_term_each(tensor: Tensor) -> bool:
    statements = tensor.statements
    if len(statements) > 4 or not all(statement.is_gather and not statement.reduced for statement in statements):
        return False
    pairs = itertools.combinations(statements, 2)
    return all(a.subscripts == b.subscripts and not satisfiable((*a.conditions, *b.conditions)) for a, b in pairs)


def _links(draft: Draft, term: Term, order: int) -> Iterator[Link]:
    body, leaves = term.statement.body, set(term.leaves)
    if len(leaves) > MANY_READS and term.is_real:
        slopes = _with_common_parts_stored(draft, term, pull_back(body, Const(1.0), leaves, term.stored))
        adjoints = {read: term.seed * slope for read, slope in slopes.items()}
    elif order > 1 and len(leaves) == 1 and term.is_real and term.operations.isdisjoint(_KINKS):
        # Repeated reverse accumulation doubles an expression each time.
        adjoints = {read: term.seed * push_forward(body, {read: Const(1.0)}, term.stored) for read in leaves}
    else:
        adjoints = pull_back(body, term.seed, leaves, term.stored)
    return (Link(term, read, term.gated(adjoint)) for read, adjoint in adjoints.items() if adjoint is not NOTHING)


def _with_common_parts_stored(draft: Draft, term: Term, slopes: Mapping[Read, Expr]) -> dict[Read, Expr]:
    """Each slope becomes a statement. With its large parts stored, n of them take space n and not n²."""
    small: dict[Expr, Expr] = {}
    weight: dict[Expr, int] = {}
    for node in postorder(*slopes.values(), enter=lambda node: node.has_reads and not isinstance(node, Read)):
        if not node.has_reads or isinstance(node, Read):
            small[node], weight[node] = node, 1
            continue
        small[node] = node.with_args([small[arg] for arg in node.args])
        weight[node] = 1 + sum(weight[arg] for arg in node.args)
        if weight[node] > MAX_SHARED_NODES and node.kind is Kind.REAL:
            guard, value = split_guard(small[node])
            try:
                small[node] = when(guard, draft.tabulate(f"{term.tensor.name}_part", value, term.statement))
            except CompileError:  # with nothing to size the storage by, it stays a formula
                continue
            weight[node] = 1
    return {read: small[slope] for read, slope in slopes.items()}
