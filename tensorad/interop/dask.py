"""Value and gradient over Dask arrays: a task for each chunk, a tree of sums, and one task for the rest of the loss.

Tasks are pure and carry their programs, which each worker compiles for itself, so Dask can rerun one anywhere.
"""

from __future__ import annotations

import functools
import math
import pickle
from collections.abc import Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np

from tensorad.api.kernel import Kernel
from tensorad.api.layouts import Derivative
from tensorad.api.staged import Staged
from tensorad.errors import ArgumentError, ShapeError, SplitError
from tensorad.execution.binding import as_arrays, precision
from tensorad.execution.recipe import Recipe
from tensorad.frontend.symbolic import Example
from tensorad.interop.arguments import prepare, stage, stand_in
from tensorad.interop.chunking import Chunking, split_along
from tensorad.interop.operation import Operation, Positions, Sizes
from tensorad.ir.expr import Kind

_FAN_IN = 8


class ChunkedGradient:
    """Takes the kernel's arguments, some of them Dask arrays, and gives `(value, gradient)` as lazy Dask arrays."""

    def __init__(self, kernel: Kernel, argnums: int | tuple[int, ...]) -> None:
        self.kernel, self._derivative = kernel, Derivative("chunked_value_and_grad", argnums)

    def __call__(self, /, *args: Any, **keywords: Any) -> tuple[Any, Any]:
        call = stage(self.kernel, *self.kernel.bind(args, keywords), _describe)
        staged = call.staged
        outlines = [stand_in(*example[:2]) if (example := _describe(value)) else value for value in call.values]
        dtype = precision(outlines, as_arrays(staged.program, outlines))
        _, operation, sizes = prepare(call, _describe, lambda _: dtype)
        self._derivative.require_scalar(staged, staged.results)
        names, gradient = self._derivative.variables(staged)
        wrt = tuple(map(staged.program.inputs.index, names))
        chunking, leader = _choose_axis(staged, call.values)
        plan = staged.memo(("chunked", id(chunking), wrt, dtype), lambda _: _Plan(chunking, wrt, staged.backend, dtype))
        value, *gradients = plan.graph(call.values, sizes, leader)
        dtypes = [operation.input_dtypes[at] for at in wrt]
        arrays = [
            each if isinstance(each, da.Array) else da.from_delayed(each, np.shape(outlines[at]), kind)
            for each, at, kind in zip(gradients, wrt, dtypes, strict=True)
        ]
        return da.from_delayed(value, (), operation.output_dtypes[0]), gradient.build(arrays)

    def __repr__(self) -> str:
        return f"chunked_value_and_grad({self.kernel!r})"


def _describe(value: Any) -> Example | None:
    if not isinstance(value, da.Array):
        return None
    if any(map(math.isnan, value.shape)):
        raise ShapeError(f"a Dask array has the unknown shape {value.shape}: call its compute_chunk_sizes() first")
    return Example(value.shape, value.dtype)


def _choose_axis(staged: Staged, values: Sequence[Any]) -> tuple[Chunking, tuple[int, ...]]:
    """Of the axes that are chunked, the one with most chunks that the loss splits along, and its chunks' lengths."""
    axes = [
        (name, axis, chunks)
        for name, value in zip(staged.program.inputs, values, strict=True)
        if isinstance(value, da.Array)
        for axis, chunks in enumerate(value.chunks)
    ]
    if not axes:
        raise ArgumentError("no argument is a Dask array with an axis to split along; use ta.value_and_grad")
    refusals = []
    for name, axis, chunks in sorted([each for each in axes if len(each[2]) > 1] or axes, key=lambda e: -len(e[2])):
        try:
            return staged.memo(("split", name, axis), functools.partial(_split, name=name, axis=axis)), chunks
        except SplitError as refusal:
            refusals.append(refusal)
    raise refusals[0]


def _split(staged: Staged, name: str, axis: int) -> Chunking:
    return split_along(staged.program, name, axis)


