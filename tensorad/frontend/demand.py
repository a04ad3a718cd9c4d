"""An element of an intermediate tensor that nothing reads is not evaluated, so its subscripts are not checked.

    p[n] = Z[n,label[n]]
    L = sum_{n | label[n] >= 0} p[n]

Here the check of `label[n]` inherits `label[n] >= 0`. Guards are followed through bare, shifted and fixed subscripts;
an element that is read in any other way counts as needed.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping

from tensorad.frontend.ranges import Ranges
from tensorad.frontend.scopes import Scope
from tensorad.frontend.surface import Derivative, Element
from tensorad.ir.build import TRUE, all_of, any_of, conjuncts, equal
from tensorad.ir.domain import implies
from tensorad.ir.expr import Expr, Index, substitute
from tensorad.ir.loops import solve_for

_MAX_DEPTH = 12
_MAX_PARTS = 8  # of a demand; leaving some out only makes a check stricter


def demands(definitions: Mapping[str, Ranges], wanted: Collection[str], whole: Collection[str]) -> dict[str, Expr]:
    """For each `wanted` tensor, a condition on its own indices that holds wherever something reads it.

    `definitions` lists a tensor before those that read it. All of each tensor in `whole` is needed.
    """
    needed_whole = set(whole)
    readers: dict[str, list[tuple[Ranges, Element]]] = {name: [] for name in wanted}
    for name, ranges in definitions.items():
        needed_whole.update(ranges.recurrence)
        differentiated = (node.of for node in ranges.draft.terms if isinstance(node, Derivative))
        needed_whole.update(of.tensor for of in differentiated if isinstance(of, Element))
        for element in ranges.draft.elements:
            if element.tensor in readers:
                readers[element.tensor].append((ranges, element))
                readers.setdefault(name, [])
    found: dict[str, Expr] = {}
    for name in reversed([name for name in definitions if name in readers]):
        alternatives = (
            _through(definitions[name], reader, element, scope, found[reader.draft.definition.name])
            for reader, element in readers[name]
            for scope in reader.draft.scopes[element]
        )
        distinct = [TRUE] if name in needed_whole else list(dict.fromkeys(alternatives))
        found[name] = any_of(*distinct) if 0 < len(distinct) <= _MAX_PARTS else TRUE
    return found


def _through(producer: Ranges, reader: Ranges, element: Element, scope: Scope, demand: Expr) -> Expr:
    """What one read, made where `demand` holds, says about the indices of the tensor that it reads."""
    left = tuple(producer.draft.definition.ranges)
    own: dict[Index, Expr] = {}
    fixed = []
    for subscript, index in zip(reader.draft.values[element].args, producer.indices(left), strict=True):
        if not subscript.indices:
            fixed += [] if subscript.has_reads else [equal(index, subscript)]
        for each in subscript.indices:
            sign, rest = solve_for(each, subscript)
            if abs(sign) == 1 and not (rest.indices or rest.has_reads):
                own[each] = sign * (index - rest)
    known = conjuncts(*reader.conditions(scope), demand)
    parts = [substitute(part, own) for part in known if part.indices <= own.keys() and (part.indices or part.has_reads)]
    parts = [part for part in (*fixed, *parts) if part.depth <= _MAX_DEPTH]
    box = producer.conditions(left)
    context = (*box, *producer.sizes.facts(*box, *parts))
    return all_of(*[part for part in parts if part.has_reads or not implies(context, part)][:_MAX_PARTS])
