"""Cheaper arithmetic: powers become products, and divisions become products with a reciprocal that can be reused."""

from __future__ import annotations

import math
from dataclasses import replace

from tensorad.ir.build import call
from tensorad.ir.expr import Apply, Const, Expr, Kind, postorder, reads, rewrite
from tensorad.ir.program import Program, Statement, Tensor

MAX_EXPONENT = 32
_JUMPS = frozenset({"floor", "ceil", "sign", "floor_divide", "remainder", "lt", "le", "eq"})


def multiply_out_powers(program: Program) -> Program:
    return program.map_statements(lambda _, statement: [statement.map(lambda expr: rewrite(expr, _power_as_product))])


def _power_as_product(node: Expr) -> Expr | None:
    """x^3 = x*x*x and x^-1.5 = rsqrt(x)^3."""
    match node:
        case Apply("pow", (x, Const(float(n)))) if x.kind is Kind.REAL and abs(n) <= MAX_EXPONENT:
            if n.is_integer():
                return _repeated(x, int(n)) if n >= 0 else _repeated(1 / x, -int(n))
            if (2 * n).is_integer():
                return _repeated(x, int(n)) * call("sqrt", x) if n > 0 else _repeated(call("rsqrt", x), -int(2 * n))
    return None


def _repeated(factor: Expr, times: int) -> Expr:
    if times < 2:
        return factor if times else Const(1.0)
    half = _repeated(factor, times // 2)
    return half * half * factor if times % 2 else half * half


def share_reciprocals(program: Program) -> Program:
    """a/sqrt(b) = a*rsqrt(b), and within a larger formula a/N = a*(1/N) for a constant or a size.

    That can change the last bit, so it is left alone wherever the result reaches a jump: floor(49/49) must be 1. The
    reciprocal of data is never taken, since it can overflow where the quotient does not.
    """
    jumps = [arg for node in postorder(*program.exprs()) if _is_jump(node) for arg in node.args]
    exact_nodes = set(postorder(*jumps))
    exact_tensors = program.ancestors(read.tensor for read in reads(*jumps))

    def cheaper(tensor: Tensor, statement: Statement) -> list[Statement]:
        done: dict[Expr, Expr] = {}
        for node in postorder(statement.body, enter=lambda node: node not in exact_nodes):
            args = () if node in exact_nodes else tuple(done[arg] for arg in node.args)
            done[node] = node.with_args(args) if args and args != node.args else node
            if args and isinstance(node, Apply) and node.op == "div" and node.kind is Kind.REAL:
                is_result = node is statement.body and not statement.reduced
                match args[1]:
                    case Apply("sqrt", (square,)):
                        done[node] = args[0] * call("rsqrt", square)
                    case Const(constant) if not 1e-30 < abs(constant) < 1e30:
                        pass
                    case Const() | Apply("float", (Expr(has_reads=False),)) as divisor if (
                        node.indices - divisor.indices and not is_result
                    ):
                        done[node] = args[0] * (1 / divisor)
        return [statement if tensor.name in exact_tensors else replace(statement, body=done[statement.body])]

    return program.map_statements(cheaper)


def _is_jump(node: Expr) -> bool:
    if not (isinstance(node, Apply) and node.op in _JUMPS):
        return False
    tests_finiteness = any(isinstance(arg, Const) and math.isinf(abs(arg.value)) for arg in node.args)
    return not tests_finiteness and len(set(node.args)) == len(node.args)
