"""Cuts statements into pieces in which conditions are ranges of indices, and so slices, rather than masks.

    Y[i] = X[i] + (X[i-1] if i > 0 else 0)    becomes    Y[i] += X[i]    and    Y[i] += X[i-1] for i >= 1

Past `MAX_CASES` cuts, the remaining conditions stay as masks.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tensorad.ir.build import FALSE, TRUE, conjuncts, negate, nonnegative, number, split_guard, to_float, total
from tensorad.ir.delta import solve_equalities, tidied
from tensorad.ir.domain import implies, is_affine, satisfiable
from tensorad.ir.expr import Apply, Const, Expr, Index, Kind, postorder, reads, substitute
from tensorad.ir.order import guarded_reads
from tensorad.ir.program import Reduction, Statement, Tensor

MAX_CASES = 16


@dataclass(frozen=True, eq=False)
class Piece:
    """A statement of a tensor. An index that is not among the statement's own is the step of a loop around it."""

    tensor: Tensor
    statement: Statement


def pieces(tensor: Tensor, statement: Statement, known: Sequence[Expr]) -> list[Piece]:
    """Statements that together contribute the same, wherever `known` holds."""
    in_loop = any(condition.indices for condition in known)
    found, pending, cases = [], [replace(statement, body=_as_element(tensor, statement.body))], 1
    while pending:
        plain = _plain(tensor, pending.pop(), known)
        if plain is None:
            continue
        parts = _by_terms(plain) if tensor.reduction is Reduction.SUM else []
        if not parts and cases < MAX_CASES:
            parts = _by_cases(plain, in_loop)
            cases += bool(parts)
        if parts:
            pending += reversed(parts)
        else:
            found.append(Piece(tensor, plain))
    return found


def _as_element(tensor: Tensor, body: Expr) -> Expr:
    return to_float(body) if tensor.kind >= Kind.REAL else number(body) if tensor.kind is Kind.INT else body


def _plain(tensor: Tensor, statement: Statement, known: Sequence[Expr]) -> Statement | None:
    """With equalities solved, and with conditions that keep it within its tensor; None if it contributes nothing."""
    statement = solve_equalities(statement)
    inside = (part for part in conjuncts(tensor.contains(statement.subscripts)) if not part.has_reads)
    doubtful = [part for part in inside if not implies((*known, *statement.conditions), part)]
    statement = statement.where(*doubtful)
    context = (*known, *statement.conditions)
    plain = tidied(replace(statement, conditions=tuple(_one_sided(c, context) for c in statement.conditions)), known)
    if plain is not None and tensor.reduction is Reduction.SUM and isinstance(plain.body, Const):
        return plain if plain.body.value else None
    return plain


def _one_sided(condition: Expr, context: Sequence[Expr]) -> Expr:
    """i != j is i > j, where i >= j."""
    match condition:
        case Apply("not", (Apply("eq0", (gap,)),)):
            return next(
                (nonnegative(side - 1) for side in (gap, -gap) if implies(context, nonnegative(side))), condition
            )
    return condition


def _guarded(term: Expr) -> tuple[Expr, Expr]:
    match term:
        case Apply("select", (condition, value, Const(0))):
            return condition, value
    return split_guard(term)


def _terms(body: Expr) -> Iterator[Expr]:
    pending, seen = [(body, False)], set()
    while pending:
        node, negative = pending.pop()
        if isinstance(node, Apply) and node.op in ("add", "sub", "neg") and node not in seen:
            seen.add(node)  # opening a shared sum twice could take exponential time
            pending.append((node.args[-1], negative != (node.op != "add")))
            pending += [(arg, negative) for arg in node.args[:-1]]
        else:
            yield -node if negative else node


