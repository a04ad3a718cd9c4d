"""Runs the NumPy that is emitted for a program, and looks at its structure."""

import ast
import textwrap

import numpy as np
from support.interpreter import evaluate

from tensorad import autodiff
from tensorad.emit.numpy import emit_numpy
from tensorad.frontend.text import parse


def program_of(text):
    return autodiff.lower(parse(textwrap.dedent(text).strip()))


def function_of(program):
    namespace = {}
    exec(emit_numpy([program]), namespace)
    return namespace[namespace["__all__"][0]]


def definition_of(program):
    """The syntax tree of the program's function, without the helpers."""
    return next(node for node in ast.parse(emit_numpy([program])).body if isinstance(node, ast.FunctionDef))


def loops_of(program):
    """What each of its `for` loops runs over."""
    return [ast.unparse(node.iter) for node in ast.walk(definition_of(program)) if isinstance(node, ast.For)]


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def assert_agrees(program, args, sizes=None, function=None):
    """That it gives the interpreter's values in both precisions, as arrays of its own, from read-only arguments."""
    function, args = function or function_of(program), [np.array(arg) for arg in args]
    expected = evaluate(program, args, sizes)
    keywords = {size.name: sizes[size.name] for size in program.sizes if size.keyword and size.name in (sizes or {})}
    single = {np.dtype("float64"): np.dtype("float32"), np.dtype("complex128"): np.dtype("complex64")}
    has_floats = any(arg.dtype in single for arg in args)
    for dtypes, tolerance in [({}, 1e-10), (single, 2e-3)][: 1 + has_floats]:
        given = [arg.astype(dtypes.get(arg.dtype, arg.dtype)) for arg in args]
        for arg in given:
            arg.flags.writeable = False
        results = as_tuple(function(*given, **keywords))
        for position, (result, wanted) in enumerate(zip(results, expected, strict=True)):
            assert (result.shape, result.dtype) == (wanted.shape, dtypes.get(wanted.dtype, wanted.dtype))
            assert not any(np.shares_memory(result, other) for other in (*given, *results[:position]))
            np.testing.assert_allclose(result, wanted, rtol=tolerance, atol=tolerance)
