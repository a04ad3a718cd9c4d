"""The value that a piece contributes: its body, selected by its masks and reduced, as a contraction where it is one."""

from __future__ import annotations

import cmath
import string
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

from tensorad.emit.numpy.code import Axes, Level, Value, listed
from tensorad.emit.numpy.expressions import Scope, negated
from tensorad.emit.numpy.pieces import Piece, factors
from tensorad.ir.build import TRUE, all_of, mul
from tensorad.ir.expr import Apply, Const, Expr, Index, Kind, Read
from tensorad.ir.loops import solve_for
from tensorad.ir.program import Reduction, Tensor


@dataclass(frozen=True)
class Combiner:
    """A reduction in NumPy's words."""

    method: str
    ufunc: str
    operator: str
    identity: str


def combiner(tensor: Tensor) -> Combiner:
    whole = tensor.kind is Kind.INT
    if tensor.kind is Kind.BOOL:
        every = tensor.reduction in (Reduction.PROD, Reduction.MIN)
        return Combiner("all", "np.logical_and", "", "True") if every else Combiner("any", "np.logical_or", "", "False")
    match tensor.reduction:
        case Reduction.SUM:
            return Combiner("sum", "np.add", "+=", "0")
        case Reduction.PROD:
            return Combiner("prod", "np.multiply", "*=", "1")
        case Reduction.MAX:
            return Combiner("max", "np.maximum", "", "-(2**63)" if whole else "-np.inf")
        case Reduction.MIN:
            return Combiner("min", "np.minimum", "", "2**63 - 1" if whole else "np.inf")
    raise AssertionError(f"{tensor.reduction} should have been expanded")


def has_windows(scope: Scope, operands: Sequence[Expr]) -> bool:
    """Whether one is a read such as `X[i+k]`, whose rows overlap in memory."""
    return any(isinstance(each, Read) and len(scope.axes_of(at)) > 1 for each in operands for at in each.args)


def _is_finite(factor: Expr) -> bool:
    return cmath.isfinite(factor.value) if isinstance(factor, Const) else not (factor.args or factor.has_reads)


