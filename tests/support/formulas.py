"""Running a formula through the front end and the plain interpreter alone."""

import numpy as np
import pytest
from support.interpreter import evaluate

from tensorad.errors import CompileError
from tensorad.frontend.text import parse
from tensorad.ir.sizes import solve


def run_program(program, *args, **sizes):
    results = evaluate(program, args, solve(program, [np.shape(arg) for arg in args], sizes))
    return results[0] if len(results) == 1 else results


def run(source, *args, **sizes):
    return run_program(parse(source), *args, **sizes)


def refusal(source):
    """The error that compiling this gives."""
    with pytest.raises(CompileError) as caught:
        parse(source)
    return caught.value