class _Plan:
    """With `loss = g(totals)`, the gradient through chunk `c` is `g'(totals) · ∂totals_c`.

    If only one total depends on the variables, and it is a real scalar, one pass over the data gives it with its
    gradient, which `g'` scales afterwards. Otherwise a second pass takes `g'` as its seed.
    """

    def __init__(self, chunking: Chunking, wrt: Positions, backend: str | None, dtype: str) -> None:
        self.axes, self.wrt = chunking.axes, wrt
        program = chunking.part
        variables = {program.inputs[at] for at in wrt}
        totals = [program.tensors[name] for name in program.outputs]
        self.active = tuple(
            at
            for at, total in enumerate(totals)
            if total.kind >= Kind.REAL and variables & program.ancestors([total.name])
        )
        self.is_one_pass = [(totals[at].kind, totals[at].rank) for at in self.active] == [(Kind.REAL, 0)]
        self.count = len(totals)
        self.shared = [at for at, axis in enumerate(self.axes) if axis is None]
        self.shared_wrt = [at for at in wrt if at in self.shared]

        part, whole = (Operation(Recipe.of(each), backend, dtype) for each in (program, chunking.whole))
        seeded = (*map(self.shared.index, self.shared_wrt), *(len(self.shared) + at for at in self.active))
        self.dtypes = part.input_dtypes
        self.whole = pickle.dumps(whole.value_and_grad(seeded))
        self.first = pickle.dumps(part.value_and_grad(wrt, self.active[0]) if self.is_one_pass else part)
        self.second = None if self.is_one_pass else pickle.dumps(part.vjp(wrt, self.active))

    def graph(self, values: Sequence[Any], sizes: Sizes, lengths: tuple[int, ...]) -> list[Any]:
        """The value and each gradient: delayed, or for an input that has rows, a Dask array chunked like them."""
        pieces = [_pieces(value, axis, lengths) for value, axis in zip(values, self.axes, strict=True)]

        def on_chunks(operation: bytes, outputs: int, *seeds: Any) -> list[list[Any]]:
            """For each output, its value on each chunk."""
            task, code = dask.delayed(_run, nout=outputs), dask.delayed(operation)
            runs = [
                task(code, (*sizes, length), *(each[c] for each in pieces), *seeds) for c, length in enumerate(lengths)
            ]
            return [[run[at] for run in runs] for at in range(outputs)]

        first = on_chunks(self.first, self.count + len(self.wrt) * self.is_one_pass)
        inputs = [*(pieces[at][0] for at in self.shared), *map(_sum, first[: self.count])]
        rest = dask.delayed(_run)(dask.delayed(self.whole), sizes, *inputs)
        direct = {at: rest[1 + order] for order, at in enumerate(self.shared_wrt)}
        seeds = [rest[1 + len(direct) + order] for order in range(len(self.active))]
        parts = first[self.count :] if self.second is None else on_chunks(self.second, len(self.wrt), *seeds)

        def scaled(part: Any) -> Any:
            return part * seeds[0] if self.is_one_pass else part

        results = [rest[0]]
        for at, chunks in zip(self.wrt, parts, strict=True):
            if (axis := self.axes[at]) is None:
                results.append(direct[at] + scaled(_sum(chunks)))
                continue
            shape = np.shape(values[at])
            shapes = [(*shape[:axis], length, *shape[axis + 1 :]) for length in lengths]
            blocks = [da.from_delayed(scaled(c), s, self.dtypes[at]) for c, s in zip(chunks, shapes, strict=True)]
            results.append(da.concatenate(blocks, axis))
        return results


def _pieces(value: Any, axis: int | None, lengths: tuple[int, ...]) -> list[Any]:
    """What each chunk's task takes. Other arrays are copied, since the graph runs later."""
    if not isinstance(value, da.Array):
        if axis is None:
            return [dask.delayed(np.array(value))] * len(lengths)
        return list(map(dask.delayed, np.split(np.array(value), np.cumsum(lengths)[:-1], axis)))
    blocks = value.rechunk(tuple(lengths if each == axis else -1 for each in range(value.ndim))).to_delayed().ravel()
    return list(blocks) * (len(lengths) if axis is None else 1)


def _sum(terms: list[Any]) -> Any:
    """In a fixed order, so that the bits do not depend on which worker finishes first."""
    while len(terms) > 1:
        terms = [dask.delayed(_add)(*terms[start : start + _FAN_IN]) for start in range(0, len(terms), _FAN_IN)]
    return terms[0]


def _add(*terms: Any) -> Any:
    return sum(terms[1:], terms[0])


def _run(operation: bytes, sizes: Sizes, *inputs: Any) -> tuple[Any, ...]:
    return _loaded(operation).run(inputs, sizes)


@functools.lru_cache(64)
def _loaded(pickled: bytes) -> Operation:
    """A worker unpickles and loads each operation once."""
    operation: Operation = pickle.loads(pickled)
    return operation
