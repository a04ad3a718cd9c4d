"""Complex values as pairs of reals, for a back end that has only those.

    Y[i] = exp(1j*x[i]) * Z[i]    becomes    Y[i,0] = cos(x[i])*Z[i,0] - sin(x[i])*Z[i,1]
                                             Y[i,1] = cos(x[i])*Z[i,1] + sin(x[i])*Z[i,0]

`complex_functions` has the formulas.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tensorad.ir.build import NOTHING, all_of, conjuncts, equal, select, to_float, when
from tensorad.ir.expr import Apply, Call, Const, Expr, Kind, Read, postorder
from tensorad.ir.program import Program, Reduction, Statement, Tensor
from tensorad.optimize.complex_functions import FORMULAS, WITH_CUTS, Pair, choose, dense
from tensorad.optimize.draft import Draft
from tensorad.optimize.products import unroll_product


def split_complex(program: Program) -> Program:
    """With no complex value left. Complex inputs and outputs get a last axis of 2; other tensors become two.

    The result has the same values, but no longer the user's own derivative rules.
    """
    if all(each.kind is not Kind.COMPLEX for each in program.tensors.values()) and not any(
        node.kind is Kind.COMPLEX for node in postorder(*program.exprs())
    ):
        return program
    draft = Draft(program)
    for tensor in program.defined:
        if tensor.kind is Kind.COMPLEX and tensor.reduction is Reduction.PROD:
            unroll_product(draft, tensor)
    splitter = _Splitter(draft)
    tensors = [part for tensor in draft.tensors.values() for part in splitter.tensors(tensor)]
    return replace(program, tensors={tensor.name: tensor for tensor in tensors}).pruned()


class _Splitter:
    def __init__(self, draft: Draft) -> None:
        program = draft.finish()
        outside = {*program.inputs, *program.outputs}
        self.names = {
            name: (draft.reserve(f"{name}_re"), draft.reserve(f"{name}_im"))
            for name, tensor in program.tensors.items()
            if tensor.kind is Kind.COMPLEX and name not in outside
        }
        self.has_cuts = any(map(_may_have_cut, postorder(*program.exprs())))
        self.pairs: dict[Expr, Pair] = {}

    def tensors(self, tensor: Tensor) -> Iterator[Tensor]:
        if tensor.kind is not Kind.COMPLEX:
            yield tensor.with_statements(statement.map(self.real) for statement in tensor.statements)
            return
        halves: tuple[list[Statement], list[Statement]] = [], []
        for statement in tensor.statements:
            subscripts = tuple(map(self.real, statement.subscripts))
            conditions = conjuncts(*map(self.real, statement.conditions))
            body = self.pair(to_float(statement.body))
            for position, part in enumerate((body.re, body.im)):
                last = () if tensor.name in self.names else (Const(position),)
                if part is not NOTHING:
                    halves[position].append(Statement((*subscripts, *last), statement.indices, conditions, part))
        real = replace(tensor, kind=Kind.REAL)
        if tensor.name in self.names:
            for name, statements in zip(self.names[tensor.name], halves, strict=True):
                yield replace(real, name=name, statements=tuple(statements), generated=True)
        else:
            yield replace(real, shape=(*tensor.shape, Const(2)), statements=(*halves[0], *halves[1]))

    def real(self, expr: Expr) -> Expr:
        """An expression that is not complex itself, with no complex part."""
        return self.pair(expr).re

    def pair(self, expr: Expr) -> Pair:
        for node in postorder(expr, enter=lambda node: node not in self.pairs and not isinstance(node, Call)):
            if node not in self.pairs:
                self.pairs[node] = self._split(node)
        return self.pairs[expr]

    def _split(self, node: Expr) -> Pair:
        if isinstance(node, Call):
            return self.pair(to_float(node.function.bind(node.function.body, node.args)))
        args = [self.pairs[arg] for arg in node.args]
        if all(each.kind is not Kind.COMPLEX for each in (node, *node.args)):
            parts = tuple(arg.re for arg in args)
            return Pair(node if parts == node.args else node.with_args(parts))
        match node:
            case Const(value):
                return Pair.of(value)
            case Read(name):
                at = [arg.re for arg in args]
                if name in self.names:
                    return Pair(*(Read(half, at) for half in self.names[name]))
                return Pair(*(Read(name, (*at, Const(position))) for position in range(2)))
            case Apply("when"):
                return Pair(when(args[0].re, args[1].re), when(args[0].re, args[1].im))
            case Apply("select"):
                return choose(args[0].re, *args[1:])
            case Apply("eq"):
                return Pair(all_of(*map(equal, args[0].parts, args[1].parts)))
        assert isinstance(node, Apply)
        result = FORMULAS[node.op](*args)
        if self.has_cuts and node.op in ("add", "sub") and args[0].im is NOTHING:
            # In 1 - z the imaginary part is 0 - y, which unlike -y is never -0: sqrt(1 - z) must land on the same side.
            return Pair(result.re, select(equal(dense(result.im), 0.0), 0.0, dense(result.im)))
        return result


def _may_have_cut(node: Expr) -> bool:
    match node:
        case Apply("pow", (_, Const(float(exponent)))) if exponent.is_integer():
            return False
    return node.kind is Kind.COMPLEX and (isinstance(node, Call) or (isinstance(node, Apply) and node.op in WITH_CUTS))
