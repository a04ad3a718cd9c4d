"""Storage for a tensor that is only read near a place that its other subscripts give.

    S[i,j] = f(i,j);  y[i] = sum_{i-2 <= j <= i} S[i,j]    becomes    S_band[i,w < 3] = f(i,i-2+w)
    D[n,c] = f(n,c);  y[c] = sum_{n | id[n] == c} D[n,c]   becomes    D_picked[n] = f(n,id[n])

Readers come first, so that a whole chain of such tensors shrinks, and their derivatives with them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tensorad.ir.build import conjuncts, in_range, maximum
from tensorad.ir.expr import Apply, Const, Expr, Index, Read, postorder, reads, rewrite, sizes, substitute
from tensorad.ir.loops import inequalities, solve_for
from tensorad.ir.order import guarded_reads, recurrent_tensors, tensor_components
from tensorad.ir.program import Program, Statement, Tensor, at_element, axes, fresh_name
from tensorad.optimize.draft import Draft


class _Window(NamedTuple):
    """The `width` places from `origin` on one axis. The origin is an expression in the other `axes`."""

    axis: int
    origin: Expr
    width: Expr

    def moved(self, subscripts: Sequence[Expr]) -> list[Expr]:
        offset = subscripts[self.axis] - at_element(self.origin, subscripts)
        return self.placed(subscripts, offset)

    def placed(self, parts: Sequence[Expr], own: Expr) -> list[Expr]:
        """With `own` on this axis, which goes away if it has one place."""
        return [*parts[: self.axis], *([] if self.width is Const(1) else [own]), *parts[self.axis + 1 :]]


def localise(program: Program) -> Program:
    recurrent, draft = recurrent_tensors(program), Draft(program)
    kept = {*program.outputs, *program.differentiated, *recurrent}
    readers: dict[str, list[str]] = defaultdict(list)
    for original in (name for names in reversed(tensor_components(program)) for name in names):
        tensor, own = draft.tensors[original], readers[original]
        while original not in kept and (window := _common_window(draft, tensor, own, recurrent)):
            old = draft.tensors.pop(tensor.name)
            tensor = draft.put(_shrunk(draft, old, window))
            for reader in own:
                draft.put(_redirected(draft.tensors[reader], old, tensor, window))
        for operand in tensor.dependencies:
            readers[operand].append(tensor.name)
    return program if draft.tensors.keys() == program.tensors.keys() else draft.finish()


def _common_window(draft: Draft, tensor: Tensor, readers: Sequence[str], recurrent: Collection[str]) -> _Window | None:
    """One that holds every read of the tensor. Those of derivatives are left to `compress`."""
    if (
        tensor.rank < 2
        or tensor.order
        or tensor.derivative
        or not all(statement.is_gather for statement in tensor.statements)
    ):
        return None
    common: list[_Window] | None = None
    for statement in (statement for reader in readers for statement in draft.tensors[reader].statements):
        for read in (read for read in statement.reads if read.tensor == tensor.name):
            found = list(_windows(statement, read))
            common = found if common is None else [window for window in common if window in found]
            if not common:
                return None

    def is_useful(window: _Window) -> bool:
        known = all(r.tensor not in recurrent and not reads(*r.args) for r in reads(window.origin))
        known = known and not _reads_conditionally(window.origin)
        return known and _is_much_shorter(window.width, tensor.shape[window.axis], draft.original)

    return max(filter(is_useful, common or ()), key=lambda each: (each.width is Const(1), each.axis), default=None)


def _reads_conditionally(origin: Expr) -> bool:
    """Such an origin has a value even where its reads are out of bounds, which `_shrunk` takes to mean none."""
    return any(
        isinstance(node, Apply) and node.op in ("select", "when") and node.has_reads for node in postorder(origin)
    )


def _is_much_shorter(width: Expr, extent: Expr, program: Program) -> bool:
    """A size that is the length of an input's axis is taken to be large, and any other to be small."""
    if isinstance(width, Const):
        return not isinstance(extent, Const) or 2 * width.value <= extent.value > 1
    lengths = {length for name in program.inputs for length in program.tensors[name].shape}
    return lengths.isdisjoint(sizes(width)) and not lengths.isdisjoint(sizes(extent))


