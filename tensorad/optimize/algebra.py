"""The passes that make a finished program cheaper, whatever runs it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensorad.ir.expr import Read, postorder
from tensorad.ir.program import Program, Tensor
from tensorad.optimize.arithmetic import multiply_out_powers, share_reciprocals
from tensorad.optimize.cut import cut_long_statements
from tensorad.optimize.demand import narrow
from tensorad.optimize.estimate import Estimates, operation_cost
from tensorad.optimize.factor import factor_sums
from tensorad.optimize.hoist import hoist, lift_out_of_gathers
from tensorad.optimize.inline import Use, inline, is_copy, is_read_once
from tensorad.optimize.running import running_totals
from tensorad.optimize.share import share_equal_tensors
from tensorad.optimize.simplify import normalise
from tensorad.stages import stage

CHEAP = 8  # the most operations and loads that inlining may repeat, over all uses


def optimise(program: Program, estimates: Estimates, single: bool) -> Program:
    """For a program that has been through `specialise`."""
    passes: dict[str, Callable[[Program], Program]] = {
        "inline": lambda p: _inlined(multiply_out_powers(normalise(p.pruned()))),
        "narrow": lambda p: _cleaned(narrow(p)[0]),
        "share reciprocals": share_reciprocals,
        "running totals": lambda p: running_totals(p, estimates, single),
        "factor sums": lambda p: _inlined(_cleaned(factor_sums(p, estimates))),
        "cut long statements": lambda p: cut_long_statements(p, estimates),
        "lift out of gathers": lambda p: lift_out_of_gathers(p, estimates),
        "hoist": lambda p: _cleaned(hoist(p, estimates)),
    }
    for name, rewrite in passes.items():
        program = stage(name, rewrite, program)
    return program


def _inlined(program: Program) -> Program:
    return _cleaned(inline(program, _is_cheaper_inlined))


def _cleaned(program: Program) -> Program:
    return share_equal_tensors(normalise(program.pruned()), named_too=True).pruned()


def _is_cheaper_inlined(tensor: Tensor, uses: Sequence[Use]) -> bool:
    if is_copy(tensor) or is_read_once(uses):
        return True
    exprs = [expr for statement in tensor.statements for expr in (statement.body, *statement.conditions)]
    loads = sum(isinstance(node, Read) for node in postorder(*exprs))
    extra = sum(operation_cost(node) for node in postorder(*exprs) if node.indices) + loads - 1
    return all(is_read_once([use]) for use in uses) and extra * len(uses) <= CHEAP
