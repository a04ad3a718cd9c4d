"""Choosing, for each statement, between scattering and gathering.

A scatter with overlapping writes cannot be vectorised or threaded, so its delta is solved:

    dX[i+k] += dY[i]*W[k]      becomes    dX[j] += dY[j-k]*W[k]
    dX[2*i+k] += dY[i]*W[k]    becomes    dX[2*q+r] += dY[q-k]*W[2*k+r]

Writes that depend on data stay scatters, and so do those that never overlap, such as a diagonal.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tensorad.ir.build import all_of, conjuncts, in_range, linear_form, select, split_coefficient, total, when
from tensorad.ir.delta import gather, is_solved, natural_indices, tidied
from tensorad.ir.domain import implies
from tensorad.ir.expr import Apply, Const, Expr, Index, Kind, Variable, postorder, reads, substitute
from tensorad.ir.loops import solve_for
from tensorad.ir.order import recurrent_tensors
from tensorad.ir.program import Program, Reduction, Statement, Tensor, fresh_name
from tensorad.optimize.estimate import SHORT, Estimates, cost
from tensorad.optimize.hoist import stays_in_order
from tensorad.optimize.temporaries import Temporaries, is_bound
from tensorad.schedule.shape import constant_extents
from tensorad.schedule.tree import identity

WORTH_STORING = 4  # operations and loads that storing a term saves
MOSTLY = 0.8
MAX_RESIDUES = 9
MAX_MERGED, BATCH = 64, 12  # more statements than the first are merged in batches of the second


def choose_forms(program: Program, time_axes: Mapping[str, Sequence[int]], estimates: Estimates) -> Program:
    """`time_axes` are those along which recurrences step; they always end up with a bare index."""
    program = _store_shifted_terms(program, estimates).map_statements(_along_bands)
    program = program.map_statements(lambda tensor, statement: _separate_products(tensor, statement, estimates))

    def reformed(tensor: Tensor) -> Tensor:
        forms = [
            _with_tests_in_body(tensor, _within_bounds(tensor, _relative(tensor, form, time_axes), program.facts))
            for statement in tensor.statements
            for form in _forms(tensor, statement, time_axes.get(tensor.name, ()), program.facts, estimates)
        ]
        length = MAX_MERGED if len(forms) <= MAX_MERGED else BATCH
        batches = (forms[start : start + length] for start in range(0, len(forms), length))
        merged = (s for batch in batches for s in _merge_pointwise(tensor, batch, program.facts, estimates))
        if tensor.name in time_axes:
            return tensor.with_statements(merged)
        return tensor.with_statements(_by_records(statement, program.facts, estimates) for statement in merged)

    return program.with_tensors(map(reformed, program.defined))


def _along_bands(_tensor: Tensor, statement: Statement) -> Iterator[Statement]:
    """A sum over i-3 <= j <= i+3 is one over j-i: a short loop with constant bounds, which leaves i to the vectors."""
    for index in statement.reduced:
        for other in statement.indices:
            band = [c for c in statement.conditions if c.indices == {index, other} and not c.has_reads]
            if other is not index and band:
                skewed = replace(statement, conditions=tuple(band)).substitute({index: index + other})
                if index in constant_extents([index], skewed.conditions):
                    if index not in constant_extents([index], statement.conditions):
                        statement = statement.substitute({index: index + other})
                    break
    yield statement


def _separate_products(tensor: Tensor, statement: Statement, estimates: Estimates) -> Iterator[Statement]:
    """A large dX*W + X*dW runs as two matrix products, so that each has the registers and a panel to itself."""
    body, own = statement.body, set(statement.indices)
    if tensor.reduction is Reduction.SUM and statement.reduced and isinstance(body, Apply) and body.op == "add":
        long = {index for index, trips in estimates.trips(statement).items() if trips > SHORT}
        products = all(term.indices >= own and cost(term) == 1 for term in body.args)
        if products and len(long) > 2 and not any(read.indices >= long for read in reads(body)):
            yield from (replace(statement, body=term) for term in body.args)
            return
    yield statement


def _is_shifted(subscript: Expr) -> bool:
    if isinstance(subscript, Index) or not subscript.indices or subscript.has_reads:
        return False
    terms = [(term, c) for term, c in linear_form(subscript)[0].items() if term.indices]
    return not (len(terms) == 1 and isinstance(terms[0][0], Index) and abs(terms[0][1]) > 1)


def _store_shifted_terms(program: Program, estimates: Estimates) -> Program:
    """In a stencil's adjoint one term goes to several neighbours. Stored, it is not computed anew for each of them."""
    temporaries, recurrences = Temporaries(program, estimates), recurrent_tensors(program)
    uses = Counter(node for _, statement in program.statements() for node in postorder(statement.body))
    stored: dict[tuple[Expr, ...], dict[Expr, Expr]] = {}

    def with_term_stored(tensor: Tensor, statement: Statement) -> Iterator[Statement]:
        known = stored.setdefault(statement.conditions, {})
        term = split_coefficient(statement.body)[1]
        if tensor.name in recurrences and not stays_in_order(tensor, statement, term, recurrences):
            yield statement
            return
        if any(map(_is_shifted, statement.subscripts)) and term not in known and term.kind is Kind.REAL:
            rest = substitute(term, known)
            saved = (cost(rest) + len(reads(rest)) - 1) * (uses[term] - 1)
            # A term that wraps around has no halo, and so costs a whole pass over memory.
            wraps = any(
                not isinstance(t, Variable) for s in statement.subscripts for t in linear_form(s)[0] if t.indices
            )
            if saved >= WORTH_STORING * (4 if wraps else 1) and (part := temporaries.part(statement, term)):
                known[term] = temporaries.store(part)
        yield statement.substitute(known)

    # Twice, so that the statements before the one that stores a term read it too.
    return temporaries.added_to(program.map_statements(with_term_stored).map_statements(with_term_stored))


