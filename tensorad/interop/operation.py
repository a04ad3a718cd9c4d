"""A program as frameworks want it: a flat operation whose derivatives, transposes and batches are operations too.

Inputs and outputs go by position. Every size is given at every call, since a derived program's inputs need not show it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tensorad.execution.binding import numpy_dtype
from tensorad.execution.executable import Executable, magnitude
from tensorad.execution.recipe import Recipe, fingerprint
from tensorad.ir.build import FALSE, when
from tensorad.ir.expr import Expr, Kind, Read, rewrite
from tensorad.ir.program import Program
from tensorad.ir.sizes import Shape, result_shapes
from tensorad.pipeline import transform
from tensorad.runtime import cache

Positions = tuple[int, ...]
Sizes = Sequence[int]

_T = TypeVar("_T")


class Pullback(NamedTuple):
    """`forward` gives the outputs and then residuals. `linear` maps some of its values, and seeds, to cotangents.

    `kept` are the positions of those values among `forward`'s inputs and outputs. Without a `linear`, the only output
    is a real scalar and the residuals are its gradients, which one pass gives more cheaply than two.
    """

    forward: Operation
    linear: Operation | None
    kept: Positions


class Operation:
    """A program, in one precision. Derived programs are built only when they are first needed."""

    def __init__(self, recipe: Recipe, backend: str | None, dtype: str) -> None:
        self._recipe, self._backend, self.dtype = recipe, backend, dtype
        self.executable = Executable(recipe, backend)
        self._memo: dict[Hashable, Any] = {}
        self._transpose: Operation | None = None

    @property
    def program(self) -> Program:
        return self._recipe.program

    @functools.cached_property
    def key(self) -> str:
        """Names what it computes, in every process."""
        return cache.key(fingerprint(self.program), self.executable.backend, self.dtype)

    @functools.cached_property
    def input_dtypes(self) -> list[np.dtype[Any]]:
        return [numpy_dtype(self.program.tensors[name].kind, self.dtype) for name in self.program.inputs]

    @functools.cached_property
    def output_dtypes(self) -> list[np.dtype[Any]]:
        return [numpy_dtype(self.program.tensors[name].kind, self.dtype) for name in self.program.outputs]

    @functools.cached_property
    def floating_outputs(self) -> Positions:
        return tuple(at for at, dtype in enumerate(self.output_dtypes) if dtype.kind in "fc")

    def named(self, sizes: Sizes) -> dict[str, int]:
        return {size.name: value for size, value in zip(self.program.sizes, sizes, strict=True)}

    def shapes(self, sizes: Sizes) -> tuple[Shape, ...]:
        return result_shapes(self.program, self.named(sizes))

    def run(self, inputs: Sequence[Any], sizes: Sizes) -> tuple[Any, ...]:
        return self.executable.run(inputs, self.named(sizes), self.dtype)

    def derive(self, label: Hashable, change: Callable[[Program], Program]) -> Operation:
        """The operation of a changed program. The `repr` of `label` must say all that `change` does."""
        label = ("operation", label)
        return self._remember(label, lambda: Operation(self._recipe.derive(change, label), self._backend, self.dtype))

    def jvp(self, wrt: Positions) -> Operation:
        """(inputs, a tangent per `wrt`) -> a tangent per floating output."""
        return self.derive(("jvp", wrt), lambda p: transform(p, "jvp", wrt=_inputs(p, wrt), value=False))

    def vjp(self, wrt: Positions, of: Positions) -> Operation:
        """(inputs, a seed per `of`) -> a cotangent per `wrt`."""
        return self.derive(("vjp", wrt, of), lambda p: transform(p, "vjp", wrt=_inputs(p, wrt), of=_outputs(p, of)))

    def value_and_grad(self, wrt: Positions, of: int = 0) -> Operation:
        """inputs -> (the outputs, the gradient of one of them per `wrt`)."""

        def gradient(program: Program) -> Program:
            others = program.outputs[:of] + program.outputs[of + 1 :]
            first = replace(program, outputs=(program.outputs[of], *others))
            derived = transform(first, "grad", wrt=_inputs(program, wrt), value=True, aux=True)
            return replace(derived, outputs=program.outputs + derived.outputs[len(program.outputs) :])

        return self.derive(("grad", wrt, of), gradient)

    def batched(self, axes: tuple[int | None, ...]) -> Operation:
        """Mapped over these axes of the inputs. The batch is each output's first axis, and one more size."""
        return self.derive(("vmap", axes), lambda p: transform(p, "vmap", in_axes=axes, out_axes=[0] * len(p.outputs)))

    def transposed(self, wrt: Positions, of: Positions) -> Operation:
        """For an operation that is linear in `wrt`: (the other inputs, a seed per `of`) -> a cotangent per `wrt`."""
        if self._transpose is not None:
            back = self._transpose
            constants = len(back.program.inputs) - len(self.output_dtypes)
            if wrt == tuple(range(constants, len(self.input_dtypes))):
                return back.with_zeros(tuple(constants + at for at in range(len(self.output_dtypes)) if at not in of))
        result = self.vjp(wrt, of).with_zeros(wrt)
        if len(of) == len(self.output_dtypes) and wrt == tuple(range(len(self.input_dtypes)))[-len(wrt) :]:
            result._transpose = self
        return result

    def with_zeros(self, absent: Positions) -> Operation:
        """Without these inputs, which are zero."""
        return self.derive(("zeros", absent), lambda p: _with_zeros(p, _inputs(p, absent))) if absent else self

    def pullback(self, wrt: Positions, sizes: Sizes) -> Pullback:
        """Reverse mode in two halves. What is worth keeping between them depends on the sizes' magnitudes."""
        magnitudes = tuple(map(magnitude, sizes))
        return self._remember((wrt, magnitudes), lambda: self._pullback(wrt, self.named(magnitudes)))

    def _pullback(self, wrt: Positions, typical: Mapping[str, int]) -> Pullback:
        outputs = [self.program.tensors[name] for name in self.program.outputs]
        if [(tensor.kind, tensor.rank) for tensor in outputs] == [(Kind.REAL, 0)]:
            first = len(self.program.inputs) + 1
            return Pullback(self.value_and_grad(wrt), None, tuple(range(first, first + len(wrt))))
        halves = self._recipe.halves("vjp", wrt=_inputs(self.program, wrt), typical=typical)
        forward, linear = (Operation(half, self._backend, self.dtype) for half in halves)
        values = forward.program.inputs + forward.program.outputs
        kept = linear.program.inputs[: len(linear.program.inputs) - len(self.floating_outputs)]
        return Pullback(forward, linear, tuple(map(values.index, kept)))

    def _remember(self, key: Hashable, compute: Callable[[], _T]) -> _T:
        found: _T | None = self._memo.get(key)
        return self._memo.setdefault(key, compute()) if found is None else found

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.program, self._backend, self.dtype)

    def __repr__(self) -> str:
        return self.program.name


def _restore(program: Program, backend: str | None, dtype: str) -> Operation:
    return Operation(Recipe.of(program), backend, dtype)


def _inputs(program: Program, positions: Positions) -> list[str]:
    return [program.inputs[at] for at in positions]


def _outputs(program: Program, positions: Positions) -> list[str]:
    return [program.outputs[at] for at in positions]


def _with_zeros(program: Program, absent: Sequence[str]) -> Program:
    """Each read of them becomes a structural zero, so an infinite factor beside it gives no NaN."""
    from tensorad.optimize.simplify import simplify

    def erased(node: Expr) -> Expr | None:
        return when(FALSE, node) if isinstance(node, Read) and node.tensor in absent else None

    inputs = tuple(name for name in program.inputs if name not in absent)
    return simplify(replace(program.map_exprs(lambda expr: rewrite(expr, erased)), inputs=inputs).with_keyword_sizes())
