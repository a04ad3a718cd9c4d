"""Scalar expressions: immutable, typed, and interned, so that equal expressions are one object.

Evaluation is pure and total. A read outside its tensor gives 0, and so does integer division by 0. No pass
therefore has to keep an order of evaluation: the front end turns bad subscripts into errors, and a back end makes
each access safe unless it can prove that it is.

Build nodes with `tensorad.ir.build` or with the operators, which keep them in normal form. Nodes hash by identity, so
iterate over a set of them only after `ordered`.
"""

from __future__ import annotations

import enum
import weakref
import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, Self, TypeAlias, TypeVar, cast

from tensorad.locks import INTERNING


class Kind(enum.IntEnum):
    """What a value is. The precision of REAL and COMPLEX is chosen per call, for the whole program."""

    BOOL = 0
    INT = 1
    REAL = 2
    COMPLEX = 3


DTYPE_KINDS = {"b": Kind.BOOL, "i": Kind.INT, "u": Kind.INT, "f": Kind.REAL, "c": Kind.COMPLEX}  # by `dtype.kind`

Number: TypeAlias = bool | int | float | complex
Operand: TypeAlias = "Expr | Number"


class _Table:
    """The live nodes, by key. Dead ones are swept out: a weak dictionary's callbacks can swallow a Ctrl-C."""

    def __init__(self) -> None:
        self.nodes: dict[Hashable, weakref.ref[Any]] = {}
        self.sweep_at = 0

    def add(self, key: Hashable, node: _ExprT) -> _ExprT:
        """Gives the node, or the equal one that another thread has just added."""
        with INTERNING:
            if (known := self.nodes.get(key)) is not None and (winner := known()) is not None:
                return cast(_ExprT, winner)
            if len(self.nodes) >= self.sweep_at:
                self.nodes = {key: each for key, each in self.nodes.items() if each() is not None}
                self.sweep_at = 2 * len(self.nodes) + 10_000
            self.nodes[key] = weakref.ref(node)
        return node


_interned = _Table()


class Expr:
    """A node. `indices` are the indices in it, and `has_reads` says whether it depends on data."""

    __slots__ = ("__weakref__", "args", "depth", "digest", "has_reads", "indices", "kind")
    args: tuple[Expr, ...]
    kind: Kind
    indices: frozenset[Index]
    has_reads: bool
    depth: int
    digest: int  # of the structure; the same in every process

    @classmethod
    def _intern(cls, label: str, args: tuple[Expr, ...], kind: Kind, identity: Hashable = None, **fields: Any) -> Self:
        # A live node keeps its arguments, and so their ids, alive.
        key = (cls.__name__, label, kind, identity, *map(id, args))
        known = _interned.nodes.get(key)
        node: Self | None = None if known is None else known()
        if node is not None:
            return node
        node = object.__new__(cls)
        node.args, node.kind = args, kind
        node.indices = frozenset([node]) if isinstance(node, Index) else _union(arg.indices for arg in args)
        node.has_reads = cls is Read or any(arg.has_reads for arg in args)
        node.depth = 1 + max((arg.depth for arg in args), default=0)
        node.digest = hash((zlib.crc32(f"{cls.__name__} {label}".encode()), *(arg.digest for arg in args)))
        for name, value in fields.items():
            setattr(node, name, value)
        return _interned.add(key, node)

    def with_args(self, args: Sequence[Expr]) -> Expr:
        """The same operation on other arguments, in normal form."""
        return self

    def __bool__(self) -> bool:
        if self.kind is Kind.BOOL:
            raise TypeError("a condition has no truth value while compiling; compare it with `is`")
        return True

    def __add__(self, other: Operand) -> Expr:
        return build.add(self, other)

    def __radd__(self, other: Operand) -> Expr:
        return build.add(other, self)

    def __sub__(self, other: Operand) -> Expr:
        return build.sub(self, other)

    def __rsub__(self, other: Operand) -> Expr:
        return build.sub(other, self)

    def __mul__(self, other: Operand) -> Expr:
        return build.mul(self, other)

    def __rmul__(self, other: Operand) -> Expr:
        return build.mul(other, self)

    def __truediv__(self, other: Operand) -> Expr:
        return build.div(self, other)

    def __rtruediv__(self, other: Operand) -> Expr:
        return build.div(other, self)

    def __floordiv__(self, other: Operand) -> Expr:
        return build.floordiv(self, other)

    def __mod__(self, other: Operand) -> Expr:
        return build.mod(self, other)

    def __pow__(self, other: Operand) -> Expr:
        return build.power(self, other)

    def __neg__(self) -> Expr:
        return build.neg(self)


