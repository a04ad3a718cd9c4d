"""Summing a recurrence's distant past for a block of steps at once.

    S[t,m] += C[t,k]*Y[k,m] for k < t    becomes    F[t,r,m] += C[t+r,k]*Y[k,m] for k < t, at every 24th step,
                                                    S[t,m] += F[t-t%24,t%24,m], and the terms with t-t%24 <= k < t

A step alone reads all of Y for one product with each element. A block is a matrix product, as in a blocked Cholesky
factorisation or triangular solve.
"""

from __future__ import annotations

from collections.abc import Iterator

from tensorad.ir.build import at_most, is_zero, less
from tensorad.ir.delta import tidied
from tensorad.ir.domain import is_affine
from tensorad.ir.expr import Apply, Const, Expr, Index, Kind
from tensorad.ir.order import Recurrence, evaluation_order
from tensorad.ir.program import Program, Reduction, Statement, Tensor, fresh_indices, inside
from tensorad.optimize.draft import Draft
from tensorad.optimize.estimate import SHORT, Estimates

BLOCK = 24  # steps; a multiple of the usual heights of register tiles


def block_histories(program: Program, estimates: Estimates) -> Program:
    """For a program whose statements have a bare index on their time axes."""
    draft = Draft(program)
    for recurrence in (step for step in evaluation_order(program) if isinstance(step, Recurrence)):
        for tensor in map(program.tensors.__getitem__, recurrence.axes):
            forms = [new for old in tensor.statements for new in _blocked(draft, recurrence, tensor, old, estimates)]
            draft.put(tensor.with_statements(forms))
    return draft.finish()


def _past_index(recurrence: Recurrence, step: Expr, statement: Statement, estimates: Estimates) -> Index | None:
    """The index that runs over earlier steps, if those are many and the next steps read the same matrix of them."""
    own = [read for read in statement.reads if read.tensor in recurrence.axes]
    times = {read.args[recurrence.axes[read.tensor]] for read in own}
    if len(times) != 1 or not isinstance(past := times.pop(), Index) or past is step:
        return None
    trips = estimates.trips(statement)
    long = {index for index in statement.indices if trips[index] > SHORT}
    shared = any(step not in read.indices and len(read.indices & long) > 1 for read in statement.reads)
    return past if shared and trips[past] > 4 * BLOCK and step in long else None


def _blocked(
    draft: Draft, recurrence: Recurrence, tensor: Tensor, statement: Statement, estimates: Estimates
) -> Iterator[Statement]:
    axis = recurrence.axes[tensor.name]
    step = statement.subscripts[axis]
    is_plain = statement.is_gather and all(is_affine(c) and not c.has_reads for c in statement.conditions)
    is_sum = tensor.reduction is Reduction.SUM and tensor.kind is Kind.REAL and bool(statement.reduced)
    if not (is_plain and is_sum) or (past := _past_index(recurrence, step, statement, estimates)) is None:
        yield statement
        return
    sign = -1 if recurrence.descending else 1
    lag = (tensor.shape[axis] - 1 - step if recurrence.descending else step) % BLOCK
    start, (ahead,) = step - sign * lag, fresh_indices(1, statement.indices)
    others = [n for n in range(tensor.rank) if n != axis]
    at = [statement.subscripts[n] for n in others]
    shape = (tensor.shape[axis], Const(BLOCK), *(tensor.shape[n] for n in others))

    later = statement.where(tensor.contains(statement.subscripts)).substitute({step: step + sign * ahead})
    distant = Statement((step, ahead, *at), (ahead, *statement.indices), later.conditions, later.body)
    distant = distant.where(inside(distant.subscripts, shape), is_zero(lag), less(sign * past, sign * step))
    total = draft.helper(f"{tensor.name}_past", shape, Kind.REAL, distant).read((start, lag, *at))

    written = tuple(index for index in statement.indices if index in statement.subscripts)
    own = tuple(condition for condition in statement.conditions if condition.indices.issubset(written))
    yield Statement(statement.subscripts, written, own, total).where(tensor.contains(statement.subscripts))
    if recent := tidied(statement.where(at_most(sign * start, sign * past)), draft.facts):
        yield recent


def period(statement: Statement) -> int:
    """Once in how many steps of the loops around it a statement runs."""
    for condition in statement.conditions:
        match condition:
            case Apply("eq0", (Apply("mod", (_, Const(steps))),)) if condition.indices.isdisjoint(statement.indices):
                return int(steps)
    return 1
