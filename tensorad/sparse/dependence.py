"""Which elements a derivative passes between, read off the subscripts.

    Y[i] = sin(X[i+1]) - relu(X[i])

has two links: from (i) to (i+1) with the factor cos(X[i+1]), and from (i) to (i) with -1 if X[i] > 0, else 0.
The factors come from `autodiff`, so flat functions, users' derivatives and reductions need no rules here.
A Hessian's links are those of the gradient, in which linear terms have left nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from tensorad.autodiff.linearise import linearise
from tensorad.errors import CompileError
from tensorad.ir.build import FALSE, TRUE, all_of, any_of, conjuncts, equal, in_range, negate, when
from tensorad.ir.delta import solve_equalities
from tensorad.ir.domain import exists, is_affine
from tensorad.ir.expr import Apply, Const, Expr, Index, Kind, Read, postorder, reads
from tensorad.ir.loops import Loop, UnboundedError, bounded_order, loop_nest
from tensorad.ir.program import Program, Statement, fresh_indices
from tensorad.optimize.specialise import opened


@dataclass(frozen=True)
class Link:
    """At each point of the statement's domain, its body is the slope of an element of `target` by one of `source`.

    Its subscripts are those of `target` and then those of `source`. They and its conditions read only known tensors;
    what depends on other values guards the body. If a loop's bound does, the body is lost: it `has_factor` no more.
    """

    target: str
    source: str
    statement: Statement
    has_factor: bool = True


class Dependences:
    """The links from the outputs of a real function to its inputs `wrt`.

    A tensor is known if the pattern may depend on its contents: for a `local` pattern all are, and otherwise those
    that no floating input reaches.
    """

    def __init__(self, function: Program, wrt: Sequence[str], local: bool) -> None:
        linear = linearise(function, wrt, function.outputs)
        self.program, self.wrt = linear.program, tuple(wrt)
        floating = [name for name in function.inputs if function.tensors[name].kind >= Kind.REAL]
        self.known = self.program.tensors.keys() - self.program.descendants(() if local else floating)
        self._constant = self.known - self.program.descendants(function.inputs)
        links = (
            self._link(link.term.tensor.name, replace(link.term.statement, body=link.tangent(Const(1.0))), link.read)
            for link in linear.links
        )
        self.links = [link for link in links if link is not None]
        ends = (name for link in self.links for name in (link.target, link.source))
        self.linked = tuple(dict.fromkeys([*function.outputs, *wrt, *ends]))
        """The order in which elements are numbered: the rows, then the columns, then those of the other tensors."""
        exprs = (expr for link in self.links for expr in (*link.statement.subscripts, *link.statement.conditions))
        self.consulted = tuple(dict.fromkeys(read.tensor for read in reads(*exprs)))
        """The known tensors that the links read."""

    def known_program(self) -> Program:
        """Gives those of the consulted tensors that are not inputs, and checks the subscripts that are known."""
        program = self.program
        tensors = {name: each for name, each in program.tensors.items() if name in self.known or name in program.inputs}
        return replace(program, outputs=tuple(n for n in self.consulted if n not in program.inputs), tensors=tensors)

    def _link(self, target: str, statement: Statement, read: Read) -> Link | None:
        ends = self.program.tensors[target], self.program.tensors[read.tensor]
        inside = ends[0].contains(statement.subscripts), ends[1].contains(read.args)
        whole = replace(statement, subscripts=(*statement.subscripts, *read.args)).map(opened)
        whole = whole.where(self._support(whole.body), *inside)
        lost: set[Index] = set()

        def is_known(expr: Expr) -> bool:
            return lost.isdisjoint(expr.indices) and all(each.tensor in self.known for each in reads(expr))

        while True:
            relaxed = solve_equalities(_relaxed(whole, (*ends[0].shape, *ends[1].shape), is_known))
            if FALSE in relaxed.conditions:
                return None
            indices = [index for index in relaxed.indices if index not in lost]
            try:
                order = bounded_order(indices, relaxed.conditions)
            except UnboundedError:
                lost.add(_unbounded(indices, relaxed.conditions))
            else:
                return Link(target, read.tensor, replace(relaxed, indices=order), has_factor=not lost)

    def _support(self, factor: Expr) -> Expr:
        """A condition outside which the factor's form makes it zero."""
        found: dict[Expr, Expr] = {}
        for node in postorder(factor, enter=lambda node: isinstance(node, Apply) and node.op in _KEEP_ZEROS):
            match node:
                case Const(0):
                    found[node] = FALSE
                case Read(name) if name in self._constant and node.kind is not Kind.BOOL:
                    found[node] = negate(equal(node, 0))
                case Apply("when", (guard, value)):
                    found[node] = all_of(guard, found[value])
                case Apply("select", (guard, a, b)) if found[a] is not found[b]:
                    found[node] = any_of(all_of(guard, found[a]), all_of(negate(guard), found[b]))
                case Apply("add" | "sub" | "select", (*_, a, b)):
                    found[node] = any_of(found[a], found[b])
                case Apply("mul", (a, b)):
                    found[node] = all_of(found[a], found[b])
                case Apply("neg" | "div" | "float", (a, *_)):
                    found[node] = found[a]
                case _:
                    found[node] = TRUE
        return found[factor]