class Contribution:
    """`scale * reduce(product of operands, where selecting)`, and the identity outside `outer_mask`."""

    def __init__(self, scope: Scope, piece: Piece, masks: Sequence[Expr]) -> None:
        self.scope, self.combiner = scope, combiner(piece.tensor)
        self.kept = tuple(dict.fromkeys(axis for each in piece.statement.subscripts for axis in scope.axes_of(each)))
        self.reduced = tuple(axis for axis in scope.axes if axis not in self.kept)
        inner = [mask for mask in masks if not set(scope.axes_of(mask)) <= set(self.kept)]
        self.outer_mask = all_of(*(mask for mask in masks if mask not in inner))
        self.operands: list[Expr] = [piece.statement.body]
        self.masks: list[Expr] = [all_of(*inner)] if inner else []
        self.negated = self.is_contraction = False
        self.scale: list[Expr] = []
        self.running = self._as_running(inner)
        if self.running:
            self.masks = []
        elif self.combiner.method == "sum" and self.reduced and len(scope.axes) <= len(string.ascii_letters):
            self._factorise(piece.statement.body, inner)

    def _as_running(self, masks: Sequence[Expr]) -> tuple[Expr, bool] | None:
        """For `sum_{s <= t} x[s]`, which needs one pass: how many terms count, and whether from the end."""
        scope, spanned = self.scope, self.scope.axes_of(self.operands[0])
        match masks, self.reduced:
            case [Apply("ge0", (value,))], [axis] if axis in scope.box and axis in spanned:
                slope, rest = solve_for(axis, value)
                if abs(slope) == 1 and set(scope.axes_of(rest)).isdisjoint(spanned) and scope.axes_of(rest):
                    along = scope.box[axis]
                    return (rest + 1 - along.lower, False) if slope < 0 else (along.upper + rest, True)
        return None

    def _factorise(self, body: Expr, masks: Sequence[Expr]) -> None:
        axes_of = self.scope.axes_of
        is_negated, parts = factors(body)
        # Where masks leave a sum empty, a factor that is outside it could make that 0*inf.
        scale = [p for p in parts if set(axes_of(p)).isdisjoint(self.reduced) and not (masks and p.has_reads)]
        groups: dict[Axes, list[Expr]] = {}
        for part in parts:
            if part not in scale:
                groups.setdefault(axes_of(part), []).append(part)
        spanned = axes_of(*(group[0] for group in groups.values()), *masks)
        if not groups or not set(self.reduced) <= set(spanned) or (masks and list(groups) == [spanned]):
            return
        if () in groups and len(groups) > 1:
            scalars = groups.pop(())
            groups[min(groups, key=len)] += scalars
        if len(groups) == 1 and len(only := next(iter(groups.values()))) > 1 and not masks:
            self.operands = [reduce(mul, only[:-1]), only[-1]]
        else:
            self.operands = [reduce(mul, group) for group in groups.values()]
        self.negated, self.scale, self.is_contraction = is_negated, scale, len(self.operands) + len(masks) > 1
        if masks:
            by_axes: dict[Axes, list[Expr]] = {}
            for mask in masks:
                by_axes.setdefault(axes_of(mask), []).append(mask)
            self.masks = [all_of(*group) for group in by_axes.values()]

    @property
    def roots(self) -> list[Expr]:
        """The expressions that are evaluated element by element."""
        return [*self.operands, *self.masks, *self.scale, self.outer_mask]

    def value(self, in_loop: bool) -> Value:
        scope = self.scope
        if self.running:
            value = self._running(*self.running)
        else:
            value = self._contraction(in_loop) if self.is_contraction else self._reduction()
        if self.scale:
            if not all(map(_is_finite, self.scale)):  # an empty sum is 0, even if the factor is infinite
                scope.nonempty.update(self.reduced)
            value = scope.infix("*", Level.PRODUCT, scope.value(reduce(mul, self.scale)), value)
        return self._selected(self.outer_mask, negated(value) if self.negated else value)

    def _selected(self, mask: Expr, value: Value) -> Value:
        if mask is TRUE:
            return value
        test, identity = self.scope.value(mask), Value(self.combiner.identity)
        often_true = (mask.has_reads and len(test.axes) < len(value.axes)) or all(map(self._is_blocked, test.axes))
        if often_true and test.axes and set(test.axes) <= set(value.axes):
            return replace(self.scope.call("_select", test, value, identity), fresh=value.fresh)
        return self.scope.call("np.where", test, value, identity)

    def _is_blocked(self, axis: Index) -> bool:
        return axis in self.scope.box and self.scope.slice_name(self.scope.box[axis]) is not None

    def _running(self, count: Expr, from_end: bool) -> Value:
        value, counts = self.scope.value(self.operands[0]), self.scope.value(count)
        at = value.axes.index(self.reduced[0])
        values = f"np.flip({value.code}, {at})" if from_end else value.code
        code = f"_running({self.combiner.ufunc}, {values}, {at}, {counts.code}, {self.combiner.identity})"
        return Value(code, (*value.axes[:at], *counts.axes, *value.axes[at + 1 :]))

    def _reduction(self) -> Value:
        value = self._selected(all_of(*self.masks), self.scope.typed(self.operands[0]))
        if not self.reduced:
            return value
        if missing := tuple(axis for axis in self.reduced if axis not in value.axes):
            axes = (*missing, *value.axes)
            value = Value(f"np.broadcast_to({value.code}, {listed(map(self.scope.length, axes))})", axes)
        positions = [n for n, axis in enumerate(value.axes) if axis in self.reduced]
        remaining = tuple(axis for axis in value.axes if axis not in self.reduced)
        arguments = [f"axis={positions[0] if len(positions) == 1 else listed(positions)}"] if remaining else []
        arguments += [f"initial={self.combiner.identity}"] if self.combiner.method in ("max", "min") else []
        return Value(f"{value.at(Level.ATOM)}.{self.combiner.method}({', '.join(arguments)})", remaining)

    def _contraction(self, in_loop: bool) -> Value:
        values = [self.scope.value(operand) for operand in (*self.operands, *self.masks)]
        result = tuple(axis for axis in self.kept if any(axis in value.axes for value in values))
        # A long dot product in single precision needs `_contract`'s care, but within loops its overhead counts more.
        is_plain = len(values) == 2 and not self.masks and not has_windows(self.scope, self.operands)
        if is_plain and (result or in_loop) and (product := self._matrix_product(*values)):
            return product
        letters = self._letters()
        inputs = ",".join("".join(letters[axis] for axis in value.axes) for value in values)
        arguments = [f'"{inputs}->{"".join(letters[axis] for axis in result)}"', *(value.code for value in values)]
        arguments += [f"masks={len(self.masks)}"] if self.masks else []
        return Value(f"_contract({', '.join(arguments)})", result)

    def _matrix_product(self, a: Value, b: Value) -> Value | None:
        """`a @ b`, if that is all it takes."""
        if tuple(axis for axis in a.axes if axis in b.axes) != self.reduced or len(self.reduced) != 1:
            return None
        rows, columns = (tuple(axis for axis in value.axes if axis not in self.reduced) for value in (a, b))
        if (len(columns), -len(rows)) > (len(rows), -len(columns)) or (
            len(rows) == len(columns) and rows + columns != self.kept
        ):
            a, b, rows, columns = b, a, columns, rows
        if len(rows) > 1 and (columns or a.axes[-1] not in self.reduced):
            return None
        if not columns and a.axes[0] in self.reduced and rows:
            a, b, rows, columns = b, a, columns, rows
        left, right = a.transposed(rows + self.reduced), b.transposed(self.reduced + columns)
        return Value(f"{left.at(Level.PRODUCT)} @ {right.at(Level.UNARY)}", rows + columns, Level.PRODUCT)

    def _letters(self) -> dict[Index, str]:
        """One for each axis: the first of its index's name, if that is free."""
        letters: dict[Index, str] = {}
        for axis in self.scope.axes:
            choices = (axis.name[0], *string.ascii_letters)
            letters[axis] = next(c for c in choices if c in string.ascii_letters and c not in letters.values())
        return letters