def _by_terms(statement: Statement) -> list[Statement]:
    """A sum as one statement per guard, and one per term that is a contraction; none if that changes nothing."""
    guard, body = _guarded(statement.body)
    if guard is not TRUE:
        return [replace(statement, body=body).where(guard)]
    own, reduced = set(statement.indices), set(statement.reduced)
    groups: dict[tuple[Expr, ...] | int, list[Expr]] = {}
    for position, term in enumerate(_terms(statement.body)):
        guard, value = _guarded(term)
        narrows = any(not part.has_reads or (isinstance(part, Apply) and part.op == "eq0") for part in conjuncts(guard))
        contracts = bool(reduced) and _is_contraction(value, own, reduced)
        if narrows or contracts:
            groups.setdefault(position if contracts else conjuncts(guard), []).append(term)
        else:
            groups.setdefault((), []).append(term)
    if len(groups) == 1 and (() in groups or isinstance(next(iter(groups)), int)):
        return []
    return [
        replace(statement, body=total(_guarded(term)[1] for term in terms)).where(*key)
        if isinstance(key, tuple) and key
        else replace(statement, body=total(terms))
        for key, terms in groups.items()
    ]


def factors(product: Expr) -> tuple[bool, list[Expr]]:
    """Whether a product is negated, and its factors. A divisor with fewer indices counts as its reciprocal."""
    found: list[Expr] = []
    negated, pending, seen = False, [product], set()
    while pending:
        match node := pending.pop():
            case Apply("neg", (inner,)):
                negated = not negated
                pending.append(inner)
            case Apply("mul", (a, b)) if a is b:
                found += (a, b)
            case Apply("mul", (a, b)) if node not in seen:
                pending += (b, a)
            case Apply("div", (a, b)) if node not in seen and a.indices and b.indices != node.indices:
                pending += (Apply("div", (Const(1.0), b), b.kind), a)
            case _:
                found.append(node)
        seen.add(node)
    return negated, found


def _is_contraction(term: Expr, own: set[Index], reduced: set[Index]) -> bool:
    """Whether it is a product that can be summed without forming all of its values."""
    spanned = term.indices & own
    return reduced <= spanned and not any(spanned <= factor.indices for factor in factors(term)[1])


def _by_cases(statement: Statement, in_loop: bool) -> list[Statement]:
    """The statement on either side of a condition in its body that an `if` or a slice can decide; else none."""
    own = set(statement.indices)

    def tests(expr: Expr) -> Iterator[Apply]:
        nodes = postorder(expr, enter=lambda node: node.kind is Kind.BOOL or expr.kind is not Kind.BOOL)
        return (
            n for n in nodes if isinstance(n, Apply) and n.op in ("ge0", "eq0") and not n.has_reads and is_affine(n)
        )

    candidates = [test for test in tests(statement.body) if own.isdisjoint(test.indices)]
    match statement.body:
        case Apply("select", (condition, _, _)):
            candidates += (test for test in tests(condition) if in_loop or len(own & test.indices) <= 1)
    if not candidates:
        return []
    test = candidates[0]
    holds, fails = (statement.substitute({test: outcome}) for outcome in (TRUE, FALSE))
    if test.op == "eq0" and not own.isdisjoint(test.indices):
        return [holds.where(test), *(fails.where(nonnegative(sign * test.args[0] - 1)) for sign in (-1, 1))]
    return [holds.where(test), fails.where(negate(test))]


def _may_write(piece: Piece, subscripts: Sequence[Expr], conditions: Sequence[Expr]) -> bool:
    """Whether the piece may contribute to the element at these subscripts, where the conditions hold."""
    apart = {index: Index(f"{index.name}'") for index in piece.statement.indices}
    same = (nonnegative(sign * (substitute(own, apart) - other))
            for own, other in zip(piece.statement.subscripts, subscripts, strict=True) for sign in (1, -1))  # fmt: skip
    domain = (substitute(condition, apart) for condition in piece.statement.conditions if not reads(condition))
    return satisfiable((*conditions, *domain, *same))


def overlap(first: Piece, second: Piece, known: Sequence[Expr]) -> bool:
    """Whether two pieces of one tensor may contribute to the same element."""
    return _may_write(first, second.statement.subscripts, (*known, *second.statement.conditions))


def feeds(writer: Piece, reader: Piece, known: Sequence[Expr]) -> bool:
    """Whether `reader` may need an element to which `writer` contributes."""
    return any(
        _may_write(writer, read.args, (*known, *conditions))
        for read, conditions in guarded_reads(reader.statement).items()
        if read.tensor == writer.tensor.name
    )
