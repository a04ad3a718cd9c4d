"""Ordering a sum of products as a sequence of smaller ones.

    T[i,j] += G[p,q]*A[i,p]*B[j,q]    becomes    t[p,j] += G[p,q]*B[j,q];  T[i,j] += A[i,p]*t[p,j]

Unlike an `einsum` path, this also handles triangular bounds, shifted subscripts and divisors.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tensorad.ir.build import split_coefficient
from tensorad.ir.domain import exists, is_affine
from tensorad.ir.expr import Apply, Const, Expr, Index, Kind, reads
from tensorad.ir.loops import UnboundedError, bounded_order
from tensorad.ir.order import recurrent_tensors
from tensorad.ir.program import Program, Reduction, Statement, Tensor
from tensorad.optimize.estimate import Estimates, cost
from tensorad.optimize.temporaries import Part, Temporaries

MAX_FACTORS = 64
WORTHWHILE = 0.7  # of the cost before
STORAGE_COST = 4  # per element of the temporary

Factor = tuple[Expr, bool]  # with whether it divides


def factor_sums(program: Program, estimates: Estimates) -> Program:
    temporaries, recurrences = Temporaries(program, estimates), recurrent_tensors(program)

    def factored(tensor: Tensor, statement: Statement) -> Iterator[Statement]:
        while tensor.reduction is Reduction.SUM and tensor.kind >= Kind.REAL and tensor.name not in recurrences:
            splits = [(_total_cost(*split, estimates), split) for split in _splits(statement, temporaries)]
            if not splits:
                break
            least, (part, outer) = min(splits, key=lambda split: split[0])
            if least > WORTHWHILE * _statement_cost(statement, estimates):
                break
            statement = outer.substitute({_PARTIAL_SUM: temporaries.store(part)})
        yield statement

    return temporaries.added_to(program.map_statements(factored))


_PARTIAL_SUM = Tensor("#sum", ()).read(())


def _statement_cost(statement: Statement, estimates: Estimates) -> float:
    return estimates.work(statement) * max(cost(statement.body), len(reads(statement.body)) / 2, 1)


def _total_cost(part: Part, outer: Statement, estimates: Estimates) -> float:
    storage = STORAGE_COST * estimates.elements(Tensor("", part.shape))
    return _statement_cost(part.statement, estimates) + _statement_cost(outer, estimates) + storage


def _splits(statement: Statement, temporaries: Temporaries) -> Iterator[tuple[Part, Statement]]:
    """Each way to sum over some indices first, the innermost first, so that adjoints of one product choose alike."""
    coefficient, product = split_coefficient(statement.body)
    factors = factors_of(product)
    if len(factors) > MAX_FACTORS:
        return
    involved = {i: [factor for factor in factors if i in factor[0].indices] for i in reversed(statement.reduced)}
    for inner in {tuple(own): own for own in involved.values()}.values():
        summed: list[Index] = [index for index in statement.reduced if involved[index] == inner]
        linked = [c for c in statement.conditions if not c.indices.isdisjoint(summed)]
        if not all(is_affine(condition, summed) for condition in linked):
            continue
        # In one order, so that an adjoint finds the sum that the value has already.
        by_name = sorted(inner, key=lambda factor: [read.tensor for read in reads(factor[0])])
        part = temporaries.part(statement, product_of(by_name), summed)
        if part is None or (len(inner) == len(factors) and len(part.statement.indices) == len(statement.indices)):
            continue
        others = [condition for condition in statement.conditions if condition not in linked]
        rest = product_of([(_PARTIAL_SUM, False), *(factor for factor in factors if factor not in inner)])
        # An empty sum must not meet an infinite factor.
        nonempty = exists(summed, linked, (c for c in others if not c.has_reads))
        indices = tuple(index for index in statement.indices if index not in summed)
        outer = Statement(statement.subscripts, indices, tuple(others), coefficient * rest).where(nonempty)
        try:
            bounded_order(indices, outer.conditions)
        except UnboundedError:
            continue
        yield part, outer


def factors_of(product: Expr) -> list[Factor]:
    found: list[Factor] = []
    pending = [product]
    while pending and len(found) <= MAX_FACTORS:
        match node := pending.pop():
            case Apply("mul", (a, b)) if a is not b:
                pending += [b, a]
            case Apply("div", (a, b)):
                found.append((b, True))
                pending.append(a)
            case _:
                found.append((node, False))
    return found + [(node, False) for node in pending]


def product_of(factors: Sequence[Factor]) -> Expr:
    result: Expr = Const(1.0)
    for factor, divides in sorted(factors, key=lambda factor: factor[1]):
        result = result / factor if divides else result * factor
    return result
