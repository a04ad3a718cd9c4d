"""Supports: the condition under which anything contributes to an element of a tensor.

    dT[2*i] += ...           has the support    #0 % 2 == 0
    dT[i] += ... if x[i] > 0                    x[#0] > 0
    dT[src[e],d] += ...                         dT_used[#0] > 0,    with a mask dT_used[src[e]] += 1

A support may hold in more places than it should, never in fewer. It does so only by taking loops to be non-empty.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache

from tensorad.errors import CompileError
from tensorad.ir.build import FALSE, TRUE, all_of, any_of, conjuncts, equal, less, split_guard
from tensorad.ir.delta import gather, solve_equalities
from tensorad.ir.domain import exists, implies, is_affine, satisfiable
from tensorad.ir.expr import Apply, Const, Expr, Index, Kind, Read, postorder, sizes, substitute
from tensorad.ir.order import components
from tensorad.ir.program import Statement, Tensor, at_element, axes, elementwise, fresh_indices, inside
from tensorad.locks import cached_property
from tensorad.optimize.draft import Draft

# Supports become conditions, from which the next ones are found. Past these limits they are stored, since the cost of a
# proof is exponential in its tests.
MAX_TESTS = 12
MAX_TESTS_TO_MERGE = 128
MAX_RECURRENT_TESTS = 4
MAX_NARROWINGS = 3
_ONE = Const(1.0)

Contributions = Callable[[str, Mapping[str, Expr]], Sequence[Statement]]


@dataclass(frozen=True)
class _Factor:
    """Some axes of a statement, with the indices and conditions that concern only them."""

    positions: tuple[int, ...]
    extents: tuple[Expr, ...]
    statement: Statement
    facts: tuple[Expr, ...]

    @property
    def axes(self) -> list[Index]:
        return [axes(1, position)[0] for position in self.positions]

    @cached_property
    def has_reads(self) -> bool:
        return any(expr.has_reads for expr in self.statement.exprs)

    @cached_property
    def nonempty(self) -> Expr:
        """What the sizes must be for the loops to run at all."""
        statement = self.statement
        conditions = conjuncts(*statement.conditions, inside(statement.subscripts, self.extents))
        affine = [condition for condition in conditions if not condition.has_reads and is_affine(condition)]
        return exists(statement.indices, affine, self.facts) if statement.indices else TRUE

    @cached_property
    def condition(self) -> Expr | None:
        """The support as a formula, unless it takes a search."""
        statement = self.statement
        box = inside(self.axes, self.extents)
        if statement.is_gather and not statement.reduced:
            own = substitute(all_of(*statement.conditions), dict(zip(statement.subscripts, self.axes, strict=True)))
            if set(conjuncts(own)) <= set(conjuncts(box)):
                return TRUE
        if statement.indices and not self.positions and not self.has_reads:
            return TRUE
        context = (*self.facts, box, self.nonempty)
        deltas = conjuncts(*statement.conditions, *map(equal, self.axes, statement.subscripts))
        if all(is_affine(condition, statement.indices) for condition in deltas):
            return exists(statement.indices, deltas, context)
        cases = gather(statement, self.extents, self.facts, self.axes)
        if all(is_affine(condition, case.reduced) for case in cases for condition in case.conditions):
            return any_of(*(exists(case.reduced, case.conditions, context) for case in cases))
        return TRUE if not self.has_reads and self._is_reshape() else None

    def _is_reshape(self) -> bool:
        """Whether subscripts with sizes for strides, as in `[i//P, i%P]`, reach every element at sample strides."""
        strides: list[Expr] = []
        for node in postorder(*self.statement.exprs, *self.extents, *self.facts):
            if isinstance(node, Apply) and node.op in ("imul", "floordiv", "mod"):
                strides += sizes(*(node.args if node.op == "imul" else node.args[1:]))
        sample = {size: Const((3, 2, 5)[n % 3]) for n, size in enumerate(dict.fromkeys(strides))}
        extents, facts = (tuple(substitute(e, sample) for e in exprs) for exprs in (self.extents, self.facts))
        return (
            bool(sample)
            and _Factor(self.positions, extents, self.statement.substitute(sample), facts).condition is TRUE
        )


_Piece = tuple[_Factor, ...]  # what one statement adds to a support: all of its factors


def _factors(statement: Statement, shape: Sequence[Expr], facts: tuple[Expr, ...]) -> _Piece:
    guarded = replace(statement.where(split_guard(statement.body)[0]), body=_ONE)
    return _independent_parts(guarded, tuple(shape), facts)


@lru_cache(maxsize=1 << 12)
def _independent_parts(statement: Statement, shape: tuple[Expr, ...], facts: tuple[Expr, ...]) -> _Piece:
    statement = solve_equalities(statement)
    links = [expr.indices for expr in statement.exprs if len(expr.indices) > 1]
    groups = components(statement.indices, lambda index: (i for link in links if index in link for i in link))

    def factor(indices: Sequence[Index]) -> _Factor:
        def belongs(expr: Expr) -> bool:
            return not expr.indices.isdisjoint(indices) if indices else not expr.indices

        positions = tuple(n for n, subscript in enumerate(statement.subscripts) if belongs(subscript))
        subscripts = tuple(statement.subscripts[n] for n in positions)
        own = Statement(subscripts, tuple(indices), tuple(filter(belongs, statement.conditions)), _ONE)
        return _Factor(positions, tuple(shape[n] for n in positions), own, facts)

    return tuple(factor(indices) for indices in [*groups, []])


class Supports:
    """Finds supports, as conditions in `program.axes`, and adds the masks that they read to the draft."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self._masks: dict[object, Tensor] = {}

    def of(self, name: str, shape: Sequence[Expr], statements: Iterable[Statement]) -> Expr:
        pieces = list(dict.fromkeys(_factors(statement, shape, self.draft.facts) for statement in statements))
        static = [piece for piece in pieces if not any(f.has_reads or f.condition is None for f in piece)]
        if any(_formula(piece) is TRUE for piece in static):
            return TRUE
        if sum(_tests(_formula(piece)) for piece in pieces) <= MAX_TESTS_TO_MERGE:
            with suppress(CompileError):  # what is too intricate to merge can still be stored
                return self._merged(name, shape, pieces, static)
        return self._stored(name, shape, [self._with_masks(name, piece) for piece in pieces])

    def _merged(self, name: str, shape: Sequence[Expr], pieces: Sequence[_Piece], static: Sequence[_Piece]) -> Expr:
        context = conjuncts(*self.draft.facts, inside(axes(len(shape)), shape))
        # Assuming that all the pieces run can only widen a support, so it may prove TRUE but never drop a piece.
        usual = conjuncts(*context, *(condition for piece in pieces for condition in _nonempty(piece)))
        usual = usual if len(pieces) > 1 and satisfiable(usual) else context
        plain = any_of(*map(_formula, static))
        if len(static) > 1:
            if exists((), [plain], usual) is TRUE:
                return TRUE
            plain = exists((), [plain], context)

        def adds_nothing(piece: _Piece) -> bool:
            return _tests(plain) <= MAX_TESTS and implies((*context, *_nonempty(piece), _formula(piece)), plain)

        alternatives = [plain, *(self._with_masks(name, p) for p in pieces if p not in static and not adds_nothing(p))]
        support = any_of(*alternatives)
        if _tests(support) > MAX_TESTS:
            return self._stored(name, shape, alternatives)
        return TRUE if len(alternatives) > 2 and implies(usual, support) else support

    def of_recurrence(self, shapes: Mapping[str, Sequence[Expr]], contributions: Contributions) -> dict[str, Expr]:
        """The supports of tensors that read each other; `contributions` gives one's statements, given all supports.

        No element depends on itself, so there is one fixed point. It is sought from above, starting with the hypothesis
        that everything contributes, which usually holds at once.
        """
        supports: dict[str, Expr] = dict.fromkeys(shapes, TRUE)
        narrowings = dict.fromkeys(shapes, 0)
        while True:
            before = sum(narrowings.values())
            for name, shape in shapes.items():
                found = self.of(name, shape, contributions(name, supports))
                if not implies((*self.draft.facts, inside(axes(len(shape)), shape), supports[name]), found):
                    supports[name] = found
                    narrowings[name] += 1
                    if narrowings[name] > MAX_NARROWINGS or _tests(found) > MAX_RECURRENT_TESTS:
                        return self._recurrent_masks(shapes, contributions)
            if sum(narrowings.values()) == before:
                return supports

    def _recurrent_masks(self, shapes: Mapping[str, Sequence[Expr]], contributions: Contributions) -> dict[str, Expr]:
        """Masks that follow the recurrence step by step, over the axes on which anything is uneven."""
        names = {name: self.draft.reserve(f"{name}_used") for name in shapes}
        positions: dict[str, list[int]] = {name: [] for name in shapes}
        while True:
            supports = {name: _is_set(names[name], kept) if kept else TRUE for name, kept in positions.items()}
            pieces = {
                name: [_factors(statement, shape, self.draft.facts) for statement in contributions(name, supports)]
                for name, shape in shapes.items()
            }
            uneven = {
                name: sorted(
                    {n for p in pieces[name] for f in p if f.condition is not TRUE for n in f.positions} | {*kept}
                )
                for name, kept in positions.items()
            }
            if uneven == positions:
                break
            positions = uneven
        for name, kept in positions.items():
            statements = tuple(_marking(piece, kept) for piece in pieces[name])
            self.draft.put(
                Tensor(names[name], tuple(shapes[name][n] for n in kept), Kind.REAL, statements, generated=True)
            )
        return supports

    def _with_masks(self, name: str, piece: _Piece) -> Expr:
        searched = (factor for factor in piece if factor.condition is None)
        masks = (_is_set(self._mask(name, f.extents, (f.statement,)), f.positions) for f in searched)
        return all_of(_formula(piece), *masks)

    def _stored(self, name: str, shape: Sequence[Expr], alternatives: Sequence[Expr]) -> Expr:
        kept = [n for n, axis in enumerate(axes(len(shape))) if any(axis in each.indices for each in alternatives)]
        indices, extents = fresh_indices(len(shape)), tuple(shape[n] for n in kept)
        everywhere = elementwise([indices[n] for n in kept], extents, _ONE)
        statements = tuple(everywhere.where(at_element(each, indices)) for each in alternatives if each is not FALSE)
        return _is_set(self._mask(name, extents, statements), kept)

    def _mask(self, name: str, shape: tuple[Expr, ...], statements: tuple[Statement, ...]) -> str:
        if (shape, statements) not in self._masks:
            self._masks[shape, statements] = self.draft.helper(f"{name}_used", shape, Kind.REAL, *statements)
        return self._masks[shape, statements].name


