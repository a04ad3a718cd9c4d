"""Printing a program, compiling the text, and comparing the two with the interpreter."""

import numpy as np
from support.interpreter import evaluate

from tensorad.autodiff import lower
from tensorad.emit.tdsl import emit_tdsl
from tensorad.frontend.text import parse
from tensorad.ir import sizes
from tensorad.ir.expr import Kind


def random_arguments(program, values, seed=0):
    """Integers are 0 or 1, which subscript any axis of two or more."""
    rng = np.random.default_rng(seed)
    draws = {
        Kind.BOOL: lambda shape: rng.random(shape) < 0.5,
        Kind.INT: lambda shape: rng.integers(0, 2, shape),
        Kind.REAL: lambda shape: rng.uniform(0.2, 1.2, shape),
        Kind.COMPLEX: lambda shape: rng.uniform(0.2, 1.2, shape) + 1j * rng.uniform(-1, 1, shape),
    }
    tensors = (program.tensors[name] for name in program.inputs)
    return [np.asarray(draws[tensor.kind](tuple(sizes.evaluate(tensor.shape, values)))) for tensor in tensors]


def assert_reprints(program, values=None, args=None):
    """Gives the text. A size that `values` lacks is 3, 2 or 4, in turn."""
    text = emit_tdsl(program)
    again = parse(text)
    values = {size.name: (3, 2, 4)[n % 3] for n, size in enumerate(program.sizes)} | (values or {})
    args = random_arguments(program, values) if args is None else args
    keywords = [size for size in program.sizes if size.keyword]
    assert [size.default for size in again.sizes if size.keyword] == [size.default for size in keywords], text
    chosen = dict(zip((s.name for s in again.sizes if s.keyword), (values[s.name] for s in keywords), strict=True))
    found = evaluate(lower(again), args, sizes.solve(again, list(map(np.shape, args)), chosen))
    for got, expected in zip(found, evaluate(lower(program), args, values), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-10, atol=1e-12, strict=True, err_msg=text)
    return text
