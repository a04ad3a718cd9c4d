"""Delta elimination: solving a statement's equalities for its indices.

    dX[i+k] += dY[i]*W[k]    is    dX[j] = sum_{i,k | i+k == j} dY[i]*W[k]    is    dX[j] = sum_k dY[j-k]*W[k]

An unknown with coefficient ±1 is a pivot of the Smith form whose kernel basis is the remaining indices, so those are
taken first: the user's own indices survive. The general Smith form solves what is left. An equality that cannot be
solved stays as a condition, which is always correct.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from tensorad.integer.smith import smith_form
from tensorad.ir.build import (
    affine,
    all_of,
    at_most,
    conjuncts,
    equal,
    floordiv,
    in_range,
    is_zero,
    linear_form,
    mod,
    negate,
)
from tensorad.ir.domain import assuming, implies, is_affine, is_tangled, tidy
from tensorad.ir.expr import Apply, Const, Expr, Index, postorder
from tensorad.ir.loops import UnboundedError, bounded_order, extent_of, solve_for
from tensorad.ir.program import Namespace, Statement, fresh_indices

MAX_CASES = 64
Preference = Callable[[Index, Expr], tuple[int, ...]]


def tidied(statement: Statement, context: Iterable[Expr] = ()) -> Statement | None:
    """With its conditions tidied, and all that they decide decided; None if it contributes nothing."""
    context = tuple(context)
    conditions = tidy(statement.conditions, context)
    if conditions is None:
        return None
    known = (*context, *conditions)
    subscripts = tuple(assuming(known, subscript) for subscript in statement.subscripts)
    return Statement(subscripts, statement.indices, conditions, assuming(known, statement.body))


def solve_equalities(statement: Statement, keep: Collection[Index] = ()) -> Statement:
    """Removes each loop that an equality determines, other than those in `keep`.

        H[b] += w[n] where label[n] == b    becomes    H[label[n]] += w[n]

    As here, the result may be a scatter.
    """

    def preference(index: Index, value: Expr) -> tuple[int, ...]:
        # Of two indices the inner one goes. Of more, one on the left goes, so that the others keep their own ranges.
        on_left = index in statement.subscripts
        return on_left != (len(value.indices) > 2), -statement.indices.index(index)

    return _pivot(statement, [index for index in statement.indices if index not in keep], preference)[0]


def gather(
    statement: Statement,
    shape: Sequence[Expr],
    context: Iterable[Expr] = (),
    targets: Sequence[Index | None] | None = None,
) -> list[Statement]:
    """The same contributions, as statements whose subscripts on the left are distinct bare indices.

    `targets` names those indices, and is None at an axis to leave as it is. They come first in each result. By default
    a subscript that is already a bare index keeps it. Subscripts with `min`, `max` or a wrap-around can give several
    statements; see `is_solved` for those that depend on data.
    """
    context = tuple(context)
    targets = natural_indices(statement) if targets is None else targets
    chosen = [target for target in targets if target is not None]
    taken = Namespace(index.name for index in (*statement.indices, *chosen))
    names: dict[Index, Index] = {}
    for subscript, target in zip(statement.subscripts, targets, strict=True):
        if target is not None and isinstance(subscript, Index) and subscript in statement.indices:
            names.setdefault(subscript, target)
    for index in statement.indices:
        if index in chosen and index not in names:
            names[index] = Index(taken.fresh(index.name))
    statement = statement.rename(names)

    axes = [
        (old, new, end) for old, new, end in zip(statement.subscripts, targets, shape, strict=True) if new is not None
    ]
    ranges = [in_range(new, end) for _, new, end in axes]
    unknowns = [index for index in statement.indices if index not in chosen]
    with_deltas = Statement(
        tuple(old if new is None else new for old, new in zip(statement.subscripts, targets, strict=True)),
        (*chosen, *unknowns),
        conjuncts(*ranges, *statement.conditions, *(equal(old, new) for old, new, _ in axes)),
        statement.body,
    )
    solved = (tidied(case, context) for case in _solve(with_deltas, unknowns, context, MAX_CASES))
    return [case for case in solved if case is not None]


def natural_indices(statement: Statement) -> tuple[Index, ...]:
    """One index for each axis on the left: the subscript's own where it has just one, else a new one."""
    found: list[Index | None] = [None] * len(statement.subscripts)
    for bare_only in (True, False):
        for axis, subscript in enumerate(statement.subscripts):
            own = [index for index in statement.indices if index in subscript.indices]
            fits = isinstance(subscript, Index) or not (bare_only or subscript.has_reads)
            if found[axis] is None and len(own) == 1 and own[0] not in found and fits:
                found[axis] = own[0]
    used = {*statement.indices, *(index for expr in statement.exprs for index in expr.indices)}
    spare = iter(fresh_indices(len(found), used))
    return tuple(next(spare) if index is None else index for index in found)