def _formula(piece: _Piece) -> Expr:
    """As much of a statement's support as needs no mask."""
    return all_of(*(factor.condition for factor in piece if factor.condition is not None))


def _nonempty(piece: _Piece) -> list[Expr]:
    return [factor.nonempty for factor in piece]


def _tests(condition: Expr) -> int:
    def is_compound(node: Expr) -> bool:
        return isinstance(node, Apply) and node.op in ("and", "or", "not")

    return sum(not is_compound(node) for node in postorder(condition, enter=is_compound))


def _is_set(mask: str, positions: Iterable[int]) -> Expr:
    return less(0.0, Read(mask, (axes(1, position)[0] for position in positions)))


def _marking(piece: _Piece, positions: Sequence[int]) -> Statement:
    """The statement that counts a piece's contributions along some axes."""
    needed = [f for f in piece if f.condition is not TRUE or not set(f.positions).isdisjoint(positions)]
    subscripts = {n: s for f in needed for n, s in zip(f.positions, f.statement.subscripts, strict=True)}
    indices = tuple(index for factor in needed for index in factor.statement.indices)
    conditions = conjuncts(*(condition for factor in needed for condition in factor.statement.conditions))
    return Statement(tuple(subscripts[n] for n in positions), indices, conditions, _ONE)