def _forms(
    tensor: Tensor, statement: Statement, time_axes: Sequence[int], facts: tuple[Expr, ...], estimates: Estimates
) -> list[Statement]:
    wanted, residues = set(time_axes), {}
    for axis in range(tensor.rank):
        if axis not in wanted and _is_shifted(statement.subscripts[axis]):
            if (split := _split_by_residue(statement, axis, estimates)) is None:
                wanted.add(axis)
            else:
                statement, own = split
                residues.update(own)
    cases = [statement]
    if 1 < math.prod(residues.values()) <= MAX_RESIDUES:  # each then has loops of constant length
        others = [index for index in statement.indices if index not in residues]
        values = itertools.product(*(map(Const, range(stride)) for stride in residues.values()))
        each = (tidied(statement.substitute(dict(zip(residues, at, strict=True)), others), facts) for at in values)
        cases = [case for case in each if case is not None]
    return [form for case in cases for form in _gathered(tensor, case, wanted, time_axes, facts)]


def _gathered(
    tensor: Tensor, statement: Statement, wanted: set[int], time_axes: Sequence[int], facts: tuple[Expr, ...]
) -> list[Statement]:
    if not wanted:
        return [statement]
    # The axes that are bare already are named too, so that their indices are not solved for.
    bare = {axis for axis, s in enumerate(statement.subscripts) if isinstance(s, Index)}
    bare = {axis for axis in bare if statement.subscripts.count(statement.subscripts[axis]) == 1}
    solved = on_axes(tensor, statement, wanted | bare, facts)
    return solved if all(map(is_solved, solved)) else on_axes(tensor, statement, set(time_axes), facts)


def on_axes(tensor: Tensor, statement: Statement, axes: set[int], facts: tuple[Expr, ...]) -> list[Statement]:
    """The statement with distinct bare indices on these axes."""
    targets = [index if axis in axes else None for axis, index in enumerate(natural_indices(statement))]
    return gather(statement, tensor.shape, facts, targets) if axes else [statement]


def _split_by_residue(
    statement: Statement, axis: int, estimates: Estimates
) -> tuple[Statement, dict[Index, int]] | None:
    """In s*i + k with i the longest index, k = s*k' + r and i = q - k' make it s*q + r, for r below s."""
    subscript, trips = statement.subscripts[axis], estimates.trips(statement)
    coefficients = {index: solve_for(index, subscript)[0] for index in statement.indices if index in subscript.indices}
    elsewhere = {index for other, s in enumerate(statement.subscripts) if other != axis for index in s.indices}
    if len(coefficients) < 2 or not all(coefficients.values()) or not elsewhere.isdisjoint(coefficients):
        return None
    long = max(coefficients, key=trips.__getitem__)
    stride, short = coefficients[long], next((i for i, c in coefficients.items() if abs(c) == 1), None)
    if stride < 2 or short is None:
        return None
    sign, rest = solve_for(short, subscript - stride * long)
    if implies(statement.conditions, in_range(subscript - stride * long, Const(stride))) and len(coefficients) == 2:
        return statement, {}
    residue = Index(fresh_name("r", {index.name for index in statement.indices}))
    change = {short: sign * (stride * short + residue - rest), long: long - short}
    indices = [index for index in statement.indices if index is not long]
    position = statement.indices.index(long)
    split = statement.substitute(change, (*indices[:position], residue, long, *indices[position:]))
    return split.where(in_range(residue, Const(stride))), {residue: stride}


