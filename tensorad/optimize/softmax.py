"""A softmax that is written with logsumexp needs each exponential once, not twice.

    z = logsumexp_k x[k];  p[k] = exp(x[k] - z)    has    e[k] = exp(x[k] - m);  p[k] = e[k] * exp(m - z)

where m is the shift of the logsumexp, whose own sum is then that of e.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tensorad.ir.build import all_of, call
from tensorad.ir.domain import implies
from tensorad.ir.expr import Apply, Expr, Index, Kind, Read, postorder, reads, substitute
from tensorad.ir.order import guarded_reads, recurrent_tensors
from tensorad.ir.program import Statement, Tensor, elementwise, fresh_indices
from tensorad.optimize.draft import Draft


def shared_exponentials(draft: Draft, logsumexp: Tensor, terms: Statement, shift: Tensor) -> Statement:
    """The terms `exp(x - m)`. They are stored if the program has a softmax, which is then made to read them."""
    shifted = replace(terms, body=call("exp", terms.body - shift.read(terms.subscripts)))
    readers = [tensor for tensor in draft.tensors.values() if logsumexp.name in tensor.dependencies]
    uses = {s: dict(_uses(s, logsumexp, terms, draft.facts)) for tensor in readers for s in tensor.statements}
    if not any(uses.values()) or logsumexp.kind is not Kind.REAL or logsumexp.name in recurrent_tensors(draft.original):
        return shifted
    stored, at = draft.tabulate(f"{logsumexp.name}_exp", shifted.body, shifted), fresh_indices(logsumexp.rank)
    scaling = elementwise(at, logsumexp.shape, call("exp", shift.read(at) - logsumexp.read(at)))
    scale = draft.helper(f"{logsumexp.name}_scale", logsumexp.shape, Kind.REAL, scaling)
    weight = stored * scale.read(terms.subscripts)
    for tensor in readers:
        changes = ({node: substitute(weight, names) for node, names in uses[s].items()} for s in tensor.statements)
        draft.put(tensor.with_statements(map(Statement.substitute, tensor.statements, changes)))
    return replace(shifted, body=stored)


def _uses(
    reader: Statement, logsumexp: Tensor, terms: Statement, facts: tuple[Expr, ...]
) -> Iterator[tuple[Expr, dict[Index, Expr]]]:
    """Each `exp(x - z)` in which x is one of the terms of z, with the values of that term's indices."""
    if any(condition.has_reads for condition in terms.conditions):
        return
    own = logsumexp.read(terms.subscripts)
    pattern = call("exp", terms.body - own)
    for node in postorder(reader.body):
        if isinstance(node, Apply) and node.op == "exp" and (names := matched(pattern, node)):
            guard = guarded_reads(reader).get(logsumexp.read(substitute(s, names) for s in own.args), ())
            inside = substitute(all_of(*terms.conditions), names)
            if names.keys() == set(terms.indices) and implies((*facts, *reader.conditions, *guard), inside):
                yield node, names


def matched(pattern: Expr, node: Expr) -> dict[Index, Expr]:
    """What the pattern's indices are in the node; nothing if it is no instance."""
    pairs: Iterator[tuple[Read, Read]] = zip(reads(pattern), reads(node), strict=False)
    names = {a: b for x, y in pairs for a, b in zip(x.args, y.args, strict=False) if isinstance(a, Index)}
    plain = all(value.kind is Kind.INT and not value.has_reads for value in names.values())
    return names if plain and substitute(pattern, names) is node else {}