def _union(sets: Iterable[frozenset[Index]]) -> frozenset[Index]:
    result: frozenset[Index] = frozenset()
    for each in sets:
        if not each <= result:
            result = result | each if result else each
    return result


class Const(Expr):
    """A number, whose Python type gives its kind."""

    __slots__ = __match_args__ = ("value",)
    value: Any

    def __new__(cls, value: Number) -> Self:
        kind = Kind((bool, int, float, complex).index(type(value)))
        return cls._intern(repr(value), (), kind, value=value)  # by its text, since 0.0 == -0.0

    def __reduce__(self) -> tuple[Any, ...]:
        return Const, (self.value,)

    def __repr__(self) -> str:
        return repr(self.value)


class Variable(Expr):
    """An integer with a name. Indices, sizes and tensors are three separate namespaces."""

    __slots__ = __match_args__ = ("name",)
    name: str

    def __new__(cls, name: str) -> Self:
        return cls._intern(name, (), Kind.INT, name=name)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.name,)

    def __repr__(self) -> str:
        return self.name


class Index(Variable):
    """A loop variable. Its scope is one statement."""

    __slots__ = ()


class Size(Variable):
    """An extent that the call gives. It is never negative."""

    __slots__ = ()


class Affine(Expr):
    """`constant + sum of coefficient * term` over the integers; a term is any other integer expression."""

    __slots__ = ("coefficients", "constant")
    coefficients: tuple[int, ...]
    constant: int

    def __new__(cls, terms: tuple[Expr, ...], coefficients: tuple[int, ...], constant: int) -> Self:
        return cls._intern(f"{coefficients}{constant}", terms, Kind.INT, coefficients=coefficients, constant=constant)

    def with_args(self, args: Sequence[Expr]) -> Expr:
        return build.affine(zip(args, self.coefficients, strict=True), self.constant)

    def __reduce__(self) -> tuple[Any, ...]:
        return Affine, (self.args, self.coefficients, self.constant)

    def __repr__(self) -> str:
        terms = [
            {1: "+", -1: "-"}.get(c, f"{c:+}*") + repr(t) for t, c in zip(self.args, self.coefficients, strict=True)
        ]
        return ("".join(terms) + (f"{self.constant:+}" if self.constant else "")).removeprefix("+")


class Read(Expr):
    """An element of a tensor; `args` are the subscripts."""

    __slots__ = ("tensor",)
    __match_args__ = ("tensor", "args")
    tensor: str

    def __new__(cls, tensor: str, subscripts: Iterable[Expr] = (), kind: Kind = Kind.REAL) -> Self:
        return cls._intern(tensor, tuple(subscripts), kind, tensor=tensor)

    def with_args(self, args: Sequence[Expr]) -> Expr:
        return Read(self.tensor, args, self.kind)

    def __reduce__(self) -> tuple[Any, ...]:
        return Read, (self.tensor, self.args, self.kind)

    def __repr__(self) -> str:
        return f"{self.tensor}[{','.join(map(repr, self.args))}]" if self.args else self.tensor


class Apply(Expr):
    """A built-in operation.

    - On REAL or COMPLEX: every row of `functions.FUNCTIONS`, which includes `add sub mul div neg pow`. Their arguments
      may mix REAL and COMPLEX, but are never INT.
    - On INT: `imul floordiv mod imin imax computed`. Sums and constant multiples are `Affine`.
    - Conversions: `float` (from INT) and `int` (from a REAL that holds an integer).
    - Conditions: `ge0` and `eq0` of one INT; `lt le eq` of two others; `not` (only of `eq0`, of those three and of a
      read); `and` and `or` of any number.
    - `select(c, a, b)`, and `when(c, a)`: `a` where `c` holds, else a structural zero, which annihilates even inf and
      NaN. Constructors lift a `when` out of every product.
    """

    __slots__ = ("op",)
    __match_args__ = ("op", "args")
    op: str

    def __new__(cls, op: str, args: tuple[Expr, ...], kind: Kind) -> Self:
        return cls._intern(op, args, kind, op=op)

    def with_args(self, args: Sequence[Expr]) -> Expr:
        return build.apply(self.op, *args)

    def __reduce__(self) -> tuple[Any, ...]:
        return Apply, (self.op, self.args, self.kind)

    def __repr__(self) -> str:
        return f"{self.op}({', '.join(map(repr, self.args))})"


