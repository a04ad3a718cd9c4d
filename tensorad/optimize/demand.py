"""Computing only the elements that are read.

    S[i,j] = ...;  Z[i] = max_{j <= i} S[i,j]    needs S only where j <= i

Readers come first, so that what they no longer compute narrows their own operands.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from tensorad.ir.build import conjuncts, equal, linear_form
from tensorad.ir.domain import exists, implies, is_affine
from tensorad.ir.expr import Apply, Expr, Index, Read, Variable, reads, substitute
from tensorad.ir.order import guarded_reads, recurrent_tensors, tensor_components
from tensorad.ir.program import Program, Statement, Tensor, at_element, axes
from tensorad.optimize.temporaries import is_bound

Region = tuple[Expr, ...]  # conditions on a tensor's `axes`


def at(region: Region, subscripts: Sequence[Expr]) -> Region:
    return conjuncts(*(at_element(condition, subscripts) for condition in region))


def narrow(program: Program) -> tuple[Program, dict[str, Region]]:
    """The program without work on elements that are never read, and for each tensor where it may be read."""
    roots, recurrent = set(program.roots), recurrent_tensors(program)
    images: dict[str, list[Region]] = defaultdict(list)
    regions: dict[str, Region] = {}
    tensors = []

    def note_reads(tensor: Tensor) -> None:
        for statement in tensor.statements:
            for read, guard in guarded_reads(statement).items():
                if read.tensor not in program.inputs and () not in images[read.tensor]:
                    images[read.tensor].append(_image(program, statement, read, guard))

    for names in reversed(tensor_components(program)):
        for name in names if names[0] in recurrent else ():
            note_reads(program.tensors[name])
        for tensor in (program.tensors[name] for name in names):
            region = () if tensor.name in roots else _hull(images[tensor.name], tensor, program.facts)
            regions[tensor.name] = region
            if tensor.name not in recurrent:
                static = tuple(condition for condition in region if not condition.has_reads)
                tensors.append(tensor.with_statements(s.where(*at(static, s.subscripts)) for s in tensor.statements))
                note_reads(tensors[-1])
    return program.with_tensors(tensors), regions


def _image(program: Program, statement: Statement, read: Read, guard: Sequence[Expr]) -> Region:
    """Linear conditions that hold at every element that the read reaches."""
    tensor = program.tensors[read.tensor]
    context = (*program.facts, tensor.contains(axes(tensor.rank)))
    pairs = [(arg, x) for arg, x in zip(read.args, axes(tensor.rank), strict=True) if is_affine(arg)]
    bare = {arg: x for arg, x in pairs if isinstance(arg, Index)}
    if len(bare) == len(pairs) and all(c.indices <= bare.keys() or c.indices.isdisjoint(bare) for c in guard):
        found: Iterable[Expr] = (substitute(c, bare) for c in guard if c.indices <= bare.keys())
    else:
        found = conjuncts(exists(statement.indices, (*guard, *(equal(arg, x) for arg, x in pairs)), context))
    rounded = {x for arg, x in pairs if _is_rounded_down(arg)}
    useful = [c for c in found if c.indices and (_is_linear(c) or c.indices <= rounded) and not implies(context, c)]
    # Bounds that an input gives, as in a sparse row, are known before anything is computed.
    given = [c for c in statement.conditions if c.has_reads and is_bound(c) and c.indices <= bare.keys()]
    return (*useful, *(substitute(c, bare) for c in given if all(r.tensor in program.inputs for r in reads(c))))


def _is_rounded_down(subscript: Expr) -> bool:
    """As `t - t%24` is, which reaches too few elements for the others to be worth clearing."""
    terms = linear_form(subscript)[0]
    return any(isinstance(term, Apply) and term.op == "mod" and term.indices <= terms.keys() for term in terms)


def _is_linear(condition: Expr) -> bool:
    if not (isinstance(condition, Apply) and condition.op in ("ge0", "eq0")):
        return False
    return all(isinstance(term, Variable) or not term.indices for term in linear_form(condition.args[0])[0])


def _hull(images: Sequence[Region], tensor: Tensor, facts: Sequence[Expr]) -> Region:
    context = (*facts, tensor.contains(axes(tensor.rank)))
    candidates = dict.fromkeys(condition for image in images for condition in image)
    return tuple(c for c in candidates if all(implies((*context, *image), c) for image in images))
