"""The order of a program's pieces, with as few and as wide steps as each recurrence allows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from tensorad.emit.numpy.pieces import Piece, feeds, pieces
from tensorad.ir.build import all_of, conjuncts, equal, in_range, maximum, mod, nonnegative, select
from tensorad.ir.domain import implies
from tensorad.ir.expr import Const, Expr, Index, Kind, Read, rewrite
from tensorad.ir.order import Recurrence, components, dependences_among, evaluation_order
from tensorad.ir.program import Program, Reduction, Statement, Tensor

MAX_WINDOW = 8
MAX_REORDERED = 40  # pieces; ordering them takes a proof for each pair

Times = tuple[tuple[Index, Mapping[str, Mapping[int, int]]], ...]
"""For each enclosing loop: its step, and for each tensor the weights with which its subscripts add up to that step."""


@dataclass(frozen=True)
class Window:
    """A tensor keeps only `length` steps of its `extent` along `axis`, in rotation."""

    axis: int
    length: int
    extent: Expr

    def slot(self, subscripts: Sequence[Expr]) -> tuple[Expr, ...]:
        return tuple(mod(s, self.length) if axis == self.axis else s for axis, s in enumerate(subscripts))


@dataclass(frozen=True)
class Wave(Recurrence):
    """A recurrence and the one `inner` to it, as one loop over their diagonals."""

    inner: Recurrence


@dataclass(frozen=True, eq=False)
class Sweep:
    """A Python loop with `lower <= step < upper`, in which `tensors` are computed."""

    step: Index
    lower: Expr
    upper: Expr
    descending: bool
    tensors: tuple[str, ...]
    items: tuple[Piece | Sweep, ...]

    @property
    def bounds(self) -> tuple[Expr, ...]:
        return _bounds(self.step, self.lower, self.upper)


def _bounds(step: Index, lower: Expr, upper: Expr) -> tuple[Expr, ...]:
    return conjuncts(in_range(step - lower, upper - lower))


def all_pieces(item: Piece | Sweep) -> list[Piece]:
    return [item] if isinstance(item, Piece) else [piece for inner in item.items for piece in all_pieces(inner)]


class Schedule:
    """`items` in order; `tensors` as they are stored, which for those in `windows` is not as the program has them."""

    def __init__(self, program: Program) -> None:
        checks = {t.name: t for t in program.tensors.values() if t.reduction is Reduction.FAULT}
        self.program = replace(program, tensors={**checks, **program.tensors})  # checks run as early as they can
        self.windows: dict[str, Window] = {}
        self.tensors = dict(program.tensors)
        steps = [
            self._widest(step) if isinstance(step, Recurrence) else step for step in evaluation_order(self.program)
        ]
        rolling = (step for step in steps if isinstance(step, Recurrence) and not isinstance(step, Wave))
        self.windows = {name: window for step in rolling for name, window in self._windows(step)}
        self.tensors = {name: self._stored(tensor) for name, tensor in program.tensors.items()}
        self.items = list(self._items(steps, (), program.facts))

    def _items(
        self, steps: Sequence[str | Recurrence], times: Times, known: tuple[Expr, ...]
    ) -> Iterator[Piece | Sweep]:
        for step in steps:
            if isinstance(step, str):
                yield from self._pieces(step, times, known)
            elif times and (ordered := self._without_loop(step, times, known)) is not None:
                yield from ordered
            else:
                yield self._sweep(step, times, known)

    def _pieces(self, name: str, times: Times, known: tuple[Expr, ...]) -> Iterator[Piece]:
        """What the tensor gets at one step of the enclosing loops."""
        for statement in self.program.tensors[name].statements:
            subscripts = list(statement.subscripts)
            for step, weights in times:
                time = sum((weight * statement.subscripts[axis] for axis, weight in weights[name].items()), Const(0))
                statement = statement.where(equal(time, step))
                if len(weights[name]) == 1:
                    subscripts[next(iter(weights[name]))] = step
            if window := self.windows.get(name):
                statement = statement.where(in_range(subscripts[window.axis], window.extent))
                subscripts = list(window.slot(subscripts))
            statement = self._reading_windows(replace(statement, subscripts=tuple(subscripts)))
            yield from pieces(self.tensors[name], statement, known)

    def _sweep(self, recurrence: Recurrence, times: Times, known: tuple[Expr, ...]) -> Sweep:
        weights = {name: {axis: 1} for name, axis in recurrence.axes.items()}
        lower: Expr = Const(0)
        upper, letter = self._extent(recurrence), self._letter(recurrence)
        if isinstance(recurrence, Wave):
            inner, letter = recurrence.inner, "diagonal"
            sign, last = 1 if inner.descending == recurrence.descending else -1, self._extent(inner) - 1
            weights = {name: {**weights[name], inner.axes[name]: sign} for name in weights}
            lower, upper = (lower, upper + last) if sign > 0 else (-last, upper)
        step = Index(f"{letter}#{len(times)}")
        items = self._items(recurrence.steps, (*times, (step, weights)), (*known, *_bounds(step, lower, upper)))
        return Sweep(step, lower, upper, recurrence.descending, tuple(weights), tuple(items))

    def _extent(self, recurrence: Recurrence) -> Expr:
        return reduce(maximum, (self.program.tensors[name].shape[axis] for name, axis in recurrence.axes.items()))

    def _letter(self, recurrence: Recurrence) -> str:
        """The user's index for the steps."""
        statements = (
            (s, axis) for name, axis in recurrence.axes.items() for s in self.program.tensors[name].statements
        )
        return next((index.name for s, axis in statements if isinstance(index := s.subscripts[axis], Index)), "t")

    def _without_loop(self, recurrence: Recurrence, times: Times, known: tuple[Expr, ...]) -> list[Piece] | None:
        """An order of whole pieces, if there is one: in a Cholesky factor's column, the diagonal and then the rest."""
        found = [piece for name in recurrence.axes for piece in self._pieces(name, times, known)]
        if len(found) > MAX_REORDERED or any(feeds(piece, piece, known) for piece in found):
            return None
        groups = components(found, lambda reader: (writer for writer in found if feeds(writer, reader, known)))
        return [group[0] for group in groups] if len(groups) == len(found) else None

    def _widest(self, outer: Recurrence) -> Recurrence:
        """Two nested loops as one, if no read lies ahead on either axis: by exchanging them, or else by diagonals."""
        inner = outer.steps[0]
        if len(outer.steps) > 1 or isinstance(inner, str) or not all(isinstance(step, str) for step in inner.steps):
            return outer
        sign = -1 if inner.descending else 1
        dependences = dependences_among(self.program, list(outer.axes))
        if not all(implies(each.conditions, nonnegative(sign * each.distance(inner.axes))) for each in dependences):
            return outer
        step = Index("#step")
        for first, second in ((outer, inner), (inner, replace(outer, steps=inner.steps))):
            times: Times = ((step, {name: {axis: 1} for name, axis in first.axes.items()}),)
            if self._without_loop(second, times, (*self.program.facts, *_bounds(step, Const(0), self._extent(first)))):
                return replace(first, steps=(second,))
        return Wave(outer.axes, outer.descending, inner.steps, inner)

    def _windows(self, recurrence: Recurrence) -> Iterator[tuple[str, Window]]:
        """The tensors of which the recurrence reads only recent steps, and the rest of the program only the last."""
        sign = -1 if recurrence.descending else 1
        ages: dict[str, list[Expr]] = {name: [] for name in recurrence.axes}
        for each in dependences_among(self.program, list(recurrence.axes)):
            ages[each.read.tensor].append(sign * each.distance(recurrence.axes))
        for tensor, statement in self.program.statements():
            for read in statement.reads if tensor.name not in ages else ():
                if read.tensor in ages:
                    at, extent = (
                        e[recurrence.axes[read.tensor]] for e in (read.args, self.program.tensors[read.tensor].shape)
                    )
                    ages[read.tensor].append(at if recurrence.descending else extent - 1 - at)
        for name, found in ages.items():
            tensor, axis = self.program.tensors[name], recurrence.axes[name]
            if name not in self.program.outputs and tensor.kind is not Kind.BOOL and tensor.rank > 1:
                length = 1 + max((age.value if isinstance(age, Const) else MAX_WINDOW for age in found), default=0)
                if 0 < length <= MAX_WINDOW:
                    yield name, Window(axis, length, tensor.shape[axis])

    def _stored(self, tensor: Tensor) -> Tensor:
        if (window := self.windows.get(tensor.name)) is None:
            return tensor
        return replace(
            tensor, shape=tuple(Const(window.length) if a == window.axis else n for a, n in enumerate(tensor.shape))
        )

    def _reading_windows(self, statement: Statement) -> Statement:
        def rotated(node: Expr) -> Expr | None:
            if not (isinstance(node, Read) and (window := self.windows.get(node.tensor))):
                return None
            present = all_of(in_range(node.args[window.axis], window.extent))
            return select(present, node.with_args(window.slot(node.args)), 0)

        reads_one = any(read.tensor in self.windows for read in statement.reads)
        return statement.map(lambda expr: rewrite(expr, rotated)) if reads_one else statement