def _by_records(statement: Statement, facts: tuple[Expr, ...], estimates: Estimates) -> Statement:
    """Y[j] = X[j//2] is Y[2*q+r] = X[q], whose loads are whole vectors or single elements, but not gathers."""
    last = postorder(*(read.args[-1] for read in statement.reads if read.args))
    divisions = {n.args for n in last if isinstance(n, Apply) and n.op in ("floordiv", "mod")}
    for index in statement.reduced or statement.subscripts[-1:]:
        match [args for args in divisions if index in args[0].indices]:
            case [(Index() as dividend, Const(length))] if dividend is index:
                if estimates.trips(statement)[dividend] > max(SHORT, 2 * length):
                    field = Index(fresh_name("r", {each.name for each in statement.indices}))
                    change = {index // length: index, index % length: field, index: length * index + field}
                    records = statement.substitute(change, (*statement.indices, field))
                    return tidied(records.where(in_range(field, Const(length))), facts) or statement
    return statement


def _relative(tensor: Tensor, statement: Statement, time_axes: Mapping[str, Sequence[int]]) -> Statement:
    """In a statement that runs only at t == T-1, u[T-1] is u[t], which lets u keep just a window of steps."""
    steps = [statement.subscripts[axis] for axis in time_axes.get(tensor.name, ())[:1]]
    if not steps:
        return statement
    pins = (
        c.args[0] for c in statement.conditions if isinstance(c, Apply) and c.op == "eq0" and c.indices == set(steps)
    )
    moved = {}
    for zero in pins:
        for read in (read for read in statement.reads if read.tensor in time_axes):
            axis = time_axes[read.tensor][0]
            if isinstance((step := read.args[axis] + zero) - steps[0], Const):
                moved[read] = read.with_args([*read.args[:axis], step, *read.args[axis + 1 :]])
    return statement.substitute(moved)


def _within_bounds(tensor: Tensor, statement: Statement, facts: tuple[Expr, ...]) -> Statement:
    """Says so if a write can fall outside the tensor, and bounds the indices on the left without the reduced ones."""
    inside = conjuncts(tensor.contains(statement.subscripts))
    reduced = statement.reduced
    known = (*facts, *(condition for condition in statement.conditions if condition.indices.isdisjoint(reduced)))
    return statement.where(*(condition for condition in inside if not implies(known, condition)))


def _with_tests_in_body(tensor: Tensor, statement: Statement) -> Statement:
    """A test of values that no loop could skip becomes a selection, so that statements with one domain can fuse."""
    if tensor.reduction is Reduction.FAULT:
        statement = replace(statement, body=Const(1))
    tests = [c for c in statement.conditions if not is_bound(c) and c.indices.issuperset(statement.indices)]
    if not tests:
        return statement
    others = tuple(condition for condition in statement.conditions if condition not in tests)
    return replace(statement, conditions=others, body=select(all_of(*tests), statement.body, identity(tensor)))


def _merge_pointwise(
    tensor: Tensor, statements: list[Statement], facts: tuple[Expr, ...], estimates: Estimates
) -> list[Statement]:
    """Statements without a reduction become one, which writes each element once, with a border of zeros if need be."""
    pointwise = [s for s in statements if s.is_gather and not s.reduced]
    if tensor.reduction is not Reduction.SUM or tensor.kind is Kind.BOOL or not pointwise:
        return statements
    boxed = all(len(c.indices) <= 1 and not c.has_reads for s in pointwise for c in s.conditions)
    whole = boxed and max(map(estimates.work, pointwise)) >= MOSTLY * estimates.elements(tensor)
    if len(pointwise) == 1 and not whole:
        return statements
    first = pointwise[0]
    indices = [index for index in first.subscripts if isinstance(index, Index)]
    alike = [s.substitute(dict(zip(s.subscripts, indices, strict=True)), indices) for s in pointwise]
    box = (*facts, tensor.contains(indices))
    common = [c for c in first.conditions if all(implies(box if whole else (*facts, *s.conditions), c) for s in alike)]
    terms = (when(all_of(*(c for c in s.conditions if c not in common)), s.body) for s in alike)
    merged = Statement(first.subscripts, tuple(indices), (), total(terms)).where(tensor.contains(indices), *common)
    rest = [statement for statement in statements if statement not in pointwise]
    return rest if (plain := tidied(merged, facts)) is None else [*rest, plain]
