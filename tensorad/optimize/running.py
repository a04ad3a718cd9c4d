"""Running totals, in one pass instead of one for each element.

    Y[i] += w[i]*x[k] for k <= i    becomes    R[k] = x[k] + R[k-1];  Y[i] += w[i]*R[i]

The same goes for a running maximum, minimum or product, and for totals from the far end, as the adjoint's are.
`keys` finds the sums that can be run although their terms depend on `i`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from tensorad.ir.build import ceildiv, equal, in_range, maximum, minimum, negate, split_coefficient
from tensorad.ir.delta import tidied
from tensorad.ir.expr import Apply, Const, Expr, Index, Kind
from tensorad.ir.loops import UnboundedError, extent_of, solve_for
from tensorad.ir.order import recurrent_tensors
from tensorad.ir.program import Program, Reduction, Statement, Tensor, elementwise, fresh_indices, inside
from tensorad.optimize.draft import Draft
from tensorad.optimize.estimate import SHORT, Estimates
from tensorad.optimize.factor import factors_of, product_of
from tensorad.optimize.keys import Key, keys

BLOCK = 128  # terms that a float32 total takes before it starts anew
LEVELS = 3  # of such blocks

Element = Sequence[Expr]
Move = Callable[[Expr, Element, Element], Expr]  # a total at one element, as part of the total at a later one


def running_totals(program: Program, estimates: Estimates, single: bool) -> Program:
    totals, recurrences = _Totals(program, estimates, single), recurrent_tensors(program)
    for tensor in program.defined:
        if tensor.kind is Kind.REAL and tensor.name not in recurrences:
            totals.define(tensor)
    return totals.finish()


class _Totals(Draft):
    def __init__(self, program: Program, estimates: Estimates, single: bool) -> None:
        super().__init__(program)
        self.estimates, self.single = estimates, single

    def define(self, tensor: Tensor) -> None:
        self.put(tensor.with_statements(next(self._forms(tensor, each), each) for each in tensor.statements))

    def _forms(self, tensor: Tensor, statement: Statement) -> Iterator[Statement]:
        """The statement as a reader of running totals, along each index that allows it."""
        for index in statement.reduced:
            yield from self._readers(tensor, statement, index, None)
            if tensor.reduction is Reduction.SUM:
                for key, rest in keys(self.original, statement, index):
                    yield from self._readers(tensor, rest, index, key)

    def _readers(self, tensor: Tensor, statement: Statement, index: Index, key: Key | None) -> Iterator[Statement]:
        coefficient, term, others = 1.0, statement.body, []
        if tensor.reduction is Reduction.SUM:
            coefficient, product = split_coefficient(term)
            term = product_of([factor for factor in factors_of(product) if index in factor[0].indices])
            others = [factor for factor in factors_of(product) if index not in factor[0].indices]
        spanned = term.indices | {index} | (key.value.indices if key else frozenset())
        own = [condition for condition in statement.conditions if index in condition.indices]
        links = [condition for condition in own if not condition.indices <= spanned]
        if len(links) != 1 or self.estimates.trips(statement)[index] <= SHORT:
            return
        kept = (other for other in statement.indices if other in spanned and other is not index)
        terms = Statement((), (*kept, index), tuple(c for c in own if c is not links[0]), term)
        if not (found := _laid_out(statement, terms, links[0])):
            return
        terms, shape, step, last = found

        rest = tuple(condition for condition in statement.conditions if condition not in own)
        indices = tuple(other for other in statement.indices if other is not index)

        def reading(total: Expr) -> Statement:
            body = coefficient * product_of([(total, False), *others])
            return Statement(statement.subscripts, indices, rest, body).where(in_range(last[-1], shape[-1]))

        name = f"{tensor.name}_running"
        if key is None:
            reader = reading(self._scan(name, tensor.reduction, terms, shape, step)(last))
        else:
            extreme = self._scan(f"{name}_key", key.extreme, replace(terms, body=key.ranked), shape, step)
            terms = replace(terms, body=key.moved(term, key.value, extreme(terms.subscripts)))
            total = self._scan(
                name, tensor.reduction, terms, shape, step, lambda v, old, new: key.moved(v, extreme(old), extreme(new))
            )
            reader = key.read(reading(total(last)), extreme(last))
        yield tidied(reader, self.facts) or reader

    def _scan(
        self,
        name: str,
        reduction: Reduction,
        terms: Statement,
        shape: Element,
        step: int,
        move: Move = lambda total, old, new: total,
        levels: int = LEVELS,
    ) -> Callable[[Element], Expr]:
        """Defines the totals along the last axis, and gives a way to read them."""
        total, length = self.helper(name, shape, Kind.REAL, reduction=reduction), shape[-1]
        *others, here = at = fresh_indices(total.rank)
        before = (*others, here - step)
        carry = elementwise(at, shape, move(total.read(before), before, at)).where(in_range(before[-1], length))
        is_short = isinstance(length, Const) and length.value.real <= BLOCK
        if is_short or not (self.single and reduction is Reduction.SUM and levels):
            return self.put(total.with_statements([terms, carry])).read
        self.put(total.with_statements([terms, carry.where(negate(equal((here + (step < 0)) % BLOCK, 0)))]))

        def end(block: Element) -> Element:
            return (*block[:-1], BLOCK * block[-1] + (BLOCK - 1) * (step > 0))

        def start(block: Element) -> Element:
            return (*block[:-1], BLOCK * block[-1] if step > 0 else minimum(BLOCK * block[-1] + BLOCK, length) - 1)

        blocks = (*shape[:-1], ceildiv(length, BLOCK))
        ended = (*shape[:-1], length // BLOCK) if step > 0 else blocks
        ends = elementwise(at, ended, total.read(end(at)))
        coarse = self._scan(name, reduction, ends, ended, step, lambda v, a, b: move(v, end(a), end(b)), levels - 1)
        entering = elementwise(at, blocks, move(coarse(before), end(before), start(at)))
        earlier = self.helper(f"{name}_before", blocks, Kind.REAL, entering.where(in_range(before[-1], ended[-1])))

        def read(element: Element) -> Expr:
            block = (*element[:-1], element[-1] // BLOCK)
            return total.read(element) + move(earlier.read(block), start(block), element)

        return read


def _laid_out(statement: Statement, terms: Statement, link: Expr) -> tuple[Statement, Element, int, Element] | None:
    """The terms as elements of a tensor, its shape, the direction along its last axis, and where `link` cuts that."""
    index = terms.indices[-1]
    is_inequality = isinstance(link, Apply) and link.op == "ge0"
    slope, rest = solve_for(index, link.args[0]) if is_inequality else (0, link)
    if abs(slope) != 1 or any(condition.has_reads for condition in statement.conditions):
        return None
    if any(c.indices != {index} or not isinstance(c, Apply) or c.op != "ge0" for c in terms.conditions):
        return None
    try:
        ends = {each: extent_of(each, statement.indices, statement.conditions) for each in terms.indices}
    except UnboundedError:
        return None
    at = tuple(each - lower for each, (lower, _) in ends.items())
    shape = tuple(maximum(0, upper - lower) for lower, upper in ends.values())
    step = -slope
    cut = step * rest - ends[index][0]
    last = (*at[:-1], minimum(cut, shape[-1] - 1) if step > 0 else maximum(cut, 0))
    return replace(terms, subscripts=at).where(inside(at, shape)), shape, step, last
