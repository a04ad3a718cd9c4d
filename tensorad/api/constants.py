"""Writes the values of inputs into a program, so that its text stands alone.

    input w[K]    with w = [1, 10]    becomes    w[i < 2] = 1 if i < 1 else 10

Each such input becomes a tensor that the program defines.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorad.ir.build import equal, less, select
from tensorad.ir.expr import Const, Expr, Index, Kind, Size, substitute
from tensorad.ir.program import Program, Requirement, elementwise, fresh_indices


def with_constants(program: Program, values: Mapping[str, Any]) -> Program:
    """Without these inputs. A number stands where it is read; an array becomes a tensor, and fixes its sizes."""
    tensors, requirements = dict(program.tensors), list(program.requirements)
    replacements: dict[Expr, Expr] = {}
    for name, value in values.items():
        tensor, array = tensors.pop(name), np.asarray(value)
        indices = fresh_indices(tensor.rank)
        body = _lookup(array, indices, tensor.kind)
        if not tensor.rank:
            replacements[tensor.read(())] = body
            continue
        tensors[name] = tensor.with_statements([elementwise(indices, tensor.shape, body)])
        for extent, length in zip(tensor.shape, array.shape, strict=True):
            if isinstance(extent, Size):
                replacements[extent] = Const(length)
            else:
                requirements.append(Requirement(equal(extent, length), f"{name} has the shape {array.shape}"))
    program = replace(
        program,
        sizes=tuple(size for size in program.sizes if Size(size.name) not in replacements),
        inputs=tuple(name for name in program.inputs if name not in values),
        tensors=tensors,
        requirements=tuple(requirements),
    )
    return program.map_exprs(lambda expr: substitute(expr, replacements)) if replacements else program


def _lookup(array: NDArray[Any], indices: Sequence[Index], kind: Kind, start: int = 0) -> Expr:
    """The element at `indices`, found by bisection. The array's first axis counts from `start`."""
    if array.size == 0 or array.ndim == 0:
        return Const((bool, int, float, complex)[kind](array if array.size else 0))
    if len(array) == 1:
        return _lookup(array[0], indices[1:], kind)
    half = len(array) // 2
    low, high = _lookup(array[:half], indices, kind, start), _lookup(array[half:], indices, kind, start + half)
    return select(less(indices[0], start + half), low, high)