@dataclass(eq=False)
class UserFunction:
    """A scalar function that is kept as a call because the user gave some of its partial derivatives.

    `body` and `partials` are expressions in `parameters`, which are reads of rank 0, and may call this function
    again. `partials` is filled in once, while the function is defined; a position that it lacks is derived from `body`.
    """

    name: str
    parameters: tuple[Read, ...]
    body: Expr
    partials: dict[int, Expr] = field(default_factory=dict)

    def bind(self, expr: Expr, args: Sequence[Expr]) -> Expr:
        """`body` or a partial, at these arguments."""
        return substitute(expr, dict(zip(self.parameters, args, strict=True)))

    def __getstate__(self) -> tuple[list[Expr], dict[str, Any]]:
        # With every node listed after its arguments, pickling a deep body does not recurse.
        return list(postorder(self.body, *self.partials.values())), vars(self)

    def __setstate__(self, state: tuple[list[Expr], dict[str, Any]]) -> None:
        vars(self).update(state[1])


class Call(Expr):
    """A call of a user's function."""

    __slots__ = ("function",)
    __match_args__ = ("function", "args")
    function: UserFunction

    def __new__(cls, function: UserFunction, args: Iterable[Expr]) -> Self:
        args = tuple(args)
        return _call(cls, function, function.name, args, max(function.body.kind, *(a.kind for a in args), Kind.REAL))

    def with_args(self, args: Sequence[Expr]) -> Expr:
        return Call(self.function, args)

    def __reduce__(self) -> tuple[Any, ...]:
        # The function may still be empty when this is unpickled, since its partials can contain the call.
        return _call, (Call, self.function, self.function.name, self.args, self.kind)

    def __repr__(self) -> str:
        return f"{self.function.name}({', '.join(map(repr, self.args))})"


_CallT = TypeVar("_CallT", bound=Call)
_ExprT = TypeVar("_ExprT", bound=Expr)


def _call(cls: type[_CallT], function: UserFunction, name: str, args: tuple[Expr, ...], kind: Kind) -> _CallT:
    return cls._intern(name, args, kind, id(function), function=function)


def sort_key(expr: Expr) -> tuple[int, str, int]:
    """Indices by name, then anything else that varies, then sizes by name."""
    if isinstance(expr, Variable):
        return (0 if isinstance(expr, Index) else 2), expr.name, 0
    return (1 if expr.indices else 3), "", expr.digest


def ordered(exprs: Iterable[_ExprT]) -> list[_ExprT]:
    """In an order that is the same in every process."""
    return sorted(exprs, key=sort_key)


class _Branching(Protocol):
    @property
    def args(self) -> Sequence[Any]: ...


_Node = TypeVar("_Node", bound=_Branching)


def postorder(*roots: _Node, enter: Callable[[_Node], bool] | None = None) -> Iterator[_Node]:
    """Each distinct node once, arguments first. The arguments of a node that `enter` rejects are passed over."""
    seen: set[_Node] = set()
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        node, finished = stack.pop()
        if finished:
            yield node
        elif node not in seen:
            seen.add(node)
            if node.args and (enter is None or enter(node)):
                stack.append((node, True))
                stack.extend([(arg, False) for arg in reversed(node.args)])
            else:
                yield node


def reads(*roots: Expr) -> list[Read]:
    """Every distinct read, those inside subscripts too."""
    return [node for node in postorder(*roots, enter=lambda node: node.has_reads) if isinstance(node, Read)]


def sizes(*roots: Expr) -> list[Size]:
    return [node for node in postorder(*roots) if isinstance(node, Size)]


def rewrite(root: Expr, rule: Callable[[Expr], Expr | None]) -> Expr:
    """Rebuilds from the leaves up, offering each rebuilt node to `rule`, which gives a replacement or None."""
    done: dict[Expr, Expr] = {}
    for node in postorder(root):
        rebuilt = _rebuilt(node, done)
        replacement = rule(rebuilt)
        done[node] = rebuilt if replacement is None else replacement
    return done[root]


def substitute(root: Expr, replacements: Mapping[Any, Expr]) -> Expr:
    """Replaces whole subexpressions, all at once."""
    done: dict[Expr, Expr] = {}
    for node in postorder(root, enter=lambda node: node not in replacements):
        done[node] = replacements[node] if node in replacements else _rebuilt(node, done)
    return done[root]


def _rebuilt(node: Expr, done: Mapping[Expr, Expr]) -> Expr:
    args = tuple([done[arg] for arg in node.args])
    return node if args == node.args else node.with_args(args)


from tensorad.ir import build  # noqa: E402
