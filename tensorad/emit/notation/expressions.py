"""From IR expressions to the presentation tree, undoing the normal forms that only a compiler likes.

    and(ge0(j-k), ge0(N-j+k-1))    is written    0 <= j-k < N

`equations` extends this with what needs the whole program.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tensorad.emit.notation import tree
from tensorad.emit.notation.names import Names, identifier
from tensorad.emit.notation.tree import ZERO
from tensorad.ir.build import TRUE, affine, conjuncts, is_zero, linear_form, negate
from tensorad.ir.expr import Affine, Apply, Call, Const, Expr, Index, Kind, Read, Size

_LARGEST_PLAIN = 10**6  # a whole real below this is written without its point; products of such stay within int64
_STEPS = {"mul": "*", "imul": "*", "div": "/"}


@dataclass(frozen=True)
class Scope:
    """What is known where an expression is evaluated, and the indices that a guard around it mentions."""

    known: tuple[Expr, ...] = ()
    guarded: frozenset[Index] = frozenset()

    def given(self, *conditions: Expr) -> Scope:
        return Scope(conjuncts(*self.known, *conditions), self.guarded)

    def under(self, *guards: Expr) -> Scope:
        return Scope(conjuncts(*self.known, *guards), self.guarded.union(*(guard.indices for guard in guards)))

    def testing(self, *guards: Expr) -> Scope:
        """The scope of the reads inside the guards themselves."""
        return Scope(self.known, self.under(*guards).guarded)


class Translator:
    """Writes every read as it is. It recurses, except along sums and products, so the caller bounds the depth."""

    def __init__(self, names: Names) -> None:
        self.names = names

    def node(self, expr: Expr, scope: Scope) -> tree.Node:
        match expr:
            case Const(value):
                return self.number(value)
            case Index(name):
                return tree.Name(identifier(name))
            case Size(name):
                return tree.Name(self.names.size(name))
            case Affine():
                return self._affine(expr, scope)
            case Read():
                return self.read(expr, scope)
            case Call(function, args):
                return tree.Applied(self.names.function(function), self.nodes(args, scope), expr.kind, built_in=False)
        assert isinstance(expr, Apply)
        return self._condition(expr, scope) if expr.kind is Kind.BOOL else self._operation(expr, scope)

    def nodes(self, exprs: Sequence[Expr], scope: Scope) -> tuple[tree.Node, ...]:
        return tuple(self.node(expr, scope) for expr in exprs)

    def read(self, read: Read, scope: Scope) -> tree.Node:
        return tree.Name(self.names.tensor(read.tensor), self.nodes(read.args, scope), read.kind)

    def choice(self, condition: Expr, value: Expr, otherwise: Expr | None, scope: Scope) -> tree.Node:
        """`value` where the condition holds, else `otherwise` or a structural zero."""
        if otherwise is None and isinstance(condition, Const):
            return ZERO
        test, taken = self.node(condition, scope.testing(condition)), self.node(value, scope.under(condition))
        if otherwise is None:
            if isinstance(taken, tree.Cases) and not condition.has_reads:  # one list of cases, not one within another
                return tree.cases(ZERO, self.node(negate(condition), scope), taken)
            return tree.cases(taken, test, ZERO)
        return tree.cases(taken, test, self.node(otherwise, scope.under(negate(condition))))

    def number(self, value: bool | int | float | complex) -> tree.Node:
        if isinstance(value, bool):
            return tree.Comparison((ZERO, ZERO), ("==" if value else "!=",))
        if isinstance(value, complex):
            imaginary = tree.Number(complex(0, abs(value.imag)))
            if not math.isfinite(value.imag):
                return tree.Sum(
                    (self.number(value.real), tree.product(self.number(value.imag), ("*", tree.Number(1j))))
                )
            signed = tree.Negative(imaginary) if value.imag < 0 else imaginary
            return tree.Sum((self.number(value.real), signed), tight=True) if value.real else signed
        if isinstance(value, int):
            return tree.Negative(tree.Number(-value)) if value < 0 else tree.Number(value)
        if math.isnan(value):
            return self._constant("nan", tree.product(ZERO, ("/", ZERO)))
        if math.copysign(1, value) < 0:
            return tree.Negative(self.number(-value) if value else tree.Number(0.0))
        if math.isinf(value):
            return self._constant("inf", tree.product(tree.Number(1), ("/", ZERO)))
        if value == math.pi:
            return self._constant("pi", tree.Number(value))
        if value in (2 * math.pi, 4 * math.pi):
            return tree.product(tree.Number(round(value / math.pi)), ("*", self.number(math.pi)))
        return tree.Number(int(value) if value.is_integer() and value < _LARGEST_PLAIN else value)

    def _constant(self, name: str, if_hidden: tree.Node) -> tree.Node:
        return if_hidden if name in self.names.bare else tree.Constant(name)

    def _affine(self, expr: Expr, scope: Scope) -> tree.Node:
        """What is added comes first, so that `N-1-i` does not start with a sign."""
        coefficients, constant = linear_form(expr)
        added: list[tree.Node] = []
        subtracted: list[tree.Node] = []
        for term, coefficient in sorted(
            coefficients.items(), key=lambda pair: (not pair[0].indices, abs(pair[1]) == 1)
        ):
            node = self.node(term, scope)
            node = node if abs(coefficient) == 1 else tree.product(tree.Number(abs(coefficient)), ("*", node))
            added += [node] if coefficient > 0 else []
            subtracted += [tree.negative(node)] if coefficient < 0 else []
        number = [self.number(constant)] if constant else []
        terms = [*added, *subtracted, *number] if added or constant < 0 else [*number, *subtracted]
        return tree.Sum(tuple(terms), tight=True) if len(terms) > 1 else terms[0]

    def _operation(self, expr: Apply, scope: Scope) -> tree.Node:
        match expr:
            case Apply("add" | "sub"):
                first, steps = _left_spine(expr, ("add", "sub"))
                head = self.node(first, scope)
                terms = list(head.terms) if isinstance(head, tree.Sum) and not head.tight else [head]
                for op, operand in steps:
                    term = self.node(operand, scope)
                    terms.append(tree.negative(term) if op == "sub" else term)
                return tree.total(terms)
            case Apply("mul" | "imul" | "div"):
                first, steps = _left_spine(expr, tuple(_STEPS))
                return tree.product(self.node(first, scope), *((_STEPS[op], self.node(x, scope)) for op, x in steps))
            case Apply("floordiv" | "floor_divide" | "mod" | "remainder" as op, args):
                return tree.Product(self.nodes(args, scope), ("//" if op.startswith("floor") else "%",))
            case Apply("neg", (operand,)):
                return tree.negative(self.node(operand, scope))
            case Apply("pow", args):
                return tree.Power(*self.nodes(args, scope))
            case Apply("float", (operand,)) | Apply("int", (Apply() as operand,)):
                return self.node(operand, scope)
            case Apply("select", (condition, value, otherwise)):
                return self.choice(condition, value, otherwise, scope)
            case Apply("when", (condition, value)):
                return self.choice(condition, value, None, scope)
            case Apply("min", (Apply("max", (x, low)), high)) | Apply(
                "imin", (Apply("imax", (Expr(depth=2 | 3) as x, Const() as low)), high)
            ):
                return _applied("clamp", self.nodes((x, low, high), scope), expr.kind)
            case Apply("imin" | "imax" as op, args):
                simplest_first = sorted(args, key=lambda arg: (bool(arg.indices), not isinstance(arg, Const)))
                return _applied(op[1:], self.nodes(simplest_first, scope), expr.kind)
        return _applied(expr.op, self.nodes(expr.args, scope), expr.kind)

    def _condition(self, expr: Apply, scope: Scope) -> tree.Node:
        match expr:
            case Apply("and", parts):
                return self.conjunction(parts, scope)
            case Apply("or", (Apply("ge0", (above,)), Apply("ge0", (below,)))) if above + below is Const(-2):
                return self.node(negate(is_zero(above + 1)), scope)
            case Apply("or", parts):
                nodes = []
                for part in parts:
                    nodes.append(self.node(part, scope))
                    scope = scope.given(negate(part))
                return tree.Or(tuple(nodes))
            case Apply("ge0", (value,)):
                return self._inequality(value, scope)
            case Apply("eq0", (value,)):
                sides = sorted(_balanced(value), key=lambda side: (not side.has_reads, not side.indices))
                return tree.Comparison(self.nodes(sides, scope), ("==",))
            case Apply("not", (inner,)):
                node = self.node(inner, scope)
                if isinstance(node, tree.Comparison) and node.operators == ("==",):
                    return tree.Comparison(node.operands, ("!=",))
                return tree.Not(node)
            case Apply("lt" | "le" as op, (Const() as a, b)):
                return tree.Comparison(self.nodes((b, a), scope), (">" if op == "lt" else ">=",))
        return tree.Comparison(self.nodes(expr.args, scope), ({"lt": "<", "le": "<=", "eq": "=="}[expr.op],))

    def conjunction(self, conditions: Sequence[Expr], scope: Scope) -> tree.Node:
        """Each part guards the reads of the later ones, so those without reads come first."""
        pending = sorted(conjuncts(*conditions), key=lambda condition: condition.has_reads)
        nodes: list[tree.Node] = []
        while pending:
            condition = pending.pop(0)
            opposite = next((other for other in pending[:4] if _are_opposite(condition, other)), TRUE)
            if opposite is TRUE:
                nodes.append(self.node(condition, scope))
            else:
                pending.remove(opposite)
                nodes.append(self._interval(condition.args[0], opposite.args[0], scope))
            nodes[-2:] = _chained(nodes[-2:])
            scope = scope.given(condition, opposite)
        return tree.And(tuple(nodes)) if len(nodes) > 1 else nodes[0]

    def _inequality(self, value: Expr, scope: Scope) -> tree.Node:
        """`value >= 0`, with no term negative, and the indices on the left where they can be."""
        larger, smaller = _balanced(value)
        strict = linear_form(value)[1] < 0 and not (isinstance(smaller, Const) and smaller.value > 1)
        smaller = smaller - 1 if strict else smaller
        if isinstance(larger, Const) and larger.value:
            larger, strict = larger + 1, True
        if isinstance(smaller, Const) or (larger.indices and not smaller.indices):
            return tree.Comparison(self.nodes((larger, smaller), scope), (">" if strict else ">=",))
        return tree.Comparison(self.nodes((smaller, larger), scope), ("<" if strict else "<=",))

    def _interval(self, above: Expr, below: Expr, scope: Scope) -> tree.Node:
        """`above >= 0 and below >= 0`, whose varying parts cancel."""
        if next(iter(linear_form(_varying(above))[0].values())) < 0:
            above, below = below, above
        middle = _varying(above)
        return tree.Comparison(self.nodes((middle - above, middle, below + middle + 1), scope), ("<=", "<"))


def _applied(name: str, args: tuple[tree.Node, ...], kind: Kind) -> tree.Node:
    if name in ("min", "max", "clamp", "floor", "ceil") or (name == "abs" and tree.kind_of(args[0]) <= Kind.INT):
        kind = max(Kind.INT, *map(tree.kind_of, args))  # these keep integers whole
    return tree.Applied(name, args, kind)


def _chained(parts: list[tree.Node]) -> list[tree.Node]:
    """`a <= b and b < c` is `a <= b < c`."""
    match parts:
        case [tree.Comparison(first, ((">" | ">=") as falls,)), tree.Comparison(second) as last] if (
            first[0] == second[0]
        ):
            turned = _chained([tree.Comparison(first[::-1], (falls.replace(">", "<"),)), last])
            return turned if len(turned) == 1 else parts
        case [tree.Comparison(first, rises), tree.Comparison(second, more)]:
            if first[-1] == second[0] and {*rises, *more} <= {"<", "<="}:
                return [tree.Comparison(first + second[1:], rises + more)]
    return parts


def _left_spine(expr: Expr, ops: tuple[str, ...]) -> tuple[Expr, list[tuple[str, Expr]]]:
    """`(a + b) - c` as `a` and the steps that follow."""
    steps = []
    while isinstance(expr, Apply) and expr.op in ops:
        steps.append((expr.op, expr.args[1]))
        expr = expr.args[0]
    return expr, steps[::-1]


def _balanced(value: Expr) -> tuple[Expr, Expr]:
    """`value` as a difference of two sides without negative terms."""
    terms, constant = linear_form(value)
    left = affine([(term, c) for term, c in terms.items() if c > 0], max(constant, 0))
    return left, left - value


def _varying(value: Expr) -> Expr:
    return affine((term, c) for term, c in linear_form(value)[0].items() if term.indices or term.has_reads)


def _are_opposite(a: Expr, b: Expr) -> bool:
    """Whether two conditions bound one quantity from both sides."""
    match a, b:
        case Apply("ge0", (first,)), Apply("ge0", (second,)):
            return not isinstance(middle := _varying(first), Const) and middle is -_varying(second)
    return False
