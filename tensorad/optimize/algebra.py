"""The passes that make a finished program cheaper, whatever runs it."""

from __future__ import annotations

from collections.abc import Sequence

from tensorad.ir.expr import Read, postorder
from tensorad.ir.program import Program, Tensor
from tensorad.optimize.arithmetic import multiply_out_powers, share_reciprocals
from tensorad.optimize.cut import cut_long_statements
from tensorad.optimize.demand import narrow
from tensorad.optimize.estimate import Estimates, operation_cost
from tensorad.optimize.factor import factor_sums
from tensorad.optimize.hoist import hoist, lift_out_of_gathers
from tensorad.optimize.inline import Use, inline, is_copy, is_read_once
from tensorad.optimize.share import share_equal_tensors
from tensorad.optimize.simplify import normalise

CHEAP = 8  # the most operations and loads that inlining may repeat, over all uses


def optimise(program: Program, estimates: Estimates) -> Program:
    """For a program that has been through `specialise`."""
    program = normalise(program.pruned())
    program = _cleaned(inline(multiply_out_powers(program), _is_cheaper_inlined))
    program = _cleaned(narrow(program)[0])
    program = share_reciprocals(program)
    program = _cleaned(inline(_cleaned(factor_sums(program, estimates)), _is_cheaper_inlined))
    program = lift_out_of_gathers(cut_long_statements(program, estimates), estimates)
    return _cleaned(hoist(program, estimates))


def _cleaned(program: Program) -> Program:
    return share_equal_tensors(normalise(program.pruned()), named_too=True).pruned()


def _is_cheaper_inlined(tensor: Tensor, uses: Sequence[Use]) -> bool:
    if is_copy(tensor) or is_read_once(uses):
        return True
    exprs = [expr for statement in tensor.statements for expr in (statement.body, *statement.conditions)]
    loads = sum(isinstance(node, Read) for node in postorder(*exprs))
    extra = sum(operation_cost(node) for node in postorder(*exprs) if node.indices) + loads - 1
    return all(is_read_once([use]) for use in uses) and extra * len(uses) <= CHEAP