_KEEP_ZEROS = frozenset({"when", "select", "add", "sub", "mul", "neg", "div", "float"})


def _relaxed(statement: Statement, shape: tuple[Expr, ...], is_known: Callable[[Expr], bool]) -> Statement:
    """Over every point that some values could select: an unknown subscript runs along its whole axis."""
    spare = iter(fresh_indices(len(shape), statement.indices))
    subscripts = tuple(each if is_known(each) else next(spare) for each in statement.subscripts)
    moved = [axis for axis in zip(subscripts, statement.subscripts, shape, strict=True) if axis[0] is not axis[1]]
    conditions = conjuncts(
        *statement.conditions, *(all_of(in_range(new, extent), equal(new, old)) for new, old, extent in moved)
    )
    possible: dict[Expr, Expr] = {}
    for node in postorder(*conditions, enter=_is_connective):
        if _is_connective(node):
            possible[node] = node.with_args([possible[arg] for arg in node.args])
        else:
            possible[node] = node if is_known(node) else TRUE
    return Statement(
        subscripts,
        (*statement.indices, *(new for new, _, _ in moved if isinstance(new, Index))),
        conjuncts(*(possible[condition] for condition in conditions)),
        when(all_of(*(c for c in conditions if possible[c] is not c)), statement.body),
    )


def _is_connective(node: Expr) -> bool:
    return isinstance(node, Apply) and node.op in ("and", "or")


def _unbounded(indices: list[Index], conditions: tuple[Expr, ...]) -> Index:
    try:
        loop_nest(indices, conditions)
    except UnboundedError as error:
        return Index(error.args[0])
    raise AssertionError("every index is bounded")


@lru_cache(maxsize=1 << 12)
def footprint(statement: Statement) -> Statement:
    """The statement without the loops that only repeat its subscripts, as far as they can be projected out exactly."""
    hidden = [index for index in statement.reduced if all(is_affine(c, [index]) for c in statement.conditions)]
    if not hidden:
        return statement
    tied = [c for c in statement.conditions if not c.indices.isdisjoint(hidden)]
    try:
        conditions = conjuncts(*(c for c in statement.conditions if c not in tied), exists(hidden, tied))
        order = bounded_order([index for index in statement.indices if index not in hidden], conditions)
    except (UnboundedError, CompileError):
        return statement
    return replace(statement, indices=order, conditions=conditions)


def nest(statement: Statement) -> tuple[Sequence[Loop], list[list[Expr]]]:
    """The loops, and the other conditions by the number of loops that each must stand inside."""
    loops, rest = loop_nest(statement.indices, statement.conditions)
    tests: list[list[Expr]] = [[] for _ in range(len(loops) + 1)]
    for condition in rest:
        tests[max((statement.indices.index(index) + 1 for index in condition.indices), default=0)].append(condition)
    return loops, tests
