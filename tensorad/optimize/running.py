"""Running totals, in one pass instead of one for each element.

    Y[i] += w[i]*x[k] for k <= i    becomes    R[k] = x[k] + R[k-1];  Y[i] += w[i]*R[i]

The same goes for a running maximum, minimum or product, and for totals from the far end, as the adjoint's are.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tensorad.ir.build import ceildiv, equal, in_range, less, maximum, minimum, negate, split_coefficient
from tensorad.ir.delta import tidied
from tensorad.ir.expr import Apply, Expr, Index, Kind
from tensorad.ir.loops import UnboundedError, extent_of, solve_for
from tensorad.ir.order import recurrent_tensors
from tensorad.ir.program import Program, Reduction, Statement, Tensor, elementwise, fresh_indices, inside
from tensorad.optimize.draft import Draft
from tensorad.optimize.estimate import SHORT, Estimates
from tensorad.optimize.factor import factors_of, product_of

BLOCK = 128  # terms that a float32 total takes before it starts anew
LEVELS = 2  # of such blocks; what is left is a plain sum


def running_totals(program: Program, estimates: Estimates, single: bool) -> Program:
    totals, recurrences = _Totals(program, estimates, single), recurrent_tensors(program)
    for tensor in program.defined:
        if tensor.kind is Kind.REAL and tensor.name not in recurrences:
            totals.define(tensor, LEVELS)
    return totals.finish()


class _Totals(Draft):
    def __init__(self, program: Program, estimates: Estimates, single: bool) -> None:
        super().__init__(program)
        self.estimates, self.single = estimates, single

    def define(self, tensor: Tensor, levels: int) -> Tensor:
        forms = (next(self._forms(tensor, statement, levels), statement) for statement in tensor.statements)
        return self.put(tensor.with_statements(forms))

    def _forms(self, tensor: Tensor, statement: Statement, levels: int) -> Iterator[Statement]:
        """The statement as a reader of running totals, along each index that allows it."""
        for index in statement.reduced if levels else ():
            coefficient, term, others = 1.0, statement.body, []
            if tensor.reduction is Reduction.SUM:
                coefficient, product = split_coefficient(term)
                term = product_of([factor for factor in factors_of(product) if index in factor[0].indices])
                others = [factor for factor in factors_of(product) if index not in factor[0].indices]
            own = [condition for condition in statement.conditions if index in condition.indices]
            links = [condition for condition in own if not condition.indices <= term.indices | {index}]
            if len(links) != 1 or self.estimates.trips(statement)[index] <= SHORT:
                continue
            terms = Statement((), statement.indices, tuple(c for c in own if c is not links[0]), term)
            if found := self._total(tensor, statement, terms, index, links[0], levels):
                total, nonempty = found
                rest = (condition for condition in statement.conditions if condition not in own)
                indices = tuple(other for other in statement.indices if other is not index)
                body = coefficient * product_of([(total, False), *others])
                reader = Statement(statement.subscripts, indices, tuple(rest), body).where(nonempty)
                yield tidied(reader, self.facts) or reader

    def _total(
        self, tensor: Tensor, statement: Statement, terms: Statement, index: Index, link: Expr, levels: int
    ) -> tuple[Expr, Expr] | None:
        """The total of the terms up to where `link` cuts them off, and the condition that there are any."""
        is_inequality = isinstance(link, Apply) and link.op == "ge0"
        slope, rest = solve_for(index, link.args[0]) if is_inequality else (0, link)
        if abs(slope) != 1 or any(condition.has_reads for condition in statement.conditions):
            return None
        kept = [other for other in statement.indices if other in terms.body.indices and other is not index]
        try:
            ends = {each: extent_of(each, statement.indices, statement.conditions) for each in (*kept, index)}
        except UnboundedError:
            return None
        if any(c.indices != {index} or not isinstance(c, Apply) or c.op != "ge0" for c in terms.conditions):
            return None
        at = tuple(each - lower for each, (lower, _) in ends.items())
        shape = tuple(maximum(0, upper - lower) for lower, upper in ends.values())
        step, length = -slope, shape[-1]
        cut = step * rest - ends[index][0]
        last = (*at[:-1], minimum(cut, length - 1) if step > 0 else maximum(cut, 0))

        total = self.helper(f"{tensor.name}_running", shape, Kind.REAL, reduction=tensor.reduction)
        here = fresh_indices(total.rank)
        carry = elementwise(here, shape, total.read((*here[:-1], here[-1] - step)))
        carry = carry.where(in_range(here[-1] - step, length))
        own = replace(terms, subscripts=at, indices=tuple(ends)).where(inside(at, shape))
        value: Expr = total.read(last)
        if self.single and tensor.reduction is Reduction.SUM:
            carry = carry.where(negate(equal((here[-1] + (step < 0)) % BLOCK, 0)))
            value += self._earlier_blocks(total, step, levels).read((*last[:-1], last[-1] // BLOCK))
        self.put(total.with_statements([own, carry]))
        return value, in_range(last[-1], length)

    def _earlier_blocks(self, total: Tensor, step: int, levels: int) -> Tensor:
        """For each block of a total that starts anew in each, the sum of those before it."""
        *others, block, earlier = fresh_indices(total.rank + 1)
        shape = (*total.shape[:-1], ceildiv(total.shape[-1], BLOCK))
        end = total.read((*others, BLOCK * earlier + (BLOCK - 1) * (step > 0)))
        sums = replace(elementwise((*others, block), shape, end), indices=(*others, block, earlier))
        sums = sums.where(in_range(earlier, shape[-1]), less(step * earlier, step * block))
        return self.define(self.helper(f"{total.name}_before", shape, Kind.REAL, sums), levels - 1)
