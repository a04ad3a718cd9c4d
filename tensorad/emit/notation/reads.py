"""What the language makes of a read: whether it is safe as it stands, and which range it gives an index.

The IR reads 0 outside a tensor, where the language must be told so with `pad`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tensorad.ir.build import all_of, any_of, conjuncts, equal, in_range, less, negate, unclamped
from tensorad.ir.domain import exists, implies, is_affine
from tensorad.ir.expr import Apply, Expr, Index, Read, Size, postorder, reads, substitute
from tensorad.ir.program import Program, Reduction, Statement


class Checks:
    """A program's checks on sizes and on data. Compiling the printed text derives most of them again from its reads."""

    def __init__(self, program: Program) -> None:
        self._facts = dict.fromkeys(conjuncts(*(requirement.condition for requirement in program.requirements)))
        self._derived: dict[Expr, None] = {}
        self._by_tensors: dict[frozenset[str], list[Statement]] = defaultdict(list)
        self._unstated: dict[Statement, None] = {}
        for tensor, statement in program.statements():
            if tensor.reduction is Reduction.FAULT:
                self._by_tensors[_tensors_in(statement.body)].append(statement)
                if statement.reads:
                    self._unstated[statement] = None

    def is_safe(self, read: Read, shape: Sequence[Expr], known: Sequence[Expr]) -> bool:
        """Whether the read is in bounds, or else the call fails anyway."""
        return all(
            implies((*known, *_lemmas(subscript, extent, known)), side) or self._is_checked(subscript, side, known)
            for subscript, extent in zip(read.args, shape, strict=True)
            for side in conjuncts(in_range(subscript, extent))
        )

    def note_unpadded(self, read: Read, shape: Sequence[Expr], known: Sequence[Expr]) -> None:
        """Records what this read requires of the sizes and of the data."""
        for subscript, extent in zip(read.args, shape, strict=True):
            for check in self._by_tensors.get(_tensors_in(subscript), ()):
                if check in self._unstated and self._repeats(check, subscript, extent, known):
                    del self._unstated[check]
        domain = [condition for condition in known if condition not in self._facts]
        for subscript, extent in zip(read.args, shape, strict=True) if self._facts else ():
            fails = all_of(*domain, negate(in_range(subscript, extent)))
            if not fails.has_reads and is_affine(fails) and not implies(domain, in_range(subscript, extent)):
                self._derived[negate(exists(fails.indices, [fails]))] = None

    def unstated_facts(self) -> list[Expr]:
        """The conditions on the sizes that none of the noted reads implies."""
        return [fact for fact in self._facts if not any(implies([each], fact) for each in self._derived)]

    def take_unstated_check(self) -> Statement | None:
        """A check on data that none of the noted reads makes again, as when only a scatter uses the subscript."""
        return self._unstated.popitem()[0] if self._unstated else None

    def _repeats(self, check: Statement, subscript: Expr, extent: Expr, known: Sequence[Expr]) -> bool:
        """Whether a read with this subscript fails wherever the check does."""
        match = _match(check.body, subscript)
        if match is None or len({index for index in match.values() if isinstance(index, Index)}) < len(match):
            return False
        fails = all_of(*known, negate(in_range(subscript, extent)))
        for kept in (match, {index: index for index in check.indices} | match):
            others = {index: Index(f"#{index.name}") for index in check.indices if index not in kept}
            failing = (*self._facts, substitute(all_of(*check.conditions), kept | others))
            hidden = fails.indices.difference(kept.values())
            if is_affine(fails, hidden) and implies(failing, exists(hidden, [fails]) if hidden else fails):
                return True
        return False

    def _is_checked(self, subscript: Expr, side: Expr, known: Sequence[Expr]) -> bool:
        outside = (*known, negate(side))
        for check in self._by_tensors.get(_tensors_in(subscript), ()):
            if (match := _match(check.body, subscript)) is None:
                continue
            if implies(outside, substitute(all_of(*check.conditions), match)):  # at the indices of the same name
                return True
            others = {index: Index(f"#{index.name}") for index in check.indices if index not in match}
            fails = substitute(all_of(*check.conditions), match | others)
            if is_affine(fails, others.values()) and implies(outside, exists(others.values(), [fails])):
                return True
        return False


def _lemmas(subscript: Expr, extent: Expr, known: Sequence[Expr]) -> Iterator[Expr]:
    """What isl cannot see about `i//P` and `i%P` with a symbolic P, where `i < M*P`."""
    match subscript:
        case Apply("floordiv", (dividend, Size() as divisor)):
            yield any_of(negate(in_range(dividend, extent * divisor)), in_range(subscript, extent))
        case Apply("mod", (_, Size() as divisor)):
            for node in postorder(*known):
                if isinstance(node, Apply) and node.op == "imul" and divisor in node.args:
                    yield any_of(equal(node, 0), less(0, divisor))


def _tensors_in(expr: Expr) -> frozenset[str]:
    return frozenset(read.tensor for read in reads(expr))


def _match(pattern: Expr, expr: Expr) -> dict[Index, Expr] | None:
    """Values of the pattern's indices that make it `expr`."""
    found: dict[Index, Expr] = {}
    pending = [(pattern, expr)]
    while pending:
        part, other = pending.pop()
        if isinstance(part, Index):
            found.setdefault(part, other)
        elif not part.indices <= found.keys():
            pending += zip(part.args, other.args, strict=False)
    return found if substitute(pattern, found) is expr else None


@dataclass(frozen=True)
class Use:
    """A subscript that mentions an index."""

    axis: tuple[str, int]
    extent: Expr
    is_bare: bool
    is_guarded: bool
    is_recurrent: bool


def is_inferred(end: Expr, uses: Sequence[Use]) -> bool:
    """Whether an index with these uses surely gets this end with no bound stated, from the axes it subscripts bare."""
    if any(use.is_bare and unclamped(use.extent) is not unclamped(end) for use in uses):
        return False
    bare = [use for use in uses if use.is_bare and not use.is_recurrent]
    shifted = {use.axis for use in uses if not (use.is_bare or use.is_recurrent)}
    return any(not shifted or not (use.is_guarded or use.axis in shifted) for use in bare)
