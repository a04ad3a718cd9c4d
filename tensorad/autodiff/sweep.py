"""Carries tangents along the links of a linearisation, or cotangents against them.

    Y[i] += X[i+k]*W[k]    gives    dY[i] += dX[i+k]*W[k]    or    dX[i+k] += dY[i]*W[k]

Each read of a derivative is guarded by its support, so that a slope of inf or NaN is never multiplied by a zero that
only means "nothing came this way". For a Jacobian every derivative has further axes, those of the seeded tensor, and is
held as bands: the seed is a diagonal, and it widens only as far as the subscripts make it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from tensorad.autodiff.emptiness import size_guards
from tensorad.autodiff.linearise import Linearisation, Link, Term
from tensorad.ir.build import FALSE, TRUE, all_of, conjuncts, split_coefficient, split_guard, when
from tensorad.ir.domain import assuming, implies
from tensorad.ir.expr import Const, Expr, Index, Read
from tensorad.ir.order import components
from tensorad.ir.program import Statement, Tensor, at_element, axes, elementwise, fresh_indices, inside, reachable
from tensorad.optimize.compress import Layout, dense_layout, into_bands, join, stored_in
from tensorad.optimize.draft import Draft
from tensorad.optimize.support import Supports


@dataclass(frozen=True)
class Band:
    """A part of the derivative of a tensor: its `value` and `support` at any element, in `program.axes`."""

    value: Expr
    layout: Layout = field(default_factory=Layout)
    support: Expr = TRUE


def given(tensor: Tensor) -> Band:
    """The seed that an input holds."""
    return Band(tensor.read(axes(tensor.rank)))


def identity(rank: int) -> Band:
    """The seed of a Jacobian: 1 on the diagonal."""
    return Band(Const(1.0), Layout((), axes(rank)))


@dataclass(frozen=True)
class Plan:
    """`results` names the derivative of each target. `batch` is the shape of a Jacobian's further axes.

    Those come last in the results of a forward sweep, and first in those of a backward one.
    """

    forward: bool
    seeds: Mapping[str, Band]
    results: Mapping[str, str]
    batch: tuple[Expr, ...] = ()
    prefix: str = "d"
    hidden: bool = False


def sweep(draft: Draft, linearisation: Linearisation, plan: Plan) -> None:
    """Adds the results to the draft, with all that they need."""
    _Sweep(draft, linearisation, plan).run()


class _Sweep:
    """While a statement is being made, a `when` around its body is a guard that only its support needs."""

    def __init__(self, draft: Draft, linearisation: Linearisation, plan: Plan) -> None:
        self.draft, self.plan, self.order = draft, plan, linearisation.order
        self.supports = Supports(draft)
        self.bands: dict[str, list[Band]] = {}
        self.size_guards = {} if plan.forward else size_guards(linearisation, plan.seeds, plan.results)
        successors: dict[str, list[str]] = defaultdict(list)
        for link in linearisation.links:
            successors[self.source(link)].append(self.target(link))
        seeded = reachable(plan.seeds, successors.__getitem__)
        self.incoming: dict[str, list[Link]] = defaultdict(list)
        for link in linearisation.links:
            if self.source(link) in seeded:
                self.incoming[self.target(link)].append(link)

    def source(self, link: Link) -> str:
        return link.read.tensor if self.plan.forward else link.term.tensor.name

    def target(self, link: Link) -> str:
        return link.term.tensor.name if self.plan.forward else link.read.tensor

    def sources(self, name: str) -> list[str]:
        return [self.source(link) for link in self.incoming[name]]

    def run(self) -> None:
        passing = reachable((s for target in self.plan.results for s in self.sources(target)), self.sources)
        names = [name for name in self.draft.tensors if name in passing]
        for members in components(names if self.plan.forward else names[::-1], self.sources):
            if len(members) > 1 or members[0] in self.sources(members[0]):
                self.define_recurrence(members)
            else:
                self.define(members[0])
        for name, result in self.plan.results.items():
            if result not in self.draft.tensors:
                self.define_result(name, result)

    # Tensors

    def define(self, name: str) -> None:
        primal = self.draft.tensors[name]
        if not self.incoming[name]:
            self.bands[name] = [self.plan.seeds[name]]
            return
        shape = (*primal.shape, *self.plan.batch)
        bands = into_bands(self.contributions(name), primal.rank, shape, self.draft.facts)
        self.bands[name] = []
        for layout, statements in bands.items():
            constant = None if self.plan.forward else _uniform_value(statements, (*primal.shape, *layout.extents))
            if constant is not None:
                self.bands[name].append(Band(constant, layout))
                continue
            tensor = self.declare(primal, layout, is_whole=len(bands) == 1)
            support = self.supports.of(tensor.name, tensor.shape, statements)
            self.draft.put(tensor.with_statements(map(_finished, statements)))
            self.bands[name].append(replace(given(tensor), layout=layout, support=support))

    def define_recurrence(self, members: Sequence[str]) -> None:
        layouts = self.common_layouts(members)
        primals = {name: self.draft.tensors[name] for name in layouts}
        tensors = {name: self.declare(primals[name], layout, is_whole=True) for name, layout in layouts.items()}
        owners = {tensor.name: name for name, tensor in tensors.items()}

        def statements(derivative: str, supports: Mapping[str, Expr]) -> list[Statement]:
            name = owners[derivative]
            for source in tensors.keys() & {name, *self.sources(name)}:
                tensor = tensors[source]
                self.bands[source] = [replace(given(tensor), layout=layouts[source], support=supports[tensor.name])]
            return [stored_in(layouts[name], primals[name].rank, each) for each in self.contributions(name)]

        supports = self.supports.of_recurrence({tensor.name: tensor.shape for tensor in tensors.values()}, statements)
        for tensor in tensors.values():
            self.draft.put(tensor.with_statements(map(_finished, statements(tensor.name, supports))))

    def common_layouts(self, members: Sequence[str]) -> dict[str, Layout]:
        """One band for each tensor of a recurrence, widened until every step fits into it."""
        if not self.plan.batch:
            return dict.fromkeys(members, Layout())
        self.bands.update({name: [] for name in members})
        layouts: dict[str, Layout] = {}
        while True:
            before = dict(layouts)
            for name in members:
                primal = self.draft.tensors[name]
                shape = (*primal.shape, *self.plan.batch)
                found = into_bands(self.contributions(name), primal.rank, shape, self.draft.facts)
                if candidates := [*found, *(band.layout for band in self.bands[name])]:
                    layouts[name] = join(candidates, primal.rank, shape)
                    self.bands[name] = [replace(given(primal), layout=layouts[name])]
            if layouts == before:
                return layouts

    def declare(self, primal: Tensor, layout: Layout, is_whole: bool) -> Tensor:
        plan, shape = self.plan, (*primal.shape, *layout.extents)
        is_dense = is_whole and layout == dense_layout(primal.rank, (*primal.shape, *plan.batch))
        if is_dense and plan.forward and primal.name in plan.results:
            return Tensor(plan.results[primal.name], shape, primal.kind, generated=plan.hidden, order=self.order)
        name = self.draft.reserve(f"{plan.prefix}{primal.name}{'_total' * (primal.name in plan.seeds)}")
        generated = primal.generated or plan.hidden or not is_dense or self.order > 2
        return Tensor(name, shape, primal.kind, generated=generated, order=self.order)

    def define_result(self, name: str, result: str) -> None:
        primal, batch = self.draft.tensors[name], self.plan.batch
        if name in self.bands:
            statements = [self.copy(primal, band) for band in self.bands[name]]
        else:
            statements = self.contributions(name)
        shape = (*primal.shape, *batch)
        if not self.plan.forward:
            shape = (*batch, *primal.shape)
            statements = [
                replace(s, subscripts=(*s.subscripts[primal.rank :], *s.subscripts[: primal.rank])) for s in statements
            ]
        finished = tuple(map(_finished, statements))
        self.draft.put(Tensor(result, shape, primal.kind, finished, generated=self.plan.hidden, order=self.order))

    # Statements, each with the subscripts of its primal and then those of the batch

    def contributions(self, name: str) -> list[Statement]:
        links = self.incoming[name]
        if self.plan.forward and not self.plan.batch:
            found = list(self.joint_tangents(links))
        else:
            found = [self.along(link, band) for link in links for band in self.bands[self.source(link)]]
        if name in self.plan.seeds:
            found.insert(0, self.copy(self.draft.tensors[name], self.plan.seeds[name]))
        return [s for s in found if FALSE not in s.conditions and split_guard(s.body)[0] is not FALSE]

    def copy(self, primal: Tensor, band: Band) -> Statement:
        shape = (*primal.shape, *band.layout.extents)
        at = _index_names(primal, len(shape))
        whole = elementwise(at, shape, at_element(band.value, at))
        coordinates = (at_element(coordinate, at) for coordinate in band.layout.coordinates)
        statement = replace(whole, subscripts=(*at[: primal.rank], *coordinates))
        return self.guarded(statement, at_element(band.support, at), is_harmless=True)

    def along(self, link: Link, band: Band) -> Statement:
        term, forward = link.term, self.plan.forward
        primal = term.statement
        further = fresh_indices(len(band.layout.extents), primal.indices)
        origin, destination = (link.read.args, primal.subscripts) if forward else (primal.subscripts, link.read.args)
        at = (*origin, *further)
        seed = at_element(band.value, at)
        statement = Statement(
            (*destination, *(at_element(coordinate, at) for coordinate in band.layout.coordinates)),
            (*primal.indices, *further),
            conjuncts(*primal.conditions, inside(further, band.layout.extents), *self.size_guards.get(link, ())),
            link.tangent(seed) if forward else link.cotangent(seed),
        )
        support = at_element(band.support, at)
        if forward:
            return self.guarded(statement, support, is_harmless=term.is_polynomial)
        is_scaling = split_coefficient(split_guard(link.adjoint)[1])[1] is term.seed
        is_stored = isinstance(seed, Read)  # and so is 0 outside its tensor, where a constant is not
        return self.guarded(statement, all_of(support, term.tensor.contains(origin)), is_scaling and is_stored)

    def joint_tangents(self, links: Sequence[Link]) -> Iterator[Statement]:
        """Reads with the same support share one pass through the body."""
        groups: dict[tuple[Term, Expr], list[tuple[Link, Band]]] = defaultdict(list)
        for link in links:
            for band in self.bands[link.read.tensor]:
                support = self.narrowed(at_element(band.support, link.read.args), link.term.statement.conditions)
                groups[link.term, support].append((link, band))
        for (term, support), group in groups.items():
            if len(group) == 1:
                yield self.along(*group[0])
            else:
                tangents: dict[Read, Expr] = {link.read: at_element(band.value, link.read.args) for link, band in group}
                yield self.guarded(replace(term.statement, body=term.tangent(tangents)), support, term.is_polynomial)

    def guarded(self, statement: Statement, support: Expr, is_harmless: bool) -> Statement:
        """Only where the seed is there. If a zero seed does no harm, that is not worth a test of values."""
        branch, body = split_guard(statement.body)
        statement = statement.where(branch)
        parts = conjuncts(self.narrowed(support, statement.conditions))
        optional = [part for part in parts if is_harmless and part.has_reads]
        required = [part for part in parts if part not in optional]
        return replace(statement.where(*required), body=when(all_of(*optional), body))

    def narrowed(self, support: Expr, conditions: Sequence[Expr]) -> Expr:
        known = (*conditions, *self.draft.facts)
        open_parts = all_of(*(part for part in conjuncts(support) if not implies(known, part)))
        return open_parts if open_parts is TRUE else assuming(known, open_parts)


def _finished(statement: Statement) -> Statement:
    return replace(statement, body=split_guard(statement.body)[1])


def _uniform_value(statements: Sequence[Statement], shape: Sequence[Expr]) -> Expr | None:
    """The constant that every element holds, as the cotangent of a term of the loss does."""
    first = statements[0]
    if len(statements) > 1 or not isinstance(first.body, Const) or not first.is_gather or first.reduced:
        return None
    return first.body if set(first.conditions) <= set(conjuncts(inside(first.subscripts, shape))) else None


def _index_names(primal: Tensor, count: int) -> tuple[Index, ...]:
    """The primal's own indices if it has them, so that statements about the same element look alike."""
    own = next((s.subscripts for s in primal.statements if s.is_gather), ())
    named = tuple(index for index in own if isinstance(index, Index))
    return (*named, *fresh_indices(count - len(named), named))
