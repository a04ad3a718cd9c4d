"""The words of the language, which the parser knows and the printer must not give to anything else."""

from __future__ import annotations

import math
import re

from tensorad.ir.expr import Number
from tensorad.ir.functions import FUNCTIONS, OPERATORS
from tensorad.ir.program import Reduction

KEYWORDS = ("input", "size", "output", "def", "if", "else", "and", "or", "not")
CONSTANTS: dict[str, Number] = {
    "pi": math.pi, "π": math.pi, "inf": math.inf, "∞": math.inf, "nan": math.nan, "true": True, "false": False,
}  # fmt: skip

REDUCTIONS = {each.value: each for each in Reduction if each is not Reduction.FAULT}
REDUCTIONS |= {"Σ": Reduction.SUM, "Π": Reduction.PROD}

REDUCTION_WORD = re.compile(f"(?:{'|'.join(REDUCTIONS)})_(.*)")

MANY = 1 << 30
ARITIES = {name: (row.arity, row.arity) for name, row in FUNCTIONS.items() if name not in OPERATORS} | {
    "min": (2, MANY), "max": (2, MANY), "clamp": (3, 3), "float": (1, 1), "int": (1, 1),
    "pad": (1, 2), "diff": (2, 2),
}  # fmt: skip
"""The least and the most arguments of each built-in function."""
