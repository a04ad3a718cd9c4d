"""Reads and writes of a tensor: as views wherever the subscripts allow, else through arrays of subscripts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tensorad.emit.numpy.code import Axes, Value, View, listed
from tensorad.emit.numpy.frames import Range
from tensorad.ir.build import all_of, at_most, equal, in_range, linear_form, maximum
from tensorad.ir.expr import Apply, Const, Expr, Index, substitute
from tensorad.ir.loops import solve_for
from tensorad.ir.program import Tensor

if TYPE_CHECKING:
    from tensorad.emit.numpy.expressions import Scope


@dataclass(frozen=True)
class _Part:
    """What a subscript is in a view: an integer, or a slice along `axis`, perhaps to be rolled by `shift`."""

    text: str
    axis: Index | None = None
    shift: Expr | None = None


class Access:
    """A tensor at some subscripts. Those that no view can express, and those between them, are `indirect`."""

    def __init__(self, scope: Scope, tensor: Tensor, subscripts: Sequence[Expr]) -> None:
        self.scope, self.tensor, self.subscripts = scope, tensor, subscripts
        parts = [self._part(position) for position in range(tensor.rank)]
        irregular = [position for position, part in enumerate(parts) if part is None]
        kept = [position for position, part in enumerate(parts) if part is None or part.axis is not None]
        self.indirect = [position for position in kept if irregular and irregular[0] <= position <= irregular[-1]]
        self.parts = [_Part(":") if part is None or n in self.indirect else part for n, part in enumerate(parts)]
        self.start = kept.index(self.indirect[0]) if self.indirect else 0
        self.view = View(scope.names.tensor(tensor.name), tuple((p.text, n in kept) for n, p in enumerate(self.parts)))
        sliced = [part.axis for part in self.parts if part.axis is not None]
        self.indirect_axes = scope.axes_of(*(subscripts[position] for position in self.indirect))
        self.axes: Axes = (*sliced[: self.start], *self.indirect_axes, *sliced[self.start :])

    def _part(self, position: int) -> _Part | None:
        scope, subscript, extent = self.scope, self.subscripts[position], self.tensor.shape[position]
        axes = scope.axes_of(subscript)
        if not axes:
            return _Part(scope.scalar(subscript)) if scope.holds(in_range(subscript, extent)) else None
        others = (other for n, other in enumerate(self.subscripts) if n != position)
        if len(axes) > 1 or axes[0] not in scope.box or any(axes[0] in other.indices for other in others):
            return None
        along = scope.box[axes[0]]
        if isinstance(subscript, Apply) and subscript.op == "mod" and subscript.args[1] is extent:
            slope, shift = solve_for(along.index, subscript.args[0])
            return _Part(":", along.index, shift) if slope == 1 and covers(scope, along, extent) else None
        text = self._slice(along, subscript, extent)
        return None if text is None else _Part(text, along.index)

    def _slice(self, along: Range, subscript: Expr, extent: Expr) -> str | None:
        scope = self.scope
        step, offset = solve_for(along.index, subscript)
        first, last = step * along.lower + offset, step * (along.upper - 1) + offset
        stop = last + (1 if step > 0 else -1)
        if step == 1 and offset is Const(0) and covers(scope, along, extent):
            return ":"
        gap = extent - stop
        if step == 1 and isinstance(first, Const) and isinstance(gap, Const) and min(first.value, gap.value) >= 0:
            return f"{first.value or ''}:{-gap.value or ''}"  # right even if the range is empty
        is_safe = step == 1 and scope.is_certain(all_of(at_most(0, first), at_most(first, stop), at_most(stop, extent)))
        if not is_safe and not (step and scope.holds(in_range(subscript, extent))):
            return None
        if step == 1 and offset is Const(0) and (name := scope.slice_name(along)):
            return name
        if step < 0 and stop is not Const(-1) and not scope.holds(at_most(0, stop)):
            return None
        start = "" if first is (Const(0) if step > 0 else extent - 1) else scope.scalar(first)
        end = "" if stop is (extent if step > 0 else Const(-1)) else scope.scalar(stop)
        return f"{start}:{end}" if step == 1 else f"{start}:{end}:{step}"

    def _in_bounds(self) -> bool:
        inside = (in_range(self.subscripts[position], self.tensor.shape[position]) for position in self.indirect)
        return self.scope.holds(all_of(*inside))

    def _index_arrays(self) -> list[str]:
        return [self.scope.value(self.subscripts[n]).aligned(self.indirect_axes).code for n in self.indirect]

    def _indexed(self) -> str:
        return f"{self.view}[{', '.join([':'] * self.start + self._index_arrays())}]"

    def _rolled(self, value: Value, sign: int) -> Value:
        for part in self.parts:
            if part.shift is not None and part.axis in value.axes:
                shift = self.scope.scalar(sign * part.shift)
                value = Value(f"np.roll({value.code}, {shift}, {value.axes.index(part.axis)})", value.axes)
        return value

    def read(self) -> Value:
        if not self.indirect:
            value = Value(str(self.view), self.axes, fresh=False, view=self.view)
        elif self.is_windowed:
            return self._windows()
        elif self._in_bounds():
            value = Value(self._indexed(), self.axes)
        else:
            arguments = [str(self.view), *self._index_arrays(), *([f"axis={self.start}"] if self.start else [])]
            value = Value(f"_gather({', '.join(arguments)})", self.axes, fresh=bool(self.indirect_axes))
        return self._rolled(value, -1)

    @property
    def is_windowed(self) -> bool:
        """Whether the subscripts are linear, with a sum of indices such as `i+k` among them."""
        scope = self.scope
        terms = [term for subscript in self.subscripts for term in linear_form(subscript)[0] if scope.axes_of(term)]
        coupled = any(len(scope.axes_of(subscript)) > 1 for subscript in self.subscripts)
        return coupled and all(t in scope.box for t in terms) and scope.holds(self.tensor.contains(self.subscripts))

    def _windows(self) -> Value:
        scope = self.scope
        axes = scope.axes_of(*self.subscripts)
        offsets = (substitute(subscript, dict.fromkeys(axes, Const(0))) for subscript in self.subscripts)
        steps = ([solve_for(axis, subscript)[0] for subscript in self.subscripts] for axis in axes)
        moves = (f"({scope.span(scope.box[axis])}, {listed(step)})" for axis, step in zip(axes, steps, strict=True))
        code = f"_strided({self.view.array}, {listed(map(scope.scalar, offsets))}, {', '.join(moves)})"
        return Value(code, axes, fresh=False)

    @property
    def is_direct(self) -> bool:
        """Whether an assignment can write here: within bounds, and to no element twice."""
        indirect = [self.subscripts[position] for position in self.indirect]
        alone = [(axes[0], s) for s in indirect if len(axes := self.scope.axes_of(s)) == 1]
        told_apart = {axis for axis, subscript in alone if axis in self.scope.box and solve_for(axis, subscript)[0]}
        return told_apart.issuperset(self.indirect_axes) and self._in_bounds()

    def write(self, operator: str, ufunc: str, value: Value) -> str:
        """The line that combines `value` into these elements with `operator` (`=`, `+=`), or failing that `ufunc`."""
        scope = self.scope
        if not self.is_direct:
            subscripts = listed(scope.value(subscript).aligned(self.axes).code for subscript in self.subscripts)
            return f"_scatter({ufunc}, {self.view.array}, {subscripts}, {value.aligned(self.axes).code})"
        if operator == "+=" and value.opposite:
            operator, value = "-=", value.opposite
        code = self._rolled(value, 1).aligned(self.axes).code
        target = self._indexed() if self.indirect else str(self.view)
        if operator in ("+=", "-=", "*="):
            return f"{target} {operator} {code}"
        whole = "[...]" if self.tensor.rank and target == self.view.array else ""
        return f"{target}{whole} = {code if operator == '=' else f'{ufunc}({target}, {code})'}"


def covers(scope: Scope, along: Range, extent: Expr) -> bool:
    """Whether a range is exactly an axis of this extent."""
    if along.lower is not Const(0) or along.upper.indices:
        return False
    clamped = maximum(0, along.upper)
    return extent in (along.upper, clamped) or scope.is_certain(equal(clamped, extent))
