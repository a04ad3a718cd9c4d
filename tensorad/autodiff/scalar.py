"""The chain rule within one scalar expression, in both directions.

A branch contributes only where it is taken: its derivative stands under `when`, which keeps even inf and NaN out.
Complex values follow JAX. One rule then serves both directions, if its real part is taken wherever it meets a real.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from tensorad.ir.build import (
    NOTHING,
    TRUE,
    all_of,
    any_of,
    call,
    conjuncts,
    negate,
    select,
    split_coefficient,
    split_guard,
    to_float,
    total,
    when,
)
from tensorad.ir.domain import implies
from tensorad.ir.expr import Apply, Call, Expr, Kind, Read, postorder, substitute
from tensorad.ir.functions import FUNCTIONS

_MAX_GUARDS_COMPARED = 16
_PROBE = Read("'probe")
_FLAT = {
    (name, position)
    for name, function in FUNCTIONS.items()
    for position, rule in enumerate(function.rules)
    if rule(_PROBE, _PROBE, *[_PROBE] * function.arity) is NOTHING
}


def _operands(node: Expr) -> list[int]:
    """The positions of the arguments that a derivative passes through."""
    match node:
        case Expr(kind=Kind.BOOL | Kind.INT) | Expr(has_reads=False):
            return []
        case Apply(op, args) if op in FUNCTIONS:
            return [position for position in range(len(args)) if (op, position) not in _FLAT]
        case Apply("select" | "when") | Call():
            return [position for position, arg in enumerate(node.args) if arg.kind >= Kind.REAL]
    return []


def _differentiable_nodes(body: Expr) -> list[Expr]:
    """Arguments first."""
    nodes = list(postorder(body, enter=lambda node: bool(_operands(node))))
    reached = {body}
    for node in reversed(nodes):
        if node in reached:
            reached.update(node.args[position] for position in _operands(node))
    return [node for node in nodes if node in reached]


def differentiable_reads(body: Expr) -> list[Read]:
    """The floating reads, other than those that only conditions, subscripts and flat functions see."""
    return [node for node in _differentiable_nodes(body) if isinstance(node, Read) and node.kind >= Kind.REAL]


def active_nodes(body: Expr, leaves: Collection[Read]) -> dict[Expr, list[int]]:
    """The nodes between the leaves and the body, arguments first, each with the positions that lead to a leaf."""
    active: dict[Expr, list[int]] = {}
    for node in _differentiable_nodes(body):
        positions = [position for position in _operands(node) if node.args[position] in active]
        if positions or node in leaves:
            active[node] = positions
    return active


def pull_back(body: Expr, seed: Expr, leaves: Collection[Read], stored: Read | None = None) -> dict[Read, Expr]:
    """The cotangent of each leaf, given the body's. Rules read the body's value from `stored`, if it is there."""
    arriving: dict[Expr, list[Expr]] = defaultdict(list, {body: [seed]})
    inner: set[Expr] = set()  # nodes whose value is not always the body's, where it matters
    found = {}
    for node, positions in reversed(active_nodes(body, leaves).items()):
        guard, cotangent = split_guard(_fit(_guarded_sum(arriving[node]), node.kind))
        if when(guard, cotangent) is NOTHING:
            continue
        if isinstance(node, Read):
            found[node] = when(guard, cotangent)
        is_branch = isinstance(node, Apply) and node.op in ("select", "when")
        result = node if stored is None or node in inner else stored
        for position in positions:
            arriving[node.args[position]].append(when(guard, _pull_step(node, position, cotangent, result)))
            if node in inner or not is_branch:
                inner.add(node.args[position])
    return dict(reversed(found.items()))


def _pull_step(node: Expr, position: int, cotangent: Expr, result: Expr) -> Expr:
    match node:
        case Apply("select" | "when", (condition, *_)):
            return when(condition if position == 1 else negate(condition), cotangent)
        case Call(function) if position not in function.partials:
            body, parameters, actual = _opened(node)
            seed = Read("'seed", (), cotangent.kind)
            derived = pull_back(body, seed, [parameters[position]]).get(parameters[position], NOTHING)
            return substitute(derived, {**actual, seed: cotangent})
    return _by_rule(node, position, cotangent, result)


def push_forward(body: Expr, tangents: Mapping[Read, Expr], stored: Read | None = None) -> Expr:
    """The tangent of the body, given those of its leaves.

    Equal nodes have equal tangents, so the terms of Leibniz's rule are shared and repeating this grows polynomially.
    """
    found: dict[Expr, Expr] = {}
    for node, positions in active_nodes(body, tangents.keys()).items():
        if isinstance(node, Read):
            found[node] = tangents[node]
        else:
            result = stored if stored is not None and node is body else node
            found[node] = _fit(_push_step(node, {p: found[node.args[p]] for p in positions}, result), node.kind)
    return _with_guard_outside(found.get(body, NOTHING))


def _push_step(node: Expr, tangents: Mapping[int, Expr], result: Expr) -> Expr:
    match node:
        case Apply("add" | "sub"):  # guards are gathered once for a whole sum, by the node that uses it
            return total(_by_rule(node, position, tangent, result) for position, tangent in tangents.items())
        case Apply("select" | "when"):
            return _guarded_sum([_pull_step(node, p, _with_guard_outside(t), result) for p, t in tangents.items()])
        case Apply("div", (_, divisor)) if len(tangents) == 2:  # one new quotient per order, not two
            top, bottom = map(_with_guard_outside, tangents.values())
            return _guarded_sum([top, -(bottom * result)]) / divisor
    terms = []
    for position, tangent in tangents.items():
        guard, value = split_guard(_with_guard_outside(tangent))
        if isinstance(node, Call) and position not in node.function.partials:
            body, parameters, actual = _opened(node)
            seed = Read("'seed", (), value.kind)
            value = substitute(push_forward(body, {parameters[position]: seed}), {**actual, seed: value})
        else:
            value = _by_rule(node, position, value, result)
        terms.append(when(guard, value))
    return total(terms)


def _by_rule(node: Expr, position: int, seed: Expr, result: Expr) -> Expr:
    if isinstance(node, Call):
        return seed * node.function.bind(node.function.partials[position], node.args)
    assert isinstance(node, Apply)
    sign, derivative = split_coefficient(FUNCTIONS[node.op].rules[position](seed, result, *node.args))
    match derivative:
        case Apply("div", (top, bottom)):  # constant factors go outside, where those of later rules can meet them
            factor, top = split_coefficient(top)
            return (sign * factor) * (top / bottom)
    return sign * derivative


def _opened(node: Call) -> tuple[Expr, list[Read], dict[Expr, Expr]]:
    """The function's body in stand-ins of the arguments' kinds, the stand-ins, and what each stands for."""
    parameters = [Read(f"'{position}", (), arg.kind) for position, arg in enumerate(node.args)]
    body = to_float(node.function.bind(node.function.body, parameters))
    return body, parameters, dict(zip(parameters, node.args, strict=True))


def _fit(derivative: Expr, kind: Kind) -> Expr:
    return call("real", _with_guard_outside(derivative)) if derivative.kind > kind else derivative


def _with_guard_outside(value: Expr) -> Expr:
    """when(a, x) + when(b, y) is structurally zero unless a or b holds; this says so at the top."""
    guards, pending, seen = [], [value], {value}
    while pending:
        term = pending.pop()
        if isinstance(term, Apply) and term.op in ("add", "sub", "neg"):
            pending += [arg for arg in term.args if arg not in seen]
            seen.update(term.args)
        elif (guard := split_guard(term)[0]) is TRUE:
            return value
        else:
            guards.append(guard)
    return when(either(reversed(guards)), value)


def _guarded_sum(terms: Sequence[Expr]) -> Expr:
    """The sum, under the guard that some term is there, and with each term under only what that leaves open."""
    by_guard: dict[Expr, list[Expr]] = defaultdict(list)
    for term in terms:
        if term is not NOTHING:
            guard, value = split_guard(term)
            by_guard[guard].append(value)
    guard = either(by_guard)
    shared = set(conjuncts(guard))
    parts = [(all_of(*(c for c in conjuncts(g) if c not in shared)), total(values)) for g, values in by_guard.items()]
    if len(parts) == 2 and parts[1][0] is negate(parts[0][0]):
        return when(guard, select(parts[0][0], parts[0][1], parts[1][1]))
    return when(guard, total(when(own, value) for own, value in parts))


def either(guards: Iterable[Expr]) -> Expr:
    """The disjunction, with common conjuncts outside, and without alternatives that together always hold."""
    distinct = list(dict.fromkeys(guards))
    if len(distinct) <= 1:
        return any_of(*distinct)
    shared = set.intersection(*(set(conjuncts(guard)) for guard in distinct))
    rest = any_of(*(all_of(*(c for c in conjuncts(guard) if c not in shared)) for guard in distinct))
    always = rest is TRUE or (len(distinct) <= _MAX_GUARDS_COMPARED and implies((), rest))
    return all_of(*(c for c in conjuncts(distinct[0]) if c in shared), TRUE if always else rest)
