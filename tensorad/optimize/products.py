"""A product as a recurrence, whose derivatives of any order are exact with zeros among the factors.

    p = prod_k x[k]    becomes    run[k] = x[k] * (run[k-1] if k > 0 else 1);  p = run[K-1] if K > 0 else 1

Nothing is ever divided by a factor.
"""

from __future__ import annotations

from dataclasses import replace
from functools import reduce

from tensorad.ir.build import all_of, at_most, conjuncts, floordiv, in_range, less, minimum, mul, select, to_float
from tensorad.ir.delta import gather, natural_indices
from tensorad.ir.domain import assuming
from tensorad.ir.expr import Apply, Expr, Index
from tensorad.ir.loops import solve_for
from tensorad.ir.program import Reduction, Statement, Tensor, elementwise, fresh_indices, inside
from tensorad.optimize.draft import Draft


def unroll_product(draft: Draft, tensor: Tensor) -> Tensor:
    at = natural_indices(tensor.statements[0]) if tensor.statements else fresh_indices(tensor.rank)
    known = conjuncts(*draft.facts, inside(at, tensor.shape))
    factors = []
    for statement in tensor.statements:
        for case in gather(statement, tensor.shape, draft.facts, at):
            spans = {index: draft.span(index, case) for index in case.indices}
            while case.reduced:
                case = _without_last_loop(draft, tensor, case, spans)
            factors.append(assuming(known, select(all_of(*case.conditions), to_float(case.body), 1.0)))
    definition = elementwise(at, tensor.shape, reduce(mul, factors, to_float(1)))
    return draft.put(replace(tensor, reduction=Reduction.SUM, statements=(definition,)))


def _without_last_loop(
    draft: Draft, tensor: Tensor, statement: Statement, spans: dict[Index, tuple[Expr, Expr]]
) -> Statement:
    """An upper bound only says where the running product is read, so `prod_{s <= t} x[s]` needs one for all `t`."""
    index = statement.reduced[-1]
    origin, length = spans[index]
    own = [condition for condition in statement.conditions if index in condition.indices]
    ends = {condition: end for condition in own if (end := _greatest_value(index, condition)) is not None}
    filters = [condition for condition in own if condition not in ends]
    needed = statement.body.indices.union(*(condition.indices for condition in filters))
    indices = (*(other for other in statement.indices if other in needed and other is not index), index)
    *outer, step = subscripts = tuple(each - spans[each][0] for each in indices)
    shape = [spans[each][1] for each in indices]
    box = conjuncts(inside(subscripts, shape))
    domain = [c for c in statement.conditions if c not in filters and c.indices <= set(indices)]

    running = draft.helper(f"{tensor.name}_running", shape, tensor.kind)
    factor = select(assuming(box, all_of(*filters)), to_float(statement.body), 1.0)
    body = select(less(0, step), running.read([*outer, step - 1]), 1.0) * factor
    draft.put(running.with_statements([Statement(subscripts, indices, conjuncts(*box, *domain), body)]))

    rest = [condition for condition in statement.conditions if condition not in own]
    last = assuming(rest, reduce(minimum, [*ends.values(), origin + length - 1])) - origin
    remaining = tuple(other for other in statement.indices if other is not index)
    bounds = (in_range(other - spans[other][0], spans[other][1]) for other in statement.reduced[:-1])
    value = select(at_most(0, last), running.read([*outer, last]), 1.0)
    return Statement(statement.subscripts, remaining, conjuncts(*rest, *bounds), value)


def _greatest_value(index: Index, condition: Expr) -> Expr | None:
    if isinstance(condition, Apply) and condition.op == "ge0":
        coefficient, rest = solve_for(index, condition.args[0])
        if coefficient < 0:
            return floordiv(rest, -coefficient)
    return None
