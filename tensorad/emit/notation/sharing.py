"""Names the subexpressions that repeat or nest too deeply, so that the text grows with the graph, not with its paths.

    dx[i] = big(i)*y[i];  dy[i] = big(i)*x[i]    becomes    t1[i] = big(i);  dx[i] = t1[i]*y[i];  dy[i] = t1[i]*x[i]

A new tensor is defined only under the guards that its uses have. Where no tensor can hold a value (inside a `def`, or
along an index whose bounds are data) it becomes a function instead.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from tensorad.ir.build import TRUE, all_of, any_of, call, conjuncts, in_range, maximum, negate, to_int
from tensorad.ir.expr import (
    Affine,
    Apply,
    Call,
    Const,
    Expr,
    Index,
    Kind,
    Read,
    UserFunction,
    postorder,
    reads,
    substitute,
)
from tensorad.ir.loops import UnboundedError, extent_of, inequalities
from tensorad.ir.order import recurrent_tensors
from tensorad.ir.program import Program, Reduction, Statement, Tensor

MAX_DEPTH = 16
_WORTH_A_NAME = 12  # nodes saved by not repeating a value
_WORTH_HIDING = 64  # likewise for a subscript or a condition, which proofs can no longer see into once it has a name
_MAX_GUARDS, _MAX_GUARD_DEPTH = 16, 6
_CHAINS = {"add": "+", "sub": "+", "mul": "*", "div": "*"}

Axes = Mapping[Index, tuple[Expr, Expr]]


@dataclass(eq=False)
class _Value:
    """An expression over given ranges of its indices. `axes` is None if they span no tensor."""

    expr: Expr
    args: tuple[_Value, ...]
    axes: Axes | None
    is_recurrent: bool
    bounds_a_loop: bool = False
    uses: int = 0
    size: int = 1
    depth: int = 1
    guard: tuple[Expr, ...] | None = None
    written: Expr = field(default=TRUE)

    def note_guard(self, guard: tuple[Expr, ...]) -> None:
        """Keeps what all uses have in common; in a recurrence their exact union, which its order may rest on."""
        known = guard if self.guard is None else self.guard
        common = tuple(condition for condition in known if condition in guard)
        rests = [all_of(*(c for c in each if c not in common)) for each in (known, guard)]
        self.guard = conjuncts(*common, any_of(*rests)) if self.is_recurrent else common[:_MAX_GUARDS]


class Sharing:
    """One program's new names. The statements of its recurrences must be gathers."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.recurrences = recurrent_tensors(program)
        self.inputs = frozenset(program.inputs)
        taken = {*program.tensors, *(size.name for size in program.sizes)}
        self.fresh = (name for n in itertools.count(1) if (name := f"t{n}") not in taken)

    def in_statements(self) -> Program:
        values: dict[Hashable, _Value] = {}
        roots = {
            (tensor.name, statement): self._visit(statement.exprs, _Place(self, tensor, statement), values)
            for tensor, statement in self.program.statements()
        }
        for (name, statement), found in roots.items():
            if self.program.tensors[name].reduction is not Reduction.FAULT:
                static = [condition for condition in statement.conditions if not condition.has_reads]
                for value in found:
                    value.note_guard(
                        self._kept(statement.conditions if value.expr is statement.body else static, value)
                    )
                    value.uses += 1
                    if value.expr in statement.conditions and inequalities(value.expr):
                        _keep_in_view(value)
        added = self._name(list(values.values()))

        def rewritten(tensor: Tensor, statement: Statement) -> list[Statement]:
            written = {value.expr: value.written for value in roots[tensor.name, statement]}
            return [statement.map(written.__getitem__)]

        return self.program.map_statements(rewritten).with_tensors(added)

    def in_function(self, exprs: Sequence[Expr]) -> list[Expr]:
        values: dict[Hashable, _Value] = {}
        roots = self._visit(exprs, None, values)
        for value in roots:
            value.note_guard(())
            value.uses += 1
        self._name(list(values.values()))
        return [value.written for value in roots]

    def _visit(self, exprs: Sequence[Expr], place: _Place | None, values: dict[Hashable, _Value]) -> list[_Value]:
        def key(expr: Expr) -> Hashable:
            return expr, place and place.frame(expr)

        for expr in postorder(*exprs, enter=lambda expr: key(expr) not in values):
            if key(expr) not in values:
                args = tuple(values[key(arg)] for arg in expr.args)
                is_recurrent = place is not None and expr in place.recurrent
                values[key(expr)] = _Value(expr, args, place.axes(expr) if place else None, is_recurrent)
        return [values[key(expr)] for expr in exprs]

    def _name(self, values: Sequence[_Value]) -> list[Tensor]:
        """Sets how each value is `written`, given that arguments come first, and returns the new tensors."""
        for value in reversed(values):
            if value.guard is not None:  # otherwise only a run-time check has it, and those are not printed
                for arg, guard in zip(value.args, _guards_of_args(value.expr), strict=True):
                    arg.note_guard(conjuncts(*value.guard, *self._kept(guard, arg)))
                    arg.uses += 1
        added = []
        for value in values:
            expr, args = value.expr, tuple(arg.written for arg in value.args)
            if isinstance(expr, Apply) and expr.op == "int" and to_int(args[0]) is None:
                args = (call("floor", args[0]),)  # a name does not show that its value is whole
            value.written = expr if args == expr.args else expr.with_args(args)
            value.size = 1 + sum(arg.size for arg in value.args if not isinstance(arg.expr, Index))
            value.depth = max((arg.depth + 1 - _continues(expr, n) for n, arg in enumerate(value.args)), default=1)
            worth = _WORTH_A_NAME if expr.kind >= Kind.REAL else _WORTH_HIDING
            if value.bounds_a_loop:
                continue
            if value.uses and (value.depth > MAX_DEPTH or (value.uses - 1) * (value.size - 3) >= worth):
                if value.axes is not None:
                    tensor, value.written = _as_tensor(next(self.fresh), value.written, value.axes, value.guard or ())
                    added.append(tensor)
                elif expr.kind >= Kind.REAL:
                    value.written = _as_function(next(self.fresh), value.written)
                else:
                    continue
                value.size = value.depth = 1
        return added

    def _kept(self, conditions: Iterable[Expr], value: _Value) -> tuple[Expr, ...]:
        """The guards that are short or may order a recurrence, and make nothing depend on a defined tensor."""
        parts = (
            c for c in conjuncts(*conditions) if c.depth <= _MAX_GUARD_DEPTH or (value.is_recurrent and not c.has_reads)
        )
        return tuple(c for c in parts if self.inputs.issuperset(read.tensor for read in reads(c)))


