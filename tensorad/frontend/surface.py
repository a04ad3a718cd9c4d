"""Formulas as users write them, with names resolved: what the parser and the tracer hand to the `Builder`.

Unlike the IR, a term may nest reductions and leave ranges open, and nothing is folded, since range inference must see
every read. Terms compare by identity and may be shared freely.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from tensorad.errors import Span
from tensorad.ir.build import TRUE, lift
from tensorad.ir.expr import Expr, Kind, Number, UserFunction
from tensorad.ir.program import Reduction

TermLike: TypeAlias = "Term | Expr | Number"


class Term:
    """A scalar formula. `free` has the indices that it uses but does not bind."""

    __slots__ = ("args", "free", "span")

    def __init__(self, args: Iterable[TermLike] = (), span: Span | None = None) -> None:
        self.args: tuple[Term, ...] = tuple(map(term, args))
        self.span = span
        self.free: frozenset[Var] = frozenset().union(*(arg.free for arg in self.args))


class Value(Term):
    """A number, or an expression in sizes."""

    __slots__ = ("expr",)

    def __init__(self, value: Expr | Number, span: Span | None = None) -> None:
        super().__init__((), span)
        self.expr = lift(value)


class Var(Term):
    """An index. Exactly one `Range` binds it; its name is only a wish, and need not be unique."""

    __slots__ = ("name",)

    def __init__(self, name: str, span: Span | None = None) -> None:
        super().__init__((), span)
        self.name = name
        self.free = frozenset([self])


class Element(Term):
    """A read of a tensor; `args` are the subscripts. `text` is how messages spell it, if not from the subscripts."""

    __slots__ = ("tensor", "text")

    def __init__(
        self, tensor: str, subscripts: Iterable[TermLike] = (), span: Span | None = None, text: str = ""
    ) -> None:
        super().__init__(subscripts, span)
        self.tensor, self.text = tensor, text


class Operation(Term):
    """A built-in operation. `op` is a row of `ir.functions.FUNCTIONS` or one of these:

    `floordiv mod`, `clamp(x, low, high)`, `lt le gt ge eq ne`, `and or not`, `if(condition, then, otherwise)`, and the
    conversions `float` and `int`. `add`, `min` and `max` take any number of arguments.
    """

    __slots__ = ("op",)

    def __init__(self, op: str, args: Iterable[TermLike], span: Span | None = None) -> None:
        super().__init__(args, span)
        self.op = op


@dataclass(eq=False)
class Custom:
    """A scalar function with derivatives of its own. Its terms read nothing but the `parameters`, as scalars.

    `partials`, by position, is filled in afterwards, since they may invoke the function itself.
    """

    name: str
    parameters: tuple[str, ...]
    body: Term
    partials: dict[int, Term] = field(default_factory=dict)
    instances: dict[tuple[Kind, ...], UserFunction] = field(default_factory=dict)  # by the kinds of the arguments


class Invoke(Term):
    """A call of a function that has derivatives of its own."""

    __slots__ = ("function",)

    def __init__(self, function: Custom, args: Iterable[TermLike], span: Span | None = None) -> None:
        super().__init__(args, span)
        self.function = function


class Pad(Term):
    """The element, or `fill` where a subscript is out of bounds."""

    __slots__ = ("element", "fill")

    def __init__(self, element: Element, fill: TermLike = 0, span: Span | None = None) -> None:
        super().__init__((element, fill), span)
        self.element, self.fill = element, self.args[1]


class Derivative(Term):
    """The derivative of a term by an element. A formula is stored first, as a sum over no indices."""

    __slots__ = ("by", "of")

    def __init__(self, of: Term, by: Element, span: Span | None = None) -> None:
        self.of = of if isinstance(of, Element | Reduce) else Reduce(Reduction.SUM, (), of, span=of.span)
        self.by = by
        super().__init__((self.of, by), span)


class Range:
    """`lower <= var < upper`, for every bound listed. With no lower bound it is 0; with no upper, it is inferred."""

    __slots__ = ("lower", "upper", "var")

    def __init__(self, var: Var, upper: Iterable[TermLike] = (), lower: Iterable[TermLike] = ()) -> None:
        self.var, self.upper, self.lower = var, tuple(map(term, upper)), tuple(map(term, lower))


class Reduce(Term):
    """A reduction of `body` over the points of `ranges` that pass `where`. A bound may use the ranges before it."""

    __slots__ = ("body", "ranges", "reduction", "where")

    def __init__(
        self,
        reduction: Reduction,
        ranges: Iterable[Range],
        body: TermLike,
        where: TermLike = True,
        span: Span | None = None,
    ) -> None:
        self.reduction, self.ranges = reduction, tuple(ranges)
        super().__init__((*(bound for each in self.ranges for bound in (*each.lower, *each.upper)), where, body), span)
        self.where, self.body = self.args[-2:]
        self.free -= {each.var for each in self.ranges}

    @property
    def least_kind(self) -> Kind:
        """Its kind over integers. A product soon overflows, and the extreme of a selection may be infinite."""
        if self.reduction in (Reduction.MAX, Reduction.MIN):
            takes_all = isinstance(self.where, Value) and self.where.expr is TRUE
            return Kind.INT if takes_all and not any(bound.free for bound in self.args[:-2]) else Kind.REAL
        return Kind.INT if self.reduction in (Reduction.SUM, Reduction.ARGMAX, Reduction.ARGMIN) else Kind.REAL


@dataclass(frozen=True, eq=False)
class Definition:
    """`name[ranges] = body`. The ranges start at 0, and their bounds depend only on sizes."""

    name: str
    ranges: Sequence[Range]
    body: Term
    span: Span | None = None
    generated: bool = False


def term(value: TermLike) -> Term:
    return value if isinstance(value, Term) else Value(value)
