"""Calling one program from another: its sizes are solved from the arguments' shapes, and its tensors renamed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tensorad.errors import CompileError, Span
from tensorad.frontend.sizes import SizeTable
from tensorad.ir.build import floordiv, linear_form, nonnegative, unclamped
from tensorad.ir.expr import Const, Expr, Read, Size, rewrite, sizes, substitute
from tensorad.ir.program import Program, Tensor
from tensorad.ir.wording import describe


def bind_sizes(
    program: Program, arguments: Sequence[Tensor], given: Mapping[str, Expr], table: SizeTable, span: Span | None
) -> dict[Size, Expr]:
    """Each size of the program in terms of the caller's. What the program asks of them goes into the caller's table."""
    axes = []
    for name, argument in zip(program.inputs, arguments, strict=True):
        shape = program.tensors[name].shape
        if len(shape) != argument.rank:
            raise CompileError(f"{name} of {program.name} has {len(shape)} axes, but is given {argument.rank}", span)
        axes += [(name, axis, *pair) for axis, pair in enumerate(zip(shape, argument.shape, strict=True))]
    known = {size.name: Const(size.default) for size in program.sizes if size.default is not None} | dict(given)
    unknown = {Size(f"?{size.name}") for size in program.sizes if size.name not in known}
    values = {Size(size.name): known.get(size.name, Size(f"?{size.name}")) for size in program.sizes}
    equations = [(substitute(declared, values), actual) for _, _, declared, actual in axes]
    while unknown:
        if (solution := _solve_one(equations, unknown)) is None:
            name = min(size.name for size in unknown)[1:]
            raise CompileError(
                f"no argument's shape settles the size {name} of {program.name}", span, f"pass {name}=..."
            )
        unknown -= solution.keys()
        values = {size: substitute(value, solution) for size, value in values.items()}
        equations = [(substitute(declared, solution), actual) for declared, actual in equations]
    for size, value in values.items():
        table.require(nonnegative(value), f"the size {size} of {program.name} would be negative", span)
    for (name, axis, declared, _), (expected, actual) in zip(axes, equations, strict=True):
        table.agree(expected, actual, f"axis {axis} of {name} in {program.name} must be {describe(declared)}", span)
    for requirement in program.requirements:
        table.require(substitute(requirement.condition, values), requirement.message, requirement.span or span)
    return values


def _solve_one(equations: Sequence[tuple[Expr, Expr]], unknown: set[Size]) -> dict[Size, Expr] | None:
    """One unknown, from the simplest equation in which it is linear; perhaps in terms of other unknowns."""
    for declared, actual in sorted(
        equations, key=lambda pair: (len(unknown.intersection(sizes(pair[0]))), pair[0].depth)
    ):
        if isinstance(declared, Size) and declared in unknown:
            return {declared: actual}
        declared = unclamped(declared)
        for size in (size for size in sizes(declared) if size in unknown):
            rest = substitute(declared, {size: Const(0)})
            step = substitute(declared, {size: Const(1)}) - rest
            is_linear = rest + step * size is declared and unknown.isdisjoint(sizes(step))
            is_exact = not linear_form(step)[0] and abs(linear_form(step)[1]) == 1
            if is_linear and (is_exact or unknown.isdisjoint(sizes(rest))):
                return {size: floordiv(actual - rest, step)}
    return None


def renamed(tensor: Tensor, names: Mapping[str, str], values: Mapping[Size, Expr]) -> Tensor:
    """The tensor with the caller's names and sizes."""

    def rename(node: Expr) -> Expr | None:
        return Read(names[node.tensor], node.args, node.kind) if isinstance(node, Read) else None

    def change(expr: Expr) -> Expr:
        return rewrite(substitute(expr, values), rename)

    return replace(
        tensor,
        name=names[tensor.name],
        shape=tuple(map(change, tensor.shape)),
        statements=tuple(statement.map(change) for statement in tensor.statements),
        derivative=tensor.derivative and (names[tensor.derivative[0]], names[tensor.derivative[1]]),
    )
