"""Programs that are built only if the disk cache does not have them.

A warm start neither parses nor differentiates, and so imports none of the libraries that those stages need.
"""

from __future__ import annotations

import dataclasses
import functools
import pickle
from collections.abc import Callable, Mapping
from typing import Any

from tensorad import pipeline
from tensorad.ir.expr import Call, Expr, UserFunction, postorder
from tensorad.ir.program import Program
from tensorad.runtime import cache


class Recipe:
    """A way to build a program. With tensorad's own code, `key` determines the result; None keeps it off the disk."""

    def __init__(self, build: Callable[[], Program], key: str | None = None) -> None:
        self._build, self.key = build, key
        self._program: Program | None = None

    @staticmethod
    def of(program: Program) -> Recipe:
        """A program that is already built. What is derived from it is cached under its content."""
        recipe = Recipe(lambda: program, fingerprint(program))
        recipe._program = program
        return recipe

    @staticmethod
    def from_text(text: str, file: str = "<string>") -> Recipe:
        return Recipe(lambda: pipeline.parse(text, file), cache.key("text", text, file))

    @property
    def program(self) -> Program:
        if self._program is None:
            self._program = self._build() if self.key is None else self._load_or_build()
        return self._program

    def derive(self, transform: Callable[[Program], Program], label: object) -> Recipe:
        """The recipe for `transform` of this program. The `repr` of `label` must say all that the transform does."""
        return Recipe(lambda: transform(self.program), self.key and cache.key(self.key, label))

    def transformed(self, name: str, /, **options: Any) -> Recipe:
        """The recipe for `pipeline.transform` of this program."""
        return self.derive(lambda program: pipeline.transform(program, name, **options), (name, options))

    def halves(self, name: str, /, copying: bool = False, **options: Any) -> tuple[Recipe, Recipe]:
        """The recipes for the forward and the linear one of `pipeline.halves`. `copying` is as in `Split`."""
        split = functools.cache(lambda program: pipeline.halves(program, name, **options))

        def forward(program: Program) -> Program:
            return split(program).copying_forward() if copying else split(program).forward

        linear = self.derive(lambda program: split(program).linear, ("linear half", name, options))
        return self.derive(forward, ("forward half", name, copying, options)), linear

    def _load_or_build(self) -> Program:
        key = cache.key("program", cache.code_version(), self.key)
        if (stored := cache.read(key)) is not None:
            program: Program = pickle.loads(stored)
        else:
            program = self._build()
            cache.write(key, pickle.dumps(program))
        return program

    def __reduce__(self) -> tuple[Any, ...]:
        return Recipe.of, (self.program,)


def fingerprint(program: Program) -> str:
    """A digest of a program's whole content, the same in every process."""
    numbers: dict[Expr | UserFunction, int] = {}
    records: list[object] = []
    functions: list[UserFunction] = []

    def plain(value: Any) -> object:
        if isinstance(value, Expr | UserFunction):
            return numbers[value]
        if isinstance(value, Mapping):
            return plain(tuple(value.items()))
        if isinstance(value, tuple | list):
            return [plain(item) for item in value]
        return plain_fields(value) if dataclasses.is_dataclass(value) else getattr(value, "__name__", value)

    def plain_fields(value: Any) -> object:
        return [plain(getattr(value, field.name)) for field in dataclasses.fields(value)]

    def record(*roots: Expr) -> None:
        for node in postorder(*roots, enter=lambda node: node not in numbers):
            if isinstance(node, Call) and node.function not in numbers:
                numbers[node.function] = len(numbers)
                functions.append(node.function)
            if node not in numbers:
                records.append(plain(node.__reduce__()))
                numbers[node] = len(numbers)

    record(*program.exprs())
    for function in functions:  # grows, since a function may call others
        record(*function.parameters, function.body, *function.partials.values())
    return cache.key(records, [plain_fields(function) for function in functions], plain_fields(program))
