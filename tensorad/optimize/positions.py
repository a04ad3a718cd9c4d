"""The least or greatest index that passes a test, as in argmax, found in floating point, which has vector code.

    first = min_{k | x[k] == best} k    becomes    t = min_{k | x[k] == best} float(k);  first = int(t)

It is used only where floating point holds every index exactly.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from tensorad.ir.build import all_of, apply, at_most, call, less, negate, to_float
from tensorad.ir.expr import Const, Expr, Index, Kind
from tensorad.ir.loops import UnboundedError, extent_of
from tensorad.ir.order import recurrent_tensors
from tensorad.ir.program import Program, Reduction, Statement, Tensor, elementwise, fresh_indices
from tensorad.optimize.draft import Draft

EXACT_IN_SINGLE = 2**24  # no loop is long enough to pass the same limit of double precision


def positions_as_reals(program: Program, single: bool) -> Program:
    draft, recurrences = Draft(program), recurrent_tensors(program)

    def in_reals(tensor: Tensor, statement: Statement) -> Iterator[Statement]:
        if (upper := _end_of_search(statement)) is None:
            yield statement
            return
        exact = at_most(upper, EXACT_IN_SINGLE) if single else all_of()
        terms = replace(statement, body=to_float(statement.body)).where(exact)
        real = draft.helper(f"{tensor.name}_real", tensor.shape, Kind.REAL, terms, reduction=tensor.reduction)
        at = fresh_indices(tensor.rank)
        found = less(call("abs", real.read(at)), math.inf)
        yield elementwise(at, tensor.shape, apply("int", real.read(at))).where(found)
        yield statement.where(negate(exact))

    for tensor in program.defined:
        searches = tensor.kind is Kind.INT and tensor.reduction in (Reduction.MIN, Reduction.MAX)
        if searches and tensor.name not in recurrences:
            draft.put(tensor.with_statements(new for old in tensor.statements for new in in_reals(tensor, old)))
    return draft.finish()


def _end_of_search(statement: Statement) -> Expr | None:
    """If the statement gives an index that runs from 0, and tests real values."""
    index = statement.body
    if not (isinstance(index, Index) and statement.is_gather and any(r.kind is Kind.REAL for r in statement.reads)):
        return None
    try:
        lower, upper = extent_of(index, statement.indices, [c for c in statement.conditions if not c.has_reads])
    except UnboundedError:
        return None
    return upper if lower is Const(0) else None
