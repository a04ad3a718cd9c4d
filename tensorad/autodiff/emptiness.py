"""Guards against the inf or NaN of an empty axis, in a value that nothing then reads.

    m = mean_i x[i];  u = c*m;  L = sum_i u*x[i]    gives    dc = du*m if N > 0 else 0

Supports take every loop to be non-empty, or nearly every formula would test its sizes. Here a link gets such a test
only if its slope is singular at that size, and the link would otherwise reach a result.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from tensorad.autodiff.linearise import Linearisation, Link
from tensorad.ir.build import conjuncts
from tensorad.ir.domain import exists, implies, is_affine
from tensorad.ir.expr import Apply, Const, Expr, Read, Size, postorder, sizes
from tensorad.ir.order import components, tensor_components
from tensorad.ir.program import Program, Reduction, Statement

End = Callable[[Link], str]
Conditions = tuple[Expr, ...]


class _Traces(NamedTuple):
    """The sizes whose being 0 can make a value 0, and those that can make it inf or NaN."""

    vanishing: frozenset[Size] = frozenset()
    singular: frozenset[Size] = frozenset()


def size_guards(
    linearisation: Linearisation, seeds: Collection[str], results: Collection[str]
) -> dict[Link, Conditions]:
    """For a backward sweep, and the links that need any: conditions on the sizes without which no cotangent comes."""
    links, facts = linearisation.links, linearisation.program.facts
    traces = _tensor_traces(linearisation.program)
    fragile = {link: found for link in links if (found := _traces_of(link.adjoint, traces).singular)}
    if not fragile:
        return {}
    runs = {link: _nonempty(link.term.statement, facts) for link in links}
    arrives, departs = _necessary(runs, _written, _read, seeds), _necessary(runs, _read, _written, results)
    guards = {}
    for link, singular in fragile.items():
        known = (*facts, *runs[link], *departs.get(_read(link), ()))
        relevant = (c for c in arrives.get(_written(link), ()) if not singular.isdisjoint(sizes(c)))
        guards[link] = tuple(condition for condition in relevant if not implies(known, condition))
    return guards


def _written(link: Link) -> str:
    return link.term.tensor.name


def _read(link: Link) -> str:
    return link.read.tensor


def _nonempty(statement: Statement, facts: Conditions) -> Conditions:
    static = [condition for condition in statement.conditions if not condition.has_reads and is_affine(condition)]
    return conjuncts(exists(statement.indices, static, facts)) if static else ()


def _necessary(runs: Mapping[Link, Conditions], start: End, end: End, roots: Collection[str]) -> dict[str, Conditions]:
    """For each tensor, what holds on every path of links from the roots to it."""
    incoming: dict[str, list[Link]] = defaultdict(list)
    for link in runs:
        incoming[end(link)].append(link)
    found: dict[str, Conditions] = {}
    for members in components([*roots, *incoming], lambda name: map(start, incoming.get(name, ()))):
        entering = (link for name in members for link in incoming.get(name, ()) if start(link) in found)
        paths = {conjuncts(*runs[link], *found[start(link)]): None for link in entering}
        if any(name in roots for name in members):
            found |= dict.fromkeys(members, ())
        elif paths:
            candidates = conjuncts(*(condition for path in paths for condition in path))
            found |= dict.fromkeys(members, tuple(c for c in candidates if all(implies(path, c) for path in paths)))
    return found


def _tensor_traces(program: Program) -> dict[str, _Traces]:
    traces: dict[str, _Traces] = {}
    for names in tensor_components(program):
        parts = []
        for tensor in map(program.tensors.__getitem__, names):
            for statement in tensor.statements:
                reduced = statement.reduced
                summed = frozenset(sizes(*(c for c in statement.conditions if not c.indices.isdisjoint(reduced))))
                is_extremum = tensor.reduction in (Reduction.MAX, Reduction.MIN)
                parts += [_traces_of(statement.body, traces), _Traces(summed, summed if is_extremum else frozenset())]
        traces |= dict.fromkeys(names, _joined(parts))
    return traces


def _traces_of(expr: Expr, tensors: Mapping[str, _Traces]) -> _Traces:
    found: dict[Expr, _Traces] = {}
    for node in postorder(expr, enter=lambda node: not isinstance(node, Read)):
        match node:
            case Read(name):
                found[node] = tensors.get(name, _Traces())
            case Size():
                found[node] = _Traces(frozenset([node]))
            case Apply("select" | "when", (_, *branches)):
                found[node] = _joined(found[branch] for branch in branches)
            case _:
                poles = [_Traces(singular=found[pole].vanishing) for pole in _poles(node)]
                found[node] = _joined([*(found[arg] for arg in node.args), *poles])
    return found[expr]


def _poles(node: Expr) -> Sequence[Expr]:
    """The arguments at whose 0 the node is not finite."""
    match node:
        case Apply("pow", (_, Const(float(exponent)))) if exponent >= 0:
            return ()
        case Apply("pow" | "log" | "log2" | "rsqrt" | "lgamma" | "digamma", args):
            return args[:1]
        case Apply("div" | "remainder" | "floor_divide" | "polygamma", args):
            return args[1:]
    return ()


def _joined(parts: Iterable[_Traces]) -> _Traces:
    return _Traces(*(frozenset().union(*each) for each in zip(*parts, strict=True)))
