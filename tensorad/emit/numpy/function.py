"""The body of a program's function: its blocks and loops in order, with each tensor alive only while it is needed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from tensorad.emit.formula import statement_text
from tensorad.emit.numpy.blocks import Block, Storage, python_range
from tensorad.emit.numpy.code import Lines, View, indented
from tensorad.emit.numpy.expressions import Scope
from tensorad.emit.numpy.frames import Frame, Range, plan
from tensorad.emit.numpy.names import Names
from tensorad.emit.numpy.pieces import Piece
from tensorad.emit.numpy.prepare import prepare
from tensorad.emit.numpy.products import combiner
from tensorad.emit.numpy.sweeps import Schedule, Sweep, all_pieces
from tensorad.ir.build import less, mod
from tensorad.ir.domain import implies
from tensorad.ir.expr import Apply, Expr, Kind, postorder
from tensorad.ir.program import Program, Reduction
from tensorad.stages import stage

LOOKAHEAD = 24  # how many pieces ahead to search for those that can share a block

Group = tuple[Frame, list[Piece]]


def function_body(program: Program, names: Names) -> list[str]:
    """Lines that compute the outputs from the inputs, the sizes, `dtype` and `cdtype`."""
    return _Writer(stage("optimise for NumPy", prepare, program), names).body()


class _Writer:
    def __init__(self, program: Program, names: Names) -> None:
        self.program, self.names, self.schedule = program, names, Schedule(program)
        writes = Counter(piece.tensor.name for item in self.schedule.items for piece in all_pieces(item))
        self.storage = Storage({name for name, count in writes.items() if count == 1}.difference(program.outputs))

    def body(self) -> list[str]:
        steps = list(_grouped(self.schedule.items, self.program.facts))
        members = [all_pieces(step) if isinstance(step, Sweep) else step[1] for step in steps]
        touched = [dict.fromkeys(name for piece in pieces for name in _tensors_of(piece)) for pieces in members]
        last = {name: position for position, names in enumerate(touched) for name in names}
        kept = {*self.program.inputs, *self.program.roots}
        lines = []
        for position, step in enumerate(steps):
            lines += ["", *self._step(step, self.program.facts, list(touched[position]))]
            dead = [
                n for n in touched[position] if last[n] == position and n not in kept and self.program.tensors[n].rank
            ]
            if dead and position + 1 < len(steps):
                lines.append(f"del {', '.join(map(self.names.tensor, dead))}")
        return lines + self._allocations(self.program.outputs)

    def _scope(self, known: Sequence[Expr] = ()) -> Scope:
        return Scope(self.names, self.schedule.tensors, known, Lines())

    def _allocations(self, names: Sequence[str]) -> list[str]:
        """Of those that do not exist yet."""
        scope = self._scope()
        for name in names:
            tensor = self.schedule.tensors[name]
            exists = name in self.storage.allocated or name in self.program.inputs
            if not exists and tensor.reduction is not Reduction.FAULT:
                scope.lines.add(self.storage.allocation(scope, tensor))
        return scope.lines.text()

    def _step(self, step: Group | Sweep, known: Sequence[Expr], touched: Sequence[str] = ()) -> list[str]:
        if isinstance(step, Sweep):
            return self._allocations(touched) + self._sweep(step, known)
        frame, pieces = step
        scope = self._scope(known)
        Block(scope, self.storage, frame, pieces).write()
        comments = [f"# {statement_text(piece.tensor, piece.statement)}" for piece in pieces]
        return [*comments, *self._allocations(touched), *scope.lines.text()]

    def _sweep(self, sweep: Sweep, known: Sequence[Expr]) -> list[str]:
        scope, inner = self._scope(known), (*known, *sweep.bounds)
        steps = python_range(scope, Range(sweep.step, sweep.lower, sweep.upper), sweep.descending)
        body = [] if any(condition.indices for condition in known) else self._resets(sweep, inner)
        body += [line for step in _grouped(sweep.items, inner) for line in self._step(step, inner)]
        return [*scope.lines.text(), f"for {self.names.variable(sweep.step)} in {steps}:", *indented(body or ["pass"])]

    def _resets(self, sweep: Sweep, known: Sequence[Expr]) -> list[str]:
        """Clears the oldest step of each rolling window, which the new one replaces."""
        scope = self._scope(known)
        for name in sweep.tensors:
            if window := self.schedule.windows.get(name):
                parts = (*[(":", True)] * window.axis, (scope.scalar(mod(sweep.step, window.length)), False))
                line = f"{View(self.names.tensor(name), parts)} = {combiner(self.schedule.tensors[name]).identity}"
                if implies(known, present := less(sweep.step, window.extent)):
                    scope.lines.add(line)
                else:
                    with scope.lines.under(f"if {scope.scalar(present)}"):
                        scope.lines.add(line)
        return scope.lines.text()


def _tensors_of(piece: Piece) -> list[str]:
    return [*(read.tensor for read in piece.statement.reads), piece.tensor.name]


def _grouped(items: Sequence[Piece | Sweep], known: Sequence[Expr]) -> Iterator[Group | Sweep]:
    """The items in order, except that a piece joins an earlier one with the same frame and some work in common."""
    frames: dict[Piece, Frame] = {}
    waiting: list[Piece | Sweep] = []
    for item in reversed(items):
        if isinstance(item, Piece):
            statement, frame = plan(item.statement, known)
            item = Piece(item.tensor, statement)
            frames[item] = frame
        waiting.append(item)
    work = {piece: _work(piece) for piece in frames}
    while waiting:
        first = waiting.pop()
        if isinstance(first, Sweep):
            yield first
            continue
        group, shared, incomplete = [first], set(work[first]), {first.tensor.name}
        for position in range(len(waiting) - 1, max(len(waiting) - 1 - LOOKAHEAD, -1), -1):
            other = waiting[position]
            if isinstance(other, Sweep):
                break
            ready = incomplete.isdisjoint(read.tensor for read in other.statement.reads)
            if ready and frames[other] == frames[first] and not shared.isdisjoint(work[other]):
                group.append(other)
                shared |= work[other]
                del waiting[position]
            incomplete.add(other.tensor.name)
        yield frames[first], group


def _work(piece: Piece) -> set[Expr]:
    """The operations on arrays that it would pay to share."""
    if piece.tensor.reduction is Reduction.FAULT:
        return set()
    nodes = (node for node in postorder(piece.statement.body) if node.indices and node.kind >= Kind.REAL)
    return {node for node in nodes if isinstance(node, Apply) or any(arg.has_reads for arg in node.args)}
