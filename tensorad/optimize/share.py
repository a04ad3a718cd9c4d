"""Common subexpression elimination between tensors: two with the same definition become one."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import lru_cache

from tensorad.ir.expr import Expr, Index, Read, rewrite
from tensorad.ir.order import tensor_components
from tensorad.ir.program import Program, Reduction, Statement, Tensor


def share_equal_tensors(program: Program, named_too: bool = False) -> Program:
    """Redirects the reads of each generated tensor that repeats an earlier one."""
    differentiated = program.differentiated
    tensors = dict(program.tensors)
    first: dict[Hashable, str] = {}
    renamed: dict[str, str] = {}
    for name in (name for names in tensor_components(program) for name in names):
        tensor = tensors[name] = redirected(tensors[name], renamed)
        if name in differentiated:
            continue
        key = (tensor.shape, tensor.kind, tensor.reduction, tensor.derivative, *map(canonical, tensor.statements))
        if first.setdefault(key, name) != name and (tensor.generated or named_too) and name not in program.outputs:
            renamed[name] = first[key]
    repeated_checks = [name for name in renamed if tensors[name].reduction is Reduction.FAULT]
    survivors = {name: tensor for name, tensor in tensors.items() if name not in repeated_checks}
    return replace(program, tensors=survivors)


def redirected(tensor: Tensor, names: Mapping[str, str]) -> Tensor:
    """With its reads of the tensors in `names` going to their replacements."""
    if names.keys().isdisjoint(tensor.dependencies):
        return tensor
    return tensor.with_statements(redirect(statement, names) for statement in tensor.statements)


def redirect(statement: Statement, names: Mapping[str, str]) -> Statement:
    def moved(node: Expr) -> Expr | None:
        return (
            Read(names[node.tensor], node.args, node.kind) if isinstance(node, Read) and node.tensor in names else None
        )

    return statement.map(lambda expr: rewrite(expr, moved) if expr.has_reads else expr)


@lru_cache(maxsize=1 << 13)
def canonical(statement: Statement) -> Hashable:
    """The same for statements that differ only in the names of their indices."""
    order = dict.fromkeys([*(s for s in statement.subscripts if isinstance(s, Index)), *statement.indices])
    plain = statement.rename({index: Index(f"#{position}") for position, index in enumerate(order)})
    return plain.subscripts, len(order), frozenset(plain.conditions), plain.body
