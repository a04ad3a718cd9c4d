"""The steps from a read to its adjoint: the system `A·α = β`, its Smith form, its solutions, and their loop bounds.

The adjoint of a read `X[A·α + c]` adds, into each element of dX, the terms of all α that read that element.
"""

from __future__ import annotations

import textwrap
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from tensorad.emit.formula import expression_text, statement_text
from tensorad.emit.notation.bounds import split_conditions, stated_loops
from tensorad.integer.smith import Matrix, smith_form
from tensorad.ir.build import TRUE, affine, all_of
from tensorad.ir.delta import gather, smith_solution
from tensorad.ir.expr import Expr, Index, Kind, Read, reads
from tensorad.ir.loops import solve_for
from tensorad.ir.order import guarded_reads, tensor_components
from tensorad.ir.program import Program, Statement, fresh_indices
from tensorad.optimize.simplify import simplify

Step = tuple[str, str]


def explain(program: Program, wrt: Collection[str]) -> str:
    """For each read of a tensor that depends on the inputs `wrt`, in a program with no `diff` left."""
    program = simplify(program).without_checks()
    active = set(wrt)
    sections = []
    for names in tensor_components(program):
        tensors = [program.tensors[name] for name in names]
        if any(not active.isdisjoint(tensor.dependencies) for tensor in tensors):
            active.update(tensor.name for tensor in tensors if tensor.kind >= Kind.REAL)
        for tensor in (tensor for tensor in tensors if tensor.name in active):
            for statement in tensor.statements:
                guards = guarded_reads(statement)
                found = [read for read in reads(statement.body) if read.tensor in active and read.args]
                sections += [statement_text(tensor, statement)] if found else []
                sections += (_section(read, _steps(program, statement.where(*guards[read]), read)) for read in found)
    return "\n\n".join(sections or ["No differentiated read has a subscript, so there is nothing to solve."]) + "\n"


def _section(read: Read, steps: Iterable[Step]) -> str:
    rows = (f"    {title:<12}" + textwrap.indent(text, " " * 16).removeprefix(" " * 16) for title, text in steps)
    return "\n".join([f"  read {expression_text(read)}", *rows])


def _steps(program: Program, statement: Statement, read: Read) -> Iterator[Step]:
    alpha, tensor = statement.indices, program.tensors[read.tensor]
    # The body lists α, so that solving the statement turns it into the solution.
    scatter = replace(statement, subscripts=read.args, body=Read("α", alpha))
    element = fresh_indices(tensor.rank, alpha)
    equations = [f"{expression_text(x)} == {index.name}" for x, index in zip(read.args, element, strict=True)]
    yield "element", f"{expression_text(tensor.read(element))}, read where {' and '.join(equations)}"

    matrix = tuple(tuple(solve_for(index, subscript)[0] for index in alpha) for subscript in read.args)
    offsets = [x - affine(zip(alpha, row, strict=True)) for x, row in zip(read.args, matrix, strict=True)]
    if any(subscript.has_reads for subscript in read.args):
        yield "system", "depends on data, so its equation stays as a condition, and runs as a scatter"
    elif any(offset.indices for offset in offsets):
        yield "system", "not linear as it stands: it is split into linear cases where that is possible"
    elif alpha:
        beta = [index - offset for index, offset in zip(element, offsets, strict=True)]
        yield from _linear_steps(matrix, alpha, beta)

    context = (*program.facts, tensor.contains(element))
    cases = gather(scatter, tensor.shape, program.facts, element)
    for case in cases:
        yield from _loop_steps(case, alpha, context)
    if not cases:
        yield "solution", "none: the read is never evaluated"


def _linear_steps(matrix: Matrix, alpha: Sequence[Index], beta: Sequence[Expr]) -> Iterator[Step]:
    smith = smith_form(matrix)
    diagonal = [[smith.divisors[r] if r == c < smith.rank else 0 for c in range(len(alpha))] for r in range(len(beta))]
    yield "system", f"A·α = β, with α = {_vector(alpha)} and β = {_vector(beta)}\n{_matrices(A=matrix)}"
    yield "Smith form", f"U·A·V = S, of rank {smith.rank}\n{_matrices(U=smith.left, V=smith.right, S=diagonal)}"

    free = [Index(f"z{n}") for n in range(1, len(alpha) - smith.rank + 1)]
    values, solvable = smith_solution(matrix, beta, free)
    yield "solvable", "always" if all_of(*solvable) is TRUE else f"if {expression_text(all_of(*solvable))}"
    lattice = f", for all integers {', '.join(index.name for index in free)}" if free else ""
    yield "lattice", f"α = V·(S⁻¹·U·β, z) = {_vector(values)}{lattice}"


def _loop_steps(case: Statement, alpha: Sequence[Index], context: Sequence[Expr]) -> Iterator[Step]:
    """The solution as it is printed: in the basis of the lattice that keeps most of the user's indices."""
    solved = [f"{i.name} = {expression_text(x)}" for i, x in zip(alpha, case.body.args, strict=True) if x is not i]
    yield "solution", ", ".join(solved) or "no index is determined"
    outer, inner = split_conditions(case.reduced, case.conditions, context)
    loops, guards = stated_loops(case.reduced, inner, (*context, outer))
    bounds = (f"{expression_text(each.lower)} <= {each.index.name} < {expression_text(each.upper)}" for each in loops)
    yield "loops", "\n".join(bounds) or "none"
    if (condition := all_of(outer, *guards)) is not TRUE:
        yield "where", expression_text(condition)


def _vector(entries: Iterable[Expr]) -> str:
    return f"({', '.join(map(expression_text, entries))})"


def _matrices(**matrices: Sequence[Sequence[int]]) -> str:
    """Side by side."""
    columns = []
    for name, rows in matrices.items():
        width = max(len(str(entry)) for row in rows for entry in row)
        lines = ["[" + " ".join(f"{entry:>{width}}" for entry in row) + "]" for row in rows]
        columns.append([f"{name} = {lines[0]}", *(f"    {line}" for line in lines[1:])])
    height = max(map(len, columns))
    padded = [column + [" " * len(column[0])] * (height - len(column)) for column in columns]
    return "\n".join("   ".join(parts).rstrip() for parts in zip(*padded, strict=True))
