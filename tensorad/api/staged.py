"""A program with the structure of its arguments and results: what every kernel comes down to for a call."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tensorad import pipeline
from tensorad.api.tree import Tree
from tensorad.execution.executable import Executable
from tensorad.execution.recipe import Recipe
from tensorad.frontend.symbolic import Symbolic
from tensorad.ir.expr import Expr, Kind, sizes
from tensorad.ir.program import Program, Requirement

_T = TypeVar("_T")


class Staged:
    """The program's inputs are `hidden` values that the caller does not pass, then the arrays of `arguments`."""

    def __init__(self, recipe: Recipe, backend: str | None, arguments: Tree, results: Tree, hidden: int = 0) -> None:
        self.recipe, self.backend = recipe, backend
        self.arguments, self.results, self.hidden = arguments, results, hidden
        self.executable = Executable(recipe, backend)
        self._memo: dict[Hashable, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.program, self.backend, self.arguments, self.results, self.hidden)

    @property
    def program(self) -> Program:
        return self.recipe.program

    def memo(self, key: Hashable, compute: Callable[[Staged], _T]) -> _T:
        """`compute(self)`, once for each key, so that a transform repeated in a loop derives nothing anew."""
        found: _T | None = self._memo.get(key)
        return self._memo.setdefault(key, compute(self)) if found is None else found

    def derive(self, name: str, arguments: Tree, results: Tree, rotate: int = 0, **options: Any) -> Staged:
        """The result of `autodiff.<name>(program, **options)`, with its first `rotate` outputs moved to the end."""

        def transform(program: Program) -> Program:
            derived = pipeline.transform(program, name, **options)
            return replace(derived, outputs=derived.outputs[rotate:] + derived.outputs[:rotate])

        recipe = self.recipe.derive(transform, (name, rotate, options))
        return Staged(recipe, self.backend, arguments, results, self.hidden)

    def inputs_of(self, position: int) -> tuple[str, ...]:
        """The inputs that make up one argument."""
        start = self.hidden + sum(child.size for child in self.arguments.children[:position])
        return self.program.inputs[start : start + self.arguments.children[position].size]

    def is_floating(self, name: str) -> bool:
        return self.program.tensors[name].kind >= Kind.REAL

    def floating(self, names: Sequence[str], tree: Tree) -> tuple[tuple[str, ...], Tree]:
        """Those of these tensors that have derivatives, and their structure with None for the others."""
        return tuple(filter(self.is_floating, names)), tree.keeping(map(self.is_floating, names))


def _restore(program: Program, backend: str | None, arguments: Tree, results: Tree, hidden: int) -> Staged:
    return Staged(Recipe.of(program), backend, arguments, results, hidden)


def _always() -> bool:
    return True


@dataclass(frozen=True)
class Staging:
    """A `Staged`, with the values and sizes that the kernel supplies itself.

    It serves other arguments of the same shapes while `is_current()`. `pins` are conditions on the sizes under
    which it was traced, and that the program does not state. `dtype` overrides the precision.
    """

    staged: Staged
    hidden: tuple[Any, ...] = ()
    sizes: Mapping[str, Any] = field(default_factory=dict)
    is_current: Callable[[], bool] = _always
    pins: tuple[Expr, ...] = ()
    dtype: str | None = None

    def call(self, args: Sequence[Any]) -> Call:
        values = (*self.hidden, *self.staged.arguments.leaves(args, "the arguments"))
        return Call(self.staged, values, self.sizes, self.pins, self.dtype)

    def standalone(self, largest: int = 0) -> Program:
        """The program to print. It states the pins, and has hidden numbers and arrays of up to `largest` written in.

        It takes the other hidden arrays last.
        """
        from tensorad.api.constants import with_constants

        program, count = self.staged.program, self.staged.hidden
        constants = {
            name: value
            for name, value in zip(program.inputs, self.hidden, strict=False)
            if type(value) in (int, float, complex) or (largest and np.size(value) <= largest)
        }
        pins = (Requirement(pin, "the Python function was traced for this size") for pin in self.pins)
        inputs = (*program.inputs[count:], *program.inputs[:count])
        program = with_constants(
            replace(program, inputs=inputs, requirements=(*program.requirements, *pins)), constants
        )
        shown = {size.name for name in program.inputs for size in sizes(*program.tensors[name].shape)}
        defaults = {name: int(value) for name, value in self.sizes.items() if name not in shown}
        parameters = tuple(replace(each, default=defaults.get(each.name, each.default)) for each in program.sizes)
        return replace(program, sizes=parameters)


class Call(NamedTuple):
    """One call of a kernel: a value for each input of `staged.program`, and its keyword sizes."""

    staged: Staged
    values: tuple[Any, ...]
    sizes: Mapping[str, Any]
    pins: tuple[Expr, ...] = ()
    dtype: str | None = None

    @property
    def is_traced(self) -> bool:
        return any(map(isinstance, (*self.values, *self.sizes.values()), itertools.repeat(Symbolic)))

    def outputs(self) -> Sequence[Any]:
        """Runs the program, or adds it to the function that is being traced."""
        executable = self.staged.executable
        outputs = executable.repeater(self.dtype)(*self.values, **self.sizes)
        if outputs is not None:
            return outputs
        if self.is_traced:
            from tensorad.frontend.tracer.inlining import inline

            return inline(self.staged.program, self.values, self.sizes, bool(self.pins))
        return executable.run(self.values, self.sizes, self.dtype)

    def result(self) -> Any:
        return self.staged.results.build(self.outputs())
