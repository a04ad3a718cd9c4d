"""Proves that a program splits along one size, and splits it.

    L = sqrt(sum_n r[n]^2 / N) + sum_d w[d]^2     is     total = sum_{n < rows} r[n]^2      on each chunk, and then
                                                         L = sqrt(total / N) + sum_d w[d]^2     once, on their sum

Each tensor is one of three things. It has *rows* if its element at `n` comes from row `n` of the inputs alone. It is a
*total* if it adds such elements up over all `n`. Anything else is computed whole, and must not read rows. The size
itself keeps its full value everywhere but in the loops over rows, so means come out right.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace

from tensorad.autodiff import lower
from tensorad.emit.formula import expression_text, statement_text
from tensorad.errors import SplitError
from tensorad.ir.build import equal, in_range
from tensorad.ir.domain import implies
from tensorad.ir.expr import Apply, Const, Expr, Index, Read, Size, postorder, reads, rewrite
from tensorad.ir.program import (
    Program,
    Reduction,
    SizeParameter,
    Statement,
    Tensor,
    elementwise,
    fresh_indices,
)
from tensorad.optimize.draft import Draft

_NOT_SUMS = {Reduction.MAX: "a maximum", Reduction.MIN: "a minimum", Reduction.PROD: "a product"}


@dataclass(frozen=True)
class Chunking:
    """`part` takes the inputs, cut along `axes`, and gives the totals. Its last size is the chunk's length.

    `whole` takes the inputs that have no such axis, then the totals of all chunks, and gives the outputs.
    """

    part: Program
    whole: Program
    axes: tuple[int | None, ...]


def split_along(program: Program, name: str, axis: int) -> Chunking:
    """Splits along this axis of this input, and every axis that must match it; a SplitError if that is not possible."""
    return _Splitter(lower(program), name, axis).split()


class _Splitter:
    def __init__(self, program: Program, name: str, axis: int) -> None:
        self.program, self.draft = program, Draft(program)
        self.subject = f"{program.name} does not split along axis {axis} of {name}"
        self.extent = program.tensors[name].shape[axis]
        self.length = Size(self.draft.reserve("rows"))
        self.readers: dict[str, list[Tensor]] = defaultdict(list)
        for tensor in program.defined:
            for source in tensor.dependencies:
                self.readers[source].append(tensor)
        if not isinstance(self.extent, Size):
            raise self.refusal(f"its extent is {expression_text(self.extent)}, rather than a size that may vary")
        self.axes = self.row_axes()
        # What needs a sum over the rows is known only after every chunk has run.
        sums = [tensor.name for tensor in program.defined if tensor.name not in self.axes and self.over_rows(tensor)]
        self.late = program.descendants(sums) - self.axes.keys()

    def refusal(self, reason: str, tensor: Tensor | None = None, statement: Statement | None = None) -> SplitError:
        place = f", in\n    {statement_text(tensor, statement)}" if tensor and statement else ""
        return SplitError(f"{self.subject}: {reason}{place}")

    def is_full(self, extent: Expr) -> bool:
        return extent is self.extent or implies(self.program.facts, equal(extent, self.extent))

    def row_axes(self) -> dict[str, int]:
        """Follows the axis from the inputs to each tensor that keeps it. `on_chunk` checks what this only guesses."""
        axes = {}
        for name in self.program.inputs:
            found = [axis for axis, extent in enumerate(self.program.tensors[name].shape) if self.is_full(extent)]
            if len(found) > 1:
                raise self.refusal(f"{name} has {len(found)} axes of that length, so it relates rows to each other")
            if found:
                axes[name] = found[0]
        pending = list(axes)
        while pending:
            source = pending.pop()
            for tensor in self.readers[source]:
                for statement in tensor.statements:
                    for row in (read.args[axes[source]] for read in statement.reads if read.tensor == source):
                        if tensor.name not in axes and isinstance(row, Index) and row in statement.subscripts:
                            axes[tensor.name] = statement.subscripts.index(row)
                            pending.append(tensor.name)
        return axes

    def split(self) -> Chunking:
        program = self.program
        per_chunk = {name: self.with_rows(program.tensors[name]) for name in self.axes}
        once: dict[str, Tensor] = {}
        totals: list[Tensor] = []
        for tensor in (each for each in program.tensors.values() if each.name not in self.axes):
            if not self.over_rows(tensor):
                once[tensor.name] = tensor
                if tensor.name not in self.late:
                    per_chunk[tensor.name] = tensor
            elif tensor.reduction is Reduction.FAULT:
                checks = self.over_rows(tensor)
                per_chunk[tensor.name] = tensor.with_statements(self.on_chunk(tensor, check) for check in checks)
                once[tensor.name] = tensor.with_statements(s for s in tensor.statements if s not in checks)
            else:
                once[tensor.name], own = self.from_totals(tensor)
                totals += own
        if kept := [name for name in program.outputs if name in self.axes]:
            raise self.refusal(f"the result {kept[0]} keeps that axis, rather than summing over it")

        sizes = program.with_keyword_sizes().sizes
        names = tuple(total.name for total in totals)
        part = replace(program, sizes=(*sizes, SizeParameter(self.length.name)), outputs=names, tensors=per_chunk)
        shared = tuple(name for name in program.inputs if name not in self.axes)
        whole = replace(program, sizes=sizes, inputs=shared + names, tensors=once)
        whole = whole.with_tensors(total.with_statements(()) for total in totals)
        return Chunking(part.with_tensors(totals).pruned(), whole.pruned(), tuple(map(self.axes.get, program.inputs)))

    def over_rows(self, tensor: Tensor) -> list[Statement]:
        return [s for s in tensor.statements if any(read.tensor in self.axes for read in s.reads)]

    def from_totals(self, tensor: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The tensor with a read of a total in place of each sum over rows, and those totals on one chunk."""
        over_rows = self.over_rows(tensor)
        if tensor.reduction in _NOT_SUMS:
            reason = f"{tensor.name} takes {_NOT_SUMS[tensor.reduction]} over the rows, rather than a sum"
            raise self.refusal(reason, tensor, over_rows[0])
        by_scale: dict[Expr, list[Statement]] = defaultdict(list)
        for statement in over_rows:
            scale, term = self.late_scale(statement.body)
            by_scale[scale].append(self.on_chunk(tensor, replace(statement, body=term)))
        at, totals = fresh_indices(tensor.rank), []
        statements = [statement for statement in tensor.statements if statement not in over_rows]
        for scale, terms in by_scale.items():
            totals.append(Tensor(self.draft.reserve(f"{tensor.name}_total"), tensor.shape, tensor.kind, tuple(terms)))
            statements.append(elementwise(at, tensor.shape, scale * totals[-1].read(at)))
        return tensor.with_statements(statements), totals

    def late_scale(self, body: Expr) -> tuple[Expr, Expr]:
        """In `sum_n w[n]*x[n] / sum_n w[n]` the divisor is part of each term, but can wait until they are added."""
        if not any(read.tensor in self.late for read in reads(body)):
            return Const(1), body
        parts: dict[bool, Expr] = {True: Const(1), False: Const(1)}
        pending = [(body, False)]
        while pending:
            factor, divides = pending.pop()
            if isinstance(factor, Apply) and factor.op in ("mul", "div"):
                pending += [(factor.args[0], divides), (factor.args[1], divides != (factor.op == "div"))]
            elif isinstance(factor, Apply) and factor.op == "neg":
                pending += [(factor.args[0], divides), (Const(-1), False)]
            else:
                waits = not factor.indices and not any(read.tensor in self.axes for read in reads(factor))
                parts[waits] = parts[waits] / factor if divides else parts[waits] * factor
        return parts[True], parts[False]

    def with_rows(self, tensor: Tensor) -> Tensor:
        axis = self.axes[tensor.name]
        statements = tuple(self.on_chunk(tensor, statement) for statement in tensor.statements)
        if not self.is_full(tensor.shape[axis]):
            raise self.refusal(f"{tensor.name} has {expression_text(tensor.shape[axis])} rows, rather than all of them")
        return replace(
            tensor, shape=(*tensor.shape[:axis], self.length, *tensor.shape[axis + 1 :]), statements=statements
        )

    def on_chunk(self, tensor: Tensor, statement: Statement) -> Statement:
        """The statement on one chunk. It must visit every row, one at a time, and treat all rows alike."""
        if late := [read.tensor for read in statement.reads if read.tensor in self.late]:
            raise self.refusal(f"each row needs {late[0]}, which depends on all the rows", tensor, statement)
        target = tensor.read(statement.subscripts)
        places = [read for read in (*statement.reads, target) if read.tensor in self.axes]
        rows = {read.args[self.axes[read.tensor]]: read for read in places}
        if len(rows) > 1:
            first, second, *_ = map(expression_text, rows.values())
            raise self.refusal(f"{first} and {second} lie in different rows", tensor, statement)
        ((row, place),) = rows.items()
        if not isinstance(row, Index):
            raise self.refusal(f"{expression_text(place)} picks rows by position", tensor, statement)

        every_row, facts = in_range(row, self.extent), self.program.facts
        bounds = [c for c in statement.conditions if c.indices == {row} and not c.has_reads]
        if not (implies([*facts, *bounds], every_row) and all(implies([*facts, every_row], c) for c in bounds)):
            raise self.refusal(f"{row} runs over only some of the rows", tensor, statement)
        others = tuple(condition for condition in statement.conditions if condition not in bounds)

        def without_row(node: Expr) -> Expr | None:
            if not (isinstance(node, Read) and node.tensor in self.axes):
                return None
            return node.with_args([arg for axis, arg in enumerate(node.args) if axis != self.axes[node.tensor]])

        rest = [rewrite(expr, without_row) for expr in (target, *others, statement.body)]
        if any(node is row for node in postorder(*rest)):
            raise self.refusal(f"the position {row} of a row matters, and not only its values", tensor, statement)
        return replace(statement, conditions=others).where(in_range(row, self.length))