def is_solved(statement: Statement) -> bool:
    """Whether a gather wastes no work: none of its inner loops searches for the solutions of an equality."""
    inner = set(statement.reduced)
    return not any(not inner.isdisjoint(value.indices) for value in _equalities(statement))


def _index_names(statement: Statement) -> Namespace:
    return Namespace(index.name for expr in statement.exprs for index in expr.indices)


def _equalities(statement: Statement) -> list[Expr]:
    return [c.args[0] for c in statement.conditions if isinstance(c, Apply) and c.op == "eq0"]


def _solve(statement: Statement, unknowns: list[Index], context: tuple[Expr, ...], budget: int) -> Iterator[Statement]:
    def preference(index: Index, _value: Expr) -> tuple[int, ...]:
        # The longest goes. Among symbolic extents that is taken to be the outermost: a signal, not its filter.
        return _is_short(index, statement), statement.indices.index(index)

    statement, unknowns = _pivot(statement, unknowns, preference)
    tractable = [value for value in _equalities(statement) if not is_tangled(value)]
    hiding = (
        node
        for node in postorder(*tractable, enter=lambda node: not node.has_reads or is_affine(node))
        if isinstance(node, Apply) and not node.has_reads and not node.indices.isdisjoint(unknowns)
    )
    for term in hiding:
        cases = _open_term(statement, term, unknowns, context)
        if cases and len(cases) <= budget:
            for case in cases:
                if tidy(case.conditions, context) is not None:
                    fresh = [index for index in case.indices if index not in statement.indices]
                    still = [index for index in unknowns if index in case.indices]
                    yield from _solve(case, still + fresh, context, budget // len(cases))
            return
    yield _by_smith_form(statement, unknowns)


def _is_short(index: Index, statement: Statement) -> bool:
    try:
        lower, upper = extent_of(index, statement.indices, statement.conditions)
    except UnboundedError:
        return False
    return isinstance(length := upper - lower, Const) and length.value <= 32


def _pivot(statement: Statement, unknowns: list[Index], preference: Preference) -> tuple[Statement, list[Index]]:
    """Eliminates unknowns with coefficient ±1, the most preferred (least) first, and returns the others too."""
    while True:
        pivots = [(i, value) for value in _equalities(statement) for i in unknowns if abs(solve_for(i, value)[0]) == 1]
        for index, value in sorted(pivots, key=lambda pivot: preference(*pivot)):
            sign, rest = solve_for(index, value)
            if (solved := _without(statement, {index: -sign * rest})) is not None:
                statement, unknowns = solved, [other for other in unknowns if other is not index]
                break
        else:
            return statement, unknowns


def _without(statement: Statement, solution: dict[Index, Expr], fresh: Sequence[Index] = ()) -> Statement | None:
    """With the solution in place of its indices, unless that leaves another index with no bound."""
    solved = statement.substitute(solution, [*(i for i in statement.indices if i not in solution), *fresh])
    wraps = any(isinstance(node, Apply) and node.op == "mod" for node in postorder(*solution.values()))
    wild = any(value.has_reads for value in solution.values())
    if not (wraps or wild) and all(map(is_affine, (*solution.values(), *statement.conditions))):
        return solved
    # Once i is `label[n]`, `k <= i` is a wild bound or none at all. So k keeps the range that it had.
    linking = [c.indices for c in statement.conditions if is_affine(c) and not c.indices.isdisjoint(solution)]
    for index in statement.indices:
        if index not in solution and any(index in indices for indices in linking):
            with suppress(UnboundedError):
                lower, upper = extent_of(index, statement.indices, statement.conditions)
                solved = solved.where(in_range(index - lower, upper - lower))
    try:
        return replace(solved, indices=bounded_order(solved.indices, solved.conditions))
    except UnboundedError:
        return None


def _open_term(statement: Statement, term: Apply, unknowns: list[Index], context: tuple[Expr, ...]) -> list[Statement]:
    """Statements that add up to this one and have affine expressions in place of the term; none if it will not open."""

    def case(value: Expr, *conditions: Expr) -> Statement:
        return statement.substitute({term: value}).where(*conditions)

    known = (*context, *(c for c in statement.conditions if term not in postorder(c)))
    match term:
        case Apply("imin" | "imax" as op, (a, b)):
            if a.indices.isdisjoint(unknowns):
                a, b = b, a
            wins = at_most(a, b) if op == "imin" else at_most(b, a)
            return [case(a, wins), case(b, negate(wins))]
        case Apply("select" | "when", (condition, a, *b)):
            return [case(a, condition), case(b[0] if b else Const(0), negate(condition))]
        case Apply("mod", (_, n)) if n.indices.isdisjoint(unknowns) and (
            turned := _rotate(statement, term, unknowns, known)
        ):
            return turned
        case Apply("floordiv" | "mod", (a, Const(c))):
            # a = c*quotient + remainder
            taken = _index_names(statement)
            quotient, remainder = Index(taken.fresh("q")), Index(taken.fresh("r"))
            opened = statement.substitute(
                {
                    floordiv(a, c): quotient,
                    mod(a, c): remainder,
                    term: quotient if term.op == "floordiv" else remainder,
                },
                (*statement.indices, quotient, remainder),
            )
            return [opened.where(in_range(remainder, Const(c)), equal(a, c * quotient + remainder))]
        case Apply("mod", (a, n)) if implies(known, all_of(at_most(1, n), in_range(a + 2 * n, 5 * n))):
            return [case(a - k * n, in_range(a - k * n, n)) for k in range(-2, 3)]
    return []


def _rotate(statement: Statement, term: Apply, unknowns: list[Index], known: tuple[Expr, ...]) -> list[Statement]:
    """(i+c) % N == j is i == (j-c) % N, where 0 <= i < N."""
    a, n = term.args
    for value in _equalities(statement):
        sign = linear_form(value)[0].get(term, 0)
        other = term - sign * value
        for index in sorted(unknowns, key=lambda index: _is_short(index, statement)):
            direction, rest = solve_for(index, a)
            if abs(sign) == abs(direction) == 1 and index not in other.indices and implies(known, in_range(index, n)):
                turned = statement.substitute({term: other}).where(in_range(other, n))
                solved = _without(turned, {index: mod(direction * (other - rest), n)})
                return [] if solved is None else [solved]
    return []


def _by_smith_form(statement: Statement, unknowns: list[Index]) -> Statement:
    """Solves the equalities that are linear in the unknowns: α = V·(S⁻¹·U·β, z), where S divides U·β."""
    system = [
        value
        for value in _equalities(statement)
        if (own := value.indices.intersection(unknowns)) and all(solve_for(index, value)[0] for index in own)
    ]
    alpha = [index for index in unknowns if any(index in value.indices for value in system)]
    if not system:
        return statement
    matrix = [[solve_for(index, value)[0] for index in alpha] for value in system]
    beta = [affine(zip(alpha, row, strict=True)) - value for row, value in zip(matrix, system, strict=True)]
    taken = _index_names(statement)
    free = [Index(taken.fresh("z")) for _ in range(len(alpha) - smith_form(matrix).rank)]
    values, solvable = smith_solution(matrix, beta, free)
    solution = dict(zip(alpha, values, strict=True))
    others = [c for c in statement.conditions if c not in map(is_zero, system)]
    solved = _without(replace(statement, conditions=conjuncts(*others, *solvable)), solution, free)
    return statement if solved is None else solved


def smith_solution(
    matrix: Sequence[Sequence[int]], beta: Sequence[Expr], free: Sequence[Index]
) -> tuple[list[Expr], list[Expr]]:
    """Every α with `matrix·α = β`, as the `free` indices vary, and the conditions on β for there to be any."""
    smith = smith_form(matrix)
    turned = [affine(zip(beta, row, strict=True)) for row in smith.left]
    fixed = list(zip(turned, smith.divisors, strict=False))
    solvable = [is_zero(mod(value, divisor)) for value, divisor in fixed] + list(map(is_zero, turned[smith.rank :]))
    y = [*(floordiv(value, divisor) for value, divisor in fixed), *free]
    return [affine(zip(y, row, strict=True)) for row in smith.right], solvable