class _Place:
    """A statement, as far as it decides which of its values are the same as another statement's."""

    def __init__(self, sharing: Sharing, tensor: Tensor, statement: Statement) -> None:
        self.ranges = {index: _fixed_range(index, statement) for index in statement.indices}
        # A value inside a recurrence takes all of the statement's indices, unshifted, and so has a place in its order.
        extents = dict(zip(statement.subscripts, tensor.shape, strict=True))
        self.steps = {i: (Const(0), extents[i]) if i in extents else span for i, span in self.ranges.items()}
        self.recurrent: set[Expr] = set()
        if (own := sharing.recurrences.get(tensor.name)) is not None:
            for expr in postorder(*statement.exprs):
                is_member = isinstance(expr, Read) and sharing.recurrences.get(expr.tensor) == own
                if is_member or not self.recurrent.isdisjoint(expr.args):
                    self.recurrent.add(expr)

    def frame(self, expr: Expr) -> Hashable:
        if expr in self.recurrent:
            return self
        return frozenset((index, self.ranges.get(index)) for index in expr.indices)

    def axes(self, expr: Expr) -> Axes | None:
        ranges = self.steps if expr in self.recurrent else {i: s for i, s in self.ranges.items() if i in expr.indices}
        axes = {index: span for index, span in ranges.items() if span is not None}
        return axes if len(axes) == len(ranges) else None


def _keep_in_view(bound: _Value) -> None:
    """A name would hide the indices from the loops."""
    for value in postorder(bound, enter=lambda value: value is bound or _may_be_solved(value.expr)):
        value.bounds_a_loop |= value is bound or (_may_be_solved(value.expr) and bool(value.expr.indices))


def _may_be_solved(expr: Expr) -> bool:
    return isinstance(expr, Affine) or (isinstance(expr, Apply) and expr.op in ("floordiv", "imin", "imax"))


def _fixed_range(index: Index, statement: Statement) -> tuple[Expr, Expr] | None:
    try:
        lower, upper = extent_of(index, statement.indices, statement.conditions)
    except UnboundedError:
        return None
    return None if lower.has_reads or upper.has_reads else (lower, upper)


def _guards_of_args(expr: Expr) -> list[tuple[Expr, ...]]:
    match expr:
        case Apply("select", (condition, _, _)):
            return [(), (condition,), (negate(condition),)]
        case Apply("when", (condition, _)):
            return [(), (condition,)]
    return [()] * len(expr.args)


def _continues(expr: Expr, position: int) -> bool:
    """Whether an argument is the start of the same written sum or product, which nests no deeper."""
    arg = expr.args[position]
    if position or not (isinstance(expr, Apply) and isinstance(arg, Apply)):
        return False
    return expr.op in _CHAINS and _CHAINS[expr.op] == _CHAINS.get(arg.op)


def _as_tensor(name: str, expr: Expr, axes: Axes, guard: Iterable[Expr]) -> tuple[Tensor, Read]:
    subscripts = tuple(index - lower for index, (lower, _) in axes.items())
    shape = tuple(maximum(0, upper - lower) for lower, upper in axes.values())
    conditions = conjuncts(*map(in_range, subscripts, shape), *(c for c in guard if c.indices <= axes.keys()))
    tensor = Tensor(name, shape, expr.kind, (Statement(subscripts, tuple(axes), conditions, expr),))
    return tensor, tensor.read(subscripts)


def _as_function(name: str, expr: Expr) -> Call:
    """A call that passes in every read and index."""
    leaves = [x for x in postorder(expr, enter=lambda x: not isinstance(x, Read)) if isinstance(x, Read | Index)]
    parameters = tuple(Read(f"a{n}", (), leaf.kind) for n, leaf in enumerate(leaves, 1))
    return Call(UserFunction(name, parameters, substitute(expr, dict(zip(leaves, parameters, strict=True)))), leaves)
