"""Made-up sizes and arguments, for the commands that run a kernel on whatever the user did not give."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorad.errors import BoundsError, ShapeError
from tensorad.execution import binding
from tensorad.execution.executable import Executable
from tensorad.ir import sizes
from tensorad.ir.build import all_of, at_most, equal
from tensorad.ir.domain import satisfiable, witness
from tensorad.ir.expr import Const, Expr, Kind, Size, reads, substitute
from tensorad.ir.program import Program
from tensorad.runtime import memory

_SMALL_SIZES = (7, 3, 4, 5, 6, 2)  # all different, so that a transposition shows
_LARGEST_COUNT = 8  # for an integer input that subscripts nothing

Draw = Callable[[np.random.Generator, tuple[int, ...]], NDArray[Any]]


def sample_sizes(program: Program, given: Mapping[str, Any], chosen: Mapping[str, int]) -> dict[str, int]:
    """Every size: as chosen, by default, from the given arrays, or else small and such that the kernel has work."""
    partial = replace(program, inputs=tuple(given))
    shapes = dict(zip(given, (array.shape for array in binding.as_arrays(partial, list(given.values()))), strict=True))
    values = {size.name: size.default for size in program.sizes if size.default is not None} | dict(chosen)
    axes = (pair for name in given for pair in zip(program.tensors[name].shape, shapes[name], strict=False))
    needed = all_of(*program.facts, *(equal(extent, value) for extent, value in axes))
    extents = dict.fromkeys(extent for tensor in program.tensors.values() for extent in tensor.shape)
    wishes = [all_of(*(at_most(least, e) for e in extents if not isinstance(e, Const))) for least in (2, 1, 0)]
    for position, size in enumerate(program.sizes):
        if size.name not in values:
            values[size.name] = _sample_size(size.name, position, needed, wishes, values)
    all_shapes = (shapes.get(n, sizes.evaluate(program.tensors[n].shape, values)) for n in program.inputs)
    sizes.solve(program, [tuple(max(extent, 0) for extent in shape) for shape in all_shapes], values)
    return {size.name: values[size.name] for size in program.sizes}


def _sample_size(name: str, position: int, needed: Expr, wishes: list[Expr], values: Mapping[str, int]) -> int:
    known = {Size(other): Const(value) for other, value in values.items()}
    liked = [_SMALL_SIZES[(position + n) % len(_SMALL_SIZES)] for n in range(len(_SMALL_SIZES))]
    for wish in wishes:
        goal = substitute(all_of(needed, wish), known)
        if (point := witness([goal, at_most(0, Size(name) + 1)])) is not None:
            for value in (*liked, point.get(Size(name), 1), *range(8, 65), 1, 0):
                if satisfiable([substitute(goal, {Size(name): Const(value)})]):
                    return value
    return liked[0]  # nothing fits, and the caller's check says why


def sample_arguments(
    executable: Executable, given: Mapping[str, Any], values: Mapping[str, int], dtype: str | None = None
) -> tuple[list[Any], bool]:
    """Random values for the inputs that are not given, and whether they were found to give finite results."""
    program = executable.program
    missing = {n: tuple(sizes.evaluate(program.tensors[n].shape, values)) for n in program.inputs if n not in given}
    memory.require_room(
        [memory.Request(shape, np.dtype(float), f"{n} of shape {shape}") for n, shape in missing.items()]
    )
    limits, arguments = _subscript_limits(program, values), None
    for draw in _DRAWS if missing else _DRAWS[:1]:
        for shrink in itertools.count():
            drawn = dict(_drawn(program, missing, draw, limits, shrink, dtype or "float64"))
            attempt = [drawn[name] if name in drawn else given[name] for name in program.inputs]
            try:
                results = executable.run(attempt, values, dtype)
                break
            except (BoundsError, ShapeError) as error:
                if any(array.dtype.kind == "i" and array.any() for array in drawn.values()):
                    continue
                hint = f"; {', '.join(missing)} held made-up values: give them as NAME=FILE.npy" if missing else ""
                raise type(error)(f"{error}{hint}") from None
        if all(np.isfinite(result).all() for result in results):
            return attempt, True
        arguments = arguments or attempt
    return arguments or [], False


def _drawn(
    program: Program,
    shapes: Mapping[str, tuple[int, ...]],
    draw: Draw,
    limits: Mapping[str, int],
    shrink: int,
    dtype: str,
) -> Iterator[tuple[str, NDArray[Any]]]:
    """Integers get smaller with each `shrink`, for subscripts that are computed from them."""
    rng = np.random.default_rng(0)
    for name, shape in shapes.items():
        array: NDArray[Any]
        match kind := program.tensors[name].kind:
            case Kind.BOOL:
                array = rng.random(shape) < 0.75
            case Kind.INT:
                array = rng.integers(0, max(limits.get(name, _LARGEST_COUNT) >> shrink, 1), shape)
            case _:
                array = draw(rng, shape) + 1j * draw(rng, shape) if kind is Kind.COMPLEX else draw(rng, shape)
        yield name, np.asarray(array, binding.numpy_dtype(kind, dtype))


def _subscript_limits(program: Program, values: Mapping[str, int]) -> dict[str, int]:
    """For each tensor that is read in a subscript, the shortest axis that it subscripts."""
    limits: dict[str, int] = {}
    for tensor, statement in program.statements():
        for access in (tensor.read(statement.subscripts), *statement.reads):
            for subscript, extent in zip(access.args, program.tensors[access.tensor].shape, strict=True):
                for read in reads(subscript) if subscript.has_reads else ():
                    (end,) = sizes.evaluate([extent], values)
                    limits[read.tensor] = min(end, limits.get(read.tensor, end))
    return limits


def _dominant_diagonal(rng: np.random.Generator, shape: tuple[int, ...]) -> NDArray[Any]:
    array = rng.uniform(0.1, 0.9, shape)
    return array + shape[-1] * np.eye(shape[-1]) if len(shape) > 1 and shape[-1] == shape[-2] else array


# Tried in turn: inside the domain of most functions; fit for a factorisation; above 1; small enough not to overflow.
_DRAWS: tuple[Draw, ...] = (
    lambda rng, shape: rng.uniform(0.1, 0.9, shape),
    _dominant_diagonal,
    lambda rng, shape: rng.uniform(1.1, 1.9, shape),
    lambda rng, shape: rng.uniform(0.001, 0.009, shape),
)
