"""The optimisations that suit NumPy, where broadcasting already hoists invariants, and every operation is a pass."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache

from tensorad.emit.numpy.frames import Range
from tensorad.ir.build import conjuncts, is_shift
from tensorad.ir.expr import Apply, Expr, Index, Kind, Read, ordered, postorder, substitute
from tensorad.ir.loops import UnboundedError, extent_of
from tensorad.ir.order import recurrent_tensors
from tensorad.ir.program import Program, Reduction, Statement
from tensorad.optimize.arithmetic import multiply_out_powers
from tensorad.optimize.estimate import Estimates
from tensorad.optimize.hoist import lift_out_of_gathers
from tensorad.optimize.simplify import simplify
from tensorad.optimize.specialise import specialise
from tensorad.optimize.temporaries import Temporaries

_Place = tuple[Expr, tuple[Expr, ...]]  # a node, and the bounds of its indices


def prepare(program: Program) -> Program:
    program = simplify(multiply_out_powers(specialise(program, {})))
    program = simplify(lift_out_of_gathers(program, Estimates(program, {})))
    return store_common_arrays(program)


def store_common_arrays(program: Program) -> Program:
    """What several statements compute becomes a tensor, if it is no larger than one that it reads.

        v[n] = sum_d (X[n,d]-m[n])^2;  Y[n,d] = (X[n,d]-m[n])/s[n]    become    t = X-m;  v = sum_d t^2;  Y = t/s

    Recurrences and run-time checks are left as they are.
    """
    recurrent = recurrent_tensors(program)
    statements = {
        statement: None
        for tensor, statement in program.statements()
        if tensor.name not in recurrent and tensor.reduction is not Reduction.FAULT and _fills_its_box(statement)
    }
    homes: dict[_Place, Statement] = {}
    users: dict[_Place, set[object]] = defaultdict(set)  # the statements, or stored nodes, that compute it
    for statement in statements:
        users[_place(statement.body, statement)].add(statement)
        for node in _nodes(statement.body):
            homes.setdefault(_place(node, statement), statement)
    common = []
    for place in sorted(homes, key=lambda place: -place[0].depth):
        if is_common := len(users[place]) > 1 and _is_compact(place[0]):
            common.append(place)
        for arg in place[0].args if _is_open(place[0]) else ():
            inherited = users[_place(arg, homes[place])]
            for user in [place] if is_common else users[place]:
                if len(inherited) < 2:
                    inherited.add(user)

    temporaries = Temporaries(program, Estimates(program, {}))
    stored: dict[_Place, Read] = {}

    def rewritten(expr: Expr, statement: Statement) -> Expr:
        found = _nodes(expr, lambda node: _place(node, statement) in stored)
        return substitute(expr, {node: stored[at] for node in found if (at := _place(node, statement)) in stored})

    for place in reversed(common):
        node, bounds = place
        home = homes[place]
        box = Statement((), tuple(index for index in home.indices if index in node.indices), bounds, node)
        if part := temporaries.part(box, rewritten(node, home)):
            stored[place] = temporaries.store(part)
    changed = program.map_statements(lambda _, s: [replace(s, body=rewritten(s.body, s)) if s in statements else s])
    return temporaries.added_to(changed).pruned()


def _fills_its_box(statement: Statement) -> bool:
    """Whether it is evaluated over a box or a triangle, rather than along a band or a list of points."""
    linking = [condition for condition in statement.conditions if len(condition.indices) > 1]
    return len(linking) <= 1 and all(condition.indices for condition in statement.conditions)


def _place(node: Expr, statement: Statement) -> _Place:
    return node, _box(node.indices, statement.indices, statement.conditions)


@lru_cache(maxsize=1 << 10)
def _box(wanted: frozenset[Index], indices: tuple[Index, ...], conditions: tuple[Expr, ...]) -> tuple[Expr, ...]:
    """The bounds of some of a statement's indices, whatever the others are. Data leaves an index unbounded."""
    static = [condition for condition in conditions if not condition.has_reads]
    try:
        ranges = [Range(index, *extent_of(index, indices, static)) for index in ordered(wanted)]
    except UnboundedError:
        return ()
    return conjuncts(*(bound for each in ranges for bound in each.bounds))


def _is_open(node: Expr) -> bool:
    """Whether the node is arithmetic whose arguments are needed everywhere."""
    return isinstance(node, Apply) and node.kind >= Kind.REAL and node.op not in ("select", "when")


def _nodes(expr: Expr, is_final: Callable[[Expr], bool] = lambda _: False) -> Iterator[Expr]:
    return filter(_is_open, postorder(expr, enter=lambda node: _is_open(node) and not is_final(node)))


def _is_compact(node: Expr) -> bool:
    """Whether it is an array with the indices of one of its reads, in which none is irregular."""
    if not node.indices:
        return False
    found = (
        each for each in postorder(node, enter=lambda each: each.indices == node.indices) if isinstance(each, Read)
    )
    return any(read.indices == node.indices and all(map(is_shift, read.args)) for read in found)
