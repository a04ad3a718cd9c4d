"""Writes MEAN, LOGSUMEXP, ARGMAX and ARGMIN in terms of the core reductions."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import reduce

from tensorad.ir.build import all_of, any_of, call, conjuncts, equal, less, maximum, mul, negate, select, to_float, when
from tensorad.ir.domain import assuming
from tensorad.ir.expr import Const, Expr, Index, Kind
from tensorad.ir.loops import UnboundedError, loop_nest
from tensorad.ir.program import Program, Reduction, Statement, Tensor, elementwise, fresh_indices
from tensorad.optimize.draft import Draft
from tensorad.optimize.softmax import shared_exponentials

_NO_WINNER = 2**62  # above any index, and below the identity of an integer MIN


def expand(program: Program) -> Program:
    pending = [tensor for tensor in program.defined if tensor.reduction in _EXPANSIONS]
    if not pending:
        return program
    draft = Draft(program)
    for tensor in pending:
        (statement,) = tensor.statements or (_over_nothing(tensor),)
        at = _element_indices(statement)
        definition = elementwise(at, tensor.shape, _EXPANSIONS[tensor.reduction](draft, tensor, statement, at))
        draft.put(replace(tensor, reduction=Reduction.SUM, statements=(definition,)))
    return draft.finish()


def _over_nothing(tensor: Tensor) -> Statement:
    *at, term = fresh_indices(tensor.rank + 1)
    return Statement(tuple(at), (*at, term), (Const(False),), Const(0.0))


def _element_indices(statement: Statement) -> tuple[Index, ...]:
    own = tuple(subscript for subscript in statement.subscripts if isinstance(subscript, Index))
    return own if statement.is_gather else fresh_indices(len(statement.subscripts))


def _mean(draft: Draft, tensor: Tensor, statement: Statement, at: tuple[Index, ...]) -> Expr:
    """mean_k x[k] = sum_k x[k] / sum_k 1."""
    terms = replace(statement, body=to_float(statement.body))
    total = draft.helper(f"{tensor.name}_sum", tensor.shape, tensor.kind, terms)
    count = _box_volume(tensor, statement, draft.facts)
    if count is None:
        ones = replace(statement, body=Const(1.0))
        count = draft.helper(f"{tensor.name}_count", tensor.shape, Kind.REAL, ones).read(at)
    return total.read(at) / count


def _box_volume(tensor: Tensor, statement: Statement, facts: tuple[Expr, ...]) -> Expr | None:
    """The number of terms of one element, if no reduced index narrows another."""
    reduced = frozenset(statement.reduced)
    inner = [condition for condition in statement.conditions if condition.indices & reduced]
    if not statement.is_gather or any(len(condition.indices & reduced) > 1 for condition in inner):
        return None
    try:
        loops, filters = loop_nest(statement.reduced, inner)
    except UnboundedError:
        return None
    if filters:
        return None
    known = conjuncts(*facts, tensor.contains(statement.subscripts))
    volume = reduce(mul, (to_float(maximum(0, loop.upper - loop.lower)) for loop in loops), to_float(1))
    outer = all_of(*(condition for condition in statement.conditions if condition not in inner))
    return assuming(known, select(outer, volume, 0.0))


def _logsumexp(draft: Draft, tensor: Tensor, statement: Statement, at: tuple[Index, ...]) -> Expr:
    """logsumexp_k x[k] = m + log(sum_k exp(x[k] - m)), where m is the greatest term, held constant.

    An infinite m is not subtracted. If all terms are -inf the sum is 0 and counts as 1, so that the derivative is 0.
    """
    terms = replace(statement, body=to_float(statement.body))
    real = replace(terms, body=call("real", terms.body))
    greatest = draft.helper(f"{tensor.name}_max", tensor.shape, Kind.REAL, real, reduction=Reduction.MAX)
    top = greatest.read(at)
    held = call("stop_gradient", top)
    finite = elementwise(at, tensor.shape, select(less(call("abs", top), math.inf), held, 0.0))
    shift = draft.helper(f"{tensor.name}_shift", tensor.shape, Kind.REAL, finite)
    shifted = shared_exponentials(draft, tensor, terms, shift)
    total = draft.helper(f"{tensor.name}_sum", tensor.shape, tensor.kind, shifted).read(at)
    return held + call("log", total + when(equal(top, -math.inf), 1.0))


def _first_winner(draft: Draft, tensor: Tensor, statement: Statement, at: tuple[Index, ...]) -> Expr:
    """argmax_k x[k] = min_{k | x[k] == max_j x[j]} k. As in NumPy, a NaN wins. An empty range gives 0."""
    (index,) = statement.reduced
    terms = draft.stored_terms(tensor, statement)
    kind = max(terms.body.kind, Kind.INT)
    reduction = Reduction.MAX if tensor.reduction is Reduction.ARGMAX else Reduction.MIN
    numbers = replace(terms, body=select(terms.body, 1, 0)) if terms.body.kind is Kind.BOOL else terms
    best = draft.helper(f"{tensor.name}_{reduction.value}", tensor.shape, kind, numbers, reduction=reduction)
    wins = any_of(equal(numbers.body, best.read(statement.subscripts)), negate(equal(numbers.body, numbers.body)))
    winners = replace(statement.where(wins), body=index)
    first = draft.helper(f"{tensor.name}_first", tensor.shape, Kind.INT, winners, reduction=Reduction.MIN).read(at)
    return select(less(first, _NO_WINNER), first, 0)


_EXPANSIONS: dict[Reduction, Callable[[Draft, Tensor, Statement, tuple[Index, ...]], Expr]] = {
    Reduction.MEAN: _mean,
    Reduction.LOGSUMEXP: _logsumexp,
    Reduction.ARGMAX: _first_winner,
    Reduction.ARGMIN: _first_winner,
}
