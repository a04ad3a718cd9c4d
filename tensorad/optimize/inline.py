"""Inlining: a tensor that is just a formula in its subscripts need not be stored.

    t[i] = x[i]^2;  y[i] = exp(t[i])    becomes    y[i] = exp(x[i]^2)

The caller decides which tensors are worth it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

from tensorad.ir.build import all_of, select, to_float, total
from tensorad.ir.domain import assuming
from tensorad.ir.expr import Apply, Const, Expr, Kind, Read, postorder, rewrite, substitute
from tensorad.ir.order import guarded_reads, recurrent_tensors, tensor_components
from tensorad.ir.program import Program, Reduction, Statement, Tensor

MAX_DEPTH = 48  # cutting long chains here keeps inlining linear in their length

Use = tuple[str, Statement, Read]


def is_pointwise(tensor: Tensor) -> bool:
    """Whether each element is a formula in its subscripts, with no loop."""
    plain = tensor.reduction is Reduction.SUM and tensor.derivative is None
    return plain and all(statement.is_gather and not statement.reduced for statement in tensor.statements)


def compared_tensors(program: Program) -> set[str]:
    """Tensors tested for equality with others. Computed twice, they might differ in the last bit."""
    tests = (node for node in postorder(*program.exprs()) if isinstance(node, Apply) and node.op == "eq")
    sides = (test.args for test in tests if not any(isinstance(arg, Const) for arg in test.args))
    return {arg.tensor for args in sides for arg in args if isinstance(arg, Read)}


def is_copy(tensor: Tensor) -> bool:
    """Whether inlining it adds no arithmetic."""
    return len(tensor.statements) <= 1 and all(
        isinstance(s.body, Read | Const) and not any(c.has_reads for c in s.conditions) for s in tensor.statements
    )


def is_read_once(uses: Sequence[Use]) -> bool:
    """Whether inlining repeats no work: there is one read, and it meets each element once."""
    if len(uses) != 1:
        return False
    _, statement, read = uses[0]
    spanned = {index for arg in read.args if len(arg.indices) == 1 and not arg.has_reads for index in arg.indices}
    return spanned >= set(statement.indices)


def inline_generated(program: Program) -> Program:
    def is_free(tensor: Tensor, uses: Sequence[Use]) -> bool:
        return tensor.generated and (is_copy(tensor) or is_read_once(uses))

    return inline(program, is_free)


def inline(program: Program, wanted: Callable[[Tensor, Sequence[Use]], bool]) -> Program:
    """Replaces the reads of each pointwise tensor that `wanted` picks, given its current definition and its uses."""
    uses: dict[str, list[Use]] = defaultdict(list)
    for tensor, statement in program.statements():
        for read in statement.reads:
            uses[read.tensor].append((tensor.name, statement, read))
    kept = program.differentiated | compared_tensors(program) | set(program.outputs) | set(recurrent_tensors(program))

    tensors = dict(program.tensors)
    inlined: dict[str, Tensor] = {}
    for name in (name for names in tensor_components(program) for name in names):
        tensor = tensors[name]
        if not inlined.keys().isdisjoint(tensor.dependencies):
            statements = (_with_inlined(statement, inlined, program.facts) for statement in tensor.statements)
            tensor = tensors[name] = tensor.with_statements(statements)
        shallow = all(statement.body.depth <= MAX_DEPTH for statement in tensor.statements)
        if name not in kept and shallow and is_pointwise(tensor) and wanted(tensor, uses[name]):
            inlined[name] = tensor
    return program.with_tensors(tensors.values())


def _with_inlined(statement: Statement, inlined: dict[str, Tensor], facts: tuple[Expr, ...]) -> Statement:
    guards = guarded_reads(statement)

    def formula(node: Expr) -> Expr | None:
        if isinstance(node, Read) and node.tensor in inlined:
            return element(inlined[node.tensor], node.args, (*facts, *guards.get(node, ())))
        return None

    return statement.map(lambda expr: rewrite(expr, formula) if expr.has_reads else expr)


def element(tensor: Tensor, subscripts: Sequence[Expr], context: Sequence[Expr] = ()) -> Expr:
    """The formula for one element of a pointwise tensor, where `context` holds."""
    zero = Const((False, 0, 0.0, 0.0)[tensor.kind])
    terms = []
    for statement in tensor.statements:
        at = {index: value for index, value in zip(statement.subscripts, subscripts, strict=True) if index is not value}
        present = all_of(*statement.conditions, tensor.contains(statement.subscripts))
        present, body = (substitute(present, at), substitute(statement.body, at)) if at else (present, statement.body)
        terms.append(select(assuming(context, present), body, zero))
    value = total(terms) if terms else zero
    return to_float(value) if tensor.kind >= Kind.REAL else value
