"""Cutting a huge formula into statements of bounded size.

    y[i] = f1(x[i]) + ... + f900(x[i])    becomes    t[i] = f1(x[i]) + ... + f30(x[i]);  u[i] = t[i] + f31(x[i]) + ...

Later passes, and the C compiler above all, take more than linear time in the size of one statement.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tensorad.ir.build import TRUE, split_guard
from tensorad.ir.expr import Apply, Expr, Kind, postorder, reads
from tensorad.ir.order import recurrent_tensors
from tensorad.ir.program import Program, Statement, Tensor
from tensorad.optimize.estimate import Estimates
from tensorad.optimize.hoist import stays_in_order
from tensorad.optimize.temporaries import Temporaries

MAX_OPERATIONS = 400  # in a statement that is left whole
PIECE = 64  # operations


def operations(*exprs: Expr) -> int:
    return sum(map(_is_operation, postorder(*exprs)))


def _is_operation(node: Expr) -> bool:
    return isinstance(node, Apply) and node.kind >= Kind.REAL


def cut_long_statements(program: Program, estimates: Estimates) -> Program:
    temporaries, recurrences = Temporaries(program, estimates), dict(recurrent_tensors(program))

    def stored(tensor: Tensor, statement: Statement, piece: Expr) -> Expr | None:
        if not _is_operation(piece) or split_guard(piece)[0] is not TRUE:  # in memory, a guard's zero is a plain 0
            return None
        stepped = tensor.name in recurrences and any(
            recurrences.get(read.tensor) == recurrences[tensor.name] for read in reads(piece)
        )
        if stepped and not stays_in_order(tensor, statement, piece, recurrences):
            return None
        if (part := temporaries.part(statement, piece)) is None:
            return None
        read = temporaries.store(part, "piece")
        if stepped:
            recurrences[read.tensor] = recurrences[tensor.name]
        return read

    def in_pieces(tensor: Tensor, statement: Statement) -> Iterator[Statement]:
        if operations(statement.body) <= MAX_OPERATIONS and statement.body.depth <= 2 * PIECE:
            yield statement
            return
        new: dict[Expr, Expr] = {}
        within: dict[Expr, frozenset[Expr]] = {}  # the operations below a node that no piece has taken
        for node in postorder(statement.body):
            new[node] = node.with_args([new[arg] for arg in node.args]) if node.args else node
            within[node] = frozenset([node] * _is_operation(node)).union(*(within[arg] for arg in node.args))
            if len(within[node]) >= PIECE and node is not statement.body:
                read = stored(tensor, statement, new[node])
                if read is not None or len(within[node]) >= MAX_OPERATIONS:
                    new[node], within[node] = read or new[node], frozenset()
        yield replace(statement, body=new[statement.body])

    return temporaries.added_to(program.map_statements(in_pieces))