def _windows(statement: Statement, read: Read) -> Iterator[_Window]:
    guards = None
    for axis, subscript in enumerate(read.args):
        others = zip(read.args, axes(len(read.args)), strict=True)
        given = {arg: other for n, (arg, other) in enumerate(others) if n != axis and isinstance(arg, Index)}
        unknown = subscript.indices - given.keys()
        ends = [(subscript, subscript)] if not unknown else []
        if len(unknown) == 1 and given:
            (index,) = unknown
            if guards is None:
                # The read may itself stand in a condition on data, and then none of those protects it.
                data = () if read in reads(*statement.conditions) else statement.conditions
                guards = conjuncts(*guarded_reads(statement)[read], *data)
            sign, rest = solve_for(index, subscript)
            if sign == 1 and index not in rest.indices:
                ends = [(first + rest, last + rest) for first, last in _ends(index, guards)]
        for first, last in ends:
            width = last - first + 1
            if first.indices and first.indices <= given.keys() and not (width.indices or width.has_reads):
                yield _Window(axis, substitute(first, given), maximum(0, width))


def _ends(index: Index, conditions: Sequence[Expr]) -> list[tuple[Expr, Expr]]:
    """Pairs of a least and a greatest value that the conditions allow."""
    limits: dict[int, list[Expr]] = {1: [], -1: []}
    pinned: list[Expr] = []
    for condition in (c for c in conditions if index in c.indices):
        is_equality = isinstance(condition, Apply) and condition.op == "eq0"
        for part in (condition,) if is_equality else inequalities(condition):
            sign, rest = solve_for(index, part.args[0]) if part.args else (0, part)
            if sign in limits and index not in rest.indices:
                (pinned if is_equality else limits[sign]).append(-sign * rest)
    return [(value, value) for value in pinned] + [(first, last) for first in limits[1] for last in limits[-1]]


def _shrunk(draft: Draft, tensor: Tensor, window: _Window) -> Tensor:
    def shrunk(statement: Statement) -> Statement:
        index, origin = statement.subscripts[window.axis], at_element(window.origin, statement.subscripts)
        present = (draft.tensors[read.tensor].contains(read.args) for read in reads(origin))
        inside = statement.where(tensor.contains(statement.subscripts))
        moved, offset = _from_origin(inside, index, origin, window.width)
        moved = moved.where(*present, in_range(offset, window.width))
        return replace(moved, subscripts=tuple(window.placed(statement.subscripts, offset)))

    shape = tuple(window.placed(tensor.shape, window.width))
    name = draft.reserve(f"{tensor.name}_{'picked' if window.width is Const(1) else 'band'}")
    return replace(tensor, name=name, shape=shape, statements=tuple(map(shrunk, tensor.statements)))


def _redirected(reader: Tensor, old: Tensor, new: Tensor, window: _Window) -> Tensor:
    def moved(node: Expr) -> Expr | None:
        return new.read(window.moved(node.args)) if isinstance(node, Read) and node.tensor == old.name else None

    def along_window(statement: Statement) -> Statement:
        """A loop over the axis becomes one over the window."""
        for read in (read for read in statement.reads if read.tensor == old.name and old.rank == new.rank):
            for index in statement.reduced:
                sign, rest = solve_for(index, window.moved(read.args)[window.axis])
                if sign == 1 and rest.indices and index not in rest.indices and not rest.has_reads:
                    return _from_origin(statement, index, -rest, window.width)[0]
        return statement

    return reader.with_statements(along_window(s).map(lambda expr: rewrite(expr, moved)) for s in reader.statements)


def _from_origin(statement: Statement, index: Expr, origin: Expr, width: Expr) -> tuple[Statement, Expr]:
    """With `origin + offset` for the index, and that offset."""
    others = [each for each in statement.indices if each is not index]
    if width is Const(1):
        return statement.substitute({index: origin}, others), Const(0)
    offset = Index(fresh_name("w", {each.name for each in statement.indices}))
    return statement.substitute({index: origin + offset}, [*others, offset]), offset
