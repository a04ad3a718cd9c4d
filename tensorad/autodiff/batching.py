"""vmap: one more axis on whatever depends on a batched input, and one more loop around its statements.

    y[i] += A[i,k]*x[k]    with x batched becomes    y[b,i] += A[i,k]*x[b,k]

What no batched input reaches is computed once.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tensorad.autodiff.lowering import lower
from tensorad.errors import ArgumentError
from tensorad.ir.build import conjuncts, in_range
from tensorad.ir.expr import Expr, Index, Read, Size, rewrite
from tensorad.ir.program import (
    Program,
    Reduction,
    SizeParameter,
    Statement,
    Tensor,
    elementwise,
    fresh_indices,
    fresh_name,
)
from tensorad.optimize.draft import Draft


def vmap(program: Program, in_axes: Sequence[int | None], out_axes: Sequence[int | None], size: str = "B") -> Program:
    """Maps over an axis of each input and output; None means that it has none. The batch's size is the last size."""
    program = lower(program)
    draft = Draft(program)
    count = Size(draft.reserve(size))
    sources, results = _positions(program, program.inputs, in_axes), _positions(program, program.outputs, out_axes)
    varying = program.descendants(sources)
    if stuck := [name for name in program.outputs if name in varying and name not in results]:
        raise ArgumentError(f"the output {stuck[0]} depends on a batched input, so its out_axes cannot be None")

    positions = {name: sources.get(name, results.get(name, 0)) for name in varying}
    names = {index.name for _, statement in program.statements() for index in statement.indices}
    batch = Index(fresh_name("b", {*names, *(parameter.name for parameter in program.sizes), count.name}))
    for name in varying:
        draft.put(_batched(program.tensors[name], positions, batch, count))
    outputs = tuple(
        _repeated(draft, program.tensors[name], results[name], count) if name in results.keys() - varying else name
        for name in program.outputs
    )
    sizes = (*program.sizes, SizeParameter(count.name, keyword=not sources))
    return draft.finish(name=f"{program.name}_vmap", sizes=sizes, outputs=outputs)


def _positions(program: Program, names: Sequence[str], wanted: Sequence[int | None]) -> dict[str, int]:
    if len(wanted) != len(names):
        raise ArgumentError(f"expected one batch axis (or None) for each of {', '.join(names)}, but got {len(wanted)}")
    found = {}
    for name, axis in zip(names, wanted, strict=True):
        rank = program.tensors[name].rank + 1
        if axis is not None:
            if not -rank <= axis < rank:
                raise ArgumentError(f"{name} has rank {rank} when batched, so it has no axis {axis}")
            found[name] = axis % rank
    return found


def _inserted(values: Sequence[Expr], position: int, value: Expr) -> tuple[Expr, ...]:
    return (*values[:position], value, *values[position:])


def _batched(tensor: Tensor, positions: Mapping[str, int], batch: Index, count: Size) -> Tensor:
    def widened(node: Expr) -> Expr | None:
        if isinstance(node, Read) and node.tensor in positions:
            return node.with_args(_inserted(node.args, positions[node.tensor], batch))
        return None

    def looped(statement: Statement) -> Statement:
        inner = statement.map(lambda expr: rewrite(expr, widened) if expr.has_reads else expr)
        conditions = conjuncts(in_range(batch, count), *inner.conditions)
        return Statement(with_axis(inner.subscripts, batch), (batch, *inner.indices), conditions, inner.body)

    def with_axis(values: tuple[Expr, ...], value: Expr) -> tuple[Expr, ...]:
        is_check = tensor.reduction is Reduction.FAULT  # one failure fails the whole call
        return values if is_check else _inserted(values, positions[tensor.name], value)

    return replace(tensor, shape=with_axis(tensor.shape, count), statements=tuple(map(looped, tensor.statements)))


def _repeated(draft: Draft, tensor: Tensor, position: int, count: Size) -> str:
    """An output that is the same for the whole batch is computed once, and copied."""
    at, shape = fresh_indices(tensor.rank + 1), _inserted(tensor.shape, position, count)
    copy = elementwise(at, shape, tensor.read((*at[:position], *at[position + 1 :])))
    return draft.put(Tensor(draft.reserve(f"{tensor.name}_each"), shape, tensor.kind, (copy,))).name
