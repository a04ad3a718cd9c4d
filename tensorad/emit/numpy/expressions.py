"""Scalar expressions as whole-array ones, in which each index of a box is an axis."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from tensorad.emit.numpy.access import Access
from tensorad.emit.numpy.code import Axes, Level, Lines, Value
from tensorad.emit.numpy.frames import Range
from tensorad.emit.numpy.helpers import helpers
from tensorad.emit.numpy.names import Names
from tensorad.ir.build import at_most, linear_form
from tensorad.ir.domain import implies
from tensorad.ir.expr import Affine, Apply, Const, Expr, Index, Kind, Read, Variable, postorder
from tensorad.ir.functions import FUNCTIONS
from tensorad.ir.program import Tensor

MAX_WIDTH = 80  # longer expressions go into temporaries
DTYPES = {Kind.BOOL: "np.bool_", Kind.INT: "np.int64", Kind.REAL: "dtype", Kind.COMPLEX: "cdtype"}

_INFIX = {
    "add": ("+", Level.SUM),
    "sub": ("-", Level.SUM),
    "mul": ("*", Level.PRODUCT),
    "div": ("/", Level.PRODUCT),
    "imul": ("*", Level.PRODUCT),
    "floordiv": ("//", Level.PRODUCT),
    "mod": ("%", Level.PRODUCT),
}
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "=="}


class Scope:
    """A place in the code: what each index is there, and what is known about it.

    `known` holds whenever the code runs. The bounds of `box` hold at each of its points, of which there may be none;
    code that is right only if some axes are not empty adds them to `nonempty`.
    """

    def __init__(self, names: Names, tensors: Mapping[str, Tensor], known: Iterable[Expr], lines: Lines) -> None:
        self.names, self.tensors, self.known, self.lines = names, tensors, list(known), lines
        self.axes: Axes = ()
        self.box: dict[Index, Range] = {}
        self.points: dict[Index, Index] = {}  # the indices that are arrays, each with the axis that it lies along
        self.nonempty: set[Index] = set()
        self.index_arrays_are_named = False
        self._point_bounds: list[Expr] = []
        self._values: dict[Expr, Value] = {}
        self._uses: Counter[Expr] = Counter()

    def add_axis(self, along: Range) -> None:
        self.box[along.index] = along
        self.axes = tuple(dict.fromkeys((*self.axes, along.index)))
        self._point_bounds += along.bounds
        self._values.clear()

    def flatten(self, along: Range, outer: Sequence[Index]) -> None:
        """From here on, the ragged index and the `outer` ones that it depends on are arrays along one axis."""
        merged = self.axes_of(*outer)
        self.axes = (along.index, *(axis for axis in self.axes if axis not in merged))
        self.box = {index: each for index, each in self.box.items() if index not in outer}
        self.points.update(dict.fromkeys((along.index, *outer), along.index))
        self._point_bounds += along.bounds
        self._values.clear()

    def will_need(self, roots: Iterable[Expr]) -> None:
        """Announces the expressions to come, so that what they share is computed once."""
        roots = list(roots)
        self._uses = Counter([*roots, *(arg for node in postorder(*roots) for arg in set(node.args))])

    def axes_of(self, *exprs: Expr) -> Axes:
        found = {self.points.get(index, index) for expr in exprs for index in expr.indices}
        return tuple(axis for axis in self.axes if axis in found)

    def is_certain(self, condition: Expr) -> bool:
        return implies(self.known, condition)

    def is_implied(self, condition: Expr) -> bool:
        """Whether it holds at every point."""
        return implies((*self.known, *self._point_bounds), condition)

    def holds(self, condition: Expr) -> bool:
        """`is_implied`, for code that then relies on it."""
        own = (bound for axis in self.axes_of(condition) if axis in self.box for bound in self.box[axis].bounds)
        if not self.points and implies((*self.known, *own), condition):
            self.nonempty.update(self.axes_of(condition))
        elif self.is_implied(condition):
            self.nonempty.update(self.axes)
        else:
            return False
        return True

    def length(self, axis: Index) -> str:
        self.nonempty.add(axis)
        return self.scalar(self.box[axis].length) if axis in self.box else f"{self.names.variable(axis)}.size"

    def span(self, along: Range) -> str:
        """A range as the helpers take it: a slice, or its end if it starts at 0."""
        if along.lower is Const(0):
            return self.scalar(along.upper)
        return self.slice_name(along) or f"slice({self.scalar(along.lower)}, {self.scalar(along.upper)})"

    def slice_name(self, along: Range) -> str | None:
        """The variable that holds this range as a slice, if there is one."""
        is_named = isinstance(along.lower, Index) and along.lower.name.endswith(".start")
        return self.scalar(along.lower).removesuffix(".start") if is_named else None

    def scalar(self, expr: Expr) -> str:
        return self.value(expr).code

    def typed(self, expr: Expr) -> Value:
        """The value, with the call's precision even if it is a literal."""
        value = self.value(expr)
        return Value(f"{DTYPES[expr.kind]}({value.code})") if isinstance(expr, Const) else value

    def value(self, expr: Expr) -> Value:
        for node in postorder(expr, enter=lambda node: node not in self._values and not isinstance(node, Read)):
            if node not in self._values:
                value = self._compute(node)
                shared = self._uses[node] > 1 and value.fresh and (value.axes or (node.kind >= Kind.REAL and node.args))
                is_long = len(value.code) > MAX_WIDTH and node is not expr
                self._values[node] = self.lines.named(value) if shared or is_long else value
        return self._values[expr]

    def aligned(self, values: Sequence[Value]) -> tuple[list[Value], Axes]:
        """The values, ready to broadcast together, and the axes of the result."""
        axes = max((value.axes for value in values), key=len)
        if not all(set(value.axes) <= set(axes) for value in values):
            axes = tuple(axis for axis in self.axes if any(axis in value.axes for value in values))
        return [value.aligned(axes) for value in values], axes

    def infix(self, symbol: str, level: Level, *operands: Value) -> Value:
        (first, *rest), axes = self.aligned(operands)
        left = first.at(level + (level is Level.COMPARISON))
        return Value(f" {symbol} ".join([left, *(each.at(level + 1) for each in rest)]), axes, level)

    def call(self, spelling: str, *arguments: Value) -> Value:
        """`spelling` is a function's name, or a format for the arguments."""
        aligned, axes = self.aligned(arguments)
        codes = [each.code for each in aligned]
        return Value(spelling.format(*codes) if "{" in spelling else f"{spelling}({', '.join(codes)})", axes)

    def _compute(self, node: Expr) -> Value:
        match node:
            case Const(constant):
                return literal(constant)
            case Index() if node in self.box:
                along = self.box[node]
                ends = (along.upper,) if along.lower is Const(0) else (along.lower, along.upper)
                code = f"np.arange({', '.join(map(self.scalar, ends))})"
                if not self.index_arrays_are_named or self.slice_name(along):
                    return Value(code, (node,))
                self.lines.add(f"{self.names.variable(node)} = {code}")
                return Value(self.names.variable(node), (node,), fresh=False)
            case Variable():
                return Value(self.names.variable(node), self.axes_of(node), fresh=False)
            case Affine():
                return self._linear(*linear_form(node))
            case Read(name, subscripts):
                return Access(self, self.tensors[name], subscripts).read()
        assert isinstance(node, Apply), f"{node} should have been inlined"
        if node.kind is Kind.BOOL:
            return self._condition(node)
        return self._select(node) if node.op in ("select", "when") else self._arithmetic(node)

    def _linear(self, terms: Mapping[Expr, int], constant: int) -> Value:
        signed = [(c > 0, self._multiple(abs(c), self._values[term])) for term, c in terms.items()]
        signed += [(constant >= 0, literal(abs(constant)))] if constant or not terms else []
        signed.sort(key=lambda term: not term[0])
        positive, result = signed[0]
        result = result if positive else negated(result)
        for positive, term in signed[1:]:
            result = self.infix("+" if positive else "-", Level.SUM, result, term)
            result = self.lines.named(result) if len(result.code) > 2 * MAX_WIDTH else result
        return result

    def _multiple(self, factor: int, value: Value) -> Value:
        return value if factor == 1 else self.infix("*", Level.PRODUCT, literal(factor), value)

    def _compare(self, difference: Expr, symbol: str) -> Value:
        """`difference` against 0, with no negative term on either side."""
        terms, constant = linear_form(difference)
        if symbol == ">=" and constant < 0 and any(c < 0 for c in terms.values()):
            symbol, constant = ">", constant + 1
        left, right = ({term: sign * c for term, c in terms.items() if sign * c > 0} for sign in (1, -1))
        sides = self._linear(left, max(constant, 0)), self._linear(right, max(-constant, 0))
        if any(term.indices for term in right) and not any(term.indices for term in left):  # i < N, not N > i
            return self.infix(symbol.replace(">", "<"), Level.COMPARISON, *reversed(sides))
        return self.infix(symbol, Level.COMPARISON, *sides)

    def _condition(self, node: Apply) -> Value:
        args = [self._values[arg] for arg in node.args]
        on_arrays = any(arg.axes for arg in args)
        match node:
            case Apply("ge0" | "eq0" as op, (difference,)):
                return self._compare(difference, ">=" if op == "ge0" else "==")
            case Apply("not", (Apply("eq0", (difference,)),)) if self._uses[node.args[0]] <= 1:
                return self._compare(difference, "!=")
            case Apply("not"):
                symbol, level = ("~", Level.UNARY) if on_arrays else ("not ", Level.NOT)
                return Value(symbol + args[0].at(level), args[0].axes, level)
            case Apply("and"):
                return self.infix(*(("&", Level.BIT_AND) if on_arrays else ("and", Level.AND)), *args)
            case Apply("or"):
                return self.infix(*(("|", Level.BIT_OR) if on_arrays else ("or", Level.OR)), *args)
        return self.infix(_COMPARISONS[node.op], Level.COMPARISON, *args)

    def _select(self, node: Apply) -> Value:
        condition, *branches = (*node.args, Const(0))[:3]
        test = self._values[condition]
        if self.axes_of(node):
            chosen = self.typed(branches[0]) if isinstance(branches[1], Const) else self.value(branches[0])
            return self.call("np.where", test, chosen, self.value(branches[1]))
        then, otherwise = (self._as_kind(branch, node.kind).at(Level.OR) for branch in branches)
        return Value(f"{then} if {test.at(Level.OR)} else {otherwise}", level=Level.CONDITIONAL)

    def _as_kind(self, expr: Expr, kind: Kind) -> Value:
        value = self.value(expr)
        exact = kind is Kind.INT or (expr.kind is kind and not isinstance(expr, Const))
        return value if exact else self.call(DTYPES[kind], value)

    def _arithmetic(self, node: Apply) -> Value:
        op, args = node.op, [self._values[arg] for arg in node.args]
        if op != "float" and all(isinstance(arg, Const) for arg in node.args):
            args[0] = self.typed(node.args[0])  # Python's own numbers raise errors, and NumPy makes them double
        if op in ("floordiv", "mod") and not self.holds(at_most(1, node.args[1])):
            return self.call("np.floor_divide" if op == "floordiv" else "np.mod", *args)
        if op == "mul" and node.args[0] is node.args[1]:
            return Value(f"{args[0].at(Level.ATOM)} ** 2", args[0].axes, Level.POWER)
        if op in _INFIX:
            return self.infix(*_INFIX[op], *args)
        match op:
            case "neg" if re.match(r"[\d.e+-]+ \* ", args[0].code) and args[0].level is Level.PRODUCT:
                return replace(negated(args[0]), code=f"-{args[0].code}", level=Level.PRODUCT)  # one pass, not two
            case "neg":
                return negated(args[0])
            case "pow":
                (base, exponent), axes = self.aligned(args)
                return Value(f"{base.at(Level.ATOM)} ** {exponent.at(Level.UNARY)}", axes, Level.POWER)
            case "imin" | "imax":
                return self.call(f"np.{op[1:]}imum" if self.axes_of(node) else op[1:], *args)
            case "float":
                return self.call("dtype", *args)
            case "int":
                return self.call("_to_int", *args)
            case "real" | "imag":
                return args[0].then(f".{op}", args[0].axes)
        return self.call(f"_{op}" if f"_{op}" in helpers() else FUNCTIONS[op].numpy, *args)


def negated(value: Value) -> Value:
    return Value(f"-{value.at(Level.UNARY)}", value.axes, Level.UNARY, opposite=value)


def literal(constant: complex) -> Value:
    if isinstance(constant, complex):
        if constant.real == 0 and math.isfinite(constant.imag) and constant.imag > 0:
            return Value(f"{constant.imag!r}j")
        return Value(f"complex({literal(constant.real).code}, {literal(constant.imag).code})")
    text = repr(constant).replace("inf", "np.inf").replace("nan", "np.nan")
    return Value(text, level=Level.UNARY if text.startswith("-") else Level.ATOM)
