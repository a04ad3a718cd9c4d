"""The chain rule on links: a derivative matrix as a sum of terms `J[row(α), column(α)] += e(α)`.

    T[i] = a[i]*X[i+1]   and   Y[j] = b[j]*T[2*j]    give    J[j, 2*j+1] += b[j]*a[2*j]

Each path from an output to an input gives a term, and terms over the same points are added up.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from tensorad.errors import CompileError
from tensorad.ir.build import FALSE, conjuncts, equal
from tensorad.ir.delta import gather, natural_indices, solve_equalities
from tensorad.ir.domain import satisfiable
from tensorad.ir.expr import Apply, Const, Index, ordered, postorder
from tensorad.ir.loops import UnboundedError, bounded_order
from tensorad.ir.order import components
from tensorad.ir.program import Program, Statement, elementwise, fresh_indices
from tensorad.optimize.simplify import merge_alike
from tensorad.sparse.dependence import Dependences, Link

# Beyond these, the terms would take longer to find and to compile than they can save.
MAX_PRODUCTS = 1000
MAX_DEPTH = 100


def direct_terms(dependences: Dependences) -> list[Link] | None:
    """Links straight from the outputs to the inputs; None for a recurrence, or too many or too long paths."""
    program = dependences.program
    links: dict[str, list[Link]] = defaultdict(list)
    for link in dependences.links:
        links[link.target].append(link)
    read = {link.source for link in dependences.links}
    terms: dict[str, list[Link]] = defaultdict(list)
    for variable in dependences.wrt:
        shape = program.tensors[variable].shape
        unit = elementwise(fresh_indices(len(shape)), shape, Const(1.0))
        terms[variable] = [Link(variable, variable, replace(unit, subscripts=unit.subscripts * 2))]

    budget = MAX_PRODUCTS
    for name, *cycle in components(list(links), lambda name: (link.source for link in links[name])):
        if cycle or any(link.source == name for link in links[name]):
            return None
        paths = [(link, term) for link in links[name] for term in terms[link.source]]
        budget -= len(paths)
        is_deep = any(term.statement.body.depth > MAX_DEPTH for _, term in paths)
        if budget < 0 or is_deep or not all(link.has_factor for link in links[name]):
            return None
        by_input: dict[str, list[Statement]] = defaultdict(list)
        try:
            for link, term in paths:
                chained = _chained(link.statement, term.statement, program.tensors[link.source].rank)
                cases = _invertible(chained, program, name) if name in read else [chained]
                by_input[term.source] += _possible(cases, program)
        except (UnboundedError, CompileError):  # a path can be too intricate to solve, though no link of it is
            return None
        terms[name] = [
            Link(name, variable, each) for variable, found in by_input.items() for each in merge_alike(found)
        ]
    return [term for name in program.outputs for term in terms[name]]


def _chained(outer: Statement, inner: Statement, rank: int) -> Statement:
    """Joins them where the last `rank` subscripts of `outer` equal the first of `inner`."""
    inner = inner.rename(dict(zip(inner.indices, fresh_indices(len(inner.indices), outer.indices), strict=True)))
    cut = len(outer.subscripts) - rank
    joined = Statement(
        (*outer.subscripts[:cut], *inner.subscripts[rank:]),
        (*outer.indices, *inner.indices),
        conjuncts(*outer.conditions, *inner.conditions, *map(equal, outer.subscripts[cut:], inner.subscripts)),
        outer.body * inner.body,
    )
    return solve_equalities(solve_equalities(joined, keep=outer.indices))


def _invertible(statement: Statement, program: Program, target: str) -> list[Statement]:
    """Solves subscripts of the target such as `(i+1) % N`, so that a reader of one element need not search for it."""
    shape = program.tensors[target].shape
    hard = [
        axis < len(shape) and not each.has_reads and any(isinstance(n, Apply) and n.indices for n in postorder(each))
        for axis, each in enumerate(statement.subscripts)
    ]
    if not any(hard):
        return [statement]
    targets = [index if is_hard else None for index, is_hard in zip(natural_indices(statement), hard, strict=True)]
    return gather(statement, [*shape, *[Const(0)] * (len(hard) - len(shape))], program.facts, targets)


def _possible(statements: Iterable[Statement], program: Program) -> Iterator[Statement]:
    """Those that can have points, with their indices named by position so that equal terms look equal."""
    for statement in statements:
        if FALSE not in statement.conditions and satisfiable((*program.facts, *statement.conditions)):
            mentioned: list[Index] = [index for each in statement.subscripts for index in ordered(each.indices)]
            old = list(dict.fromkeys([*mentioned, *statement.indices]))
            renamed = statement.rename(dict(zip(old, fresh_indices(len(old)), strict=True)))
            yield replace(renamed, indices=bounded_order(renamed.indices, renamed.conditions))
