"""The optimisations that suit NumPy, where broadcasting already hoists invariants and every operation is a pass."""

from __future__ import annotations

from tensorad.ir.program import Program
from tensorad.optimize.estimate import Estimates
from tensorad.optimize.hoist import lift_out_of_gathers
from tensorad.optimize.simplify import simplify
from tensorad.optimize.specialise import specialise


def prepare(program: Program) -> Program:
    program = simplify(specialise(program, {}))
    return simplify(lift_out_of_gathers(program, Estimates(program, {})))
