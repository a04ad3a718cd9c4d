"""The presentation tree: formulas in their written shape, with no brackets, spaces or line breaks chosen yet."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar

from tensorad.ir.expr import Kind


class Level(enum.IntEnum):
    """How tightly a node binds."""

    CASES = enum.auto()
    OR = enum.auto()
    AND = enum.auto()
    NOT = enum.auto()
    COMPARISON = enum.auto()
    SUM = enum.auto()
    PRODUCT = enum.auto()
    POWER = enum.auto()
    ATOM = enum.auto()


class Node:
    """Only a `Binding` has a name that its parts refer to; every other name is global."""

    level: ClassVar[Level] = Level.ATOM

    def walk(self) -> Iterator[Node]:
        """This node and all below it."""
        pending: list[object] = [self]
        while pending:
            item = pending.pop()
            if isinstance(item, Node):
                yield item
                pending += vars(item).values()
            elif isinstance(item, tuple):
                pending += item


@dataclass(frozen=True)
class Number(Node):
    """Never negative; a complex one is purely imaginary."""

    value: int | float | complex


@dataclass(frozen=True)
class Constant(Node):
    """`pi`, `inf`, `nan`, or `...` for what is left out."""

    name: str


@dataclass(frozen=True)
class Name(Node):
    """An index, a size, a scalar, or an element of a tensor."""

    name: str
    subscripts: tuple[Node, ...] = ()
    kind: Kind = Kind.INT


@dataclass(frozen=True)
class Applied(Node):
    """A built-in function, or one of the user's."""

    name: str
    args: tuple[Node, ...]
    kind: Kind
    built_in: bool = True


@dataclass(frozen=True)
class Power(Node):
    level = Level.POWER
    base: Node
    exponent: Node


@dataclass(frozen=True)
class Product(Node):
    """From left to right. Either all `operators` are `*` and `/`, or there is a single `//` or `%`."""

    level = Level.PRODUCT
    operands: tuple[Node, ...]
    operators: tuple[str, ...]

    @property
    def rounds(self) -> bool:
        return self.operators[0] in ("//", "%")


@dataclass(frozen=True)
class Negative(Node):
    level = Level.PRODUCT
    operand: Node


@dataclass(frozen=True)
class Sum(Node):
    """A `Negative` term is subtracted. Arithmetic on indices is written `tight`, without spaces."""

    level = Level.SUM
    terms: tuple[Node, ...]
    tight: bool = False


@dataclass(frozen=True)
class Comparison(Node):
    level = Level.COMPARISON
    operands: tuple[Node, ...]
    operators: tuple[str, ...]


@dataclass(frozen=True)
class Not(Node):
    level = Level.NOT
    operand: Node


@dataclass(frozen=True)
class And(Node):
    level = Level.AND
    operands: tuple[Node, ...]


@dataclass(frozen=True)
class Or(Node):
    level = Level.OR
    operands: tuple[Node, ...]


@dataclass(frozen=True)
class Cases(Node):
    """The value of the first (value, condition) whose condition holds."""

    level = Level.CASES
    branches: tuple[tuple[Node, Node], ...]
    otherwise: Node


@dataclass(frozen=True)
class Binding(Node):
    """An index, with the bounds that need stating, if any."""

    index: str
    bounds: Comparison | None = None


@dataclass(frozen=True)
class Reduce(Node):
    """Its body reaches to the end of the product that it stands in."""

    level = Level.PRODUCT
    name: str
    bindings: tuple[Binding, ...]
    condition: Node | None
    body: Node


@dataclass(frozen=True)
class Equation:
    """`target` is a tensor at its bindings, a function at its parameters, or a derivative of the latter."""

    target: Node
    value: Node


ZERO = Number(0)


def negative(node: Node) -> Node:
    return node.operand if isinstance(node, Negative) else Negative(node)


def total(terms: Iterable[Node]) -> Node:
    """The sum, in which `+ (-a if c else 0)` is `- (a if c else 0)`."""
    found: list[Node] = []
    for term in terms:
        match term:
            case Cases(((Negative(value), test),), otherwise) if found and otherwise == ZERO:
                term = Negative(cases(value, test, ZERO))
        found.append(term)
    return Sum(tuple(found)) if len(found) > 1 else found[0] if found else ZERO


def product(first: Node, *steps: tuple[str, Node]) -> Node:
    """`first`, multiplied or divided by each operand in turn, without the nesting that changes nothing."""
    operands, operators = [first], []
    if isinstance(first, Product) and not first.rounds:
        operands, operators = list(first.operands), list(first.operators)
    for operator, operand in steps:
        # `s*(a/b)` keeps its brackets, since `s*a` can overflow where the quotient does not.
        scaled = len(operands) == 1 and isinstance(first, Number)
        if operator == "*" and isinstance(operand, Product) and set(operand.operators) <= {"*", "/" if scaled else "*"}:
            operands += operand.operands
            operators += ["*", *operand.operators]
        else:
            operands.append(operand)
            operators.append(operator)
    return Product(tuple(operands), tuple(operators))


def cases(value: Node, condition: Node, otherwise: Node) -> Cases:
    if isinstance(otherwise, Cases):
        return Cases(((value, condition), *otherwise.branches), otherwise.otherwise)
    return Cases(((value, condition),), otherwise)


def kind_of(node: Node) -> Kind:
    """The kind that a reader of the text infers, to whom `2` is an integer even where the IR held 2.0."""
    match node:
        case Number(value):
            return Kind((bool, int, float, complex).index(type(value)))
        case Name() | Applied():
            return node.kind
        case Comparison() | Not() | And() | Or():
            return Kind.BOOL
        case Power(base, exponent):
            return max(kind_of(base), kind_of(exponent), Kind.INT if isinstance(exponent, Number) else Kind.REAL)
        case Product(operands, operators):
            return max(*map(kind_of, operands), Kind.REAL if "/" in operators else Kind.INT)
        case Negative(operand):
            return max(kind_of(operand), Kind.INT)
        case Sum(terms):
            return max(*map(kind_of, terms), Kind.INT)
        case Cases(branches, otherwise):
            return max(kind_of(otherwise), *(kind_of(value) for value, _ in branches))
        case Reduce("argmax" | "argmin"):
            return Kind.INT
        case Reduce(name, _, _, body):
            return max(kind_of(body), Kind.REAL if name in ("mean", "logsumexp") else Kind.INT)
    return Kind.REAL


def with_kind(node: Node, kind: Kind) -> Node:
    """The same value, written so that it is of this kind."""
    if kind_of(node) is kind:
        return node
    match kind, node:
        case Kind.BOOL, Cases(((value, test),), Number(0)):
            return And((test, with_kind(value, kind)))
        case Kind.BOOL, _:
            return Comparison((node, ZERO), ("!=",))
        case Kind.INT, _:
            return Applied("int", (node,), kind)
        case Kind.COMPLEX, _:
            return Number(0j) if node == ZERO else Sum((node, Number(0j)))
        case _, Number(int(whole)):
            return Number(float(whole))
        case _, Negative(operand):
            return Negative(with_kind(operand, kind))
        case _, Sum((first, *others), False):
            return Sum((with_kind(first, kind), *others))
        case _, Reduce("sum" | "prod" | "max" | "min" as name, bindings, condition, body):
            return Reduce(name, bindings, condition, with_kind(body, kind))
        case _, Cases(((value, test), *branches), otherwise):
            return Cases(((with_kind(value, kind), test), *branches), otherwise)
    return product(Number(1.0), ("*", node))
