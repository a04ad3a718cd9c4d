"""Compact storage for tensors that are mostly zero by their structure, as Jacobians are.

    J[i,i] += a[i];  J[i,i+1] += b[i];  y[i] += J[i,j]*v[j]
    becomes    J0[i] += a[i];  J1[i] += b[i];  y[i] += J0[i]*v[j] where j == i;  y[i] += J1[i]*v[j] where j == i+1

Such a tensor is a sum of bands. A band keeps the first `rank` axes as they are, and has a `Layout` for the rest.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from tensorad.ir.build import affine, all_of, equal, linear_form, maximum, mod, total, when
from tensorad.ir.delta import gather, is_solved, natural_indices, solve_equalities
from tensorad.ir.domain import assuming
from tensorad.ir.expr import Affine, Apply, Const, Expr, Index, Read, postorder, reads, rewrite, substitute
from tensorad.ir.loops import UnboundedError, extent_of, solve_for
from tensorad.ir.order import recurrent_tensors
from tensorad.ir.program import Program, Reduction, Statement, Tensor, at_element, axes, inside
from tensorad.optimize.draft import Draft

MAX_BANDS = 64


@dataclass(frozen=True)
class Layout:
    """A band has further axes of these `extents`. `coordinates`, in all its `axes`, are where an element belongs."""

    extents: tuple[Expr, ...] = ()
    coordinates: tuple[Expr, ...] = ()


def dense_layout(rank: int, shape: Sequence[Expr]) -> Layout:
    return Layout(tuple(shape[rank:]), axes(len(shape) - rank, rank))


def into_bands(
    statements: Sequence[Statement], rank: int, shape: Sequence[Expr], facts: tuple[Expr, ...]
) -> dict[Layout, list[Statement]]:
    """The statements of each band of a tensor."""
    if rank == len(shape):
        return {Layout(): list(statements)} if statements else {}
    bands: dict[Layout, list[Statement]] = defaultdict(list)
    for statement in statements:
        for case in _with_bare_rows(solve_equalities(statement), rank, shape, facts):
            layout, stored = _Placement(case, rank, shape).result()
            bands[layout].append(stored)
    if len(bands) > 1 and ((common := join(bands, rank, shape)) in bands or len(bands) > MAX_BANDS):
        return {common: [stored_in(common, rank, statement) for statement in statements]}
    return dict(bands)


def join(layouts: Iterable[Layout], rank: int, shape: Sequence[Expr]) -> Layout:
    """One layout with room for them all: each coordinate on which they differ gets its whole axis."""
    extents: list[Expr] = []
    coordinates: list[Expr] = []
    for extent, (first, *others) in zip(shape[rank:], zip(*(x.coordinates for x in layouts), strict=True), strict=True):
        if first.indices <= set(axes(rank)) and all(other is first for other in others):
            coordinates.append(first)
        else:
            coordinates += axes(1, rank + len(extents))
            extents.append(extent)
    return Layout(tuple(extents), tuple(coordinates))


def stored_in(joined: Layout, rank: int, statement: Statement) -> Statement:
    """A statement of the whole tensor, as one of a band whose layout came from `join`."""
    whole = axes(len(joined.extents), rank)
    further = (s for s, c in zip(statement.subscripts[rank:], joined.coordinates, strict=True) if c in whole)
    return replace(statement, subscripts=(*statement.subscripts[:rank], *further))


def _with_bare_rows(statement: Statement, rank: int, shape: Sequence[Expr], facts: tuple[Expr, ...]) -> list[Statement]:
    """Solves the first subscripts, if that may tell more about the others."""
    rows, columns = statement.subscripts[:rank], statement.subscripts[rank:]
    unknown = {index for column in columns for index in column.indices} - set(rows)
    if all(row.has_reads or unknown.isdisjoint(row.indices) for row in rows):
        return [statement]
    targets = (*natural_indices(replace(statement, subscripts=rows)), *[None] * len(columns))
    cases = gather(statement, shape, facts, targets)
    return cases if all(is_solved(replace(case, subscripts=case.subscripts[:rank])) for case in cases) else [statement]


def _learn(known: dict[Index, Expr], subscript: Expr, value: Expr) -> None:
    """Solves `subscript == value` if it has one unknown index, with coefficient ±1."""
    if len(unknown := subscript.indices - known.keys()) == 1:
        (index,) = unknown
        sign, rest = solve_for(index, subscript)
        if abs(sign) == 1:
            known[index] = sign * (value - substitute(rest, known))


class _Placement:
    """Finds the smallest layout for one statement, from what its stored subscripts say about its indices."""

    def __init__(self, statement: Statement, rank: int, shape: Sequence[Expr]) -> None:
        self.statement, self.rank, self.shape = statement, rank, shape
        self.stored: list[Expr] = []
        self.extents: list[Expr] = []
        self.known: dict[Index, Expr] = {}
        for subscript, extent in zip(statement.subscripts[:rank], shape, strict=False):
            self._store(subscript, extent)

    def result(self) -> tuple[Layout, Statement]:
        columns = list(zip(self.statement.subscripts, self.shape, strict=True))[self.rank :]
        simplest_first = sorted(columns, key=lambda column: (len(column[0].indices), column[0].depth > 2))
        found = {subscript: self._coordinate(subscript, extent) for subscript, extent in simplest_first}
        coordinates = tuple(self._plain(found[subscript]) for subscript, _ in columns)
        layout = Layout(tuple(self.extents[self.rank :]), coordinates)
        return layout, replace(self.statement, subscripts=tuple(self.stored))

    def _store(self, subscript: Expr, extent: Expr) -> Index:
        (axis,) = axes(1, len(self.stored))
        self.stored.append(subscript)
        self.extents.append(extent)
        _learn(self.known, subscript, axis)
        return axis

    def _coordinate(self, subscript: Expr, extent: Expr) -> Expr:
        if subscript in self.stored:
            return axes(1, self.stored.index(subscript))[0]
        unknown = subscript.indices - self.known.keys()
        if not unknown:
            return substitute(subscript, self.known)
        windowed = self._window(subscript, unknown) if unknown != subscript.indices else None
        return self._store(subscript, extent) if windowed is None else windowed

    def _window(self, subscript: Expr, unknown: frozenset[Index]) -> Expr | None:
        """With `i` known, `i+k` and `id[i,k]` need only an axis as long as `k`."""
        for node in reversed(list(postorder(subscript))):
            if not isinstance(node, Affine | Index):
                continue
            terms = [(term, c) for term, c in linear_form(node)[0].items() if term in unknown]
            offset = affine(terms)
            if terms and unknown.isdisjoint(substitute(subscript, {node: node - offset}).indices):
                if (ends := self._ends(terms)) is None:
                    return None
                least, greatest = ends
                known = dict(self.known)
                axis = self._store(offset - least, maximum(0, greatest - least + 1))
                return substitute(subscript, {**known, node: substitute(node - offset, known) + least + axis})
        return None

    def _ends(self, terms: Sequence[tuple[Expr, int]]) -> tuple[Expr, Expr] | None:
        static = [condition for condition in self.statement.conditions if not condition.has_reads]
        least: Expr = Const(0)
        greatest: Expr = Const(0)
        for index in self.statement.indices:
            if factor := dict(terms).get(index):
                try:
                    lower, upper = extent_of(index, self.statement.indices, static)
                except UnboundedError:
                    return None
                low, high = (lower, upper - 1) if factor > 0 else (upper - 1, lower)
                least, greatest = least + factor * low, greatest + factor * high
        return least, greatest

    def _plain(self, coordinate: Expr) -> Expr:
        """One spelling for each periodic shift, so that equal bands meet: ((i+1)%N - 1)%N is i."""
        if not any(isinstance(node, Apply) and node.op == "mod" for node in postorder(coordinate)):
            return coordinate
        box = inside(axes(len(self.extents)), self.extents)
        return assuming([box], rewrite(coordinate, _without_inner_mod))


def _without_inner_mod(node: Expr) -> Expr | None:
    match node:
        case Apply("mod", (dividend, divisor)):
            terms, constant = linear_form(dividend)
            inner = [term for term in terms if isinstance(term, Apply) and term.op == "mod" and term.args[1] is divisor]
            return mod(affine(((t.args[0] if t in inner else t, c) for t, c in terms.items()), constant), divisor)
    return None


def compress(program: Program, names: Collection[str] | None = None) -> Program:
    """Stores these tensors by bands, where that saves an axis. The default is the intermediates of derivatives."""
    if names is None:
        names = [t.name for t in program.defined if t.order and t.generated and not any(map(_is_full, t.statements))]
        recurrent = recurrent_tensors(program) if names else {}
        names = [name for name in names if name not in recurrent]
    kept = {*program.outputs, *program.differentiated}
    draft = Draft(program)
    banded = {name: bands for name in names if name not in kept and (bands := _split(draft, program.tensors[name]))}
    if not banded:
        return program
    for tensor in list(draft.tensors.values()):
        if not banded.keys().isdisjoint(tensor.dependencies):
            draft.put(tensor.with_statements(n for s in tensor.statements for n in _redirect(draft, tensor, s, banded)))
    return draft.finish().pruned()


def _is_full(statement: Statement) -> bool:
    """A quick sign that no subscript follows from the others."""
    tied = any(isinstance(condition, Apply) and condition.op == "eq0" for condition in statement.conditions)
    return len(statement.subscripts) < 2 or (statement.is_gather and not tied)


def _split(draft: Draft, tensor: Tensor) -> list[tuple[Layout, Tensor]]:
    if tensor.reduction is not Reduction.SUM:
        return []
    bands = into_bands(tensor.statements, 0, tensor.shape, draft.facts)

    def is_thin(layout: Layout) -> bool:
        varying = [coordinate for coordinate in layout.coordinates if coordinate.indices]
        tied = len(varying) > len(layout.extents) or any(len(coordinate.indices) > 1 for coordinate in varying)
        return tied or not layout.extents

    if not all(is_thin(layout) and _position(layout, axes(tensor.rank)) is not None for layout in bands):
        return []
    return [
        (layout, draft.helper(f"{tensor.name}_band", layout.extents, tensor.kind, *statements, order=tensor.order))
        for layout, statements in bands.items()
    ]


def _position(layout: Layout, subscripts: Sequence[Expr]) -> list[Expr] | None:
    """The only element of the band that can belong at these subscripts, if there is a formula for it."""
    known: dict[Index, Expr] = {}
    for coordinate, subscript in sorted(zip(layout.coordinates, subscripts, strict=True), key=lambda c: c[0].depth):
        _learn(known, coordinate, subscript)
    return [known[axis] for axis in axes(len(known))] if len(known) == len(layout.extents) else None


def _redirect(
    draft: Draft, reader: Tensor, statement: Statement, banded: dict[str, list[tuple[Layout, Tensor]]]
) -> Iterator[Statement]:
    def terms(read: Read) -> Iterator[Expr]:
        for layout, band in banded[read.tensor]:
            at = _position(layout, read.args) or []
            here = (equal(at_element(c, at), s) for c, s in zip(layout.coordinates, read.args, strict=True))
            yield when(all_of(*here, band.contains(at), draft.tensors[read.tensor].contains(read.args)), band.read(at))

    def summed(node: Expr) -> Expr | None:
        return total(terms(node)) if isinstance(node, Read) and node.tensor in banded else None

    # A statement that is linear in the read splits into one per band, each with an equality that removes a loop.
    factors = [r for r in statement.reads if r.tensor in banded and _is_factor(r, statement.body)]
    bodies = [statement.body]
    if factors and reader.reduction is Reduction.SUM:
        bodies = [substitute(statement.body, {factors[0]: term}) for term in terms(factors[0])]
    return (replace(statement, body=body).map(lambda expr: rewrite(expr, summed)) for body in bodies)


def _is_factor(read: Read, body: Expr) -> bool:
    while body is not read:
        holders = [position for position, arg in enumerate(body.args) if read in reads(arg)]
        linear = {"mul": ([0], [1]), "div": ([0],), "neg": ([0],), "when": ([1],)}
        if not isinstance(body, Apply) or holders not in linear.get(body.op, ()):
            return False
        body = body.args[holders[0]]
    return True
